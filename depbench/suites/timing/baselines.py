"""Timing comparisons: our kernels against other packages and against plain PyTorch.

Both implementations run on the same data, in the same process, taking turns, and only once they have given the same
value. Records call a comparison a ``duel``, and its baseline the ``peer``.
"""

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
from depbench.estimators.api import estimate
from depbench.estimators.echo.channel import EchoChannel
from depbench.estimators.testing.api import independence_test
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import median_seconds, timed
from depbench.suites.timing import plain
from depbench.suites.timing.meters import WARM_UP_ROWS, relative_error
from depbench.tasks.registry import task

_VECTOR_DIM = 10
_CODE_DIM = 32
_CODE_BANDWIDTH = 8.0  # The usual distance between two standard normal representations, √(2 × 32).
_ECHO_DIM = 64

_SECONDS_EACH = 2.0  # The two calls take turns until each has had this long, or this many repeats.
_MAX_REPEATS = 501
_TIMED_ONCE_ABOVE = 5.0  # Seconds. A baseline's call that long needs no repeating.

# The relative differences allowed between the two values.
_OTHER_MEDIAN = 0.05  # They take their bandwidths from different pairs of rows.
_FLOAT32 = 1e-3
_FLOAT64 = 1e-6
_JITTERED = 1e-3  # Each breaks ties with noise of its own.


class Calls(NamedTuple):
    """Two calls that return the same quantity."""

    ours: Callable[[], Any]
    baseline: Callable[[], Any]
    dtype: torch.dtype


# From a number of rows and a device.
Builder = Callable[[int, str], Calls]


@dataclass(frozen=True)
class Comparison:
    """``package`` holds the baseline. Without one it is plain PyTorch, and so runs on a GPU too."""

    title: str
    method: str
    baseline: str
    size: int
    tolerance: float
    build: Builder
    package: str | None = None

    @property
    def runs_on_cuda(self) -> bool:
        return self.package is None


def _hyppo_vectors(rows: int, device: str) -> Calls:
    x, y = (values.numpy() for values in _sample(rows, _VECTOR_DIM))
    baseline = import_module("hyppo.independence").Hsic()

    def ours() -> float:
        return estimate("hsic", x, y, normalize=True).value

    return Calls(ours, partial(baseline.statistic, x, y), torch.float64)


def _hyppo_scalars(rows: int, device: str) -> Calls:
    x, y = (values.numpy() for values in _sample(rows, 1))
    baseline = import_module("hyppo.independence").Hsic(gamma=0.5)

    def ours() -> float:
        return estimate("hsic", x, y, bandwidth=1.0, normalize=True).value

    return Calls(ours, partial(baseline.statistic, x, y), torch.float64)


def _hyppo_test(rows: int, device: str) -> Calls:
    x, y = (values.numpy() for values in _sample(rows, 1))
    permutations = rows - 1
    baseline = import_module("hyppo.independence").Hsic

    def ours() -> list[float]:
        options: dict[str, Any] = {"bandwidth": 1.0, "unbiased": False, "normalize": True}
        result = independence_test("hsic", x, y, permutations=permutations, **options)
        return [result.statistic, result.pvalue]

    def theirs() -> list[float]:
        # Biased, because its test leaves the diagonal in the unbiased form. That one comes as a root.
        result = baseline(gamma=0.5, bias=True).test(x, y, reps=permutations, auto=False)
        return [result.stat**2, result.pvalue]

    return Calls(ours, theirs, torch.float64)


def _dense_hsic(median_rows: int, rows: int, device: str) -> Calls:
    x, y = _sample(rows, _VECTOR_DIM, device=device)

    def ours() -> float:
        return estimate("hsic", x, y, unbiased=False).value

    def theirs() -> float:
        return float(plain.blocked_hsic(x, y, median_rows))

    return Calls(ours, theirs, x.dtype)


def _hsic_penalty(rows: int, device: str) -> Calls:
    variables = _sample(rows, _CODE_DIM, torch.float32, device)
    ours = _with_gradients(registry.penalty("hsic", bandwidth=_CODE_BANDWIDTH, unbiased=False).to(device), *variables)
    theirs = _with_gradients(partial(plain.hsic, bandwidth=_CODE_BANDWIDTH), *variables)
    return Calls(ours, theirs, torch.float32)


