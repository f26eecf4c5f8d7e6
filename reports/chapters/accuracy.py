"""Estimates beside their truth, for the suites ``tasks``, ``hard`` and ``gaussian`` and for a user's own.

Each estimator is scored against the truth of its own measure, so measures never compete.

- An estimate is *good* within 25% of the truth, or within 0.03 of a truth of 0.
- It is *bad* beyond 50% and beyond 0.05. Any finite estimate of an infinite truth is bad.
- A *task* is within 25% if the median relative error over its seeds is. Only finite truths above 0 count.

A suite divides its runs into ``Part``s, such as the held-out tasks. Each part has the same tables, findings and picks.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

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
    listed,
    percent,
    slug,
    whole,
)
from depbench.reports.chapters.accuracy_figures import USUALLY, against_truth, heat_map
from depbench.reports.chapters.sweeps import sweep_sections
from depbench.reports.frames import Columns, cell_frame, known_first, matching, with_settings
from depbench.reports.leaderboard import (
    SEEDS,
    Metric,
    Ranking,
    each_value,
    leaderboard,
    out_of,
    rank,
    ranking_table,
    root_mean_square,
)
from depbench.reports.margins import common_ground
from depbench.reports.style import in_order

NEEDS = ("estimate", "truth")
OTHER_LIBRARIES = ("latentmi", "diffusion-mi")
MEASURES = {
    "chi2": "chi-square information",
    "mi": "mutual information",
    "hsic": "HSIC",
    "dcor": "distance correlation",
}

_CLOSE = 0.1  # A relative error that lets two dependences be compared.
_GOOD = 0.25  # One that still gives the size of a dependence.
_BAD = 0.5  # One that would mislead.
# An error below its measure's floor is never bad, however small the truth.
_USUAL_FLOOR = 0.05
_FLOORS = {"hsic": 0.0005}  # Values of this measure are about a hundredth of the others'.
_GOOD_AT_ZERO = 0.6  # Of the floor: 0.03, which is what a correlation of 0.24 holds in nats.
_MAIN_SIZES = (5000, 16384)  # Of rows and of draws. Headline figures are read there, or else at the largest size.
_BMI_FAMILIES = ("scalar", "multinormal", "new margins", "curved", "heavy tails")

_COLUMNS = Columns(
    params=("family", "size", "difficulty", "set_aside", "access", "dim", "rho"),
    options=("proposal",),
    labels=("measure", "size_unit", "model"),
    metrics=(*NEEDS, "low", "high", "reliable", "seconds", "pilot_draws", "columns", "discrete_sides", "conditional"),
    defaults={"access": "samples", "size_unit": "rows", "measure": "unknown"},
)

WITHIN_25 = Metric("is_hit", "Share of tasks within 25%", "higher", show=percent, summary=out_of)
MEAN_ERROR = Metric("off", "Mean relative error", "lower", show=percent, by_ratio=True)
BIAS = Metric("error", "Bias")
SPREAD = Metric("estimate", "Spread", "lower", summary="std")
RMSE = Metric("error", "RMSE", "lower", summary=root_mean_square)
_TRUTH = Metric("truth", "Truth", summary="median")
_TIME = Metric("seconds", "Median time", "lower", show=duration, summary="median")
_COVERED = Metric("covered", "Interval holds the truth", "higher", show=percent, summary=out_of)
_MISLEADING = Metric("misleads", "Reliable, yet over 25% off and missed", "lower", show=percent, summary=out_of)
_FLAGGED = Metric("flagged", "Marked unreliable", show=percent)
_ACCURACY = (
    Metric("problem", "Tasks", show=whole, summary="nunique"),
    SEEDS,
    WITHIN_25,
    WITHIN_25.at("BMI tasks within 25%", is_bmi=True),
    Metric("is_close", "Within 10%", "higher", show=percent, summary=out_of),
    Metric("task_error", "Median relative error", "lower", show=percent, summary="median"),
    Metric("good", "Zero within 0.03", "higher", show=percent, summary=out_of, where={"is_null": True}),
    _TIME,
    Metric("seconds", "Longest time", "lower", show=duration, summary="max"),
)
_CALIBRATION = (
    Metric("bounded", "Lower end at or below the truth", "higher", show=percent, summary=out_of),
    _COVERED,
    _MISLEADING,
    Metric("reliable", "Good, and still reliable", "higher", show=percent, summary=out_of, where={"good": True}),
    Metric("bad", "Reliable ones that are bad", "lower", show=percent, where={"reliable": 1}),
    Metric("reliable", "Bad ones marked reliable", "lower", show=percent, where={"bad": True}),
)
BY_TASK = (
    _TRUTH,
    BIAS,
    SPREAD,
    RMSE,
    Metric("miss", "Median error", "lower", summary="median"),
    Metric("off", "Median relative error", "lower", show=percent, summary="median"),
    _COVERED,
    _FLAGGED,
    _TIME,
    SEEDS,
    Metric("model", "Model that answered", show=str, summary=each_value),
)

_ESTIMATORS = {"measure": "Measure", "label": "Estimator"}
_RULES = (
    "Each estimator is scored against the truth of its own measure, so measures never compete. An estimate is good "
    "within 25% of the truth, or within 0.03 of a truth of 0. It is bad beyond 50% and beyond 0.05, and any finite "
    "estimate of an infinite truth is bad. For hsic, 0.03 and 0.05 are divided by 100."
)
_ACCURACY_NOTE = (
    "A task's error is its median over seeds. Relative errors are of the tasks that an estimator covers and whose "
    "truth is finite and above 0. Time is that of one estimate, on one thread."
)
_CALIBRATION_NOTE = (
    "Counts are of runs. Intervals are judged where the truth is finite. A built-in estimator's interval covers "
    "sampling noise, and perhaps a learned model's fitting error, but no dependence that its model cannot see. "
    "“Missed” means that the interval misses the truth or is lacking. A bare number is marked neither reliable nor "
    "unreliable."
)


def accuracy_runs(records: Sequence[Record]) -> pd.DataFrame:
    """The scored runs of named tasks. ``problem`` and ``label`` spell out every setting, since a user may sweep any."""
    runs = scored_runs(records, ("accuracy", "hard"))
    problems = [with_settings(run.task, run.params["parameters"]) for run in runs.itertuples()]
    labels = [with_settings(run.method, run.options) for run in runs.itertuples()]
    return runs.assign(problem=problems, label=labels)


def scored_runs(records: Sequence[Record], kinds: Sequence[str], zero_below: float = 0.0) -> pd.DataFrame:
    """One row an estimate, by measure. A truth up to ``zero_below`` is 0 with rounding.

    ``relative`` and its size ``off`` are NaN where the truth is 0 or infinite; ``covered`` and ``bounded`` without an
    interval or a finite truth; and ``reliable`` and ``flagged`` where the estimator did not judge itself.
    """
    runs = cell_frame(records, kinds, _COLUMNS)
    order = known_first(runs["measure"], MEASURES)
    runs = runs.sort_values("measure", key=lambda measures: measures.map(order.index), kind="stable")
    truth = runs["truth"]
    floor = runs["measure"].map(_FLOORS).fillna(_USUAL_FLOOR)
    error = (runs["estimate"] - truth).mask(runs["estimate"] == truth, 0.0)  # Also where both are infinite.
    scale = truth.where(np.isfinite(truth) & (truth > zero_below))
    good = error.abs() <= (_GOOD * scale).fillna(_GOOD_AT_ZERO * floor)
    covered = (runs["low"] <= truth) & (truth <= runs["high"])
    is_judged = runs["low"].notna() & np.isfinite(truth)
    return runs.assign(
        error=error,
        miss=error.abs(),
        relative=error / scale,
        off=error.abs() / scale,
        good=good,
        bad=error.abs() > np.fmax(_BAD * scale, floor),
        covered=covered.astype(float).where(is_judged),
        bounded=(runs["low"] <= truth).astype(float).where(is_judged),
        flagged=1 - runs["reliable"],
        misleads=(~good & ~covered).astype(float).where(runs["reliable"] == 1),
        is_null=truth.abs() <= zero_below,
        is_bmi=runs["family"].isin(_BMI_FAMILIES) & (runs["kind"] == "accuracy"),
    )


def at_main_size(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs at 5,000 rows or 16,384 draws, or else at the largest size."""
    preference = runs["size"].astype(float).where(~runs["size"].isin(_MAIN_SIZES), np.inf)
    return runs[preference == preference.groupby([runs["access"], runs["size_unit"]]).transform("max")]


