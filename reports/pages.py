"""Turning blocks into HTML or Markdown, with users' text kept as text."""

import base64
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from depbench.reports.blocks import Finding, Picture, Section
from depbench.reports.escaping import for_markdown, one_line

_DOTS_AN_INCH = 130


def as_png(picture: Picture) -> bytes:
    file = BytesIO()
    picture.figure.savefig(file, format="png", dpi=_DOTS_AN_INCH)
    return file.getvalue()


def render_page(
    title: str,
    intro: str,
    cautions: Sequence[str],
    findings: Sequence[Finding] | None,
    sections: Sequence[Section],
    images: Mapping[str, bytes],
    has_files: bool = True,
) -> str:
    """One self-contained page; without findings, it has no opening. With ``has_files``, captions name their PDFs."""
    encoded = {name: base64.b64encode(image).decode() for name, image in images.items()}
    parts = {"cautions": cautions, "findings": findings, "sections": sections, "images": encoded}
    return render("report.html", title=title, intro=intro, has_files=has_files, **parts)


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
    return environment.get_template(f"{name}.j2").render(context)


def _for_html(value: object) -> object:
    """Jinja escapes the tags. What a macro has already made is left as it is."""
    if not isinstance(value, str) or hasattr(value, "__html__"):
        return value
    return one_line(value)


def _for_markdown(value: object) -> str:
    return for_markdown(str(value))
