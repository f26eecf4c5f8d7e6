"""Records as tables: one row a cell for a chapter, and one row a metric for results.csv."""

import json
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from depbench.harness.store import Record
from depbench.reports.escaping import for_spreadsheet

CSV_COLUMNS = ("suite", "task", "method", "params", "seed", "device", "status", "metric", "value", "note", "machine")
CELL_COLUMNS = ("kind", "task", "method", "label", "seed", "device", "machine", "params", "options", "arrays")

# Options that make a method a different entry of a leaderboard, and what to call it then. The first match wins.
_QUALIFIERS = (
    ("debias", False, "plain"),
    ("debias", True, "debiased"),
    ("proposal", "marginal", "marginal"),
    ("variant", "mary", "Mary"),
    ("unbiased", False, "biased"),
)
_NOTED_METRICS = ("", "estimate")  # A cell's notes are about its status or its estimate.


@dataclass(frozen=True)
class Columns:
    """What a chapter reads of each record, by the part of the record that holds it.

    Only these become columns, each from its own part. So no name that a user gives to an option or to a task's
    parameter can stand in for one of them.

    Attributes:
        options: Of the method, in ``params["options"]``.
        metrics: They become floats.
        fields: Of the record itself, such as ``commit``.
        defaults: By name, the value in a record that lacks one. Without a default it is NaN.
    """

    params: Sequence[str] = ()
    options: Sequence[str] = ()
    labels: Sequence[str] = ()
    metrics: Sequence[str] = ()
    fields: Sequence[str] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        repeated = [name for name, count in Counter(self.names()).items() if count > 1]
        if repeated:
            raise ValueError(f"Two columns would be named {repeated[0]!r}.")

    def names(self) -> list[str]:
        return [*CELL_COLUMNS, *self.params, *self.options, *self.labels, *self.metrics, *self.fields]


def cell_frame(records: Sequence[Record], kinds: str | Collection[str], columns: Columns) -> pd.DataFrame:
    """One row for each finished cell of these kinds, with ``CELL_COLUMNS`` and those asked for."""
    wanted = {kinds} if isinstance(kinds, str) else set(kinds)
    rows = []
    for record, machine in zip(records, machines(records), strict=True):
        if record["kind"] in wanted and record["status"] == "ok":
            rows.append(_identity(record, machine) | dict(columns.defaults) | _declared(record, columns))
    return pd.DataFrame(rows, columns=columns.names()).astype(dict.fromkeys(columns.metrics, float))


def _identity(record: Record, machine: str) -> dict[str, Any]:
    row = {name: record[name] for name in ("kind", "task", "method", "seed", "params")}
    return row | {
        "label": label_of(record),
        "device": record.get("device", "cpu"),
        "machine": machine,
        "options": record["params"].get("options", {}),
        "arrays": record.get("arrays", {}),
    }


def _declared(record: Record, columns: Columns) -> dict[str, Any]:
    row = _picked(record["params"], columns.params)
    row |= _picked(record["params"].get("options", {}), columns.options)
    row |= _picked(record["labels"], columns.labels)
    row |= _picked(record, columns.fields)
    return row | _picked(metrics_of(record), columns.metrics)


def _picked(part: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: part[name] for name in names if name in part}


def metrics_of(record: Record) -> dict[str, float]:
    """As floats. JSON holds an infinite one as text."""
    return {name: math.nan if value is None else float(value) for name, value in record["metrics"].items()}


def label_of(record: Record) -> str:
    """The method's name, with a word for its variant: ``hsic (biased)``."""
    options = record["params"].get("options", {})
    for name, value, word in _QUALIFIERS:
        if options.get(name) == value:
            return f"{record['method']} ({word})"
    return record["method"]


def with_settings(name: str, settings: Mapping[str, Any]) -> str:
    """``ksg (neighbours=3)``."""
    if not settings:
        return name
    pairs = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]
    return f"{name} ({', '.join(pairs)})"


def matching(frame: pd.DataFrame, **values: object) -> pd.DataFrame:
    """The rows that have all these values: ``matching(runs, task="adult", label="hsic")``."""
    if not values:
        return frame
    is_kept = pd.Series(True, index=frame.index)
    for name, value in values.items():
        is_kept &= frame[name] == value
    return frame[is_kept]


def known_first(names: Collection[str], known: Collection[str]) -> list[str]:
    """Each name once: the known ones in their order, and then the others as they come."""
    present = dict.fromkeys(names)
    return [name for name in known if name in present] + [name for name in present if name not in known]


def machines(records: Sequence[Record]) -> list[str]:
    """The name of each record's machine: ``AMD EPYC, 2 cores``, and then its GPU if there is one.

    Its system, and then its id, are added only where nothing else tells two machines apart.
    """
    hardware = [record.get("hardware", {}) for record in records]
    names = [_make(each) for each in hardware]
    for part, prefix in (("system", ""), ("id", "#")):
        pairs = [(name, each.get(part)) for name, each in zip(names, hardware, strict=True)]
        variants = Counter(name for name, _ in set(pairs))
        names = [f"{name}, {prefix}{value}" if variants[name] > 1 and value else name for name, value in pairs]
    return names


def _make(hardware: Mapping[str, Any]) -> str:
    cores = hardware.get("cores")
    counted = "1 core" if cores == 1 else f"{cores} cores"
    parts = (hardware.get("cpu"), cores and counted, hardware.get("gpu"))
    return ", ".join(str(part) for part in parts if part)


def long_frame(records: Sequence[Record]) -> pd.DataFrame:
    """A cell without metrics keeps one row, which carries its reason."""
    rows = []
    for record, machine in zip(records, machines(records), strict=True):
        names = [for_spreadsheet(record[name]) for name in ("suite", "task", "method")]
        params = json.dumps(record["params"], sort_keys=True)
        cell = [*names, params, record["seed"], record["device"], record["status"]]
        note = for_spreadsheet(" ".join(record["notes"]))
        metrics = metrics_of(record) or {"": math.nan}
        for metric, value in metrics.items():
            shown = note if metric in _NOTED_METRICS else ""
            rows.append([*cell, for_spreadsheet(metric), value, shown, for_spreadsheet(machine)])
    return pd.DataFrame(rows, columns=list(CSV_COLUMNS))
