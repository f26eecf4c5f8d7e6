"""``audit``: check a user's code and attribute, and let the probes read one from the other."""

from collections.abc import Mapping
from typing import Any

import torch

from depbench.core.inputs import check_sides
from depbench.estimators.probes.leak import audit_checked
from depbench.estimators.probes.result import Audit


def audit(
    code: Any,
    s: Any,
    z: Any = None,
    seed: int | None = 0,
    *,
    groups: Any = None,
    discrete: Mapping[str, Any] | None = None,
    dropna: bool = False,
) -> Audit:
    """Measure how much of s can be read from a code, beyond what z tells.

    Linear, quadratic, tree, neighbour and network probes each try, on raw and on whitened columns. The strongest is
    picked on a fifth of the rows and cross-fitted on the rest, so picking it adds no bias. Finding nothing bounds what
    these probes read, and is no proof of independence.

    Args:
        code: An array, tensor or frame of shape (rows,) or (rows, columns), such as an embedding or a score.
        s: Labels, or a quantity, which is cut into up to ten bands of equal size.
        z: What a reader is taken to know already: labels, quantities or both.
        seed: Fixes every random choice; None draws a fresh one. Global generators are never touched.
        groups: The subject of each row, where a subject has several. No probe is scored on a subject that it has met.
        discrete: Overrides which columns are labels, as in ``{"s": False, "z": ["site"]}``.
        dropna: Drop rows with missing or infinite values instead of raising.

    Returns:
        An ``Audit``, with the leak in nats, the probe's accuracy against chance, and a p-value.

    Raises:
        InputError: There are under 40 rows, s is constant or has only rare labels, or the data cannot be used.

    Example:
        >>> import numpy as np, depbench
        >>> random = np.random.default_rng(0)
        >>> s = random.random(500) < 0.5
        >>> code = random.normal(size=(500, 2))
        >>> code[s, 0] *= 20  # The groups have the same mean, and differ in spread.
        >>> found = depbench.audit(code, s)
        >>> found.accuracy > 0.9, found.pvalue < 0.001
        (True, True)
    """
    sides = {"code": code, "s": s}
    data, _ = check_sides(sides, z, groups, discrete=discrete, dropna=dropna, dtype=torch.float64)
    return audit_checked(data, seed)
