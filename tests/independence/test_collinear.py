"""What nearly collinear columns add is seen in x, y and z, and slight noise around z is not taken for none."""

import numpy as np
import pandas as pd
import pytest

from depbench import independence_test


def trips(seed, span, effect=0.0, wrong_ends=0):
    """x and y follow a trip's length, and z holds its start, another column and its end."""
    r = np.random.default_rng(seed)
    start, length = span * r.random(400), r.gamma(4, 0.5, 400)
    other, first, second = r.normal(size=(3, 400))
    end = np.where(np.arange(400) < wrong_ends, span * r.random(400), start + length)
    mean = 2 * np.sin(length) + (length > 2) + other
    return mean + 0.4 * first, mean + 0.4 * (second + effect * first), np.c_[start, other, end]


@pytest.mark.parametrize(("span", "wrong_ends"), [(40, 0), (1e4, 0), (1e10, 0), (1e5, 3)])
def test_the_difference_of_two_columns_of_z_is_taken_out(span, wrong_ends):
    assert independence_test("auto", *trips(0, span, 0.0, wrong_ends)).pvalue > 0.01
    assert independence_test("auto", *trips(0, span, 0.5, wrong_ends)).pvalue < 1e-6


def test_several_dates_in_z():
    r = np.random.default_rng(0)
    ordered = pd.Timestamp("2023-01-01") + pd.to_timedelta(r.integers(10**8, size=500), unit="s")
    waiting, travelling = r.gamma(4, 8, (2, 500))
    sent = ordered + pd.to_timedelta(waiting, unit="m")
    z = pd.DataFrame({"ordered": ordered, "sent": sent, "arrived": sent + pd.to_timedelta(travelling, unit="m")})
    x, y = waiting + np.square(travelling) / 50 + 5 * r.normal(size=(2, 500))
    result = independence_test("auto", x, y, z)
    assert (result.pvalue > 0.01, result.reliable) == (True, True)


MIXED = {
    "before and after": lambda large, small: np.c_[large[:, 0], large[:, 0] + small],
    "in other units, among others": lambda large, small: np.c_[large, 3.3 * large[:, 0] + small],
    "parts and their total": lambda large, small: np.c_[large, large.sum(1) + small],
}


@pytest.mark.parametrize(("method", "smallest"), [("auto", 1e-9), ("hsic", 0.02), ("dcor", 0.02), ("score", 0.02)])
@pytest.mark.parametrize("name", MIXED)
def test_a_signal_in_a_small_difference_is_found(method, smallest, name):
    r = np.random.default_rng(0)
    small, noise = r.normal(size=(2, 300))
    x = MIXED[name](1e5 * r.random((300, 3)), small)
    assert independence_test(method, x, small + noise, permutations=49).pvalue <= smallest
    assert independence_test(method, small + noise, x, permutations=49).pvalue <= smallest
    assert independence_test(method, x, noise, permutations=49).pvalue > 0.02


@pytest.mark.parametrize("size", [1e-2, 1e-5])
def test_slight_noise_around_z_is_tested_like_any_other(size):
    z, first, second = np.random.default_rng(0).normal(size=(3, 500))
    dependent = independence_test("auto", z + size * first, z + size * (first + second), z)
    independent = independence_test("auto", z + size * first, z + size * second, z)
    assert (dependent.pvalue < 1e-20, independent.pvalue > 0.01) == (True, True)
    assert dependent.reliable
    assert independent.reliable
