"""The fairness pipeline: the accuracy that each method keeps at equal unfairness.

Penalties differ a hundredfold in scale, so one weight cannot compare them. A method's *frontier* is those of its
settings that no other beats on validation rows, in both score and gap. Each frontier is read where its test gap equals
a common limit, and the methods are compared there, split by split.

In cross-validation, one fold's validation rows are another's test rows, so a setting chosen by its mean over folds has
seen test rows. There each fold chooses on its own validation rows, as in nested cross-validation.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from depbench.harness.cells import NO_PENALTY
from depbench.harness.store import Record, Run
from depbench.reports.blocks import (
    Chapter,
    Finding,
    Pick,
    Picture,
    Section,
    Table,
    counted,
    fixed,
    interval,
    listed,
    setting,
    signed,
)
from depbench.reports.chapters import fairness_paper
from depbench.reports.chapters.fairness_paper import GAPS_TEXT, MIN_GAIN_OVER_GUESSING, SETTING, SPLITS, main_batch
from depbench.reports.frames import Columns, cell_frame, known_first, matching
from depbench.reports.leaderboard import (
    Metric,
    Panel,
    Ranking,
    interval_plot,
    leaderboard,
    rank,
    with_deviation,
)
from depbench.reports.margins import without_gaps
from depbench.reports.statistics import Mean, mean_interval
from depbench.reports.style import GUIDE, by_label, in_order, is_own, look, plain, shared_legend, wrapped_panels

NEEDS = {"fairness": ("accuracy or r2",)}

_LIMITS = (0.02, 0.05, 0.1, 0.2, 0.4)  # The gaps at which methods are compared.
# The validation gaps within which a fold chooses its best setting. Each gives one point of a frontier.
_BOUNDS = sorted({0.0, *(0.0025 * 2 ** (step / 2) for step in range(18)), *_LIMITS, math.inf})
_MAX_SHARE_OF_GAP = 0.8  # A limit above this share of the unpenalised gap asks too little to rank methods.
_READS_ATTRIBUTE = "fairlearn-thresholds"  # At test time. It is shown, but solves an easier problem, and is not ranked.
_TASKS = ("adult", "compas", "german", "drug", "crime")
_TASK_NAMES = {"generated": "made-up data", "table": "your table"}
_FIXED_TEST_SETS = ("adult", "generated")
_FOLD_OVERLAP = 1 / 9  # Test rows over the others, in ten folds.
_GUESSES = {"r2": 0.0, "balanced_accuracy": 0.5}

_METRICS = {
    metric.column: metric
    for metric in (
        Metric("accuracy", "Accuracy", "higher", show=fixed, summary=with_deviation),
        Metric("balanced_accuracy", "Balanced accuracy", "higher", show=fixed, summary=with_deviation),
        Metric("r2", "R²", "higher", show=fixed, summary=with_deviation),
        Metric("parity_gap", "Parity gap", "lower", show=fixed, summary=with_deviation),
        Metric("odds_gap", "Odds gap", "lower", show=fixed, summary=with_deviation),
        Metric("deo", "DEO", "lower", show=fixed, summary=with_deviation),
    )
}
_AT_LAST_ROUND = [replace(metric, column=f"{name}_last") for name, metric in _METRICS.items()]
_CRITERIA = {"parity": "demographic parity", "odds": "equalised odds", "opportunity": "equal opportunity"}
_GAPS = {"parity": "parity_gap", "odds": "odds_gap", "opportunity": "deo"}  # What each criterion is judged by.
_AXES = ["score", "gap", "validation_score", "validation_gap"]

# With a stopping rule, a network has each of these twice: at the round that it picks, and at the last.
_OF_A_ROUND = (
    *_METRICS,
    *(f"validation_{name}" for name in _METRICS),
    *("audit_chi2", "audit_reliable", "deo_floor", "true_positives_0", "true_positives_1"),
)
_OF_A_FOLD = (
    *("majority_rate", "deo_undefined", "positives_0", "positives_1", "rule_applied", "seconds_per_step"),
    *("stale_batches", "incomplete_batches", "leak", "seconds"),
)
_COLUMNS = Columns(
    params=("criterion", "balanced", "lambda", "batch", "rounds"),
    options=("bound",),
    labels=("recipe", "trained"),
    metrics=(*_OF_A_ROUND, *(f"{name}_last" for name in _OF_A_ROUND), *_OF_A_FOLD),
    defaults={"trained": "stacked"},
)
_EQUAL_GAP_TEXT = (
    "Each method is read where its mean test gap is the same, on the line between two neighbouring settings of its "
    "frontier. All share their splits, and the networks their initial weights and batches too. Intervals allow for "
    "the overlap of folds; on a fixed test set they cover the splits of the other rows, not that set's own sampling "
    "error."
)


def _folds(records: Sequence[Record]) -> pd.DataFrame:
    """One row a fold, by task. Without a stopping rule, its ``_last`` metrics are its only ones."""
    runs = cell_frame(records, "fairness", _COLUMNS)
    has_no_rule = runs["accuracy_last"].isna() & runs["r2_last"].isna()
    for name in _OF_A_ROUND:
        runs[f"{name}_last"] = runs[f"{name}_last"].mask(has_no_rule, runs[name])
    settings = zip(runs["lambda"], runs["batch"], runs["bound"], strict=True)
    runs = runs.assign(
        is_baseline=runs["rounds"].isna(),
        overlap=np.where(runs["task"].isin(_FIXED_TEST_SETS), 0.0, _FOLD_OVERLAP),
        setting=[_setting(weight, batch, bound) for weight, batch, bound in settings],
        recipe=[
            run.params.get("recipe", run.recipe) for run in runs.itertuples()
        ],  # An older record has it as a label.
    )
    # A merged folder may have one fold both stacked and trained alone, which must not count twice.
    one_fold = ["task", "recipe", "criterion", "label", "setting", "seed", "device"]
    runs = runs.sort_values("trained", ascending=False, kind="stable").drop_duplicates(one_fold).sort_index()
    order = known_first(runs["task"], _TASKS)
    return runs.sort_values("task", key=lambda tasks: tasks.map(order.index), kind="stable")


def _setting(weight: float, batch: float, bound: float) -> str:
    if weight > 0:
        return f"λ={setting(weight)}, batch {batch:.0f}"
    if weight == 0:
        return f"batch {batch:.0f}"
    if math.isnan(bound):
        return "searched"
    return f"bound {setting(bound)}"


def _chosen_by_fold(runs: pd.DataFrame) -> pd.DataFrame:
    """For each bound, each fold's best setting within it by its own validation rows, or else its fairest."""
    options = runs[["seed", "validation_score", "validation_gap"]].reset_index(names="row")
    options = options.merge(pd.DataFrame({"bound": _BOUNDS}), how="cross")
    options["excess"] = options["validation_gap"].clip(lower=options["bound"])
    ranked = options.sort_values(["excess", "validation_score", "validation_gap"], ascending=[True, False, True])
    chosen = ranked.drop_duplicates(["bound", "seed"])
    return runs.loc[chosen["row"]].assign(choice=chosen["bound"].to_numpy())


