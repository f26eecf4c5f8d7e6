"""Finding data files, and refusing any that are not the published ones."""

import hashlib
import os
from pathlib import Path

from depbench.core.errors import InputError, unknown_name
from depbench.downstream.data.catalog import FILES, DataFile


def data_folder() -> Path:
    """``DEPBENCH_DATA`` if it is set, otherwise the user's cache."""
    chosen = os.environ.get("DEPBENCH_DATA")
    if chosen:
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "depbench"


def files_of(name: str) -> tuple[DataFile, ...]:
    if name not in FILES:
        raise unknown_name("data set", name, FILES)
    return FILES[name]


def read_checked(file: DataFile) -> bytes:
    """The file's bytes. They are hashed after reading, so what is parsed is what was checked."""
    path = data_folder() / file.path
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise InputError(
            f"{path} is missing. Run `depbench data` to download it, or fetch {file.url} and put it there. "
            "DEPBENCH_DATA names another data folder."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if hashlib.sha256(content).hexdigest() != file.sha256:
        fault = "truncated" if len(content) < file.size else "altered"
        raise InputError(
            f"{path} is {fault}: it has {len(content)} bytes against the published {file.size}, and its SHA-256 "
            "checksum differs (changed line ends are enough). Move it away and run `depbench data`."
        )
    return content


def check_files(name: str) -> None:
    """Raise an ``InputError`` unless all of a data set's files are there as published."""
    for file in files_of(name):
        read_checked(file)


def checksum(name: str) -> str:
    """One checksum for a data set's files."""
    return hashlib.sha256("".join(file.sha256 for file in files_of(name)).encode()).hexdigest()[:16]
