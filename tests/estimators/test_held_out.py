"""No learned model reads far below independence, or far above the truth, on data that it does not suit."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from depbench import Estimate, estimate
from depbench.estimators.models.location_scale import Law
from depbench.estimators.models.validation import or_independence


def test_only_a_loss_beyond_noise_gives_way_to_independence():
    within_noise = Estimate(-0.01, "mi", (-0.03, 0.01))
    assert or_independence(within_noise) == within_noise
    slight = or_independence(Estimate(-0.02, "mi", (-0.03, 0.0)))
    assert (slight.value, slight.interval, slight.reliable) == (0, (0, 0.02), True)
    wild = or_independence(Estimate(-95.0, "mi", (-200.0, 10.0)))
    assert (wild.value, wild.reliable, wild.details["held_out_score"]) == (0, False, -95)


def test_independent_sides_with_a_scale_of_their_own_read_zero(r):
    x, y = r.normal(size=(2, 1000, 2)) / np.abs(r.normal(size=(2, 1000, 1)))
    found = estimate("chi2-mc", x, y, samples=64)
    assert abs(found.value) < 0.03 and found.interval[0] <= 0 <= found.interval[1]


def test_a_few_rows_unlike_all_others_do_not_decide_a_bound(r):
    x, noise = r.normal(size=(2, 800))
    y = x + 0.1 * noise
    y[:3] = -4 * np.sign(x[:3])
    assert estimate("infonce", x, y, steps=10).value > 1.6


def test_echo_does_not_credit_x_with_the_shape_of_y(r):
    label = r.integers(2, size=(600, 1))
    x, y = 8 * label + r.normal(size=(2, 600, 11))
    assert 0.4 < estimate("echo", x, y).value < 1.1 * math.log(2)


def test_crossed_likelihoods_are_gaussian_densities():
    targets, means, log_scales = torch.randn(3, 5, 2).double()
    found = Law(targets, means, log_scales, torch.tensor(0.0)).crossed_likelihoods(torch.arange(5), torch.arange(5))
    for column, mean, log_scale in zip(found.T, means, log_scales, strict=True):
        expected = multivariate_normal(mean, (2 * log_scale).exp().diag()).logpdf(targets) + math.log(2 * math.pi)
        assert column.numpy() == pytest.approx(expected)


def test_echo_takes_a_winding_z_out_first(r):
    z, a, b = r.normal(size=(3, 1500))
    x = z + np.sin(2 * z) + 0.3 * a
    y = np.cos(2 * z) + 0.3 * (a + b)
    assert estimate("echo", x, y, z).value == pytest.approx(0.347, abs=0.05)


def test_echo_says_when_its_fitting_error_outweighs_the_value(r):
    result = estimate("echo", *r.normal(size=(2, 1200, 15)), second_opinion=False)
    assert result.value == 0 and result.details["held_out_score"] < -0.05
    assert "fitting-error" in [doubt.code for doubt in result.doubts]
