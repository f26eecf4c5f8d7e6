"""Other kinds of model mend chi2-mc, and put the estimators of mutual information in doubt."""

import numpy as np
import pytest
import torch
from scipy.stats import norm

import depbench
from depbench import estimate, task
from depbench.core.randomness import Random
from depbench.estimators.diagnostics.tails import shared_corner
from depbench.estimators.transforms import normal_scores


def test_chi2_sees_a_label_that_is_a_noisy_parity_of_two_columns_among_twelve(r):
    x = r.normal(size=(1000, 12))
    y = (x[:, 2] * x[:, 7] > 0) ^ (r.random(1000) < 0.1)
    assert estimate("chi2-mc", x, y, second_opinion=False).value < 0.05
    found = estimate("chi2-mc", x, y)
    assert found.value == pytest.approx(0.8**2, rel=0.25) and "screened" in found.details["model"]


def test_a_label_among_numbers_gets_no_gaussian_tail(r):
    other, noise = r.normal(size=(2, 520))
    label = r.integers(3, size=520)
    densities = norm.pdf(np.linspace(-8, 10, 1801)[:, None] - np.arange(3))
    truth = 0.01 * ((densities**2).mean(1) / densities.mean(1)).sum() - 1
    assert estimate("chi2-mc", np.c_[other, label], label + noise).value == pytest.approx(truth, abs=0.2)


def test_chi2_multiplies_over_rotated_blocks():
    block = task("sinusoid", frequency=2)
    blocks = depbench.rotate(depbench.side_by_side(block, block), seed=5)
    found = estimate("chi2-mc", *blocks.sample(2000), samples=64)
    assert found.value == pytest.approx((1 + block.truth("chi2")) ** 2 - 1, rel=0.25)


@pytest.mark.parametrize(("name", "options"), [("chi2-mc", {"samples": 64}), ("echo", {}), ("infonce", {"steps": 3})])
def test_an_opinion_that_agrees_changes_nothing(name, options):
    sides = (*task("gaussian", rho=0.6).sample(1200), np.arange(1200) % 2)
    found = estimate(name, *sides, **options)
    alone = estimate(name, *sides, second_opinion=False, **options)
    assert (found.value, found.interval, found.doubts) == (alone.value, alone.interval, alone.doubts)


@pytest.mark.parametrize(("name", "options"), [("echo", {}), ("infonce", {"steps": 3})])
def test_what_a_smooth_model_misses_of_eight_stripes_is_told(name, options, r):
    x = r.random((600, 2))
    found = estimate(name, x, np.floor(16 * x[:, 0]) % 2, **options)
    assert found.value < 0.5 < found.details["second_opinion"] < np.log(2) + 0.05
    assert [doubt.code for doubt in found.doubts] == ["missed-dependence"]


def test_tail_dependence_in_one_corner_is_seen_whatever_its_sign(r):
    def is_doubted(x, y):
        scores = normal_scores(torch.tensor(np.c_[x, y]), Random(0))
        return shared_corner(scores[:, :1], scores[:, 1:]) is not None

    x, y = r.exponential(size=(2, 5000)) / r.gamma(0.5, size=5000)  # A Clayton copula.
    assert is_doubted(x, y) and is_doubted(-x, y)
    assert not any(is_doubted(*task("gaussian", rho=rho).sample(5000)) for rho in (0, 0.5, 0.9, 0.99))
