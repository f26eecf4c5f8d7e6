"""One way to report: a chapter declares its metrics, and this module writes them.

``leaderboard`` makes every table of scores, and ``interval_plot`` every plot of means with their intervals. ``rank``
decides who leads on one metric. Its ``Ranking`` gives the finding, the pick for the first screen and the rows of a
table, all from the same figures.

Example:
    >>> runs = pd.DataFrame({"label": [*"aabb"], "seed": [0, 1, 0, 1], "shift": [0.3, 0.4, 0.1, 0.2]})
    >>> shift = Metric("shift", "Shift", "lower", "nats")
    >>> leaderboard("Rounding", runs, [shift]).rows
    [['a', '0.35'], ['b', '0.15']]
    >>> rank(runs.pivot_table("shift", "seed", "label"), shift, "rounded data", "2 seeds").finding()[0]
    'For rounded data (2 seeds), the shift is 0.15 nats with b; significantly better than a.'
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from depbench.reports.blocks import (
    Direction,
    Finding,
    Pick,
    Picture,
    Show,
    Table,
    Use,
    View,
    duration,
    interval,
    number,
    percent,
    setting,
    times,
    whole,
)
from depbench.reports.frames import matching
from depbench.reports.margins import Lead, lead, verdict
from depbench.reports.statistics import Mean, mean_interval, rms, share_interval
from depbench.reports.style import GUIDE, in_order, label_rows, look, plain, shared_legend, wrapped_panels

Summary = Callable[[pd.Series, Show], str]

_ARROWS = {"lower": " ↓", "higher": " ↑", None: ""}
_AXIS_ARROWS = {"lower": "← better", "higher": "better →"}
_PHONE_INCHES = 3.8  # Text of 9 points can still be read when a phone shows this width.
_LEGEND_INCHES = 0.3
_GUIDE_LINES = (":", "--", "-.")
_VALUE_TEXT: dict[str, Any] = {
    "textcoords": "offset points",
    "va": "center",
    "fontsize": 8,
    "bbox": {"color": "white", "pad": 0.5},  # No line then runs through it.
}


# Ways to sum up a row's values, beside those that pandas has a name for.


def with_deviation(values: pd.Series, show: Show) -> str:
    """The mean ± the standard deviation."""
    return f"{show(values.mean())} ± {show(values.std())}" if len(values) > 1 else show(values.mean())


def with_error(values: pd.Series, show: Show) -> str:
    """The mean ± its standard error."""
    return f"{show(values.mean())} ± {show(values.sem())}" if len(values) > 1 else show(values.mean())


def with_interval(values: pd.Series, show: Show) -> str:
    """The mean and its 95% t interval."""
    return interval(mean_interval(values), show)


def as_rate(flags: pd.Series, show: Show = percent) -> str:
    """The share of ones, and its 95% Wilson interval."""
    return interval(share_interval(flags), show)


def out_of(flags: pd.Series, show: Show = percent) -> str:
    """``3 of 4 (75%)``."""
    return f"{flags.sum():,.0f} of {flags.count():,} ({show(flags.mean())})"


def root_mean_square(values: pd.Series, show: Show) -> str:
    return show(rms(values))


def most_common(values: pd.Series, show: Show) -> str:
    return show(values.mode().iloc[0])


def each_value(values: pd.Series, show: Show) -> str:
    """The distinct values, in order."""
    return ", ".join(map(show, sorted(set(values))))


@dataclass(frozen=True)
class Metric:
    """A score: one column of a leaderboard.

    Attributes:
        column: Its name in the frame of cells.
        title: As it heads a column: ``"Mean relative error"``.
        better: ``"lower"`` or ``"higher"``. A metric that only describes has neither, and ranks nothing.
        unit: Such as ``"nats"``, unless ``show`` writes one.
        show: Writes one value.
        summary: Of a row's values: the name of a pandas aggregation, or one of the functions above.
        where: Only cells with these values count.
        by_ratio: It is an error that spans orders of magnitude, so methods are compared by their ratio.
    """

    column: str
    title: str
    better: Direction | None = None
    unit: str = ""
    show: Show = number
    summary: str | Summary = "mean"
    where: Mapping[str, Any] = field(default_factory=dict)
    by_ratio: bool = False

    @property
    def name(self) -> str:
        """As it stands inside a sentence."""
        return _uncapitalised(self.title)

    @property
    def heading(self) -> str:
        unit = f", {self.unit}" if self.unit else ""
        return f"{self.title}{unit}{_ARROWS[self.better]}"

    @property
    def is_proportion(self) -> bool:
        return self.summary in (as_rate, out_of)

    def values(self, runs: pd.DataFrame) -> pd.Series:
        return matching(runs, **self.where)[self.column].dropna()

    def of(self, runs: pd.DataFrame) -> str:
        """Its summary over these cells, or a dash if none has it."""
        values = self.values(runs)
        if values.empty:
            return "–"
        if isinstance(self.summary, str):
            return self.show(values.agg(self.summary))
        return self.summary(values, self.show)

    def at(self, title: str, **where: Any) -> "Metric":
        """The same score on some of the cells, under another title."""
        return replace(self, title=title, where={**self.where, **where})

    def across(self, runs: pd.DataFrame, column: str, title: str = "{}") -> list["Metric"]:
        """One for each value of a column, such as each size. Put ``heading`` in their table's title."""
        bare = replace(self, better=None, unit="")
        groups = _groups(matching(runs, **self.where), column)
        return [bare.at(title.format(_written(value)), **{column: value}) for value in groups]


