"""``estimate`` and ``independence_test``: check the input, run an estimator, explain the result."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from depbench.core.devices import check_dtype, full_precision
from depbench.core.errors import InputError, UnsupportedError
from depbench.core.inputs import check_samples, choose_device
from depbench.core.options import check_count
from depbench.core.protocols import HasConditionals
from depbench.core.randomness import Random
from depbench.core.results import Estimate, TestResult
from depbench.core.samples import Samples
from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.estimators.diagnostics import repeated_rows

NEGATIVE = (
    "The estimate is negative although the measure cannot be: this is sampling noise around a small value. "
    "It is not clipped, so that averages stay honest."
)


def estimate(
    estimator: str | Estimator | Callable[..., Any],
    x: Any,
    y: Any = None,
    z: Any = None,
    *,
    seed: int | None = 0,
    device: str | torch.device | None = None,
    dtype: torch.dtype | str = torch.float64,
    discrete: Mapping[str, Any] | None = None,
    dropna: bool = False,
    **options: Any,
) -> Estimate:
    """Measure the dependence between x and y, given z if there is one.

    Args:
        estimator: A name from ``depbench list``, a ``module:name``, an ``Estimator``, or a function of x and y.
        x, y, z: Arrays, lists, tensors or pandas objects of shape (n,) or (n, columns). A task in place of
            x and y stands for its known conditionals.
        seed: Fixes every random choice; None draws a fresh one. Global generators are never touched.
        device: Where to compute. By default, where the tensors are.
        dtype: The working precision, float64 or float32, whatever the data's own.
        discrete: Overrides which columns are discrete, as in ``{"x": False, "y": True, "z": ["site"]}``.
        dropna: Drop rows with missing or infinite values instead of raising.
        **options: The estimator's own.

    Raises:
        InputError: The data or the options cannot be used.
    """
    method = _configured(estimator, options)
    random = Random(seed, choose_device(device, x, y, z), check_dtype(dtype))
    if not isinstance(x, HasConditionals):
        return estimate_checked(method, _checked(x, y, z, discrete, dropna, random), random)
    if y is not None or z is not None or discrete is not None:
        raise InputError("A task stands for x, y and z together: pass no y, z or discrete with it.")
    with torch.no_grad(), full_precision(random.device):
        return _explained(method.from_conditionals(x.conditionals(), random))


def estimate_checked(method: Estimator, data: Samples, random: Random) -> Estimate:
    _check_rows(method, data)
    if data.has_constant_side:
        return Estimate(0.0, method.measure, (0.0, 0.0)).noted(*data.notes, _constant_note(data))
    method.traits.check_takes(method.name, data)
    with torch.no_grad(), full_precision(random.device):
        result = method.from_samples(data, random)
        if not isinstance(result, Estimate):
            raise InputError(f"{method.name} must return a depbench.Estimate, not a {type(result).__name__}.")
        return _explained(result.noted(*data.notes).doubted(repeated_rows(data, random)))


def _explained(result: Estimate) -> Estimate:
    if not math.isfinite(result.value):
        return replace(result, interval=None).doubted("The computation left the range of floating point.")
    return result.noted(NEGATIVE) if result.value < -1e-12 else result


def independence_test(
    estimator: str | Estimator | Callable[..., Any],
    x: Any,
    y: Any,
    z: Any = None,
    *,
    permutations: int = 999,
    seed: int | None = 0,
    device: str | torch.device | None = None,
    dtype: torch.dtype | str = torch.float64,
    discrete: Mapping[str, Any] | None = None,
    dropna: bool = False,
    **options: Any,
) -> TestResult:
    """Test whether x and y are independent by permuting y, within each level of a discrete z.

    The arguments are those of ``estimate``. ``hsic``, ``cca`` and ``dcor`` reuse their work across permutations. The
    neural estimators train once on half of the rows, and permute the rest. Any other is run afresh each time.
    """
    check_count("permutations", permutations)
    method = _configured(estimator, options, registry.tester)
    random = Random(seed, choose_device(device, x, y, z), check_dtype(dtype))
    return permutation_test(method, _checked(x, y, z, discrete, dropna, random), permutations, random)


def shuffle_within(strata: list[Tensor], rows: int, random: Random) -> Tensor:
    """An order of the rows that keeps each in its stratum."""
    if len(strata) == 1:
        return random.permutation(rows)
    order = torch.empty(rows, dtype=torch.long, device=random.device)
    for members in strata:
        order[members] = members[random.permutation(len(members))]
    return order


def permutation_test(method: Estimator, data: Samples, permutations: int, random: Random) -> TestResult:
    _check_testable(method, data)
    if data.has_constant_side:
        return TestResult(0.0, 1.0, permutations, (*data.notes, _constant_note(data)))
    with torch.no_grad(), full_precision(random.device):
        observed, as_large = _shuffles(method, data, permutations, random)
        pvalue = (1 + sum(as_large)) / (1 + permutations)
    return TestResult(observed, pvalue, permutations, (*data.notes, *filter(None, [repeated_rows(data, random)])))


def rejects(method: Estimator, data: Samples, permutations: int, random: Random, level: float) -> bool:
    """Whether the p-value of ``permutation_test`` is at most ``level``. It stops once that can no longer be so."""
    _check_testable(method, data)
    if data.has_constant_side:
        return False
    with torch.no_grad(), full_precision(random.device):
        counts = accumulate(_shuffles(method, data, permutations, random)[1], initial=1)
        return all(count / (1 + permutations) <= level for count in counts)


def _check_testable(method: Estimator, data: Samples) -> None:
    _check_rows(method, data)
    if not data.z.is_discrete:
        raise UnsupportedError("A permutation test needs a discrete z, to permute within its levels.")
    if not data.has_constant_side:
        method.traits.check_takes(method.name, data)


def _shuffles(method: Estimator, data: Samples, permutations: int, random: Random) -> tuple[float, Iterator[int]]:
    """The observed statistic and, one permutation at a time, 1 if it reaches that and 0 if not."""
    tested, statistic = method.test_statistic(data, random)
    strata, rows = list(tested.strata()), len(tested)
    observed = statistic(torch.arange(rows, device=random.device))
    if math.isnan(observed):  # No permutation would reach it, and that would read as dependence.
        raise InputError(f"{method.name} gives NaN on these data, so there is nothing to test.")
    # A permutation that ties with the data must count, whatever rounding did to it.
    threshold = observed - 1e3 * torch.finfo(random.dtype).eps * (abs(observed) + 1e-2)
    return observed, (int(statistic(shuffle_within(strata, rows, random)) >= threshold) for _ in range(permutations))


def _configured(
    estimator: str | Estimator | Callable[..., Any],
    options: dict[str, Any],
    make: Callable[..., Estimator] = registry.estimator,
) -> Estimator:
    if not isinstance(estimator, Estimator):
        return make(estimator, **options)
    if options:
        raise InputError(f"Options {sorted(options)} go to the estimator's constructor when you pass an object.")
    return estimator


def _checked(x: Any, y: Any, z: Any, discrete: Mapping[str, Any] | None, dropna: bool, random: Random) -> Samples:
    if y is None:
        raise InputError("y is missing. Pass x and y, or a task in place of both.")
    return check_samples(x, y, z, discrete=discrete, dropna=dropna, device=random.device, dtype=random.dtype)


def _check_rows(method: Estimator, data: Samples) -> None:
    if len(data) < method.min_rows:
        raise InputError(f"{method.name} needs at least {method.min_rows} rows, but got {len(data)}.")


def _constant_note(data: Samples) -> str:
    return f"{'x' if data.x.width == 0 else 'y'} is constant, so the dependence is exactly 0."
