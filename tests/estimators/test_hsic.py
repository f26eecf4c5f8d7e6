import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist
from scipy.stats import zscore

import depbench
from depbench import estimate, independence_test
from depbench.estimators.hsic import estimator, statistic


def gram(values, bandwidth=1.0):
    return np.exp(-cdist(values, values, "sqeuclidean") / (2 * bandwidth**2))


def naive(first, second, unbiased):
    n = len(first)
    if not unbiased:
        centring = np.eye(n) - 1 / n
        return np.trace(first @ centring @ second @ centring) / n**2
    first, second = first - np.eye(n), second - np.eye(n)
    total = np.trace(first @ second) + first.sum() * second.sum() / ((n - 1) * (n - 2))
    return (total - 2 * (first @ second).sum() / (n - 2)) / (n * (n - 3))


def test_reference_values():
    t = np.arange(500)
    x = np.sin(t) + np.cos(0.37 * t)
    y = x**2 + np.sin(2.3 * t)
    assert estimate("hsic", x, y, bandwidth=1.0, unbiased=False).value == pytest.approx(0.0219130946, abs=1e-9)
    assert estimate("hsic", x, y, bandwidth=1.0).value == pytest.approx(0.0215031362, abs=1e-9)
    ties = (np.arange(200) < 20) * 1.0
    assert estimate("hsic", ties, ties, bandwidth=1.0, unbiased=False).value == pytest.approx(0.0050161, abs=1e-7)
    assert estimate("hsic", ties, ties, unbiased=False).value == pytest.approx(4 * 0.09**2)  # The delta kernel.


@given(st.sampled_from([5, 40, 300, 600]), st.integers(1, 3), st.sampled_from([0.02, 0.5, 3.0]), st.booleans())
def test_tiles_and_low_rank_match_dense_matrices(rows, dim, bandwidth, unbiased):
    rng = np.random.default_rng(rows)
    x = rng.standard_t(3, size=(rows, dim)) + 1e4
    y = np.sin(x[:, :1]) + rng.normal(size=(rows, 1))
    value = estimate("hsic", x, y, bandwidth=bandwidth, unbiased=unbiased).value
    assert value == pytest.approx(naive(gram(x, bandwidth), gram(y, bandwidth), unbiased), abs=1e-9)


def test_normalised_form_matches_hyppo(r):
    from hyppo.independence import Hsic

    x = r.normal(size=(200, 2))
    y = x**2 + r.normal(size=(200, 2))
    peer = Hsic(compute_kernel=None, bias=True).statistic(gram(x), gram(y))
    # hyppo reports the square root, as a distance correlation.
    assert estimate("hsic", x, y, bandwidth=1.0, unbiased=False, normalize=True).value == pytest.approx(peer**2)


def test_normalised_form_matches_its_truth():
    problem = depbench.task("gaussian", rho=0.7)
    value = estimate("hsic", *problem.sample(50_000), bandwidth=1.0, normalize=True).value
    assert value == pytest.approx(problem.truth("hsic", bandwidth=1.0, normalize=True), rel=0.03)


@pytest.mark.parametrize(("rows", "dim"), [(30, 1), (1000, 1), (1000, 5)])
def test_default_bandwidth_is_the_median_distance(rows, dim, r):
    x = r.normal(size=(rows, dim))
    x, y = zscore(x), zscore(x + 0.5 * r.normal(size=x.shape))
    expected = naive(*(gram(values, np.median(pdist(values))) for values in (x, y)), unbiased=True)
    assert estimate("hsic", x, y).value == pytest.approx(expected, rel=0.04)


def test_each_columns_units_are_irrelevant(r):
    x = r.normal(size=(200, 2))
    y = x[:, 0] + r.normal(size=200)
    assert estimate("hsic", x * [1e-6, 1e6], y).value == pytest.approx(estimate("hsic", x, y).value)


@pytest.mark.parametrize(("dim", "rho"), [(1, 0.6), (2, 0.5), (2, 0.0)])
def test_intervals_cover(dim, rho):
    problem = depbench.task("gaussian", dim=dim, rho=rho)
    spans = np.array([estimate("hsic", *problem.sample(300, seed), bandwidth=1.0).interval for seed in range(100)])
    truth = problem.truth("hsic", bandwidth=1.0)
    assert np.mean((spans[:, 0] <= truth) & (truth <= spans[:, 1])) >= 0.88
    assert np.mean(spans[:, 1] - spans[:, 0]) < 7 * spans.mean(1).std()


def test_hand_written_backward_across_tiles():
    x, y = (torch.randn(300, dim, dtype=torch.float64, requires_grad=True) for dim in (2, 3))
    penalty = depbench.penalty("hsic", bandwidth=1.0, normalize=True)
    assert torch.autograd.gradcheck(penalty, (x, y), fast_mode=True, atol=1e-9)


def test_very_many_vector_rows_fall_back_to_blocks(monkeypatch):
    monkeypatch.setattr(estimator, "EXACT_ROWS", 1000)
    monkeypatch.setattr(estimator, "_BLOCK_ROWS", 500)
    problem = depbench.task("gaussian", dim=2, rho=0.6)
    result = estimate("hsic", *problem.sample(4000), bandwidth=1.0)
    assert "8 random blocks" in result.warnings[0]
    assert result.value == pytest.approx(problem.truth("hsic", bandwidth=1.0), rel=0.1)


def test_a_useless_bandwidth_is_flagged(r):
    x = r.normal(size=100)
    assert not estimate("hsic", x, x, bandwidth=1e-6).reliable


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "dim", "limit"), [(20_000, 10, 300), (1_000_000, 1, 2000)])
def test_memory_is_bounded(rows, dim, limit):
    script = (
        "import depbench, numpy\nfrom depbench.harness.timing import extra_megabytes\n"
        f"x, y = numpy.random.default_rng(0).normal(size=(2, {rows}, {dim}))\n"
        "print(extra_megabytes(lambda: depbench.estimate('hsic', x, y), 'cpu'))"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    if printed.strip() == "None":
        pytest.skip("peak memory is read from Linux's /proc")
    assert 0 < float(printed) < limit


def test_p_values_at_the_extremes(r):
    x = r.normal(size=60)
    test = independence_test("hsic", x, x, permutations=199)
    assert test.pvalue == 1 / 200 and test.statistic == pytest.approx(estimate("hsic", x, x).value)
    assert independence_test("hsic", np.ones(60), x, permutations=199).pvalue == 1
    assert independence_test("chi2-kde", x > 0, x > 0.1, permutations=19).pvalue == 1 / 20


@pytest.mark.parametrize("kind", ["scalar", "vector", "given z"])
def test_false_positive_rate(kind, r):
    rejected = 0
    for seed in range(150):
        x, y = r.normal(size=(2, 40, 2 if kind == "vector" else 1))
        z = np.arange(40)[:, None] % 2 if kind == "given z" else None
        data = (x, y) if z is None else (x + 3 * z, y + 3 * z, z)
        rejected += independence_test("hsic", *data, permutations=19, seed=seed).pvalue <= 0.05
    assert 2 <= rejected <= 15


@pytest.mark.parametrize("dim", [1, 2])
def test_every_permutation_path_gives_the_same_p_value(dim, r, monkeypatch):
    x, y = r.normal(size=(2, 80, dim))
    kept = independence_test("hsic", x, y, permutations=49)
    monkeypatch.setattr(statistic, "_KEPT_ELEMENTS", 0)
    assert independence_test("hsic", x, y, permutations=49).pvalue == kept.pvalue
