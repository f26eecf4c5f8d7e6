"""Cells of text as numbers, times or labels, for files and for data in memory alike.

``parse_cells`` types one column. A column that is mostly numbers or times never silently becomes one of labels: it is
read whole, or a ``CellError`` names the first cell that does not fit. pandas converts the digits and the dates; the
patterns here only say which columns to give it, and take off units and thousands marks.

Example:
    >>> import pandas as pd
    >>> parsed = parse_cells("weight", pd.Series(["1,200.5 kg", "n/a", "75 kg"]), Spelling())
    >>> parsed.values.tolist(), parsed.missing
    ([1200.5, nan, 75.0], {'n/a': 1})
"""

import re
import unicodedata
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_float_dtype

from depbench.core.discreteness import looks_discrete

TEXT = "string[pyarrow]"
MISSING_WORDS = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null"})


@dataclass(frozen=True)
class Spelling:
    """What is known of how a table writes its cells. None leaves it to be worked out.

    Attributes:
        decimal: The decimal mark.
        dayfirst: Whether 01/02/2024 is in February.
        missing: Words and numbers that mean missing, besides ``MISSING_WORDS``.
        keep: Those of ``MISSING_WORDS`` that are real labels here.
        point_is_usual: False where a point in a number is as likely to group thousands, as beside semicolons.
    """

    decimal: str | None = None
    dayfirst: bool | None = None
    missing: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    point_is_usual: bool = True

    @property
    def missing_words(self) -> set[str]:
        """Every word that means missing, in lower case."""
        added = {word.strip().lower() for word in self.missing}
        kept = {word.strip().lower() for word in self.keep}
        return (added | MISSING_WORDS) - kept


class CellError(Exception):
    """A cell that does not fit its column. The caller knows where it stands, and words the ``InputError``.

    Attributes:
        text: The cell.
        problem: The rest of a sentence that begins with the cell.
        remedy: The option of the file reader that settles it, as a sentence.
    """

    def __init__(self, text: str, problem: str, remedy: str = "") -> None:
        super().__init__(f"{text!r} {problem}")
        self.text = text
        self.remedy = remedy

    def row_in(self, cells: pd.Series) -> object:
        """The index of the first of these cells that holds the faulty text."""
        return cells.index[(as_texts(cells) == self.text).argmax()]


class DateOrderError(CellError):
    """A date whose day and month could swap."""


@dataclass(frozen=True)
class Parsed:
    """``values`` has a gap for each of the cells that ``missing`` counts by how they were written."""

    values: pd.Series
    missing: Mapping[str, int]
    notes: tuple[str, ...] = ()


def parse_cells(name: str, cells: pd.Series, spelling: Spelling, as_labels: bool = False) -> Parsed:
    """Type a column, and find its missing cells.

    Args:
        name: What the notes call the column.
        as_labels: Take text as labels, if it does not read as numbers or times throughout.

    Raises:
        CellError: Text is mostly numbers or times, but cannot be read as such.
    """
    if is_categorical_text(cells):
        return replace(_with_gaps(cells, spelling), notes=label_notes(name, cells, declared=True))
    if not holds_text(cells):
        return _with_gaps(cells, spelling)
    texts = as_texts(cells)
    is_missing = texts.str.lower().isin(spelling.missing_words).to_numpy(dtype=bool)
    missing = {text or "empty": int(count) for text, count in texts[is_missing].value_counts(sort=False).items()}
    try:
        values = _as_numbers_or_times(texts.reset_index(drop=True)[~is_missing], spelling)
    except CellError:
        if not as_labels:
            raise
        values = None
    if values is None:
        labels = texts.mask(is_missing)
        return Parsed(labels, missing, label_notes(name, labels, as_labels))
    parsed = _with_gaps(values.reindex(range(len(cells))).set_axis(cells.index), spelling)
    others = {kind: count for kind, count in parsed.missing.items() if kind != "NaN"}
    return Parsed(parsed.values, missing | others)


def _as_numbers_or_times(texts: pd.Series, spelling: Spelling) -> pd.Series | None:
    """The number or the time in each cell, or None for labels."""
    if texts.empty:
        return texts.astype(float)
    values = _as_plain_numbers(texts, spelling)
    if values is None:
        counts = texts.value_counts(sort=False).astype(int)
        by_text = _as_numbers(counts, spelling)
        if by_text is None:
            by_text = _as_times(counts, spelling)
        if by_text is None:
            return None
        values = by_text.reindex(texts).set_axis(texts.index)
    if values.dtype.kind in "iu":
        return values.convert_dtypes()  # Unlike NumPy's integers, these keep their digits beside a gap.
    return values


