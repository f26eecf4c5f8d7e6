"""One page over all published suites, with a row for each method: what ``depbench leaderboard`` writes.

The suites with a known answer declare their columns here. Every other suite gives one: the scores behind the first pick
of its own report. So no figure on this page is computed by another rule than in the report of its suite.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, PercentFormatter

from depbench.core.errors import InputError
from depbench.core.files import write_atomically
from depbench.harness.store import Record, Run
from depbench.reports import published
from depbench.reports.blocks import (
    Direction,
    Pick,
    Table,
    Use,
    counted,
    duration,
    interval,
    listed,
    number,
    percent,
    whole,
)
from depbench.reports.build import labelled, report_of
from depbench.reports.chapters.accuracy import MEASURES, accuracy_runs
from depbench.reports.chapters.gaussian import ranked_samples
from depbench.reports.chapters.rejections import FALSE, POWER, rejection_draws
from depbench.reports.chapters.timing import penalty_steps
from depbench.reports.frames import matching
from depbench.reports.leaderboard import Metric, opening
from depbench.reports.pages import as_png, named_tables, render, write_picture, write_tables
from depbench.reports.statistics import share_interval
from depbench.reports.style import RC, in_order, look, method_of, own_methods, plain

_USES: Mapping[Use, str] = {"number": "As an estimate", "test": "As a test", "loss": "As a loss or eraser"}

_Point = tuple[float, float]  # Seconds, and a share.


class Score(NamedTuple):
    """One cell of the page: the ``value`` that it sorts by, its ``text``, and the ``detail`` shown on hovering."""

    value: float
    text: str
    detail: str


@dataclass(frozen=True)
class Column:
    """``scores`` are by method, and ``meaning`` says in a sentence what they are."""

    use: Use
    suite: str
    metric: Metric
    meaning: str
    scores: Mapping[str, Score]


def _column(use: Use, suite: str, runs: pd.DataFrame, metric: Metric, meaning: str, noun: str = "run") -> Column:
    """The metric over each method's own runs. A proportion has its Wilson interval as the detail."""
    scores = {}
    for name, own in runs.groupby(_row_names(runs)):
        values = metric.values(own)
        if values.empty:
            continue
        value = float(values.agg(metric.summary if isinstance(metric.summary, str) else "mean"))
        detail = f"Over {counted(len(values), noun)}"
        if values.isin([0, 1]).all() and metric.show is percent:
            detail += f": {interval(share_interval(values), percent)}"
        scores[name] = Score(value, metric.show(value), detail)
    return Column(use, suite, metric, meaning, scores)


def _row_names(runs: pd.DataFrame) -> pd.Series:
    """A method goes by its name alone, but for its other forms. One option that all its cells have is no other form."""
    options = runs["options"].map(len)
    usual = options.groupby(runs["method"]).transform("min").clip(upper=1)
    return runs["method"].where(options == usual, runs["label"])


def _share(column: str, title: str, better: Direction = "higher") -> Metric:
    return Metric(column, title, better, show=percent)


_TIME = Metric("seconds", "Time", "lower", show=duration, summary="median")


def _with_hits(records: Sequence[Record]) -> pd.DataFrame:
    runs = accuracy_runs(records)
    return runs.assign(hit=runs["good"].astype(float).where(runs["relative"].notna()))


def _held_out(records: Sequence[Record]) -> pd.DataFrame:
    return matching(_with_hits(records), set_aside=True)


def _hard(records: Sequence[Record]) -> Iterator[Column]:
    column = partial(_column, "number", "hard", _held_out(records))
    tasks = Metric("problem", "Tasks", show=whole, summary="nunique")
    bias = Metric("relative", "Bias", show=percent, summary="median")
    width = Metric("width", "Width", "lower", summary="median")
    yield column(tasks, "The held-out tasks that it covers. The next six columns are of these.")
    yield column(_share("hit", "Within 25%"), "Its runs within 25% of a finite truth above 0, in its own measure.")
    yield column(bias, "The median of (estimate − truth) / truth.")
    yield column(_share("covered", "Coverage"), "Its 95% intervals that hold the truth.")
    yield column(width, "The median width of those intervals over the truth. Coverage means little without it.")
    yield column(_share("misleads", "Misleads", "lower"), "Its reliable results that are over 25% off and missed.")
    yield column(_TIME, "The median time of an estimate.")


