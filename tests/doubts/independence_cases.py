"""The doubts of independence tests."""

import numpy as np

import depbench
from depbench import estimate

from .samples import normal, pair


def given(noise):
    x, y, z = normal(3, 300)
    return z + noise * x, z + noise * y, z


def auto(*sides, **settings):
    return depbench.independence_test("auto", *sides, **settings)


def given_z(effect, rows=200, columns=1, noise=0.3):
    """The auto test of two sides that share an effect of z."""
    z = normal(rows, columns)
    x, y = effect(z) + noise * normal(2, rows, seed=1)
    return auto(x, y, z)


CASES = {
    "few-groups": (lambda count: auto(*pair(), groups=np.arange(200) % count), 7, 8),
    "few-rows-for-z": (lambda rows: given_z(lambda z: z[:, 0], rows), 99, 100),
    "fixed-by-z": (lambda noise: estimate("ksg", *given(noise)), 0, 0.3),
    "little-power": (lambda rows: auto(*normal(2, rows)), 22, 30),
    "lone-rows": (lambda levels: auto(*pair(), np.arange(200) % levels, discrete={"z": True}), 160, 100),
    "neighbouring-rows": (lambda sides: auto(*sides), normal(2, 200) + np.arange(200) // 70 * 3, pair()),
    "repeated-rows": (lambda times: auto(*np.tile((1000 * normal(2, 100)).round(2), times)), 2, 1),
    "wide-z": (lambda columns: given_z(lambda z: z[:, 0], columns=columns), 6, 5),
    "z-not-removed": (lambda speed: given_z(lambda z: np.sin(speed * z[:, 0])), 80, 2),
    "z-too-complex": (lambda speed: given_z(lambda z: np.sin(speed * z).sum(1), columns=4, noise=0.05), 3, 0.1),
}
