# MOVED
from depbench.tasks.scenarios import SCENARIOS  # noqa: F401
