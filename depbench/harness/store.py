"""The result folder. docs/reference/result-folders.md describes it.

A finished cell is one small file, written atomically. When a run ends, those files are folded into one
compressed file. Reading merges both, so a run killed at any moment loses only the cells in flight. A result
is never deleted: when its cell runs again, the new record is stored in front of it.
"""

import gzip
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from depbench.core.errors import InputError
from depbench.core.files import write_atomically
from depbench.harness.formats import manifest_text, parse_record, read_manifest
from depbench.harness.manifest import Manifest, Record, Run, best_first

__all__ = ["Record", "Run", "Store"]

# A report would write over these, so a folder that has one must be ours.
_REPORT_FILES = ("results.csv", "report.html", "summary.md")


@dataclass
class _Contents:
    """A folder's records in memory.

    Attributes:
        packed: Those of records.jsonl.gz.
        loose: Those of cells/, by key.
        damaged: The text of each that cannot be read, by where it is.
    """

    packed: list[Record] = field(default_factory=list)
    loose: dict[str, Record] = field(default_factory=dict)
    damaged: dict[str, bytes] = field(default_factory=dict)


class Store:
    """One result folder.

    Its records are read once, when they are first needed, and again only after taking the lock. To see what another
    process has written since, make a new ``Store``.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._loose_folder = folder / "cells"
        self._checkpoint_folder = folder / "checkpoints"
        self._packed_file = folder / "records.jsonl.gz"
        self._manifest_file = folder / "run.json"
        self._in_memory: _Contents | None = None

    # Reading

    def load(self) -> Run:
        """The records that the folder's report covers."""
        return self.manifest().select(self.every())

    def every(self) -> list[Record]:
        """Every stored record, including those of earlier commands. A damaged one counts as missing."""
        contents = self._contents()

        def is_replaced(old: Record) -> bool:
            """A new record replaces only its own machine's skip or failure."""
            new = contents.loose.get(old["key"])
            return new is not None and new["hardware"] == old["hardware"] and old["status"] != "ok"

        kept = [record for record in contents.packed if not is_replaced(record)]
        return [*contents.loose.values(), *kept]

    def records(self) -> dict[str, Record]:
        """The best record of each key, whatever code or machine made it."""
        return {record["key"]: record for record in reversed(best_first(self.every()))}

    def damaged(self) -> list[str]:
        """Where the records that cannot be read are."""
        return list(self._contents().damaged)

    def has_manifest(self) -> bool:
        return self._manifest_file.exists()

    def manifest(self) -> Manifest:
        if not self.has_manifest():
            raise InputError(f"{self.folder} holds no depbench results: it has no run.json.")
        return read_manifest(self._manifest_file, self.every)

    def _contents(self) -> _Contents:
        if self._in_memory is None:
            self._in_memory = self._read()
        return self._in_memory

    def _read(self) -> _Contents:
        contents = _Contents()
        for number, line in enumerate(self._packed_lines(), 1):
            record = parse_record(line, self.folder)
            if record is None:
                contents.damaged[f"line {number} of {self._packed_file.name}"] = line
            else:
                contents.packed.append(record)
        for path in sorted(self._loose_folder.glob("*.json")):
            self._take_in_loose(contents, path, path.read_bytes())
        return contents

    def _take_in_loose(self, contents: _Contents, path: Path, text: bytes) -> None:
        record = parse_record(text, self.folder)
        if record is None:
            contents.damaged[f"{path.parent.name}/{path.name}"] = text
        else:
            contents.loose[record["key"]] = record

    def _packed_lines(self) -> list[bytes]:
        if not self._packed_file.exists():
            return []
        try:
            return gzip.decompress(self._packed_file.read_bytes()).splitlines()
        except (OSError, EOFError, zlib.error) as error:
            # Without its checksum, no part of the file can be trusted.
            raise InputError(
                f"{self._packed_file} is damaged ({error}). Restore it, or move it away to rerun."
            ) from error

    # Writing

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
        self._in_memory = None  # Another run may have ended since the last reading.
        try:
            yield
        finally:
            lock.release()

    def begin(self, manifest: Manifest) -> None:
        """Note the cells of a run."""
        if self.has_manifest():
            last = self.manifest()
            self._check_can_follow(last, manifest)
            manifest = last.followed_by(manifest)
        self._check_is_ours()
        self.pack()  # A file in cells/ may be another machine's, and this run would write over it.
        write_atomically(self._manifest_file, manifest_text(manifest))

    def add(self, record: Record) -> None:
        """Store the record of a cell that has ended. A result makes the cell's checkpoints needless."""
        path = self._loose_folder / f"{record['key']}.json"
        text = json.dumps(record, allow_nan=False).encode()
        write_atomically(path, text)
        if self._in_memory is not None:
            self._take_in_loose(self._in_memory, path, text)
        if record["status"] == "ok":
            for checkpoint in self._checkpoint_folder.glob(f"*{record['key']}-*"):
                checkpoint.unlink()

    def checkpoint(self, key: str, code: str) -> Path:
        """Its name holds the fingerprint, so that other code never resumes it."""
        return self._checkpoint_folder.absolute() / f"{key}-{code}.pt"

    def absorb(self, manifest: Manifest, records: Iterable[Record]) -> None:
        """Keep these records beside those that are here, under a new manifest."""
        self._check_is_ours()
        self.pack()
        self._write_packed([*self.every(), *records])
        write_atomically(self._manifest_file, manifest_text(manifest))

    def pack(self) -> None:
        """Fold cells/ into the one file. Damaged records move to a file of their own."""
        contents = self._contents()
        if not (contents.loose or contents.damaged):
            return
        self._set_aside(list(contents.damaged.values()))
        self._write_packed(self.every())
        for path in [*self._loose_folder.glob("*.json"), *self._loose_folder.glob(".*.tmp")]:
            path.unlink()
        for folder in (self._loose_folder, self._checkpoint_folder):
            if folder.exists() and not any(folder.iterdir()):
                folder.rmdir()

    def _set_aside(self, damaged: list[bytes]) -> None:
        if not damaged:
            return
        path = self.folder / "damaged.txt"
        earlier = path.read_bytes() if path.exists() else b""
        write_atomically(path, earlier + _as_lines(damaged))

    def _write_packed(self, records: Iterable[Record]) -> None:
        # The sort is stable, so of a cell's records the same one stays first. Exact copies fall together.
        ordered = sorted(records, key=_reading_order)
        by_text = {json.dumps(record).encode(): record for record in ordered}
        write_atomically(self._packed_file, gzip.compress(_as_lines(by_text), mtime=0))
        self._in_memory = _Contents(packed=list(by_text.values()))

    def _check_can_follow(self, last: Manifest, run: Manifest) -> None:
        if last.suite != run.suite:
            raise InputError(f"{self.folder} holds results of the suite {last.suite!r}. Use another --out.")
        if last.merged and not run.machines and last.preset != run.preset:
            raise InputError(f"{self.folder} holds merged results of the preset {last.preset}. Use another --out.")

    def _check_is_ours(self) -> None:
        if any(path.exists() for path in (self._manifest_file, self._packed_file, self._loose_folder)):
            return
        for name in _REPORT_FILES:
            if (self.folder / name).exists():
                raise InputError(f"{self.folder} holds a {name} that depbench did not write. Use another --out.")


def _reading_order(record: Record) -> tuple[str, str, str, int]:
    return record["task"], record["method"], str(record["params"]), record["seed"]


def _as_lines(texts: Iterable[bytes]) -> bytes:
    return b"".join(text + b"\n" for text in texts)
