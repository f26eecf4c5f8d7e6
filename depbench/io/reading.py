# MOVED
from depbench.io.table import Reading, as_words  # noqa: F401
