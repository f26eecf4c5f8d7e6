"""What a report is made of, before it becomes HTML or Markdown."""

import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd
from matplotlib.figure import Figure

from depbench.reports.statistics import Mean


@dataclass(frozen=True)
class Table:
    """The first ``keys`` columns name a row. A ``folded`` table is for look-up: it starts closed."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    keys: int = 1
    folded: bool = False


@dataclass(frozen=True)
class Picture:
    """``name`` becomes the file name in figures/."""

    name: str
    figure: Figure
    caption: str


@dataclass(frozen=True)
class Section:
    """With a ``page``, it is also written by itself as pages/PAGE.html."""

    title: str
    text: str = ""
    blocks: Sequence[Table | Picture] = ()
    page: str = ""


@dataclass
class Chapter:
    """Findings are (headline, evidence) pairs, and open the report."""

    findings: list[tuple[str, str]] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)


def slug(text: str) -> str:
    """A safe file name, which differs for different texts even where the file system ignores case."""
    safe = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:40]
    return text if text == safe else f"{safe}-{zlib.crc32(text.encode()):08x}"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def number(value: float, digits: int = 3) -> str:
    """Significant digits; a dash for what is undefined."""
    if math.isnan(value):
        return "–"
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e6 else f"{value:.{digits}g}"


def fixed(value: float, places: int = 3, sign: str = "") -> str:
    return "–" if math.isnan(value) else f"{value:{sign}z.{places}f}"


def percent(value: float) -> str:
    return "–" if math.isnan(value) else f"{number(100 * value, 3 if abs(value) >= 0.995 else 2)}%"


def spread(values: pd.Series) -> str:
    return fixed(values.mean()) + (f" ± {fixed(values.std())}" if values.count() > 1 else "")


def difference(mean: Mean) -> str:
    interval = f" ({fixed(mean.low, 3, '+')} to {fixed(mean.high, 3, '+')})" if mean.low <= mean.high else ""
    return fixed(mean.value, 3, "+") + interval
