"""Each method's frontier, and what it keeps at a given gap. Which settings are on it is decided on validation rows."""

from collections.abc import Iterator
from functools import cached_property

import pandas as pd

from depbench.harness.cells import NO_PENALTY
from depbench.reports.blocks import counted, fixed
from depbench.reports.fairness import folds
from depbench.reports.frames import matching
from depbench.reports.statistics import Mean
from depbench.reports.style import by_label

LIMITS = (0.02, 0.05, 0.1, 0.2, 0.4)  # The gaps at which methods are compared.
TREES = "trees"
READS_ATTRIBUTE = "fairlearn-thresholds"  # At test time. It is shown, but solves an easier problem, and is not ranked.

_LEAST_CUT = 0.8  # A limit above this share of the unpenalised gap asks too little to tell methods apart.
LEAST_GAIN_OVER_GUESSING = 0.01  # The paper prints accuracy to two places.
_GUESSES = {"r2": 0.0, "balanced_accuracy": 0.5}
_AXES = ["score", "gap", "validation_score", "validation_gap"]


class Frontier:
    """One method's settings on one task and criterion.

    Attributes:
        runs: Its folds, with the columns of ``_AXES``.
        path: The means of the settings that no other beats on validation in both score and gap, the widest gap first.
    """

    def __init__(self, runs: pd.DataFrame) -> None:
        self.runs = runs
        means = runs.groupby("setting")[_AXES].mean().dropna()
        fairest_first = means.sort_values(["validation_gap", "validation_score"], ascending=[True, False])
        best_of_fairer = fairest_first["validation_score"].cummax().shift()
        self.path = fairest_first[~(fairest_first["validation_score"] <= best_of_fairer)].iloc[::-1]

    @cached_property
    def _by_seed(self) -> pd.DataFrame:
        return self.runs.groupby(["setting", "seed"])[_AXES].mean()

    def chosen(self, limit: float) -> pd.DataFrame:
        """The folds of the setting with the best mean validation score within that mean validation gap, if any."""
        within = self.path.index[self.path["validation_gap"] <= limit]
        return self.runs[self.runs["setting"].isin(within[:1])]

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


class Contest:
    """All methods' frontiers on one task under one criterion, at the last round.

    Attributes:
        score, gap: The names of its two metrics.
        plain: The folds of the unpenalised network, at which each penalty's frontier starts.
        complete: The methods that ran on the most splits. One with fewer is shown, but decides nothing.
        guess: The score of a constant prediction.
    """

    def __init__(self, runs: pd.DataFrame) -> None:
        self.task = runs["task"].iloc[0]
        self.criterion = runs["criterion"].iloc[0]
        self.score, self.gap = folds.axes_of(runs)
        sources = [f"{rows}{name}_last" for rows in ("", "validation_") for name in (self.score, self.gap)]
        runs = runs.assign(**{axis: runs[source] for axis, source in zip(_AXES, sources, strict=True)})
        self.runs = runs.dropna(subset="gap")
        self.plain = matching(self.runs, method=NO_PENALTY)
        self.guess = _GUESSES.get(self.score, self.runs["majority_rate"].mean())
        self.penalties = list(folds.penalised(self.runs)["label"].unique())
        self.frontiers: dict[str, Frontier] = {}
        for label, own in by_label(self.runs[self.runs["method"] != NO_PENALTY]):
            if label in self.penalties:
                own = pd.concat([self.plain[self.plain["seed"].isin(own["seed"])], own])
            self.frontiers[label] = Frontier(own)
        counts = self.runs.groupby("label")["seed"].nunique()
        self.complete = [label for label in self.frontiers if counts[label] == counts[list(self.frontiers)].max()]
        self._contenders = [label for label in self.penalties if label in self.complete]
        self._readings: dict[tuple[float, str], pd.DataFrame] = {}

    @property
    def splits(self) -> int:
        return self.runs["seed"].nunique()

    def at(self, limit: float, rows: str = "") -> pd.DataFrame:
        """``Frontier.at``, with a column for each method that reaches the limit."""
        if (limit, rows) not in self._readings:
            found = {label: frontier.at(limit, rows) for label, frontier in self.frontiers.items()}
            self._readings[limit, rows] = pd.DataFrame(found).dropna(axis=1, how="all")
        return self._readings[limit, rows]

    @cached_property
    def limits(self) -> list[float]:
        """Those that ask something and that some method reaches, the tightest first."""
        widest = _LEAST_CUT * self.plain[["validation_gap", "gap"]].mean().min()
        return [limit for limit in LIMITS if limit <= widest and not self.at(limit).filter(items=self.complete).empty]

    @cached_property
    def main_limit(self) -> float | None:
        """The tightest that half of the penalties reach, or else the loosest."""
        for limit in self.limits:
            if 2 * len(self.at(limit).columns.intersection(self._contenders)) >= len(self._contenders):
                return limit
        return max(self.limits, default=None)

    def best_penalty(self, limit: float) -> str | None:
        """By validation, among those that reach the limit."""
        reached = self.at(limit).filter(items=self._contenders)
        if reached.empty:
            return None
        validated = self.at(limit, "validation_").mean().reindex(reached.columns)
        return validated.sort_values(ascending=False, kind="stable").index[0]

    def reference(self, limit: float) -> str | None:
        """What the others are compared with: trees, or where they have no result, the best penalty."""
        return TREES if TREES in self.at(limit) else self.best_penalty(limit)

    def mean(self, limit: float, label: str) -> Mean:
        return folds.mean_of(self.task, self.at(limit)[label])

    def shown(self, limit: float, label: str) -> str:
        """The mean as text, with its count of splits if that is lower than the others'."""
        scores = self.at(limit)[label]
        if scores.count() == self.splits:
            return fixed(scores.mean())
        return f"{fixed(scores.mean())} ({counted(scores.count(), 'split')})"

    def less(self, limit: float, label: str, other: str) -> Mean:
        """The paired difference, on the splits that both ran on."""
        scores = self.at(limit)
        return folds.mean_of(self.task, scores[label] - scores[other])

    def beats_guessing(self, score: float) -> bool:
        return score >= self.guess + LEAST_GAIN_OVER_GUESSING


def contests(runs: pd.DataFrame) -> list[Contest]:
    """Of the recipe for frontiers. A run without it has those of the paper's recipe."""
    own = runs[runs["recipe"] != folds.PAPERS_RECIPE]
    return [contest for contest in _contests(runs if own.empty else own) if len(contest.runs)]


def _contests(runs: pd.DataFrame) -> Iterator[Contest]:
    for _, part in folds.by_task(runs):
        for criterion in folds.CRITERIA:
            own = matching(part, criterion=criterion)
            if len(own):
                yield Contest(folds.main_batch(own))
