"""Our kernels against their peers: on the same data, in the same process, and only once both give the same value."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module, metadata
from typing import Any, NamedTuple

import torch
from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.estimators import registry
from depbench.estimators.api import estimate, independence_test
from depbench.estimators.echo.channel import EchoChannel
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import median_seconds, timed
from depbench.suites.timing import plain
from depbench.suites.timing.calls import relative_error
from depbench.suites.timing.floors import rates
from depbench.tasks.registry import task

_RANK = 31  # Of the low-rank factor of standard normal scalars at a bandwidth near 1.


class Contest(NamedTuple):
    """Two calls that return the same quantity, and the least exponentials and flops that our method needs."""

    ours: Callable[[], Any]
    peer: Callable[[], Any]
    dtype: torch.dtype
    exps: float
    flops: float


@dataclass(frozen=True)
class Duel:
    """``tolerance`` is the relative difference allowed. It is wide only where the two sides take different medians."""

    title: str
    method: str
    peer: str
    size: int
    tolerance: float
    build: Callable[[int, str], Contest]
    package: str | None = None

    @property
    def runs_on_cuda(self) -> bool:
        return self.package is None


def _sample(rows: int, dim: int, dtype: torch.dtype = torch.float64, device: str = "cpu") -> list[Tensor]:
    """Standardised, so that our default bandwidth and a peer's mean the same."""
    sides = (torch.as_tensor(side, dtype=dtype, device=device) for side in task("gaussian", dim=dim).sample(rows, 0))
    return [(side - side.mean(0)) / side.std(0) for side in sides]


def _hyppo_statistic(dim: int, bandwidth: float | None, rows: int, _device: str) -> Contest:
    x, y = (side.numpy() for side in _sample(rows, dim))
    peer = import_module("hyppo.independence").Hsic(**({"gamma": 0.5 / bandwidth**2} if bandwidth else {}))
    work = (2 * rows * _RANK, 2 * rows * _RANK**2) if dim == 1 else (rows**2, 2 * dim * rows**2)
    return Contest(
        lambda: estimate("hsic", x, y, bandwidth=bandwidth, normalize=True).value,
        lambda: peer.statistic(x, y),
        torch.float64,
        *work,
    )


def _hyppo_test(rows: int, _device: str) -> Contest:
    x, y = (side.numpy() for side in _sample(rows, 1))
    permutations, peer = rows - 1, import_module("hyppo.independence").Hsic

    def ours() -> list[float]:
        result = independence_test(
            "hsic", x, y, permutations=permutations, bandwidth=1.0, unbiased=False, normalize=True
        )
        return [result.statistic, result.pvalue]

    def theirs() -> list[float]:
        # Biased, because its test leaves the diagonal in the unbiased form. That one comes as a root.
        result = peer(gamma=0.5, bias=True).test(x, y, reps=permutations, auto=False)
        return [result.stat**2, result.pvalue]

    return Contest(ours, theirs, torch.float64, 2 * rows * _RANK, permutations * 2 * rows * _RANK**2)


def _dense_hsic(median_rows: int | None, rows: int, device: str) -> Contest:
    x, y = _sample(rows, 10, device=device)
    ours = partial(estimate, "hsic", x, y, unbiased=False)
    return Contest(
        lambda: ours().value, lambda: float(plain.hsic(x, y, None, median_rows)), x.dtype, rows**2, 20 * rows**2
    )


def _with_gradients(function: Callable[..., Tensor], *inputs: Tensor) -> Callable[[], Tensor]:
    leaves = [side.detach().requires_grad_() for side in inputs]

    def call() -> Tensor:
        value = function(*leaves)
        return torch.cat([part.flatten() for part in (value.detach(), *torch.autograd.grad(value, leaves))])

    return call


def _hsic_penalty(rows: int, device: str) -> Contest:
    sides, bandwidth = _sample(rows, 32, torch.float32, device), 8.0
    ours = registry.penalty("hsic", bandwidth=bandwidth, unbiased=False).to(device)
    calls = (_with_gradients(each, *sides) for each in (ours, partial(plain.hsic, bandwidth=bandwidth)))
    return Contest(next(calls), next(calls), torch.float32, rows**2, 6 * 32 * rows**2)


def _kde(rows: int, _device: str) -> Contest:
    sides = [side[:, 0] for side in _sample(rows, 1, torch.float32)]
    peer = import_module("maxcorr.indicators").DensityIndicator(backend="torch", chi_square=True, damping=0.0)
    calls = (_with_gradients(each, *sides) for each in (registry.penalty("chi2-kde", variant="mary"), peer.compute))
    nodes = int(5 * rows ** (1 / 6))
    return Contest(next(calls), next(calls), torch.float32, 2 * rows * nodes, 6 * rows * nodes**2)


def _echo(rows: int, device: str) -> Contest:
    (a, b), channel, generator = _sample(rows, 64, torch.float32, device), EchoChannel(), torch.Generator(device)
    sides = a.tanh(), channel.max_log_s(rows) + torch.nn.functional.logsigmoid(b)
    ours = _with_gradients(lambda f, log_s: channel(f, log_s, generator.manual_seed(0))[0].square().mean(), *sides)
    peer = _with_gradients(lambda f, log_s: plain.echo(f, log_s, generator.manual_seed(0)).square().mean(), *sides)
    return Contest(ours, peer, torch.float32, 64 * rows, 9 * 64 * rows * (rows - 1).bit_length())


