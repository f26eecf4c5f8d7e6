"""Turning blocks into files: pages as HTML or Markdown, pictures as PNG and PDF, and tables as LaTeX and CSV."""

import base64
import csv
import re
from collections.abc import Mapping, Sequence
from io import BytesIO, StringIO
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from depbench.core.files import write_atomically
from depbench.reports.blocks import Finding, Picture, Section, Table, counted
from depbench.reports.escaping import for_markdown, for_spreadsheet, one_line
from depbench.reports.latex import FIRST_LINE, as_latex
from depbench.reports.style import embolden_own, is_own

_DOTS_AN_INCH = 130
_NAME_LETTERS = 80
_PLAIN_NUMBER = re.compile(r"[+-]?\d[\d,]*(\.\d+)?%?")


def as_png(picture: Picture, sharpness: int = 1) -> bytes:
    embolden_own(picture.figure)
    file = BytesIO()
    picture.figure.savefig(file, format="png", dpi=sharpness * _DOTS_AN_INCH)
    return file.getvalue()


def write_picture(picture: Picture, folder: Path) -> bytes:
    """Write the PNG and the PDF, and return the PNG."""
    png = as_png(picture)
    picture.figure.set_layout_engine("none")  # The layout is done, and is half the cost.
    pdf = BytesIO()
    picture.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    write_atomically(folder / f"{picture.name}.png", png)
    write_atomically(folder / f"{picture.name}.pdf", pdf.getvalue())
    return png


def render_page(
    title: str,
    intro: str,
    cautions: Sequence[str],
    findings: Sequence[Finding],
    sections: Sequence[Section],
    images: Mapping[str, bytes],
    has_files: bool = True,
) -> str:
    """One short, self-contained page, with nothing folded. With ``has_files``, captions name their PDFs."""
    parts = {"cautions": cautions, "findings": findings, "sections": sections, "images": images}
    return render("page.html", title=title, intro=intro, has_files=has_files, table_files={}, **parts)


def render(name: str, **context: Any) -> str:
    """Fill in a template. Every value is escaped, so that no template can forget to."""
    is_html = name.endswith(".html")
    environment = Environment(
        loader=PackageLoader("depbench.reports"),
        autoescape=is_html,
        finalize=_for_html if is_html else _for_markdown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["picture"] = lambda block: isinstance(block, Picture)
    environment.tests["own"] = lambda cell: is_own(str(cell))
    environment.filters["png"] = _as_address
    environment.filters["identity"] = id
    environment.filters["counted"] = counted
    return environment.get_template(f"{name}.j2").render(context)


def _as_address(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _for_html(value: object) -> object:
    """Jinja escapes the tags. What a macro has already made is left as it is."""
    if not isinstance(value, str) or hasattr(value, "__html__"):
        return value
    return one_line(value)


def _for_markdown(value: object) -> str:
    if hasattr(value, "__html__"):  # A macro has made it, and escaped its parts.
        return str(value)
    return for_markdown(str(value))


def named_tables(tables: Sequence[tuple[str, Table]]) -> dict[str, Table]:
    """Each table, given with the title of its section, by the stem of its files."""
    named: dict[str, Table] = {}
    for section, table in tables:
        named[_free_stem(f"{section} {table.title}", list(named))] = table
    return named


def write_tables(tables: Mapping[str, Table], folder: Path) -> None:
    _remove_earlier(folder)
    for stem, table in tables.items():
        write_atomically(folder / f"{stem}.tex", as_latex(table, is_own).encode())
        write_atomically(folder / f"{stem}.csv", as_csv(table).encode("utf-8-sig"))  # Excel needs the mark to read ρ.


def _remove_earlier(folder: Path) -> None:
    """A table of an earlier report would pass for one of this. Files that a user put here stay."""
    for path in folder.glob("*.tex"):
        if path.read_bytes().startswith(FIRST_LINE.encode()):
            path.unlink()
            path.with_suffix(".csv").unlink(missing_ok=True)


def _free_stem(title: str, taken: Sequence[str]) -> str:
    words = re.findall(r"[a-z0-9]+", title.lower())
    first_choice = "-".join(words)[:_NAME_LETTERS].rstrip("-") or "table"
    stem = first_choice
    count = 1
    while stem in taken:
        count += 1
        stem = f"{first_choice}-{count}"
    return stem


def as_csv(table: Table) -> str:
    file = StringIO()
    writer = csv.writer(file, lineterminator="\n")
    for row in (table.columns, *table.rows):
        writer.writerow(map(_spreadsheet_cell, row))
    return file.getvalue()


def _spreadsheet_cell(cell: object) -> str:
    """A negative number is no formula, and stays a number."""
    text = one_line(str(cell))
    return text if _PLAIN_NUMBER.fullmatch(text) else for_spreadsheet(text)
