"""Opening a user's file, whose kind is told by its first bytes, or data in memory."""

import zipfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from depbench.core.containers import as_frame
from depbench.core.errors import InputError
from depbench.io.arrays import open_npy, open_npz
from depbench.io.delimited import open_delimited
from depbench.io.parquet import open_parquet
from depbench.io.reading import Reading
from depbench.io.stray_rows import without_stray_rows
from depbench.io.table import MAX_BYTES, Table, check_size, reading_as
from depbench.io.workbook import open_workbook

_REFUSED = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel file. Save it as xlsx or CSV",
    b"\x1f\x8b": "compressed. Unpack it first",
    **{bytes([0x80, protocol]): "a pickle, which is never loaded. Save it as Parquet" for protocol in range(2, 6)},
}


def open_table(data: object, wanted: Sequence[str], reading: Reading) -> Table:
    """``wanted`` are the tokens that will be looked up. They help to find the separator, the sheet and the header."""
    if isinstance(data, str | PathLike):
        return _open_file(Path(data), wanted, reading)
    frame, notes = without_stray_rows(as_frame("data", data), "row")
    return Table.of(frame, notes=notes)


def _open_file(path: Path, wanted: Sequence[str], reading: Reading) -> Table:
    try:
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise InputError(f"{path} is a pipe or a device. Save it to a file first.")
        with path.open("rb") as file:
            start = file.read(8)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if start.startswith(b"PAR1"):
        return open_parquet(path)
    check_size(path, path.stat().st_size, MAX_BYTES, "bytes")
    for magic, kind in _REFUSED.items():
        if start.startswith(magic):
            raise InputError(f"{path} is {kind}.")
    if start.startswith(b"\x93NUMPY"):
        return open_npy(path)
    if start.startswith(b"PK\x03\x04"):
        return _open_zip(path, wanted, reading)
    return open_delimited(path, wanted, reading)


def _open_zip(path: Path, wanted: Sequence[str], reading: Reading) -> Table:
    with reading_as("a zip archive", path), zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
    check_size(path, sum(entry.file_size for entry in entries), MAX_BYTES, "bytes, unpacked,")
    if any(entry.filename == "[Content_Types].xml" for entry in entries):
        return open_workbook(path, wanted, reading)
    if entries and all(entry.filename.endswith(".npy") for entry in entries):
        return open_npz(path)
    raise InputError(f"{path} is a zip archive, but neither xlsx nor npz. Unpack it, or save it as CSV.")
