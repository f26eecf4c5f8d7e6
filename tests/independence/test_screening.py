"""The engine of ``screen``."""

import numpy as np
import pytest
import torch
from scipy import stats

from depbench import independence_test
from depbench.core.inputs import check_samples
from depbench.core.randomness import Random
from depbench.estimators.auto.screening import screen_pairs


def screened(values, labels=(), **settings):
    is_label = [column in labels for column in range(values.shape[1])]
    return screen_pairs(torch.tensor(values), is_label, Random(0), **settings)


def test_null_pvalues_are_honest_into_the_tail_on_every_type():
    random = np.random.default_rng(0)
    values = random.normal(size=(400, 100))
    values[:, 40:60] = values[:, 40:60] > 2
    values[:, 60:80] = np.exp(values[:, 60:80]) * (random.random((400, 20)) < 0.1)
    values[:, 80:90] = random.zipf(2, (400, 10)).clip(max=12)
    values[:, 90:][random.random((400, 10)) < 0.3] = np.nan
    table = screened(values, labels=range(80, 90)).pvalue
    pvalues = table[np.triu_indices(100, 1)]
    for level in (0.05, 1e-2, 1e-3, 1e-4):
        assert (pvalues <= level).sum() <= stats.binom.isf(1e-3, len(pvalues), level)
    assert (table[np.triu_indices(40, 1)] <= 0.05).mean() > 0.02


def test_a_pair_gets_what_the_single_test_gives_it():
    values = np.random.default_rng(0).normal(size=(96, 3))
    values[:, 1] += values[:, 0] ** 2 / 2
    alone = independence_test("auto", values[:, 0], values[:, 1])
    for found in (screened(values).pvalue[0, 1], screened(values).pvalue[1, 0], screened(values, target=0).pvalue[1]):
        assert found == pytest.approx(alone.pvalue, rel=1e-3)


def test_batches_change_nothing():
    values = np.random.default_rng(0).normal(size=(100, 70))
    whole = screened(values)
    np.testing.assert_allclose(whole.pvalue[60:, 60:], screened(values[:, 60:]).pvalue, rtol=1e-3)


def test_missing_values_go_by_pair_and_make_no_dependence():
    values = np.random.default_rng(0).normal(size=(2000, 4))
    first, second = values[:, 0].copy(), values[:, 1].copy()
    values[second > 0.5, 0] = np.nan  # Each is missing where the other is large, so both shift on the rows they share.
    values[first > 0.5, 1] = np.nan
    values[5:, 3] = np.nan
    found = screened(values)
    assert found.rows[0, 1] == ((first <= 0.5) & (second <= 0.5)).sum()
    assert found.pvalue[0, 1] > 0.05
    assert np.isnan(found.pvalue[3]).all()


def test_z_is_taken_out_of_columns_with_holes_too():
    random = np.random.default_rng(0)
    z = random.normal(size=500)
    values = np.sin(2 * z)[:, None] + 0.3 * random.normal(size=(500, 4))
    values[:, 1] += values[:, 0]
    values[random.random(values.shape) < 0.2] = np.nan
    pvalues = screened(values, target=0, z=check_samples(z, z, z).z).pvalue
    assert pvalues[1] < 1e-6
    assert pvalues[2:].min() > 0.01
