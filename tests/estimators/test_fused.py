"""HSIC's Numba kernels against dense matrices, and the ways in which they give way to plain PyTorch."""

import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import depbench
from depbench.estimators.hsic import fusion, statistic
from depbench.estimators.hsic.kernels import Kernel

pytestmark = pytest.mark.fused


def dense(kernel):
    gram = torch.ones(len(kernel), len(kernel), dtype=torch.float64)
    if kernel.points is not None:
        points = kernel.points.double()
        gram = (-0.5 * (points[:, None] - points).square().sum(2)).exp()
    return gram if kernel.labels is None else gram * (kernel.labels[:, None] == kernel.labels)


def side(rows, dim, labelled, dtype):
    points = (2 * torch.randn(dim, rows, dtype=dtype).T / dim**0.5).requires_grad_() if dim else None
    return Kernel(points, 2**60 + torch.randint(3, (rows,)) if labelled or not dim else None, dtype)


@settings(max_examples=40)
@given(
    st.sampled_from([256, 257, 287, 300, 1030]),
    st.integers(1, 9),
    st.integers(0, 5),
    st.booleans(),
    st.sampled_from([torch.float32, torch.float64]),
)
def test_sums_and_gradients_match_dense_autograd(rows, dim, other_dim, labelled, dtype):
    torch.manual_seed(rows + dim)
    kernels = side(rows, dim, labelled, dtype), side(rows, other_dim, False, dtype)
    assert fusion.fuse(*kernels) is not None
    (a, b), tolerance = map(dense, kernels), 1e-12 if dtype == torch.float64 else 2e-5
    expected = torch.stack([(a * b).sum(), (a * a).sum(), (b * b).sum()]), torch.stack([a.sum(1), b.sum(1)])
    torch.testing.assert_close(statistic.all_sums(*kernels, squares=True), expected, rtol=tolerance, atol=0)
    leaves = [kernel.points for kernel in kernels if kernel.points is not None]
    plain = ((a - a.mean(0)) * (b - b.mean(1, keepdim=True))).mean()
    found = torch.autograd.grad(3 * statistic.tiled_hsic(*kernels, unbiased=False), leaves)
    for ours, theirs in zip(found, torch.autograd.grad(3 * plain, leaves), strict=True):
        assert (ours - theirs).norm() <= 10 * tolerance * theirs.norm()


def test_only_the_second_side_may_want_a_gradient(monkeypatch):
    code, s = torch.randn(300, 3), torch.randn(300, 2, requires_grad=True)
    (fused,) = torch.autograd.grad(depbench.penalty("hsic")(code, s), s)
    monkeypatch.setenv("DEPBENCH_FUSED", "0")
    assert fusion.fuse(*(Kernel(each, None, each.dtype) for each in (code, s))) is None
    (plain,) = torch.autograd.grad(depbench.penalty("hsic")(code, s), s)
    assert (fused - plain).norm() < 1e-4 * plain.norm()


def test_threads_do_not_change_a_digit():
    rows = depbench.task("gaussian", dim=3).sample(1500)
    kernels = [Kernel(torch.tensor(each), None, torch.float64) for each in rows]
    alone = statistic.all_sums(*kernels, squares=True)
    torch.set_num_threads(3)
    try:
        torch.testing.assert_close(statistic.all_sums(*kernels, squares=True), alone, rtol=0, atol=0)
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize("value", [1e6, float("inf"), float("nan")])
def test_points_that_would_lose_digits_are_left_to_torch(value):
    points = torch.randn(300, 2)
    points[7, 0] = value
    assert fusion.fuse(*(Kernel(each, None, each.dtype) for each in (points, torch.randn(300, 2)))) is None


@pytest.mark.slow
@pytest.mark.parametrize("processor", ["without numba", "generic"])
def test_other_installations_agree(processor, tmp_path):
    script = (
        f"import sys\nif {processor == 'without numba'}: sys.modules['numba'] = None\n"
        "import depbench\nprint(depbench.estimate('hsic', *depbench.task('gaussian', dim=3).sample(300)).value)\n"
        "print(getattr(sys.modules.get('depbench.estimators.hsic.fused'), 'BYTES', None))"
    )
    narrow = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.run([sys.executable, "-c", script], env=narrow, capture_output=True, text=True, check=True)
    value, width = printed.stdout.split()
    here = depbench.estimate("hsic", *depbench.task("gaussian", dim=3).sample(300)).value
    assert float(value) == pytest.approx(here, rel=1e-10) and width == ("64" if processor == "generic" else "None")


@pytest.mark.parametrize("broken", ["_pack", "_sums", "_gradients"])
def test_a_compile_error_falls_back_to_torch_with_one_warning(broken, monkeypatch):
    def fail(*_):
        from numba.core.errors import TypingError

        raise TypingError("Failed in nopython mode pipeline")

    def gradient():
        return torch.autograd.grad(depbench.penalty("hsic")(code, s), code)[0]

    code, s = torch.randn(300, 3, requires_grad=True), torch.randn(300, 2)
    expected = gradient()
    monkeypatch.setattr(fusion, "_failures", [])
    monkeypatch.setattr(fusion.fused_kernels(), broken, fail)
    with pytest.warns(depbench.DepbenchWarning, match="Numba could not compile") as caught:
        found = [gradient(), gradient()]
    assert len(caught) == 1 and all((each - expected).norm() < 1e-4 * expected.norm() for each in found)
