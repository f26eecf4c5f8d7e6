"""What the two runners share: a cell's data and split, and the form of its record."""

import json
from functools import lru_cache

from depbench.core.options import load
from depbench.core.randomness import derive_seed
from depbench.downstream.data import tabular
from depbench.downstream.fairness.bins import with_bins
from depbench.downstream.fairness.splits import Split, make_split
from depbench.harness.cells import Cell, Outcome

# Loaded by name, so that a change to the readers of files makes only the records of a user's table stale.
TABLE_LOADER = "depbench.downstream.data.own_table:load_table"

_PLACES = 4  # Finer than any test set here can resolve. Further digits would be most of a result folder's size.
_TIME_DIGITS = 3
_KEPT_SPLITS = 200  # The most that one data set has.


def seed_of(cell: Cell) -> int:
    """The same for every method and setting on a split."""
    return derive_seed(cell.task, cell.seed)


def data_of(cell: Cell) -> tabular.Dataset:
    return _data(cell.task, _table_of(cell))


def split_of(cell: Cell, has_bins: bool) -> Split:
    return _split(cell.task, _table_of(cell), cell.seed, cell.params["validation"], has_bins)


def _table_of(cell: Cell) -> str:
    """The arguments of ``load_table`` as JSON, which a cache can take for a key."""
    if "table" not in cell.params:
        return json.dumps(None)
    options = {name: value for name, value in cell.params["table"].items() if name != "name"}
    return json.dumps(options | {"path": cell.files["table"]})


@lru_cache(maxsize=1)
def _data(task: str, table: str) -> tabular.Dataset:
    source = json.loads(table)
    return tabular.load(task) if source is None else load(TABLE_LOADER)(**source)


@lru_cache(maxsize=_KEPT_SPLITS)
def _split(task: str, table: str, number: int, validation_share: float, has_bins: bool) -> Split:
    if has_bins:
        return with_bins(_split(task, table, number, validation_share, False))
    return make_split(_data(task, table), task, number, validation_share)


def outcome(cell: Cell, metrics: dict[str, float], times: dict[str, float]) -> Outcome:
    rounded = {name: round(float(value), _PLACES) for name, value in metrics.items()}
    rounded |= {name: float(f"{value:.{_TIME_DIGITS}g}") for name, value in times.items()}
    data = data_of(cell)
    return Outcome(rounded, notes=data.notes if cell.seed == 0 else (), data=data.checksum)
