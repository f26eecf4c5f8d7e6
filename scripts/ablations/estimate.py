"""What each base model and view of the ``auto`` estimate buys: its error on development tasks without that part.

    python scripts/ablations/estimate.py           # measures, and writes estimate.csv beside this file
    python scripts/ablations/estimate.py --table   # prints the stored table

Every part meets the same rows and folds. Each fitted model is cached by its inputs, so leaving a part out refits only
what depends on it, and the rest of the ensemble is exactly the same.

The error is |estimate − truth| / truth, of mi and of log(1 + chi2), with a truth below 0.25 counted as 0.25.
"""

import hashlib
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

import depbench
from depbench.estimators.auto.estimate import base_models, estimator, grids, screening, views
from depbench.estimators.auto.estimate.ensemble import BaseModel, RatioFit
from depbench.tasks.base import Task
from depbench.tasks.hard.base import Labelled
from depbench.tasks.hard.catalog import FAMILIES

RECORDS = Path(__file__).with_suffix(".csv")
BASELINE = "Nothing"


def without_family(family):
    return patch.object(estimator, "ALL_FAMILIES", [each for each in base_models.ALL_FAMILIES if each is not family])


def returning(owner, name, value):
    return patch.object(owner, name, lambda *arguments: value)


PARTS = {
    BASELINE: ExitStack(),
    "Gaussian": without_family(base_models.gaussians),
    "Grids": without_family(base_models.grids),
    "Grid: latent classes": patch.object(grids, "_LATENT_CLASSES", ()),
    "Grid: cosine series": patch.object(grids._Grid, "cosine_series", lambda grid: torch.ones_like(grid.shares)),
    "Grid: mixture": returning(grids._Grid, "is_worth_a_mixture", False),
    "Grid: all categories together": patch.object(base_models, "joint_codes", lambda codes: codes[:, 0]),
    "Mixture": without_family(base_models.mixtures),
    "Trees": without_family(base_models.trees),
    "Networks": without_family(base_models.networks),
    "Network: a second view": patch.object(base_models.networks, "__defaults__", (1,)),
    "Network: retraining on its directions": patch.object(base_models, "_MIN_FOCUSED_WIDTH", sys.maxsize),
    "Network: a row's length as an input": patch.object(base_models, "_with_radius", lambda view: view.inputs),
    "Kernel network": without_family(base_models.kernel_networks),
    "View: sources": returning(views, "_sources", None),
    "View: principal components": returning(views, "_principal_components", None),
    "View: screened columns": returning(screening, "_screened_views", None),
    "Screening: products": returning(screening, "_products", []),
    "Screening: boards": returning(screening, "_boards", []),
}

# The costly steps, which are run once for each distinct input.
CACHED = {
    views: ["_sources", "_principal_components"],
    screening: ["_fit_gaussian", "_dependent_pairs", "_products", "_boards"],
    base_models: ["fit_grid", "_fit_mixture", "_fit_trees", "_kernel_features", "_kernel_variates"],
    base_models._Network: ["fit"],
    estimator: ["without_z", "mutual_information", "chi_square", "saturation", "shared_extremes"],
}


class Problem(NamedTuple):
    """A task, and a change of its x and y that keeps the truth."""

    task: Task
    recode: Callable = lambda *variables: variables
    rows: int = 2500


def rotated(x, y):
    width = x.shape[1]
    return x @ np.linalg.qr(np.random.default_rng(0).normal(size=(width, width))).Q, y


def in_bits(x, y):
    return (x.astype(int) >> np.arange(6)) % 2, (y.astype(int) >> np.arange(4)) % 2


