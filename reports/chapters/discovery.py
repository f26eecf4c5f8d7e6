"""The part of the chapter on tests that is about causal discovery: graphs that PC recovers, and the light tunnel."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd
from matplotlib.ticker import MaxNLocator

from depbench.harness.store import Record
from depbench.reports.blocks import (
    Chapter,
    Finding,
    Picture,
    Section,
    counted,
    duration,
    listed,
    number,
    span_of,
    whole,
)
from depbench.reports.chapters.rejections import FALSE, LEVEL, POWER, is_too_many, rejection_draws, starred
from depbench.reports.frames import Columns, cell_frame, matching
from depbench.reports.leaderboard import Metric, interval_plot, leaderboard, out_of, panel_of, rank
from depbench.reports.style import by_label, log_axes, look, panels, plain, shared_legend

NEEDS = {"test-graph": ("wrong_edges", "seconds"), "test-tunnel": ("rejected",)}

_COLUMNS = Columns(
    params=("rows", "variables", "level"),
    metrics=("edges", "missing", "extra", "wrong_edges", "shd", "seconds", "held_out"),
    defaults={"held_out": 0},
)
_SPLITS = {1: "Held-out graphs", 0: "Development graphs"}
_WRONG = Metric("wrong_edges", "Wrong edges in a graph", "lower", show=lambda value: number(value, 2))
_GRAPH_METRICS = (
    Metric("seed", "Graphs", show=whole, summary="count"),
    Metric("edges", "True edges", show=whole, summary="sum"),
    Metric("wrong_edges", "Wrong edges", "lower", show=whole, summary="sum"),
    Metric("missing", "Missing", show=whole, summary="sum"),
    Metric("extra", "Extra", show=whole, summary="sum"),
    Metric("shd", "With wrong arrows too", "lower", show=whole, summary="sum"),
    Metric("seconds", "Time for a graph", "lower", show=duration),
)
_TUNNEL_TASKS = {"light-tunnel": "Given the causes", "light-tunnel-pairs": "Without z"}


def graphs_part(records: Sequence[Record]) -> Chapter:
    runs = cell_frame(records, "test-graph", _COLUMNS).sort_values(["held_out", "task"], ascending=[False, True])
    if runs.empty:
        return Chapter()
    runs["split"] = runs["held_out"].map(_SPLITS)
    text = (
        f"causal-learn's PC at the level {runs['level'].iloc[0]:g}, on random graphs of {span_of(runs['variables'])} "
        f"variables and {span_of(runs['rows'])} rows. An edge is wrong if it is missing or extra."
    )
    note = "Sums over the graphs. With wrong arrows too, it is the structural Hamming distance."
    tables = [
        leaderboard("Graphs recovered by PC", runs, _GRAPH_METRICS, {"split": "On", "label": "Test"}, note),
        leaderboard("Each kind of graph", runs, _GRAPH_METRICS, {"task": "Graph", "label": "Test"}, note, folded=True),
    ]
    part = Chapter(sections=[Section("Graph recovery", text, [_graphs_figure(runs), *tables])])

    # Only a test that met every graph is ranked, so that none narrows the comparison of the others.
    judged = matching(runs, held_out=runs["held_out"].max())
    table = judged.pivot_table("wrong_edges", ["task", "seed"], "label").dropna(axis="columns")
    if table.empty:
        return part
    kind = "held-out graph" if judged["held_out"].any() else "graph"
    ranking = rank(table, _WRONG, "causal discovery by PC", counted(len(table), kind), "graph")
    totals = judged[judged["label"].isin(table.columns)].groupby("label")[["wrong_edges", "seconds"]].sum()
    totals = totals.sort_values("wrong_edges", kind="stable")
    wrong = [f"{row.wrong_edges:.0f} with {row.Index}" for row in totals.itertuples()]
    seconds = [f"{duration(row.seconds)} with {row.Index}" for row in totals.itertuples()]
    headline = f"On {ranking.scope}, the count of PC's wrong edges is {listed(wrong)}."
    part.findings.append((headline, f"In all it takes {listed(seconds)}."))
    breaks = f"This run tried only simulated graphs of {span_of(judged['variables'])} variables."
    part.picks.append(ranking.pick("test", breaks, cost=ranking.cost(judged, "a graph")))
    return part


def _graphs_figure(runs: pd.DataFrame) -> Picture:
    splits = list(runs.groupby("split", sort=False))
    figure, grid = panels(1, len(splits), width=3.25, height=2.8, sharex=True, sharey=True)
    for axes, (title, split) in zip(grid[0], splits, strict=True):
        for label, own in by_label(split):
            single = look(label, linestyle="none", markersize=4, alpha=0.35)
            axes.plot(own["seconds"], own["wrong_edges"], **single)
            mean = look(label, linestyle="none", markersize=10)
            axes.plot(own["seconds"].mean(), own["wrong_edges"].mean(), label=plain(label), **mean)
        axes.set(title=title, xlabel="CPU seconds (← better)")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    for axes in grid[0]:
        log_axes(axes, "x")
    grid[0, 0].set(ylabel="Wrong edges (← better)", ylim=(-0.5, runs["wrong_edges"].max() + 0.5))
    shared_legend(figure)
    return Picture("tests-graphs", figure, "A small marker for each graph, and a large one for their mean.")


def tunnel_part(records: Sequence[Record]) -> Chapter:
    draws = rejection_draws(records, ["test-tunnel"])
    if draws.empty:
        return Chapter()
    draws["question"] = draws["task"].map(_TUNNEL_TASKS).fillna(draws["task"])
    text = (
        "Measurements of a physical device whose causal graph is known (Gamella et al. 2025). Each known independence "
        f"and each edge is tested at the 5% level on {span_of(draws['rows'])} rows. Some edges are too weak to show."
    )
    false = replace(FALSE, title="Independences rejected", better="lower")
    found = POWER.at("Edges found", holds=True)
    metrics = [replace(false, summary=starred), replace(found, summary=out_of)]
    note = "A star marks more false rejections than chance can explain. The edges that such a test finds do not count."
    table = leaderboard("The light tunnel", draws, metrics, {"question": "Question", "label": "Test"}, note)
    pictures = []
    for task, own in draws.groupby("task"):
        shown = [panel_of(own, false, own["question"].iloc[0], {"5%": LEVEL}), panel_of(own, found)]
        pictures += interval_plot(f"tests-{task}", shown, f"{own['description'].iloc[0]} With 95% intervals.")
    findings = list(_tunnel_finding(matching(draws, task="light-tunnel", dependent=False)))
    return Chapter(findings, [Section("The light tunnel", text, [*pictures, table])])


def _tunnel_finding(nulls: pd.DataFrame) -> Iterator[Finding]:
    tests = dict(by_label(nulls))
    if not tests:
        return
    invalid = sum(is_too_many(own["rejects"]) for own in tests.values())
    rates = "; ".join(f"{label} {out_of(own['rejects'])}" for label, own in tests.items())
    headline = (
        f"On the light tunnel's real measurements, {invalid} of {counted(len(tests), 'test')} reject more known "
        "independences than chance can explain."
    )
    yield headline, f"Rejected at the 5% level, given the causes: {rates}."
