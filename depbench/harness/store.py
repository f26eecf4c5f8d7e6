"""The result folder. docs/results-format.md describes it.

A finished cell is one small file, written atomically. When a run ends, those files are folded into one
compressed file. Reading merges both, so a run killed at any moment loses only the cells in flight.
"""

import gzip
import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from depbench.core.errors import InputError
from depbench.core.writing import write_atomically

FORMAT_VERSION = 1
_REPORTED = ("results.csv", "report.html", "summary.md")

_FIELDS: dict[str, type] = {
    **dict.fromkeys(("key", "code", "suite", "task", "method", "device", "status"), str),
    **dict.fromkeys(("params", "metrics", "labels", "hardware", "versions"), dict),
    "seed": int,
    "notes": list,
}

Record = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """The records of the last command run in a folder, in its order of cells.

    ``missing`` cells have no record yet. ``stale`` ones have a record made by other code, which is left out.
    """

    suite: str
    preset: str
    records: list[Record]
    missing: int = 0
    stale: int = 0


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._cells, self._packed, self._manifest = (
            folder / "cells",
            folder / "records.jsonl.gz",
            folder / "run.json",
        )
        self._checkpoints = folder / "checkpoints"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second run out of the folder. The lock dies with its process."""
        lock = FileLock(self.folder / ".lock")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout as error:
            raise InputError(f"Another run is writing to {self.folder}. Wait for it, or use another --out.") from error
        except OSError as error:
            raise InputError(f"Cannot write results to {self.folder}: {error.strerror}.") from error
        try:
            yield
        finally:
            lock.release()

    def begin(self, suite: str, preset: str, code: Mapping[str, str], later: int = 0) -> None:
        """Note the run's cells, the fingerprint of the code that each must come from, and how many will follow."""
        if self._manifest.exists() and (other := self._read_manifest()["suite"]) != suite:
            raise InputError(f"{self.folder} holds results of the suite {other!r}. Use another --out.")
        is_ours = self._manifest.exists() or self._packed.exists() or self._cells.exists()
        if not is_ours and (taken := [name for name in _REPORTED if (self.folder / name).exists()]):
            raise InputError(f"{self.folder} holds a {taken[0]} that depbench did not write. Use another --out.")
        self._set_aside()
        manifest = {"format": FORMAT_VERSION, "suite": suite, "preset": preset, "later": later, "cells": dict(code)}
        write_atomically(self._manifest, json.dumps(manifest, indent=0).encode())

    def add(self, record: Record) -> None:
        write_atomically(self._cells / f"{record['key']}.json", json.dumps(record, allow_nan=False).encode())
        if record["status"] == "ok":
            for path in self._checkpoints.glob(f"*{record['key']}-*"):
                path.unlink()

    def checkpoint(self, key: str, code: str) -> Path:
        """Its name holds the fingerprint, so that other code never resumes it."""
        return self._checkpoints.absolute() / f"{key}-{code}.pt"

    def records(self) -> dict[str, Record]:
        """Every stored record by key, including those of earlier commands. A damaged one counts as missing."""
        return self._read()[0]

    def damaged(self) -> list[str]:
        """Where the records that cannot be read are."""
        return list(self._read()[1])

    def _read(self) -> tuple[dict[str, Record], dict[str, bytes]]:
        try:
            lines = gzip.decompress(self._packed.read_bytes()).splitlines() if self._packed.exists() else []
        except (OSError, EOFError, zlib.error) as error:
            # Without its checksum, no part of the file can be trusted.
            raise InputError(f"{self._packed} is damaged ({error}). Restore it, or move it away to rerun.") from error
        texts = {f"line {number} of {self._packed.name}": line for number, line in enumerate(lines, 1)}
        texts |= {f"cells/{path.name}": path.read_bytes() for path in sorted(self._cells.glob("*.json"))}
        records, damaged = {}, {}
        for place, text in texts.items():
            if (record := self._parse(text)) is None:
                damaged[place] = text
            else:
                records[record["key"]] = record
        return records, damaged

    def _parse(self, text: bytes) -> Record | None:
        try:
            record = json.loads(text)
        except ValueError:
            return None
        if not (isinstance(record, dict) and isinstance(record.get("format"), int)):
            return None
        _check_format(record, self.folder)
        return record if all(isinstance(record.get(name), kind) for name, kind in _FIELDS.items()) else None

    def _set_aside(self) -> None:
        """Move damaged records to a file of their own, before anything can overwrite them."""
        if damaged := self._read()[1]:
            path = self.folder / "damaged.txt"
            write_atomically(path, (path.read_bytes() if path.exists() else b"") + b"\n".join([*damaged.values(), b""]))
            self.pack(always=True)

    def pack(self, always: bool = False) -> None:
        loose = list(self._cells.glob("*.json"))
        if not (loose or always):
            return
        records = sorted(self.records().values(), key=lambda r: (r["task"], r["method"], str(r["params"]), r["seed"]))
        lines = "".join(json.dumps(record) + "\n" for record in records)
        write_atomically(self._packed, gzip.compress(lines.encode(), mtime=0))
        for path in [*loose, *self._cells.glob(".*.tmp")]:
            path.unlink()
        for folder in (self._cells, self._checkpoints):
            if folder.exists() and not any(folder.iterdir()):
                folder.rmdir()

    def load(self) -> Run:
        if not self._manifest.exists():
            raise InputError(f"{self.folder} holds no depbench results: it has no run.json.")
        manifest, stored = self._read_manifest(), self.records()
        found = [stored[key] for key in manifest["cells"] if key in stored]
        current = [record for record in found if record["code"] == manifest["cells"][record["key"]]]
        missing, stale = len(manifest["cells"]) + manifest.get("later", 0) - len(found), len(found) - len(current)
        return Run(manifest["suite"], manifest["preset"], current, missing, stale)

    def _read_manifest(self) -> Record:
        try:
            manifest = json.loads(self._manifest.read_bytes())
        except ValueError as error:
            raise InputError(f"{self._manifest} is damaged ({error}). Remove it and run again.") from error
        _check_format(manifest, self.folder)
        if not (isinstance(manifest.get("cells"), dict) and {"suite", "preset"} <= manifest.keys()):
            raise InputError(f"{self._manifest} is damaged (it lacks a field). Remove it and run again.")
        return manifest


def _check_format(item: object, folder: Path) -> None:
    version = item.get("format") if isinstance(item, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{folder} holds files that depbench did not write. Use another folder.")
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} is in result format {version}, newer than {FORMAT_VERSION}. Upgrade depbench.")
