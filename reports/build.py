"""Writing a run's report.html, summary.md, results.csv, figures/ and pages/."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import matplotlib

from depbench.core.writing import write_atomically
from depbench.harness.store import Record, Run
from depbench.reports import appendix, published, registry
from depbench.reports.blocks import Chapter, Picture, Section
from depbench.reports.cautions import cautions_of
from depbench.reports.frames import long_frame
from depbench.reports.pages import as_png, render, render_page
from depbench.reports.style import RC


def write_report(run: Run, folder: Path) -> Path:
    """Returns the page's path. The table is written first, so that no fault in a figure can cost it."""
    table = long_frame(run.records).to_csv(index=False, lineterminator="\n")
    write_atomically(folder / "results.csv", table.encode())
    borrowed = published.companions(run.records, published.shipped(run.suite))
    finished = [record for record in [*run.records, *borrowed] if record["status"] == "ok"]
    with matplotlib.rc_context(RC), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables still show such names whole.
        chapters = _chapters(replace(run, records=finished))
        report = _joined(chapters)
        images = _save_pictures(report.sections, folder / "figures")
    unread = _unread(finished)
    report.cautions += cautions_of(run, chapters, borrowed, unread)
    report.sections += [*appendix.unread(unread), appendix.unfinished(run), appendix.origins(run)]
    return _write_pages(run, report, images, folder)


def _chapters(run: Run) -> list[Chapter]:
    chapters = []
    for reader in registry.READERS:
        own = [record for record in run.records if record["kind"] in reader.kinds]
        if own:
            chapters.append(reader.write(replace(run, records=own)))
    return chapters


def _unread(records: Sequence[Record]) -> list[Record]:
    """Those of a kind that no chapter reads."""
    known: set[str] = set()
    for reader in registry.READERS:
        known.update(reader.kinds)
    return [record for record in records if record["kind"] not in known]


def _joined(chapters: Sequence[Chapter]) -> Chapter:
    """Their findings, and those of their sections that hold anything."""
    report = Chapter()
    for chapter in chapters:
        report.findings += chapter.findings
        report.sections += [section for section in chapter.sections if section.blocks]
    return report


def _save_pictures(sections: Sequence[Section], folder: Path) -> dict[str, bytes]:
    """Returns each PNG by its name."""
    images = {}
    for section in sections:
        for block in section.blocks:
            if isinstance(block, Picture):
                images[block.name] = _save(block, folder)
    return images


def _save(picture: Picture, folder: Path) -> bytes:
    """Write the PNG and the PDF, and return the PNG."""
    png = as_png(picture)
    picture.figure.set_layout_engine("none")  # The layout is done, and is half the cost.
    pdf = BytesIO()
    picture.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    write_atomically(folder / f"{picture.name}.png", png)
    write_atomically(folder / f"{picture.name}.pdf", pdf.getvalue())
    return png


def _write_pages(run: Run, report: Chapter, images: Mapping[str, bytes], folder: Path) -> Path:
    summary = render("summary.md", run=run, report=report)
    write_atomically(folder / "summary.md", summary.encode())
    title = f"depbench: {run.suite}"
    intro = (
        f"Preset {run.preset}, {len(run.records):,} cells. Every number is computed from the stored records; "
        "results.csv holds them all."
    )
    for section in report.sections:
        if section.page:
            alone = render_page(title, intro, report.cautions, None, [section], images)
            write_atomically(folder / "pages" / f"{section.page}.html", alone.encode())
    page = render_page(title, intro, report.cautions, report.findings, report.sections, images)
    write_atomically(folder / "report.html", page.encode())
    return folder / "report.html"