def _tasks(records: Sequence[Record]) -> Iterator[Column]:
    meaning = "Its runs within 25% on the named tasks, those of the BMI benchmark among them. None is held out."
    yield _column("number", "tasks", _with_hits(records), _share("hit", "Within 25%"), meaning)


def _gaussian(records: Sequence[Record]) -> Iterator[Column]:
    meaning = "The mean relative error on scalar Gaussians, from samples."
    yield _column("number", "gaussian", ranked_samples(records), _share("off", "Error", "lower"), meaning)


def _tests(records: Sequence[Record]) -> Iterator[Column]:
    draws = matching(rejection_draws(records), told=True)
    scenarios = Metric("scenario", "Scenarios", show=whole, summary="nunique")
    column = partial(_column, "test", "tests", noun="table")
    yield column(draws, scenarios, "The scenarios that it covers. The next three columns are of these.")
    yield column(draws, replace(FALSE, title="Level"), "Its rejections of true nulls at the 5% level.")
    yield column(
        matching(draws, holds=True),
        POWER,
        "Its rejections of false nulls, where it holds its level. Tests that cover other scenarios cannot be compared "
        "by this; the suite's report pairs them.",
    )
    yield column(draws, _TIME, "The median time of a test.")


def _timing(records: Sequence[Record]) -> Iterator[Column]:
    meaning = "The time of one step of the penalty, on a score and a group."
    yield _column("loss", "timing", penalty_steps(records), replace(_TIME, title="Step"), meaning)


_DECLARED: Mapping[str, Callable[[Sequence[Record]], Iterator[Column]]] = {
    "hard": _hard,
    "tasks": _tasks,
    "gaussian": _gaussian,
    "tests": _tests,
    "timing": _timing,
}
_LEFT_OUT = ("quick",)  # It only repeats a little of the others.


def _first_pick(run: Run) -> Iterator[Column]:
    with report_of(run) as report:
        picks = report.screen.picks
    for pick in picks[:1]:
        yield _pick_column(run.suite, pick)


def _pick_column(suite: str, pick: Pick) -> Column:
    show = percent if pick.is_share else number
    scores = {}
    for label, score in pick.scores.items():
        method = method_of(label)
        if label == method or method not in pick.scores:  # A variant is left to the suite's own report.
            scores[method] = Score(score.value, show(score.value), f"{label}: {interval(score, show)}")
    title, _, scope = pick.axis.partition(": ")
    metric = Metric("", title[0].upper() + title[1:], pick.better)
    return Column(pick.use, suite, metric, f"For {pick.subject}, on {scope}.", scores)


def _suites(own_runs: Sequence[Run]) -> list[Run]:
    """Each published suite as one run, with the user's records of methods that it lacks."""
    parts = defaultdict(list)
    for run in published.published_runs():
        if run.suite not in _LEFT_OUT:
            parts[run.suite].append(run)
    suites = {}
    for suite, runs in parts.items():
        suites[suite] = replace(runs[0], records=[record for run in runs for record in run.records])
    for run in own_runs:
        if run.suite not in suites or run.preset == "smoke":
            raise InputError(
                f"A run of {run.suite} at the preset {run.preset} cannot stand beside the published ones. "
                f"Use the preset cpu of {listed(sorted(suites))}."
            )
        whole_run = suites[run.suite]
        known = {record["method"] for record in whole_run.records}
        records = [*whole_run.records, *(record for record in run.records if record["method"] not in known)]
        suites[run.suite] = replace(whole_run, records=records, aliases=[*whole_run.aliases, *run.aliases])
    return list(suites.values())


def _clusters(points: Mapping[str, _Point], ratio: float = 1.5, gap: float = 0.07) -> dict[_Point, list[str]]:
    """The names to write beside each point. Those that would overlap stand together, beside the slowest of them."""
    clusters: dict[_Point, list[str]] = defaultdict(list)
    for name, (seconds, share) in sorted(points.items(), key=lambda item: item[1], reverse=True):
        near = [other for other in clusters if other[0] < ratio * seconds and abs(other[1] - share) < gap]
        clusters[near[0] if near else (seconds, share)].append(name)
    return clusters


