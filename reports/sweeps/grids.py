"""Finding what the runs of a user's own suite sweep: the rows, an option, or a task's parameter."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from depbench.reports.frames import with_settings
from depbench.reports.style import in_order


class Sweep(NamedTuple):
    """One quantity that takes several values.

    Attributes:
        name: Of the quantity.
        owner: The estimator or the task that it belongs to, or "" for the rows.
        values: The numbers in numerical order, and then any others in the order of the file.
        runs: With the ``place`` of each one's value in ``values``, the ``panel`` that it is drawn in and its ``line``.
    """

    name: str
    owner: str
    values: Sequence[Any]
    runs: pd.DataFrame

    @property
    def is_numeric(self) -> bool:
        return all(map(_is_number, self.values))


def sweeps(runs: pd.DataFrame) -> list[Sweep]:
    """``runs`` has the columns of ``cell_frame``, and ``size``."""
    return [*_of_rows(runs), *_of_options(runs), *_of_parameters(runs)]


def _of_rows(runs: pd.DataFrame) -> Iterator[Sweep]:
    if runs["size"].nunique() > 1:
        panels = [with_settings(run.task, run.params["parameters"]) for run in runs.itertuples()]
        lines = [with_settings(run.method, run.options) for run in runs.itertuples()]
        yield _sweep("rows", "", list(runs["size"]), runs.assign(panel=panels, line=lines))


def _of_options(runs: pd.DataFrame) -> Iterator[Sweep]:
    for method, all_own in runs.groupby("method", sort=False):
        for name in _varying(list(all_own["options"])):
            own = all_own[[name in options for options in all_own["options"]]]
            panels = [_panel(run.task, run.params["parameters"], run.params["size"]) for run in own.itertuples()]
            lines = [with_settings(str(method), _without(options, name)) for options in own["options"]]
            values = [options[name] for options in own["options"]]
            yield _sweep(name, str(method), values, own.assign(panel=panels, line=lines))


def _of_parameters(runs: pd.DataFrame) -> Iterator[Sweep]:
    for task, all_own in runs.groupby("task", sort=False):
        for name in _varying([params["parameters"] for params in all_own["params"]]):
            own = all_own[[name in params["parameters"] for params in all_own["params"]]]
            panels = [_panel(str(task), _without(each["parameters"], name), each["size"]) for each in own["params"]]
            lines = [with_settings(run.method, run.options) for run in own.itertuples()]
            values = [params["parameters"][name] for params in own["params"]]
            yield _sweep(name, str(task), values, own.assign(panel=panels, line=lines))


def _panel(task: str, parameters: Mapping[str, Any], rows: int) -> str:
    return f"{with_settings(task, parameters)}, {rows:,} rows"


def _varying(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The names that have more than one value."""
    seen: dict[str, set[str]] = {}
    for each in settings:
        for name, value in each.items():
            seen.setdefault(name, set()).add(json.dumps(value))
    return [name for name, values in seen.items() if len(values) > 1]


def _without(settings: Mapping[str, Any], left_out: str) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name != left_out}


def _sweep(name: str, owner: str, values: Sequence[Any], runs: pd.DataFrame) -> Sweep:
    """``values`` has one for each run. They are told apart as JSON, because a list cannot be a key."""
    distinct = list({json.dumps(value): value for value in values}.values())
    numbers = sorted(filter(_is_number, distinct))
    ordered = [*numbers, *(value for value in distinct if not _is_number(value))]
    places = {json.dumps(value): place for place, value in enumerate(ordered)}
    placed = runs.assign(place=[places[json.dumps(value)] for value in values])
    return Sweep(name, owner, ordered, placed.sort_values(["panel", "line"], key=_ranks))


def _ranks(names: pd.Series) -> pd.Series:
    return names.map({name: rank for rank, name in enumerate(in_order(names))})


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
