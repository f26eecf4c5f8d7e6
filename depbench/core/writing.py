# MOVED
from depbench.core.files import write_atomically  # noqa: F401
