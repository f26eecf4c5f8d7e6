"""The doubts that checking the input raises."""

import numpy as np

import depbench


def after_an_outage(value):
    x, y = np.random.default_rng(0).gamma(4, size=(2, 300))
    x[:15] = y[:15] = value
    return depbench.estimate("hsic", np.roll(x, 100), np.roll(y, 100))


CASES = {"fill-value": (after_an_outage, -999, 0)}
