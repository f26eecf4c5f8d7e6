# MOVED
from depbench.core.conditionals import Conditional, Conditionals, HasConditionals  # noqa: F401
