"""What a report is made of before it becomes HTML or Markdown, and how it writes numbers and lists.

A ``Chapter`` holds ``Section``s of ``Table``s and ``Picture``s, its findings, and its ``Pick``s for the first screen.
"""

import math
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from depbench.reports.statistics import Mean

# A headline, and the evidence for it. The headline is one sentence that can stand alone: the evidence is folded away.
Finding = tuple[str, str]
Use = Literal["number", "test", "loss"]
Direction = Literal["lower", "higher"]  # Which scores are better.
Show = Callable[[Any], str]  # Writes one value, as ``number`` and ``percent`` do.

_SLUG_LETTERS = 40  # With its checksum and prefix, a name then fits any file system.
_MIN_NUMBER = 1e-6  # A reader cannot count more zeros. results.csv has every digit.
_LARGE_NUMBERS = ((1e9, "billion"), (1e6, "million"))
_MAX_NUMBER = 1e12
_MIN_SHARE = 1e-4
_MAX_SHARE = 100
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_ROUNDS_TO_WHOLE = 0.995  # Two digits would write 99.5% as 1e+02%.


@dataclass(frozen=True)
class Table:
    """The first ``keys`` columns name a row. A ``folded`` table is for look-up: it starts closed.

    A report leaves out a table without rows. The cells of one that ``is_prose`` are sentences, and are set flush left.
    """

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    keys: int = 1
    folded: bool = False
    is_prose: bool = False


@dataclass(frozen=True)
class Picture:
    """``name`` becomes the file name in figures/."""

    name: str
    figure: Figure
    caption: str


@dataclass(frozen=True)
class View:
    """A picture of the first screen. ``upright`` is the same for a phone, and ``text`` says what it shows."""

    picture: Picture
    upright: Picture | None = None
    text: str = ""


@dataclass(frozen=True)
class Section:
    """With a ``page``, it is also written by itself as pages/PAGE.html."""

    title: str
    text: str = ""
    blocks: Sequence[Table | Picture] = ()
    page: str = ""


@dataclass(frozen=True)
class Pick:
    """Which method to use for one purpose: a row of the first screen's table, and a panel of its picture.

    Attributes:
        subject: What it is for, in a few words: ``"mutual information"``, ``"parity on Adult"``.
        method: Its label, or ``""`` if the records recommend none.
        sure: How sure that is, in under 30 words: the score, its sample size and tasks, and its margin.
        breaks: Where this run saw it fail, or what the run did not try, in under 20 words.
        scores: Each method's label and score: the pick, and then the others from best to worst.
        axis: What the scores are, with their sample size and tasks, in under 60 letters.
        is_share: The scores are drawn as percentages.
        better: It is marked on the axis.
        cost: The method's time, and for what: ``"0.4 s an estimate"``.
    """

    use: Use
    subject: str
    method: str
    sure: str
    breaks: str
    scores: Mapping[str, Mean]
    axis: str
    is_share: bool = False
    better: Direction | None = None
    cost: str = ""


@dataclass
class Chapter:
    """What the records of some kinds add to a report.

    Attributes:
        findings: The most important first. The report opens with five, taken from its chapters in turn.
        sections: One with nothing to show is left out.
        cautions: What a reader must know before the findings.
        scale: A caution on how the run falls short of its suite's full protocol. It gives way to one that covers
            the whole run, as under the smoke preset.
        picks: The most important first. The first screen has room for three, and gives each use its turn. Without
            any, it shows the first picture of the sections.
        opening: What the report opens with, above the picks.
    """

    findings: list[Finding] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    scale: str = ""
    picks: list[Pick] = field(default_factory=list)
    opening: View | None = None


def slug(text: str) -> str:
    """A safe file name, which differs for different texts even where the file system ignores case."""
    safe = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:_SLUG_LETTERS]
    return text if text == safe else f"{safe}-{zlib.crc32(text.encode()):08x}"


def listed(names: Sequence[str]) -> str:
    """``a, b and c``."""
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def a_few(names: Sequence[str], most: int = 2) -> str:
    """``a, b and 3 more``. A cell of the first screen's table has room for no more names."""
    if len(names) <= most + 1:  # A name is as short as "1 more".
        return listed(names)
    return listed([*names[:most], f"{len(names) - most} more"])


def counted(count: float, noun: str) -> str:
    """``1 seed``, ``5,000 rows``."""
    return f"{count:,.0f} {noun}" if count == 1 else f"{count:,.0f} {noun}s"


def span_of(sizes: pd.Series) -> str:
    """``500``, or ``500 to 2,000``."""
    ends = dict.fromkeys(f"{size:,.0f}" for size in (sizes.min(), sizes.max()))
    return " to ".join(ends)


def number(value: float, digits: int = 3) -> str:
    """Significant digits, and never an exponent; a dash for what is undefined."""
    size = abs(value)
    if math.isnan(value):
        return "–"
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if size >= _MAX_NUMBER:
        return "over a trillion" if value > 0 else "under minus a trillion"
    if 0 < size < _MIN_NUMBER:
        return f"< {_digits(_MIN_NUMBER, 1)}" if value > 0 else "≈ 0"
    for unit, name in _LARGE_NUMBERS:
        if size >= unit:
            return f"{_digits(value / unit, digits)} {name}"
    return _digits(value, digits)


def _digits(value: float, digits: int) -> str:
    rounded = float(f"{value:z.{digits}g}")
    if abs(rounded) >= 10**digits:
        return f"{value:,.0f}"
    return np.format_float_positional(rounded, trim="-")


def setting(value: float) -> str:
    """A value that was set and not measured, such as a weight, with all its digits: ``0.3``, ``5×10⁸``."""
    mantissa, _, exponent = f"{value:g}".partition("e")
    if not exponent:
        return mantissa
    power = "10" + str(int(exponent)).translate(_RAISED)
    return power if mantissa == "1" else f"{mantissa}×{power}"


def fixed(value: float, places: int = 3, sign: str = "") -> str:
    return "–" if math.isnan(value) else f"{value:{sign}z.{places}f}"


def percent(value: float) -> str:
    if math.isnan(value):
        return "–"
    if 0 < value < _MIN_SHARE:
        return f"< {_MIN_SHARE:.2%}"
    if -_MIN_SHARE < value < 0:
        return "≈ 0%"
    if _MAX_SHARE < value < math.inf:
        return f"> {_MAX_SHARE:,.0%}"
    digits = 3 if abs(value) >= _ROUNDS_TO_WHOLE else 2
    return f"{number(100 * value, digits)}%"


def signed(value: float) -> str:
    """A difference: ``+0.020``."""
    return fixed(value, sign="+")


def whole(value: float) -> str:
    return f"{value:,.0f}"


def times(ratio: float) -> str:
    return "–" if math.isnan(ratio) else f"{number(ratio)}×"


def duration(seconds: float) -> str:
    """``0.21 ms``, ``3.4 s``."""
    if math.isnan(seconds):
        return "–"
    milliseconds = 1000 * seconds
    return f"{number(milliseconds, 2)} ms" if round(milliseconds) < 1000 else f"{number(seconds, 2)} s"


def interval(mean: Mean, show: Show = signed) -> str:
    """The mean, and its interval if it has one: ``+0.020 (+0.010 to +0.030)``."""
    value, low, high = map(show, mean)
    return f"{value} ({low} to {high})" if mean.has_interval else value
