"""Erasers on pretrained embeddings: what each leaks, against what it keeps.

The *leak* is the best probe's balanced accuracy above chance, on rows that neither the map nor the probe was fitted on.
A method's *frontier* on a task is the envelope of its best settings, and what it keeps at a given leak is read off that
line. A point between two settings stands for sending each row through one of their two maps at random.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from depbench.harness.cells import NO_PENALTY
from depbench.harness.store import Record, Run
from depbench.reports.blocks import (
    Chapter,
    Finding,
    Picture,
    Section,
    Table,
    a_few,
    counted,
    duration,
    fixed,
    listed,
    percent,
    setting,
    whole,
)
from depbench.reports.frames import Columns, cell_frame, matching
from depbench.reports.leaderboard import Metric, Ranking, leaderboard, most_common, out_of, rank, ranking_table
from depbench.reports.style import GUIDE, by_label, look, panels, plain, shared_legend, wrapped_panels

NEEDS = {
    "embeddings": ("leak", "flawed_leak", "label_accuracy", "label_chance", "neighbours_kept"),
    "embedding-pairs": ("estimate", "truth", "lower_bound"),
}
LEAKS = (0.05, 0.1)  # At which the frontiers are compared.

_ERASER = "eraser"
_PREDICTED_LABEL = "predicted-label"
_ALLOWANCE = 0.03  # Over its limit, for the sampling error of a leak: the standard error is 0.01 to 0.02.

_two_places = partial(fixed, places=2)
_LEAK = Metric("leak", "Leak", "lower", show=fixed)
_FLAWED = Metric("flawed_leak", "Usual protocol", show=fixed)
_SECONDS = Metric("seconds", "Time to fit", "lower", show=duration)
_KEPT = (
    Metric("label_accuracy", "Label accuracy", "higher", show=fixed),
    Metric("neighbours_kept", "Neighbours kept", "higher", show=_two_places),
    Metric("distortion", "Distortion", "lower", show=_two_places),
)
_LABEL_KEPT = Metric("label_kept", "Share of the label kept", "higher", show=percent)
_COLUMNS = Columns(
    params=("origin",),
    options=("limit", "keep", "variance"),
    labels=("probe",),
    metrics=(
        *("leak", "leak_error", "linear_leak", "network_leak", "flawed_leak", "claimed_leak"),
        *("label_accuracy", "label_chance", "neighbours_kept", "distortion"),
        *("fit_rows", "probe_rows", "score_rows", "columns", "seconds"),
    ),
    defaults={"keep": False},
)

_ORIGINS = {
    "own": ("Your tasks", ""),
    "held-out": ("Held-out tasks", "No method was developed or tuned on these."),
    "development": (
        "Development tasks",
        "The eraser, auto and all ranges of settings were developed on these.",
    ),
}
_PROTOCOL = (
    "Three disjoint sets of rows fit the map, train six probes of the attribute, and score them. The leak is the best "
    "probe's balanced accuracy above chance. What is kept is measured three ways: a linear classifier's accuracy on a "
    "label that the method was not told of; the share of each row's ten nearest neighbours that remain so; and the "
    "distortion, which is the squared change over the variance."
)
_READ_OFF = (
    "Read off the lines of the picture. A dash means that no setting leaks so little, and a method with only dashes is "
    "left out. This picks a setting by the scored rows, which a user could not do."
)
_HINDSIGHT = "Settings were picked on the scored rows."
_SHARE_NOTE = (
    "The label's accuracy above chance, as a share of the unchanged embedding's. For this, every frontier is extended "
    "to the constant map, so a method that just misses a leak still has a score."
)


def chapter(run: Run) -> Chapter:
    found = Chapter()
    settings = _settings(run.records)
    if len(settings):
        found = _erasers(settings, kept_at_leaks(run.records))
    found.sections.append(_pairs(run.records))
    return found


def _erasers(settings: pd.DataFrame, kept: pd.DataFrame) -> Chapter:
    found = Chapter(scale=_scale(settings))
    rankings = [_ranking(kept, leak) for leak in reversed(LEAKS)] if kept["label_kept"].count() else []
    for ranking in rankings[:1]:
        found.findings.append(ranking.finding(_SHARE_NOTE))
        cost = ranking.cost(settings, "a fit")
        found.picks.append(ranking.pick("loss", _breaks(kept, ranking.lead.method), _HINDSIGHT, cost=cost))
    found.findings += [*_limit_findings(settings), *_protocol_findings(settings)]

    standings = [_shares_table(kept), ranking_table("Over all tasks", rankings, folded=True), _tasks_table(settings)]
    found.sections.append(Section("Standings", _PROTOCOL, standings))
    for origin, (title, text) in _ORIGINS.items():
        own = matching(settings, origin=origin)
        if len(own):
            found.sections.append(Section(title, text, _frontiers(origin, own, matching(kept, origin=origin))))
    found.sections += [_limits(settings), _protocols(settings)]
    return found


# Frames


def _settings(records: Sequence[Record]) -> pd.DataFrame:
    """One row for each task, method and setting, with the means over seeds. ``is_told`` says whether it got y."""
    runs = cell_frame(records, "embeddings", _COLUMNS)
    runs["setting"] = [", ".join(map(_option, options.items())) or "–" for options in runs["options"]]
    runs["is_told"] = runs["keep"].astype(bool) | (runs["method"] == _PREDICTED_LABEL)
    runs["label"] = runs["label"].mask(runs["keep"].astype(bool), runs["label"] + " (keep=y)")
    summaries = dict.fromkeys([*_COLUMNS.metrics, "limit", "variance"], "mean")
    summaries |= dict.fromkeys(["origin", "method", "is_told"], "first") | {"seed": "nunique"}
    grouped = runs.sort_values("task", kind="stable").groupby(["task", "label", "setting"], sort=False)
    return grouped.agg(summaries | {"probe": lambda names: most_common(names, str)}).reset_index()


def _option(item: tuple[str, float]) -> str:
    name, value = item
    return f"{name}=y" if value is True else f"{name}={setting(value)}"


def kept_at_leaks(records: Sequence[Record]) -> pd.DataFrame:
    """One row for each task, ``label`` of a method and ``leak`` of ``LEAKS``, with what the method keeps there.

    The three measures are NaN where no setting leaks so little. ``label_kept`` is the accuracy above chance, as a share
    of the unchanged embedding's, on a frontier that extends to the constant map. Methods that were told y are left out.
    """
    settings = _settings(records)
    settings["gain"] = settings["label_accuracy"] - settings["label_chance"]
    unchanged = matching(settings, method=NO_PENALTY).set_index("task")["gain"]
    settings["label_kept"] = settings["gain"] / settings["task"].map(unchanged[unchanged > 0])
    untold = settings[~settings["is_told"].astype(bool) & (settings["method"] != NO_PENALTY)]

    constant_map = pd.DataFrame({"leak": [0.0], "label_kept": [0.0]})
    rows = []
    for (origin, task, label), own in untold.groupby(["origin", "task", "label"]):
        lines = {metric.column: _frontier(own, metric) for metric in _KEPT}
        if own["label_kept"].notna().all():
            lines["label_kept"] = _frontier(pd.concat([own, constant_map]), _LABEL_KEPT)
        for leak in LEAKS:
            kept = {column: _read_off(line, leak) for column, line in lines.items()}
            rows.append({"origin": origin, "task": task, "label": label, "leak": leak, **kept})
    return pd.DataFrame(rows, columns=["origin", "task", "label", "leak", *(m.column for m in (*_KEPT, _LABEL_KEPT))])


def _read_off(frontier: np.ndarray, leak: float) -> float:
    leaks, values = frontier
    return float(np.interp(leak, leaks, values, left=np.nan)) if len(leaks) else np.nan


def _frontier(settings: pd.DataFrame, metric: Metric) -> np.ndarray:
    """The leaks and the values (2, corners) of the envelope: from the least leak, always the steepest step up."""
    sign = 1 if metric.better == "higher" else -1
    known = settings.dropna(subset=metric.column)
    points = list(zip(known["leak"].clip(lower=0), sign * known[metric.column], strict=True))
    corners = sorted(points, key=lambda point: (point[0], -point[1]))[:1]
    while better := [point for point in points if point[1] > corners[-1][1]]:
        leak, value = corners[-1]
        corners.append(max(better, key=lambda point: np.arctan2(point[1] - value, point[0] - leak)))
    return (np.reshape(corners, (-1, 2)) * [1, sign]).T


# Findings


def _ranking(kept: pd.DataFrame, leak: float) -> Ranking:
    table = matching(kept, leak=leak).pivot_table("label_kept", "task", "label")
    table = table.loc[:, table.count() == table.count().max()]
    subject = f"frozen embeddings at a leak of {leak:g}"
    return rank(table, _LABEL_KEPT, subject, counted(len(table.dropna()), "task"), "task")


def _breaks(kept: pd.DataFrame, leader: str) -> str:
    shares = matching(kept, leak=max(LEAKS)).pivot_table("label_kept", "task", "label")
    behind = shares.index[shares[leader] < shares.max(axis="columns")]
    return f"Another method keeps more on {a_few(list(behind))}." if len(behind) else "On no task of this run."


def _limit_findings(settings: pd.DataFrame) -> Iterator[Finding]:
    fits = matching(settings, method=_ERASER)
    if len(fits):
        excess = fits["leak"] - fits["limit"]
        worst = fits.loc[excess.idxmax()]
        yield (
            f"The eraser leaks at most {_ALLOWANCE} over its limit in {out_of(excess <= _ALLOWANCE)} of its fits.",
            f"Its worst is a leak of {fixed(worst['leak'])} on {worst['task']}, at a limit of {worst['limit']:g}.",
        )


def _protocol_findings(settings: pd.DataFrame) -> Iterator[Finding]:
    low, high = LEAKS
    passed = settings[settings["flawed_leak"] <= low]
    missed = passed[passed["leak"] > high]
    if len(missed):
        worst = missed.loc[missed["leak"].idxmax()]
        yield (
            f"Of {counted(len(passed), 'map')} that leak at most {low} by the usual protocol, {len(missed)} leak over "
            f"{high} to probes that train on new rows.",
            f"The worst is {worst['label']} on {worst['task']}: {fixed(worst['flawed_leak'])} against "
            f"{fixed(worst['leak'])}.",
        )


def _scale(settings: pd.DataFrame) -> str:
    if settings["seed"].max() > 1:
        return ""
    errors = " to ".join(dict.fromkeys(_two_places(error) for error in settings["leak_error"].quantile([0.1, 0.9])))
    return f"The erasers ran with one seed. The standard error of a leak is about {errors}."


# Sections


def _shares_table(kept: pd.DataFrame) -> Table:
    columns = [
        _LABEL_KEPT.at(f"{origin.capitalize()}, leak {leak:g}", origin=origin, leak=leak)
        for origin in _ORIGINS
        for leak in LEAKS
    ]
    return leaderboard(_LABEL_KEPT.title, kept, columns, note=f"Means over tasks. {_SHARE_NOTE}")


def _tasks_table(settings: pd.DataFrame) -> Table:
    sizes = {"columns": "Columns", "fit_rows": "Rows to fit", "probe_rows": "To probe", "score_rows": "To score"}
    metrics = [
        *(Metric(column, title, show=whole) for column, title in sizes.items()),
        Metric("leak", "Leak", show=fixed),
        Metric("label_accuracy", "Label accuracy", show=fixed),
        Metric("label_chance", "By chance", show=fixed),
    ]
    return leaderboard("The tasks, before erasing", matching(settings, method=NO_PENALTY), metrics, {"task": "Task"})


def _frontiers(origin: str, settings: pd.DataFrame, kept: pd.DataFrame) -> list[Table | Picture]:
    """A picture and its table for each measure of what is kept, and then every setting."""
    blocks: list[Table | Picture] = []
    for metric in _KEPT:
        if settings[metric.column].isna().all():
            continue
        blocks.append(_frontier_figure(f"embeddings-{origin}-{metric.column.replace('_', '-')}", settings, metric))
        text = kept.assign(text=kept[metric.column].map(metric.show))
        columns = Metric("text", "", show=str, summary="max").across(text, "task")
        title = f"{metric.heading} at a given leak, on the {origin} tasks"
        by = {"leak": "Leak", "label": "Method"}
        blocks.append(leaderboard(title, text, columns, by, _READ_OFF, folded=metric != _KEPT[0]))
    scores = [
        *(_LEAK, Metric("linear_leak", "Linear probe", "lower", show=fixed), _FLAWED),
        *(Metric("probe", "Strongest probe", show=str, summary="max"), *_KEPT, _SECONDS),
    ]
    by = {"task": "Task", "label": "Method", "setting": "Setting"}
    return [*blocks, leaderboard(f"Every setting on the {origin} tasks", settings, scores, by, folded=True)]


def _limits(settings: pd.DataFrame) -> Section:
    fits = matching(settings, method=_ERASER, is_told=False)
    scores = [Metric("claimed_leak", "By its own audit", show=fixed), _LEAK, *_KEPT, _SECONDS]
    untold = leaderboard("Not told the label", fits, scores, {"task": "Task", "limit": "Limit"})

    is_plain_leace = (settings["method"] == "leace") & (settings["variance"] == 1)
    compared = settings[settings["is_told"] | is_plain_leace]
    compared = compared[compared["task"].isin(compared.loc[compared["method"] == _ERASER, "task"])]
    note = f"The limit is {min(LEAKS)}. LEACE is not told the label, and {_PREDICTED_LABEL} keeps only its prediction."
    told = leaderboard("Told the label", compared, [_LEAK, *_KEPT], {"task": "Task", "label": "Method"}, note)
    text = "The eraser chooses its own map from the rows that it is fitted on. The leak is by this suite's probes."
    return Section("Does the eraser hold its limit?", text, [untold, told])


def _protocols(settings: pd.DataFrame) -> Section:
    erased = settings[settings["method"] != NO_PENALTY]
    if erased.empty:
        return Section("")
    on_new_rows = Metric("network_leak", "A network on new rows", show=fixed)
    best = Metric("leak", "The best probe on new rows", show=fixed)
    table = leaderboard("Mean leak by each protocol", erased, [_FLAWED, on_new_rows, best], note="Over all settings.")
    text = (
        "The usual protocol trains one network on the rows that the map was fitted on. If the map has cleaned those by "
        "heart, the network learns nothing, and misses what new rows still leak."
    )
    return Section("The usual protocol, against new rows", text, [_protocol_figure(erased, on_new_rows, best), table])


def _pairs(records: Sequence[Record]) -> Section:
    columns = Columns(params=("parameters",), metrics=("estimate", "truth", "lower_bound"))
    runs = cell_frame(records, "embedding-pairs", columns).sort_values("task", kind="stable")
    runs = runs.assign(**{name: [each[name] for each in runs["parameters"]] for name in ("columns", "flip")})
    bounds = [Metric("lower_bound", "At least", show=_two_places), Metric("truth", "At most", show=_two_places)]
    estimates = Metric("estimate", "Estimate", show=_two_places).across(runs, "label")
    by = {"task": "Task", "columns": "Columns", "flip": "Flipped"}
    text = (
        "x and y are the leading principal components of two rows of one class, or in the flipped share of any class. "
        "Their mutual information is at most that of the two classes, and at least that of a classifier's predictions."
    )
    table = leaderboard("Mutual information, in nats", runs, [*bounds, *estimates], by)
    return Section("Estimates on same-class pairs", text, [table])


# Figures


def _frontier_figure(name: str, settings: pd.DataFrame, metric: Metric) -> Picture:
    tasks = list(settings.groupby("task", sort=False))
    figure, grid = wrapped_panels(len(tasks), 2, width=3.5, height=2.9)
    for axes, (task, own) in zip(grid, tasks, strict=True):
        for leak in LEAKS:
            axes.axvline(leak, **GUIDE)
        for label, points in by_label(own):
            _draw_frontier(axes, label, points, metric)
        _leak_axis(axes, own["leak"].max())
        arrow = "better →" if metric.better == "higher" else "← better"
        axes.set(title=plain(task), xlabel="Leak (← better)", ylabel=f"{metric.title} ({arrow})")
    shared_legend(figure, 4)
    corner = "Up" if metric.better == "higher" else "Down"
    caption = (
        f"{corner} and left is better. Markers are settings, and the leak is on a square-root scale. The dotted "
        f"lines are leaks of {listed([f'{leak:g}' for leak in LEAKS])}. Hollow markers were told the label."
    )
    return Picture(name, figure, caption)


def _draw_frontier(axes: Axes, label: str, points: pd.DataFrame, metric: Metric) -> None:
    """The line is straight in the leak, and so is drawn in small steps on this scale."""
    emphasis = {"linewidth": 2.2, "markersize": 6, "zorder": 4} if label.startswith(_ERASER) else {"linewidth": 1.1}
    style = look(label, **emphasis)
    if points["is_told"].any():
        style |= {"mfc": "white", "markersize": 7, "zorder": 5}
    markers: dict[str, Any] = style | {"linestyle": "none", "label": plain(label), "clip_on": False}
    axes.plot(points["leak"].clip(lower=0), points[metric.column], **markers)
    leaks, values = _frontier(points, metric)
    if len(leaks) > 1:
        steps = np.union1d(leaks, np.linspace(leaks[0], leaks[-1]))
        style["marker"] = ""
        axes.plot(steps, np.interp(steps, leaks, values), **style)


def _leak_axis(axes: Axes, largest: float) -> None:
    end = 1.1 * max(largest, *LEAKS)
    axes.set_xscale("function", functions=(lambda leak: np.sqrt(np.abs(leak)), np.square))
    ticks = [tick for tick in (0, 0.01, *LEAKS, 0.2, 0.4, 0.7) if tick <= end]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_xlim(0, end)
    axes.grid(axis="x", visible=False)


def _protocol_figure(settings: pd.DataFrame, *honest: Metric) -> Picture:
    figure, grid = panels(1, len(honest), width=3.5, height=3.5, sharex=True, sharey=True)
    for axes, metric in zip(grid[0], honest, strict=True):
        axes.axline((0, 0), slope=1, **GUIDE)
        for label, own in by_label(settings):
            style = look(label, linestyle="none", markersize=4, alpha=0.8)
            axes.plot(own["flawed_leak"], own[metric.column], label=plain(label), **style)
        axes.set(title=metric.title, xlabel="Leak by the usual protocol (← better)")
    grid[0, 0].set_ylabel("Leak on new rows (← better)")
    shared_legend(figure, 4)
    caption = "One marker for each task and setting. Above the dotted line, the usual protocol understates the leak."
    return Picture("embeddings-protocols", figure, caption)