SEEDS = Metric("seed", "Seeds", show=whole, summary="nunique")


def _uncapitalised(text: str) -> str:
    """An initialism such as RMSE stays as it is."""
    return text[0].lower() + text[1:] if text[1:2].islower() else text


def leaderboard(
    title: str,
    runs: pd.DataFrame,
    metrics: Sequence[Metric],
    by: Mapping[str, str] | None = None,
    note: str = "",
    folded: bool = False,
) -> Table:
    """A row for each method, and a column for each metric. A row or a column without any value is left out.

    Args:
        runs: A frame of cells.
        by: The columns that name a row, with their headings. By default that is the method's ``label`` alone. Labels
            come in the order of every legend, numbers ascend, and other values come as they do in ``runs``.
    """
    by = by or {"label": "Method"}
    metrics = [metric for metric in metrics if len(metric.values(runs))]
    rows = []
    for keys, own in _rows(runs, list(by)):
        scores = [metric.of(own) for metric in metrics]
        if any(score != "–" for score in scores):
            rows.append([*keys, *scores])
    columns = [*by.values(), *(metric.heading for metric in metrics)]
    return Table(title, columns, rows, note, keys=len(by), folded=folded)


def _rows(runs: pd.DataFrame, columns: Sequence[str]) -> Iterator[tuple[list[str], pd.DataFrame]]:
    if not columns:
        yield [], runs
        return
    for value, group in _groups(runs, columns[0]).items():
        for further, own in _rows(group, columns[1:]):
            yield [_written(value), *further], own


def _groups(runs: pd.DataFrame, column: str) -> dict[Any, pd.DataFrame]:
    groups = dict(iter(runs.groupby(column, sort=pd.api.types.is_numeric_dtype(runs[column]))))
    return {label: groups[label] for label in in_order(groups)} if column == "label" else groups


def _written(value: Any) -> str:
    if not isinstance(value, Real):
        return str(value)
    return whole(float(value)) if float(value).is_integer() else setting(float(value))


