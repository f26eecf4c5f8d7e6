"""What every kind of file opens as, its size limits, and finding columns in it by name."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase

import pandas as pd

from depbench.core.errors import InputError

MAX_BYTES = 2 * 10**9
MAX_CELLS = 2 * 10**8
MAX_TEXT_CELLS = 5 * 10**7


@dataclass(frozen=True)
class Reading:
    """What the user says of how to read a file. None leaves it to be worked out."""

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    missing: Sequence[str] = ()


@dataclass(frozen=True)
class Source:
    """A table whose columns are read only when asked for.

    Attributes:
        load: From column positions to their cells, indexed by the ``unit`` ("line" or "row") that a user would see.
        point_is_usual: False where a point in a number is as likely to group thousands, as beside semicolons.
    """

    names: Sequence[str]
    load: Callable[[Sequence[int]], list[pd.Series]]
    unit: str = "row"
    notes: Sequence[str] = ()
    point_is_usual: bool = True


def check_size(what: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise InputError(f"{what}: {size:,} {unit} are over the limit of {limit:,}. Save fewer rows or columns.")


def folded(name: object) -> str:
    """A name without its letter case, and with spaces and underscores alike."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("_", " ").casefold().split())


def is_position(token: str) -> bool:
    return re.fullmatch(r"\d+|\d*:\d*", token.strip()) is not None


def find_columns(names: Sequence[str], token: str) -> list[int]:
    """The columns that one token stands for: a name, an array, a position or slice from 0, a pattern, or a list."""
    key, keys = folded(token), [folded(name) for name in names]
    found = [i for i, name in enumerate(names) if name == token] or [i for i, name in enumerate(keys) if name == key]
    if len(found) > 1:
        raise InputError(f"The columns at positions {found} are all named {token!r}. Give a position instead.")
    found = found or [i for i, name in enumerate(keys) if re.fullmatch(re.escape(key) + r"\[\d+\]", name)]
    if not found and is_position(token):
        start, is_slice, stop = key.partition(":")
        first, last = int(start or 0), int(stop or len(names)) if is_slice else int(start) + 1
        if not first < last <= len(names):
            raise InputError(f"There is no column {token}: positions run from 0 to {len(names) - 1}.")
        return list(range(first, last))
    if not found and "," in token:
        return [index for part in token.split(",") if part.strip() for index in find_columns(names, part.strip())]
    if not found and "*" in token:
        found = [i for i, name in enumerate(keys) if fnmatchcase(name, key.replace("[", "[[]"))]
    if not found:
        near = [repr(names[keys.index(match)]) for match in get_close_matches(key, keys, cutoff=0.5)]
        listed = ", ".join(map(repr, names[:30])) + (f" and {len(names) - 30} more" if len(names) > 30 else "")
        hint = f" Did you mean {' or '.join(near)}?" if near else ""
        raise InputError(f"There is no column {token!r}.{hint} The columns are: {listed}.")
    return found
