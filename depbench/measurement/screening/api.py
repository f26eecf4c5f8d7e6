"""``screen``: rank many columns by their dependence, and control the false discovery rate."""

import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from depbench.core.devices import check_device
from depbench.core.errors import DepbenchWarning, InputError
from depbench.core.limits import refuse_above
from depbench.core.options import check_between, check_count, check_flag
from depbench.core.randomness import Random
from depbench.io.reading import Reading
from depbench.io.selection import COUNTS, GIVEN, GROUPS
from depbench.measurement.decision import DOUBTS_OF_EXPANSION
from depbench.measurement.progress import Meter
from depbench.measurement.screening.candidates import SCREENED, TARGET, Candidates, read_candidates
from depbench.measurement.screening.testing import Pairs, screened_pairs
from depbench.reports.escaping import printable

# Two million pairs, whose table takes about 100 MB.
MAX_PAIRED_COLUMNS = 2000


def screen(
    data: Any,
    y: Any = None,
    given: Any = None,
    fdr: float = 0.05,
    *,
    x: Any = None,
    discrete: Any = None,
    continuous: Any = None,
    counts: Any = None,
    groups: Any = None,
    serial: bool = False,
    dropna: bool = False,
    missing: Any = None,
    keep: Any = None,
    seed: int = 0,
    device: str = "cpu",
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    dayfirst: bool | None = None,
    out: str | PathLike[str] | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Test every column against a target, or every pair of columns, for dependence of any shape.

    Columns may be numbers, labels or times. Each pair uses the rows in which both have a value. The arguments that
    are not listed here are those of ``measure``.

    Args:
        data: A data frame, an Arrow table, an array, or the path of a CSV, TSV, Parquet, xlsx, npy or npz file.
        y: The target column. Without one, every pair is tested.
        given: Columns to condition every test on, discrete or continuous.
        fdr: The share of the selected that may be false discoveries, on average (Benjamini and Hochberg, 1995).
        x: The columns to screen. By default, all others.
        dropna: Use only the rows that are complete in every column.
        out: Write a page with a sorted chart or a heat map: a file ending in .html, or a folder.
        progress: Show on standard error how far long work has come.

    Returns:
        A frame indexed by column, or by the two columns of a pair: the selected first, and then the strongest. It has
        ``strength`` (0 to 1, like the size of a correlation), ``pvalue``, ``qvalue``, ``selected``, and the counts
        ``rows`` and ``missing``. What could not be tested has NaN. ``attrs["warnings"]`` holds the remarks, which are
        also issued as warnings.

    Raises:
        InputError: The data or the options cannot be used.

    Example:
        >>> import numpy as np, pandas as pd, depbench
        >>> frame = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 4)), columns=["a", "b", "c", "target"])
        >>> frame["target"] += frame["b"] ** 2
        >>> found = depbench.screen(frame, y="target")
        >>> list(found.index[found["selected"]])
        ['b']
    """
    check_between("fdr", fdr, 0, 1)
    check_count("seed", seed, least=0)
    check_flag("serial", serial)
    check_flag("dropna", dropna)
    if serial and counts is not None:
        raise InputError("Rows that stand for counts have no order in time: pass counts or serial, not both.")
    random = Random(seed, check_device(device))
    named = {TARGET: y, SCREENED: x, GIVEN: given, COUNTS: counts, GROUPS: groups}
    roles = {role: tokens for role, tokens in named.items() if tokens is not None}
    reading = Reading(header, separator, decimal, sheet, missing, keep, dayfirst)
    candidates = read_candidates(data, roles, reading, discrete, continuous, dropna, seed)
    if y is None:
        refuse_above(len(candidates.labels), MAX_PAIRED_COLUMNS, "columns to pair", "Name a target, or choose some.")
    with Meter(progress) as meter:
        pairs = screened_pairs(candidates, serial, random, meter)

    found = _ranked(pairs, candidates, fdr)
    found.attrs = _attributes(pairs, candidates, fdr)
    for remark in found.attrs["warnings"]:
        warnings.warn(printable(remark), DepbenchWarning, stacklevel=2)
    if out is not None:
        from depbench.measurement.screening.page import write_page  # matplotlib takes a second to import.

        write_page(found, Path(out))
    return found


def _ranked(pairs: Pairs, candidates: Candidates, fdr: float) -> pd.DataFrame:
    labels = pd.Index(candidates.labels, tupleize_cols=False)
    found = pd.DataFrame({"strength": pairs.strength, "pvalue": pairs.pvalue, "rows": pairs.rows})
    if candidates.columns(TARGET):
        unusable = [label for label, _ in candidates.unusable]
        found = found.reindex(range(len(labels) + len(unusable)))
        found.index = pd.Index([*labels, *unusable], name="column", tupleize_cols=False)
    else:
        found.index = pd.MultiIndex.from_arrays([labels[pairs.first], labels[pairs.second]], names=["first", "second"])
    is_tested = found["pvalue"].notna().to_numpy()
    qvalues = np.full(len(found), np.nan)
    qvalues[is_tested] = false_discovery_control(found["pvalue"].to_numpy()[is_tested])
    found.insert(2, "qvalue", qvalues)
    found.insert(3, "selected", qvalues <= fdr)
    found["rows"] = found["rows"].fillna(0).astype(int)
    found["missing"] = candidates.total_rows - found["rows"]
    return found.sort_values(["selected", "strength", "pvalue"], ascending=[False, False, True])


def _attributes(pairs: Pairs, candidates: Candidates, fdr: float) -> dict[str, Any]:
    """What the frame's columns do not say, as plain values."""
    selection = candidates.selection
    doubts = pairs.doubts
    if selection.side(COUNTS):
        doubts = tuple(doubt for doubt in doubts if doubt.code not in DOUBTS_OF_EXPANSION)
    remarks = [*map(str, doubts), *selection.notes]
    remarks += [f"{str(label)!r} is not tested. {reason}" for label, reason in candidates.unusable]
    return {
        "target": next((field.name for field in selection.side(TARGET)), None),
        "given": [field.name for field in selection.side(GIVEN)],
        "rows": candidates.total_rows,
        "fdr": fdr,
        "doubts": [doubt.code for doubt in doubts],
        "warnings": remarks,
    }
