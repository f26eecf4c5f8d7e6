"""Reading a user's text file, and writing a file so that a kill or a full disk leaves the old one whole."""

import os
import unicodedata
from contextlib import suppress
from pathlib import Path

from charset_normalizer import from_bytes

from depbench.core.errors import InputError

WINDOWS_1252 = "cp1252"


class NotTextError(InputError):
    """A file is binary, or in another encoding."""


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path) -> str:
    """A file in UTF-8, UTF-16 or Windows-1252, as ``decode`` gives it."""
    return decode(read_bytes(path), path)[0]


def decode(content: bytes, path: Path, encoding: str | None = None) -> tuple[str, str]:
    """The text, without its byte-order mark and with accents joined to their letters, and its encoding.

    Args:
        path: What errors call the content.
        encoding: By default, whichever of UTF-8, UTF-16 and Windows-1252 fits.
    """
    if encoding is None:
        matches = from_bytes(content, cp_isolation=["utf_8", "utf_16", WINDOWS_1252], threshold=100)
        # Bytes are never valid UTF-8 by chance, though a short file with a rare sign may look likelier in Windows-1252.
        encoding = min((match.encoding for match in matches), key=lambda name: name != "utf_8", default="utf_8")
    try:
        text = content.decode(encoding)
    except LookupError as error:
        raise InputError(f"Unknown encoding {encoding!r}. Give a name such as utf-8, cp1251 or shift_jis.") from error
    except UnicodeError as error:
        raise NotTextError(f"{path} is not text in {encoding}: {error}.") from error
    if "\0" in text:
        raise NotTextError(f"{path} is not text in {encoding}: it holds zero bytes.")
    return unicodedata.normalize("NFC", text.removeprefix("\ufeff")), encoding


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
