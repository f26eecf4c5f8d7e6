"""Records as tables: one row a cell for analysis, and one row a metric for results.csv."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from depbench.harness.store import Record

CSV_COLUMNS = ("suite", "task", "method", "params", "seed", "device", "status", "metric", "value", "note")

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


def cell_frame(records: Sequence[Record]) -> pd.DataFrame:
    """The finished cells, with their params, options, labels and metrics as columns, and their ``arrays``."""
    rows = []
    for record in records:
        if record["status"] == "ok":
            options = record["params"].get("options", {})
            row = {name: record[name] for name in ("task", "method", "seed", "params")} | record["labels"]
            row |= {"label": label(record["method"], options), "arrays": record.get("arrays", {})}
            row |= {**options, **record["params"]}
            rows.append(row | {name: float(value) for name, value in record["metrics"].items()})
    return pd.DataFrame(rows)


def with_columns(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The frame with these columns present, empty where no record had them."""
    return frame.assign(**{name: float("nan") for name in names if name not in frame})


def long_frame(records: Sequence[Record]) -> pd.DataFrame:
    """A cell without metrics keeps one row, which carries its reason."""
    rows = []
    for record in records:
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
            rows.append([*cell, _as_text(metric), float(value), note if metric in ("", "estimate") else ""])
    return pd.DataFrame(rows, columns=list(CSV_COLUMNS))


def _as_text(text: str) -> str:
    """Keep a spreadsheet from running text as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
