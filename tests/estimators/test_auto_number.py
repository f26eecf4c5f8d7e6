"""estimate("auto") and its models of the ratio, against closed forms and naive sums."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

import depbench
from depbench.core.mixture import GaussianMixture
from depbench.core.samples import Variable
from depbench.estimators.calls import checked_rows
from depbench.estimators.models.ratios import lineup
from depbench.estimators.models.ratios.critics import FOLDS, Folds, Member, Product
from depbench.estimators.models.ratios.estimates import chi2_estimate, mi_estimate
from depbench.estimators.models.ratios.fitting import fit_ratio
from depbench.estimators.models.ratios.gaussian import Variates, gaussian_critic
from depbench.estimators.models.ratios.mixtures import MixtureRatio
from depbench.estimators.models.ratios.pooling import pool
from depbench.estimators.models.ratios.screening import interactions
from depbench.estimators.models.ratios.views import views


def fitted(x, y, *kinds):
    random = depbench.Random(0)
    return fit_ratio(checked_rows(x, y, None, None, False, random), kinds, random)


def correlated(r, rows, rho, columns=1):
    x, noise = r.normal(size=(2, rows, columns))
    return x, rho * x + math.sqrt(1 - rho**2) * noise


def gaussian_member(name, x, y, rho):
    critic = gaussian_critic(Variates(torch.tensor(x), torch.tensor(y), torch.tensor([rho], dtype=torch.float64)))
    return Member(name, [critic] * FOLDS)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(rows=st.integers(20, 3000), size=st.integers(2, 700))
def test_no_fold_is_scored_on_rows_that_it_was_fitted_to(rows, size):
    folds = Folds.of(rows, depbench.Random(rows))
    for train, held_out, seen in zip(folds.trains, folds.blocks(size), folds.seen_blocks(size), strict=True):
        assert not torch.isin(held_out, train).any() and torch.isin(seen, train).all()
    assert len(folds.tests.unique()) > rows - FOLDS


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


def test_the_pool_adds_separate_parts_counts_a_copy_once_and_drops_noise(r):
    first = correlated(r, 4000, 0.7)
    second = correlated(r, 4000, 0.5)
    noise = Member("noise", [Product(*torch.tensor(r.normal(size=(2, 4000, 1))))] * FOLDS)
    members = [gaussian_member("a", *first, 0.7), gaussian_member("copy", *first, 0.7), noise]
    members.append(gaussian_member("b", *second, 0.5))
    found, _ = pool(members, Folds.of(4000, depbench.Random(0)))
    weights = dict(zip([member.name for member in found.members], found.weights, strict=True))
    assert weights.get("a", 0) + weights.get("copy", 0) == pytest.approx(1, abs=0.1)
    assert weights["b"] == pytest.approx(1, abs=0.1)
    assert "noise" not in weights


@pytest.mark.parametrize("rho", [0.5, 0.6, 0.7, 0.8])
def test_many_members_that_all_but_agree_on_two_labels_are_pooled(r, rho):
    x, y = (np.sign(side) for side in correlated(r, 5000, rho))
    agreement = np.mean(x == y)
    assumed = {f"member {place}": 0.4 + place / 100 for place in range(8)}
    members = [gaussian_member(name, x, y, own) for name, own in assumed.items()]
    found, _ = pool(members, Folds.of(5000, depbench.Random(0)))
    # Each member scores x y by rho / (1 - rho²), and the true log ratio by half the log odds that the labels agree.
    slopes = {name: own / (1 - own**2) for name, own in assumed.items()}
    slope = sum(weight * slopes[member.name] for member, weight in zip(found.members, found.weights, strict=True))
    assert slope == pytest.approx(math.log(agreement / (1 - agreement)) / 2, rel=0.1)


def test_more_nats_than_infonce_can_show_are_read_from_bent_and_rotated_columns(r):
    rho = math.sqrt(1 - math.exp(-2))  # A nat for each pair.
    sides = [np.sinh(side) @ np.linalg.qr(r.normal(size=(7, 7))).Q for side in correlated(r, 3000, rho, 7)]
    result = mi_estimate(fitted(*sides, lineup.gaussians))
    assert result.details["model"] == "Gaussian on sources"
    assert math.log(3000 / FOLDS) < result.value < 7.2


def test_a_gaussians_chi_square_includes_the_tail_that_no_rows_show(r):
    result = chi2_estimate(fitted(*correlated(r, 3000, 0.85, 2), lineup.gaussians), depbench.Random(0))
    truth = (1 - 0.85**2) ** -2 - 1
    assert result.details["confirmed"] < 0.7 * truth
    assert result.value == pytest.approx(truth, rel=0.15)


def test_the_interval_of_independent_sides_starts_at_exactly_zero(r):
    result = chi2_estimate(fitted(*r.normal(size=(2, 2000)), lineup.gaussians), depbench.Random(0))
    assert (result.details["model"], result.value, result.interval[0]) == ("independence", 0, 0)


def test_labels_are_given_no_gaussian_tail(r):
    labels = r.integers(0, 3, (10, 200))
    for label in labels:
        fit = fitted(label + r.normal(size=200), label, lineup.gaussians)
        assert not chi2_estimate(fit, depbench.Random(0)).details["is_gaussian"]


def test_a_flat_ratio_of_many_nats_is_not_taken_for_a_gaussians(r):
    """Three columns, each with a ratio of 8 on a band around the diagonal."""
    x = r.random((3000, 3))
    fit = fitted(x, (x + r.random((3000, 3)) / 8) % 1, lineup.gaussians, lineup.grids)
    result = chi2_estimate(fit, depbench.Random(0))
    assert result.details["mi"] == pytest.approx(3 * math.log(8), rel=0.1)
    assert 0.4 * 511 < result.value < 511


@pytest.mark.parametrize(
    ("rule", "columns"),
    [(lambda x: x[:, 1] * x[:, 4] * x[:, 9], (1, 4, 9)), (lambda x: np.sin(3 * x[:, 2]) * np.sin(3 * x[:, 7]), (2, 7))],
)
def test_columns_that_matter_only_together_are_found_and_noise_is_not(rule, columns, r):
    x = r.normal(size=(2000, 12))
    label = torch.tensor(rule(x) > 0).float()[:, None]
    assert next(iter(interactions(torch.tensor(x).float(), label, depbench.Random(0)))) == columns
    assert not interactions(torch.tensor(x).float(), label.flip(0), depbench.Random(0))


def test_a_board_is_read_in_both_measures_and_the_winner_is_named(r):
    x = r.random(1200)
    y = (2 * r.integers(0, 2, 1200) + np.floor(4 * x) % 2 + r.random(1200)) / 4
    result = depbench.estimate("auto", x, y, measure="chi2")
    assert (result.measure, result.reliable) == ("chi2", True)
    assert result.value == pytest.approx(1, rel=0.15)
    assert result.details["mi"] == pytest.approx(math.log(2), rel=0.15)
    assert result.details["model"] == max(result.details["bounds"], key=result.details["bounds"].get)


@pytest.mark.parametrize("rho", [0, 0.7])
def test_a_z_that_moves_and_stretches_both_sides_is_taken_out(rho, r):
    z = r.normal(size=(800, 1))
    x, y = (2 * np.sin(2 * z) + (0.3 + 0.3 * z**2) * side for side in correlated(r, 800, rho))
    truth = -0.5 * math.log(1 - rho**2)
    result = depbench.estimate("auto", x, y, z)
    assert result.value == pytest.approx(truth, abs=0.03, rel=0.2)
    assert result.interval[0] <= truth


def test_a_grid_of_a_few_gaussian_rows_is_not_learned_by_heart(r):
    results = [mi_estimate(fitted(*correlated(r, 600, 0.6), lineup.grids)) for _ in range(5)]
    assert all(result.reliable for result in results)
    assert np.median([result.details["optimism"] for result in results]) < 0.03


def test_an_unknown_measure_is_refused_by_name():
    with pytest.raises(depbench.InputError, match=r"measure.*chi2"):
        depbench.estimate("auto", [1, 2], [1, 2], measure="hsic")


@pytest.mark.parametrize("width", [8, 30])
def test_equal_rows_stay_equal_in_every_view(width):
    """Rounding that parted them would follow the row's number, and so tie one side to the other."""
    rng = np.random.default_rng(0)
    is_filled = rng.random(2000) < 0.5
    amounts = rng.lognormal(size=(2000, width)) * rng.lognormal(size=(2000, 1)) * is_filled[:, None]
    found = views(Variable.of_numbers(torch.from_numpy(amounts)), depbench.Random(0))
    assert "sources" in [view.name for view in found]
    for view in found:
        assert len(view.numbers[~is_filled].unique(dim=0)) == 1, view.name
