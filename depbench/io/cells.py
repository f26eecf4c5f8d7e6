"""From cells of text to numbers, times or labels. A column of numbers never silently becomes one of labels."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from depbench.core.errors import InputError
from depbench.io.source import Reading, Source

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null"})

_UNIT = re.compile(r"([-+]?)([$€£¥]?) ?(.*?) ?([$€£¥%]?)", re.DOTALL)
_ACCOUNTING = re.compile(r"^\((.+)\)$|^(.*\d)-$")  # Two ways to write a negative number.
_INTEGER = re.compile(r"[-+]?\d{1,30}", re.ASCII)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLEAR_DATE = re.compile(
    rf"(\d{{4}}[-/]\d\d[-/]\d\d|\d\d?[- ]{_MONTH}[- ]\d{{4}}|{_MONTH} \d\d?,? \d{{4}})([T ]\d\d:\d\d.*)?", re.IGNORECASE
)
_OTHER_DATE = re.compile(r"\d{1,2}[-/.]\d{1,2}[-/.](\d\d|\d{4})( \d.*)?")
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?((([1-9]\d{{0,2}}([{group} ']\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf(inity)?)",
        re.IGNORECASE | re.ASCII,
    )
    for mark, group in (".,", ",.")
}
_PLAIN = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "\u2019": "'"})


@dataclass(frozen=True)
class Parsed:
    """``values`` has NaN in place of the cells that ``missing`` counts by how they were written."""

    values: pd.Series
    missing: dict[str, int]
    notes: tuple[str, ...] = ()


def parse_column(name: str, cells: pd.Series, source: Source, reading: Reading, as_labels: bool) -> Parsed:
    """With ``as_labels``, a mixture of numbers and words is taken as text."""
    if infer_dtype(cells) not in ("string", "mixed", "mixed-integer"):
        return _typed(cells, reading)
    texts = cells.astype(object).where(cells.notna(), "").map(lambda cell: str(cell).strip())
    words = MISSING | {word.strip().lower() for word in reading.missing}
    counts = texts.value_counts(sort=False)
    absent = {text: int(count) for text, count in counts.items() if text.lower() in words}
    present = counts.drop(list(absent))
    missing = {text or "empty": count for text, count in absent.items()}

    def where(text: str) -> str:
        return f"Column {name!r}, {source.unit} {texts.index[(texts == text).argmax()]}: {text!r}"

    try:
        values = _as_numbers(present, source, reading) if len(present) else {}
        values = _as_times(present) if values is None else values
    except _FaultError as fault:
        if not as_labels:
            raise InputError(
                f"{where(fault.args[0])} {fault.args[1]} To take the column as labels, use --discrete."
            ) from None
        values = None
    if values is not None:
        typed = _typed(pd.Series(list(map(values.get, texts)), texts.index, dtype=object), reading)
        infinite = {text: count for text, count in typed.missing.items() if text != "NaN"}
        return Parsed(typed.values, missing | infinite)
    return Parsed(texts.where(~texts.isin(list(absent))), missing, _label_notes(name, present, as_labels))


class _FaultError(Exception):
    """A cell's text, and what is wrong with it."""


def _typed(cells: pd.Series, reading: Reading) -> Parsed:
    kinds = {"NaN": cells.isna()}
    if (kind := infer_dtype(cells)) == "integer":
        with suppress(OverflowError, TypeError):
            cells = cells.astype("Int64")  # Unlike NumPy's integers, these keep their digits beside a gap.
    elif kind in ("floating", "mixed-integer-float"):
        cells = pd.Series(cells.to_numpy(dtype=float, na_value=np.nan), cells.index)
        kinds["infinite"] = cells.isin([np.inf, -np.inf])
    for word in reading.missing:
        kinds[word] = cells.isin([word, *pd.to_numeric(pd.Series([word]), errors="coerce").dropna()])
    absent = np.any([rows.to_numpy(dtype=bool) for rows in kinds.values()], axis=0)
    return Parsed(cells.mask(absent), {kind: int(rows.sum()) for kind, rows in kinds.items() if rows.any()})