class Frontier:
    """One method's settings on one task and criterion.

    Attributes:
        runs: Its folds, with the columns of ``_AXES``, under each ``choice``: a setting on a fixed test set, and in
            cross-validation a bound on the validation gap.
        path: The means of the choices that no other beats on validation in both score and gap, the widest gap first.
    """

    def __init__(self, runs: pd.DataFrame) -> None:
        self._is_nested = runs["overlap"].iloc[0] > 0
        self.runs = _chosen_by_fold(runs) if self._is_nested else runs.assign(choice=runs["setting"])
        means = self.runs.groupby("choice")[_AXES].mean().dropna()
        fairest_first = means.sort_values(["validation_gap", "validation_score"], ascending=[True, False])
        best_of_fairer = fairest_first["validation_score"].cummax().shift()
        self.path = fairest_first[~(fairest_first["validation_score"] <= best_of_fairer)].iloc[::-1]

    @cached_property
    def _by_seed(self) -> pd.DataFrame:
        return self.runs.groupby(["choice", "seed"])[_AXES].mean()

    def chosen(self, limit: float) -> pd.DataFrame:
        """The folds with the best validation score within that validation gap. None if their mean gap exceeds it."""
        within = self.path.index[self.path["validation_gap"] <= limit]
        if within.empty:
            return self.runs.iloc[:0]
        return matching(self.runs, choice=limit if self._is_nested else within[0])

    def at(self, limit: float, rows: str = "") -> pd.Series:
        """For each seed, the score where the mean gap is ``limit``. Empty if the path never gets there.

        It is read between the first setting within the limit and the one before. Each seed is moved along that line
        to the limit, so that the noise of its gap shows in an interval.

        Args:
            rows: ``"validation_"`` to read those rows in place of the test rows.
        """
        score = f"{rows}score"
        gap = f"{rows}gap"
        is_within = (self.path[gap] <= limit).to_numpy()
        if not is_within.any():
            return pd.Series(dtype=float)
        place = int(is_within.argmax())
        inside = self._by_seed.loc[self.path.index[place]]
        if place == 0:
            return inside[score]
        outside = self._by_seed.loc[self.path.index[place - 1]]
        step = self.path.iloc[place - 1] - self.path.iloc[place]
        share = (limit - self.path[gap].iloc[place]) / step[gap]
        mixed = inside + share * (outside - inside)
        return (mixed[score] + (limit - mixed[gap]) * step[score] / step[gap]).dropna()


