"""Reading image files from a folder, a zip or a tar. Nothing is ever unpacked to disk."""

import hashlib
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from depbench.core.errors import InputError

_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz")
_MAX_FILE_BYTES = 2**28


def decode(content: bytes, name: str, size: tuple[int, int], colour: bool, bilinear: bool = False) -> np.ndarray:
    """An image as uint8 of shape (channels, height, width), brought to ``size`` by a box or a bilinear filter."""
    resample = Image.Resampling.BILINEAR if bilinear else Image.Resampling.BOX
    try:
        with Image.open(BytesIO(content), formats=("PNG", "JPEG", "PPM", "BMP", "TIFF", "GIF", "WEBP")) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode == "F":
                raise ValueError("its pixels are floating-point, so their range is unknown")
            if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255.
                image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
            elif image.has_transparency_data:  # What lies under a transparent pixel is arbitrary.
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            pixels = np.asarray(image.convert("RGB" if colour else "L").resize(size[::-1], resample))
    except Image.UnidentifiedImageError:
        raise InputError(f"{name} is not a PNG, JPEG, PGM, BMP, TIFF, GIF or WebP image.") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {name}: {error}") from error
    return pixels.transpose(2, 0, 1) if colour else pixels[None]


def best_source(folder: Path, pattern: re.Pattern[str]) -> Path | None:
    """The folder itself or an archive in it: whichever has the most files that match. None if none has any."""
    if not folder.is_dir():
        return None
    sources = [folder, *sorted(path for path in folder.iterdir() if path.name.lower().endswith(_ARCHIVES))]
    counts = [sum(1 for _ in _matches(source, pattern, read=False)) for source in sources]
    return sources[counts.index(max(counts))] if any(counts) else None


def signature(source: Path, pattern: re.Pattern[str]) -> str:
    """A quick hash of the matching files' names and sizes, which tells one copy of a data set from another."""
    listing = sorted((match.groups(), size) for match, size, _ in _matches(source, pattern, read=False))
    return hashlib.sha256(repr(listing).encode()).hexdigest()[:16]


def read_images(
    source: Path, pattern: re.Pattern[str], size: tuple[int, int], colour: bool = False, bilinear: bool = False
) -> tuple[np.ndarray, list[dict[str, str]]]:
    """The images whose path matches, and the pattern's named groups for each.

    They are sorted by those groups, so that an archive and its unpacked folder give the same result.
    """
    found: dict[tuple[str, ...], tuple[np.ndarray, re.Match[str]]] = {}
    for match, _, content in _matches(source, pattern, read=True):
        if match.groups() in found:
            raise InputError(f"{source} holds one image twice: {found[match.groups()][1].string} and {match.string}.")
        found[match.groups()] = decode(content, f"{match.string} in {source}", size, colour, bilinear), match
    ordered = [found[key] for key in sorted(found)]
    return np.stack([pixels for pixels, _ in ordered]), [match.groupdict() for _, match in ordered]


def _matches(source: Path, pattern: re.Pattern[str], read: bool) -> Iterator[tuple[re.Match[str], int, bytes]]:
    """Each matching file with its size and, if ``read``, its content."""

    def wanted(name: str, size: int = 0) -> re.Match[str] | None:
        match = None if name.rpartition("/")[2].startswith("._") else pattern.search(name)  # macOS's side files.
        if match and size > _MAX_FILE_BYTES:
            raise InputError(f"{name} in {source} has {size:,} bytes, too many for one image.")
        return match

    with _readable(source):
        if source.is_dir():
            for folder, _, names in os.walk(source, followlinks=True):
                for path in (Path(folder, name) for name in names):
                    if match := wanted(path.relative_to(source).as_posix()):
                        yield match, path.stat().st_size, path.read_bytes() if read else b""
        elif source.suffix.lower() == ".zip":
            with zipfile.ZipFile(source) as archive:
                for entry in archive.infolist():
                    if match := wanted(entry.filename, entry.file_size):
                        yield match, entry.file_size, archive.read(entry) if read else b""
        else:
            with tarfile.open(source) as tar:
                for member in tar:
                    if member.isfile() and (match := wanted(member.name, member.size)):
                        yield match, member.size, file.read() if read and (file := tar.extractfile(member)) else b""


@contextmanager
def _readable(source: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error) as error:
        raise InputError(f"Cannot read {source}, which may be truncated or damaged: {error}") from error
