"""Records as tables: one row a cell for analysis, and one row a metric for results.csv."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from depbench.harness.store import Record

CSV_COLUMNS = ("suite", "task", "method", "params", "seed", "device", "status", "metric", "value", "note", "machine")

# Options that make a method a different contender, and what to call it then. The first match wins.
_QUALIFIERS = (
    ("debias", False, "plain"),
    ("debias", True, "debiased"),
    ("proposal", "marginal", "marginal"),
    ("variant", "mary", "Mary"),
    ("unbiased", False, "biased"),
)


def label(method: str, options: Mapping[str, Any]) -> str:
    return next((f"{method} ({word})" for name, value, word in _QUALIFIERS if options.get(name) == value), method)


def machines(records: Sequence[Record]) -> list[str]:
    """A short name for each record's hardware: ``AMD EPYC, 2 cores``, and then its GPU if it used one."""

    def name(hardware: Mapping[str, Any]) -> str:
        cores = hardware.get("cores")
        parts = (hardware.get("cpu"), cores and f"{cores} core{'' if cores == 1 else 's'}", hardware.get("gpu"))
        return ", ".join(str(part) for part in parts if part)

    pairs = [(name(each), each.get("system")) for each in (record.get("hardware", {}) for record in records)]
    systems = Counter(short for short, _ in set(pairs))  # Named only where nothing else tells two machines apart.
    return [short if systems[short] == 1 else f"{short}, {system}" for short, system in pairs]


def cell_frame(records: Sequence[Record]) -> pd.DataFrame:
    """The finished cells, with columns for their params, options, labels and metrics, ``arrays`` and ``machine``."""
    rows = []
    for record, machine in zip(records, machines(records), strict=True):
        if record["status"] == "ok":
            options = record["params"].get("options", {})
            row = {name: record[name] for name in ("task", "method", "seed", "params")} | record["labels"]
            row |= {"label": label(record["method"], options), "arrays": record.get("arrays", {}), "machine": machine}
            row |= {"device": record.get("device", "cpu"), **options, **record["params"]}
            rows.append(row | {name: float(value) for name, value in record["metrics"].items()})
    return pd.DataFrame(rows)


def with_columns(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The frame with these columns present, empty where no record had them."""
    return frame.assign(**{name: float("nan") for name in names if name not in frame})


def long_frame(records: Sequence[Record]) -> pd.DataFrame:
    """A cell without metrics keeps one row, which carries its reason."""
    rows = []
    for record, machine in zip(records, machines(records), strict=True):
        names = [_as_text(record[name]) for name in ("suite", "task", "method")]
        cell = [
            *names,
            json.dumps(record["params"], sort_keys=True),
            record["seed"],
            record["device"],
            record["status"],
        ]
        note = _as_text(" ".join(record["notes"]))
        for metric, value in record["metrics"].items() or [("", "nan")]:
            shown = note if metric in ("", "estimate") else ""
            rows.append([*cell, _as_text(metric), float(value), shown, _as_text(machine)])
    return pd.DataFrame(rows, columns=list(CSV_COLUMNS))


def _as_text(text: str) -> str:
    """Keep a spreadsheet from running text as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
