"""The parts of the auto test, each against an outside reference."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import fft, stats

from depbench import independence_test
from depbench.core.randomness import Random
from depbench.estimators.auto.bases import label_basis, number_basis
from depbench.estimators.auto.scores import correlated_tail, cosine_transform, permutation_tail, simes
from depbench.estimators.conditioning.regression import Smoother, Strata, weighted_terms

tied_columns = st.lists(st.sampled_from([np.nan, 0, 0, 0, 1, 2, 2.5, 7, -3, 1e9]), min_size=30, max_size=60)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(tied_columns, st.booleans())
def test_live_functions_are_centred_and_orthonormal_on_the_rows_present(column, as_labels):
    columns = torch.tensor([column], dtype=torch.float64)
    basis = label_basis(columns, 8, Random(0)) if as_labels else number_basis(columns, 5)
    present = np.isfinite(column)
    values = basis.values[0, :, basis.is_live[0]].double().numpy()
    assert not values[~present].any()
    np.testing.assert_allclose(values.sum(0), 0, atol=1e-3)
    np.testing.assert_allclose(values.T @ values / present.sum(), np.eye(values.shape[1]), atol=1e-4)


@pytest.mark.parametrize("rows", [60, 20_000])
def test_untied_functions_are_orthonormal(rows):
    values = number_basis(torch.tensor(np.random.default_rng(0).normal(size=(1, rows))), 10).values[0].double()
    np.testing.assert_allclose(values.T @ values / rows, np.eye(10), atol=1e-3)


def test_one_gaussian_function_a_variable_gives_the_t_test():
    x, y = np.random.default_rng(0).normal(size=(2, 40))
    reference = stats.pearsonr(x, x + y)
    one = np.ones(1)
    gaussian = np.array([3 * 39 / 41 - 1])  # The mean variance of a squared z-score among 40 normal values.
    found = permutation_tail(39 * reference.statistic**2 * one, (one, one), (gaussian, gaussian), 40)
    assert found[0] == pytest.approx(reference.pvalue, rel=1e-6)


def test_the_tail_of_correlated_scores_is_that_of_flipping_signs():
    random = np.random.default_rng(0)
    sums = random.normal(size=(200, 1)) + random.normal(size=(200, 6))
    sums /= np.linalg.norm(sums, axis=0)
    flipped = np.square(random.choice([-1, 1], (40_000, 200)) @ sums).sum(1)
    edge = np.quantile(flipped, 0.99)
    assert correlated_tail(edge, torch.tensor(sums)) == pytest.approx(0.01, rel=0.2)
    assert stats.chi2.sf(edge, 6) < 0.001


def test_simes_with_equal_shares_is_the_least_adjusted_pvalue():
    pvalues = np.array([0.5, 0.02, 0.03, 0.9])
    assert simes(pvalues, np.ones(4)) == pytest.approx(stats.false_discovery_control(pvalues).min())


@pytest.mark.parametrize("rows", [9, 64])
def test_the_cosine_transform_is_scipys(rows):
    series = np.random.default_rng(0).normal(size=(rows, 3))
    np.testing.assert_allclose(
        cosine_transform(torch.tensor(series)), fft.dct(series, norm="ortho", axis=0), atol=1e-12
    )


def test_a_smoother_is_a_ridge_regression_with_free_means():
    random = np.random.default_rng(0)
    codes = np.arange(60) % 3
    terms = random.normal(size=(60, 4))
    design = np.hstack([np.eye(3)[codes], terms])
    hat = design @ np.linalg.solve(design.T @ design + np.diag([0, 0, 0, 1, 1, 1, 1]), design.T)
    strata = Strata.of(torch.tensor(codes))
    smoother = Smoother.of(strata, strata.centred(torch.tensor(terms)))
    np.testing.assert_allclose(smoother.fitted(torch.eye(60, dtype=torch.float64)), hat, atol=1e-10)
    np.testing.assert_allclose(smoother.leverage, hat.diagonal())


def test_the_evidence_finds_the_variance_of_the_coefficients():
    random = np.random.default_rng(0)
    useful, idle = torch.tensor(random.normal(size=(2, 2000, 50)))
    coefficients = torch.tensor(0.5 * random.normal(size=(50, 1)))
    target = useful @ coefficients + torch.tensor(random.normal(size=(2000, 1)))
    first, *others = weighted_terms([useful, idle], target, 2000)
    assert float(first.std()) == pytest.approx(float(coefficients.square().mean().sqrt()), rel=0.1)
    assert all(float(block.std()) < 0.02 for block in others)


def test_two_columns_of_text_give_nearly_pearsons_test():
    random = np.random.default_rng(0)
    x = random.integers(4, size=3000)
    y = np.where(random.random(3000) < 0.05, x, random.integers(5, size=3000))
    reference = stats.chi2_contingency(stats.contingency.crosstab(x, y).count).pvalue
    found = independence_test("auto", np.array(list("abcd"))[x], np.array(list("abcde"))[y]).pvalue
    assert reference < 0.01
    assert found == pytest.approx(reference, rel=0.15)


@pytest.mark.parametrize(("x_count", "y_count", "shared"), list(itertools.product([8, 30], [30, 200], [4, 8])))
def test_rare_flags_get_nearly_the_exact_pvalue_however_far_out(x_count, y_count, shared):
    rows = np.arange(1000)
    x = rows < x_count
    y = (rows >= x_count - shared) & (rows < x_count - shared + y_count)
    exact = stats.fisher_exact(stats.contingency.crosstab(x, y).count).pvalue
    found = independence_test("auto", x, y).pvalue
    assert exact / 4 < found < 3 * exact**0.7
