"""What every file and frame opens as: a ``Table`` of named columns, which are found by name, position or pattern.

A column of vectors becomes one column for each component, ``emb[0]``, ``emb[1]`` and so on. Its name stands for them
all, and it keeps its one position.

Example:
    >>> import pandas as pd
    >>> table = Table.of(pd.DataFrame({"emb": [[0.1, 0.2], [0.3, 0.4]], "site": ["a", "b"]}))
    >>> table.names, table.find("emb"), table.find(1)
    (['emb[0]', 'emb[1]', 'site'], [0, 1], [2])
"""

import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from depbench.core.containers import plain_series
from depbench.core.errors import InputError
from depbench.core.options import check_flag
from depbench.core.text import Spelling
from depbench.core.vectors import holds_vectors, is_missing_cell, stack_vectors

MAX_BYTES = 2 * 10**9
MAX_CELLS = 2 * 10**8
# So many of a column's first cells are read to learn the length of its vectors.
HEAD_ROWS = 1000

KEEP_ALL_ROWS = "To keep every row, pass --all-rows (all_rows=True)."

# What pandas calls a row index without a name: on reading it back from CSV, and in Parquet or Feather.
_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__")


@dataclass(frozen=True)
class Reading:
    """The file options of ``measure``, ``audit`` and ``screen``. None leaves one to be worked out."""

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    missing: Any = None
    keep: Any = None
    dayfirst: bool | None = None
    encoding: str | None = None
    all_rows: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be . or , and not {self.decimal!r}.")
        if self.dayfirst is not None:
            check_flag("dayfirst", self.dayfirst)
        check_flag("all_rows", self.all_rows)

    def spelling(self, point_is_usual: bool) -> Spelling:
        return Spelling(self.decimal, self.dayfirst, as_words(self.missing), as_words(self.keep), point_is_usual)


def as_words(option: Any) -> tuple[str, ...]:
    """An option that is None, one word or number, or a list or an array of them."""
    if option is None:
        return ()
    if hasattr(option, "tolist"):
        option = option.tolist()
    if pd.api.types.is_list_like(option):
        return tuple(map(str, option))
    return (str(option),)


@dataclass(frozen=True)
class Source:
    """One column, which is read only when it is asked for.

    Attributes:
        label: Its name, of whatever type the data has it.
        read: Gives its cells, or raises an ``InputError`` if they cannot be used.
        position: What the user counts it as, from 0. None for a column that came from elsewhere.
        vector: The name of the matrix or the column of vectors that it is a component of.
        is_index: It is the unnamed row index that pandas writes.
        stored: Gives the whole stored column untouched, where ``read`` gives a part of it, converts it or raises.
    """

    label: Any
    read: Callable[[], pd.Series]
    position: int | None = None
    vector: str | None = None
    is_index: bool = False
    stored: Callable[[], pd.Series] | None = None


