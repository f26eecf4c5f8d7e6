"""Many tests about the columns of one table, as causal discovery and stepwise feature selection ask for.

A search asks about the same columns and conditioning sets again and again. Nearly all of a test's time goes into
regressing x and y on z, and each is regressed without a look at the other. So ``TableTests`` reads each column once,
fits each variable on each conditioning set once, and is left with a few matrix products for each pair.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from depbench.core.columns import Column, take_rows
from depbench.core.containers import as_frame
from depbench.core.errors import InputError, unknown_name
from depbench.core.inputs import choose_device, read_variables, samples_from
from depbench.core.options import check_count, check_flag
from depbench.core.randomness import Random
from depbench.core.results import TestResult
from depbench.estimators.auto.test import auto_test
from depbench.estimators.testing.cache import DEFAULT_MAX_BYTES, Cache


@dataclass(frozen=True)
class _Read:
    """One column of the table as numbers. A column of vectors gives several."""

    columns: list[Column]
    notes: list[str]


class TableTests:
    """The ``auto`` test on any columns of one table, with the work that tests share done once.

    An answer is that of ``independence_test("auto", ...)`` on those columns, in the table's order. It does not depend
    on what was asked before, on the order of the columns in a question, or on which variable is x. The one
    check that it spares is whether the gaps that ``dropna`` leaves out are informative, as that takes more tests.

    Args:
        table: A data frame, whose columns go by their labels, or an array, whose columns go by their numbers.
        discrete: True or False for all columns, a list of the only discrete ones, or a dict that decides it for some.
            The others are judged by their types and values.
        groups: Each row's subject or other group, as for ``independence_test``.
        serial: Whether the rows are a time series in order.
        dropna: Whether each test leaves out the rows in which one of its own columns is missing.
        stop_early: Whether a plain dependence is answered without the whole test, as suits a search that only compares
            p-values with a level. Its p-value is then rough but below 1e-13, and ``details["stopped_early"]`` is true.
        seed: Every test starts from it.
        device: Where to compute.
        max_bytes: The most that the fits may take. Beyond it, the least recently used are dropped.

    Raises:
        InputError: The table or the options cannot be used.

    Example:
        >>> import numpy as np, pandas as pd
        >>> cause, first, second = np.random.default_rng(0).normal(size=(3, 500))
        >>> tests = TableTests(pd.DataFrame({"cause": cause, "a": cause + first, "b": cause**2 + second}))
        >>> tests.test("a", "b").pvalue < 1e-6, tests.test("a", "b", ["cause"]).pvalue > 0.05
        (True, True)
    """

    def __init__(
        self,
        table: Any,
        *,
        discrete: bool | Sequence[Hashable] | Mapping[Any, bool] | None = None,
        groups: Any = None,
        serial: bool = False,
        dropna: bool = False,
        stop_early: bool = False,
        seed: int | None = 0,
        device: str | torch.device | None = None,
        max_bytes: int = DEFAULT_MAX_BYTES,
    ) -> None:
        check_flag("serial", serial)
        check_flag("dropna", dropna)
        check_flag("stop_early", stop_early)
        check_count("max_bytes", max_bytes, least=0)
        self._frame = as_frame("the table", table).copy()
        if self._frame.columns.has_duplicates:
            repeated = self._frame.columns[self._frame.columns.duplicated()][0]
            raise InputError(f"The table has several columns named {repeated!r}.")
        self._places = {label: place for place, label in enumerate(self._frame.columns)}
        self._declared = self._declarations(discrete)
        self._groups = [] if groups is None else _group_columns(table, len(self._frame), groups)
        self._serial = serial
        self._dropna = dropna
        self._stop_early = stop_early
        self._seed = Random(None).seed() if seed is None else seed
        self._device = choose_device(device, table)
        self._read: dict[Hashable, _Read] = {}
        self._cache = Cache(max_bytes)

    @property
    def cached_bytes(self) -> int:
        """What the fits take now."""
        return self._cache.size

    def test(self, x: Any, y: Any, z: Any = (), *, rows: Any = None) -> TestResult:
        """Test whether x and y are independent given z.

        Args:
            x: A column's label, or a list of them.
            y: Likewise.
            z: Likewise. It may be empty.
            rows: The rows to use, as a mask or as their positions. By default, all.
        """
        chosen = {"x": self._chosen(x), "y": self._chosen(y), "z": self._chosen(z)}
        for name in "xy":
            if not chosen[name]:
                raise InputError(f"{name} names no column.")
        variables = {name: [part for each in reads for part in each.columns] for name, reads in chosen.items() if reads}
        if self._groups:
            variables["groups"] = self._groups
        if rows is not None:
            used = _positions(rows, len(self._frame))
            variables = {name: take_rows(columns, used) for name, columns in variables.items()}
        notes = [note for reads in chosen.values() for each in reads for note in each.notes]
        data = samples_from(variables, notes, dropna=self._dropna, device=self._device)
        random = Random(self._seed, self._device)
        return auto_test(
            data, random, groups=data.groups, serial=self._serial, cache=self._cache, stop_early=self._stop_early
        )

    def _place(self, label: Hashable) -> int:
        if label not in self._places:
            raise unknown_name("column", label, map(str, self._places))
        return self._places[label]

    def _declarations(self, discrete: Any) -> dict[int, bool]:
        """By place, whether a column is discrete, where the caller decided it."""
        if discrete is None:
            return {}
        if isinstance(discrete, Mapping):
            for value in discrete.values():
                check_flag("Each value of discrete", value)
            return {self._place(label): bool(value) for label, value in discrete.items()}
        if isinstance(discrete, bool | np.bool_):
            return dict.fromkeys(self._places.values(), bool(discrete))
        if not isinstance(discrete, list | tuple) or any(isinstance(label, bool | np.bool_) for label in discrete):
            raise InputError("discrete must be True, False, a list of columns, or a dict from columns to flags.")
        listed = {self._place(label) for label in discrete}
        return {place: place in listed for place in self._places.values()}

    def _chosen(self, variable: Any) -> list[_Read]:
        """A variable's columns, in the table's order."""
        is_label = isinstance(variable, tuple) and variable in self._frame.columns.to_list()
        labels = set(variable) if pd.api.types.is_list_like(variable) and not is_label else {variable}
        for label in labels - self._read.keys():
            self._read[label] = self._read_column(label)
        return [self._read[label] for label in sorted(labels, key=self._place)]

    def _read_column(self, label: Hashable) -> _Read:
        place = self._place(label)
        name = f"column {self._frame.columns.to_list()[place]!r}"
        cells = self._frame.iloc[:, place].to_frame(0)
        variables, notes = read_variables({name: cells}, discrete={name: self._declared.get(place)})
        return _Read(variables[name], notes)


def _group_columns(table: Any, rows: int, groups: Any) -> list[Column]:
    """Read beside a stand-in for the table, so that their lengths and indexes are compared."""
    stand_in = np.zeros(rows)
    if isinstance(table, pd.DataFrame):
        stand_in = pd.Series(stand_in, table.index)
    return read_variables({"the table": stand_in}, groups=groups)[0]["groups"]


def _positions(rows: Any, count: int) -> np.ndarray:
    """The distinct rows that a mask or a list of positions names, ascending."""
    given = np.asarray(rows)
    if given.dtype == bool and given.shape == (count,):
        given = np.flatnonzero(given)
    if given.size == 0:
        raise InputError("rows names no row.")
    if given.ndim != 1 or given.dtype.kind not in "iu" or ((given < 0) | (given >= count)).any():
        raise InputError(f"rows must be a mask of the table's {count} rows, or positions from 0 to {count - 1}.")
    return np.unique(given).astype(np.int64)
