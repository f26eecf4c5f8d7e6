"""A user's own images: a folder, and a table with the columns file, y, s and, if wanted, split."""

import csv
import unicodedata
from collections import Counter
from io import StringIO
from pathlib import Path

import numpy as np

from depbench.core.errors import InputError
from depbench.core.text import read_bytes, read_text
from depbench.downstream.data.archives import decode
from depbench.downstream.data.images import PARTS, Benchmark, from_labels, split_within

SIZE = (32, 32)
MAX_LEVELS = 100
_COLUMNS = ("file", "y", "s")
_SPLITS = {part: part for part in PARTS} | {"val": "validation", "valid": "validation"}


def load_own(folder: Path, table: Path) -> Benchmark:
    """Images are resized to 32 × 32, and kept in colour if any has colour."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of images.")
    rows = sorted(_read_table(table), key=lambda row: row["file"])  # So that the table's order changes nothing.
    y, s = ([row[name] for row in rows] for name in ("y", "s"))
    if len(set(s)) > MAX_LEVELS:
        raise InputError(f"{table} has {len(set(s))} values of s. Group them into at most {MAX_LEVELS} levels.")
    if "split" not in rows[0]:
        parts = split_within(y)
    elif odd := [row for row in rows if row["split"].lower() not in _SPLITS]:
        raise InputError(f"{table}, {odd[0]['line']}: split is {odd[0]['split']!r}, not {', '.join(PARTS)}.")
    else:
        parts = [_SPLITS[row["split"].lower()] for row in rows]
    paths = [_locate(folder, row, table) for row in rows]
    if repeated := [path for path, count in Counter(paths).items() if count > 1]:
        raise InputError(f"{table} lists {repeated[0]} twice, so it could be both trained and tested on.")
    pixels = np.stack([decode(read_bytes(path), str(path), SIZE, colour=True) for path in paths])
    is_grey = bool((pixels == pixels[:, :1]).all())
    return from_labels(str(table), pixels[:, :1].copy() if is_grey else pixels, y, s, parts)


def _locate(folder: Path, row: dict[str, str], table: Path) -> Path:
    name = row["file"].replace("\\", "/")
    for form in (name, unicodedata.normalize("NFD", name)):  # macOS stores accents apart from their letters.
        if (folder / form).is_file():
            return (folder / form).resolve()
    raise InputError(f"{table}, {row['line']}: there is no file {row['file']!r} in {folder}.")


def _read_table(table: Path) -> list[dict[str, str]]:
    """Every cell stays text, so that a label such as NA or 007 means itself."""
    text = read_text(table)
    for separator in ",;\t|":
        reader = csv.reader(StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if "".join(cells).strip()]
        except csv.Error as error:
            raise InputError(f"{table}, line {reader.line_num}: {error}.") from error
        for start, (_, cells) in enumerate(lines[:20]):  # A title may stand above the header.
            if set(_COLUMNS) <= set(header := [cell.lower() for cell in cells]):
                return _rows(table, header, lines[start + 1 :])
    first = text.strip().partition("\n")[0].strip()[:80]
    raise InputError(f"{table} needs a header with the columns file, y and s. It starts with {first!r}.")


def _rows(table: Path, header: list[str], lines: list[tuple[int, list[str]]]) -> list[dict[str, str]]:
    used = [name for name in (*_COLUMNS, "split") if name in header]
    if twice := [name for name in used if header.count(name) > 1]:
        raise InputError(f"{table} has two columns named {twice[0]}.")
    if not lines:
        raise InputError(f"{table} has a header but no rows.")
    rows = []
    for number, cells in lines:
        if any(cells[len(header) :]):
            raise InputError(f"{table}, line {number}: {len(cells)} cells under {len(header)} column names.")
        row = dict(zip(header, cells, strict=False))
        if empty := [name for name in used if not row.get(name)]:
            raise InputError(f"{table}, line {number}: {empty[0]} is empty.")
        rows.append({name: row[name] for name in used} | {"line": f"line {number}"})
    return rows