class TradeOff:
    """All methods' frontiers on one task under one criterion, at the last round.

    Attributes:
        score, gap: Its two metrics.
        unpenalised: The folds of the network at which each penalty's frontier starts.
        complete: The methods that ran on the most splits. One with fewer is shown, but decides nothing.
        guess: The score of a constant prediction.
    """

    def __init__(self, runs: pd.DataFrame) -> None:
        self.task, self.criterion, self.overlap = runs[["task", "criterion", "overlap"]].iloc[0]
        score = "balanced_accuracy" if runs["balanced"].notna().any() else "accuracy"
        self.score = _METRICS["r2" if runs["r2"].notna().any() else score]
        self.gap = _METRICS[_GAPS[self.criterion]]
        sources = [f"{rows}{metric.column}_last" for rows in ("", "validation_") for metric in (self.score, self.gap)]
        runs = runs.assign(**{axis: runs[source] for axis, source in zip(_AXES, sources, strict=True)})
        self.runs = runs.dropna(subset="gap")
        self.unpenalised = matching(self.runs, method=NO_PENALTY)
        self.guess = _GUESSES.get(self.score.column, self.runs["majority_rate"].mean())
        self.penalties = list(self.runs.loc[self.runs["lambda"] > 0, "label"].unique())
        self.frontiers: dict[str, Frontier] = {}
        for label, own in by_label(self.runs[self.runs["method"] != NO_PENALTY]):
            if label in self.penalties:
                own = pd.concat([self.unpenalised[self.unpenalised["seed"].isin(own["seed"])], own])
            self.frontiers[label] = Frontier(own)
        self.splits = self.runs["seed"].nunique()
        counts = self.runs.groupby("label")["seed"].nunique()[list(self.frontiers)]
        self.complete = list(counts.index[counts == counts.max()])
        self._complete_penalties = [label for label in self.penalties if label in self.complete]
        self._scores: dict[tuple[float, str], pd.DataFrame] = {}

    @property
    def name(self) -> str:
        return _TASK_NAMES.get(self.task, self.task)

    def at(self, limit: float, rows: str = "") -> pd.DataFrame:
        """``Frontier.at``, with a column for each method that reaches the limit."""
        if (limit, rows) not in self._scores:
            found = {label: frontier.at(limit, rows) for label, frontier in self.frontiers.items()}
            self._scores[limit, rows] = pd.DataFrame(found).dropna(axis=1, how="all")
        return self._scores[limit, rows]

    @cached_property
    def limits(self) -> list[float]:
        """Those that ask something and that some method reaches, the tightest first."""
        widest = _MAX_SHARE_OF_GAP * self.unpenalised[["validation_gap", "gap"]].mean().min()
        return [limit for limit in _LIMITS if limit <= widest and not self.at(limit).filter(items=self.complete).empty]

    @cached_property
    def limit(self) -> float:
        """The main one of ``limits``: the tightest that half of the penalties reach, or else the loosest."""
        for limit in self.limits:
            if 2 * len(self.at(limit).columns.intersection(self._complete_penalties)) >= len(self._complete_penalties):
                return limit
        return max(self.limits, default=math.nan)

    def best_penalty(self, limit: float) -> str | None:
        """By validation, among those that reach the limit."""
        reached = self.at(limit).columns.intersection(self._complete_penalties, sort=False)
        validated = self.at(limit, "validation_").mean().reindex(reached)
        return next(iter(validated.sort_values(ascending=False, kind="stable").index), None)

    def leader(self, limit: float) -> str | None:
        """Validation's choice among the penalties, unless a baseline keeps more. So no penalty wins by luck."""
        baselines = [label for label in self.complete if label not in (*self.penalties, _READS_ATTRIBUTE)]
        means = self.at(limit).filter(items=[self.best_penalty(limit), *baselines]).mean()
        return means.idxmax() if len(means) else None

    @cached_property
    def ranking(self) -> Ranking | None:
        """At the main limit, if a penalty reaches it."""
        if self.best_penalty(self.limit) is None:
            return None
        scores = self.at(self.limit).drop(columns=_READS_ATTRIBUTE, errors="ignore")
        table = without_gaps(scores[[label for label in scores if label in self.complete or is_own(label)]])
        if table.empty:  # A run that is not finished may have no split that all of them have.
            return None
        scope = f"{counted(len(table), 'split')} at {self.gap.name} {setting(self.limit)}"
        subject = f"{self.criterion} on {self.name}"
        return rank(table, self.score, subject, scope, "split", leader=self.leader(self.limit), overlap=self.overlap)

    def shown(self, limit: float, label: str) -> str:
        """The mean as text, with its count of splits if that is lower than the others'."""
        if label not in self.at(limit):
            return "not reached" if label in self.frontiers else "–"
        scores = self.at(limit)[label]
        if scores.count() == self.splits:
            return fixed(scores.mean())
        return f"{fixed(scores.mean())} ({counted(scores.count(), 'split')})"

    def changes(self, limit: float) -> dict[str, Mean]:
        """Each method's score less the leader's, on the splits that both ran on."""
        scores = self.at(limit)
        leader = self.leader(limit)
        return {label: mean_interval(scores[label] - scores[leader], self.overlap) for label in scores if leader}

    def beats_guessing(self, score: float) -> bool:
        return score >= self.guess + MIN_GAIN_OVER_GUESSING


