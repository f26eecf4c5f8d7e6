"""Small samples that the cases share."""

import numpy as np

from depbench import estimate, task


def unreviewed(name, *variables, **options):
    """A second opinion would settle some of a method's own doubts."""
    return estimate(name, *variables, second_opinion=False, **options)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def pair(rows=200, noise=1.0, columns=1):
    x, error = normal(2, rows, columns)
    return x, x + noise * error


def groups(rows=200, rarest=100, shift=1.0):
    label = np.arange(rows) < rarest
    return shift * label + normal(rows), label


def with_first(value, rows=200):
    x, y = pair(rows)
    x[0] = value
    return x, y


def cross(rows, rho):
    return task("cross", rho=rho).sample(rows, seed=0)
