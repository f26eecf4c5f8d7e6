"""Checked downloads into the data folder."""

from typing import Any

from depbench.core.errors import InputError
from depbench.downstream.data.catalog import DataFile
from depbench.downstream.data.files import data_folder, read_checked


def ensure(file: DataFile, progress: Any = False) -> bool:
    """Download the file unless it is there, and check it. Returns whether it was downloaded.

    A file that is there but wrong is an error, and is left alone: it may be someone's work.
    ``progress`` follows pooch's interface for progress bars.
    """
    path = data_folder() / file.path
    absent = not path.exists()
    if absent:
        import pooch

        pooch.get_logger().setLevel("WARNING")
        try:
            downloader = pooch.HTTPDownloader(progressbar=progress, timeout=30, chunk_size=2**16)
            pooch.retrieve(file.url, f"sha256:{file.sha256}", path.name, path.parent, downloader=downloader)
        except (OSError, ValueError) as error:
            cause = "what arrived has the wrong checksum" if "SHA256" in str(error) else type(error).__name__
            raise InputError(
                f"Could not download {file.url} ({cause}). Get that file another way and put it at {path}."
            ) from error
    read_checked(file)
    return absent
