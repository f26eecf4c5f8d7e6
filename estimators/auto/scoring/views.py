"""The blocks of scores that are tested, the share of the level that each gets, and how p-values combine.

A view (i, j) sums the squared scores of x's first i functions against y's first j. The shares are a prior on what
dependence looks like: most of it is monotone or bends once, and a little is fine.
"""

import numpy as np

from depbench.estimators.auto.scoring.bases import RESOLUTIONS

_SQUARE_VIEWS = {1: 0.32, 2: 0.14, 4: 0.06, 8: 0.03, 16: 0.01}
# One side's functions against the other's score, for a mean that is a curve. Each is tested both ways round.
_CURVE_VIEWS = {2: 0.09, 4: 0.035, 8: 0.025, 16: 0.02, 32: 0.015, 64: 0.01}
# The strongest square of neighbouring scores, for a pattern that repeats on both sides. A wave of any phase lies
# mostly in three neighbouring cosines.
PEAK_WIDTH = 3
_PEAK_SHARE = 0.05

_SHARE_BY_VIEW = (
    {(size, size): share for size, share in _SQUARE_VIEWS.items()}
    | {(size, 1): share for size, share in _CURVE_VIEWS.items()}
    | {(1, size): share for size, share in _CURVE_VIEWS.items()}
)
LEFT_RESOLUTIONS = [RESOLUTIONS.index(left) for left, _ in _SHARE_BY_VIEW]
RIGHT_RESOLUTIONS = [RESOLUTIONS.index(right) for _, right in _SHARE_BY_VIEW]
# The blocks' shares, and last the peak's.
SHARES = np.array([*_SHARE_BY_VIEW.values(), _PEAK_SHARE])


def simes(pvalues: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """One p-value from several along the last axis: min over k of p_(k) / (the share of the k smallest).

    This weighted form of Simes (1986) is exact for independent p-values and conservative for positively dependent
    ones. Views that coincide, as all do for two flags, pool their shares and so cost nothing.
    """
    order = pvalues.argsort(-1)
    pooled = (shares / shares.sum())[order].cumsum(-1)
    return (np.take_along_axis(pvalues, order, -1) / pooled).min(-1).clip(max=1.0)
