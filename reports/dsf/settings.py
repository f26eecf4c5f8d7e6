"""The DSF runs, and each method's chosen setting. Every choice here looks at validation images only."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from depbench.harness.choice import best_setting
from depbench.harness.store import Record
from depbench.reports.blocks import setting
from depbench.reports.dsf.paper import WEIGHT_LETTERS
from depbench.reports.frames import Columns, cell_frame, known_first, matching
from depbench.reports.statistics import Mean, mean_interval

_TITLES = {
    "mnist-rot": "MNIST-ROT",
    "yaleb": "Extended Yale B (a stand-in for Multi-PIE's lighting)",
    "coil20": "COIL-20 (a stand-in for Chairs)",
    "multipie-light": "Multi-PIE, lighting",
    "multipie-pose": "Multi-PIE, pose",
    "chairs": "Chairs",
    "digits-rot": "scikit-learn's digits, rotated (a stand-in for MNIST-ROT)",
    "images": "your own images",
}
ANGLES = {"y_accuracy_angle_55": "±55°", "y_accuracy_angle_65": "±65°"}
KERNELS = {f"y_accuracy_kernel_{kernel}": f"κ = {kernel}".replace("-", "−") for kernel in (-2, 2, 3, 4)}

_NEAR_CHANCE = 0.01  # The paper prints most s-accuracies to two places.
_STANDARD_ERRORS = 2

_DSF = Columns(
    params=("lambda", "gamma", "budget"),
    metrics=(
        *("y_accuracy", "y_accuracy_mean_code", *ANGLES, *KERNELS, "y_chance", "y_majority"),
        *("s_accuracy", "s_accuracy_mean_code", "s_accuracy_nuisance_code", "s_chance", "s_majority"),
        *("leak", "leak_accuracy", "leak_chance", "leak_mean_code", "leak_accuracy_mean_code"),
        *("rate_p", "rate_n", "audit_dcor", "audit_dcor_mean_code"),
        *("validation_margin", "validation_merit", "test_rows", "seconds_per_step"),
    ),
)


class View(NamedTuple):
    """A form of z_p, with the columns of its y-accuracy and of the most that any probe reads of s."""

    title: str
    y: str
    read: str


SAMPLED = View("the sampled code", "y_accuracy", "strongest")
MEAN_CODE = View("the mean code", "y_accuracy_mean_code", "strongest_mean_code")


def dsf_runs(records: Sequence[Record]) -> pd.DataFrame:
    """One row a run. ``chosen`` marks the runs of each method's best setting, as the suite chose it."""
    runs = cell_frame(records, "dsf", _DSF)
    weights = zip(runs["method"], runs["lambda"], runs["gamma"], strict=True)
    runs["setting"] = [_setting(method, first, second) for method, first, second in weights]
    runs["merit"] = runs["validation_merit"].fillna(runs["validation_margin"])  # Older records were chosen by that.
    runs[SAMPLED.read] = runs[["s_accuracy", "leak_accuracy"]].max(axis=1)
    runs[MEAN_CODE.read] = runs[["s_accuracy_mean_code", "leak_accuracy_mean_code"]].max(axis=1)
    runs["chosen"] = False
    for _, own in runs.groupby(["task", "method"]):
        best = best_setting(zip(own["setting"], own["seed"], own["merit"], strict=True))
        runs.loc[own.index, "chosen"] = own["setting"] == best
    return runs


def _setting(method: str, *weights: float) -> str:
    letters = WEIGHT_LETTERS.get(method, "λγ")
    named = [
        f"{letter}={setting(value)}" for letter, value in zip(letters, weights, strict=False) if not math.isnan(value)
    ]
    return ", ".join(named) or "–"


def title_of(task: str) -> str:
    return _TITLES.get(task, task)


def short_title_of(task: str) -> str:
    return title_of(task).partition(" (")[0] if task in _TITLES else task


def tasks_of(runs: pd.DataFrame) -> list[str]:
    return known_first(runs["task"], _TITLES)


def chosen(runs: pd.DataFrame, task: str) -> pd.DataFrame:
    return matching(runs, task=task, chosen=True)


def has_shifted_tests(runs: pd.DataFrame) -> bool:
    return bool(runs[list(ANGLES)].notna().any(axis=None))


def paired(runs: pd.DataFrame, first: str, second: str, metric: str) -> Mean:
    """``first`` less ``second``, seed by seed, among one task's chosen runs."""
    ours = matching(runs, method=first).set_index("seed")[metric]
    theirs = matching(runs, method=second).set_index("seed")[metric]
    return mean_interval(ours - theirs)


def is_at_chance(own: pd.DataFrame, metric: str) -> bool:
    """Within 0.01 of the majority rate, or within two standard errors of it on a small test set."""
    rate = own["s_majority"].mean()
    standard_error = math.sqrt(rate * (1 - rate) / own["test_rows"].mean())
    return bool(own[metric].mean() <= rate + max(_NEAR_CHANCE, _STANDARD_ERRORS * standard_error))


def best_dsf(runs: pd.DataFrame) -> pd.DataFrame:
    """Of one task's chosen runs, those of the model with an echo code that has the best validation merit."""
    own = runs[runs["rate_p"].notna()]
    if own.empty:
        return own
    return matching(own, method=own.groupby("method")["merit"].mean().idxmax())
