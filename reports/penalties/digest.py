"""One figure for each estimator from each published suite. digest.csv ships them in the package."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

import pandas as pd

from depbench.harness.cells import NO_PENALTY
from depbench.harness.store import Record, Run
from depbench.reports.diva.arms import diva_runs
from depbench.reports.dsf.paper import RESTS_ON
from depbench.reports.dsf.settings import chosen, dsf_runs
from depbench.reports.fairness import folds
from depbench.reports.fairness.frontiers import LIMITS, contests
from depbench.reports.frames import matching
from depbench.reports.penalties.gradients import cosines, gradient_runs
from depbench.reports.statistics import Mean, mean_interval, share_interval
from depbench.reports.tasks.scores import accuracy_runs, main_size, scores, usual_forms

Figures = Iterator[tuple[str, Mean]]
_COLUMNS = ["suite", "label", "value", "low", "high"]


def _accuracy(records: Sequence[Record]) -> Figures:
    for method, own in usual_forms(main_size(accuracy_runs(records))).groupby("method"):
        found = scores(own)
        if found["tasks"]:
            yield method, share_interval(int(found["hits"]), int(found["tasks"]))


def _gradient(records: Sequence[Record]) -> Figures:
    runs = gradient_runs(records)
    if len(runs):
        yield from cosines(runs).items()


def _fairness(records: Sequence[Record]) -> Figures:
    for contest in contests(matching(folds.fairness_runs(records), task="adult", criterion="parity")):
        for label in contest.at(LIMITS[0]).filter(items=contest.penalties):
            yield label, contest.mean(LIMITS[0], label)


def _dsf(records: Sequence[Record]) -> Figures:
    for method, own in chosen(dsf_runs(records), "mnist-rot").groupby("method"):
        if method in RESTS_ON:
            yield RESTS_ON[method], mean_interval(own["y_accuracy"] - own["s_accuracy_mean_code"])


def _diva(records: Sequence[Record]) -> Figures:
    """Over all of a penalty's weights that act and were repeated, so that nothing is chosen on test images."""
    runs = matching(diva_runs(records), task="rotated-mnist")
    plain = matching(runs, method=NO_PENALTY).groupby("seed")["accuracy"].mean()
    if plain.empty:
        return
    acting = runs[(runs["lambda"] > 0) & (runs["inert"] != 1)]
    for method, own in acting.groupby("method"):
        seeds = own.groupby("lambda")["seed"].transform("size")
        repeated = own[seeds == seeds.max()]
        yield method, mean_interval(repeated.groupby("seed")["accuracy"].mean() - plain)


class Source(NamedTuple):
    """How a suite's records become one figure for each estimator, and what that figure is."""

    figures: Callable[[Sequence[Record]], Figures]
    title: str
    higher_is_better: bool


SOURCES = {
    "tasks": Source(_accuracy, "Accuracy: share of\ntasks within 25%", True),
    "penalties": Source(_gradient, "Gradient: cosine\nwith the true one", True),
    "fairness": Source(_fairness, "Fairness: accuracy on Adult\nat parity gap 0.02", True),
    "dsf": Source(_dsf, "DSF, MNIST-ROT: accuracy\nof y less that of s", True),
    "diva": Source(_diva, "DIVA, rotated MNIST:\naccuracy gained", True),
}


def digest(runs: Mapping[str, Run]) -> str:
    """As CSV, of those suites that are among the runs."""
    rows = []
    for suite, source in SOURCES.items():
        if suite in runs:
            rows += [[suite, label, *mean] for label, mean in source.figures(runs[suite].records)]
    return pd.DataFrame(rows, columns=_COLUMNS).to_csv(index=False, float_format="%.4g", lineterminator="\n")


def shipped_digest() -> pd.DataFrame:
    """With the columns suite, label, value, and the ends low and high of its 95% interval."""
    with files("depbench.reports.penalties").joinpath("digest.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file)
