"""Text as dates or clock times. pandas parses them; the patterns here only say which columns to give it."""

import re
import warnings

import pandas as pd

from depbench.core.parsing.spelling import CellError, DateOrderError, Spelling

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th)?"
_YEAR = r"(\d{4}|\d\d)"
_THEN_A_TIME = r"(([T ]|, | at )\d.*)?"
_EITHER_WAY_ROUND = rf"(?P<first>\d\d?)[-/.] ?(?P<second>\d\d?)[-/.] ?{_YEAR}{_THEN_A_TIME}"
_DATE_FORMS = (
    _EITHER_WAY_ROUND,
    rf"\d{{4}}[-/.](\d\d?|{_MONTH})[-/.]\d\d?{_THEN_A_TIME}",
    rf"([a-z]+,? )?({_DAY}[-/. ]*{_MONTH}[-/, ]*|{_MONTH}[-/ ]{_DAY}[-/, ]+){_YEAR}{_THEN_A_TIME}",
    rf"{_MONTH}[-, ]+\d{{4}}",
)
_DATE = "|".join(_DATE_FORMS)
_YEAR_AND_MONTH = r"\d{4}[-/](0[1-9]|1[0-2])"
_TWELVE_HOUR_CLOCK = r"\d\d?(:\d\d){0,2} ?[ap]\.?m\.?"
_DURATION = r"(-?\d+ days?,? \+?)?-?\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?"
_MONTHS_A_YEAR = 12
_REMEDY = "Correct it, or name it with --missing."


def as_times(counts: pd.Series, spelling: Spelling) -> pd.Series | None:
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
    fields = texts.str.extract(f"^{_EITHER_WAY_ROUND}$")[["first", "second"]].dropna().astype(int)
    # Only those get dayfirst, because pandas would apply it to 2024-02-01 too.
    clear = _moments(texts.drop(fields.index), dayfirst=False)
    if fields.empty:
        return clear
    swappable = _moments(texts[fields.index], _day_is_first(fields, spelling))
    return pd.concat([part for part in (clear, swappable) if len(part)])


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
