"""Writing a run's report.html, summary.md, results.csv, figures/, tables/ and pages/."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path

import matplotlib

from depbench.core.writing import write_atomically
from depbench.harness.store import Record, Run
from depbench.reports import appendix, published, registry
from depbench.reports.aliases import relabelled
from depbench.reports.blocks import Chapter, Picture, Section, Table, counted
from depbench.reports.cautions import cautions_of
from depbench.reports.exports import write_tables
from depbench.reports.frames import long_frame
from depbench.reports.glance.screen import FirstScreen, first_screen
from depbench.reports.pages import as_png, render, render_page
from depbench.reports.style import RC, own_methods

_PHONE_SHARPNESS = 2  # A phone has at least twice the dots to an inch.


@dataclass(frozen=True)
class Report:
    """All that the pages show of a run. ``parts`` holds the sections under each heading of the contents."""

    run: Run
    screen: FirstScreen
    cautions: Sequence[str]
    parts: Mapping[str, Sequence[Section]]

    @property
    def sections(self) -> list[Section]:
        return [section for part in self.parts.values() for section in part]

    def blocks(self) -> list[tuple[Section, Table | Picture]]:
        return [(section, block) for section in self.sections for block in section.blocks]


def write_report(run: Run, folder: Path) -> Path:
    """Returns the page's path. The table is written first, so that no fault in a figure can cost it."""
    table = long_frame(run.records).to_csv(index=False, lineterminator="\n")
    write_atomically(folder / "results.csv", table.encode())
    borrowed = published.companions(run.records, published.shipped(run.suite))
    run, own = relabelled(run)
    with matplotlib.rc_context(RC), own_methods(own), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables still show such names whole.
        return _write_pages(_report(run, borrowed), folder)


def _report(run: Run, borrowed: Sequence[Record]) -> Report:
    finished = [record for record in [*run.records, *borrowed] if record["status"] == "ok"]
    by_title = _chapters(replace(run, records=finished))
    chapters = list(by_title.values())
    unread = _unread(finished)
    parts = {title: [each for each in chapter.sections if each.blocks] for title, chapter in by_title.items()}
    parts["About this run"] = [*appendix.unread(unread), *appendix.unfinished(run), appendix.origins(run)]
    return Report(run, first_screen(chapters), cautions_of(run, chapters, borrowed, unread), parts)


def _chapters(run: Run) -> dict[str, Chapter]:
    chapters = {}
    for reader in registry.READERS:
        own = [record for record in run.records if record["kind"] in reader.kinds]
        if own:
            chapters[reader.title] = reader.write(replace(run, records=own))
    return chapters


def _unread(records: Sequence[Record]) -> list[Record]:
    """Those of a kind that no chapter reads."""
    known: set[str] = set()
    for reader in registry.READERS:
        known.update(reader.kinds)
    return [record for record in records if record["kind"] not in known]


def _save_pictures(report: Report, folder: Path) -> dict[str, bytes]:
    """Returns each PNG by its name."""
    pictures = {block.name: block for _, block in report.blocks() if isinstance(block, Picture)}
    if report.screen.picture is not None:
        pictures[report.screen.picture.name] = report.screen.picture
    images = {name: _save(picture, folder) for name, picture in pictures.items()}
    if report.screen.upright is not None:
        images[report.screen.upright.name] = as_png(report.screen.upright, _PHONE_SHARPNESS)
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


def _write_pages(report: Report, folder: Path) -> Path:
    run = report.run
    choice = report.screen.table()
    tables = [(section.title, block) for section, block in report.blocks() if isinstance(block, Table)]
    table_files = write_tables([("", choice), *tables], folder / "tables")
    images = _save_pictures(report, folder / "figures")
    write_atomically(folder / "summary.md", render("summary.md", run=run, report=report, choice=choice).encode())

    title = f"depbench: {run.suite}"
    intro = f"Preset {run.preset}, {counted(len(run.records), 'cell')}."
    for section in report.sections:
        if section.page:
            alone = render_page(title, intro, report.cautions, [], [section], images)
            write_atomically(folder / "pages" / f"{section.page}.html", alone.encode())
    parts = {"report": report, "images": images, "table_files": table_files, "has_files": True}
    write_atomically(folder / "report.html", render("report.html", title=title, intro=intro, **parts).encode())
    return folder / "report.html"
