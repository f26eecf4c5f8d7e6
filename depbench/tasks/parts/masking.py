# MOVED
from depbench.tasks.parts import mask  # noqa: F401
