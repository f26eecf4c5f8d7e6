"""Published image collections whose labels are in their file names. docs/dsf.md gives each layout and split.

Users bring their own copy, at any image size, so a record's checksum is that of the decoded pixels.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from depbench.core.errors import InputError
from depbench.downstream.data.archives import best_source, read_images, signature
from depbench.downstream.data.files import data_folder
from depbench.downstream.data.images import Benchmark, alternate, from_labels, split_within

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
            raise InputError(
                f"{name} is missing. Get {self.origin} and put it in {data_folder() / self.folder}, packed or "
                f"unpacked. Its images are named like {self.example}. DEPBENCH_DATA names another data folder."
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
