# MOVED
from depbench.tasks.parts import bend, embed, rotate  # noqa: F401
