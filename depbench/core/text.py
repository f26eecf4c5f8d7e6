"""Reading a user's text file."""

import unicodedata
from pathlib import Path

from charset_normalizer import from_bytes

from depbench.core.errors import InputError


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252, without its byte-order mark, and with accents joined to their letters."""
    match = from_bytes(read_bytes(path), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100).best()
    if match is None or "\0" in str(match):
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8.")
    return unicodedata.normalize("NFC", str(match))
