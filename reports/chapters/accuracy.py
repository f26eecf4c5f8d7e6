"""Estimates beside their truth, for the suites ``tasks``, ``hard`` and ``gaussian`` and for a user's own.

Each estimator is scored against the truth of its own measure, so measures never compete.

- An estimate is *good* within 25% of the truth, or within 0.03 of a truth of 0.
- It is *bad* beyond 50% and beyond 0.05. Any finite estimate of an infinite truth is bad.
- A *problem* is a task at one size. It is within 25% if the median relative error over its seeds is. Only finite
  truths above 0 count.
- An estimator is scored on the problems that it finished, whichever others ran. Those that it skipped are counted.

A suite divides its runs into ``Part``s, such as the held-out tasks. Each part has the same tables, findings and picks.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from depbench.harness.store import Record, Run
from depbench.reports.blocks import (
    Chapter,
    Direction,
    Finding,
    Pick,
    Picture,
    Section,
    Show,
    Table,
    a_few,
    counted,
    duration,
    listed,
    percent,
    slug,
    span_of,
    whole,
)
from depbench.reports.chapters.accuracy_figures import USUALLY, against_truth, calibration, heat_maps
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
from depbench.reports.statistics import share_interval
from depbench.reports.style import in_order, is_own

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

_PROBLEM = ["label", "problem", "size"]  # The runs of one estimator that differ by their seed alone.


def _counted_rate(flags: pd.Series, show: Show) -> str:
    """``17 of 17 (100%; 82–100%)``, with the 95% Wilson interval."""
    share, low, high = map(show, share_interval(flags))
    return f"{flags.sum():,.0f} of {flags.count():,} ({share}; {low.removesuffix('%')}–{high})"


def _rate(column: str, title: str, better: Direction, **where: object) -> Metric:
    return Metric(column, title, better, show=percent, summary=_counted_rate, where=where)


WITHIN_25 = Metric("is_hit", "Share of tasks within 25%", "higher", show=percent, summary=out_of)
MEAN_ERROR = Metric("off", "Mean relative error", "lower", show=percent, by_ratio=True)
BIAS = Metric("error", "Bias")
SPREAD = Metric("estimate", "Spread", "lower", summary="std")
RMSE = Metric("error", "RMSE", "lower", summary=root_mean_square)
_TRUTH = Metric("truth", "Truth", summary="median")
_TIME = Metric("seconds", "Median time", "lower", show=duration, summary="median")
_COVERED = _rate("covered", "Interval holds the truth", "higher")
_MISLEADING = _rate("misleads", "Reliable, yet over 25% off and missed", "lower")
_FLAGGED = Metric("flagged", "Marked unreliable", show=percent)
_ACCURACY = (
    Metric("is_first", "Problems", show=whole, summary="sum"),
    Metric("skipped", "Skipped", show=whole, summary="sum"),
    Metric("failed", "Failed", show=whole, summary="sum"),
    SEEDS,
    _rate("is_hit", "Within 25%", "higher"),
    _rate("is_hit", "BMI tasks within 25%", "higher", is_bmi=True),
    _rate("is_close", "Within 10%", "higher"),
    Metric("task_error", "Median relative error", "lower", show=percent, summary="median"),
    _rate("good", "Zero within 0.03", "higher", is_null=True),
    _TIME,
    Metric("seconds", "Longest time", "lower", show=duration, summary="max"),
)
_CALIBRATION = (
    _COVERED,
    Metric("width", "Median width over truth", "lower", summary="median"),
    _MISLEADING,
    _rate("reliable", "Good, and still reliable", "higher", good=True),
    _rate("flagged", "Infinite truth flagged", "higher", truth=math.inf),
)
_FURTHER_CALIBRATION = (
    _rate("bounded", "Lower end at or below the truth", "higher"),
    Metric("is_open", "Upper end infinite", show=percent),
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
    replace(_COVERED, summary=out_of),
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
    "A problem is a task at one size, and its error is the median over seeds. Each estimator is scored on the problems "
    "that it finished; relative errors are of those whose truth is finite and above 0. A share has its 95% Wilson "
    "interval. Time is that of one estimate, on one thread."
)
_CALIBRATION_NOTE = (
    "Counts are of runs, with 95% Wilson intervals that take the runs as independent. An estimator's interval is "
    "judged where the truth is finite, and an infinite upper end makes its width infinite. “Missed” means that the "
    "interval misses the truth or is lacking. A bare number is marked neither reliable nor unreliable."
)


def accuracy_runs(records: Sequence[Record]) -> pd.DataFrame:
    """The scored runs of named tasks. ``problem`` and ``label`` spell out every setting, since a user may sweep any."""
    return _named(scored_runs(records, ("accuracy", "hard")))


def _named(runs: pd.DataFrame) -> pd.DataFrame:
    problems = [with_settings(run.task, run.params["parameters"]) for run in runs.itertuples()]
    labels = [with_settings(run.method, run.options) for run in runs.itertuples()]
    return runs.assign(problem=problems, label=labels)


def _unscored(records: Sequence[Record], runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each estimator and problem with cells but none of these ``runs``: ``skipped`` or ``failed``."""
    unfinished = [record for record in records if record["status"] != "ok"]
    blanks = [record | {"status": "ok", "metrics": {}} for record in unfinished]  # cell_frame reads no others.
    cells = _named(cell_frame(blanks, ("accuracy", "hard"), _COLUMNS)).drop(columns="seed")
    cells.index += len(records)  # They sort after the runs.
    cells["skipped"] = [1.0 if record["status"] == "skipped" else math.nan for record in unfinished]
    cells["failed"] = [1.0 if record["status"] == "failed" else math.nan for record in unfinished]
    cells["measure"] = cells["label"].map(runs.groupby("label")["measure"].first()).fillna("–")
    is_scored = cells.set_index(_PROBLEM).index.isin(runs.set_index(_PROBLEM).index)
    return cells[~is_scored].drop_duplicates(_PROBLEM)


