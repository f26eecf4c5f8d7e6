"""The one place where the data of an estimate, a test or an audit is checked.

``check_samples`` takes each variable through the same steps:

1. ``containers`` and ``vectors`` make a frame of plain columns from whatever holds it.
2. ``text`` and ``columns`` turn each column into numbers.
3. The rows are paired, and a totals row and (on request) incomplete rows are left out.
4. ``discreteness`` decides which columns are categorical, and ``fill_values`` looks for stand-ins such as -999.

``measure`` and ``screen`` take the first three steps in ``depbench.io``, and the last one here, in ``build_samples``.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api.types import infer_dtype
from torch import Tensor

from depbench.core.columns import Column, as_column, take_rows, totals_row
from depbench.core.containers import as_frame, check_indexes, plain_series
from depbench.core.devices import check_device
from depbench.core.discreteness import MIN_REPEATS, Kind, choose_kinds, looks_discrete
from depbench.core.errors import InputError, unknown_name
from depbench.core.fill_values import check_fill_values
from depbench.core.options import check_flag
from depbench.core.samples import Samples, Variable, joint_codes, level_count
from depbench.core.text import (
    CellError,
    DateOrderError,
    Spelling,
    as_strings,
    holds_text,
    is_categorical_text,
    label_notes,
    parse_cells,
)
from depbench.core.vectors import holds_vectors, stack_vectors

Variables = Mapping[str, Sequence[Column]]

# A table of counts has a row for each combination of x, y and a few other labels. A balanced design may have more.
_MAX_ROWS_A_COUNTED_CELL = 32


def choose_device(device: str | torch.device | None, *data: object) -> torch.device:
    """The device asked for, or else the one that the tensors are on."""
    if device is not None:
        return check_device(device)
    devices = {item.device for item in data if isinstance(item, torch.Tensor)}
    if len(devices) > 1:
        raise InputError(f"The tensors are on different devices ({sorted(map(str, devices))}). Pass device=.")
    return check_device(devices.pop() if devices else "cpu")


def check_samples(
    x: Any,
    y: Any,
    z: Any = None,
    groups: Any = None,
    *,
    discrete: Mapping[str, Any] | None = None,
    dropna: bool = False,
    device: str | torch.device = "cpu",
    dtype: torch.dtype = torch.float64,
) -> Samples:
    """Turn user data into ``Samples``, or raise an ``InputError``. The data is copied once, and never changed."""
    variables, notes = read_variables({"x": x, "y": y}, z, groups, discrete)
    return samples_from(variables, notes, dropna=dropna, device=device, dtype=dtype)


def read_variables(
    pair: Mapping[str, Any], z: Any = None, groups: Any = None, discrete: Mapping[str, Any] | None = None
) -> tuple[dict[str, list[Column]], list[str]]:
    """The columns of each variable on paired rows, missing cells included, and notes on how they were read.

    Args:
        pair: The two variables, under the names that errors and ``discrete`` know them by.
    """
    given = dict(pair)
    if z is not None:
        given["z"] = z
    declared = _check_discrete(discrete, given)
    if groups is not None:
        given["groups"] = groups
        declared["groups"] = True
    variables = {}
    notes: list[str] = []
    for name, data in given.items():
        variables[name], remarks = _read_variable(name, data, declared.get(name))
        notes += remarks
    _check_lengths(variables)
    check_indexes(given)
    return variables, notes


def samples_from(
    variables: Variables,
    notes: Sequence[str],
    *,
    dropna: bool = False,
    device: str | torch.device = "cpu",
    dtype: torch.dtype = torch.float64,
) -> Samples:
    """``Samples`` from what ``read_variables`` gave, without a totals row or, if ``dropna``, incomplete rows."""
    check_flag("dropna", dropna)
    keep, remarks = _usable_rows(variables, dropna)
    usable = {name: columns if keep.all() else take_rows(columns, keep) for name, columns in variables.items()}
    groups = group_codes(usable.pop("groups", []), device)
    samples, _ = build_samples(usable, [*remarks, *notes], device, dtype)
    return replace(samples, groups=groups)


def build_samples(
    variables: Variables, notes: Sequence[str], device: str | torch.device, dtype: torch.dtype
) -> tuple[Samples, dict[str, list[Kind]]]:
    """``Samples`` from two or three variables without missing cells, and how each column was taken."""
    kinds, remarks = choose_kinds(variables)
    rows = len(next(iter(variables.values()))[0].values)
    built = [build_variable(variables[name], kinds[name], rows, device, dtype) for name in variables]
    if len(built) == 2:
        built.append(build_variable([], [], rows, device, dtype))
    x, y, z = built
    doubts, fill_notes = check_fill_values(*variables.values())
    samples = Samples(x, y, z, doubts=tuple(doubts))
    return replace(samples, notes=(*notes, *remarks, *fill_notes, *_balance_notes(samples))), kinds


def build_variable(
    columns: Sequence[Column], kinds: Sequence[Kind], rows: int, device: str | torch.device, dtype: torch.dtype
) -> Variable:
    """One variable, written a column at a time into its final type, so that wide data is copied only once."""
    labels = []
    measured: list[Column] = []
    for column, kind in zip(columns, kinds, strict=True):
        if column.levels == 1:
            continue
        if kind is Kind.LABEL:
            labels.append(column)
        elif kind is Kind.INDICATORS:
            measured += _indicators(column)
        else:
            measured.append(column)
    codes = torch.empty((rows, len(labels)), dtype=torch.long, device="cpu")
    for place, column in enumerate(labels):
        codes.numpy()[:, place] = column.codes()
    continuous = _centred(measured, rows, dtype)
    discrete_values = _centred(labels, rows, dtype)
    names = tuple(column.name for column in [*measured, *labels])
    return Variable(continuous.to(device), codes.to(device), discrete_values.to(device), names)


def group_codes(columns: Sequence[Column], device: str | torch.device) -> Tensor | None:
    """One code for each combination of the columns, shape (n,). None without columns."""
    if not columns:
        return None
    codes = np.stack([column.codes() for column in columns], 1)
    return joint_codes(torch.from_numpy(codes)).to(device)


def _check_discrete(discrete: Mapping[str, Any] | None, given: Mapping[str, Any]) -> dict[str, Any]:
    if discrete is None:
        return {}
    if not isinstance(discrete, Mapping):
        raise InputError(f"discrete must be a dict such as {{'x': False, 'y': True}}, not {discrete!r}.")
    for name in discrete:
        if name not in given:
            raise unknown_name("variable in discrete=", name, given)
    return dict(discrete)


def _check_lengths(variables: Variables) -> None:
    lengths = {name: len(columns[0].values) for name, columns in variables.items()}
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise InputError(f"The variables need the same number of rows, but {sizes}.")


def _usable_rows(variables: Variables, dropna: bool) -> tuple[np.ndarray, list[str]]:
    """Which rows are neither a totals row nor incomplete, and a note on each kind that is left out."""
    x, y, *_ = variables.values()
    rows = len(x[0].values)
    keep = np.full(rows, True)
    notes = []
    totals = totals_row([*x, *y])
    if totals is not None:
        keep[totals] = False
        notes.append(f"Left out row {totals} (counting from 0) as a totals row: it is the sum of the others.")
    gaps = {name: keep & _any_missing(columns) for name, columns in variables.items()}
    incomplete = np.any(list(gaps.values()), axis=0)
    if not incomplete.any():
        return keep, notes
    if not dropna:
        counts = " and ".join(f"{gap.sum()} rows of {name}" for name, gap in gaps.items() if gap.any())
        raise InputError(f"Missing (NaN) or infinite values in {counts}. Pass dropna=True to drop those rows.")
    keep &= ~incomplete
    if not keep.any():
        raise InputError(f"All {rows} rows hold a missing (NaN) or infinite value.")
    return keep, [*notes, f"Dropped {incomplete.sum()} of {rows} rows with missing values."]


def _any_missing(columns: Sequence[Column]) -> np.ndarray:
    missing = columns[0].missing
    for column in columns[1:]:
        missing |= column.missing
    return missing


def _indicators(column: Column) -> Iterator[Column]:
    codes = column.codes()
    for level in range(1, column.levels):
        yield Column(column.name, codes == level)


def _centred(columns: Sequence[Column], rows: int, dtype: torch.dtype) -> Tensor:
    """(rows, columns) numbers less their median, which is subtracted in float64. Codes of text become NaN."""
    matrix = torch.empty((rows, len(columns)), dtype=dtype, device="cpu")
    limit = torch.finfo(dtype).max / 4  # So that differences stay finite.
    for place, column in enumerate(columns):
        values = column.values.astype(np.float64).clip(-limit, limit)
        # The median, because an outlier in the mean would round every other value away.
        median = np.partition(values, rows // 2)[rows // 2]
        matrix.numpy()[:, place] = values - median if column.has_units else np.nan
    return matrix


def _balance_notes(data: Samples) -> list[str]:
    """A table of counts that is read as one case a row has every combination of its labels equally often."""
    if data.has_constant_side or not (data.x.is_discrete and data.y.is_discrete):
        return []
    x = data.x.codes()
    y = data.y.codes()
    combinations = level_count(x) * level_count(y)
    repeats, remainder = divmod(len(data), combinations)
    if remainder or repeats > _MAX_ROWS_A_COUNTED_CELL:
        return []
    if (torch.bincount(x * level_count(y) + y, minlength=combinations) != repeats).any():
        return []
    return [
        "Every combination of the two variables occurs equally often, so they are independent by construction. If this "
        "is a table of counts, repeat each row by its count, as counts= does in measure."
    ]


def _read_variable(variable: str, data: Any, discrete: Any = None) -> tuple[list[Column], list[str]]:
    """The columns of one variable, and notes on how they were read.

    Args:
        discrete: True or False for all of its columns, or a list of the discrete ones. None leaves it open.
    """
    frame = as_frame(variable, data)
    if 0 in frame.shape:
        raise InputError(f"{variable} is empty: it has {frame.shape[0]} rows and {frame.shape[1]} columns.")
    declared = _declared(variable, list(frame.columns), discrete)
    columns = []
    notes: list[str] = []
    for (label, cells), is_discrete in zip(frame.items(), declared, strict=True):
        name = variable if label == 0 and frame.shape[1] == 1 else f"{label!r} of {variable}"
        values = plain_series(cells)
        if holds_vectors(values) and not is_discrete:
            matrix = stack_vectors(name, values)
            columns += [Column(f"{name}[{place}]", part, declared=is_discrete) for place, part in enumerate(matrix.T)]
            continue
        if holds_text(values):
            values, remarks = _read_text(name, values, is_discrete)
            notes += remarks
        elif is_categorical_text(values):
            notes += label_notes(name, values, declared=True)
        columns.append(as_column(name, values, is_discrete))
    return columns, notes


def _declared(variable: str, labels: list[Any], discrete: Any) -> list[bool | None]:
    """Per column: True or False where the caller decided whether it is discrete."""
    if discrete is None:
        return [None] * len(labels)
    if isinstance(discrete, bool | np.bool_):
        return [bool(discrete)] * len(labels)
    if not isinstance(discrete, list | tuple) or any(isinstance(item, bool) for item in discrete):
        raise InputError(f"discrete[{variable!r}] must be True, False or a list of column names or numbers.")
    if len(discrete) > max(len(labels), len(set(map(str, discrete)))):
        raise InputError(
            f"discrete[{variable!r}] takes the names of columns, but got {len(discrete):,} repeated values."
        )
    for label in discrete:
        if label not in labels:
            raise unknown_name(f"column of {variable}", label, map(str, labels))
    return [label in discrete for label in labels]


def _read_text(name: str, cells: pd.Series, declared: bool | None) -> tuple[pd.Series, tuple[str, ...]]:
    """Text as the numbers or times that it spells, or else as the labels that it is."""
    if declared:
        return cells, ()
    levels = as_strings(cells).nunique()
    is_few = declared is None and looks_discrete(levels, len(cells))
    is_repeated = declared is None and MIN_REPEATS * levels <= len(cells)
    try:
        parsed = parse_cells(name, cells, Spelling())
    except CellError as error:
        if is_few:
            return cells, ()
        fault = f"In the text of {name}, row {error.row_in(cells)}: {error}"
        if isinstance(error, DateOrderError):
            raise InputError(f"{fault} Convert it with pd.to_datetime(dayfirst=...).") from None
        if is_repeated:
            return cells, (f"{name} is text, and is taken as labels: {error}",)
        raise InputError(f"{fault} Correct it, or pass discrete= to take labels.") from None
    if holds_text(parsed.values):
        return cells, label_notes(name, cells, declared=False)
    if is_few:
        return cells, ()
    # Making strings of site numbers is a common way to say that they are labels.
    if is_repeated and infer_dtype(cells) == "string" and cells.dropna().str.isdecimal().all():
        return cells, (f"{name} holds whole numbers as text, which are taken as labels. Convert a quantity first.",)
    return parsed.values, ()
