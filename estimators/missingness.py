"""Missing values that are informative: whether a cell is empty depends on the other variable.

A fee that is recorded only for those who cancelled gives the cancellation away, and its complete rows show none of it.
With m the indicator that x is missing, the information in such a column is

    I(x, m; y | z) = I(m; y | z) + P(m = 0) · I(x; y | z, m = 0),

and dropping rows keeps only the last factor. So before rows are dropped, the ``auto`` test sets m against y, given z.
If they depend on each other, an estimate or a test of the complete rows is marked unreliable.

Example:
    >>> import numpy as np, depbench
    >>> fee, age = np.random.default_rng(0).normal(size=(2, 400))
    >>> visits = np.arange(400) % 5
    >>> result = depbench.estimate("ksg", np.where(visits < 2, np.nan, fee), visits, age, dropna=True)
    >>> result.doubts[0].code
    'informative-gaps'
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from depbench.core.columns import Column, take_rows
from depbench.core.doubts import Doubt
from depbench.core.errors import InputError
from depbench.core.inputs import build_samples, group_codes, read_variables, samples_from
from depbench.core.randomness import Random
from depbench.core.samples import Samples
from depbench.estimators.auto.test import auto_test

# The gaps are tested at this share of the level of the values. Gaps at random then raise a level of 5% to 5.1% at most.
LEVEL_SHARE = 0.02

# The threshold is a p-value.
INFORMATIVE_GAPS = Doubt(
    "informative-gaps",
    "Whether {name} is missing depends on {other}, and dropping those rows hides that dependence. To count it, fill "
    "the gaps and add a column that marks them, as measure does.",
    threshold=0.05 * LEVEL_SHARE,
)


def complete_samples(
    x: Any,
    y: Any,
    z: Any,
    groups: Any,
    *,
    discrete: Mapping[str, Any] | None,
    dropna: bool,
    seed: int | None,
    device: str | torch.device,
    dtype: torch.dtype,
    serial: bool = False,
) -> Samples:
    """``check_samples``, with a doubt if the rows that ``dropna`` left out hold some of the dependence."""
    variables, notes = read_variables({"x": x, "y": y}, z, groups, discrete)
    data = samples_from(variables, notes, dropna=dropna, device=device, dtype=dtype)
    if not dropna:
        return data
    given = variables.get("z", [])
    subjects = variables.get("groups", [])
    for name, other in (("x", "y"), ("y", "x")):
        if informative_gaps(variables[name], variables[other], given, subjects, serial, seed):
            return replace(data, doubts=(*data.doubts, INFORMATIVE_GAPS.about(name=name, other=other)))
    return data


def gap_indicator(columns: Sequence[Column], min_rows: int = 3) -> Column | None:
    """Whether any of the columns is missing in a row. None unless ``min_rows`` rows are, and as many are not."""
    if all(column.filled == len(column.values) for column in columns):
        return None
    missing = np.any([column.missing for column in columns], axis=0)
    if not min_rows <= missing.sum() <= len(missing) - min_rows:
        return None
    return Column(f"whether {columns[0].name} is missing", missing, is_label=True)


def informative_gaps(
    columns: Sequence[Column],
    other: Sequence[Column],
    given: Sequence[Column],
    groups: Sequence[Column],
    serial: bool,
    seed: int | None,
    max_patterns: int = 64,
    max_cells: int = 2_000_000,
) -> dict[int, Column]:
    """By a column's place, the indicator of each distinct pattern of gaps; none unless they depend on ``other``."""
    patterns: dict[bytes, tuple[int, Column]] = {}
    for place, column in enumerate(columns):
        if gap := gap_indicator([column]):
            patterns.setdefault(np.packbits(gap.values).tobytes(), (place, gap))
    gaps = dict(sorted(patterns.values(), key=lambda item: -item[1].values.sum())[:max_patterns])
    if not gaps:
        return {}
    rows = np.flatnonzero(~np.any([column.missing for column in (*other, *given, *groups)], axis=0))
    if not len(rows):
        return {}
    affordable = max_cells // (len(gaps) + len(other) + len(given))
    rows = np.sort(np.random.default_rng(seed).permutation(rows)[:affordable])
    variables = {"x": list(gaps.values()), "y": other, "z": given}
    samples, _ = build_samples(
        {name: take_rows(variable, rows) for name, variable in variables.items()}, (), "cpu", torch.float64
    )
    subjects = group_codes(take_rows(groups, rows), "cpu")
    try:
        pvalue = auto_test(samples, Random(seed), groups=subjects, serial=serial, find_copies=False).pvalue
    except InputError:  # Too few rows.
        return {}
    return gaps if pvalue <= INFORMATIVE_GAPS.limit else {}
