# MOVED
from depbench.tasks.parts import side_by_side  # noqa: F401