def scored_runs(records: Sequence[Record], kinds: Sequence[str], zero_below: float = 0.0) -> pd.DataFrame:
    """One row an estimate, by measure. A truth up to ``zero_below`` is 0 with rounding.

    ``relative``, its size ``off`` and the interval's relative ``width`` are NaN where the truth is 0 or infinite;
    ``covered``, ``bounded`` and ``is_open`` without an interval or a finite truth; and ``reliable`` and ``flagged``
    where the estimator did not judge itself.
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
        is_open=np.isinf(runs["high"]).astype(float).where(is_judged),
        width=(runs["high"] - runs["low"]) / scale,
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
    """With the scores of each problem over its seeds. They stand in its first run alone, so that it counts once."""
    is_first = ~runs.duplicated(_PROBLEM)
    error = runs.groupby(_PROBLEM)["off"].transform("median").where(is_first)
    within = {"is_hit": _GOOD, "is_close": _CLOSE}
    flags = {name: (error <= limit).astype(float).where(error.notna()) for name, limit in within.items()}
    return runs.assign(is_first=is_first.astype(float), task_error=error, skipped=math.nan, failed=math.nan, **flags)


def _scope(runs: pd.DataFrame, noun: str) -> str:
    """``17 tasks at 5,000 rows``, or ``at 300 to 5,000 rows``."""
    spans = [f"{span_of(sizes)} {unit}" for unit, sizes in runs.groupby("size_unit", sort=False)["size"]]
    return f"{counted(runs['problem'].nunique(), noun)} at {' or '.join(spans)}"


def rank_by_hits(runs: pd.DataFrame, subject: str, noun: str, min_coverage: float = 0.75) -> Ranking:
    """By the share within 25%, which no wild error on one task can decide. A tie goes to the smaller error.

    A built-in estimator that finished under ``min_coverage`` of the problems is in the tables alone: on its few, no
    difference from the leader could be significant.
    """
    hits = runs.pivot_table(WITHIN_25.column, ["problem", "size"], "label")
    by_error = runs.groupby("label")["off"].mean().sort_values().index
    coverage = hits.count() / hits.count().max()
    entrants = [label for label in by_error if coverage[label] >= min_coverage or is_own(label)]
    unit = "problem" if runs["size"].nunique() > 1 else "task"
    metric = replace(WITHIN_25, title=f"Share of {unit}s within 25%")
    return rank(hits[entrants], metric, subject, _scope(runs, noun), unit)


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
        main: Those that the findings and picks are of: all if the part ``pools_sizes``, or else those at the main size.
        cells: ``main``, and then the ``unscored`` problems of those sizes, which were skipped or failed.
        rankings: One for each measure, that with the most estimators first.
    """

    def __init__(
        self,
        runs: pd.DataFrame,
        noun: str,
        rank_by: Callable[[pd.DataFrame, str, str], Ranking] = rank_by_hits,
        unscored: pd.DataFrame | None = None,
        pools_sizes: bool = False,
    ) -> None:
        self.noun = noun
        self.runs = _with_task_scores(runs)
        self.main = self.runs if pools_sizes else at_main_size(self.runs)
        self.cells = self.main
        if unscored is not None and len(unscored):
            shown = unscored[pools_sizes | unscored["size"].isin(self.main["size"])]
            self.cells = pd.concat([self.main, shown.dropna(axis="columns", how="all")])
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
            leaderboard(f"Accuracy on {scope}", self.cells, _ACCURACY, _ESTIMATORS, _ACCURACY_NOTE),
            leaderboard(f"Intervals and reliability on {scope}", main, _CALIBRATION, _ESTIMATORS, _CALIBRATION_NOTE),
            leaderboard("Interval ends and bad estimates", main, _FURTHER_CALIBRATION, _ESTIMATORS, folded=True),
            ranking_table("Who leads", self.rankings, folded=True),
            leaderboard(f"Good estimates by {group_title}", finite, good.across(finite, group), _ESTIMATORS),
        ]
        chosen = main[main["model"].notna() & (main["model"] != "own")]  # The others have only one model.
        if len(chosen):
            by_model = _ESTIMATORS | {"model": "Model"}
            tables.append(leaderboard("Which model answered", chosen, [models], by_model, folded=True))
        if self.runs["size"].nunique() > 1:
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
        counts = "; ".join(f"{label} {out_of(matching(judged, label=label)['misleads'])}" for label in rates.index)
        yield (
            f"On {_scope(self.main, self.noun)}, {(rates <= tolerable).sum()} of {counted(len(rates), 'estimator')} "
            "kept to at most one in ten reliable answers that were over 25% off with an interval that missed.",
            f"Such answers: {counts}.",
        )

    def picks(self) -> Iterator[Pick]:
        for ranking in self.rankings:
            tasks = matching(self.main, label=ranking.lead.method).dropna(subset="task_error")
            cost = ranking.cost(self.main, "an estimate")
            yield ranking.pick("number", _breaks(tasks), recommended=bool(tasks["is_hit"].any()), cost=cost)


