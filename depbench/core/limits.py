# MOVED
from depbench.core.options import MAX_CELLS, MAX_ELEMENTS, MAX_PERMUTATIONS, MAX_ROWS, MAX_SEEDS, refuse_above  # noqa: F401
