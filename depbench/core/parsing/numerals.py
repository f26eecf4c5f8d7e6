"""Text as numbers: pandas converts the digits, once the unit and the thousands marks are off."""

import re
import unicodedata

import pandas as pd

from depbench.core.discreteness import looks_discrete
from depbench.core.parsing.spelling import CellError, Spelling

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
_LEAST_DISTINCT_NUMBERS = 5
_LEAST_DISTINCT_SHARE = 0.2
# Nobody mixes more units than this in one column, so more kinds of word after a number make it a code.
_MOST_UNITS = 5


def as_plain_numbers(texts: pd.Series, spelling: Spelling) -> pd.Series | None:
    """The commonest column, and the quickest to read: nothing but numbers as a program writes them. Else None."""
    if spelling.decimal == "," or (spelling.decimal is None and not spelling.point_is_usual):
        return None
    try:
        numbers = texts.astype("double[pyarrow]").astype(float)
    except ValueError:
        return None
    return _converted(texts) if (numbers % 1 == 0).all() else numbers


def as_numbers(counts: pd.Series, spelling: Spelling) -> pd.Series | None:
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
    return len(numbers) >= max(_LEAST_DISTINCT_NUMBERS, _LEAST_DISTINCT_SHARE * len(counts))


def _are_labels_with_digits(units: pd.Series, counts: pd.Series) -> bool:
    """Such as "1st" and "2nd", "2 bedrooms" and "studio", or postcodes."""
    words = units[units.str.contains(r"[^\W\d]")].nunique()
    return words > _MOST_UNITS or (words > 0 and looks_discrete(len(counts), counts.sum()))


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