def _trade_offs(runs: pd.DataFrame) -> list[TradeOff]:
    """Of the recipe for frontiers. A run without it has those of the paper's recipe."""
    own = runs[runs["recipe"] != fairness_paper.RECIPE]
    found = []
    for _, part in (runs if own.empty else own).groupby("task", sort=False):
        for criterion in known_first(part["criterion"], _CRITERIA):
            found.append(TradeOff(main_batch(matching(part, criterion=criterion))))
    return [trade_off for trade_off in found if len(trade_off.runs)]


def chapter(run: Run) -> Chapter:
    runs = _folds(run.records)
    trade_offs = _trade_offs(runs)
    judged = [_judged(each, each.ranking) for each in trade_offs if each.ranking is not None]
    useful = [(pick, finding) for pick, finding in judged if pick.method]
    useless = [(pick, finding) for pick, finding in judged if not pick.method]
    findings = [
        *(finding for _, finding in useful),
        *fairness_paper.findings(runs),
        *(finding for _, finding in useless),
        *(_unranked(each) for each in trade_offs if each.penalties and each.ranking is None),
    ]

    limited = [each for each in trade_offs if each.limits]
    frontiers = [_frontier_figure(own, criterion) for criterion, own in _by_criterion(trade_offs)]
    chosen = [*map(_chosen_on_validation, limited), _every_setting(runs)]
    sections = [
        Section("Fairness: accuracy against unfairness", _frontier_text(trade_offs), frontiers),
        Section("Fairness: at equal gap", _EQUAL_GAP_TEXT, list(_at_equal_gap(limited))),
        Section("Fairness: settings chosen on validation", "", chosen),
        fairness_paper.table_1_section(runs),
        fairness_paper.audit_section(runs),
    ]
    picks = [pick for pick, _ in (*useful, *useless)]
    return Chapter(findings, sections, _table_notes(run.records), fairness_paper.shortfall(runs), picks)


