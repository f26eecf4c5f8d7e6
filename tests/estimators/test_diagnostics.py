"""A z that fixes a variable, or nearly; and columns that nearly fix each other."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import depbench
from depbench.estimators import registry

SEEDS = st.integers(0, 10**6)
FEW = settings(max_examples=4)


def is_blamed_on_z(x, y, z):
    """The check does not depend on the estimator, so the quickest one will do."""
    result = depbench.estimate(lambda x, y, z: 1.0, x, y, z, groups=range(len(z)))
    return "fixed-by-z" in [doubt.code for doubt in result.doubts]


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
    r = np.random.default_rng(seed)
    z = r.normal(size=(1000, width))
    noise = r.normal(size=1000)
    assert all(is_blamed_on_z(side, noise, z) for side in sides(z))


@settings(max_examples=15)
@given(SEEDS, st.sampled_from([30, 100, 1000]), st.sampled_from([1, 2, 5]), st.sampled_from([0.5, 1, 10]))
def test_a_z_that_leaves_noise_is_not_blamed(seed, rows, width, noise):
    r = np.random.default_rng(seed)
    z = r.normal(size=(rows, width))
    x, y = z[:, 0] + noise * r.normal(size=(2, rows))
    for side in (y, y > 1.5, np.maximum(y, 1), np.c_[z[:, 0], y]):
        assert not is_blamed_on_z(x, side, z)


@pytest.mark.parametrize("width", [1, 2, 3, 5])
def test_slight_noise_on_a_steep_trend_is_not_blamed_on_z(width, r):
    z = r.normal(size=(1000, width))
    x, y = z.sum(1) + 0.1 * r.normal(size=(2, 1000))
    assert not is_blamed_on_z(np.r_[1e9, x[1:]], y, z)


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


# One neural estimator stands for all five, and chi2-mc for chi2-quad.
COLUMNWISE = ["auto", "chi2-mc", "echo", "ksg", "cca", "infonce"]


def assert_gaussian_value(name, rho, *variables):
    result = depbench.estimate(name, *variables)
    truth = {"mi": -0.5 * math.log(1 - rho**2), "chi2": rho**2 / (1 - rho**2)}[result.measure]
    assert result.value == pytest.approx(truth, rel=0.35, abs=0.06)
    assert not {"fixed-by-z", "saturated"} & {doubt.code for doubt in result.doubts}


@pytest.mark.parametrize("name", COLUMNWISE)
def test_a_signal_in_the_difference_of_two_columns_is_seen(name, r):
    before = r.uniform(0, 90_000, 480)
    used, noise = r.normal(size=(2, 480))
    assert_gaussian_value(name, 0.8, np.c_[before, before + 200 + 30 * used], 0.8 * used + 0.6 * noise)


@pytest.mark.parametrize("name", COLUMNWISE)
def test_the_start_and_end_of_a_trip_give_its_length(name, r):
    start = r.uniform(0, 3e7, 400)
    length, fare, fuel = r.normal(size=(3, 400))
    assert_gaussian_value(name, 0, 2 * length + fare, 2 * length + fuel, np.c_[start, start + 2000 + 500 * length])


@pytest.mark.parametrize("name", COLUMNWISE)
def test_small_errors_around_z_keep_their_dependence(name, r):
    z, first, second = r.normal(size=(3, 480))
    assert_gaussian_value(name, 0.8, z + 0.01 * first, 5 - 3 * z + 0.01 * (0.8 * first + 0.6 * second), z)


@pytest.mark.parametrize("name", ["auto", "chi2-mc", "ksg"])
@pytest.mark.parametrize("rho", [0, 0.7])
def test_small_errors_around_curves_in_z_keep_their_dependence(name, rho, r):
    z, first, second = r.normal(size=(3, 800))
    errors = 0.005 * first, 0.005 * (rho * first + math.sqrt(1 - rho**2) * second)
    assert_gaussian_value(name, rho, np.exp(z) + errors[0], z**2 + errors[1], z)


def test_redundant_readings_of_one_quantity_stay_as_they_are(r):
    quantity, noise = r.normal(size=(2, 300))
    readings = quantity[:, None] + 0.01 * r.normal(size=(300, 4))
    assert depbench.estimate("chi2-mc", readings, quantity + noise, samples=64).warnings == ()
