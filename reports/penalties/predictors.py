"""Whether an estimator's accuracy, gradient or gaming gap predicts its results in the pipelines."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from scipy import stats

from depbench.reports.blocks import Picture, Section, Table, fixed, number
from depbench.reports.frames import matching
from depbench.reports.penalties.digest import SOURCES
from depbench.reports.penalties.gaming import largest_gaps
from depbench.reports.penalties.gradients import at_main_batch, cosines
from depbench.reports.penalties.standings import narrowest_code
from depbench.reports.statistics import UNDEFINED, Mean
from depbench.reports.style import in_order, label_rows, look, panels

_LEAST_TO_RANK = 4  # Three estimators fall into the same order by chance one time in six.
_LEVEL = 0.05  # It is shared out among all the agreements that are tested.
_PIPELINES = ("fairness", "dsf", "diva")


class Score(NamedTuple):
    """One figure for each estimator. ``title`` starts with its subject and a colon."""

    title: str
    higher_is_better: bool
    values: dict[str, Mean]
    direction: str = ""

    @property
    def name(self) -> str:
        return self.title.replace("\n", " ")

    @property
    def subject(self) -> str:
        return self.name.partition(":")[0]


class Agreement(NamedTuple):
    """Kendall's τ over the estimators that two scores have: positive if the better in one is better in the other."""

    estimators: int
    tau: float
    pvalue: float


def predictors_section(gradients: pd.DataFrame, games: pd.DataFrame, digest: pd.DataFrame) -> Section:
    labels = in_order(gradients["label"])
    causes = [*published_scores(digest, ["tasks"], labels), *_own_scores(gradients, games)]
    effects = published_scores(digest, _PIPELINES, labels)
    scores = [*causes, *effects]
    rows = [_row(label, scores) for label in labels]
    table = Table("The same, as numbers", ["Estimator", *(score.name for score in scores)], rows)
    return Section("What predicts a good penalty", paragraph(causes, effects), [_figure(labels, scores), table])


def published_scores(digest: pd.DataFrame, suites: Sequence[str], labels: Sequence[str]) -> list[Score]:
    """A score for each of these suites that has a figure for any of these estimators."""
    scores = []
    for suite in suites:
        rows = matching(digest[digest["label"].isin(labels)], suite=suite)
        values = {row.label: Mean(row.value, row.low, row.high) for row in rows.itertuples()}
        if values:
            scores.append(Score(SOURCES[suite].title, SOURCES[suite].higher_is_better, values))
    return scores


def _own_scores(gradients: pd.DataFrame, games: pd.DataFrame) -> list[Score]:
    batch = at_main_batch(narrowest_code(gradients))["batch"].iloc[0]
    gaps = largest_gaps(narrowest_code(games))
    return [
        Score(f"Gradient: cosine\nat batch {batch:.0f}", True, cosines(gradients)),
        Score("Gaming: largest gap,\ntruth less reading", False, gaps, "← reads high | fooled →"),
    ]


def _row(label: str, scores: Sequence[Score]) -> list[str]:
    return [label, *(number(score.values.get(label, UNDEFINED).value, 2) for score in scores)]


def agreement(cause: Score, effect: Score) -> Agreement | None:
    """None if too few estimators have both scores, or one score is the same for all."""
    shared = [label for label in cause.values if label in effect.values]
    if len(shared) < _LEAST_TO_RANK:
        return None
    causes = [cause.values[label].value for label in shared]
    effects = [effect.values[label].value for label in shared]
    tau, pvalue = stats.kendalltau(causes, effects)
    if math.isnan(tau):
        return None
    sign = 1 if cause.higher_is_better == effect.higher_is_better else -1
    return Agreement(len(shared), sign * float(tau), float(pvalue))


def paragraph(causes: list[Score], effects: list[Score]) -> str:
    if not effects:
        return "None of these penalties has a published result in the fairness, DSF or DIVA pipelines to compare with."
    sentences = []
    pvalues = []
    for effect in effects:
        found = _agreements(causes, effect)
        sentences += [_leader_sentence(effect), _rank_sentence(found)]
        pvalues += [each.pvalue for _, each in found]
    return " ".join([*sentences, _conclusion(pvalues)])


def _agreements(causes: Sequence[Score], effect: Score) -> list[tuple[Score, Agreement]]:
    pairs = [(cause, agreement(cause, effect)) for cause in causes]
    return [(cause, found) for cause, found in pairs if found is not None]


def _leader_sentence(effect: Score) -> str:
    values = pd.Series({label: mean.value for label, mean in effect.values.items()})
    best = values.idxmax() if effect.higher_is_better else values.idxmin()
    lead = effect.values[best]
    others = [mean for label, mean in effect.values.items() if label != best]
    close = sum(not (mean.high < lead.low or mean.low > lead.high) for mean in others)
    sentence = f"{effect.subject}: {best} did best of {len(values)}"
    if close:
        return f"{sentence}, though not clearly better than {close} of the others."
    return f"{sentence}."


def _rank_sentence(found: Sequence[tuple[Score, Agreement]]) -> str:
    if not found:
        return "They are too few to rank."
    ranks = ", ".join(
        f"{cause.subject.lower()} {fixed(tau, 2, '+')} (p = {number(pvalue, 2)}, {count} estimators)"
        for cause, (count, tau, pvalue) in found
    )
    return f"Kendall's τ with that order: {ranks}."


def _conclusion(pvalues: Sequence[float]) -> str:
    tests = len(pvalues)
    if tests and min(pvalues) < _LEVEL / tests:
        return f"The strongest of these {tests} agreements is more than chance would give, but it shows no cause."
    return "With so few estimators, these records do not show that any one score predicts a good penalty."


def _figure(labels: list[str], scores: list[Score]) -> Picture:
    figure, grid = panels(1, len(scores), width=2.05, height=0.8 + 0.24 * len(labels), sharey=True)
    figure.set_figwidth(figure.get_figwidth() + 1)  # For the estimators' names.
    for axes, score in zip(grid[0], scores, strict=True):
        _dots(axes, labels, score)
    label_rows(grid[0, 0], labels)
    caption = (
        "Means with 95% intervals. Gradient and gaming are from this run, on the scalar code. The others are from "
        "the published runs, where a missing point means that the estimator was not run. Accuracy is on each "
        "estimator's own measure and tasks. DSF's s is read from the code's mean; DIVA's gain is a mean over large λ."
    )
    return Picture("penalties-beside", figure, caption)


def _dots(axes: Axes, labels: Sequence[str], score: Score) -> None:
    for row, label in enumerate(labels):
        if label in score.values:
            mean = score.values[label]
            axes.plot([mean.low, mean.high], [row, row], color=look(label)["color"], linewidth=1)
            axes.plot(mean.value, row, **look(label, linestyle="none"))
    arrow = "better →" if score.higher_is_better else "← better"
    axes.set_title(score.title, fontsize=8.5)
    axes.set_xlabel(score.direction or arrow)
    axes.locator_params(axis="x", nbins=4)
