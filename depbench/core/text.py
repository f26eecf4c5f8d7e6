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
    matches = from_bytes(read_bytes(path), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100)
    # Bytes are never valid UTF-8 by chance, though a short file with a rare sign may look likelier in Windows-1252.
    match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if match is None or "\0" in str(match):
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8.")
    return unicodedata.normalize("NFC", str(match))