@dataclass(frozen=True)
class Table:
    """Named columns on the same rows. A column's *place* is where it stands in ``columns``.

    Attributes:
        index: The rows, numbered by the ``unit`` ("line" or "row") that a user would see.
        is_text: Every cell is text, as in a CSV file or a workbook. Such a table may lack a header.
        separator: What stands between the cells of delimited text.
        all_rows: The user has said that no row is to be left out as a totals row.
        supplied: For each role that was given as values or as a file of its own, the places of its columns.
    """

    columns: Sequence[Source]
    index: pd.Index
    unit: str = "row"
    notes: Sequence[str] = ()
    is_text: bool = False
    has_header: bool = True
    separator: str = ","
    all_rows: bool = False
    supplied: Mapping[str, Sequence[int]] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pd.DataFrame, unit: str = "row", notes: Sequence[str] = ()) -> "Table":
        columns = []
        is_leading_blank = True
        for position, (label, cells) in enumerate(frame.items()):
            is_blank = isinstance(label, str) and not label
            is_leading_blank &= is_blank
            name = f"Unnamed: {position}" if is_blank else label
            source = Source(name, partial(pd.Series, cells, copy=False), position, is_index=is_leading_blank)
            columns += sources_of(source, cells, unit)
        return cls(columns, frame.index, unit, notes)

    @property
    def point_is_usual(self) -> bool:
        """False where a point in a number is as likely to group thousands, as beside semicolons."""
        return self.separator != ";"

    @cached_property
    def names(self) -> list[str]:
        return [str(column.label) for column in self.columns]

    @property
    def labels(self) -> list[Any]:
        """The names as the data has them, for the index of a result."""
        return [column.label for column in self.columns]

    @cached_property
    def vectors(self) -> dict[str, list[int]]:
        """The places of the components of each matrix or column of vectors."""
        places: dict[str, list[int]] = {}
        for place, column in enumerate(self.columns):
            if column.vector is not None:
                places.setdefault(column.vector, []).append(place)
        return places

    @cached_property
    def redundant(self) -> dict[int, str]:
        """The columns that "all columns" leaves out, each with the reason as a sentence."""
        reasons = {}
        first_place: dict[str, int] = {}
        for place, name in enumerate(self.names):
            first = first_place.setdefault(folded(name), place)
            if self.columns[place].is_index:
                reasons[place] = f"{name!r} is left out: it is the row index that pandas writes."
            elif first != place and self._are_equal(first, place):
                reasons[place] = f"{name!r} comes twice with the same values, and is used once."
        return reasons

    def _are_equal(self, first: int, second: int) -> bool:
        try:
            return self.columns[first].read().equals(self.columns[second].read())
        except InputError:  # Columns that are not chosen may hold anything.
            return False

    def load(self, places: Sequence[int]) -> list[pd.Series]:
        """The cells of these columns."""
        check_size("The table", len(self.index) * len(places), MAX_CELLS, "chosen cells")
        loaded = [self.columns[place].read() for place in places]
        lengths = {len(cells): self.names[place] for place, cells in zip(places, loaded, strict=True)}
        if len(lengths) > 1:
            sizes = ", ".join(f"{name} has {length}" for length, name in lengths.items())
            raise InputError(f"The columns need the same number of rows, but {sizes}.")
        return loaded

    def find(self, tokens: Any) -> list[int]:
        """The places of the columns that one token or a list of them stands for, each once."""
        return self._finder.find(as_words(tokens))

    @cached_property
    def _finder(self) -> "Names":
        return Names(self.names, [column.position for column in self.columns], self.redundant)


def sources_of(stored: Source, cells: pd.Series, unit: str = "row") -> list[Source]:
    """A stored column as it is, or its components if it holds vectors. ``cells`` are all of its cells, or the first."""
    if not holds_vectors(cells):
        return [replace(stored, is_index=True) if _INDEX_NAME.fullmatch(str(stored.label)) else stored]
    name = f"Column {str(stored.label)!r}"
    try:
        width = stack_vectors(name, _first_vectors(cells), unit).shape[1]
    except InputError as error:
        return [replace(stored, read=unusable(error), stored=stored.read)]

    @cache
    def matrix() -> pd.DataFrame:
        column = plain_series(stored.read())
        check_size(name, len(column) * width, MAX_CELLS, "cells")
        return pd.DataFrame(np.asfortranarray(stack_vectors(name, column, unit)), column.index, copy=False)

    def component(place: int) -> pd.Series:
        return matrix()[place]

    vector = str(stored.label)
    whole = replace(stored, vector=vector, is_index=False, stored=stored.read)
    return [replace(whole, label=f"{vector}[{place}]", read=partial(component, place)) for place in range(width)]


def _first_vectors(cells: pd.Series, count: int = 20) -> pd.Series:
    """Enough cells to find ragged lists, such as those of token numbers, without parsing an unchosen column."""
    is_present = ~np.fromiter(map(is_missing_cell, cells), bool, len(cells))
    return plain_series(cells[is_present].head(count))


def unusable(error: InputError) -> Callable[[], pd.Series]:
    """How to read a column that cannot be used: that is an error only once it is chosen."""

    def read() -> pd.Series:
        raise error

    return read


