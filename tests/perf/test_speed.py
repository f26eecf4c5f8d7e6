"""`make bench` times these. In an ordinary test run each is called once, and only its result is checked."""

import pytest
import torch

import depbench
from depbench.estimators.registry import ESTIMATORS, PENALTIES


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimate(benchmark, name):
    x, y = depbench.task("gaussian", rho=0.5).sample(5000)
    result = benchmark(depbench.estimate, name, x, y)
    assert result.value > 0


@pytest.mark.parametrize(("name", "dim"), [*((name, 1) for name in PENALTIES), ("chi2-mc", 64), ("hsic", 64)])
def test_penalty_step(benchmark, name, dim):
    code = torch.randn(512, dim, requires_grad=True)
    penalty = depbench.penalty(name)
    s = code[:, 0] + torch.randn(512) > 0

    def step():
        penalty.update(code, s)
        return torch.autograd.grad(penalty(code, s), code)[0]

    assert benchmark(step).abs().sum() > 0
