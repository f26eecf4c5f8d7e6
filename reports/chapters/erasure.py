"""Losses against an encoder that must remove an attribute s from x, and move x as little as it can.

The *advantage* is the accuracy above chance of the best fresh probe of s. The *error ratio* is the encoder's error over
the least that an independent output can have, so a ratio under 1 proves a leak that the probes may have missed. Every
figure is from the test rows, at the weight that was chosen on validation rows.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from depbench.harness.cells import NO_PENALTY
from depbench.harness.store import Record, Run
from depbench.reports.blocks import (
    Chapter,
    Finding,
    Pick,
    Picture,
    Section,
    Table,
    a_few,
    counted,
    duration,
    fixed,
    listed,
    setting,
)
from depbench.reports.frames import Columns, cell_frame, matching
from depbench.reports.leaderboard import (
    SEEDS,
    Metric,
    Ranking,
    each_value,
    leaderboard,
    most_common,
    rank,
    with_deviation,
)
from depbench.reports.margins import common_ground
from depbench.reports.style import (
    GUIDE,
    by_label,
    in_order,
    is_own,
    look,
    panels,
    plain,
    shared_legend,
    wrapped_panels,
)

NEEDS = {"erasure": ("advantage", "error_ratio or label_loss or gap")}

_CLOSED_FORMS = ("leace", "qleace")  # They have no weight and no training.
_MAX_ADVANTAGE = 0.05  # Up to it a loss holds. On 9,000 rows, chance gives the best of six probes about 0.005.
_SETTINGS = {"code": " in a noisy representation", "bare-code": " in a noiseless representation"}

_ADVANTAGE = Metric("advantage", "Probe advantage", "lower", show=fixed, summary=with_deviation)
_VERDICT = Metric("verdict", "Verdict", show=str, summary="max")
_SCORES = (
    SEEDS,
    Metric("weight", "Weight", show=setting, summary=each_value),
    Metric("error_ratio", "Error over the optimum", show=partial(fixed, places=2)),
    Metric("error", "Error", "lower", show=fixed, where={"setting": "classify"}),
    Metric("gap", "Parity gap", "lower", show=fixed),
    Metric("regret", "Above the frontier", "lower", show=partial(fixed, places=4)),
    Metric("label_accuracy", "Label accuracy", "higher", show=fixed),
    Metric("error_share", "Error / variance", "lower", show=partial(fixed, places=2), where={"origin": "real"}),
    _ADVANTAGE,
    Metric("linear_advantage", "Linear probe", "lower", show=fixed),
    Metric("code_advantage", "On the representation", "lower", show=fixed),
    Metric("output_advantage", "On the output", "lower", show=fixed),
    Metric("probe", "Strongest probe", show=str, summary=most_common),
)
_COLUMNS = Columns(
    params=("setting", "origin", "allowance", "steps", "probe_rows"),
    labels=("probe",),
    metrics=(
        *("error", "error_ratio", "error_share", "gap", "regret", "label_accuracy", "label_loss", "weight", "seconds"),
        *("advantage", "code_advantage", "output_advantage", "linear_advantage"),
    ),
)

_METHOD = (
    "An encoder must remove s from x and move x as little as it can. Every loss has the same networks, batches, steps "
    "and weights to choose from. The weight is the one with the least advantage within the allowed error, on "
    "validation rows. Advantage is the accuracy above chance of the best of six fresh probes, on equal groups; a "
    "continuous s is predicted as its half and its quarter."
)
_ORIGINS = {
    "held-out": ("Tasks that auto was not designed on", _METHOD),
    "development": ("Tasks that auto was designed on", "These flatter auto, and no other loss."),
}
_FAIR_TEXT = (
    "The classifier does not see s. The loss and the probes get its probability, and the gap is of its answers."
)
_REAL_TEXT = (
    "The angle is removed from a plain classifier's representation of MNIST-ROT, and sex from its hidden layer on "
    "Adult. No optimum is known, so the allowance is on the accuracy of a fresh linear classifier of the label."
)
_VERDICT_NOTE = (
    f"Error over the optimum; then advantage. A tick marks an advantage of at most {_MAX_ADVANTAGE} within the allowed "
    "error. A dash means not run, or not covered."
)
_CURVES = (
    "Low and left is better. Lines join the weights of the search, on validation rows and by two probes, averaged over "
    "seeds. The large marker is the chosen weight, on test rows and by all six probes."
)


def _runs(records: Sequence[Record]) -> pd.DataFrame:
    """One row a cell, the setting ``edit`` first. Its ``problem`` names its task and setting."""
    runs = cell_frame(records, "erasure", _COLUMNS)
    runs = runs.assign(
        problem=runs["task"] + [_SETTINGS.get(name, "") for name in runs["setting"]],
        price=runs["error_ratio"].fillna(runs["label_loss"]),  # What the allowance limits.
        step_seconds=runs["seconds"] / runs["steps"],
        is_loss=~runs["method"].isin([NO_PENALTY, *_CLOSED_FORMS]),
        is_transport=(runs["origin"] != "real") & (runs["setting"] != "classify"),  # Its optimum is a transport cost.
        is_encoded=runs["setting"] != "edit",
    )
    return runs.sort_values(["is_encoded", "problem"], kind="stable")


def _outcomes(runs: pd.DataFrame) -> pd.DataFrame:
    """For each problem and method: the means over seeds, whether it ``holds``, and all that as a ``verdict``."""
    numbers = ["error_ratio", "advantage", "price", "allowance", "step_seconds"]
    means = runs.groupby(["problem", "label"], sort=False)[numbers].mean().reset_index()
    means["holds"] = (means["advantage"] <= _MAX_ADVANTAGE) & (means["price"] <= means["allowance"])
    verdicts = [f"{fixed(row.error_ratio, 2)}; {fixed(row.advantage)}{' ✓' * row.holds}" for row in means.itertuples()]
    return means.assign(verdict=verdicts)


def chapter(run: Run) -> Chapter:
    runs = _runs(run.records)
    losses = matching(runs, is_loss=True)
    transport = matching(losses, is_transport=True)
    found = Chapter()
    if len(transport):
        shared = _on_common_ground(transport)
        found.findings.append(_ranking(shared).finding(f"The tasks are {listed(list(shared['problem'].unique()))}."))
        found.picks.append(_pick(shared, _outcomes(losses)))
        found.sections.append(_standings(shared))
    found.findings += [*_where_it_holds(_outcomes(losses)), *_proven_leaks(_outcomes(transport))]

    for origin, (title, text) in _ORIGINS.items():
        own = matching(runs, is_transport=True, origin=origin)
        if len(own):
            scores = _scores(f"Every method on the {origin} tasks", own, folded=True)
            blocks: list[Table | Picture] = [
                _transport_figure(f"erasure-{origin}", own),
                _overview(origin, own),
                scores,
            ]
            found.sections.append(Section(title, text, blocks))
    fair = matching(runs, setting="classify")
    if len(fair):
        blocks = [_fair_figure(fair), _scores("Parity, at the chosen weight", fair)]
        found.sections.append(Section("A fair classifier, beside the best possible", _FAIR_TEXT, blocks))
    real = matching(runs, origin="real")
    if len(real):
        blocks = [_real_figure(real), _scores("At the chosen weight", real)]
        found.sections.append(Section("Real representations", _REAL_TEXT, blocks))
    return found


def _on_common_ground(runs: pd.DataFrame) -> pd.DataFrame:
    shared = common_ground(runs, "advantage", ["problem", "seed"])
    is_shared = pd.MultiIndex.from_frame(runs[["problem", "seed"]]).isin(shared.index)
    return runs[is_shared & runs["label"].isin(shared.columns)]


def _ranking(shared: pd.DataFrame) -> Ranking:
    table = shared.pivot_table("advantage", "problem", "label")
    scope = f"{counted(len(table), 'task')} of {counted(shared['probe_rows'].min(), 'test row')}"
    return rank(table, _ADVANTAGE, "erasing an attribute", scope, "task")


def _pick(shared: pd.DataFrame, outcomes: pd.DataFrame) -> Pick:
    ranking = _ranking(shared)
    own = matching(outcomes, label=ranking.lead.method)
    missed = list(own.loc[~own["holds"], "problem"])
    breaks = f"Does not hold on {a_few(missed)}." if missed else "On no task of this run."
    held = f"Holds on {own['holds'].sum()} of {counted(len(own), 'task')}."
    cost = ranking.cost(shared, "a training step", "step_seconds")
    return ranking.pick("loss", breaks, held, recommended=bool(own["holds"].any()), cost=cost)


def _where_it_holds(outcomes: pd.DataFrame) -> Iterator[Finding]:
    """For the losses that ran on the most tasks."""
    coverage = outcomes.groupby("label")["problem"].transform("size")
    for label, own in by_label(outcomes[coverage == coverage.max()]):
        missed = [f"{row.problem} ({fixed(row.advantage)})" for row in own.itertuples() if not row.holds]
        evidence = f"It holds if the advantage is at most {_MAX_ADVANTAGE}, within the allowed cost."
        if missed:
            evidence += f" It does not hold on these, each with its advantage: {listed(missed)}."
        held = f"{own['holds'].sum()} of {counted(len(own), 'task')}"
        yield f"{label} keeps probes within {_MAX_ADVANTAGE} of chance on {held}.", evidence


def _proven_leaks(outcomes: pd.DataFrame, max_ratio: float = 0.9) -> Iterator[Finding]:
    """Where no probe finds much, and yet the error is further under the optimum than sampling can take it."""
    unseen = outcomes[(outcomes["error_ratio"] < max_ratio) & (outcomes["advantage"] <= _MAX_ADVANTAGE)]
    if len(unseen):
        cases = listed([f"{row.label} on {row.problem} ({fixed(row.error_ratio, 2)})" for row in unseen.itertuples()])
        yield (
            "A representation from which no probe predicts the attribute can still depend on it.",
            f"An error under the optimum proves a leak for {cases}.",
        )


def _standings(shared: pd.DataFrame) -> Section:
    """The least mean advantage first."""
    outcomes = _outcomes(shared)
    means = outcomes.groupby("label")["advantage"].transform("mean")
    ranked = outcomes.assign(loss=outcomes["label"], mean=means).sort_values("mean", kind="stable")
    mean = Metric("advantage", "Mean advantage", "lower", show=fixed)
    time = Metric("step_seconds", "Time a step", "lower", show=duration)
    seeds = listed([str(seed) for seed in sorted(set(shared["seed"]))])
    note = f"{_VERDICT_NOTE} Seeds: {seeds}. A step includes the encoder's."
    metrics = [mean, *_VERDICT.across(outcomes, "problem"), time]
    table = leaderboard("All losses on the same tasks", ranked, metrics, {"loss": "Loss"}, note)
    return Section("Standings", "Where the most losses ran, on the seeds that they share.", [table])


def _overview(origin: str, runs: pd.DataFrame, max_columns: int = 5) -> Table:
    """Tasks down, and across a user's own methods and those that ran on the most. More would not fit a page."""
    outcomes = _outcomes(runs)
    widest = outcomes.groupby("label").size().nlargest(max_columns).index
    labels = [label for label in in_order(outcomes["label"]) if label in widest or is_own(label)]
    columns = [_VERDICT.at(label, label=label) for label in labels]
    return leaderboard(f"The {origin} tasks", outcomes, columns, {"problem": "Task"}, _VERDICT_NOTE)


