# MOVED
from depbench.harness.workers import Result, execute, without_result  # noqa: F401