def _with_task_scores(runs: pd.DataFrame) -> pd.DataFrame:
    """With the scores of each task over its seeds. They stand in its first run alone, so that a task counts once."""
    keys = ["label", "problem", "size"]
    error = runs.groupby(keys)["off"].transform("median").mask(runs.duplicated(keys))
    within = {"is_hit": _GOOD, "is_close": _CLOSE}
    flags = {name: (error <= limit).astype(float).where(error.notna()) for name, limit in within.items()}
    return runs.assign(task_error=error, **flags)


def _scope(runs: pd.DataFrame, noun: str) -> str:
    """``17 tasks at 5,000 rows``."""
    sizes = runs[["size", "size_unit"]].drop_duplicates().itertuples(index=False)
    return f"{counted(runs['problem'].nunique(), noun)} at {' or '.join(f'{size:,} {unit}' for size, unit in sizes)}"


def rank_by_hits(runs: pd.DataFrame, subject: str, noun: str) -> Ranking:
    """By the share of tasks within 25%, which no wild error on one task can decide. A tie goes to the smaller error."""
    hits = common_ground(runs, WITHIN_25.column, ["problem"], min_coverage=0.75)
    shared = runs[runs["problem"].isin(hits.index) & runs["label"].isin(hits.columns)]
    by_error = shared.groupby("label")["off"].mean().sort_values().index
    return rank(hits[by_error], WITHIN_25, subject, _scope(shared, noun), "task")


