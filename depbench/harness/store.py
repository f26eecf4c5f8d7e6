"""The result folder. docs/results-format.md describes it.

A finished cell is one small file, written atomically. When a run ends, those files are folded into one
compressed file. Reading merges both, so a run killed at any moment loses only the cells in flight.
"""

import gzip
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock, Timeout

from depbench.core.errors import InputError
from depbench.core.writing import write_atomically
from depbench.harness.formats import FORMAT_VERSION, check_format, migrate_record
from depbench.harness.manifest import Manifest, Record, Run, best_first

_REPORTED = ("results.csv", "report.html", "summary.md")

_FIELDS: dict[str, type] = {
    **dict.fromkeys(("key", "code", "suite", "task", "method", "device", "status"), str),
    **dict.fromkeys(("params", "metrics", "labels", "hardware", "versions"), dict),
    "seed": int,
    "notes": list,
}
_MANIFEST_FIELDS = {"suite": str, "preset": str, "cells": dict, "later": int, "machines": dict, "merged": bool}


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._cells, self._packed, self._manifest = (
            folder / "cells",
            folder / "records.jsonl.gz",
            folder / "run.json",
        )
        self._checkpoints = folder / "checkpoints"
        # A run asks for the records several times. Each text is parsed once, and the file unpacked once.
        self._parsed: dict[bytes, Record | None] = {}
        self._unpacked: tuple[bytes | None, list[bytes]] = (None, [])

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

    def begin(
        self,
        suite: str,
        preset: str,
        code: Mapping[str, str],
        later: int = 0,
        machines: Mapping[str, Mapping[str, str]] | None = None,
    ) -> None:
        """Note the run's cells. ``Manifest`` describes the arguments."""
        manifest = Manifest(suite, preset, code, later, machines or {})
        if self.has_manifest():
            if (last := self.manifest()).suite != suite:
                raise InputError(f"{self.folder} holds results of the suite {last.suite!r}. Use another --out.")
            if last.merged and not machines and last.preset != preset:
                raise InputError(f"{self.folder} holds merged results of the preset {last.preset}. Use another --out.")
            manifest = (last.by_machine(self.every()) if machines else last).followed_by(manifest)
        self._check_is_ours()
        self.pack()  # A file in cells/ may be another machine's, and this run would write over it.
        self._write_manifest(manifest)

    def absorb(self, manifest: Manifest, records: Iterable[Record]) -> None:
        """Keep these records beside those that are here, under a new manifest."""
        self._check_is_ours()
        self.pack()
        self._write_packed([*self.every(), *records])
        self._write_manifest(manifest)

    def _check_is_ours(self) -> None:
        is_ours = self._manifest.exists() or self._packed.exists() or self._cells.exists()
        if not is_ours and (taken := [name for name in _REPORTED if (self.folder / name).exists()]):
            raise InputError(f"{self.folder} holds a {taken[0]} that depbench did not write. Use another --out.")

    def add(self, record: Record) -> None:
        write_atomically(self._cells / f"{record['key']}.json", json.dumps(record, allow_nan=False).encode())
        if record["status"] == "ok":
            for path in self._checkpoints.glob(f"*{record['key']}-*"):
                path.unlink()

    def checkpoint(self, key: str, code: str) -> Path:
        """Its name holds the fingerprint, so that other code never resumes it."""
        return self._checkpoints.absolute() / f"{key}-{code}.pt"

    def every(self) -> list[Record]:
        """Every stored record, including those of earlier commands. A damaged one counts as missing."""
        return self._read()[0]

    def records(self) -> dict[str, Record]:
        """The best record of each key, whatever code or machine made it."""
        return {record["key"]: record for record in reversed(best_first(self.every()))}

    def damaged(self) -> list[str]:
        """Where the records that cannot be read are."""
        return list(self._read()[1])

    def _read(self) -> tuple[list[Record], dict[str, bytes]]:
        damaged = {}

        def whole(texts: Mapping[str, bytes]) -> Iterator[Record]:
            for place, text in texts.items():
                if text not in self._parsed:
                    self._parsed[text] = self._parse(text)
                if (record := self._parsed[text]) is None:
                    damaged[place] = text
                else:
                    yield record

        packed = list(whole({f"line {n} of {self._packed.name}": line for n, line in enumerate(self._lines(), 1)}))
        loose = list(whole({f"cells/{path.name}": path.read_bytes() for path in sorted(self._cells.glob("*.json"))}))
        # A new record replaces its own machine's last one. In a merged folder it replaces no result.
        keeps_results = bool(loose) and self.has_manifest() and self.manifest().merged
        renewed = {record["key"]: record["hardware"] for record in loose}
        kept = [r for r in packed if renewed.get(r["key"]) != r["hardware"] or (keeps_results and r["status"] == "ok")]
        return [*loose, *kept], damaged

    def _lines(self) -> list[bytes]:
        try:
            if (content := self._packed.read_bytes() if self._packed.exists() else None) != self._unpacked[0]:
                self._unpacked = content, gzip.decompress(content or b"").splitlines()
        except (OSError, EOFError, zlib.error) as error:
            # Without its checksum, no part of the file can be trusted.
            raise InputError(f"{self._packed} is damaged ({error}). Restore it, or move it away to rerun.") from error
        return self._unpacked[1]

    def _parse(self, text: bytes) -> Record | None:
        try:
            record = json.loads(text)
        except ValueError:
            return None
        if not (isinstance(record, dict) and isinstance(record.get("format"), int)):
            return None
        check_format(record, self.folder)
        if not all(isinstance(record.get(name), kind) for name, kind in _FIELDS.items()):
            return None
        record = migrate_record(record)
        return record if isinstance(record.get("kind"), str) else None

    def pack(self) -> None:
        """Fold cells/ into the one file. Damaged records move to a file of their own."""
        loose, (records, damaged) = list(self._cells.glob("*.json")), self._read()
        if not (loose or damaged):
            return
        if damaged:
            path = self.folder / "damaged.txt"
            write_atomically(path, (path.read_bytes() if path.exists() else b"") + b"\n".join([*damaged.values(), b""]))
        self._write_packed(records)
        for path in [*loose, *self._cells.glob(".*.tmp")]:
            path.unlink()
        for folder in (self._cells, self._checkpoints):
            if folder.exists() and not any(folder.iterdir()):
                folder.rmdir()

    def _write_packed(self, records: Iterable[Record]) -> None:
        # The sort is stable, so of a cell's records the same one stays first. Copies fall together.
        ordered = sorted(records, key=lambda r: (r["task"], r["method"], str(r["params"]), r["seed"]))
        lines = {json.dumps(record).encode(): record for record in ordered}
        write_atomically(self._packed, gzip.compress(b"".join(line + b"\n" for line in lines), mtime=0))
        self._parsed = {**lines}

    def load(self) -> Run:
        return self.manifest().select(self.every())

    def has_manifest(self) -> bool:
        return self._manifest.exists()

    def manifest(self) -> Manifest:
        if not self.has_manifest():
            raise InputError(f"{self.folder} holds no depbench results: it has no run.json.")
        try:
            found = json.loads(self._manifest.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"{self._manifest} is damaged ({error}). Remove it and run again.") from error
        check_format(found, self.folder)
        found = {"later": 0, "machines": {}, "merged": False} | found
        is_whole = all(isinstance(found.get(name), kind) for name, kind in _MANIFEST_FIELDS.items())
        if not (is_whole and all(isinstance(cells, dict) for cells in found["machines"].values())):
            raise InputError(f"{self._manifest} is damaged (it lacks a field). Remove it and run again.")
        return Manifest(**{name: found[name] for name in _MANIFEST_FIELDS})

    def _write_manifest(self, manifest: Manifest) -> None:
        write_atomically(self._manifest, json.dumps({"format": FORMAT_VERSION, **asdict(manifest)}, indent=0).encode())
