"""One figure for each estimator from each other published suite. elsewhere.csv ships them in the package."""

from collections.abc import Callable, Iterator, Mapping
from importlib.resources import files

import pandas as pd

from depbench.harness.store import Run
from depbench.reports.dsf import summary as dsf
from depbench.reports.fairness import summary as fairness
from depbench.reports.frames import cell_frame
from depbench.reports.statistics import Mean, mean_interval, share_interval
from depbench.reports.tasks import summary as tasks

_DSF_MODELS = {"dsf-e": "echo", "dsf-h": "hsic", "dsf-chi2": "chi2-mc"}
Figures = Iterator[tuple[str, Mean]]


def _accuracy(cells: pd.DataFrame) -> Figures:
    if len(runs := tasks.accuracy_runs(cells)):
        for method, own in tasks.main_size(runs).groupby("method"):
            if (found := tasks.scores(own))["tasks"]:
                yield method, share_interval(int(found["hits"]), int(found["tasks"]))


def _fairness(cells: pd.DataFrame) -> Figures:
    runs = fairness.fairness_runs(cells)
    for label in runs.loc[~runs["method"].isin(("none", *fairness.BASELINES)), "label"].unique() if len(runs) else ():
        if len(own := fairness.tuned(runs, "adult", label, "odds")):
            yield label, fairness.mean_of(own, own["deo_last"])


def _dsf(cells: pd.DataFrame) -> Figures:
    if len(runs := dsf.dsf_runs(cells)):
        for method, own in dsf.chosen(runs, "mnist-rot").groupby("method"):
            if method in _DSF_MODELS:
                yield _DSF_MODELS[method], mean_interval(own["y_accuracy"] - own["s_accuracy_mean_code"])


def _diva(cells: pd.DataFrame) -> Figures:
    """Over all of a penalty's weights and held-out domains, so that nothing is chosen on test images."""
    if "accuracy" in cells:
        runs = cells[cells["task"] == "rotated-mnist"]
        means = {method: own.groupby("seed")["accuracy"].mean() for method, own in runs.groupby("method")}
        for method in sorted(means.keys() - {"none", "classifier"}) if "none" in means else ():
            yield method, mean_interval(means[method] - means["none"])


# Each suite's figure, its title, and whether more is better.
SOURCES: dict[str, tuple[Callable[[pd.DataFrame], Figures], str, bool]] = {
    "tasks": (_accuracy, "Accuracy: share of\ntasks within 25%", True),
    "fairness": (_fairness, "Fairness: DEO on Adult\nat equal accuracy", False),
    "dsf": (_dsf, "DSF, MNIST-ROT: accuracy\nof y less that of s", True),
    "diva": (_diva, "DIVA, rotated MNIST:\naccuracy gained", True),
}
_COLUMNS = ["suite", "label", "value", "low", "high"]


def digest(runs: Mapping[str, Run]) -> str:
    rows = [
        [suite, label, *mean]
        for suite, (figures, *_) in SOURCES.items()
        if suite in runs
        for label, mean in figures(cell_frame(runs[suite].records))
    ]
    return pd.DataFrame(rows, columns=_COLUMNS).to_csv(index=False, float_format="%.4g", lineterminator="\n")


def shipped_digest() -> pd.DataFrame:
    with files("depbench.reports.penalties").joinpath("elsewhere.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file)
