"""Turning blocks into HTML or Markdown, with users' text kept as text."""

import base64
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from depbench.reports.blocks import Finding, Picture, Section, counted
from depbench.reports.escaping import for_markdown, one_line
from depbench.reports.style import embolden_own, is_own

_DOTS_AN_INCH = 130


def as_png(picture: Picture, sharpness: int = 1) -> bytes:
    embolden_own(picture.figure)
    file = BytesIO()
    picture.figure.savefig(file, format="png", dpi=sharpness * _DOTS_AN_INCH)
    return file.getvalue()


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
