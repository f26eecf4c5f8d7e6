"""Drawing and saving the one-file pages of ``measure`` and ``screen``."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib

from depbench.core.errors import InputError
from depbench.core.writing import write_atomically
from depbench.reports.blocks import Picture, Section
from depbench.reports.escaping import printable
from depbench.reports.pages import as_png, render_page
from depbench.reports.style import RC, plain

_LABEL_LETTERS = 28
_HEAD_BYTES = 1000  # The title lies within these.


@contextmanager
def drawing() -> Iterator[None]:
    """The look of the reports. Figures are to be made and saved inside it."""
    with matplotlib.rc_context(RC), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables still show such names whole.
        yield


def axis_label(value: object) -> str:
    """A user's name or label, short and safe in a figure."""
    text = printable(f"{value:.10g}" if isinstance(value, float) else str(value))
    if len(text) > _LABEL_LETTERS:
        text = f"{text[: _LABEL_LETTERS - 1]}…"
    return plain(text)


def save_page(
    command: str,
    path: Path,
    intro: str,
    cautions: Sequence[str],
    findings: Sequence[tuple[str, str]],
    sections: Sequence[Section],
) -> Path:
    """Write ``path``, or COMMAND.html in it unless it ends in .html. Only a page of this command is overwritten."""
    if path.suffix.lower() not in (".html", ".htm"):
        path = path / f"{command}.html"
    images: dict[str, bytes] = {}
    for section in sections:
        images |= {block.name: as_png(block) for block in section.blocks if isinstance(block, Picture)}
    title = f"depbench {command}"
    page = render_page(title, intro, list(map(printable, cautions)), findings, sections, images, has_files=False)
    try:
        if path.exists() and f"<title>{title}</title>".encode() not in path.read_bytes()[:_HEAD_BYTES]:
            raise InputError(f"{path} exists, and `{title}` did not write it. Choose another name.")
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    write_atomically(path, page.encode())
    return path
