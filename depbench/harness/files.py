"""A user's files. A record names each and holds its checksum, but never says where it is.

Result folders get shared, and a path tells of its owner. So ``without_folders`` takes paths out of a record's text.

A plug-in may read any file that it likes. A worker therefore notes the files that Python opens for reading on its
behalf (``watch``), and the record is stale once one of them has changed (``are_unchanged``). Their paths are kept in
the user's cache folder, outside the results. Where that note is missing, as on another machine, the cell runs again.
"""

import hashlib
import json
import os
import re
import site
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from depbench.harness.cells import Cell
from depbench.harness.fingerprint import own_packages

# As a record lists a file: its "name" and its "checksum".
Listing = Sequence[Mapping[str, str]]


def without_folders(text: str, files: Iterable[str] = ()) -> str:
    """The text with each absolute path cut down to its last part.

    Args:
        files: Paths that may appear in it. Only a folder that is known can be recognised if its name has spaces.

    Example:
        >>> without_folders("No such file: '/srv/ann/scores.csv' (3/4 done)")
        "No such file: 'scores.csv' (3/4 done)"
    """
    known = [Path.cwd(), Path.home(), *map(Path, sys.path), *(Path(file).parent for file in files)]
    folders = sorted({str(folder) for folder in known if folder.is_absolute() and folder.name}, key=len, reverse=True)
    part = r"""[^\s/\\'"]+"""
    start = "|".join([*map(re.escape, folders), rf"/{part}", r"[A-Za-z]:"])
    return re.sub(rf"(?<![\w./<)\]])(?:{start})(?:[/\\]+{part})*[/\\]+(?={part})", "", text)


def settings_without_folders(value: Any) -> Any:
    """Params or options as they are recorded. A path keeps a hash, so that files of one name stay apart in a report."""
    if isinstance(value, Mapping):
        return {name: settings_without_folders(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [settings_without_folders(each) for each in value]
    if isinstance(value, str) and Path(value).is_absolute() and Path(value).name:
        return f"{Path(value).name} #{_digest(value)[:6]}"
    return value


# In a worker process


class _Watcher:
    """An audit hook (PEP 578) that notes the files which plug-ins read.

    A plug-in may read a file once, at import, and share it with another. So what any has read counts for all later
    cells of plug-ins in the process.
    """

    def __init__(self) -> None:
        self.packages: set[str] = set()
        self.read: dict[str, str] = {}  # Each path's checksum when it was first opened.
        self.written: set[str] = set()
        libraries = [*site.getsitepackages(), site.getusersitepackages(), str(Path(os.__file__).parent)]
        self._ignored = tuple(f"{folder}{os.sep}" for folder in [*libraries, "/proc", "/sys", "/dev", "/etc"])

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int) or not self._is_in_plug_in():
            return
        name, _, flags = arguments
        path = str(Path(os.fsdecode(name)).absolute())
        if flags & (os.O_WRONLY | os.O_RDWR):
            self.written.add(path)
        else:
            self.note(path)

    def note(self, path: str) -> None:
        if path not in self.read and self._is_data(path):
            self.read[path] = ""  # Taking the checksum opens the file, which calls this hook again.
            self.read[path] = _checksum(path)

    def _is_in_plug_in(self) -> bool:
        """What a library reads while it is being imported is its own, even if a plug-in imports it."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if str(frame.f_globals.get("__name__")).partition(".")[0] in self.packages:
                return True
            if frame.f_code.co_name == "<module>" and frame.f_code.co_filename.startswith(self._ignored):
                return False
        return False

    def _is_data(self, path: str) -> bool:
        """Source code is the fingerprint's concern, and a library's files are its version's."""
        is_code = path.endswith((".py", ".pyc")) or "__pycache__" in path
        return not is_code and not path.startswith(self._ignored) and os.path.isfile(path)  # noqa: PTH113


@cache
def _watcher() -> _Watcher:
    watcher = _Watcher()
    sys.addaudithook(watcher)
    return watcher


def watch(cell: Cell) -> None:
    """From now on, note what this process reads inside a call to, or an import of, the cell's plug-ins.

    A file that the cell's params name counts as read, in case a C library opens it.
    """
    watcher = _watcher()
    watcher.packages.update(own_packages(cell.loaded))
    for text in _strings_in(cell.params):
        watcher.note(str(Path(text).absolute()))


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _strings_in(each)


def files_read(cell: Cell) -> dict[str, str]:
    """The checksum of each path that plug-ins have read. Their own logs, caches and checkpoints are left out."""
    watcher = _watcher()
    own = {*watcher.written, cell.checkpoint}
    return {path: checksum for path, checksum in watcher.read.items() if path not in own and Path(path).exists()}


# Where the run was started


def listed(checksums: Mapping[str, str], sources: Sequence[Path]) -> Listing:
    """What a record says of these paths, which are noted for ``are_unchanged``.

    Args:
        sources: The modules that read them. A copy of those elsewhere may read other files of the same names.
    """
    paths = sorted(checksums)
    listing = [{"name": Path(path).name, "checksum": checksums[path]} for path in paths]
    note = _note_of(listing, sources)
    with suppress(OSError):  # Without the note, the record only counts as stale.
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(json.dumps(paths))
    return listing


def are_unchanged(listing: Listing, sources: Sequence[Path]) -> bool:
    """Whether the files that ``listed`` gave are still there, with the same content."""
    try:
        paths = json.loads(_note_of(listing, sources).read_bytes())
    except (OSError, ValueError):
        return False
    return [_checksum(path) for path in paths] == [file["checksum"] for file in listing]


def _note_of(listing: Listing, sources: Sequence[Path]) -> Path:
    cache_folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache_folder / "depbench" / "paths" / _digest([listing, str(Path.cwd()), sorted(map(str, sources))])


def _checksum(path: str) -> str:
    """Empty for a file that cannot be read."""
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError:
        return ""


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