def rank_by_error(runs: pd.DataFrame, subject: str, noun: str) -> Ranking:
    """By the mean relative error, for tasks so easy that most estimators come within 25% of all."""
    errors = common_ground(runs, MEAN_ERROR.column, ["seed", "problem"])
    shared = runs[runs["problem"].isin(errors.index.unique("problem")) & runs["label"].isin(errors.columns)]
    return rank(errors.groupby("seed").mean(), MEAN_ERROR, subject, _scope(shared, noun))


class Part:
    """Some runs that are reported together.

    Attributes:
        noun: What one of its tasks is called: ``"held-out task"``.
        runs: At every size.
        main: Those at the main size, which the findings and picks are of.
        rankings: One for each measure, that with the most estimators first.
    """

    def __init__(
        self, runs: pd.DataFrame, noun: str, rank_by: Callable[[pd.DataFrame, str, str], Ranking] = rank_by_hits
    ) -> None:
        self.noun = noun
        self.runs = _with_task_scores(runs)
        self.main = at_main_size(self.runs)
        by_measure = self.main[self.main["relative"].notna()].groupby("measure", sort=False)
        rankings = [rank_by(own, MEASURES.get(measure, measure), noun) for measure, own in by_measure]
        self.rankings = sorted(rankings, key=lambda ranking: -len(ranking.lead.scores))

    def tables(self, group: str = "family", group_title: str = "family") -> list[Table]:
        """One of them breaks the good runs down by the column ``group``."""
        main = self.main
        scope = _scope(main, self.noun)
        finite = main[np.isfinite(main["truth"])]
        good = Metric("good", "Good estimates", show=percent, summary=out_of)
        models = Metric("model", "Runs", show=whole, summary="count")
        tables = [
            leaderboard(f"Accuracy on {scope}", main, _ACCURACY, _ESTIMATORS, _ACCURACY_NOTE),
            leaderboard(f"Intervals and reliability on {scope}", main, _CALIBRATION, _ESTIMATORS, _CALIBRATION_NOTE),
            ranking_table("Who leads", self.rankings, folded=True),
            leaderboard(f"Good estimates by {group_title}", finite, good.across(finite, group), _ESTIMATORS),
        ]
        chosen = main[main["model"].notna() & (main["model"] != "own")]  # The others have only one model.
        if len(chosen):
            by_model = _ESTIMATORS | {"model": "Model"}
            tables.append(leaderboard("Which model answered", chosen, [models], by_model, folded=True))
        if len(main) < len(self.runs):
            by_size = _ESTIMATORS | {"size": "Size"}
            tables.append(leaderboard("At every size", self.runs, [*_ACCURACY, *_CALIBRATION], by_size, folded=True))
        return tables

    def findings(self) -> list[Finding]:
        return [*(ranking.finding() for ranking in self.rankings), *self.misleading()]

    def misleading(self, tolerable: float = 0.1) -> Iterator[Finding]:
        """How many estimators mislead so seldom that ``reliable`` still means something."""
        judged = self.main[self.main["misleads"].notna()]
        if judged.empty:
            return
        rates = judged.groupby("label")["misleads"].mean().sort_values(kind="stable")
        counts = "; ".join(f"{label} {_MISLEADING.of(matching(judged, label=label))}" for label in rates.index)
        yield (
            f"On {_scope(self.main, self.noun)}, {(rates <= tolerable).sum()} of {counted(len(rates), 'estimator')} "
            "kept to at most one in ten reliable answers that were over 25% off with an interval that missed.",
            f"Such answers: {counts}.",
        )

    def picks(self) -> Iterator[Pick]:
        for ranking in self.rankings:
            tasks = matching(self.main, label=ranking.lead.method).dropna(subset="task_error")
            yield ranking.pick("number", _breaks(tasks), recommended=bool(tasks["is_hit"].any()))


