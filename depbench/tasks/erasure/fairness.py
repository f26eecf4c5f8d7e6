# MOVED
from depbench.tasks.erasure import FairClassification  # noqa: F401
