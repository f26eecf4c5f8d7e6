"""Each closed form against numerical integration of a density that is written out here."""

import numpy as np
import pytest
from scipy.special import xlogy
from scipy.stats import multivariate_normal, norm

import depbench


def normal_pair(rho):
    return lambda x, y: multivariate_normal(cov=[[1, rho], [rho, 1]]).pdf(np.stack([x, y], -1))


CASES = [
    ("gaussian", {"rho": 0.6}, normal_pair(0.6), (-10, 10), 1e-6),
    ("cross", {"rho": 0.7}, lambda x, y: normal_pair(0.7)(x, y) + normal_pair(-0.7)(x, y), (-12, 12), 1e-6),
    ("additive", {"epsilon": 0.2}, lambda x, y: 1.0 * ((abs(x - 0.5) < 0.5) & (abs(y - x) < 0.2)), (-0.3, 1.3), 1e-2),
    ("additive", {"epsilon": 0.75}, lambda x, y: 1.0 * ((abs(x - 0.5) < 0.5) & (abs(y - x) < 0.75)), (-1, 2), 1e-2),
]


@pytest.mark.parametrize(("name", "parameters", "density", "span", "tolerance"), CASES)
def test_truths_match_integration(name, parameters, density, span, tolerance):
    grid = np.linspace(*span, 1100 if name == "additive" else 300)  # Sharp edges need the finer grid.
    joint = density(*np.meshgrid(grid, grid, indexing="ij"))
    joint /= joint.sum()
    product = np.outer(joint.sum(1), joint.sum(0))
    ratio = joint / np.where(product > 0, product, 1)
    kernel, excess = np.exp(-((grid[:, None] - grid) ** 2) / 2), joint - product
    task = depbench.task(name, **parameters)
    assert task.truth("chi2") == pytest.approx((joint * ratio).sum() - 1, rel=tolerance)
    assert task.truth("mi") == pytest.approx(xlogy(joint, ratio).sum(), rel=tolerance)
    assert task.truth("hsic", bandwidth=1.0) == pytest.approx(
        (kernel @ excess @ kernel * excess).sum(), rel=2 * tolerance
    )


def test_gaussian_closed_forms():
    task = depbench.task("gaussian", dim=10, rho=0.5)
    assert task.truth("chi2") == pytest.approx(0.75**-10 - 1)
    assert task.truth("mi") == pytest.approx(-5 * np.log(0.75))
    assert depbench.task("gaussian", rho=0.6).truth("hsic", bandwidth=1.0) == pytest.approx(0.016616, abs=1e-6)
    assert depbench.task("gaussian", dim=200, rho=0.99).truth("chi2") == np.inf
    given_z = depbench.task("gaussian", covariance=0.4 * np.eye(3) + 0.6, z_dim=1)
    assert given_z.truth("mi") == pytest.approx(-0.5 * np.log(1 - 0.375**2))  # The partial correlation.


def test_groups_match_simulation():
    task = depbench.task("groups", share=0.05, shift=2.0)
    x, y = task.sample(400_000, seed=0)
    ratio = norm.pdf(x - 2 * y) / (0.95 * norm.pdf(x) + 0.05 * norm.pdf(x - 2))
    assert task.truth("chi2") == pytest.approx(ratio.mean() - 1, rel=0.03)
    assert task.truth("mi") == pytest.approx(np.log(ratio).mean(), rel=0.03)


def test_samples_have_the_right_shape_law_and_seed():
    task = depbench.task("gaussian", dim=3, rho=0.5)
    x, y = task.sample(20_000, seed=1)
    assert x.shape == y.shape == (20_000, 3)
    assert np.cov(x.T, y.T) == pytest.approx(np.kron([[1, 0.5], [0.5, 1]], np.eye(3)), abs=0.04)
    assert np.array_equal(x, task.sample(20_000, seed=1)[0])
    assert not np.array_equal(x, task.sample(20_000, seed=2)[0])
    x, y = depbench.task("additive", epsilon=0.1).sample(20_000)
    assert (x.mean(), x.var(), np.abs(y - x).max()) == pytest.approx((0.5, 1 / 12, 0.1), rel=0.03)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("gaussian", {"rho": 1.0}),
        ("gaussian", {"dim": 0}),
        ("gaussian", {"covariance": [[1, 2], [2, 1]]}),
        ("additive", {"epsilon": 0}),
        ("cross", {"dim": 2}),
        ("table", {"weights": [[1, -1], [0, 1]]}),
    ],
)
def test_bad_parameters_are_refused(name, parameters):
    with pytest.raises(depbench.InputError):
        depbench.task(name, **parameters)
