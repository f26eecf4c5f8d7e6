"""``independence_test``: check the input, and run a test."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from depbench.core.devices import check_dtype
from depbench.core.inputs import choose_device
from depbench.core.randomness import Random
from depbench.core.results import TestResult
from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.estimators.calls import checked_rows, configured
from depbench.estimators.testing.permutation import check_permutations, permutation_test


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

    ``hsic``, ``cca`` and ``dcor`` reuse their work across permutations. The neural estimators train once on half of
    the rows, and permute the rest. Any other is run afresh each time.

    Args:
        estimator: As for ``estimate``, like every argument that is not listed here.
        permutations: How many to draw, at most a million.

    Returns:
        The statistic and its p-value.

    Raises:
        InputError: The data or the options cannot be used.

    Example:
        >>> import depbench
        >>> x, y = depbench.task("cross", rho=0.9).sample(300, seed=0)
        >>> depbench.independence_test("hsic", x, y, permutations=99).pvalue
        0.01
    """
    check_permutations(permutations)
    method = configured(estimator, options, registry.tester)
    random = Random(seed, choose_device(device, x, y, z), check_dtype(dtype))
    return permutation_test(method, checked_rows(x, y, z, discrete, dropna, random), permutations, random)
