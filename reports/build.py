"""From a run's records to its report.html, summary.md, results.csv, figures/, tables/ and pages/.

Before any chapter sees the records, a user's methods take their labels, the published baselines join them, and a
record whose metrics cannot be used becomes a failure. What no chapter shows is listed at the end of the report.
"""

import math
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import matplotlib

from depbench.core.files import write_atomically
from depbench.harness.cells import Alias
from depbench.harness.store import Record, Run
from depbench.reports import published, registry
from depbench.reports.blocks import Chapter, Picture, Section, Table, a_few, counted, listed, number
from depbench.reports.first_screen import FirstScreen, first_screen
from depbench.reports.frames import label_of, long_frame, metrics_of
from depbench.reports.pages import as_png, named_tables, render, render_page, write_picture, write_tables
from depbench.reports.style import RC, own_methods

_MAY_BE_INFINITE = ("truth", "low", "high", "tail_index")
_MAX_METRIC = 1e100  # The square of a much larger one, or the margin of its plot, would overflow.

# Each covers a whole run, and so takes the place of what its chapters say of their own scale.
_PRESET_SCALES = {"smoke": "The smoke preset only shows that everything runs. Its numbers mean little."}
_SUITE_SCALES = {
    "quick": "A first look, on few tasks and seeds. The suites tasks, hard, tests, erasure and fairness go further."
}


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

    def tables(self) -> dict[str, Table]:
        """By the stem of their files."""
        tables = [(section.title, block) for section, block in self.blocks() if isinstance(block, Table)]
        return named_tables([("", self.screen.table()), *tables])


def write_report(run: Run, folder: Path) -> Path:
    """Returns the page's path. The table is written first, so that no fault in a figure can cost it."""
    table = long_frame(run.records).to_csv(index=False, lineterminator="\n")
    write_atomically(folder / "results.csv", table.encode())
    with report_of(run) as report:
        return _write_pages(report, folder)


@contextmanager
def report_of(run: Run) -> Iterator[Report]:
    """The report in memory. Within this, figures have their style, and a user's own methods stand out."""
    run, baselines = published.with_baselines(run)
    run, own = labelled(run)
    with matplotlib.rc_context(RC), own_methods(own), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables still show such names whole.
        yield _report(run, baselines)


def _report(run: Run, baselines: Sequence[Record]) -> Report:
    """``baselines`` are those of the run's records that were published, and not made here."""
    finished = [record for record in run.records if record["status"] == "ok"]
    by_title = {}
    for reader in registry.READERS:
        own = [record for record in finished if record["kind"] in reader.kinds]
        if own:
            others = [record for record in finished if record["kind"] in reader.beside]
            if reader.takes_unfinished:
                own = [record for record in run.records if record["kind"] in reader.kinds]
            by_title[reader.title] = reader.write(replace(run, records=[*own, *others]))
    chapters = list(by_title.values())
    known = {kind for reader in registry.READERS for kind in reader.kinds}
    unread = [record for record in finished if record["kind"] not in known]

    parts = {title: _filled(chapter.sections) for title, chapter in by_title.items()}
    parts["About this run"] = _filled([_unread(unread), _unfinished(run), _origins(run)])
    cautions = [*_gaps(run), *_chapters_cautions(run, chapters), *_sources(baselines, unread)]
    return Report(run, first_screen(chapters), cautions, parts)


def _filled(sections: Sequence[Section]) -> list[Section]:
    """Without the tables that have no rows, and the sections that then have nothing to show."""
    filled = []
    for section in sections:
        blocks = [block for block in section.blocks if isinstance(block, Picture) or block.rows]
        if blocks:
            filled.append(replace(section, blocks=blocks))
    return filled


def _write_pages(report: Report, folder: Path) -> Path:
    run = report.run
    choice = report.screen.table()
    tables = report.tables()
    write_tables(tables, folder / "tables")
    table_files = {id(table): stem for stem, table in tables.items()}
    images = _write_pictures(report, folder / "figures")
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


def _write_pictures(report: Report, folder: Path) -> dict[str, bytes]:
    """Returns each PNG by its name."""
    screen = report.screen
    pictures = {block.name: block for _, block in report.blocks() if isinstance(block, Picture)}
    pictures |= {view.picture.name: view.picture for view in screen.views}
    images = {name: write_picture(picture, folder) for name, picture in pictures.items()}
    for view in screen.views:
        if view.upright is not None:
            images[view.upright.name] = as_png(view.upright, sharpness=2)  # A phone has twice the dots to an inch.
    return images


# The records as the chapters see them


def labelled(run: Run) -> tuple[Run, list[str]]:
    """The run with each label in the place of its method's name, and what the user's own methods are then called.

    A result that no chapter could use has become a failure.
    """
    aliases = _distinct(run.aliases)
    records = []
    own = set()
    for record in run.records:
        alias = next((each for each in aliases if _applies(each, record)), None)
        if alias is not None:
            record = _renamed(record, alias)
        if alias is not None or ":" in record["method"]:
            own.add(record["method"])
        records.append(_checked(record))
    return replace(run, records=records), sorted(own)


def _distinct(aliases: Sequence[Alias]) -> list[Alias]:
    """Merged folders may have given one label to several methods. Each then has its name behind the label."""
    methods = defaultdict(set)
    for alias in aliases:
        methods[alias.label].add(alias.method)
    distinct = []
    for alias in aliases:
        if len(methods[alias.label]) > 1:
            alias = replace(alias, label=f"{alias.label}, {alias.method}")
        distinct.append(alias)
    return distinct


