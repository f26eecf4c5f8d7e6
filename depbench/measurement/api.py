"""``measure``: every suitable estimator on chosen columns, with a test, a baseline and a recommendation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import pandas as pd
import torch

from depbench.core.devices import check_device
from depbench.core.errors import InputError
from depbench.core.inputs import check_samples
from depbench.core.options import check_count, check_flag
from depbench.core.randomness import Random
from depbench.core.samples import Samples
from depbench.estimators import registry
from depbench.estimators.api import estimate_checked, permutation_test, shuffle_within
from depbench.estimators.base import Estimator
from depbench.estimators.score_test import ScoreTest
from depbench.io.selection import Column, Selection, select
from depbench.io.source import Reading
from depbench.measurement import advice, effort
from depbench.measurement.results import Entry, Measurement

NO_TEST = (
    "There is no valid permutation test, and no shuffled reading, given a continuous column. To get them, cut it into "
    "bands and give those."
)


def measure(
    data: Any,
    x: Any,
    y: Any,
    given: Any = None,
    *,
    estimators: str | Sequence[str] | None = None,
    discrete: Any = None,
    continuous: Any = None,
    dropna: bool = False,
    missing: Any = None,
    permutations: int = 999,
    seed: int = 0,
    device: str = "cpu",
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
) -> Measurement:
    """Measure how the columns x and y depend on each other, given others if there are any.

    Args:
        data: A DataFrame, or the path of a CSV, TSV, Parquet, xlsx, npy or npz file.
        x, y, given: A column or a list: names, positions from 0, slices such as ``"0:64"``, or patterns with ``*``.
        estimators: Names, or ``module:name``. Those that are named get all the rows. By default, each one that suits
            the columns gets as many as it can handle in seconds.
        discrete, continuous: Columns to take as such, whatever they look like.
        dropna: Leave out rows with a missing value, instead of raising.
        missing: More words or numbers that stand for a missing value.
        header, separator, decimal, sheet: How to read the file, where it is ambiguous.

    Raises:
        InputError: The data or the options cannot be used, or no estimator suits them.
    """
    check_flag("dropna", dropna)
    check_count("permutations", permutations)
    check_count("seed", seed, least=0)
    place, named = check_device(device), _tokens(estimators)
    methods = {name: registry.estimator(name) for name in named or effort.DEFAULTS}
    roles = {"x": _tokens(x), "y": _tokens(y), "given": _tokens(given)}
    reading = Reading(header, separator, decimal, sheet, _tokens(missing))
    selection = select(data, roles, reading, _tokens(discrete), _tokens(continuous), dropna)
    samples = _as_samples(selection, place)

    def random() -> Random:
        return Random(seed, place)

    @cache
    def test(name: str, tester: Estimator) -> tuple[float | None, str]:
        return _test(name, tester, samples, permutations, random)

    entries, skipped = [], {}
    for name, method in methods.items():
        try:
            part = _at_most(samples, len(samples) if named else effort.estimate_rows(name, samples), random())
            tester = (name, method) if effort.has_own_test(name, method) else ("score", ScoreTest())
            entry, (pvalue, how) = _entry(name, method, part, len(samples), random), test(*tester)
            entries.append(replace(entry, pvalue=pvalue, test=how))
        except InputError as error:
            skipped[name] = str(error)
    if not entries:
        reasons = " ".join(dict.fromkeys([*selection.notes, *skipped.values()]))
        raise InputError(f"No estimator suits these columns. {reasons}")
    recommended, evidence = advice.recommend(entries, samples)
    columns = tuple(map(_described, selection.columns))
    return Measurement(
        tuple(entries),
        recommended,
        evidence,
        len(samples),
        selection.dropped,
        columns,
        skipped,
        tuple(selection.notes),
        selection,
    )


def _tokens(names: Any) -> list[str]:
    is_list = isinstance(names, list | tuple | range | pd.Index) or getattr(names, "ndim", 0) == 1
    return [] if names is None else [str(name) for name in (names if is_list else [names])]


def _as_samples(selection: Selection, device: torch.device) -> Samples:
    sides = {side: selection.side(role) for side, role in zip("xyz", ("x", "y", "given"), strict=True)}
    frames = {
        side: pd.DataFrame(dict(enumerate(c.values for c in columns))) for side, columns in sides.items() if columns
    }
    discrete = {side: [place for place, column in enumerate(sides[side]) if column.discrete] for side in frames}
    return check_samples(**frames, discrete=discrete, device=device)


def _described(column: Column) -> dict[str, Any]:
    return {
        "name": column.name,
        "role": column.role,
        "discrete": bool(column.discrete),
        "distinct": int(column.values.nunique()),
        "first": f"{first:.10g}" if isinstance(first := column.values.iloc[0], float) else str(first),
        "missing": dict(column.missing),
    }


def _at_most(data: Samples, rows: int, random: Random) -> Samples:
    return data if len(data) <= rows else data.take(random.permutation(len(data))[:rows].sort().values)


def _entry(name: str, method: Estimator, data: Samples, total: int, random: Callable[[], Random]) -> Entry:
    found, shuffled = estimate_checked(method, data, random()), None
    if len(data) < total:
        found = found.noted(f"To save time it used {len(data):,} random rows. Name it with --estimator to use all.")
    if data.z.is_discrete:
        order = shuffle_within(list(data.strata()), len(data), random())
        shuffled = estimate_checked(method, replace(data, y=data.y.take(order)), random()).value
    return Entry(
        name, found.measure, found.value, found.interval, found.reliable, found.warnings, shuffled, None, "", len(data)
    )


def _test(
    name: str, tester: Estimator, data: Samples, permutations: int, random: Callable[[], Random]
) -> tuple[float | None, str]:
    if not data.z.is_discrete:
        return None, NO_TEST
    part = _at_most(data, effort.tested_rows(name, data), random())
    try:
        pvalue = permutation_test(tester, part, permutations, random()).pvalue
    except InputError as error:
        return None, f"There is no test: {error}"
    statistic = "The score statistic that chi2 and mi share" if name == "score" else "Its own statistic"
    within = " within the levels of what is given" if data.z.width else ""
    rows = f", on {len(part):,} random rows" if len(part) < len(data) else ""
    return pvalue, f"{statistic}, against {permutations} permutations{within}{rows}."
