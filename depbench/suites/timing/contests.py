"""The two sides of each duel: our call and a peer's, on the same data."""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor

from depbench.estimators import registry
from depbench.estimators.api import estimate
from depbench.estimators.echo.channel import EchoChannel
from depbench.estimators.testing.api import independence_test
from depbench.suites.timing import plain
from depbench.tasks.registry import task

_RANK = 31  # Of the low-rank factor of standard normal scalars at a bandwidth near 1.
_VECTOR_DIM = 10
_CODE_DIM = 32
_CODE_BANDWIDTH = 8.0  # The usual distance between two standard normal codes, √(2 × 32).
_ECHO_DIM = 64


class Contest(NamedTuple):
    """Two calls that return the same quantity, and the least exponentials and flops that our method needs."""

    ours: Callable[[], Any]
    peer: Callable[[], Any]
    dtype: torch.dtype
    exps: float = 0
    flops: float = 0


# From a number of rows and a device.
Builder = Callable[[int, str], Contest]


def hyppo_vectors(rows: int, device: str) -> Contest:
    x, y = (side.numpy() for side in _sample(rows, _VECTOR_DIM))
    peer = import_module("hyppo.independence").Hsic()

    def ours() -> float:
        return estimate("hsic", x, y, normalize=True).value

    return Contest(ours, partial(peer.statistic, x, y), torch.float64, rows**2, 2 * _VECTOR_DIM * rows**2)


def hyppo_scalars(rows: int, device: str) -> Contest:
    x, y = (side.numpy() for side in _sample(rows, 1))
    peer = import_module("hyppo.independence").Hsic(gamma=0.5)

    def ours() -> float:
        return estimate("hsic", x, y, bandwidth=1.0, normalize=True).value

    return Contest(ours, partial(peer.statistic, x, y), torch.float64, 2 * rows * _RANK, 2 * rows * _RANK**2)


def hyppo_test(rows: int, device: str) -> Contest:
    x, y = (side.numpy() for side in _sample(rows, 1))
    permutations = rows - 1
    peer = import_module("hyppo.independence").Hsic

    def ours() -> list[float]:
        options: dict[str, Any] = {"bandwidth": 1.0, "unbiased": False, "normalize": True}
        result = independence_test("hsic", x, y, permutations=permutations, **options)
        return [result.statistic, result.pvalue]

    def theirs() -> list[float]:
        # Biased, because its test leaves the diagonal in the unbiased form. That one comes as a root.
        result = peer(gamma=0.5, bias=True).test(x, y, reps=permutations, auto=False)
        return [result.stat**2, result.pvalue]

    return Contest(ours, theirs, torch.float64, 2 * rows * _RANK, permutations * 2 * rows * _RANK**2)


def dense_hsic(median_rows: int, rows: int, device: str) -> Contest:
    x, y = _sample(rows, _VECTOR_DIM, device=device)

    def ours() -> float:
        return estimate("hsic", x, y, unbiased=False).value

    def theirs() -> float:
        return float(plain.blocked_hsic(x, y, median_rows))

    return Contest(ours, theirs, x.dtype, rows**2, 2 * _VECTOR_DIM * rows**2)


def hsic_penalty(rows: int, device: str) -> Contest:
    sides = _sample(rows, _CODE_DIM, torch.float32, device)
    ours = _with_gradients(registry.penalty("hsic", bandwidth=_CODE_BANDWIDTH, unbiased=False).to(device), *sides)
    theirs = _with_gradients(partial(plain.hsic, bandwidth=_CODE_BANDWIDTH), *sides)
    return Contest(ours, theirs, torch.float32, rows**2, 6 * _CODE_DIM * rows**2)


def kde(rows: int, device: str) -> Contest:
    sides = [side[:, 0] for side in _sample(rows, 1, torch.float32)]
    peer = import_module("maxcorr.indicators").DensityIndicator(backend="torch", chi_square=True, damping=0.0)
    ours = _with_gradients(registry.penalty("chi2-kde", variant="mary"), *sides)
    nodes = int(5 * rows ** (1 / 6))  # The grid of Mary's recipe.
    return Contest(ours, _with_gradients(peer.compute, *sides), torch.float32, 2 * rows * nodes, 6 * rows * nodes**2)


def echo(rows: int, device: str) -> Contest:
    means, gates = _sample(rows, _ECHO_DIM, torch.float32, device)
    channel = EchoChannel()
    generator = torch.Generator(device)
    sides = (means.tanh(), channel.max_log_s(rows) + torch.nn.functional.logsigmoid(gates))

    def ours(f: Tensor, log_s: Tensor) -> Tensor:
        code, _ = channel(f, log_s, generator.manual_seed(0))
        return code.square().mean()

    def theirs(f: Tensor, log_s: Tensor) -> Tensor:
        return plain.echo(f, log_s, generator.manual_seed(0)).square().mean()

    entries = rows * _ECHO_DIM
    flops = 9 * entries * (rows - 1).bit_length()
    return Contest(_with_gradients(ours, *sides), _with_gradients(theirs, *sides), torch.float32, entries, flops)


def dcor_scalars(rows: int, device: str) -> Contest:
    x, y = (side[:, 0].numpy() for side in _sample(rows, 1))
    return _dcor(x, y)


def dcor_vectors(rows: int, device: str) -> Contest:
    x, y = (side.numpy() for side in _sample(rows, _VECTOR_DIM))
    return _dcor(x, y)._replace(flops=2 * _VECTOR_DIM * rows**2)


def _dcor(x: Any, y: Any) -> Contest:
    def ours() -> float:
        return estimate("dcor", x, y).details["squared"]

    return Contest(ours, partial(import_module("dcor").u_distance_correlation_sqr, x, y), torch.float64)


def ksg(rows: int, device: str) -> Contest:
    x, y = (side.numpy() for side in _sample(rows, 1))
    peer = import_module("sklearn.feature_selection").mutual_info_regression

    def ours() -> float:
        return estimate("ksg", x, y, margins="standard").value

    def theirs() -> float:
        return peer(x, y[:, 0], random_state=0)[0]

    return Contest(ours, theirs, torch.float64)


def unfused(build: Builder, rows: int, device: str) -> Contest:
    """What a user without Numba gets."""
    contest = build(rows, device)

    def ours() -> Any:
        before = os.environ.get("DEPBENCH_FUSED", "1")
        os.environ["DEPBENCH_FUSED"] = "0"
        try:
            return contest.ours()
        finally:
            os.environ["DEPBENCH_FUSED"] = before

    return contest._replace(ours=ours)


def _sample(rows: int, dim: int, dtype: torch.dtype = torch.float64, device: str = "cpu") -> list[Tensor]:
    """Standardised, so that our default bandwidth and a peer's mean the same."""
    sides = (torch.as_tensor(side, dtype=dtype, device=device) for side in task("gaussian", dim=dim).sample(rows, 0))
    return [(side - side.mean(0)) / side.std(0) for side in sides]


def _with_gradients(function: Callable[..., Tensor], *inputs: Tensor) -> Callable[[], Tensor]:
    """A call that returns the function's value and all of its gradients as one vector."""
    leaves = [side.detach().requires_grad_() for side in inputs]

    def call() -> Tensor:
        value = function(*leaves)
        parts = (value.detach(), *torch.autograd.grad(value, leaves))
        return torch.cat([part.flatten() for part in parts])

    return call
