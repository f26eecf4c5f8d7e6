import numpy as np
import pytest

import depbench
from depbench import estimate


def naive_mary(*columns):
    """The recipe step by step, with every row against every grid point."""
    data = np.stack([(column - column.mean()) / column.std(ddof=1) for column in columns], 1)
    rows, dim = data.shape
    width = (rows * (dim + 2) / 4) ** (-1 / (dim + 4))
    grid = np.stack(np.meshgrid(*[np.linspace(-2.5, 2.5, int(min(50, 5 / width)))] * dim, indexing="ij"), -1)
    table = np.exp(-((grid[..., None, :] - data) ** 2).sum(-1) / (2 * width**2)).sum(-1)
    levels = [table] if dim == 2 else np.moveaxis(table, 2, 0)
    scaled = [level / np.sqrt(np.outer(level.sum(1), level.sum(0))) for level in levels]
    return np.mean([(q**2).sum() - 1 for q in scaled]), max(np.linalg.svd(q)[1][1] for q in scaled)


def test_marys_reference_values():
    t = np.arange(500)
    x = np.sin(t) + np.cos(0.37 * t)
    result = estimate("chi2-kde", x, x**2 + np.sin(2.3 * t), variant="mary")
    assert (result.value, result.details["hgr"]) == pytest.approx((0.5550043060, 0.6932283774), abs=1e-8)


@pytest.mark.parametrize("binary", [False, True])
def test_marys_conditional_form_matches_the_naive_one(binary, r):
    x, y, z = r.normal(size=(3, 300)).cumsum(0)
    y, z = ((y > 0) * 1.0, (z > 1) * 1.0) if binary else (y, z)
    result = estimate("chi2-kde", x, y, z, variant="mary")
    assert (result.value, result.details["hgr"]) == pytest.approx(naive_mary(x, y, z), rel=1e-8)


def test_mary_misses_a_small_group_and_is_told_so(r):
    s = np.arange(2000) < 100
    x = r.random(2000) + s
    mary = estimate("chi2-kde", x, s, variant="mary")
    assert mary.value < 0.01 and not mary.reliable
    assert estimate("chi2-kde", x, s).value >= 0.5 and estimate("chi2-kde", x, s, tuned=False).value >= 0.5


@pytest.mark.parametrize("rho", [0.0, 0.4, 0.8])
def test_hgr_of_a_gaussian_is_its_correlation(rho):
    result = estimate("chi2-kde", *depbench.task("gaussian", rho=rho).sample(5000))
    assert result.details["hgr"] == pytest.approx(rho, abs=0.06)


@pytest.mark.parametrize("problem", [depbench.task("gaussian", rho=0.9), depbench.task("cross", rho=0.9)])
def test_smoothing_bias_is_flagged(problem):
    result = estimate("chi2-kde", *problem.sample(5000))
    assert result.value < 0.8 * problem.truth("chi2") and not result.reliable


def test_weak_dependence_is_estimated_reliably():
    problem = depbench.task("gaussian", rho=0.2)
    results = [estimate("chi2-kde", *problem.sample(5000, seed)) for seed in range(20)]
    assert sum(e.reliable and e.interval[0] < problem.truth("chi2") < e.interval[1] for e in results) >= 16


def test_what_it_cannot_do_is_refused(r):
    with pytest.raises(depbench.InputError, match="x has 2 columns"):
        estimate("chi2-kde", r.normal(size=(50, 2)), r.normal(size=50))
    with pytest.raises(depbench.InputError, match="text"):
        estimate("chi2-kde", list("abcde") * 10, r.normal(size=50), variant="mary")


def test_a_table_on_which_the_svd_does_not_converge():
    rows = depbench.task("sinusoid-2").sample(100, 1250033049)
    assert 0 < depbench.independence_test("chi2-kde", *rows, permutations=19, seed=375954479).pvalue <= 1
