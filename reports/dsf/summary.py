"""Settings and comparisons of the DSF runs. Every choice here looks at validation images only."""

import math

import pandas as pd

from depbench.reports.frames import with_columns
from depbench.reports.statistics import Mean, mean_interval

TITLES = {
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

_OPTIONAL = ["lambda", "gamma", "rate_p", "rate_n", "audit_dcor", "audit_dcor_mean_code", "s_accuracy_nuisance_code"]


def dsf_runs(cells: pd.DataFrame) -> pd.DataFrame:
    """One row a run. ``chosen`` marks the runs of each method's best setting."""
    if "validation_margin" not in cells:
        return pd.DataFrame()
    runs = with_columns(cells[cells["validation_margin"].notna()], [*_OPTIONAL, *ANGLES, *KERNELS])
    runs = runs.assign(setting=[_setting(*row) for row in runs[["method", "lambda", "gamma"]].values], chosen=False)
    for _, own in runs.groupby(["task", "method"]):
        runs.loc[own.index, "chosen"] = own["setting"] == _best_margin(own)
    return runs


def _setting(method: str, weight: float, gamma: float) -> str:
    """In the letters of each method's own paper."""
    letters = {"vfae": "β", "cai": "γ", "cvib": "βλ", "uai": "w"}.get(method, "λγ")
    pairs = zip(letters, (weight, gamma), strict=False)
    return ", ".join(f"{letter}={value:g}" for letter, value in pairs if not math.isnan(value)) or "–"


def _best_margin(own: pd.DataFrame) -> str:
    """Compared on the seeds that all settings have, so that the winner's extra seeds cannot change the choice."""
    shared = own[own.groupby("seed")["setting"].transform("nunique") == own["setting"].nunique()]
    return str((shared if len(shared) else own).groupby("setting", sort=False)["validation_margin"].mean().idxmax())


def tasks_of(runs: pd.DataFrame) -> list[str]:
    return [task for task in TITLES if task in set(runs["task"])]


def chosen(runs: pd.DataFrame, task: str) -> pd.DataFrame:
    return runs[runs["chosen"] & (runs["task"] == task)]


def paired(runs: pd.DataFrame, first: str, second: str, metric: str) -> Mean:
    """``first`` less ``second``, seed by seed, among one task's chosen runs."""
    a, b = (runs[runs["method"] == method].set_index("seed")[metric] for method in (first, second))
    return mean_interval(a - b)


def is_at_chance(own: pd.DataFrame, metric: str) -> bool:
    """Within 0.01 of the majority rate, or within two standard errors of it on a small test set."""
    rate, rows = own["s_majority"].mean(), own["test_rows"].mean()
    return bool(own[metric].mean() <= rate + max(0.01, 2 * math.sqrt(rate * (1 - rate) / rows)))


def best_dsf(runs: pd.DataFrame) -> pd.DataFrame:
    """Of one task's chosen runs, those of the DSF method with the best validation margin."""
    own = runs[runs["method"].str.startswith("dsf-")]
    return own[own["method"] == own.groupby("method")["validation_margin"].mean().idxmax()] if len(own) else own
