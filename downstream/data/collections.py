"""Published image collections whose labels are in their file names. results/dsf/README.md gives each layout.

Users bring their own copy, at any image size, as a folder, a zip or a tar. Nothing is ever unpacked to disk. A cell
names its copy by a signature of the files' bytes, and a record's checksum is that of the decoded pixels.
"""

import hashlib
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from depbench.core.errors import InputError
from depbench.downstream.data.catalog import MissingDataError, data_folder
from depbench.downstream.data.images import Benchmark, alternate, from_labels, split_within

# Reading images from a folder or an archive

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


# The collections

Names = Sequence[dict[str, str]]
Labels = tuple[list[str], list[str]]  # The level of s, and the part, of each image.

_SIDES = ("front", "right", "back", "left")
_CAMERAS = {"130": "−30°", "140": "−15°", "051": "0°", "050": "15°", "041": "30°"}
_FLASHES = {"00": "neutral", "07": "frontal", "01": "left", "13": "right"}
# Yale B's lights fall into five bands of azimuth, as many as the levels of s in its usual protocol.
_FRONTAL_DEGREES = 15
_NEAR_DEGREES = 60
_COIL_DEGREES_A_POSE = 5


@dataclass(frozen=True)
class Copy:
    """A data set that users fetch themselves.

    Attributes:
        folder: Where it goes in the data folder.
        pattern: Finds the images, and names their label ``y``.
        example: A path that matches.
        origin: What to get, to follow the word "Get".
        size: The (height, width) that images are given.
    """

    folder: str
    pattern: str
    example: str
    origin: str
    size: tuple[int, int]

    def source(self) -> Path | None:
        return best_source(data_folder() / self.folder, re.compile(self.pattern))

    def signature(self) -> str | None:
        """None if there is no copy."""
        source = self.source()
        return signature(source, re.compile(self.pattern)) if source else None

    def check_unchanged(self, name: str, planned: str | None) -> None:
        """A record names its copy by the signature that the run was planned with, so it must be made from that one."""
        self.find(name)
        if self.signature() != planned:
            raise InputError(
                f"{name} has changed since this run began, or this worker has another copy. Run the command again."
            )

    def find(self, name: str) -> Path:
        source = self.source()
        if source is None:
            raise MissingDataError(
                f"{name} is missing. Get {self.origin} and put it in {data_folder() / self.folder}, packed or "
                f"unpacked. Its images are named like {self.example}, and `depbench data {name}` checks them. "
                "DEPBENCH_DATA names another data folder."
            )
        return source


@dataclass(frozen=True)
class Collection(Copy):
    label: Callable[[Names], Labels]


def _held_out(conditions: Sequence[tuple[int, ...]], levels: list[str]) -> Labels:
    """Alternate the conditions between the parts, level by level, so that no condition is in two parts."""
    order = sorted(set(zip(levels, conditions, strict=True)))
    parts = {pair: alternate(position) for position, pair in enumerate(order)}
    return levels, [parts[pair] for pair in zip(levels, conditions, strict=True)]


def _by_yaw(yaws: Sequence[int]) -> Labels:
    """Four sides of 90°. Going round the circle, neighbouring yaws fall in different parts."""
    sides = [_SIDES[(yaw + 45) % 360 // 90] for yaw in yaws]
    parts = {yaw: alternate(position) for position, yaw in enumerate(sorted(set(yaws)))}
    return sides, [parts[yaw] for yaw in yaws]


def _by_coil_pose(names: Names) -> Labels:
    return _by_yaw([_COIL_DEGREES_A_POSE * int(name["pose"]) for name in names])


def _by_chair_yaw(names: Names) -> Labels:
    return _by_yaw([int(name["yaw"]) for name in names])


def _light_band(azimuth: int) -> str:
    if abs(azimuth) <= _FRONTAL_DEGREES:
        return "frontal"
    side = "left" if azimuth < 0 else "right"
    if abs(azimuth) <= _NEAR_DEGREES:
        return side
    return f"far {side}"


def _by_light(names: Names) -> Labels:
    directions = [(int(name["azimuth"]), int(name["elevation"])) for name in names]
    return _held_out(directions, [_light_band(azimuth) for azimuth, _ in directions])


def _multipie(nuisance: str, levels: dict[str, str]) -> Collection:
    """``nuisance`` is the part of a file's name that gives s, and ``levels`` names each of its values."""

    def label(names: Names) -> Labels:
        people = [name["y"] for name in names]
        return [levels[name[nuisance]] for name in names], split_within(people)

    return Collection(
        "multipie",
        rf"(?:^|/)(?P<y>\d{{3}})_(\d\d)_(\d\d)_(?P<camera>{'|'.join(_CAMERAS)})_(?P<flash>{'|'.join(_FLASHES)})\.png$",
        "session01/multiview/001/01/05_1/001_01_01_051_07.png",
        "Multi-PIE, which Carnegie Mellon University licenses,",
        (48, 64),
        label,
    )


COLLECTIONS = {
    "yaleb": Collection(
        "yaleb",
        r"yaleB(?P<y>\d\d)_P00A(?P<azimuth>[+-]\d{3})E(?P<elevation>[+-]\d\d)\.pgm$",
        "CroppedYale/yaleB01/yaleB01_P00A+000E+00.pgm",
        "a copy of CroppedYale.zip, the cropped Extended Yale Face Database B (its publisher's address is dead),",
        (32, 28),
        _by_light,
    ),
    "coil20": Collection(
        "coil20",
        r"obj(?P<y>\d+)__(?P<pose>\d+)\.png$",
        "coil-20-proc/obj1__0.png",
        "https://www.cs.columbia.edu/CAVE/databases/SLAM_coil-20_coil-100/coil-20/coil-20-proc.zip",
        (32, 32),
        _by_coil_pose,
    ),
    "chairs": Collection(
        "chairs",
        r"(?P<y>[^/]+)/renders/image_\d+_p(\d+)_t(?P<yaw>\d+)_r\d+\.png$",
        "rendered_chairs/<chair>/renders/image_001_p020_t011_r096.png",
        "http://www.di.ens.fr/willow/research/seeing3Dchairs/data/rendered_chairs.tar",
        (64, 64),
        _by_chair_yaw,
    ),
    "multipie-light": _multipie("flash", _FLASHES),
    "multipie-pose": _multipie("camera", _CAMERAS),
}


def find(name: str) -> Path:
    return COLLECTIONS[name].find(name)


def load_collection(name: str) -> Benchmark:
    collection = COLLECTIONS[name]
    source = find(name)
    pixels, names = read_images(source, re.compile(collection.pattern), collection.size)
    levels, parts = collection.label(names)
    return from_labels(str(source), pixels, [found["y"] for found in names], levels, parts)