def _dcor(dim: int, rows: int, _device: str) -> Contest:
    x, y = (side.numpy() for side in _sample(rows, dim))
    peer = partial(import_module("dcor").u_distance_correlation_sqr, *((x[:, 0], y[:, 0]) if dim == 1 else (x, y)))
    return Contest(
        lambda: estimate("dcor", x, y).details["squared"], peer, torch.float64, 0, 2 * dim * rows**2 if dim > 1 else 0
    )


def _ksg(rows: int, _device: str) -> Contest:
    x, y = (side.numpy() for side in _sample(rows, 1))
    peer = partial(import_module("sklearn.feature_selection").mutual_info_regression, x, y[:, 0], random_state=0)
    return Contest(lambda: estimate("ksg", x, y, margins="standard").value, lambda: peer()[0], torch.float64, 0, 0)


def _unfused(build: Callable[[int, str], Contest], rows: int, device: str) -> Contest:
    """What a user without Numba gets."""
    contest = build(rows, device)

    def ours() -> Any:
        before, os.environ["DEPBENCH_FUSED"] = os.environ.get("DEPBENCH_FUSED", "1"), "0"
        try:
            return contest.ours()
        finally:
            os.environ["DEPBENCH_FUSED"] = before

    return contest._replace(ours=ours)


_MEDIAN_HYPPO = partial(_hyppo_statistic, 10, None)
_PENALTY = "HSIC penalty, d = 32, with gradients"
_EXACT = "Exact HSIC, d = 10, median bandwidth"
DUELS = {
    "hsic-hyppo": Duel(_EXACT, "hsic", "hyppo", 10_000, 0.05, _MEDIAN_HYPPO, "hyppo"),
    "hsic-dense": Duel(_EXACT, "hsic", "dense PyTorch", 10_000, 0.05, partial(_dense_hsic, None)),
    "hsic-dense-subset": Duel(
        _EXACT, "hsic", "dense PyTorch, median of 1,000 rows", 10_000, 0.05, partial(_dense_hsic, 1000)
    ),
    "hsic-scalars": Duel("HSIC, scalars", "hsic", "hyppo", 10_000, 1e-6, partial(_hyppo_statistic, 1, 1.0), "hyppo"),
    "hsic-test": Duel("HSIC test, scalars, n − 1 permutations", "hsic", "hyppo", 1000, 1e-6, _hyppo_test, "hyppo"),
    "hsic-penalty": Duel(_PENALTY, "hsic", "dense autograd", 512, 1e-3, _hsic_penalty),
    "hsic-hyppo-unfused": Duel(
        f"{_EXACT}, without Numba", "hsic", "hyppo", 10_000, 0.05, partial(_unfused, _MEDIAN_HYPPO), "hyppo"
    ),
    "hsic-penalty-unfused": Duel(
        f"{_PENALTY}, without Numba", "hsic", "dense autograd", 512, 1e-3, partial(_unfused, _hsic_penalty)
    ),
    "kde": Duel("KDE chi-square, Mary's recipe, with gradients", "chi2-kde", "maxcorr", 10_000, 1e-3, _kde, "maxcorr"),
    "echo": Duel("Echo noise, d = 64, full depth, with gradients", "echo", "batch × depth × dim", 256, 1e-4, _echo),
    "dcor-scalars": Duel("Distance correlation, scalars", "dcor", "dcor", 10_000, 1e-6, partial(_dcor, 1), "dcor"),
    "dcor": Duel("Distance correlation, d = 10", "dcor", "dcor", 5000, 1e-6, partial(_dcor, 10), "dcor"),
    "ksg": Duel("KSG, scalars", "ksg", "scikit-learn", 10_000, 1e-3, _ksg, "scikit-learn"),
}


def time_duel(cell: Cell) -> Outcome:
    duel, size, budget = DUELS[cell.task], cell.params["size"], cell.params.get("seconds_each", 2.0)
    try:
        peer = duel.peer + (f" {metadata.version(duel.package)}" if duel.package else "")
    except metadata.PackageNotFoundError:
        raise UnsupportedError(f"{duel.package} is not installed. It comes with depbench[peers].") from None
    threads = torch.get_num_threads()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The peers' own.
        for warm_up in duel.build(min(size, 300), cell.device)[:2]:
            assert callable(warm_up)
            warm_up()
        contest = duel.build(size, cell.device)
        torch.set_num_threads(threads)  # Importing dcor changes it.
        ours, (theirs, first) = contest.ours(), timed(contest.peer, cell.device)
        difference = relative_error(ours, theirs, duel.tolerance, f"Against {peer}")
        is_slow = first > 5  # Then that one call is its time.
        seconds = median_seconds([contest.ours] if is_slow else [contest.ours, contest.peer], cell.device, budget, 501)
    metrics = {"seconds": seconds[0], "peer_seconds": first if is_slow else seconds[1], "difference": difference}
    if contest.exps or contest.flops:
        speed = rates(contest.dtype, cell.device)
        metrics |= {"exp_seconds": contest.exps / speed.exps, "product_seconds": contest.flops / speed.flops}
        metrics["natural_exp_seconds"] = contest.exps / speed.natural_exps
    return Outcome(
        metrics, labels={"title": duel.title, "peer": peer, "dtype": str(contest.dtype).removeprefix("torch.")}
    )