def _by_criterion(trade_offs: Sequence[TradeOff]) -> Iterator[tuple[str, list[TradeOff]]]:
    for criterion in known_first([each.criterion for each in trade_offs], _CRITERIA):
        yield criterion, [each for each in trade_offs if each.criterion == criterion]


def _table_notes(records: Sequence[Record]) -> list[str]:
    """How a user's table was read."""
    notes = [note for record in records if record["task"] == "table" for note in record["notes"]]
    return [" ".join(dict.fromkeys(notes))] if notes else []


def _judged(trade_off: TradeOff, ranking: Ranking) -> tuple[Pick, Finding]:
    """No method is recommended where none is better than a constant guess."""
    leader = ranking.lead.method
    best = trade_off.best_penalty(trade_off.limit)
    finding = ranking.finding(*_evidence(trade_off))
    if not trade_off.beats_guessing(max(score.value for score in ranking.lead.scores.values())):
        claim = "no method is a point better than a constant guess"
        breaks = "The features say little of the target at this gap, or the rows are too few."
        pick = ranking.pick("loss", breaks, f"{claim.capitalize()}.", recommended=False)
        return pick, (f"For {ranking.subject} ({ranking.scope}), {claim}.", " ".join(finding))
    breaks = "One small network was tried; the scores may still show the attribute."
    if best is not None and leader != best:
        breaks = f"{leader} is a baseline, not a loss. Of the losses, validation picks {best}: {ranking.score(best)}."
    cost = ranking.cost(trade_off.runs, "a training step", "seconds_per_step")
    cost = cost or ranking.cost(trade_off.runs, "a fit")
    return ranking.pick("loss", breaks, cost=cost), finding


def _evidence(trade_off: TradeOff) -> Iterator[str]:
    limit = trade_off.limit
    best = trade_off.best_penalty(limit)
    yield f"The best penalty on validation is {best}."
    if best is not None and best != trade_off.leader(limit):
        yield f"Its score less that of {trade_off.leader(limit)} is {interval(trade_off.changes(limit)[best])}."
    yield (
        f"Without a penalty, {trade_off.score.name} is {fixed(trade_off.unpenalised['score'].mean())} at "
        f"{trade_off.gap.name} {fixed(trade_off.unpenalised['gap'].mean())}; a constant guess has "
        f"{fixed(trade_off.guess)}."
    )
    unreached = [label for label in trade_off.frontiers if label not in trade_off.at(limit)]
    if unreached:
        yield f"The gap is not reached by {listed(unreached)}."
    if _READS_ATTRIBUTE in trade_off.at(limit):
        yield f"Reading the attribute at test time, {_READS_ATTRIBUTE} has {trade_off.shown(limit, _READS_ATTRIBUTE)}."
    for tighter in trade_off.limits[: trade_off.limits.index(limit)]:
        ranked = trade_off.at(tighter).mean().sort_values(ascending=False, kind="stable").index
        scores = ", ".join(f"{label} {trade_off.shown(tighter, label)}" for label in ranked)
        yield f"At the tighter gap of {setting(tighter)}: {scores}."


