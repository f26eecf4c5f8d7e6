"""Refusing work that would exhaust memory or patience, before it is allocated. docs/speed.md lists the limits."""

from depbench.core.errors import UnsupportedError

MAX_ELEMENTS = 2**27  # In any one tensor that grows with more than the input: 1 GB in float64.


def refuse_above(amount: int, limit: int, what: str, cheaper: str) -> None:
    """``what`` names the unit and its use, as in "rows in an HSIC test"."""
    if amount > limit:
        raise UnsupportedError(f"{amount:,} {what} is above the limit of {limit:,}. {cheaper}")
