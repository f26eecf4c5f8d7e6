# MOVED
from depbench.io.table import Names, folded  # noqa: F401
