"""estimate("auto"), against closed forms."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal, norm

import depbench
from depbench import estimate
from depbench.core.conditionals import GaussianMixture
from depbench.estimators.models.mixtures import MixtureRatio


def correlated(r, rows, rho, columns=1):
    x, noise = r.normal(size=(2, rows, columns))
    return x, rho * x + math.sqrt(1 - rho**2) * noise


def codes(result):
    return [doubt.code for doubt in result.doubts]


def test_a_mixtures_scores_are_its_density_over_its_margins(r):
    roots = r.normal(size=(2, 3, 3))
    covariances = roots @ roots.transpose(0, 2, 1) + np.eye(3)
    means = r.normal(size=(2, 3))
    weights = np.array([0.3, 0.7])
    points = r.normal(size=(6, 3))

    def density(point, part):
        laws = [multivariate_normal(mean[part], cov[part, part]) for mean, cov in zip(means, covariances, strict=True)]
        return weights @ [law.pdf(point) for law in laws]

    def naive(x, y):
        return math.log(density(np.r_[x, y], slice(3)) / density(x, slice(2)) / density(y, slice(2, 3)))

    expected = [[naive(first[:2], second[2:]) for second in points] for first in points]
    model = GaussianMixture(*map(torch.tensor, (weights, means, covariances)))
    critic = MixtureRatio(model, *torch.tensor(points).float().split([2, 1], 1))
    assert critic(torch.arange(6)[None])[0].numpy() == pytest.approx(np.array(expected), abs=1e-4)


def test_models_of_separate_parts_add_up():
    block = depbench.task("sinusoid", frequency=3)
    blocks = depbench.side_by_side(block, block)
    result = estimate("auto", *blocks.sample(1600))
    assert result.value == pytest.approx(blocks.truth("mi"), rel=0.25)
    grid_weights = [weight for name, weight in result.details["weights"].items() if name.startswith("grid")]
    assert grid_weights == pytest.approx([1, 1], abs=0.3)


@pytest.mark.parametrize("rho", [0.5, 0.8])
def test_models_that_all_but_agree_on_two_labels_count_once(r, rho):
    x, y = (np.sign(variable) for variable in correlated(r, 1000, rho))
    agreement = np.mean(x == y)
    entropy = -agreement * math.log(agreement) - (1 - agreement) * math.log(1 - agreement)
    assert estimate("auto", x, y).value == pytest.approx(math.log(2) - entropy, abs=0.01)


def test_more_nats_than_infonce_can_show_are_read_from_bent_and_rotated_columns(r):
    rho = math.sqrt(1 - math.exp(-2))  # A nat for each pair.
    x, y = (np.sinh(variable) @ np.linalg.qr(r.normal(size=(7, 7))).Q for variable in correlated(r, 2400, rho, 7))
    result = estimate("auto", x, y)
    assert "sources" in result.details["model"]
    assert math.log(2400 / 4) < result.value < 7.2


def test_a_gaussians_chi_square_includes_the_tail_that_no_rows_show(r):
    result = estimate("auto", *correlated(r, 2000, 0.85, 2), measure="chi2")
    truth = (1 - 0.85**2) ** -2 - 1
    assert result.details["is_gaussian"] and result.details["confirmed"] < 0.7 * truth
    assert result.value == pytest.approx(truth, rel=0.15)
    assert "joint-extremes" not in codes(result)


def test_the_interval_of_independent_variables_starts_at_exactly_zero(r):
    result = estimate("auto", *r.normal(size=(2, 600)), measure="chi2")
    assert (result.details["model"], result.value, result.interval[0]) == ("independence", 0, 0)


@pytest.mark.parametrize("name", ["auto", "chi2-mc"])
def test_categories_are_given_no_gaussian_tail(name, r):
    other, noise = r.normal(size=(2, 520))
    label = r.integers(3, size=520)
    densities = norm.pdf(np.linspace(-8, 10, 1801)[:, None] - np.arange(3))
    truth = 0.01 * ((densities**2).mean(1) / densities.mean(1)).sum() - 1
    result = estimate(name, np.c_[other, label], label + noise, **({"measure": "chi2"} if name == "auto" else {}))
    assert result.value == pytest.approx(truth, abs=0.2)
    assert not result.details.get("is_gaussian")


def test_a_flat_ratio_of_many_nats_is_not_taken_for_a_gaussians(r):
    """Three columns, each with a ratio of 8 on a band around the diagonal."""
    x = r.random((2400, 3))
    result = estimate("auto", x, (x + r.random((2400, 3)) / 8) % 1, measure="chi2")
    assert result.details["mi"] == pytest.approx(3 * math.log(8), rel=0.1)
    assert 0.4 * 511 < result.value < 511


@pytest.mark.parametrize(
    "rule", [lambda x: x[:, 1] * x[:, 4] * x[:, 9], lambda x: np.sin(3 * x[:, 2]) * np.sin(3 * x[:, 7])]
)
def test_columns_that_matter_only_together_are_found(rule, r):
    x = r.normal(size=(1200, 12))
    result = estimate("auto", x, rule(x) > 0)
    assert "screened" in result.details["model"]
    assert result.value > 0.6 * math.log(2)  # It is near 0.7, and moves with the libraries' versions.


def test_the_screening_passes_no_noise(r):
    result = estimate("auto", r.normal(size=(600, 12)), r.integers(2, size=600))
    assert not any("screened" in name or "grid" in name for name in result.details["bounds"])


def test_a_board_is_read_in_both_measures_and_the_winner_is_named(r):
    x = r.random(1200)
    y = (2 * r.integers(0, 2, 1200) + np.floor(4 * x) % 2 + r.random(1200)) / 4
    result = estimate("auto", x, y, measure="chi2")
    assert (result.measure, result.reliable) == ("chi2", True)
    assert result.value == pytest.approx(1, rel=0.15)
    assert result.details["mi"] == pytest.approx(math.log(2), rel=0.15)
    assert result.details["model"] == max(result.details["bounds"], key=result.details["bounds"].get)


@pytest.mark.parametrize("rho", [0, 0.7])
def test_a_z_that_moves_and_stretches_both_variables_is_taken_out(rho, r):
    z = r.normal(size=(800, 1))
    x, y = (2 * np.sin(2 * z) + (0.3 + 0.3 * z**2) * variable for variable in correlated(r, 800, rho))
    truth = -0.5 * math.log(1 - rho**2)
    result = estimate("auto", x, y, z)
    assert result.value == pytest.approx(truth, abs=0.03, rel=0.2)
    assert result.interval[0] <= truth


def test_a_few_gaussian_rows_are_not_memorised(r):
    results = [estimate("auto", *correlated(r, 600, 0.6)) for _ in range(3)]
    assert all(result.reliable for result in results)
    assert np.median([result.details["optimism"] for result in results]) < 0.03


def test_an_unknown_measure_is_refused_by_name():
    with pytest.raises(depbench.InputError, match=r"measure.*chi2"):
        estimate("auto", [1, 2], [1, 2], measure="hsic")


@pytest.mark.parametrize("width", [8, 30])
def test_many_equal_rows_are_no_dependence(width, r):
    """Rounding that parted them in a view would follow the row's number, and so tie one variable to the other."""
    is_filled = r.random((2, 800, 1)) < 0.5
    x, y = r.lognormal(size=(2, 800, width)) * r.lognormal(size=(2, 800, 1)) * is_filled
    assert estimate("auto", x, y).value < 0.02


def test_an_infinite_chi_square_is_doubted_through_any_margins(r):
    x, y = r.exponential(size=(2, 3000)) / r.gamma(0.5, size=3000)  # A Clayton copula, with one heavy corner.
    assert "joint-extremes" in codes(estimate("auto", -np.log(x), np.log(y), measure="chi2"))
    student = depbench.task("asinh-student-identity-3-3-3").sample(1500)
    assert "joint-extremes" in codes(estimate("auto", *student, measure="chi2"))


def test_a_few_merged_labels_are_noted(r):
    result = estimate("auto", [f"site {row % 405}" for row in range(810)], r.normal(size=810))
    assert "merged-labels" not in codes(result)
    assert any("merged" in warning for warning in result.warnings)


def test_a_chi_square_that_is_mostly_extrapolated_is_not_called_reliable(r):
    result = estimate("auto", *correlated(r, 800, 0.85, 4), measure="chi2")
    assert result.details["is_gaussian"] and "extrapolated" in codes(result)
