"""Users' text and numbers, fit for a terminal and for JSON."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from depbench.reports.escaping import printable

_WIDTH = 100
_LISTED_NAMES = 4
# The far tail of a p-value is approximate, and its digits there say nothing more.
_LEAST_SHOWN_PVALUE = 1e-12


def name_list(names: Sequence[str]) -> str:
    """A few column names in full, or the first and the last of many."""
    spelt = [f"column {name}" if name.isdigit() else name for name in names]
    if len(spelt) > _LISTED_NAMES:
        return printable(f"{spelt[0]} … {spelt[-1]} ({len(spelt)} columns)")
    return printable(", ".join(spelt))


def shown_pvalue(pvalue: float | None) -> str:
    if pvalue is None or math.isnan(pvalue):
        return "–"
    if pvalue < _LEAST_SHOWN_PVALUE:
        return f"< {_LEAST_SHOWN_PVALUE:g}"
    return f"{pvalue:.2g}"


def shown_interval(interval: tuple[float, float] | None) -> str:
    if interval is None:
        return "–"
    return f"{interval[0]:.3g} to {interval[1]:.3g}"


def percent(share: float) -> str:
    """With two digits."""
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}"


def paragraph(text: str) -> str:
    return textwrap.fill(text, _WIDTH)


def bullets(heading: str, lines: Sequence[str]) -> str:
    items = [textwrap.fill(line, _WIDTH, initial_indent="- ", subsequent_indent="  ") for line in lines]
    return "\n".join([f"{heading}:", *items])


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def as_json_values(value: Any) -> Any:
    """Dicts, lists and plain values, with None for a number that is not finite."""
    if isinstance(value, Mapping):
        return {key: as_json_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json_values(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value
