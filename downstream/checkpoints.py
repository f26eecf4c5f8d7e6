# MOVED
from depbench.downstream.training import load_checkpoint  # noqa: F401