def check_size(what: object, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise InputError(f"{what}: {size:,} {unit} are over the limit of {limit:,}. Save fewer rows or columns.")


@contextmanager
def reading_as(kind: str, path: Path) -> Iterator[None]:
    """Turn whatever a library raises for a damaged file into an ``InputError``."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # Of styles and extensions that do not matter here.
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot read {path} as {kind}. It may be truncated or damaged: {error}") from error


# Finding columns


def folded(name: object) -> str:
    """A name without its letter case, and with spaces and underscores alike."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("_", " ").casefold().split())


def is_position(token: str) -> bool:
    return re.fullmatch(r"\d+|\d*:\d*", token.strip()) is not None


class Names:
    """Finds columns by their names.

    Args:
        positions: What the user counts each column as, if not its place. Slices and patterns pass over those with None.
        redundant: The places that only a name of their own or a single position finds.
    """

    def __init__(
        self, names: Sequence[str], positions: Sequence[int | None] | None = None, redundant: Collection[int] = ()
    ) -> None:
        self._names = names
        self._keys = [folded(name) for name in names]
        counted = enumerate(range(len(names)) if positions is None else positions)
        self._positions = {place: position for place, position in counted if position is not None}
        self._redundant = redundant

    def find(self, tokens: Sequence[str]) -> list[int]:
        """The places of the columns that the tokens stand for, each once."""
        found = []
        for token in tokens:
            found += self._find_one(token)
        return list(dict.fromkeys(found))

    def _find_one(self, token: str) -> list[int]:
        """A token is a name, a vector's name, a position or a slice from 0, a list with commas, or a pattern."""
        key = folded(token)
        found = self._named(token) or self._matching(f"{key}[*]")
        if found:
            return found
        if is_position(token):
            return self._at(key)
        if "," in token:
            return self.find([part.strip() for part in token.split(",") if part.strip()])
        if "*" in token:
            found = [place for place in self._matching(key) if place in self._positions]
        if not found:
            raise self._unknown(token)
        return found

    def _named(self, token: str) -> list[int]:
        places = _places(self._names, token) or _places(self._keys, folded(token))
        differing = [place for place in places[1:] if place not in self._redundant]
        if differing:
            positions = [self._positions.get(place) for place in places]
            raise InputError(
                f"The columns at positions {positions} are all named {token!r}, and their values differ. Give the "
                "position of the one that you mean."
            )
        return places[:1]

    def _matching(self, pattern: str) -> list[int]:
        literal_brackets = pattern.replace("[", "[[]")
        places = [place for place, key in enumerate(self._keys) if fnmatchcase(key, literal_brackets)]
        return [place for place in places if place not in self._redundant]

    def _at(self, token: str) -> list[int]:
        count = max(self._positions.values(), default=-1) + 1
        start, colon, stop = token.partition(":")
        first = int(start or 0)
        end = int(stop or count) if colon else first + 1
        if not first < end <= count:
            raise InputError(f"There is no column {token}: positions run from 0 to {count - 1}.")
        places = [place for place, position in self._positions.items() if first <= position < end]
        return [place for place in places if not (colon and place in self._redundant)]

    def _unknown(self, token: str, max_listed: int = 30) -> InputError:
        near = get_close_matches(folded(token), self._keys, n=3, cutoff=0.5)
        suggestions = [repr(self._names[self._keys.index(key)]) for key in near]
        hint = f" Did you mean {' or '.join(suggestions)}?" if near else ""
        shown = list(dict.fromkeys(re.sub(r"\[\d+\]$", "", name) for name in self._names))  # A vector's name, once.
        listed = ", ".join(map(repr, shown[:max_listed]))
        if len(shown) > max_listed:
            listed += f" and {len(shown) - max_listed} more"
        return InputError(f"There is no column {token!r}.{hint} The columns are: {listed}.")


def _places(names: Sequence[str], wanted: str) -> list[int]:
    return [place for place, name in enumerate(names) if name == wanted]