@dataclass(frozen=True)
class Ranking:
    """Who leads on one metric.

    Attributes:
        subject: What the methods are for: ``"mutual information"``.
        scope: What they were compared on: ``"17 tasks at 5,000 rows"``.
    """

    metric: Metric
    subject: str
    scope: str
    lead: Lead

    def score(self, label: str) -> str:
        return f"{self.metric.show(self.lead.scores[label].value)} {self.metric.unit}".strip()

    def finding(self, *remarks: str) -> Finding:
        """``remarks`` are further sentences of its evidence."""
        method = self.lead.method
        headline = (
            f"For {self.subject} ({self.scope}), the {self.metric.name} is {self.score(method)} with {method}; "
            f"{_uncapitalised(self.lead.margin)}"
        )
        if self.lead.gains:
            scores = self.lead.scores
            others = ", ".join(f"{label} {self.metric.show(scores[label].value)}" for label in self.lead.gains)
            remarks = (f"The others: {others}.", *remarks)
        return headline, " ".join(remarks)

    def pick(self, use: Use, breaks: str, *remarks: str, recommended: bool = True, cost: str = "") -> Pick:
        """``remarks`` are further sentences on how sure it is. A leader that is of no use is not ``recommended``."""
        metric = self.metric
        score = f"{metric.title}: {self.score(self.lead.method)}, on {self.scope}."
        measured = ", ".join(filter(None, (metric.name, metric.unit)))
        return Pick(
            use=use,
            subject=self.subject,
            method=self.lead.method if recommended else "",
            sure=" ".join([score, self.lead.margin, *remarks]),
            breaks=breaks,
            scores=self.lead.scores,
            axis=f"{measured}: {self.scope}",
            is_share=metric.show is percent,
            better=metric.better,
            cost=cost if recommended else "",
        )

    def cost(self, runs: pd.DataFrame, work: str, column: str = "seconds") -> str:
        """The leader's median time in these cells, for a pick: ``"0.4 s an estimate"``. Empty if they have none."""
        seconds = matching(runs, label=self.lead.method)[column].dropna()
        return f"{duration(seconds.median())} {work}" if len(seconds) else ""


def rank(table: pd.DataFrame, metric: Metric, subject: str, scope: str, unit: str = "seed", **options: Any) -> Ranking:
    """Rank the methods in the metric's direction. ``table``, ``unit`` and ``options`` are as for ``margins.lead``."""
    partial = table.count()[table.count() < table.count().max()].drop([options.get("leader")], errors="ignore")
    table = table.rename(columns={label: f"{label} ({met} of {len(table)} {unit}s)" for label, met in partial.items()})
    found = lead(table, unit, metric.better == "higher", metric.by_ratio, **options)
    scores = found.scores
    if metric.is_proportion:
        scores = {label: share_interval(table[label]) for label in scores}
    elif metric.better == "lower" and table.min(axis=None) >= 0:  # A t interval over few repeats can reach below 0.
        scores = {label: Mean(*np.maximum(score, 0)) for label, score in scores.items()}
    return Ranking(metric, subject, scope, found._replace(scores=scores))


def ranking_table(title: str, rankings: Sequence[Ranking], folded: bool = False) -> Table:
    """Rankings on one metric, in the order and with the figures of their picks."""
    if not rankings:
        return Table(title, [], [])
    rows = []
    for ranking in rankings:
        for label, score in ranking.lead.scores.items():
            row = [f"{ranking.subject} ({ranking.scope})", label, interval(score, ranking.metric.show)]
            rows.append(row + _against_leader(ranking, label))
    metric = rankings[0].metric
    columns = ["For", "Method", metric.heading, "Times the leader's" if metric.by_ratio else "Behind by", "Verdict"]
    note = "On the repeats that all these methods met, with 95% intervals. Differences and ratios are paired."
    return Table(title, columns, rows, note, keys=2, folded=folded)


def _against_leader(ranking: Ranking, label: str) -> list[str]:
    if label == ranking.lead.method:
        return ["", "leads" if ranking.lead.gains else "alone"]
    gain = ranking.lead.gains[label]
    loss = Mean(-gain.value, -gain.high, -gain.low)
    if ranking.metric.by_ratio:
        return [interval(Mean(*np.exp(gain)), times), verdict(loss)]
    return [interval(gain, ranking.metric.show), verdict(loss)]


class Panel(NamedTuple):
    """One panel of an interval plot. ``guides`` are named values to read the scores against."""

    title: str
    axis: str
    scores: Mapping[str, Mean]
    show: Show = number
    better: Direction | None = None
    guides: Mapping[str, float] = {}


def panel_of(runs: pd.DataFrame, metric: Metric, title: str = "", guides: Mapping[str, float] | None = None) -> Panel:
    """Each method's mean over its cells."""
    estimate = share_interval if metric.is_proportion else mean_interval
    scores = {label: estimate(metric.values(own)) for label, own in _groups(runs, "label").items()}
    return Panel(title, metric.name, scores, metric.show, metric.better, guides or {})