def problems():
    """The development tasks of the hard suite; then, for each part that those leave idle, a task of its own kind."""
    names = [name for family in FAMILIES.values() if not family.is_held_out for name in family.tasks()]
    names += ["spiral-multinormal-sparse-5-5-2-2.0", "student-identity-5-5-3"]
    parity = Labelled(16, (2, 7), lambda used: (used > 0).sum(1) % 2, classes=2, noise=0.05)
    board = Labelled(12, (2, 7), lambda used: (np.sin(3 * used).prod(1) > 0).astype(int), classes=2, noise=0.05)
    table = depbench.task("table", weights=np.random.default_rng(0).dirichlet(np.full(16, 0.1), 64))
    return {name: Problem(depbench.task(name)) for name in names} | {
        "fine waves": Problem(depbench.task("sinusoid", frequency=8)),
        "thin cross": Problem(depbench.task("cross", rho=0.99)),
        "bands": Problem(depbench.side_by_side(*[depbench.task("additive", epsilon=0.75)] * 3), rows=5000),
        "rotated parity": Problem(parity, rotated),
        "board of labels": Problem(board),
        "table in bits": Problem(table, in_bits),
        "Gaussian, 150 rows": Problem(depbench.task("multinormal-dense-5-5-0.5"), rows=150),
    }


def identity(value):
    """What a cached step's result depends on."""
    if isinstance(value, torch.Tensor):
        return hashlib.sha256(value.detach().contiguous().numpy().tobytes()).digest()
    if isinstance(value, BaseModel):
        return value.name, tuple(value.critics[:1] if value.name == "z alone" else map(id, value.critics))
    if isinstance(value, RatioFit):
        return identity([value.whole, value.given, value.correlations])
    if is_dataclass(value):
        return identity([getattr(value, field.name) for field in fields(value)])
    if isinstance(value, list | tuple):
        return tuple(map(identity, value))
    return None if isinstance(value, depbench.Random) else value


def cached(step, results):
    """It draws from a stream of its own, so that no step's result depends on which others ran."""

    def lookup(*arguments):
        smoothers = (grids._LATENT_CLASSES, grids._Grid.cosine_series, grids._Grid.is_worth_a_mixture)
        key = (step.__name__, identity(arguments), smoothers if step is grids.fit_grid else None)
        if key not in results:
            own = [depbench.Random(1, dtype=a.dtype) if isinstance(a, depbench.Random) else a for a in arguments]
            results[key] = (step(*own), arguments)  # The arguments are kept, so that their ids are not reused.
        return results[key][0]

    return lookup


def ablate(name, problem):
    variables = problem.recode(*problem.task.sample(problem.rows, seed=0))
    truths = {"true_mi": problem.task.truth("mi"), "true_chi2": problem.task.truth("chi2")}
    with ExitStack() as caches:
        results = {}
        for owner, steps in CACHED.items():
            for step in steps:
                caches.enter_context(patch.object(owner, step, cached(getattr(owner, step), results)))
        for part, removal in PARTS.items():
            with removal:
                result = depbench.estimate("auto", *variables, groups=range(problem.rows), measure="chi2")
            yield {"task": name, "part": part, "mi": result.details["mi"], "chi2": result.value, **truths}


def measure():
    torch.set_num_threads(1)
    records = []
    for name, problem in problems().items():
        print(name, file=sys.stderr)
        records += ablate(name, problem)
    return pd.DataFrame(records)


def percent_errors(estimates, truths):
    return 100 * (estimates - truths).abs() / truths.clip(lower=0.25)


def print_table(records):
    records = records.set_index(["part", "task"])
    mi = percent_errors(records["mi"], records["true_mi"])
    chi2 = percent_errors(np.log1p(records["chi2"]), np.log1p(records["true_chi2"])).dropna()
    print("| Left out | Error of mi, % | Change (standard error) | The same for chi2 | Largest change of mi |")
    print("|---|--:|--:|--:|---|")
    print(f"| {BASELINE} | {mi[BASELINE].mean():.1f} | | | |")
    for part in records.index.unique("part").drop(BASELINE):
        changes = [errors[part] - errors[BASELINE] for errors in (mi, chi2)]
        means = " | ".join(f"{change.mean():+.1f} ({change.sem():.1f})" for change in changes)
        print(f"| {part} | {mi[part].mean():.1f} | {means} | {changes[0].max():+.0f} on `{changes[0].idxmax()}` |")


if __name__ == "__main__":
    if "--table" not in sys.argv:
        measure().to_csv(RECORDS, index=False, float_format="%.5g")
    print_table(pd.read_csv(RECORDS))
