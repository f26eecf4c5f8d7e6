"""``depbench.load``: a result folder as one table."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from depbench.core.errors import DepbenchWarning
from depbench.harness.store import Record, Store
from depbench.reports.frames import machines
from depbench.reports.published import baselines_for

_LEADING = ("kind", "task", "method", "seed", "status")
_TRAILING = ("note", "suite", "device", "machine", "commit")

# Where two groups use one name, the earlier group here has the bare name. Any other group comes after these.
_PRECEDENCE = ("metrics", "labels", "params", "parameters", "options")
_RESULT_GROUPS = ("labels", "metrics")

# A value's group and its name there, as in ("options", "bandwidth").
_Field = tuple[str, str]


def load(folder: str | os.PathLike[str], published: bool = False) -> pd.DataFrame:
    """The cells that a result folder's report covers, one row each.

    Args:
        folder: What ``depbench.run``, ``depbench run`` or ``depbench merge`` wrote, in any release. It is only read.
        published: Add the stored baselines: the published cells of the same tasks, sizes and seeds, from the methods
            that the folder lacks. A last column, ``published``, marks them. The ``smoke`` preset has none.

    Returns:
        A frame with the columns ``kind``, ``task``, ``method``, ``seed`` and ``status``; one for each parameter,
        option, label and metric, empty where a cell has none; and ``note``, ``suite``, ``device``, ``machine`` and
        ``commit``. Where a name is used twice, a metric keeps it before a parameter, and that before an option. The
        other gets its group in front, as in ``options.cosine``.

    Raises:
        InputError: The folder holds no results, or they are in a newer format.

    Warns:
        DepbenchWarning: Some cells have no row, because they have not been run or their records are damaged.

    Example:
        >>> import tempfile, depbench
        >>> with tempfile.TemporaryDirectory() as out:
        ...     folder = depbench.run("tasks", "smoke", estimators="hsic", tasks="cross-0.9", out=out, quiet=True)
        ...     cells = depbench.load(folder)
        >>> cells[["kind", "method", "size", "bandwidth", "measure"]].values.tolist()
        [['accuracy', 'hsic', 200, 1.0, 'hsic']]
    """
    store = Store(Path(folder))
    run = store.load()
    if store.damaged():
        warnings.warn(f"There are {damage(store.folder, store.damaged())}", DepbenchWarning, stacklevel=2)
    elif run.missing or run.stale:
        message = f"{run.missing + run.stale} cells of {folder} have not been run yet or are stale, and have no row."
        warnings.warn(message, DepbenchWarning, stacklevel=2)
    if not published:
        return cell_table(run.records)
    table = cell_table([*run.records, *baselines_for(run)])
    return table.assign(published=table.index >= len(run.records))


def damage(folder: Path, places: Sequence[str], shown: int = 5) -> str:
    """The end of a warning about damaged records. A few of their places show whether they are in one file."""
    return (
        f"damaged records in {folder}: {len(places)} ({', '.join(places[:shown])}). "
        "The rest are whole. `depbench run` moves damaged ones to damaged.txt, and runs their cells again."
    )


def cell_table(records: Sequence[Record]) -> pd.DataFrame:
    """The table that ``load`` describes."""
    values = [_values(record) for record in records]
    fields: dict[_Field, None] = {}
    for own in values:
        fields.update(dict.fromkeys(own))
    names = _column_names(list(fields))
    rows = []
    for record, own, machine in zip(records, values, machines(records), strict=True):
        facts = record | {"note": " ".join(record["notes"]), "machine": machine}
        row = {name: facts.get(name) for name in (*_LEADING, *_TRAILING)}
        rows.append(row | {names[field]: value for field, value in own.items()})
    settings_first = sorted(fields, key=lambda field: field[0] in _RESULT_GROUPS)
    return pd.DataFrame(rows, columns=[*_LEADING, *(names[field] for field in settings_first), *_TRAILING])


def _values(record: Record) -> dict[_Field, Any]:
    """A param that is a table, such as ``options``, is a group of its own."""
    groups: dict[str, Mapping[str, Any]] = {
        "params": {name: value for name, value in record["params"].items() if not isinstance(value, dict)},
        **{name: value for name, value in record["params"].items() if isinstance(value, dict)},
        "labels": record["labels"],
        "metrics": {name: float(value) for name, value in record["metrics"].items()},  # An infinity is stored as text.
    }
    values = {}
    for group, members in groups.items():
        for name, value in members.items():
            values[group, name] = value
    return values


def _column_names(fields: Sequence[_Field]) -> dict[_Field, str]:
    """A different name for each field, and its own wherever that is free."""
    taken = {*_LEADING, *_TRAILING, "published"}
    names = {}
    for group, name in sorted(fields, key=_precedence):
        column = name
        while column in taken:
            column = f"{group}.{column}"
        taken.add(column)
        names[group, name] = column
    return names


def _precedence(field: _Field) -> int:
    group = field[0]
    return _PRECEDENCE.index(group) if group in _PRECEDENCE else len(_PRECEDENCE)