def _kde(rows: int, device: str) -> Calls:
    variables = [values[:, 0] for values in _sample(rows, 1, torch.float32)]
    baseline = import_module("maxcorr.indicators").DensityIndicator(backend="torch", chi_square=True, damping=0.0)
    ours = _with_gradients(registry.penalty("chi2-kde", variant="mary"), *variables)
    return Calls(ours, _with_gradients(baseline.compute, *variables), torch.float32)


def _echo(rows: int, device: str) -> Calls:
    means, gates = _sample(rows, _ECHO_DIM, torch.float32, device)
    channel = EchoChannel()
    generator = torch.Generator(device)
    variables = (means.tanh(), channel.max_log_s(rows) + torch.nn.functional.logsigmoid(gates))

    def ours(f: Tensor, log_s: Tensor) -> Tensor:
        code, _ = channel(f, log_s, generator.manual_seed(0))
        return code.square().mean()

    def theirs(f: Tensor, log_s: Tensor) -> Tensor:
        return plain.echo(f, log_s, generator.manual_seed(0)).square().mean()

    return Calls(_with_gradients(ours, *variables), _with_gradients(theirs, *variables), torch.float32)


def _dcor_scalars(rows: int, device: str) -> Calls:
    x, y = (values[:, 0].numpy() for values in _sample(rows, 1))
    return _dcor(x, y)


def _dcor_vectors(rows: int, device: str) -> Calls:
    x, y = (values.numpy() for values in _sample(rows, _VECTOR_DIM))
    return _dcor(x, y)


def _dcor(x: Any, y: Any) -> Calls:
    def ours() -> float:
        return estimate("dcor", x, y).details["squared"]

    return Calls(ours, partial(import_module("dcor").u_distance_correlation_sqr, x, y), torch.float64)


def _ksg(rows: int, device: str) -> Calls:
    x, y = (values.numpy() for values in _sample(rows, 1))
    baseline = import_module("sklearn.feature_selection").mutual_info_regression

    def ours() -> float:
        return estimate("ksg", x, y, margins="standard", second_opinion=False).value

    def theirs() -> float:
        return baseline(x, y[:, 0], random_state=0)[0]

    return Calls(ours, theirs, torch.float64)


def _unfused(build: Builder, rows: int, device: str) -> Calls:
    """What a user without Numba gets."""
    calls = build(rows, device)

    def ours() -> Any:
        before = os.environ.get("DEPBENCH_FUSED", "1")
        os.environ["DEPBENCH_FUSED"] = "0"
        try:
            return calls.ours()
        finally:
            os.environ["DEPBENCH_FUSED"] = before

    return calls._replace(ours=ours)


def _sample(rows: int, dim: int, dtype: torch.dtype = torch.float64, device: str = "cpu") -> list[Tensor]:
    """Standardised, so that our default bandwidth and a baseline's mean the same."""
    drawn = task("gaussian", dim=dim).sample(rows, 0)
    variables = [torch.as_tensor(values, dtype=dtype, device=device) for values in drawn]
    return [(values - values.mean(0)) / values.std(0) for values in variables]


def _with_gradients(function: Callable[..., Tensor], *inputs: Tensor) -> Callable[[], Tensor]:
    """A call that returns the function's value and all of its gradients as one vector."""
    leaves = [values.detach().requires_grad_() for values in inputs]

    def call() -> Tensor:
        value = function(*leaves)
        parts = (value.detach(), *torch.autograd.grad(value, leaves))
        return torch.cat([part.flatten() for part in parts])

    return call