def _breaks(tasks: pd.DataFrame) -> str:
    missed = matching(tasks, is_hit=0)
    if missed.empty:
        worst = tasks.loc[tasks["task_error"].idxmax()]
        return f"Nowhere here: at worst {percent(worst['task_error'])} off, on {worst['problem']}."
    families = a_few([f"“{family}”" for family in missed["family"].value_counts().index])
    return f"Over 25% off on {len(missed)} of its {counted(len(tasks), 'task')}, in {families}."


def _heat_map(runs: pd.DataFrame, name: str, subject: str) -> list[Picture]:
    if runs.empty:
        return []
    columns = {label: _by_problem(own) for label, own in _by_estimator(runs)}
    families = runs.sort_index().groupby("problem", sort=False)["family"].first()
    return [heat_map(columns, families, name, f"{subject}, at {runs['size'].iloc[0]:,} rows")]


def _by_estimator(runs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    for _, part in runs.groupby("measure", sort=False):
        for label in in_order(part["label"]):
            yield label, matching(part, label=label)


def _by_problem(runs: pd.DataFrame) -> pd.DataFrame:
    """Of one estimator at one size: a row for each problem, over its seeds."""
    summaries = dict.fromkeys(("measure", "family", "truth"), "first")
    summaries |= {"estimate": "median", "off": "median", "bad": "mean", "flagged": "mean"}
    return runs.groupby("problem", sort=False).agg(summaries)


# The suite ``tasks``, and a user's own


def tasks_chapter(run: Run) -> Chapter:
    part = Part(accuracy_runs(run.records), "task")
    is_bmi = part.main["is_bmi"]
    pictures = [
        *_heat_map(part.main[is_bmi], "leaderboard-bmi", "The tasks of BMI"),
        *_heat_map(part.main[~is_bmi], "leaderboard-other", "Tasks outside BMI"),
    ]
    sweeps = sweep_sections(part.runs) if run.preset == "own" else []  # A built-in suite has too many tasks to plot.
    sections = [*sweeps, Section("Leaderboard", _RULES, [*part.tables(), *pictures]), *_breakdowns(part)]
    return Chapter(part.findings(), sections, picks=list(part.picks()))


def _breakdowns(part: Part) -> Iterator[Section]:
    """A page for each estimator, on where it breaks."""
    variants = part.runs.groupby("method")["label"].nunique()
    for label, runs in _by_estimator(part.runs):
        method = runs["method"].iloc[0]
        page = slug(method if variants[method] == 1 else label)
        main = at_main_size(runs)
        problems = _by_problem(main)
        broken = main[main["problem"].isin(problems.index[problems["bad"] >= USUALLY])]
        shown = [_TRUTH, Metric("estimate", "Median estimate", summary="median"), _FLAGGED]
        blocks: list[Table | Picture] = [
            *against_truth(main, f"truth-{page}", _GOOD, _BAD),
            leaderboard("Bad in half the runs or more", broken, shown, {"family": "Family", "problem": "Task"}),
            leaderboard("Every task", runs, BY_TASK, {"problem": "Task", "size": "Rows"}, folded=True),
        ]
        text = " ".join(_breakdown_text(main, problems, part.main["problem"].nunique()))
        yield Section(f"Where {label} breaks", text, blocks, page)


def _breakdown_text(runs: pd.DataFrame, problems: pd.DataFrame, tasks: int) -> Iterator[str]:
    yield f"At {runs['size'].iloc[0]:,} rows it was scored on {len(problems)} of {counted(tasks, 'task')}."
    if runs["is_hit"].notna().any():
        yield f"It came within 25% on {WITHIN_25.of(runs)} of those with a finite truth above 0."
    is_broken = problems["bad"] >= USUALLY
    warns = problems["flagged"] >= USUALLY
    for how, broken in (("without warning", is_broken & ~warns), ("with a warning", is_broken & warns)):
        if broken.any():
            yield f"It breaks {how} on: {'; '.join(_by_family(problems[broken], problems))}."
    if not is_broken.any():
        yield "On none of them was it bad in half the runs."
    rough = problems.index[(problems["off"] > _GOOD) & ~is_broken]
    if len(rough):
        yield f"It is off by over 25%, but not badly, on {listed(list(rough))}."
    if runs["reliable"].isna().all():
        yield "It returns bare numbers, so none of its estimates is marked reliable or unreliable."
    if not math.isnan(runs["covered"].mean()):
        yield f"Its intervals held {percent(runs['covered'].mean())} of the finite truths."
    yield f"An estimate took {_TIME.of(runs)}, and at most {duration(runs['seconds'].max())}."


def _by_family(broken: pd.DataFrame, problems: pd.DataFrame) -> Iterator[str]:
    sizes = problems["family"].value_counts()
    for family, own in broken.groupby("family"):
        too_low = (own["estimate"] < own["truth"]).mean()
        direction = {0: "too high", 1: "too low"}.get(too_low, "either way")
        yield f"{len(own)} of {sizes[family]} “{family}” tasks, {direction}"


# The suite ``hard``

# By the param ``set_aside``: the name of its figures, its noun, its title and its text. The first is the headline.
_HARD_PARTS = {
    True: (
        "hard-set-aside",
        "held-out task",
        "Held-out families",
        "One family of each kind was held out by a seeded draw. No built-in estimator was developed on them.",
    ),
    False: (
        "hard-development",
        "development task",
        "Development families",
        "The built-in estimators were developed on these families, so their figures here flatter them.",
    ),
}
_LIBRARIES_TEXT = (
    "Every estimator of mi, on the very rows that the other libraries had. Options beside a library's name scale it "
    "down from its defaults, at which it may do better."
)


def hard_chapter(run: Run) -> Chapter:
    runs = accuracy_runs(run.records)
    chapter = Chapter()
    for is_held_out, (name, noun, title, text) in _HARD_PARTS.items():
        own = matching(runs, set_aside=is_held_out)
        if own.empty:
            continue
        part = Part(own, noun)
        built_in = part.main[~part.main["method"].isin(OTHER_LIBRARIES)]
        pictures = _heat_map(built_in.assign(family=built_in["difficulty"]), name, f"The {noun}s")
        chapter.sections.append(Section(title, f"{text} {_RULES}", [*pictures, *part.tables("difficulty", "kind")]))
        chapter.findings += part.findings()
        chapter.picks = chapter.picks or list(part.picks())

        shared = _beside_libraries(part.main)
        if len(shared):
            part = Part(shared, noun)
            table = leaderboard(
                f"Accuracy on {_scope(shared, noun)}", part.main, _ACCURACY, _ESTIMATORS, _ACCURACY_NOTE
            )
            pictures = _heat_map(shared, f"{name}-peers", "The tasks that other libraries ran")
            chapter.sections.append(Section(f"Other libraries, on {noun}s", _LIBRARIES_TEXT, [table, *pictures]))
            chapter.findings += [ranking.finding() for ranking in part.rankings]
    return chapter


def _beside_libraries(runs: pd.DataFrame) -> pd.DataFrame:
    """The estimates of mi from the very rows that every other library in the run had."""
    libraries = runs["method"].where(runs["method"].isin(OTHER_LIBRARIES))
    present = libraries.groupby([runs["problem"], runs["seed"]]).transform("nunique")
    return runs[(present > 0) & (present == libraries.nunique()) & (runs["measure"] == "mi")]
