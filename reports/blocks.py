"""What a report is made of, before it becomes HTML or Markdown."""

import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd
from matplotlib.figure import Figure

from depbench.reports.statistics import Mean

Finding = tuple[str, str]  # A headline, and the evidence for it.

_SLUG_LETTERS = 40  # With its checksum and prefix, a name then fits any file system.
_LARGEST_PLAIN = 1e6  # From here on, an exponent is easier to read than the digits.
_ROUNDS_TO_WHOLE = 0.995  # Two digits would write 99.5% as 1e+02%.


@dataclass(frozen=True)
class Table:
    """The first ``keys`` columns name a row. A ``folded`` table is for look-up: it starts closed."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    keys: int = 1
    folded: bool = False

    def unless_empty(self) -> list["Table"]:
        """The table as a list of blocks, which is empty if it has no rows."""
        return [self] if self.rows else []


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
    """What the records of some kinds add to a report.

    Attributes:
        findings: They open the report.
        sections: One without blocks is left out.
        cautions: What a reader must know before the findings.
        scale: A caution on how the run falls short of its suite's full protocol. It gives way to one that covers
            the whole run, as under the smoke preset.
    """

    findings: list[Finding] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    scale: str = ""


def slug(text: str) -> str:
    """A safe file name, which differs for different texts even where the file system ignores case."""
    safe = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:_SLUG_LETTERS]
    return text if text == safe else f"{safe}-{zlib.crc32(text.encode()):08x}"


def listed(names: Sequence[str]) -> str:
    """``a, b and c``."""
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def number(value: float, digits: int = 3) -> str:
    """Significant digits; a dash for what is undefined."""
    if math.isnan(value):
        return "–"
    if 10**digits <= abs(value) < _LARGEST_PLAIN:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


def fixed(value: float, places: int = 3, sign: str = "") -> str:
    return "–" if math.isnan(value) else f"{value:{sign}z.{places}f}"


def percent(value: float) -> str:
    if math.isnan(value):
        return "–"
    digits = 3 if abs(value) >= _ROUNDS_TO_WHOLE else 2
    return f"{number(100 * value, digits)}%"


def spread(values: pd.Series) -> str:
    """The mean and the standard deviation."""
    if values.count() < 2:
        return fixed(values.mean())
    return f"{fixed(values.mean())} ± {fixed(values.std())}"


def difference(mean: Mean) -> str:
    """With its sign, and its interval if it has one."""
    value, low, high = (fixed(each, 3, "+") for each in mean)
    return f"{value} ({low} to {high})" if mean.has_interval else value
