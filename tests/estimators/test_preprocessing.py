"""Ranks, z-scores and whitening against SciPy and their definitions."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from depbench import Random
from depbench.estimators.preprocessing import Whitening, normal_scores, uniform_scores, z_scores

SEEDS = st.integers(0, 2**32 - 1)


@given(SEEDS)
def test_uniform_scores_are_scipys_mid_ranks(seed):
    r = np.random.default_rng(seed)
    values = r.integers(0, 8, (30, 3)).astype(float)
    values[r.random(values.shape) < 0.1] = np.nan
    expected = (stats.rankdata(values, axis=0, nan_policy="omit") - 0.5) / np.isfinite(values).sum(0)
    np.testing.assert_allclose(uniform_scores(torch.tensor(values)), expected)


def test_normal_scores_keep_ties_unless_asked_to_break_them():
    labels = torch.arange(40)[:, None] % 2
    assert len(normal_scores(labels).unique()) == 2
    broken = normal_scores(labels, Random(0))
    np.testing.assert_allclose(broken.sort(0).values[:, 0], stats.norm.ppf((np.arange(40) + 0.5) / 40))
    assert broken[labels == 0].max() < broken[labels == 1].min()


@given(SEEDS, st.sampled_from([1e-200, 1.0, 1e200]))
def test_z_scores_are_scipys_at_any_scale(seed, scale):
    values = np.random.default_rng(seed).normal(size=(20, 2))
    found = z_scores(torch.tensor(np.c_[values, np.full(20, 0.1)] * scale))
    np.testing.assert_allclose(found, np.c_[stats.zscore(values), np.zeros(20)], atol=1e-12)


@given(SEEDS, st.sampled_from([1e-200, 1.0, 1e200]))
def test_whitening_keeps_thin_directions_and_drops_empty_ones(seed, scale):
    a, b = np.random.default_rng(seed).normal(size=(2, 50))
    values = torch.tensor(np.c_[a * scale, a + 1e-4 * b, 3 * a, np.full(50, 0.1)])
    white = Whitening.fit(values)(values)
    np.testing.assert_allclose(white.T @ white / 50, np.eye(2), atol=1e-5)


def test_symmetric_whitening_stays_near_the_columns(r):
    values = torch.tensor(r.normal(size=(5000, 3)))
    white = Whitening.fit(values, symmetric=True)(values)
    assert float((white - values).abs().mean()) == pytest.approx(0, abs=0.03)


def test_the_axes_with_most_variance_are_kept(r):
    shared, own = r.normal(size=(500, 1)), r.normal(size=(500, 4))
    values = torch.tensor(shared + 0.1 * own)
    (axis,) = Whitening.fit(values, max_axes=1)(values).T
    assert abs(np.corrcoef(axis, shared[:, 0])[0, 1]) > 0.99
