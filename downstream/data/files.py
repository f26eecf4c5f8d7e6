# MOVED
from depbench.downstream.data.catalog import data_folder  # noqa: F401
