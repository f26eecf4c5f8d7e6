"""Each estimator's accuracy, gradient and gaming gap, beside its results in the pipelines."""

import math
from typing import NamedTuple

import pandas as pd
from scipy import stats

from depbench.reports.blocks import Picture, Section, Table, fixed, number
from depbench.reports.penalties import summary
from depbench.reports.penalties.elsewhere import SOURCES
from depbench.reports.statistics import Mean
from depbench.reports.style import in_order, label_rows, look, panels

_LEAST_TO_RANK = 4


class Score(NamedTuple):
    title: str
    higher_is_better: bool
    values: dict[str, Mean]

    @property
    def name(self) -> str:
        return self.title.replace("\n", " ")


def beside_section(gradients: pd.DataFrame, games: pd.DataFrame, elsewhere: pd.DataFrame) -> list[Section]:
    if gradients.empty or games.empty:
        return []
    labels = in_order(list(gradients["label"]))
    published = {
        suite: Score(title, higher, {row.label: Mean(row.value, row.low, row.high) for row in rows.itertuples()})
        for suite, (_, title, higher) in SOURCES.items()
        if len(rows := elsewhere[(elsewhere["suite"] == suite) & elsewhere["label"].isin(labels)])
    }
    causes = [published.pop("tasks")] if "tasks" in published else []
    causes += _own_scores(gradients, games[games["method"] != "none"])
    effects = list(published.values())
    scores = [*causes, *effects]
    rows = [[label, *(_shown(score.values.get(label)) for score in scores)] for label in labels]
    table = Table("The same, as numbers", ["Estimator", *(score.name for score in scores)], rows)
    return [Section("What predicts a good penalty", paragraph(causes, effects), [_figure(labels, scores), table])]


def _shown(mean: Mean | None) -> str:
    return "–" if mean is None else number(mean.value, 2)


def _own_scores(gradients: pd.DataFrame, games: pd.DataFrame) -> list[Score]:
    """On the scalar code, which every penalty covers."""
    gradients, games = (runs[runs["code_dim"] == runs["code_dim"].min()] for runs in (gradients, games))
    main = summary.at_main_batch(gradients)
    cosines = {label: summary.over_seeds(own, "cosine") for label, own in main.groupby("label")}
    gaps = {
        label: summary.over_seeds(worst, "gap")
        for label, own in games.groupby("label")
        if len(worst := summary.most_gamed(own))
    }
    return [
        Score(f"Gradient: cosine\nat batch {main['batch'].iloc[0]:.0f}", True, cosines),
        Score("Gaming: largest gap,\ntruth less reading", False, gaps),
    ]


def agreement(cause: Score, effect: Score) -> tuple[int, float, float] | None:
    """The estimators that both have; Kendall's τ, positive if the better in one is better in the other; its p-value."""
    shared = [label for label in cause.values if label in effect.values]
    if len(shared) < _LEAST_TO_RANK:
        return None
    tau, p = stats.kendalltau(*([score.values[label].value for label in shared] for score in (cause, effect)))
    sign = 1 if cause.higher_is_better == effect.higher_is_better else -1
    return None if math.isnan(tau) else (len(shared), sign * float(tau), float(p))


def paragraph(causes: list[Score], effects: list[Score]) -> str:
    if not effects:
        return "None of these penalties has a published result in the fairness, DSF or DIVA pipelines to compare with."
    sentences, pvalues = [], []
    for effect in effects:
        pipeline = effect.name.partition(":")[0]
        best = (max if effect.higher_is_better else min)(effect.values, key=lambda label: effect.values[label].value)
        lead = effect.values[best]
        close = sum(not (mean.high < lead.low or mean.low > lead.high) for mean in effect.values.values()) - 1
        sentence = f"{pipeline}: {best} did best of {len(effect.values)}"
        sentence += f", though not clearly better than {close} of the others." if close else "."
        found = [(cause, pair) for cause in causes if (pair := agreement(cause, effect))]
        pvalues += [p for _, (_, _, p) in found]
        ranks = ", ".join(
            f"{cause.name.partition(':')[0].lower()} {fixed(tau, 2, '+')} (p = {number(p, 2)}, {count} estimators)"
            for cause, (count, tau, p) in found
        )
        sentences += [sentence, f"Kendall's τ with that order: {ranks}." if found else "They are too few to rank."]
    if pvalues and min(pvalues) < 0.05 / len(pvalues):
        ending = (
            f"The strongest of these {len(pvalues)} agreements is more than chance would give, but it shows no cause."
        )
    else:
        ending = "With so few estimators, these records do not show that any one score predicts a good penalty."
    return " ".join([*sentences, ending])


def _figure(labels: list[str], scores: list[Score]) -> Picture:
    figure, (row,) = panels(1, len(scores), width=2.05, height=0.8 + 0.24 * len(labels), sharey=True)
    figure.set_figwidth(figure.get_figwidth() + 1)
    for axes, score in zip(row, scores, strict=True):
        for place, label in enumerate(labels):
            if (mean := score.values.get(label)) is not None:
                axes.plot([mean.low, mean.high], [place] * 2, color=look(label)["color"], linewidth=1)
                axes.plot(mean.value, place, **look(label, linestyle="none"))
        axes.set_title(score.title, fontsize=8.5)
        axes.set_xlabel("better →" if score.higher_is_better else "← better")
        axes.locator_params(axis="x", nbins=4)
    label_rows(row[0], labels)
    caption = (
        "Means with 95% intervals. Gradient and gaming are from this run, on the scalar code. The others are from "
        "the published runs, where a missing point means that the estimator was not run. Accuracy is on each "
        "estimator's own measure and tasks. DSF's s is read from the code's mean; DIVA's gain is averaged over λ."
    )
    return Picture("penalties-beside", figure, caption)
