"""Centred kernel alignment against its definition on whole Gram matrices."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform
from scipy.stats import ortho_group

import depbench
from depbench import estimate

KERNELS = ["linear", "rbf"]


def gram(side, kernel, width):
    if kernel == "linear":
        return side @ side.T
    distances = pdist(side)
    return np.exp(-0.5 * (squareform(distances) / (width * np.median(distances))) ** 2)


def naive_hsic(first, second, unbiased):
    n = len(first)
    if not unbiased:
        centring = np.eye(n) - 1 / n
        return np.trace(first @ centring @ second @ centring)
    first = first - np.diag(first.diagonal())
    second = second - np.diag(second.diagonal())
    both = first @ second
    return np.trace(both) + first.sum() * second.sum() / ((n - 1) * (n - 2)) - 2 * both.sum() / (n - 2)


def naive_cka(x, y, kernel="linear", unbiased=True, width=1.0):
    first = gram(x, kernel, width)
    second = gram(y, kernel, width)
    own = naive_hsic(first, first, unbiased) * naive_hsic(second, second, unbiased)
    return naive_hsic(first, second, unbiased) / np.sqrt(own)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("unbiased", [True, False])
@pytest.mark.parametrize(("rows", "x_width", "y_width"), [(300, 1, 1), (80, 5, 3), (30, 100, 40)])
def test_it_equals_the_definition_as_a_number_and_as_a_test(kernel, unbiased, rows, x_width, y_width, r):
    x = r.normal(size=(rows, x_width)) * r.uniform(0.5, 3, x_width) + 5
    y = x[:, :y_width] + r.normal(size=(rows, y_width))
    options = {"kernel": kernel, "unbiased": unbiased, "width": 0.7}
    expected = pytest.approx(naive_cka(x, y, **options), rel=1e-6)
    assert estimate("cka", x, y, **options).value == expected
    test = depbench.independence_test("cka", x, y, permutations=19, **options)
    assert (test.statistic, test.pvalue) == (expected, 0.05)


@pytest.mark.parametrize("kernel", KERNELS)
@settings(max_examples=5)
@given(st.integers(0, 10**6), st.integers(2, 80), st.integers(-9, 9))
def test_it_is_one_against_its_own_rotation(kernel, seed, width, power):
    r = np.random.default_rng(seed)
    x = r.normal(size=(60, width)) * r.lognormal(size=width)
    x[:, 0] = r.integers(3, size=60)  # A unit with few values is a number like the others.
    rotated = (x @ ortho_group.rvs(width, random_state=r) + 100) * 10.0**power
    assert estimate("cka", x, rotated, kernel=kernel).value == pytest.approx(1, abs=1e-9)


def test_by_default_it_is_linear_and_debiased(r):
    x, y = r.normal(size=(2, 200, 300))
    assert estimate("cka", x, y).value == pytest.approx(naive_cka(x, y))
    assert abs(naive_cka(x, y)) < 0.03
    biased = estimate("cka", x, y, unbiased=False)
    assert biased.value > 0.5
    assert [doubt.code for doubt in biased.doubts] == ["mostly-bias"]


def test_labels_are_indicators(r):
    label = r.integers(3, size=90)
    x = r.normal(size=(90, 2)) + (label == 1)[:, None]
    for labels in (label, np.array(list("cab"))[label]):
        assert estimate("cka", x, labels).value == pytest.approx(naive_cka(x, np.eye(3)[label]))


def test_only_the_rbf_kernel_sees_a_curve_or_past_an_absurd_value(r):
    x = r.normal(size=500)
    assert estimate("cka", x, x**2).value < 0.05 < 0.2 < estimate("cka", x, x**2, kernel="rbf").value
    spoiled = np.r_[1e300, x[1:]]
    assert estimate("cka", spoiled, x, kernel="rbf").value > 0.95
    assert "leverage" in [doubt.code for doubt in estimate("cka", spoiled, x).doubts]


def test_it_works_in_measure(r):
    x = r.normal(size=200)
    frame = pd.DataFrame({"a": x, "b": x + r.normal(size=200)})
    found = depbench.measure(frame, "a", "b", estimators="cka", permutations=19)
    assert found.estimates[0].value == pytest.approx(0.5, abs=0.1)
