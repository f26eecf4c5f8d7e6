"""``independence_test``: check the input, and run a test."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from depbench.core.devices import check_dtype
from depbench.core.errors import InputError
from depbench.core.inputs import choose_device
from depbench.core.progress import shown
from depbench.core.randomness import Random
from depbench.core.results import TestResult
from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.estimators.calls import configured
from depbench.estimators.missingness import complete_samples
from depbench.estimators.testing.checked import checked_test
from depbench.estimators.testing.direct import Layout
from depbench.estimators.testing.permutation import check_permutations


def independence_test(
    estimator: str | Estimator | Callable[..., Any],
    x: Any,
    y: Any,
    z: Any = None,
    *,
    permutations: int = 999,
    groups: Any = None,
    serial: bool = False,
    stop_above: float | None = None,
    seed: int | None = 0,
    device: str | torch.device | None = None,
    dtype: torch.dtype | str = torch.float64,
    discrete: Mapping[str, Any] | None = None,
    dropna: bool = False,
    **options: Any,
) -> TestResult:
    """Test whether x and y are independent, given z if there is one.

    ``auto`` takes any z, needs no permutations, and gives p-values as small as the data allow. Any other method
    permutes y within each level of a discrete z: ``hsic``, ``cca`` and ``dcor`` reuse their work, the neural estimators
    train once on half of the rows and permute the rest, and the others run afresh each time.

    Args:
        estimator: ``"auto"``, or as for ``estimate``, like every argument that is not listed here.
        permutations: How many to draw, at most a million. ``auto`` draws none.
        groups: Each row's subject, site or other group. Groups must be independent, but rows within one need not be.
            Without it, copies of a row are found and count once.
        serial: Whether the rows are a time series in order, so that each may depend on those near it.
            Rows that clearly are a series are tested as one without it.
        stop_above: Stop permuting once the p-value can no longer be this small. A larger one is then coarse.

    Returns:
        The statistic and its p-value.

    Raises:
        InputError: The data or the options cannot be used.

    Example:
        >>> import depbench
        >>> x, y = depbench.task("cross", rho=0.9).sample(300, seed=0)
        >>> depbench.independence_test("hsic", x, y, permutations=99).pvalue
        0.01
        >>> depbench.independence_test("auto", x, y).pvalue < 1e-6
        True
    """
    check_permutations(permutations)
    if stop_above is not None and not (isinstance(stop_above, float | int) and 0 < stop_above < 1):
        raise InputError(f"stop_above must be a level between 0 and 1, not {stop_above!r}.")
    if y is None:
        raise InputError("y is missing. A test needs the rows of both x and y.")
    method = configured(estimator, options, registry.tester)
    random = Random(seed, choose_device(device, x, y, z), check_dtype(dtype))
    with shown("Testing"):
        data = complete_samples(
            x,
            y,
            z,
            groups,
            discrete=discrete,
            dropna=dropna,
            seed=seed,
            device=random.device,
            dtype=random.dtype,
            serial=serial,
        )
        return checked_test(method, data, permutations, random, Layout(data.groups, serial), stop_above=stop_above)