def interval_plot(name: str, shown: Sequence[Panel], caption: str) -> list[Picture]:
    """Panels with a row for each method. A panel without any score is left out, and so is a plot without panels."""
    shown = [panel for panel in shown if any(math.isfinite(score.value) for score in panel.scores.values())]
    if not shown:
        return []
    labels = in_order(label for panel in shown for label in panel.scores)
    guides = list(dict.fromkeys(name for panel in shown for name in panel.guides))
    figure, grid = wrapped_panels(len(shown), 3, width=4.0, height=0.9 + 0.24 * len(labels), sharey=True)
    for axes, panel in zip(grid, shown, strict=True):
        draw_panel(axes, panel, labels)
        label_rows(axes, labels)
        axes.set(title=plain(panel.title), xlabel=plain(panel.axis))
        for guide, value in panel.guides.items():
            line = _GUIDE_LINES[guides.index(guide) % len(_GUIDE_LINES)]
            axes.axvline(value, label=plain(guide), **{**GUIDE, "linestyle": line})
    shared_legend(figure)
    return [Picture(name, figure, caption)]


def opening(
    name: str,
    drawings: Sequence[Callable[[Axes], None]],
    caption: str,
    text: str,
    height: float,
    width: float = _PHONE_INCHES,
) -> View:
    """A panel for each drawing, of this size in inches: side by side, and again stacked for a phone."""
    wide = Figure((width * max(2, len(drawings)), height + _LEGEND_INCHES), layout="constrained")
    upright = Figure((_PHONE_INCHES, height * len(drawings)), layout="constrained")
    for figure, shape in ((wide, (1, len(drawings))), (upright, (len(drawings), 1))):
        for axes, draw in zip(figure.subplots(*shape, squeeze=False).flat, drawings, strict=True):
            draw(axes)
        shared_legend(figure, columns=6)
    return View(Picture(name, wide, caption), Picture(f"{name}-upright", upright, caption), text)


def draw_panel(axes: Axes, panel: Panel, labels: Sequence[str], room_for_text: float = 0.25) -> None:
    """Draw the scores of these methods in rows 0, 1, …, each with its value, and mark the better direction."""
    ends = [value for value in panel.guides.values() if math.isfinite(value)]
    for row, label in enumerate(labels):
        score = panel.scores.get(label)
        if score is None or not math.isfinite(score.value):
            continue
        draw_interval(axes, label, score, row, markersize=6, clip_on=False)
        low, high = (score.low, score.high) if score.has_interval else (score.value, score.value)
        axes.annotate(panel.show(score.value), (high, row), (7, 0), **_VALUE_TEXT)
        ends += [low, high]
    start, stop = _axis_range(min(ends, default=0.0), max(ends, default=0.0))
    axes.set_xlim(start, stop + room_for_text * (stop - start))
    ticks = MaxNLocator(5, steps=(1, 2, 5, 10)).tick_values(start, stop)
    axes.set_xticks([tick for tick in ticks if start <= tick <= stop])  # In the room for text, a share would pass 100%.
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: panel.show(value)))
    axes.tick_params(labelsize=8.5, length=0)
    if panel.better:
        axes.text(1, 1, _AXIS_ARROWS[panel.better], transform=axes.transAxes, ha="right", va="bottom", fontsize=7.5)


def draw_interval(axes: Axes, label: str, score: Mean, height: float, legend: bool = False, **changes: Any) -> None:
    """A method's marker at its score, on a line that spans the interval. ``changes`` go to the marker's look."""
    style = look(label, linestyle="none", **changes)
    axes.plot([score.low, score.high], [height, height], color=style["color"], linewidth=1.2, alpha=0.6)
    axes.plot(score.value, height, label=plain(label) if legend else None, **style)


def _axis_range(low: float, high: float, close_ratio: float = 0.8) -> tuple[float, float]:
    """From 0, unless the scores lie so close together that they would then look alike."""
    if close_ratio * high < low < high:
        return low - (high - low) / 4, high
    start = min(0.0, low)
    stop = max(0.0, high)
    return (start, stop) if start < stop else (0.0, 1.0)
