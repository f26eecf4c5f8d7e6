"""CUDA must give the CPU's numbers. Run with `pytest -m cuda` on a machine that has a device."""

import pytest
import torch

import depbench
from depbench.estimators.registry import ESTIMATORS, PENALTIES

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("task", ["gaussian", "cross", "groups", "table"])
def test_estimates_on_samples(name, dtype, task):
    x, y = map(torch.tensor, depbench.task(task).sample(2000))
    for z in (None, torch.arange(2000) % 2):
        on_gpu = depbench.estimate(name, x.cuda(), y.cuda(), None if z is None else z.cuda(), dtype=dtype)
        assert on_gpu.value == pytest.approx(depbench.estimate(name, x, y, z, dtype=dtype).value, rel=0.05)


@pytest.mark.parametrize("name", ["chi2-mc", "chi2-quad"])
@pytest.mark.parametrize("task", ["gaussian", "additive", "groups", "table"])
def test_estimates_with_known_conditionals(name, task):
    problem = depbench.task(task)
    assert depbench.estimate(name, problem, device="cuda").value == pytest.approx(problem.truth("chi2"), rel=0.05)


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("discrete", [False, True])
def test_penalties_move_between_devices(name, discrete):
    code, z = torch.randn(256, 1), torch.arange(256) % 2
    s = code + torch.randn(256, 1)
    s, penalty = s > 0 if discrete else s, depbench.penalty(name)
    penalty.update(code, s, z)
    expected, moved = float(penalty(code, s, z)), code.cuda().requires_grad_()
    value = penalty.cuda()(moved, s.cuda(), z.cuda())
    value.backward()
    penalty.update(moved, s.cuda(), z.cuda())
    assert value.item() == pytest.approx(expected, rel=1e-3) and moved.grad.isfinite().all()


def test_the_echo_channel_and_the_permutation_test():
    f, log_s = torch.randn(128, 4), -1 - torch.rand(128, 4)
    codes = [depbench.EchoChannel()(f.to(d), log_s.to(d), torch.Generator().manual_seed(0))[0] for d in ("cpu", "cuda")]
    assert torch.allclose(codes[0], codes[1].cpu(), atol=1e-5)
    assert depbench.independence_test("hsic", f, f, permutations=99, device="cuda").pvalue == 0.01