def _without_unit(text: str) -> tuple[str, str]:
    match = _UNIT.fullmatch(_ACCOUNTING.sub(r"-\1\2", text.translate(_PLAIN)))
    assert match is not None
    sign, before, body, after = match.groups()
    return sign + body, before + after


def _as_numbers(counts: pd.Series, source: Source, reading: Reading) -> dict[str, float] | None:
    """Each distinct text as a number, or None for a column of words."""
    split = {text: _without_unit(text) for text in counts.index}
    readings: dict[str, dict[str, float]] = {}
    for mark in reading.decimal or ".,":
        table = str.maketrans({",": "", ".": "", " ": "", "'": ""} | {mark: "."})
        matching = ((text, body) for text, (body, _) in split.items() if _NUMBERS[mark].fullmatch(body))
        readings[mark] = {text: float(body.translate(table)) for text, body in matching}
    best = max(readings.values(), key=lambda found: counts[list(found)].sum())
    if len(best) < len(counts):
        if counts[list(best)].sum() < counts.sum() / 2 and len(best) < max(5, len(counts) / 5):
            return None
        stray = next(text for text in counts.index if text not in best)
        advice = "Correct it, or name it with --missing to count it as missing."
        raise _FaultError(stray, f"is not a number, or not written as the rest of the column is. {advice}")
    units = {unit: text for text, (_, unit) in reversed(split.items()) if best[text] != 0}
    if len(units) > 1:
        first, second, *_ = units.values()
        raise _FaultError(first, f"and {second!r} are in different units.")
    if len(whole := [found for found in readings.values() if len(found) == len(counts)]) == 2:
        differing = [text for text in best if whole[0][text] != whole[1][text]]
        # If every value differs, the two readings differ by a factor, which changes no result.
        if 0 < len(differing) < sum(value != 0 for value in best.values()) and (
            not source.point_is_usual or any("," in text for text in differing)
        ):
            raise _FaultError(differing[0], "may hold a decimal mark or a thousands mark. Say which with --decimal.")
    # Whole numbers too long for a float, such as times in nanoseconds, keep their digits.
    if all(_INTEGER.fullmatch(text) for text in best):
        return {text: int(text) for text in best}
    return best


def _as_times(counts: pd.Series) -> dict[str, pd.Timestamp] | None:
    if counts[[bool(_OTHER_DATE.fullmatch(text)) for text in counts.index]].sum() > counts.sum() / 2:
        first = next(text for text in counts.index if _OTHER_DATE.fullmatch(text))
        raise _FaultError(first, "is a date in a form that can have day and month either way round. Write YYYY-MM-DD.")
    if counts[[bool(_CLEAR_DATE.fullmatch(text)) for text in counts.index]].sum() <= counts.sum() / 2:
        return None
    clear = counts.index.where([bool(_CLEAR_DATE.fullmatch(text)) for text in counts.index])
    times = pd.to_datetime(clear, format="mixed", utc=True, errors="coerce")
    if times.hasnans:
        raise _FaultError(counts.index[times.isna()][0], "is not a date. Correct it, or name it with --missing.")
    return dict(zip(counts.index, times, strict=True))


def _label_notes(name: str, counts: pd.Series, as_labels: bool) -> tuple[str, ...]:
    notes = []
    if len(counts) > max(10, counts.sum() / 2):
        notes.append(
            f"{name!r} looks like an identifier: it has {len(counts):,} distinct labels in {counts.sum():,} rows. "
            "A label that seldom repeats seems to predict anything, so leave the column out."
        )
    lowered = counts.index.map(str.casefold)
    if lowered.has_duplicates:
        twins = counts.index[lowered == lowered[lowered.duplicated()][0]]
        notes.append(f"In {name!r}, {twins[0]!r} and {twins[1]!r} are taken as different labels.")
    numbers = [text for text in counts.index if _NUMBERS["."].fullmatch(text)]
    if numbers and not as_labels:
        notes.append(f"{name!r} is mostly words, so its numbers, such as {numbers[0]!r}, are taken as labels too.")
    return tuple(notes)