def _scores(title: str, runs: pd.DataFrame, folded: bool = False) -> Table:
    by = {"problem": "Task", "label": "Method"}
    return leaderboard(title, runs, _SCORES, by, "Means over seeds, ± their deviation.", folded)


def _transport_figure(name: str, runs: pd.DataFrame, max_ratio: float = 2.5) -> Picture:
    """A panel for each task. A loss that has wasted more than ``max_ratio`` is off the scale."""
    problems = list(runs.groupby("problem", sort=False))
    figure, grid = wrapped_panels(len(problems), 4, width=3.0, height=2.5)
    for axes, (problem, own) in zip(grid, problems, strict=True):
        axes.axvspan(0, 1, color="#f6e3e3", linewidth=0, zorder=0)
        axes.axvline(own["allowance"].max(), **GUIDE)
        _draw_searches(axes, own, "error_ratio", "advantage")
        axes.plot(1, 0, "k+", markersize=12, label="the optimum", zorder=5)
        axes.set(title=plain(problem), xlim=(-0.08, max_ratio), xlabel="Error over the optimum")
    figure.supylabel("Advantage of the best probe (← better)", fontsize="medium")
    shared_legend(figure, 6)
    caption = f"{_CURVES} In the shaded part the error itself proves a leak. The dotted line is the allowed error."
    return Picture(name, figure, caption)


