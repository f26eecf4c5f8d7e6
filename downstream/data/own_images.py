"""A user's own images: a folder, and a table with the columns file, y, s and, if wanted, split."""

import hashlib
import unicodedata
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from depbench.core.errors import InputError
from depbench.core.files import read_bytes
from depbench.downstream.data.collections import decode
from depbench.downstream.data.images import PARTS, VALIDATION, Benchmark, from_labels, split_within
from depbench.io.spreadsheets import read_text_table

SIZE = (32, 32)
MAX_LEVELS = 100  # More would mean a continuous s or an identifier, which no probe could learn as labels.
_COLUMNS = ("file", "y", "s")
_SPLITS = {part: part for part in PARTS} | {"val": VALIDATION, "valid": VALIDATION}
_QUOTED_LETTERS = 80


def load_own(folder: Path, table: Path) -> Benchmark:
    """Images are resized to 32 × 32, and kept in colour if any has colour."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of images.")
    rows = _read_labels(table).sort_values("file", kind="stable")  # So that the table's order changes nothing.
    levels = rows["s"].nunique()
    if levels > MAX_LEVELS:
        raise InputError(f"{table} has {levels} values of s. Group them into at most {MAX_LEVELS} levels.")
    parts = _parts(rows, table)
    pixels = _read_pixels(_paths(rows, folder, table))
    data = from_labels(str(table), pixels, list(rows["y"]), list(rows["s"]), parts)
    with_names = repr([data.checksum, data.levels])  # Records show the levels' names, so a new name is new data.
    return replace(data, checksum=hashlib.sha256(with_names.encode()).hexdigest()[:16])


def _read_labels(table: Path) -> pd.DataFrame:
    """Indexed by line. Every cell stays text, so that a label such as NA or 007 means itself."""
    found = read_text_table(table, _COLUMNS)
    header = [name.lower() for name in found.columns]
    if not set(_COLUMNS) <= set(header):
        names = ", ".join(found.columns)[:_QUOTED_LETTERS]
        raise InputError(f"{table} needs a header with the columns file, y and s. It starts with {names!r}.")
    if found.empty:
        raise InputError(f"{table} has a header but no rows.")
    used = [name for name in (*_COLUMNS, "split") if name in header]
    rows = found.set_axis(header, axis="columns")
    for name in used:
        if header.count(name) > 1:
            raise InputError(f"{table} has two columns named {name}.")
        empty_lines = rows.index[rows[name] == ""]
        if len(empty_lines):
            raise InputError(f"{table}, line {empty_lines[0]}: {name} is empty.")
    return rows[used]


def _parts(rows: pd.DataFrame, table: Path) -> list[str]:
    if "split" not in rows:
        return split_within(list(rows["y"]))
    parts = []
    for line, split in rows["split"].items():
        if split.lower() not in _SPLITS:
            raise InputError(f"{table}, line {line}: split is {split!r}, not {', '.join(PARTS)}.")
        parts.append(_SPLITS[split.lower()])
    return parts


def _paths(rows: pd.DataFrame, folder: Path, table: Path) -> list[Path]:
    paths = []
    for line, name in rows["file"].items():
        path = _locate(folder, name)
        if path is None:
            raise InputError(f"{table}, line {line}: there is no file {name!r} in {folder}.")
        paths.append(path)
    commonest, count = Counter(paths).most_common(1)[0]
    if count > 1:
        raise InputError(f"{table} lists {commonest} twice, so it could be both trained and tested on.")
    return paths


def _locate(folder: Path, name: str) -> Path | None:
    name = name.replace("\\", "/")
    for form in (name, unicodedata.normalize("NFD", name)):  # macOS stores accents apart from their letters.
        if (folder / form).is_file():
            return (folder / form).resolve()
    return None


def _read_pixels(paths: list[Path]) -> np.ndarray:
    pixels = np.stack([decode(read_bytes(path), str(path), SIZE, colour=True) for path in paths])
    first_channel = pixels[:, :1]
    is_grey = (pixels == first_channel).all()
    return first_channel.copy() if is_grey else pixels
