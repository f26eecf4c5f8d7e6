"""Reading image files from a folder, a zip or a tar. Nothing is ever unpacked to disk."""

import hashlib
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from depbench.core.errors import InputError

_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz")
_FORMATS = ("PNG", "JPEG", "PPM", "BMP", "TIFF", "GIF", "WEBP")
_MAX_FILE_BYTES = 2**28  # No image of these data sets comes near it, and a damaged archive can claim any size.
_SIXTEEN_TO_EIGHT_BITS = 65535 / 255


class _File(NamedTuple):
    """``name`` is the path inside the source. ``read`` works only while the source is being walked."""

    name: str
    size: int
    read: Callable[[], bytes]


class _Match(NamedTuple):
    """``content`` is empty unless it was asked for."""

    name: re.Match[str]
    content: bytes


def decode(content: bytes, name: str, size: tuple[int, int], colour: bool, bilinear: bool = False) -> np.ndarray:
    """An image as uint8 of shape (channels, height, width), brought to ``size`` by a box or a bilinear filter."""
    height, width = size
    mode = "RGB" if colour else "L"
    resample = Image.Resampling.BILINEAR if bilinear else Image.Resampling.BOX
    try:
        with Image.open(BytesIO(content), formats=_FORMATS) as opened:
            image = _opaque_bytes(ImageOps.exif_transpose(opened))
            pixels = np.asarray(image.convert(mode).resize((width, height), resample))
    except Image.UnidentifiedImageError:
        raise InputError(f"{name} is not a PNG, JPEG, PGM, BMP, TIFF, GIF or WebP image.") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {name}: {error}") from error
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def _opaque_bytes(image: Image.Image) -> Image.Image:
    """The image with eight bits a channel, and white where it was transparent."""
    if image.mode == "F":
        raise ValueError("its pixels are floating-point, so their range is unknown")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255.
        scaled = np.asarray(image) / _SIXTEEN_TO_EIGHT_BITS
        return Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:  # What lies under a transparent pixel is arbitrary.
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def best_source(folder: Path, pattern: re.Pattern[str]) -> Path | None:
    """The folder itself or an archive in it: whichever has the most files that match. None if none has any."""
    if not folder.is_dir():
        return None
    archives = sorted(path for path in folder.iterdir() if path.name.lower().endswith(_ARCHIVES))
    counts = {source: len(list(_matches(source, pattern, read=False))) for source in [folder, *archives]}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] else None


def signature(source: Path, pattern: re.Pattern[str]) -> str:
    """A hash of the matching files' names and bytes. It is the same packed or unpacked, and needs no decoding."""
    matches = _matches(source, pattern, read=True)
    listing = sorted((match.name.groups(), hashlib.sha256(match.content).hexdigest()) for match in matches)
    return hashlib.sha256(repr(listing).encode()).hexdigest()[:16]


def read_images(
    source: Path, pattern: re.Pattern[str], size: tuple[int, int], colour: bool = False, bilinear: bool = False
) -> tuple[np.ndarray, list[dict[str, str]]]:
    """The images whose path matches, and the pattern's named groups for each.

    They are sorted by those groups, so that an archive and its unpacked folder give the same result.
    """
    names: dict[tuple[str, ...], re.Match[str]] = {}
    pixels = {}
    for name, content in _matches(source, pattern, read=True):
        key = name.groups()
        if key in names:
            raise InputError(f"{source} holds one image twice: {names[key].string} and {name.string}.")
        names[key] = name
        pixels[key] = decode(content, f"{name.string} in {source}", size, colour, bilinear)
    keys = sorted(names)
    return np.stack([pixels[key] for key in keys]), [names[key].groupdict() for key in keys]


def _matches(source: Path, pattern: re.Pattern[str], read: bool) -> Iterator[_Match]:
    try:
        for file in _files(source):
            name = pattern.search(file.name)
            is_macos_side_file = PurePosixPath(file.name).name.startswith("._")
            if name is None or is_macos_side_file:
                continue
            if file.size > _MAX_FILE_BYTES:
                raise InputError(f"{file.name} in {source} has {file.size:,} bytes, too many for one image.")
            yield _Match(name, file.read() if read else b"")
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error) as error:
        raise InputError(f"Cannot read {source}, which may be truncated or damaged: {error}") from error


def _files(source: Path) -> Iterator[_File]:
    if source.is_dir():
        return _in_folder(source)
    if source.suffix.lower() == ".zip":
        return _in_zip(source)
    return _in_tar(source)


def _in_folder(source: Path) -> Iterator[_File]:
    for folder, _, names in os.walk(source, followlinks=True):
        for name in names:
            path = Path(folder, name)
            if path.is_file():
                yield _File(path.relative_to(source).as_posix(), path.stat().st_size, path.read_bytes)


def _in_zip(source: Path) -> Iterator[_File]:
    with zipfile.ZipFile(source) as archive:
        for entry in archive.infolist():
            yield _File(entry.filename, entry.file_size, partial(archive.read, entry))


def _in_tar(source: Path) -> Iterator[_File]:
    with tarfile.open(source) as archive:
        for member in archive:
            if member.isfile():
                yield _File(member.name, member.size, partial(_read_member, archive, member))


def _read_member(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    file = archive.extractfile(member)
    assert file is not None
    return file.read()
