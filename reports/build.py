"""Writing a run's report.html, summary.md, results.csv, figures/ and pages/."""

from io import BytesIO
from pathlib import Path

import matplotlib

from depbench.core.writing import write_atomically
from depbench.harness.store import Run
from depbench.reports import appendix, published
from depbench.reports.blocks import Picture
from depbench.reports.dsf.chapter import dsf_chapter
from depbench.reports.fairness.chapter import fairness_chapter
from depbench.reports.frames import cell_frame, long_frame
from depbench.reports.pages import as_png, render, render_page
from depbench.reports.penalties.chapter import penalties_chapter
from depbench.reports.style import RC
from depbench.reports.tasks.chapter import tasks_chapter
from depbench.reports.truth.chapter import timing_chapter, truth_chapter

# Each takes the cells that are its own, and writes nothing if there are none.
_CHAPTERS = [
    truth_chapter,
    tasks_chapter,
    penalties_chapter,
    fairness_chapter,
    dsf_chapter,
]


def write_report(run: Run, folder: Path) -> Path:
    """Returns the page's path. The table is written first, so that no fault in a figure can cost it."""
    write_atomically(folder / "results.csv", long_frame(run.records).to_csv(index=False, lineterminator="\n").encode())
    companions = published.companions(run.records, published.shipped(run.suite))
    cells = cell_frame([*run.records, *companions])
    with matplotlib.rc_context(RC):
        writers = [timing_chapter] if run.suite == "timing" else _CHAPTERS
        chapters = [write(cells) for write in writers]
        sections = [section for chapter in chapters for section in chapter.sections if section.blocks]
        pictures = [block for section in sections for block in section.blocks if isinstance(block, Picture)]
        images = {picture.name: _save(picture, folder / "figures") for picture in pictures}
    cautions = [*appendix.cautions(run), *appendix.borrowed(companions)]
    findings = [finding for chapter in chapters for finding in chapter.findings]
    sections += [appendix.unfinished(run), appendix.origins(run)]
    summary = render("summary.md", run=run, cautions=cautions, findings=findings, sections=sections)
    write_atomically(folder / "summary.md", summary.encode())
    intro = (
        f"Preset {run.preset}, {len(run.records):,} cells. Every number is computed from the stored records; "
        "results.csv holds them all."
    )
    for section in filter(lambda section: section.page, sections):
        alone = render_page(f"depbench: {run.suite}", intro, cautions, None, [section], images)
        write_atomically(folder / "pages" / f"{section.page}.html", alone.encode())
    page = render_page(f"depbench: {run.suite}", intro, cautions, findings, sections, images)
    write_atomically(folder / "report.html", page.encode())
    return folder / "report.html"


def _save(picture: Picture, folder: Path) -> bytes:
    """Write the PNG and the PDF, and return the PNG."""
    png, pdf = as_png(picture), BytesIO()
    picture.figure.set_layout_engine("none")  # The layout is done, and is half the cost.
    picture.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    write_atomically(folder / f"{picture.name}.png", png)
    write_atomically(folder / f"{picture.name}.pdf", pdf.getvalue())
    return png
