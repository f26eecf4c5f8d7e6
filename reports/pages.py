"""Turning blocks into HTML or Markdown, with users' text kept as text."""

import base64
import re
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from depbench.reports.blocks import Picture, Section


def as_png(picture: Picture) -> bytes:
    picture.figure.savefig(file := BytesIO(), format="png", dpi=130)
    return file.getvalue()


def render_page(
    title: str,
    intro: str,
    cautions: Sequence[str],
    findings: Sequence[tuple[str, str]] | None,
    sections: Sequence[Section],
    images: Mapping[str, bytes],
    has_files: bool = True,
) -> str:
    """One self-contained page; without findings, it has no opening. With ``has_files``, captions name their PDFs."""
    encoded = {name: base64.b64encode(image).decode() for name, image in images.items()}
    parts = {"cautions": cautions, "findings": findings, "sections": sections, "images": encoded}
    return render("report.html", title=title, intro=intro, has_files=has_files, **parts)


def render(name: str, **context: Any) -> str:
    environment = Environment(
        loader=PackageLoader("depbench.reports"),
        autoescape=name.endswith(".html"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["markdown"] = lambda text: re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(text.split()))
    environment.tests["picture"] = lambda block: isinstance(block, Picture)
    return environment.get_template(f"{name}.j2").render(context)