_EXACT = "Exact HSIC, d = 10, median bandwidth"
_PENALTY = "HSIC penalty, d = 32, with gradients"
_BLOCKS = "dense PyTorch in row blocks"
_MARY = "KDE chi-square, Mary's recipe, with gradients"
_ECHO = "Echo noise, d = 64, full depth, with gradients"
_TEST = "HSIC test, scalars, n − 1 permutations"
_UNFUSED_HYPPO = partial(_unfused, _hyppo_vectors)
_UNFUSED_PENALTY = partial(_unfused, _hsic_penalty)
COMPARISONS = {
    "hsic-hyppo": Comparison(_EXACT, "hsic", "hyppo", 10_000, _OTHER_MEDIAN, _hyppo_vectors, "hyppo"),
    "hsic-dense": Comparison(_EXACT, "hsic", _BLOCKS, 10_000, _OTHER_MEDIAN, partial(_dense_hsic, 1000)),
    "hsic-dense-subset": Comparison(
        _EXACT, "hsic", f"{_BLOCKS}, median of 200 rows", 10_000, _OTHER_MEDIAN, partial(_dense_hsic, 200)
    ),
    "hsic-scalars": Comparison("HSIC, scalars", "hsic", "hyppo", 10_000, _FLOAT64, _hyppo_scalars, "hyppo"),
    "hsic-test": Comparison(_TEST, "hsic", "hyppo", 1000, _FLOAT64, _hyppo_test, "hyppo"),
    "hsic-penalty": Comparison(_PENALTY, "hsic", "dense autograd", 512, _FLOAT32, _hsic_penalty),
    "hsic-hyppo-unfused": Comparison(
        f"{_EXACT}, without Numba", "hsic", "hyppo", 10_000, _OTHER_MEDIAN, _UNFUSED_HYPPO, "hyppo"
    ),
    "hsic-penalty-unfused": Comparison(
        f"{_PENALTY}, without Numba", "hsic", "dense autograd", 512, _FLOAT32, _UNFUSED_PENALTY
    ),
    "kde": Comparison(_MARY, "chi2-kde", "maxcorr", 10_000, _FLOAT32, _kde, "maxcorr"),
    "echo": Comparison(_ECHO, "echo", "batch × depth × dim", 256, _FLOAT32 / 10, _echo),
    "dcor-scalars": Comparison(
        "Distance correlation, scalars", "dcor", "dcor", 10_000, _FLOAT64, _dcor_scalars, "dcor"
    ),
    "dcor": Comparison("Distance correlation, d = 10", "dcor", "dcor", 5000, _FLOAT64, _dcor_vectors, "dcor"),
    "ksg": Comparison("KSG, scalars", "ksg", "scikit-learn", 10_000, _JITTERED, _ksg, "scikit-learn"),
}


def time_comparison(cell: Cell) -> Outcome:
    comparison = COMPARISONS[cell.task]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The baselines' own.
        try:
            baseline = _baseline_with_version(comparison)
            calls = _warm_calls(comparison, cell.params["size"], cell.device)
        except ImportError as error:
            raise UnsupportedError(f"{comparison.package} is needed: pip install '.[peers]'. {error}") from error
        theirs, baseline_seconds = timed(calls.baseline, cell.device)
        difference = relative_error(calls.ours(), theirs, comparison.tolerance, f"Against {baseline}")
        budget = cell.params.get("seconds_each", _SECONDS_EACH)
        if baseline_seconds > _TIMED_ONCE_ABOVE:
            [seconds] = median_seconds([calls.ours], cell.device, budget, _MAX_REPEATS)
        else:
            seconds, baseline_seconds = median_seconds([calls.ours, calls.baseline], cell.device, budget, _MAX_REPEATS)
    metrics = {"seconds": seconds, "peer_seconds": baseline_seconds, "difference": difference}
    labels = {"title": comparison.title, "peer": baseline, "dtype": str(calls.dtype).removeprefix("torch.")}
    return Outcome(metrics, labels=labels)


def _baseline_with_version(comparison: Comparison) -> str:
    if comparison.package is None:
        return comparison.baseline
    return f"{comparison.baseline} {metadata.version(comparison.package)}"


def _warm_calls(comparison: Comparison, rows: int, device: str) -> Calls:
    threads = torch.get_num_threads()
    small = comparison.build(min(rows, WARM_UP_ROWS), device)
    small.ours()
    small.baseline()
    calls = comparison.build(rows, device)
    torch.set_num_threads(threads)  # Importing dcor changes it.
    return calls
