"""The doubts of `estimate`, `auto` and the chi2 estimators."""

import math
from functools import cache

import numpy as np

from depbench import estimate, task

from .samples import cross, groups, normal, pair, unreviewed


def striped(count):
    x = np.random.default_rng(0).random((500, 2))
    return x, np.floor(count * x[:, 0]) % 2


def student(freedom, rows=600):
    return normal(2, rows) / np.sqrt(np.random.default_rng(1).chisquare(freedom, rows) / freedom)


def lone_levels(count):
    return (*pair(), np.minimum(np.arange(200), count))


def mixture(x, y):
    return unreviewed("chi2-mc", x, y, samples=64)


@cache
def curved(function):
    """Both curves below take a mixture of four components. The cubic also pairs the extremes."""
    x, noise = normal(2, 200)
    return mixture(x, function(x) + 0.3 * noise)


def cubic(x):
    return x**3 - 2 * x


def wave(x):
    return 1.5 * np.sin(2 * x)


def by_label(levels, rows=190):
    """A label with a mean of its own for each level."""
    label = np.arange(rows) % levels
    return label.astype(str), 0.7 * np.resize([-1, 1], levels)[label] + normal(rows)


def many_labels(levels, rows=450):
    return estimate("auto", [f"site {row % levels}" for row in range(rows)], normal(rows))


CASES = {
    "extrapolated": (lambda noise: mixture(*pair(300, noise, 3)), 0.3, 2),
    "failed-model": (lambda columns: unreviewed("echo", *normal(2, 200, columns)), 12, 1),
    "few-draws": (lambda count: estimate("chi2-mc", task("gaussian", rho=0.3), samples=count), 32, 256),
    "few-nodes": (lambda count: estimate("chi2-quad", task("gaussian", rho=0.6), nodes=count), 8, 32),
    "few-rows": (lambda rows: unreviewed("echo", *pair(rows)), 49, 50),
    "heavy-tails": (lambda freedom: estimate("chi2-kde", *student(freedom)), 1, 100),
    "heavy-weights": (
        lambda rho: estimate("chi2-mc", task("gaussian", rho=rho), proposal="marginal", samples=4096),
        0.9,
        0.1,
    ),
    "imprecise": (lambda rows: estimate("auto", *pair(rows), measure="chi2"), 40, 400),
    "joint-extremes": (curved, cubic, wave),
    "missed-dependence": (lambda count: estimate("echo", *striped(count)), 16, 2),
    "merged-labels": (many_labels, 430, 410),
    "mostly-bias": (lambda noise: estimate("hsic", *pair(60, noise), unbiased=False), 100, 0.5),
    "no-headroom": (lambda noise: estimate("auto", *pair(100, noise)), 0.05, 1),
    "not-finite": (lambda value: estimate(lambda x, y: value, *pair()), math.nan, 1.0),
    "open-integrand": (
        lambda name: estimate("chi2-quad", task(name), nodes=16),
        "student-identity-1-1-1",
        "gaussian",
    ),
    "rare-classes": (lambda rarest: unreviewed("echo", *groups(rarest=rarest)), 4, 5),
    "rare-pairs": (lambda noise: estimate("auto", *pair(120, noise), measure="chi2"), 1e-4, 2),
    "saturated": (lambda noise: estimate("ksg", *pair(noise=noise)), 0.001, 0.3),
    "small-strata": (lambda count: estimate("hsic", *lone_levels(count), discrete={"z": True}), 11, 9),
    "smoothed-away": (lambda sides: estimate("echo", *sides), cross(600, 0.95), pair(600)),
    "sparse-table": (lambda rarest: estimate("echo", normal(200) > 0, np.arange(200) < rarest), 4, 5),
    "still-learning": (lambda levels: estimate("auto", *by_label(levels)), 30, 2),
    "unsettled-proposal": (
        lambda rho: estimate("chi2-mc", task("gaussian", dim=12, rho=rho), samples=64),
        1 - 1e-7,
        0.3,
    ),
    "unsteady-model": (curved, cubic, np.positive),
    "within-chance": (lambda rows: estimate("dcor", *pair(rows, 3)), 25, 1000),
}
