"""The published data files: where they come from, where they are kept, and their download.

Each file is pinned by its SHA-256 and checked whenever it is read, so no result can come from an altered copy.
"""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from depbench.core.errors import InputError, UnsupportedError, unknown_name

_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases/"
_PROPUBLICA = "https://raw.githubusercontent.com/propublica/compas-analysis/bafff5da3f2e45eca6c2d5055faad269defd135a/"
_MNIST = "https://storage.googleapis.com/cvdf-datasets/mnist/"
_CEBAB = "https://raw.githubusercontent.com/CEBaBing/CEBaB/40e68518fe66a3b5e53b52741c5b180c8a096295/"
_CHAMBER = "https://causalchamber.s3.eu-central-1.amazonaws.com/downloadables/"


class MissingDataError(UnsupportedError):
    """A data set has not been fetched. The message says how to get it, and a cell that needs it is skipped."""


@dataclass(frozen=True)
class DataFile:
    """``path`` is relative to the data folder."""

    path: str
    url: str
    size: int
    sha256: str

    @property
    def fetch_command(self) -> str:
        names = [name for name, files in FILES.items() if self in files]
        return " ".join(["depbench data", *names])


FILES = {
    "adult": (
        DataFile(
            "adult/adult.data",
            _UCI + "adult/adult.data",
            3974305,
            "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
        ),
        DataFile(
            "adult/adult.test",
            _UCI + "adult/adult.test",
            2003153,
            "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
        ),
    ),
    "compas": (
        DataFile(
            "compas/compas-scores-two-years-violent.csv",
            _PROPUBLICA + "compas-scores-two-years-violent.csv",
            1603205,
            "918e218ba181d4db8a7266977d23ca7a5ecf1bc7d5defd7b2f27bf3cbd9763e3",
        ),
    ),
    "german": (
        DataFile(
            "german/german.data",
            _UCI + "statlog/german/german.data",
            79793,
            "b21f3d81db8071257d5ff1deaeba1fd4303b62712e6fcc9715c7a86202cb5871",
        ),
    ),
    "drug": (
        DataFile(
            "drug/drug_consumption.data",
            _UCI + "00373/drug_consumption.data",
            346695,
            "90b8cf500b07ad455baf9fe1dc519998c75a1df6d87f6bd7069176f0826ea8c1",
        ),
    ),
    "crime": (
        DataFile(
            "communities/communities.data",
            _UCI + "communities/communities.data",
            1102815,
            "09e0b5c07eae24c1efab19b2edee05e160e7f5743b6f31e31eec3d73624da2ea",
        ),
    ),
    "mnist": (
        DataFile(
            "mnist/train-images-idx3-ubyte.gz",
            _MNIST + "train-images-idx3-ubyte.gz",
            9912422,
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        ),
        DataFile(
            "mnist/train-labels-idx1-ubyte.gz",
            _MNIST + "train-labels-idx1-ubyte.gz",
            28881,
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        ),
        DataFile(
            "mnist/t10k-images-idx3-ubyte.gz",
            _MNIST + "t10k-images-idx3-ubyte.gz",
            1648877,
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        ),
        DataFile(
            "mnist/t10k-labels-idx1-ubyte.gz",
            _MNIST + "t10k-labels-idx1-ubyte.gz",
            4542,
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    ),
    "cebab": (
        DataFile(
            "cebab/CEBaB-v1.1.zip",
            _CEBAB + "CEBaB-v1.1.zip",
            2243815,
            "afe8ebcb5d18f33297512cd5c7e05f1590b82fb0683367042454c3eda7d5c6ae",
        ),
    ),
    "chamber": (
        DataFile(
            "chamber/lt_interventions_standard_v1.zip",
            _CHAMBER + "lt_interventions_standard_v1.zip",
            3909455,
            "8781960b5fff5d752f57566393d4b0f8706cac9b2cd2a3d3226442f17c7bab60",
        ),
    ),
}


# Reading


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
        raise MissingDataError(
            f"{path} is missing. Run `{file.fetch_command}` to download it, or fetch {file.url} and put it there. "
            "DEPBENCH_DATA names another data folder."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if hashlib.sha256(content).hexdigest() != file.sha256:
        fault = "truncated" if len(content) < file.size else "altered"
        raise InputError(
            f"{path} is {fault}: it has {len(content)} bytes against the published {file.size}, and its SHA-256 "
            f"checksum differs (changed line ends are enough). Move it away and run `{file.fetch_command}`."
        )
    return content


def check_files(name: str) -> None:
    """Raise an ``InputError`` unless all of a data set's files are there as published."""
    for file in files_of(name):
        read_checked(file)


def checksum(name: str) -> str:
    """One checksum for a data set's files."""
    return hashlib.sha256("".join(file.sha256 for file in files_of(name)).encode()).hexdigest()[:16]


# Downloading

_RETRIES = 2  # Enough for a dropped connection. pooch waits 1 s and then 2 s, so a machine offline soon hears so.
_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 2**16


def ensure(file: DataFile, progress: Any = False) -> bool:
    """Download the file unless it is there, and check it. Returns whether it was downloaded.

    A file that is there but wrong is an error, and is left alone: it may be someone's work.
    ``progress`` follows pooch's interface for progress bars.
    """
    path = data_folder() / file.path
    is_absent = not path.exists()
    if is_absent:
        try:
            _download(file, path, progress)
        except (OSError, ValueError) as error:
            cause = "what arrived has the wrong checksum" if "SHA256" in str(error) else type(error).__name__
            raise InputError(
                f"Could not download {file.url} ({cause}). Get that file another way and put it at {path}."
            ) from error
    read_checked(file)
    return is_absent


def _download(file: DataFile, path: Path, progress: Any) -> None:
    import pooch  # Here, because nothing but a download needs it.

    pooch.get_logger().setLevel("WARNING")
    http = pooch.HTTPDownloader(progressbar=progress, timeout=_TIMEOUT_SECONDS, chunk_size=_CHUNK_BYTES)

    def attempt(url: str, temporary: str, fetcher: Any) -> None:
        # pooch's temporary file is readable by its owner alone. One made afresh follows the umask.
        Path(temporary).unlink()
        if progress:
            progress.reset()
        http(url, temporary, fetcher)

    fetcher = pooch.Pooch(
        path.parent,
        base_url="",
        registry={path.name: f"sha256:{file.sha256}"},
        urls={path.name: file.url},
        retry_if_failed=_RETRIES,
    )
    fetcher.fetch(path.name, downloader=attempt)