def _draw_against_time(runs: pd.DataFrame, measure: str, axes: Axes) -> None:
    """Each method in its usual form. One that covers only some of the tasks says so, and is hollow."""
    usual = runs[_row_names(runs) == runs["method"]]
    points = {}
    for name, own in usual.groupby("method"):
        hits = share_interval(own["hit"])
        seconds = own["seconds"].median()
        covered, tasks = own["problem"].nunique(), runs["problem"].nunique()
        if covered < tasks:
            name = f"{name} ({covered} of {tasks} tasks)"
        if math.isfinite(hits.value):
            style = look(name, linestyle="none", markersize=7)
            axes.plot([seconds, seconds], [hits.low, hits.high], color=style["color"], linewidth=1, alpha=0.5)
            axes.plot(seconds, hits.value, **style)
            points[name] = (seconds, hits.value)
    for point, names in _clusters(points).items():
        axes.annotate(plain("\n".join(names)), point, (11, 0), textcoords="offset points", va="center")
    axes.set_xscale("log")
    axes.margins(x=0.4)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_minor_formatter("")
    axes.xaxis.set_major_formatter(lambda value, _: duration(value))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="median time (← better)", ylabel="within 25% (better →)", ylim=(-0.03, 1.03))
    axes.set_title(MEASURES.get(measure, measure).capitalize(), loc="left", weight="bold")


def write_overview(own_runs: Sequence[Run], folder: Path) -> Path:
    """Write leaderboard.html, its picture, and its tables as LaTeX and CSV. Returns the page's path."""
    columns: list[Column] = []
    own_names: set[str] = set()
    finished: dict[str, list[Record]] = {}
    for run in _suites(own_runs):
        shown, own = labelled(run)
        own_names.update(own)
        finished[run.suite] = [record for record in shown.records if record["status"] == "ok"]
        columns += _DECLARED[run.suite](finished[run.suite]) if run.suite in _DECLARED else _first_pick(run)
    order = [*_DECLARED, *finished]
    columns.sort(key=lambda column: (list(_USES).index(column.use), order.index(column.suite)))
    commits = sorted({str(record["commit"]) for records in finished.values() for record in records})

    with matplotlib.rc_context(RC), own_methods(sorted(own_names)):
        by_measure = _held_out(finished["hard"]).sort_values("measure", ascending=False).groupby("measure", sort=False)
        drawings = [partial(_draw_against_time, runs, measure) for measure, runs in by_measure]
        caption = "Accuracy against time on the held-out tasks of hard, with 95% intervals. Time is for one thread."
        view = opening("accuracy-against-time", drawings, caption, "", height=3.2, width=4.4)
        assert view.upright is not None
        images = {view.picture.name: write_picture(view.picture, folder), view.upright.name: as_png(view.upright, 2)}
        by_use = {use: [column for column in columns if column.use == use] for use in _USES}
        write_tables(named_tables([("", _table(_USES[use], own)) for use, own in by_use.items()]), folder / "tables")
        page = render(
            "leaderboard.html",
            title="depbench: leaderboard",
            intro=f"From the records of {counted(len(finished), 'suite')}, made at {listed(commits)}.",
            uses=_USES,
            columns=columns,
            methods=list(dict.fromkeys(name for own in by_use.values() for name in _methods(own))),
            view=view,
            images=images,
        )
    write_atomically(folder / "leaderboard.html", page.encode())
    return folder / "leaderboard.html"


def _methods(columns: Sequence[Column]) -> list[str]:
    return in_order(name for column in columns for name in column.scores)


def _table(title: str, columns: Sequence[Column]) -> Table:
    absent = Score(math.nan, "–", "")
    rows = [[name, *(column.scores.get(name, absent).text for column in columns)] for name in _methods(columns)]
    headings = [f"{column.suite}: {column.metric.heading}" for column in columns]
    note = " ".join(f"{column.suite}, {column.metric.title}: {column.meaning}" for column in columns)
    return Table(title, ["Method", *headings], rows, note)