def _fair_figure(runs: pd.DataFrame) -> Picture:
    figure, grid = panels(1, 1, width=7.0, height=4.5)
    axes = grid[0, 0]
    exact = runs["arrays"].iloc[0]
    axes.plot(exact["frontier_gap"], exact["frontier_error"], "k", linewidth=2.5, label="the exact frontier")
    _draw_searches(axes, runs, "gap", "error")
    low = min(exact["frontier_error"])
    span = max(exact["frontier_error"]) - low
    axes.set(xlabel="Parity gap", ylabel="Share of wrong answers (← better)", ylim=(low - span / 4, low + 1.5 * span))
    shared_legend(figure)
    caption = f"{_CURVES} No classifier lies below the frontier, but for sampling error."
    return Picture("erasure-fairness", figure, caption)


def _real_figure(runs: pd.DataFrame) -> Picture:
    problems = list(runs.groupby("problem", sort=False))
    figure, grid = panels(1, len(problems))
    for axes, (problem, own) in zip(grid[0], problems, strict=True):
        axes.axvline(own["allowance"].max(), **GUIDE)
        _draw_searches(axes, own, "label_loss", "advantage")
        axes.set(title=plain(problem), xlabel="Accuracy on the label given up", ylim=(0, None))
        axes.locator_params(axis="x", nbins=4)
    grid[0, 0].set_ylabel("Advantage of the best probe (← better)")
    shared_legend(figure)
    return Picture("erasure-real", figure, f"{_CURVES} The dotted line is the allowed loss.")


def _draw_searches(axes: Axes, runs: pd.DataFrame, across: str, up: str) -> None:
    for label, cells in by_label(runs):
        searches = [pd.DataFrame({name: each[name] for name in ("weight", across, up)}) for each in cells["arrays"]]
        curve = pd.concat(searches).groupby("weight").mean()
        axes.plot(curve[across], curve[up], **look(label, markersize=2.5, linewidth=1, alpha=0.7))
        axes.plot(cells[across].mean(), cells[up].mean(), label=plain(label), **look(label, markersize=7, zorder=3))
