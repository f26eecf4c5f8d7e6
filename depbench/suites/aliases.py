# MOVED
from depbench.suites.selection import aliases_of, checked_label, split_labels  # noqa: F401