def _breaks(tasks: pd.DataFrame) -> str:
    missed = matching(tasks, is_hit=0)
    if missed.empty:
        worst = tasks.loc[tasks["task_error"].idxmax()]
        return f"Nowhere here: at worst {percent(worst['task_error'])} off, on {worst['problem']}."
    families = a_few([f"“{family}”" for family in missed["family"].value_counts().index])
    return f"Over 25% off on {len(missed)} of its {counted(len(tasks), 'problem')}, in {families}."


def _heat_maps(cells: pd.DataFrame, name: str, subject: str) -> list[Picture]:
    """A row for each problem, family by family and task by task."""
    if cells.empty:
        return []
    cells = cells.sort_index(kind="stable")
    family_order = pd.factorize(cells["family"])[0]
    task_order = pd.factorize(cells["problem"])[0]
    rows = cells["problem"].str.replace("^hard-|multinormal-", "", regex=True)  # The names are clear without them.
    if cells["size"].nunique() > 1:
        rows += cells["size"].map(", n = {:,}".format)
    cells = cells.assign(problem=rows)
    ordered = cells.iloc[np.lexsort((cells["size"], task_order, family_order))]
    families = ordered.groupby("problem", sort=False)["family"].first()
    columns = {label: _by_problem(own) for label, own in _by_estimator(cells)}
    return heat_maps(columns, families, name, f"{subject}, at {span_of(cells['size'])} rows")


