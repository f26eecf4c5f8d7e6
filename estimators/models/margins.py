"""The two ways in which ``ksg`` and ``cca`` free a column from its units."""

from torch import Tensor

MARGINS = ("normal", "standard")


def standard_scores(columns: Tensor) -> Tensor:
    """Z-scores in float64 of columns that vary. Scaled first, so that no square overflows."""
    unit = columns.double() / columns.abs().amax(0)
    centred = unit - unit.mean(0)
    return centred / centred.square().mean(0).sqrt()
