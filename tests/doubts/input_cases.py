"""The doubts that checking the input raises."""

import numpy as np

import depbench


def after_an_outage(value):
    x, y = np.random.default_rng(0).gamma(4, size=(2, 300))
    x[:15] = y[:15] = value
    return depbench.estimate("hsic", np.roll(x, 100), np.roll(y, 100))


def recorded_for(share_of_leavers):
    """A fee that is missing for this share of those who left, and for half of those who stayed."""
    fee, draw = np.random.default_rng(0).random((2, 400))
    has_left = np.arange(400) % 2
    is_missing = draw < np.where(has_left, share_of_leavers, 0.5)
    return depbench.estimate("hsic", np.where(is_missing, np.nan, fee), has_left, dropna=True)


CASES = {"fill-value": (after_an_outage, -999, 0), "informative-gaps": (recorded_for, 1.0, 0.5)}
