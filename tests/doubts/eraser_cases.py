"""The doubts of `Eraser`."""

import warnings

import numpy as np

import depbench
from depbench import Estimate


def erased(rows=240, limit=0.2, rare=0, spread=1.0):
    """The eraser's doubts in the shape of a result. x is s in one column, and noise of this spread in the other."""
    s = np.arange(rows) % 2
    x = np.column_stack([s, spread * np.random.default_rng(0).normal(size=rows)])
    s[:rare] = 2
    with warnings.catch_warnings(action="ignore"):
        eraser = depbench.Eraser(limit).fit(x, s)
    return Estimate(0.0, "advantage").doubted(*eraser.doubts_)


CASES = {
    "eraser-cannot-measure": (erased, 60, 240),
    "eraser-few-rows": (lambda limit: erased(limit=limit), 0.05, 0.2),
    "eraser-rare-labels": (lambda rare: erased(rare=rare), 5, 0),
    "eraser-keeps-nothing": (lambda spread: erased(spread=spread), 0.0, 1.0),
}