def _by_estimator(runs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    for measure in known_first(runs["measure"], MEASURES):
        part = matching(runs, measure=measure)
        for label in in_order(part["label"]):
            yield label, matching(part, label=label)


def _by_problem(runs: pd.DataFrame) -> pd.DataFrame:
    """Of one estimator at one size: a row for each problem, over its seeds."""
    summaries = dict.fromkeys(("measure", "family", "truth", "skipped", "failed"), "first")
    summaries |= {"estimate": "median", "off": "median", "bad": "mean", "flagged": "mean"}
    return runs.groupby("problem", sort=False).agg(summaries)


# The suite ``tasks``, and a user's own


def tasks_chapter(run: Run) -> Chapter:
    runs = accuracy_runs(run.records)
    part = Part(runs, "task", unscored=_unscored(run.records, runs))
    is_bmi = part.cells["family"].isin(_BMI_FAMILIES)
    pictures = [
        *_heat_maps(part.cells[is_bmi], "leaderboard-bmi", "The tasks of BMI"),
        *_heat_maps(part.cells[~is_bmi], "leaderboard-other", "Tasks outside BMI"),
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
        "A seeded draw held these families out, and no built-in estimator was developed on them.",
    ),
    False: (
        "hard-development",
        "development task",
        "Development families",
        "The built-in estimators were developed on these families, so their figures here flatter them.",
    ),
}
_LIBRARIES_TEXT = (
    "Every estimator of mi, on the very rows that the other libraries had. Any options beside a library's name scale "
    "it down from its defaults, at which it may do better."
)
_IMAGE_KINDS = ("handwritten digits", "objects and faces")
_IMAGES_TEXT = "For pairs of real images the truth is that of their classes: an upper bound where classes overlap."


def hard_chapter(run: Run) -> Chapter:
    """Each family has sample sizes of its own, so the scores pool them all."""
    runs = accuracy_runs(run.records)
    unscored = _unscored(run.records, runs)
    chapter = Chapter()
    for is_held_out, (name, noun, title, text) in _HARD_PARTS.items():
        own = matching(runs, set_aside=is_held_out)
        if own.empty:
            continue
        part = Part(own, noun, unscored=matching(unscored, set_aside=is_held_out), pools_sizes=True)
        built_in = part.cells[~part.cells["method"].isin(OTHER_LIBRARIES)]
        blocks: list[Table | Picture] = [
            *_heat_maps(built_in.assign(family=built_in["difficulty"]), name, f"The {noun}s"),
            *calibration(own, f"{name}-calibration", f"The {noun}s"),
            *part.tables("difficulty", "kind"),
        ]
        caveats = [_IMAGES_TEXT] if own["difficulty"].isin(_IMAGE_KINDS).any() else []
        chapter.sections.append(Section(title, " ".join([text, _RULES, *caveats]), blocks))
        chapter.findings += part.findings()
        chapter.picks = chapter.picks or list(part.picks())

        shared = _beside_libraries(part.main)
        if len(shared):
            part = Part(shared, noun, pools_sizes=True)
            table = leaderboard(
                f"Accuracy on {_scope(shared, noun)}", part.main, _ACCURACY, _ESTIMATORS, _ACCURACY_NOTE
            )
            pictures = _heat_maps(shared, f"{name}-peers", "The tasks that other libraries ran")
            chapter.sections.append(Section(f"Other libraries, on {noun}s", _LIBRARIES_TEXT, [table, *pictures]))
            chapter.findings += [ranking.finding() for ranking in part.rankings]
    return chapter


def _beside_libraries(runs: pd.DataFrame) -> pd.DataFrame:
    """The estimates of mi from the very rows that every other library in the run had."""
    libraries = runs["method"].where(runs["method"].isin(OTHER_LIBRARIES))
    present = libraries.groupby([runs["problem"], runs["size"], runs["seed"]]).transform("nunique")
    return runs[(present > 0) & (present == libraries.nunique()) & (runs["measure"] == "mi")]