def _with_gaps(values: pd.Series, spelling: Spelling) -> Parsed:
    """Typed values, with a gap for each infinity and each number that means missing. Most need no copy."""
    if values.dtype == object and infer_dtype(values) in ("floating", "mixed-integer-float"):
        values = pd.Series(values.to_numpy(dtype=float, na_value=np.nan), values.index)
    found = {"NaN": np.asarray(values.array.isna())}
    if is_float_dtype(values):
        found["infinite"] = np.isinf(values.to_numpy())
    for word in spelling.missing:
        as_number = pd.to_numeric(pd.Series([word]), errors="coerce").dropna()
        if is_float_dtype(values):
            as_number = as_number.astype(values.dtype)  # -999.9 is another number in single precision.
        found[word] = values.isin([word, *as_number]).to_numpy(dtype=bool)
    missing = {kind: int(rows.sum()) for kind, rows in found.items() if rows.any()}
    if missing.keys() <= {"NaN"}:
        return Parsed(values, missing)
    return Parsed(values.mask(np.any(list(found.values()), axis=0)), missing)


def describe_missing(missing: Mapping[str, int]) -> str:
    """Such as "3 'NA', 1 empty"."""
    parts = []
    for kind, count in missing.items():
        written = kind if kind in ("empty", "infinite") else repr(kind)
        parts.append(f"{count:,} {written}")
    return ", ".join(parts)


def holds_text(cells: pd.Series | pd.Index) -> bool:
    return infer_dtype(cells) in ("string", "mixed", "mixed-integer")


def is_categorical_text(cells: pd.Series) -> bool:
    return isinstance(cells.dtype, pd.CategoricalDtype) and holds_text(cells.cat.categories)


def as_strings(cells: pd.Series) -> pd.Series:
    """Each cell as it prints. Gaps stay gaps."""
    if cells.dtype == object:
        cells = cells.map(_encodable, na_action="ignore")
    return cells.astype(TEXT)


def as_texts(cells: pd.Series) -> pd.Series:
    """Each cell as text without the spaces round it; a gap as the empty text."""
    return as_strings(cells).fillna("").str.strip()


def _encodable(cell: object) -> str:
    """Arrow takes only valid UTF-8, and a frame may hold raw bytes."""
    return str(cell).encode(errors="backslashreplace").decode()


# Numbers

_WHOLE_NUMBER = r"[-+]?[0-9]{1,30}"
# Thousands are grouped in threes, or in twos before the last three as in India.
_GROUPED = r"[1-9][0-9]{0,2}([GROUP '][0-9]{2,3})*[GROUP '][0-9]{3}"
_DIGITS = rf"[-+]?((({_GROUPED}|[0-9]+)([MARK][0-9]*)?|[MARK][0-9]+)(e[-+]?[0-9]+)?|inf(inity)?)"
_THOUSANDS_MARK = {".": ",", ",": "."}

_SIGNS = "$¢£¥฿\u20a0-\u20c0"  # The last is Unicode's block of currency signs.
# Only a currency may lead a number. Any other word there makes a label, such as "site 12".
_CURRENCY = rf"[A-Z]{{0,3}}[{_SIGNS}]|(?:[A-Z]{{3}}|kr\.?|Fr\.?) |USD|EUR|GBP|CHF|INR|Rs\.?|Rp\.?"
# Any short word or sign may follow it, except the am or pm of a clock.
_UNIT = rf"(?![AaPp]\.?[Mm]\.?$)(?:[^\W\d_]|[{_SIGNS}%‰°/\"])[^\d]{{0,20}}[23]?"
_FIGURES = r"[-+]?[.,]?\d[\d., ']*?(?:[eE][-+]?\d+)?"
_PARTS = rf"^(?P<sign>[-+]?)(?P<before>{_CURRENCY}|) ?(?P<digits>{_FIGURES}) ?(?P<after>{_UNIT}|)$"
_ACCOUNTANTS_MINUS = r"^\((.+)\)$|^(.*\d)-$"
_LOOKALIKES = str.maketrans({"−": "-", "\u2019": "'"})

