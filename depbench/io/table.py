"""What every kind of file opens as."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from depbench.core.errors import InputError

MAX_BYTES = 2 * 10**9
MAX_CELLS = 2 * 10**8


@dataclass(frozen=True)
class Table:
    """Named columns, which a binary file reads only when they are asked for.

    Attributes:
        load: From column positions to their cells, indexed by the ``unit`` ("line" or "row") that a user would see.
        point_is_usual: False where a point in a number is as likely to group thousands, as beside semicolons.
    """

    names: Sequence[str]
    load: Callable[[Sequence[int]], list[pd.Series]]
    unit: str = "row"
    notes: Sequence[str] = ()
    point_is_usual: bool = True

    @classmethod
    def of(cls, frame: pd.DataFrame, unit: str = "row", notes: Sequence[str] = ()) -> "Table":
        def load(positions: Sequence[int]) -> list[pd.Series]:
            return [frame.iloc[:, position] for position in positions]

        return cls([str(name) or str(place) for place, name in enumerate(frame.columns)], load, unit, notes)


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
