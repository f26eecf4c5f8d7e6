"""Refusing work that would exhaust memory or patience, before it is allocated. docs/speed.md lists the limits."""

from depbench.core.errors import UnsupportedError

# In any one tensor that grows with more than the input: 1 GB in float64.
MAX_ELEMENTS = 2**27

# Of one test. That resolves a p-value of one in a million, and takes the fastest test minutes.
MAX_PERMUTATIONS = 1_000_000

# Of a sample that a suite draws: 80 MB a column, in each worker, before an estimator makes its copies.
MAX_ROWS = 10_000_000

# Of repeats, whether seeds or tests within a cell. A mean over these is exact to 1% of one repeat's spread.
MAX_SEEDS = 10_000

# Of one run. All its records are held in memory for the report, at a few kilobytes each.
MAX_CELLS = 1_000_000


def refuse_above(amount: int, limit: int, what: str, cheaper: str) -> None:
    """Raise ``UnsupportedError`` if ``amount`` is above ``limit``.

    Args:
        what: The unit and its use, as in "rows in an HSIC test".
        cheaper: A sentence that says what to do instead.
    """
    if amount > limit:
        raise UnsupportedError(f"{amount:,} {what} is above the limit of {limit:,}. {cheaper}")
