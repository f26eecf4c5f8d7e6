"""The checks that hold for every estimator: honest ties against copied rows, and a z that fixes a side."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import depbench
from depbench.core.inputs import check_samples
from depbench.estimators import registry
from depbench.estimators.diagnostics.condition import fixed_by_z
from depbench.estimators.diagnostics.repeats import repeated_rows

SEEDS = st.integers(0, 10**6)
FEW = settings(max_examples=4)


def doubt_of(check, *sides, **options):
    return check(check_samples(*sides, **options), depbench.Random(0, **options))


def prices(r, listed=150, rows=2000):
    return r.choice(r.lognormal(3, size=listed).round(2), rows)


def beside(x, function):
    return x, function(x)


HONEST_TIES = {
    "both zero": lambda r: r.lognormal(size=(2, 2000)) * (r.random(2000) < 0.3),
    "both zero, few rows": lambda r: r.lognormal(size=(2, 60)) * (r.random(60) < 0.6),
    "both at either end of a scale": lambda r: np.clip(r.normal(size=1000) + 0.1 * r.normal(size=(2, 1000)), -1, 1),
    "an amount and whether it is zero": lambda r: beside(r.lognormal(size=500) * (r.random(500) < 0.4), np.sign),
    "a price and its tax": lambda r: beside(prices(r), lambda price: 0.19 * price),
    "a price and its band": lambda r: beside(prices(r), lambda price: price > 20),
    "a price and a quantity": lambda r: (prices(r), r.poisson(3, 2000)),
}


@pytest.mark.parametrize("kind", HONEST_TIES)
@FEW
@given(SEEDS, st.sampled_from([torch.float64, torch.float32]))
def test_honest_ties_raise_no_doubt(kind, seed, dtype):
    assert doubt_of(repeated_rows, *HONEST_TIES[kind](np.random.default_rng(seed)), dtype=dtype) is None


def test_round_values_that_could_be_either_get_no_advice_to_drop_them(r):
    price = prices(r, listed=1000)
    copied = np.tile(r.lognormal(8, size=(2, 100)).round(2), 6)
    for sides in ((price, 1.19 * price), copied):
        assert "if they are copies" in doubt_of(repeated_rows, *sides).message


@FEW
@given(SEEDS, st.sampled_from([1e-9, 1, 1e6]))
def test_copies_are_found_in_any_units_and_beside_a_point_mass(seed, scale):
    r = np.random.default_rng(seed)
    sides = scale * r.lognormal(size=(2, 300)) * (r.random(300) < 0.6)
    assert "Drop duplicates" in doubt_of(repeated_rows, *sides[:, r.integers(300, size=600)]).message


FIXED = {
    "lines": (1, lambda z: (0.5 * z, 0.8 * z)),
    "curves": (1, lambda z: (np.sin(3 * z), z**2)),
    "labels": (1, lambda z: (z > 0, z > 0)),
    "steps": (1, lambda z: (np.floor(2 * z), np.abs(z))),
    "two columns": (2, lambda z: (z.sum(1), np.sin(z.prod(1)))),
    "a label of two columns": (2, lambda z: (z.sum(1) > 0, z.sum(1) > 0)),
    "five columns": (5, lambda z: (np.sin(z).sum(1), z[:, 0] * z[:, 4] + z[:, 2])),
    "thirty columns": (30, lambda z: (z.sum(1), z.sum(1))),
}


@pytest.mark.parametrize("kind", FIXED)
@FEW
@given(SEEDS)
def test_a_z_that_fixes_the_sides_is_found(kind, seed):
    width, sides = FIXED[kind]
    z = np.random.default_rng(seed).normal(size=(1000, width))
    assert "z fixes x and y" in doubt_of(fixed_by_z, *sides(z), z).message


@settings(max_examples=15)
@given(SEEDS, st.sampled_from([30, 100, 1000]), st.sampled_from([1, 2, 5]), st.sampled_from([0.5, 1, 10]))
def test_a_z_that_leaves_noise_is_not_blamed(seed, rows, width, noise):
    r = np.random.default_rng(seed)
    z = r.normal(size=(rows, width))
    x, y = z[:, 0] + noise * r.normal(size=(2, rows))
    for side in (y, y > 1.5, np.maximum(y, 1), np.c_[z[:, 0], y]):
        assert doubt_of(fixed_by_z, x, side, z) is None


@pytest.mark.parametrize("width", [1, 2, 3, 5])
def test_slight_noise_on_a_steep_trend_is_not_blamed_on_z(width, r):
    z = r.normal(size=(1000, width))
    x, y = z.sum(1) + 0.1 * r.normal(size=(2, 1000))
    assert doubt_of(fixed_by_z, np.r_[1e9, x[1:]], y, z) is None


@pytest.mark.parametrize("name", registry.paths("number"))
def test_every_estimator_gives_zero_or_blames_z(name, r):
    traits = registry.traits(name)
    options = {"steps": 2} if traits.cost.permutation == "train-once" else {}
    z = r.normal(size=120)
    if traits.z == "discrete":
        z = z.round()
    y = z > 0 if traits.sides == "one-scalar" else 0.8 * z
    result = depbench.estimate(name, 0.5 * z, y, z, **options)
    codes = [doubt.code for doubt in result.doubts]
    assert result.value == 0 or codes[0] == "fixed-by-z"
    assert "saturated" not in codes


@pytest.mark.parametrize(("name", "options"), [("hsic", {}), ("ksg", {}), ("chi2-kde", {"variant": "mary"})])
def test_properties_of_a_site_given_the_site_are_neither_dependent_nor_duplicates(name, options, r):
    site = np.arange(600) % 50
    x, y = r.normal(size=(2, 50))[:, site]
    result = depbench.estimate(name, x, y, site, discrete={"z": True}, **options)
    codes = {doubt.code for doubt in result.doubts}
    assert result.value == 0 or "fixed-by-z" in codes
    assert not codes & {"saturated", "repeated-rows"}
