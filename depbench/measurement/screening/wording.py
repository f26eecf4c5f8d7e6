"""The frame that ``screen`` returns, in words and as JSON."""

import math
from typing import Any

import pandas as pd

from depbench.measurement.plain_text import (
    aligned,
    as_json_values,
    bullets,
    name_list,
    paragraph,
    shown_pvalue,
)
from depbench.reports.escaping import printable

KEY = (
    "The strength runs from 0 to 1, and is the size of the correlation where two columns are Gaussian. The q-value is "
    "the least false discovery rate at which a row would be selected."
)
_PRINTED_ROWS = 30


def is_paired(found: pd.DataFrame) -> bool:
    return found.attrs["target"] is None


def question(found: pd.DataFrame) -> str:
    text = "Every pair of columns" if is_paired(found) else f"Each column against {name_list([found.attrs['target']])}"
    if found.attrs["given"]:
        text += f", given {name_list(found.attrs['given'])}"
    return f"{text}: {found.attrs['rows']:,} rows"


def summary(found: pd.DataFrame) -> str:
    tested = "pairs" if is_paired(found) else "columns"
    text = (
        f"Selected {found['selected'].sum():,} of {found['pvalue'].count():,} {tested}, at a false discovery rate of "
        f"{100 * found.attrs['fdr']:g}%."
    )
    if found.attrs["doubts"]:
        text += " That rate may not hold here: see the warnings."
    return text


def headings(found: pd.DataFrame) -> list[str]:
    names = ["First", "Second"] if is_paired(found) else ["Column"]
    return [*names, "Strength", "p-value", "q-value", "Selected", "Rows", "Missing"]


def table_rows(found: pd.DataFrame) -> list[list[str]]:
    rows = []
    for row in found.itertuples():
        names = row.Index if is_paired(found) else [row.Index]
        strength = "–" if math.isnan(row.strength) else f"{row.strength:.3f}"
        tests = [shown_pvalue(row.pvalue), shown_pvalue(row.qvalue), "yes" if row.selected else "no"]
        rows.append([*(printable(str(name)) for name in names), strength, *tests, f"{row.rows:,}", f"{row.missing:,}"])
    return rows


def as_text(found: pd.DataFrame) -> str:
    table = aligned([headings(found), *table_rows(found.head(_PRINTED_ROWS))])
    rest = found.iloc[_PRINTED_ROWS:]
    if len(rest):
        table += f"\n… and {len(rest):,} more, {rest['selected'].sum():,} of them selected. --json lists all."
    parts = [question(found), paragraph(summary(found)), table, paragraph(KEY)]
    if found.attrs["warnings"]:
        parts.append(bullets("Warnings", list(map(printable, found.attrs["warnings"]))))
    return "\n\n".join(parts)


def as_dict(found: pd.DataFrame) -> dict[str, Any]:
    results = found.reset_index().to_dict("records")
    return as_json_values({"summary": summary(found), **found.attrs, "results": results})
