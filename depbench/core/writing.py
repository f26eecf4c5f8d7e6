"""Writing a file so that a kill or a full disk leaves the old one whole."""

import os
from contextlib import suppress
from pathlib import Path

from depbench.core.errors import InputError


def write_atomically(path: Path, content: bytes) -> None:
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(exist_ok=True)
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        with suppress(OSError):
            temporary.unlink()
        raise InputError(
            f"Cannot write {path}: {error.strerror}. What was stored before is whole. Put that right, and run the "
            "same command again."
        ) from error
