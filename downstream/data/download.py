"""Checked downloads into the data folder."""

from pathlib import Path
from typing import Any

from depbench.core.errors import InputError
from depbench.downstream.data.catalog import DataFile
from depbench.downstream.data.files import data_folder, read_checked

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
