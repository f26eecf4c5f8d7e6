# MOVED
from depbench.tasks.scenarios import Draw, Scenario  # noqa: F401
