"""Writing a run's report.html, summary.md, results.csv and figures/."""

import base64
import re
from io import BytesIO
from pathlib import Path

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined

from depbench.harness.store import Run, write_atomically
from depbench.reports import appendix
from depbench.reports.blocks import Picture
from depbench.reports.dsf.chapter import dsf_chapter
from depbench.reports.fairness.chapter import fairness_chapter
from depbench.reports.frames import cell_frame, long_frame
from depbench.reports.style import RC
from depbench.reports.truth.chapter import timing_chapter, truth_chapter


def write_report(run: Run, folder: Path) -> Path:
    """Returns the page's path. The table is written first, so that no fault in a figure can cost it."""
    write_atomically(folder / "results.csv", long_frame(run.records).to_csv(index=False, lineterminator="\n").encode())
    (folder / "figures").mkdir(exist_ok=True)
    cells = cell_frame(run.records)
    with matplotlib.rc_context(RC):
        writers = [timing_chapter] if run.suite == "timing" else [truth_chapter, fairness_chapter, dsf_chapter]
        chapters = [write(cells) for write in writers]
        sections = [section for chapter in chapters for section in chapter.sections if section.blocks]
        pictures = [block for section in sections for block in section.blocks if isinstance(block, Picture)]
        images = {picture.name: _save(picture, folder / "figures") for picture in pictures}
    context = {
        "run": run,
        "cautions": appendix.cautions(run),
        "findings": [finding for chapter in chapters for finding in chapter.findings],
        "sections": [*sections, appendix.unfinished(run), appendix.origins(run)],
        "images": images,
    }
    for name, is_page in (("summary.md", False), ("report.html", True)):
        write_atomically(folder / name, _environment(is_page).get_template(f"{name}.j2").render(context).encode())
    return folder / "report.html"


def _environment(autoescape: bool) -> Environment:
    environment = Environment(
        loader=PackageLoader("depbench.reports"),
        autoescape=autoescape,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["markdown"] = lambda text: re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(text.split()))
    environment.tests["picture"] = lambda block: isinstance(block, Picture)
    return environment


def _save(picture: Picture, folder: Path) -> str:
    """Write the PNG and the PDF, and return the PNG in base 64."""
    png, pdf = BytesIO(), BytesIO()
    picture.figure.savefig(png, format="png", dpi=130)
    picture.figure.set_layout_engine("none")  # The layout is done, and is half the cost.
    picture.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    write_atomically(folder / f"{picture.name}.png", png.getvalue())
    write_atomically(folder / f"{picture.name}.pdf", pdf.getvalue())
    return base64.b64encode(png.getvalue()).decode()