def _unranked(trade_off: TradeOff) -> Finding:
    return (
        f"On {trade_off.name} ({counted(trade_off.splits, 'split')}), no penalty narrows the test {trade_off.gap.name} "
        "enough to be ranked.",
        f"Without a penalty it is {fixed(trade_off.unpenalised['gap'].mean())}. A gap cannot fall below what chance "
        "gives for the test rows of the smaller group, and a split in which it is undefined is left out.",
    )


def _frontier_text(trade_offs: Sequence[TradeOff]) -> str:
    if not trade_offs:
        return ""
    runs = pd.concat([trade_off.runs for trade_off in trade_offs])
    weights = [setting(weight) for weight in sorted(runs["lambda"].dropna().unique()) if weight > 0]
    sentences = [f"The weights tried are {listed(weights)}."] if weights else []
    splits = "; ".join(_splits(task, own) for task, own in runs.groupby("task", sort=False))
    sentences.append(f"Splits: {splits}. {GAPS_TEXT}")
    regressions = list(runs.loc[runs["r2"].notna(), "task"].unique())
    if regressions:
        sentences.append(f"On {listed(regressions)}, the gaps are absolute correlations with the attribute.")
    balanced = list(runs.loc[runs["balanced"].notna(), "task"].unique())
    if balanced:
        sentences.append(
            f"On {listed(balanced)}, a constant guess is hard to beat on accuracy, so every method aims at balanced "
            "accuracy: the mean recall of the two labels."
        )
    if "generated" in set(runs["task"]):
        sentences.append("The data set “generated” is made up.")
    return " ".join(sentences)


def _splits(task: str, runs: pd.DataFrame) -> str:
    counts = runs.groupby("label")["seed"].nunique()
    fewer = [f"{label} {count}" for label, count in counts.items() if count < counts.max()]
    return f"{task} {counts.max()}" + (f" ({', '.join(fewer)})" if fewer else "")


def _at_equal_gap(trade_offs: Sequence[TradeOff]) -> Iterator[Table | Picture]:
    for criterion, own in _by_criterion(trade_offs):
        yield _kept(own, criterion)
        shown = []
        for each in own:
            axis = f"{each.score.name} less {each.leader(each.limit)}"
            title = f"{each.task}, gap {setting(each.limit)}"
            shown.append(Panel(title, axis, each.changes(each.limit), signed, "higher", {"the leader": 0.0}))
        caption = (
            f"Under {_CRITERIA[criterion]}, at equal gap on the test rows: paired differences with 95% intervals. A "
            "method that does not reach the gap has no point."
        )
        yield from interval_plot(f"paired-{criterion}", shown, caption)

    rows = []
    for each in trade_offs:
        for limit in each.limits:
            for label, change in each.changes(limit).items():
                row = [each.task, each.criterion, setting(limit), label, each.shown(limit, label)]
                rows.append([*row, str(each.leader(limit)), interval(change)])
    columns = ["Data", "Criterion", "Gap", "Method", "Score ↑", "Against", "Paired difference"]
    yield Table("Paired differences at every gap", columns, rows, keys=4, folded=True)


def _kept(trade_offs: Sequence[TradeOff], criterion: str) -> Table:
    """One column for each data set, at its main limit."""
    labels = in_order(label for each in trade_offs for label in each.frontiers)
    rows = [[label, *(each.shown(each.limit, label) for each in trade_offs)] for label in labels]
    rows.append(["no limit, no penalty", *(fixed(each.unpenalised["score"].mean()) for each in trade_offs)])
    rows.append(["constant guess", *(fixed(each.guess) for each in trade_offs)])
    columns = [f"{each.task}: {each.score.name} at {setting(each.limit)} ↑" for each in trade_offs]
    note = (
        "On the test rows. Each gap is the tightest that half of the penalties reach, or else the loosest. A method "
        "with fewer splits is not ranked."
    )
    if _READS_ATTRIBUTE in labels:
        note += f" Nor is {_READS_ATTRIBUTE}, which alone reads the attribute at test time, and has one setting."
    return Table(f"Kept at equal gap, under {_CRITERIA[criterion]}", ["Method", *columns], rows, note)