def _applies(alias: Alias, record: Record) -> bool:
    """A pipeline may name a cell for its model, and hold the method in ``penalty``."""
    if alias.method not in (record["method"], record["params"].get("penalty")):
        return False
    return alias.options is None or alias.options == record["params"].get("options")


def _renamed(record: Record, alias: Alias) -> Record:
    renamed = record | {"method": record["method"].removesuffix(alias.method) + alias.label}
    if alias.options is not None:
        shown = {name: alias.options[name] for name in alias.swept}
        renamed["params"] = record["params"] | {"options": shown}
    return renamed


def _checked(record: Record) -> Record:
    """The record, as a failure if it was stored as a result that no chapter could use."""
    faults = list(_faults(record)) if record["status"] == "ok" else []
    return record | {"status": "failed", "notes": faults} if faults else record


def _faults(record: Record) -> Iterator[str]:
    metrics = metrics_of(record)
    for name, value in metrics.items():
        is_exact = value == metrics.get("truth")
        if math.isnan(value):
            yield f"Its {name} is NaN."
        elif math.isinf(value) and name not in _MAY_BE_INFINITE and not is_exact:
            yield f"Its {name} is infinite."
        elif _MAX_METRIC < abs(value) < math.inf:
            yield f"Its {name} is too large to report."
    for reader in registry.READERS:
        for need in reader.needs.get(record["kind"], ()):
            if not any(name in metrics for name in need.split(" or ")):
                yield f"It has no {need}."


# What a reader must know before the findings


def _gaps(run: Run) -> Iterator[str]:
    failed = Counter(record["method"] for record in run.records if record["status"] == "failed")
    if failed:
        methods = a_few([f"{count:,} of {method}" for method, count in failed.most_common()])
        yield (
            f"{counted(failed.total(), 'cell')} failed ({methods}). The scores leave failures out, and the end of "
            "this report lists them."
        )
    lacks = []
    if run.missing:
        lacks.append(f"{run.missing:,} cells have not run")
    if run.stale:
        lacks.append(f"{run.stale:,} cells have only stale records, made by other code and left out")
    if lacks:
        yield f"This run is unfinished: {', and '.join(lacks)}. The same command resumes it."
    if run.mixed:
        yield f"{run.mixed} cells were timed with different code on different machines: see the last table."


def _chapters_cautions(run: Run, chapters: Sequence[Chapter]) -> list[str]:
    overall = _PRESET_SCALES.get(run.preset) or _SUITE_SCALES.get(run.suite)
    scales = [overall] if overall else [chapter.scale for chapter in chapters if chapter.scale]
    return [*scales, *(caution for chapter in chapters for caution in chapter.cautions)]


def _sources(baselines: Sequence[Record], unread: Sequence[Record]) -> Iterator[str]:
    if baselines:
        methods = ", ".join(sorted({record["method"] for record in baselines}))
        commits = listed(sorted({str(record["commit"]) for record in baselines}))
        yield (
            f"{methods} did not run here. Their figures are the published records of the same tasks and seeds, from "
            f"commit {commits}. They are not in results.csv, and their times come from other hardware."
        )
    if unread:
        kinds = listed(sorted({f"“{record['kind']}”" for record in unread}))
        yield (
            f"{len(unread)} cells are of a kind that no chapter reads: {kinds}. They are listed at the end, and are "
            "in results.csv."
        )


# What no chapter shows


def _unread(records: Sequence[Record]) -> Section:
    """Finished records of a kind that no chapter reads, such as those of a later version."""
    values = defaultdict(list)
    for record in records:
        metrics = metrics_of(record) or {"–": math.nan}
        for metric, value in metrics.items():
            values[record["kind"], record["task"], label_of(record), metric].append(value)
    rows = [[*key, number(sum(found) / len(found)), f"{len(found)}"] for key, found in sorted(values.items())]
    table = Table("By metric", ["Kind", "Task", "Method", "Metric", "Mean", "Cells"], rows, keys=4)
    return Section("Records without a chapter", "Each mean is over all seeds and params.", [table])


def _unfinished(run: Run) -> Section:
    """Skips whose reasons differ only in a count, such as a task's columns, share the row of the first."""
    alike = defaultdict(list)
    for record in run.records:
        reason = " ".join(record["notes"])
        if record["status"] == "skipped":
            reason = re.sub(r"\d[\d,]*", "", reason)
        if record["status"] != "ok":
            alike[record["status"], label_of(record), reason].append(record)
    rows = []
    for (status, method, _), records in sorted(alike.items()):
        tasks = ", ".join(sorted({record["task"] for record in records}))
        first, *others = dict.fromkeys(" ".join(record["notes"]) for record in records)
        rows.append([status, method, tasks, f"For example: {first}" if others else first, f"{len(records)}"])
    table = Table("By reason", ["Status", "Method", "Task", "Reason", "Cells"], rows, keys=4)
    return Section("Skipped and failed cells", "", [table])


def _origins(run: Run) -> Section:
    counts = Counter(_origin(record) for record in run.records)
    rows = [[*origin, f"{count}"] for origin, count in counts.most_common()]
    table = Table("Where the cells ran", ["Hardware", "Device", "Commit", "Versions", "Cells"], rows, keys=4)
    return Section("Hardware and versions", "", [table])


def _origin(record: Record) -> tuple[str, str, str, str]:
    device = f"{record['device']}, {record['threads']} thread"
    return _pairs(record["hardware"]), device, record["commit"] or "not a checkout", _pairs(record["versions"])


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())
