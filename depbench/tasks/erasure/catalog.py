# MOVED
from depbench.tasks.erasure import DEVELOPMENT, SHAPE_ALONE, TASKS, erasure_task  # noqa: F401