def _chosen_on_validation(trade_off: TradeOff) -> Table:
    limit = trade_off.limit
    chosen = pd.concat([frontier.chosen(limit).assign(label=label) for label, frontier in trade_off.frontiers.items()])
    metrics = [SETTING, SPLITS, Metric("validation_gap", "Validation gap", "lower", show=fixed), *_AT_LAST_ROUND]
    title = f"For {trade_off.criterion} within {setting(limit)} on {trade_off.task}"
    note = (
        "Each method's most accurate setting within that validation gap, and its test scores. In cross-validation each "
        "fold chooses its own, and the commonest is named. A method whose mean gap on validation is not within it is "
        f"left out. Without a penalty the test {trade_off.gap.name} is "
        f"{fixed(trade_off.unpenalised['gap'].mean())}."
    )
    return leaderboard(title, chosen, metrics, note=note)


def _every_setting(runs: pd.DataFrame) -> Table:
    batches = [Metric("incomplete_batches", "Incomplete batches"), Metric("stale_batches", "Stale batches")]
    runs = runs.fillna({metric.column: 0 for metric in batches})
    by = {"task": "Data", "recipe": "Recipe", "criterion": "Criterion", "label": "Method", "setting": "Setting"}
    return leaderboard("Every setting at the last round", runs, [SPLITS, *_AT_LAST_ROUND, *batches], by, folded=True)


def _frontier_figure(trade_offs: Sequence[TradeOff], criterion: str) -> Picture:
    width = 11 / min(3, max(len(trade_offs), 1.5))  # The panels fill the page, but for a single one.
    figure, grid = wrapped_panels(len(trade_offs), 3, width=width, height=3.5)
    for axes, trade_off in zip(grid, trade_offs, strict=True):
        _draw_frontiers(axes, trade_off)
    shared_legend(figure)
    caption = (
        f"Training for {_CRITERIA[criterion]}: means on the test rows, of the settings that are on each method's "
        "frontier on validation. Up and to the left is better. Networks that a large weight has ruined lie below the "
        "panel, and a faint method ran on fewer splits. Points carry no error bars: the paired differences show which "
        "are real."
    )
    return Picture(f"frontier-{criterion}", figure, caption)


def _draw_frontiers(axes: Axes, trade_off: TradeOff) -> None:
    for label, frontier in trade_off.frontiers.items():
        width = 1 if label in trade_off.penalties else 2
        style = look(
            label, linewidth=width, markersize=3 + 1.5 * width, alpha=1 if label in trade_off.complete else 0.35
        )
        axes.plot(frontier.path["gap"], frontier.path["score"], label=plain(label), **style)
    start = trade_off.unpenalised[["gap", "score"]].mean()
    star = look(NO_PENALTY, linestyle="none", markersize=13, zorder=3)
    axes.plot(start["gap"], start["score"], label=NO_PENALTY, **star)
    if trade_off.limits:
        _crop(axes, trade_off)
    title = plain(trade_off.task)
    if trade_off.score.column == "accuracy":
        title += f" (majority {fixed(trade_off.guess)})"
        if trade_off.guess > axes.get_ylim()[0]:
            axes.axhline(trade_off.guess, label="majority rate", **GUIDE)
    axes.set(title=title, xlabel=f"{trade_off.gap.name} (← better)", ylabel=f"{trade_off.score.name} (better →)")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5))


def _crop(axes: Axes, trade_off: TradeOff, falls: float = 1.6) -> None:
    """Show ``falls`` times the typical fall at the tightest gap. Lower down are networks that have collapsed."""
    top = max(frontier.path["score"].max() for frontier in trade_off.frontiers.values() if len(frontier.path))
    fall = top - np.median(trade_off.at(trade_off.limits[0]).mean())
    bottom = top - falls * fall
    if not trade_off.beats_guessing(bottom):
        bottom = min(bottom, trade_off.guess - (top - trade_off.guess))
    if fall > 0 and bottom > axes.get_ylim()[0]:
        axes.set_ylim(bottom, top + 0.05 * (top - bottom))
