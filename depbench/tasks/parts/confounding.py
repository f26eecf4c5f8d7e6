# MOVED
from depbench.tasks.parts import confound  # noqa: F401
