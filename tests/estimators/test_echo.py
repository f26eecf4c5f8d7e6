import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import depbench
from depbench import DepbenchWarning, EchoChannel, estimate
from depbench.estimators.echo.channel import echo_noise


def gaussian_channel(rho, rows=20_000, **options):
    x = torch.randn(rows, 8, dtype=torch.float64)
    code, rate = EchoChannel(**options)(rho * x, torch.full_like(x, 0.5 * math.log(1 - rho**2)))
    return float(rate.mean()) / 8, -0.5 * math.log(1 - np.corrcoef(x.ravel(), code.ravel())[0, 1] ** 2), code


@given(st.integers(2, 20), st.integers(1, 19))
def test_the_scan_matches_the_recursion(rows, depth):
    depth = min(depth, rows - 1)
    f, scale = torch.randn(rows, 2, dtype=torch.float64), torch.rand(rows, 2, dtype=torch.float64)
    expected = torch.zeros_like(f)
    for row in range(rows):
        for step in range(depth, 0, -1):
            expected[row] = f[(row + step) % rows] + scale[(row + step) % rows] * expected[row]
    assert torch.allclose(echo_noise(f, scale, depth), expected)


def test_a_row_never_echoes_itself():
    code, _ = EchoChannel(clip=False)(torch.eye(7), torch.full((7, 7), -0.1))
    assert torch.equal(code.diagonal(), torch.ones(7)) and (code > 0).all()


def test_the_rate_is_the_information_in_the_code():
    claimed, measured, code = gaussian_channel(0.6)
    assert claimed == pytest.approx(-0.5 * math.log(0.64)) and measured == pytest.approx(claimed, rel=0.01)
    assert float(code.std()) == pytest.approx(1, abs=0.02)


def test_a_cut_sum_leaks_unless_it_is_clipped():
    assert gaussian_channel(0.2, depth=16, clip=False)[:2] == pytest.approx((0.0204, 0.0417), rel=0.05)
    with pytest.warns(DepbenchWarning, match="clipped"):
        claimed, measured, _ = gaussian_channel(0.2, depth=16)
    assert measured == pytest.approx(claimed, rel=0.01)


def test_the_clip_has_the_published_values_and_small_batches_warn():
    channel = EchoChannel()
    assert [math.exp(channel.max_log_s(batch)) for batch in (100, 64)] == pytest.approx([0.8359, 0.7591], abs=1e-4)
    with pytest.warns(DepbenchWarning):
        _, rate = channel(torch.randn(4, 3), torch.full((4, 3), -0.5))
    assert rate.tolist() == pytest.approx([-3 * channel.max_log_s(4)] * 4)


def test_gradients_and_half_precision():
    f, log_s = torch.randn(12, 2).double().requires_grad_(), (-2 - torch.rand(12, 2)).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda *a: EchoChannel()(*a, torch.Generator().manual_seed(0)), (f, log_s))
    code, rate = EchoChannel()(f.bfloat16(), log_s.bfloat16())
    assert code.dtype == torch.bfloat16 and rate.shape == (12,)


@pytest.mark.parametrize(
    ("f", "log_s", "message"),
    [
        (torch.zeros(1, 2), torch.zeros(1, 2), "at least 2"),
        (torch.zeros(4, 2), torch.zeros(4, 3), r"\(4, 2\).*\(4, 3\)"),
        (torch.zeros(4), torch.zeros(4), "batch, dim"),
        (torch.full((4, 2), math.nan), torch.zeros(4, 2), "4 of 4 rows"),
    ],
)
def test_bad_batches_are_refused(f, log_s, message):
    with pytest.raises(depbench.InputError, match=message):
        EchoChannel()(f, log_s)


@pytest.mark.parametrize(("dim", "rho"), [(1, 0.5), (1, 0.9), (10, 0.5)])
def test_fitted_and_exact_rates_on_gaussians(dim, rho):
    problem = depbench.task("gaussian", dim=dim, rho=rho)
    results = [estimate("echo", *problem.sample(5000, seed), second_opinion=seed == 0) for seed in range(3)]
    assert np.median([abs(result.value / problem.truth("mi") - 1) for result in results]) < 0.1
    assert all(result.reliable for result in results)
    assert estimate("echo", problem).value == pytest.approx(problem.truth("mi"))


@pytest.mark.parametrize("problem", [depbench.task("cross", rho=0.9), depbench.task("additive", epsilon=0.75)])
def test_a_residual_of_the_wrong_shape_is_flagged(problem):
    result = estimate("echo", *problem.sample(5000))
    assert 0.1 < result.value < problem.truth("mi") and "wrong-shape" in [doubt.code for doubt in result.doubts]
    with pytest.raises(depbench.InputError, match="no echo channel"):
        estimate("echo", problem)