# A column is one of numbers if half of its cells are. So it is if this many of its distinct texts are, and this share
# of them: a word for "missing" may fill most of the cells.
_MIN_DISTINCT_NUMBERS = 5
_MIN_DISTINCT_SHARE = 0.2
# Nobody mixes more units than this in one column, so more kinds of word after a number make it a label.
_MAX_UNITS = 5


def _as_plain_numbers(texts: pd.Series, spelling: Spelling) -> pd.Series | None:
    """The commonest column, and the quickest to read: nothing but numbers as a program writes them. Else None."""
    if spelling.decimal == "," or (spelling.decimal is None and not spelling.point_is_usual):
        return None
    try:
        numbers = texts.astype("double[pyarrow]").astype(float)
    except ValueError:
        return None
    return _converted(texts) if (numbers % 1 == 0).all() else numbers


def _as_numbers(counts: pd.Series, spelling: Spelling) -> pd.Series | None:
    """The number that each text stands for, or None for a column of words.

    Args:
        counts: How often each distinct text occurs, indexed by the text.

    Raises:
        CellError: They are numbers but for a stray cell, their units differ, or their marks are ambiguous.
    """
    texts = counts.index.to_series()
    digits, units = _digits_and_units(texts)
    readings = [_read_with(mark, digits) for mark in spelling.decimal or ".,"]
    best = max(readings, key=lambda reading: counts[reading.index].sum())
    if not _mostly_numbers(best, counts):
        return None
    try:
        _check_no_stray(best, texts)
        _check_one_unit(best, units)
    except CellError:
        if _are_labels_with_digits(units, counts):
            return None
        raise
    _check_one_reading([reading for reading in readings if len(reading) == len(texts)], spelling)
    return best


def _converted(plain: pd.Series) -> pd.Series:
    """Whole numbers stay exact, since some are too long for a float, such as times in nanoseconds."""
    if len(plain) and plain.str.fullmatch(_WHOLE_NUMBER).all():
        return plain.astype(object).map(int)
    return plain.astype(float)


def _digits_and_units(texts: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Such as "-1,200" and "$" from "($1,200)". A text without digits is kept whole, and has no unit."""
    plain = texts.astype(object).map(lambda text: unicodedata.normalize("NFKC", text).translate(_LOOKALIKES))
    signed = plain.astype(object).str.replace(_ACCOUNTANTS_MINUS, r"-\1\2", regex=True)
    parts = signed.str.extract(_PARTS)
    digits = (parts["sign"] + parts["digits"]).fillna(signed)
    units = (parts["before"] + parts["after"]).fillna("").astype(object)
    # "1 month" and "2 months" have one unit; "5 ms" and "5 m" do not.
    singular = units.str.strip(" .").str.replace(r"(?<=\w\w)s$", "", regex=True)
    return digits.astype(object), singular.str.lower()


def _read_with(mark: str, digits: pd.Series) -> pd.Series:
    """The numbers of those texts that are well formed with this decimal mark."""
    group = _THOUSANDS_MARK[mark]
    pattern = _DIGITS.replace("MARK", mark).replace("GROUP", group)
    well_formed = digits[digits.str.fullmatch(pattern, flags=re.IGNORECASE)]
    ungrouped = well_formed.str.replace(f"[{group} ']", "", regex=True)
    return _converted(ungrouped.str.replace(mark, ".", regex=False))


def _mostly_numbers(numbers: pd.Series, counts: pd.Series) -> bool:
    if 2 * counts[numbers.index].sum() >= counts.sum():
        return True
    return len(numbers) >= max(_MIN_DISTINCT_NUMBERS, _MIN_DISTINCT_SHARE * len(counts))


def _are_labels_with_digits(units: pd.Series, counts: pd.Series) -> bool:
    """Such as "1st" and "2nd", "2 bedrooms" and "studio", or postcodes."""
    words = units[units.str.contains(r"[^\W\d]")].nunique()
    return words > _MAX_UNITS or (words > 0 and looks_discrete(len(counts), counts.sum()))


def _check_no_stray(numbers: pd.Series, texts: pd.Series) -> None:
    strays = texts.drop(numbers.index)
    if len(strays):
        problem = "is not a number, or not written as the rest of the column is."
        raise CellError(strays.iloc[0], problem, "Correct it, or name it with --missing to count it as missing.")


def _check_one_unit(numbers: pd.Series, units: pd.Series) -> None:
    examples = units[numbers != 0].drop_duplicates().index  # Zero is often written without its unit.
    if len(examples) > 1:
        raise CellError(examples[0], f"and {examples[1]!r} are in different units.")


def _check_one_reading(complete: list[pd.Series], spelling: Spelling) -> None:
    """Refuse a column that reads with either decimal mark, such as 1,234 beside 987."""
    if len(complete) < 2:
        return
    with_point, with_comma = complete
    differing = with_point.index[with_point != with_comma]
    # If every value differs, the two readings differ by a factor, which changes no result.
    if len(differing) in (0, (with_point != 0).sum()):
        return
    if not spelling.point_is_usual or differing.str.contains(",").any():
        raise CellError(differing[0], "may hold a decimal mark or a thousands mark.", "Say which with --decimal.")


# Dates and times

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th)?"
_YEAR = r"(\d{4}|\d\d)"
_THEN_A_TIME = r"(([T ]|, | at )\d.*)?"
_EITHER_WAY_ROUND = rf"(?P<first>\d\d?)[-/.] ?(?P<second>\d\d?)[-/.] ?{_YEAR}{_THEN_A_TIME}"
_DAY_AND_MONTH = rf"([a-z]+,? )?({_DAY}[-/. ]*{_MONTH}[-/, ]*|{_MONTH}[-/ ]{_DAY}[-/, ]+)"
_DATE_FORMS = (
    _EITHER_WAY_ROUND,
    rf"\d{{4}}[-/.](\d\d?|{_MONTH})[-/.]\d\d?{_THEN_A_TIME}",
    rf"{_DAY_AND_MONTH}{_YEAR}{_THEN_A_TIME}",
    rf"{_MONTH}[-, ]+\d{{4}}",
)
_DATE = "|".join(_DATE_FORMS)
_SHORT_YEAR = rf"^(?P<date>(\d\d?[-/.] ?){{2}}|{_DAY_AND_MONTH})(?P<year>\d\d)(?P<time>{_THEN_A_TIME})$"
_YEAR_AND_MONTH = r"\d{4}[-/](0[1-9]|1[0-2])"
_TWELVE_HOUR_CLOCK = r"\d\d?(:\d\d){0,2} ?[ap]\.?m\.?"
_DURATION = r"(-?\d+ days?,? \+?)?-?\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?"
_MONTHS_A_YEAR = 12
_REMEDY = "Correct it, or name it with --missing."


def _as_times(counts: pd.Series, spelling: Spelling) -> pd.Series | None:
    """The moment or the duration that each text stands for, or None unless most cells look like one.

    A clock time is the duration since midnight.

    Args:
        counts: How often each distinct text occurs, indexed by the text.

    Raises:
        CellError: A stray cell is no time, or day and month could swap.
    """
    texts = counts.index.to_series().astype(object).str.replace(r"\s+", " ", regex=True)
    if texts.str.fullmatch(_YEAR_AND_MONTH).all():  # All, since seasons such as 2011-12 and 2012-13 are labels.
        return _dates(texts, spelling)
    for pattern, parse in ((_DATE, _dates), (_TWELVE_HOUR_CLOCK, _clock_times), (_DURATION, _durations)):
        fits = texts.str.fullmatch(pattern, flags=re.IGNORECASE)
        if 2 * counts[fits].sum() > counts.sum():
            times = parse(texts[fits], spelling).reindex(texts.index)
            if times.hasnans:
                raise CellError(times.index[times.isna()][0], "is not a date or a time as the others are.", _REMEDY)
            return times
    return None


def _dates(texts: pd.Series, spelling: Spelling) -> pd.Series:
    texts = _with_centuries(texts)
    fields = texts.str.extract(f"^{_EITHER_WAY_ROUND}$")[["first", "second"]].dropna().astype(int)
    # Only those get dayfirst, because pandas would apply it to 2024-02-01 too.
    clear = _moments(texts.drop(fields.index), dayfirst=False)
    if fields.empty:
        return clear
    swappable = _moments(texts[fields.index], _day_is_first(fields, spelling))
    return pd.concat([part for part in (clear, swappable) if len(part)])


def _with_centuries(texts: pd.Series) -> pd.Series:
    """Years of two digits written out. pandas would take the century from today's date, which changes.

    They get the centuries that bring the column's years closest together, with the latest between 1969 and 2068 as in
    POSIX. So 55, 99 and 03 are 1955, 1999 and 2003.
    """
    parts = texts.str.extract(_SHORT_YEAR, flags=re.IGNORECASE).dropna(subset="year")
    if parts.empty:
        return texts
    years = parts["year"].astype(int)
    distinct = np.unique(years)
    latest = distinct[np.diff(distinct, append=distinct[0] + 100).argmax()]
    last_year = 1969 + (latest - 69) % 100
    full_years = last_year - (latest - years) % 100
    written_out = parts["date"] + full_years.astype(str) + parts["time"]
    return written_out.reindex(texts.index).fillna(texts).astype(object)


def _day_is_first(fields: pd.DataFrame, spelling: Spelling) -> bool:
    """A first or second field above 12 settles the order for the whole column."""
    must_be_day = fields > _MONTHS_A_YEAR
    dayfirst = spelling.dayfirst
    if dayfirst is None:
        if not must_be_day.any(axis=None):
            problem = "is a date in a form that can have day and month either way round."
            raise DateOrderError(fields.index[0], problem, "Say which with --dayfirst or --monthfirst (dayfirst=).")
        dayfirst = bool(must_be_day["first"].sum() >= must_be_day["second"].sum())
    order, month = ("day", "second") if dayfirst else ("month", "first")
    contrary = fields.index[must_be_day[month]]
    if len(contrary):
        raise DateOrderError(contrary[0], f"is not a date with the {order} first, as the column is read.", _REMEDY)
    return dayfirst


def _moments(texts: pd.Series, dayfirst: bool) -> pd.Series:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of a cell that it cannot parse, which is reported by name.
        return pd.to_datetime(texts, format="mixed", dayfirst=dayfirst, utc=True, errors="coerce")


def _clock_times(texts: pd.Series, spelling: Spelling) -> pd.Series:
    moments = _moments("2000-01-01 " + texts, dayfirst=False)
    return moments - moments.dt.normalize()


def _durations(texts: pd.Series, spelling: Spelling) -> pd.Series:
    with_seconds = texts.where(texts.str.count(":") == 2, texts + ":00")
    return pd.to_timedelta(with_seconds, errors="coerce")


# Labels

# Fewer labels than this are no identifier, however short the table is.
_MIN_IDENTIFIERS = 11
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


def label_notes(name: str, labels: pd.Series, declared: bool) -> tuple[str, ...]:
    """Warnings about the labels of the column ``name``. If they were ``declared``, numbers are no surprise."""
    counts = as_strings(labels).value_counts(sort=False)
    notes = [_identifier(name, counts), _twins(name, counts.index), _subtotals(name, counts.index)]
    if not declared:
        notes.append(_numbers_among_words(name, counts.index))
    return tuple(note for note in notes if note)


def is_identifier(levels: int, rows: int) -> bool:
    """Whether most rows have a label of their own."""
    return levels >= _MIN_IDENTIFIERS and 2 * levels > rows


def _identifier(name: str, counts: pd.Series) -> str | None:
    if not is_identifier(len(counts), counts.sum()):
        return None
    return (
        f"{name} looks like an identifier: it has {len(counts):,} distinct labels in {counts.sum():,} rows. "
        "A label that seldom repeats seems to predict anything, so leave the column out."
    )


def _twins(name: str, labels: pd.Index) -> str | None:
    first_spelling: dict[str, str] = {}
    for label in labels:
        twin = first_spelling.setdefault(_bare(label), label)
        if twin != label:
            return f"In {name}, {twin!r} and {label!r} are taken as different labels."
    return None


def _bare(label: str) -> str:
    """A label without its letter case, width, kinds of space, quote and dash, invisible marks and final stop."""
    normal = unicodedata.normalize("NFKC", label).casefold().translate(_TYPOGRAPHY)
    spaced = " ".join(normal.split())
    return "".join(filter(str.isprintable, spaced)).rstrip(".。")


def _subtotals(name: str, labels: pd.Index) -> str | None:
    totals = labels[labels.str.lower().isin(["total", "totals"])]
    if not len(totals):
        return None
    return f"In {name}, {totals[0]!r} is taken as a label. If its rows are totals of others, leave them out."


def _numbers_among_words(name: str, labels: pd.Index) -> str | None:
    numbers = labels[pd.to_numeric(labels, errors="coerce").notna()]
    if not len(numbers):
        return None
    return f"{name} is mostly words, so its numbers, such as {numbers[0]!r}, are taken as labels too."
