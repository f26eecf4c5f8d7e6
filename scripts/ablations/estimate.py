"""What each part of the ``auto`` estimate buys: its error without that part, on the tasks that the part is for.

    python scripts/ablations/estimate.py              # measures every part, and writes estimate.csv beside this file
    python scripts/ablations/estimate.py Trees Grids  # measures these parts again
    python scripts/ablations/estimate.py --table      # prints the stored table

With and without a part, the estimate meets the same rows and folds. A task is a development task of the hard suite or
one of ``OWN_TASKS``, at a number of rows.
"""

import sys
import time
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

import depbench
from depbench.estimators.auto.estimate import (
    additive,
    base_models,
    bounds,
    estimator,
    grids,
    latent,
    screening,
    views,
)
from depbench.tasks.hard.base import Labelled
from depbench.tasks.hard.images import mnist
from depbench.tasks.pairs import ClassPairs

RECORDS = Path(__file__).with_suffix(".csv")


def without_family(family):
    return patch.object(estimator.Auto, "families", [each for each in base_models.ALL_FAMILIES if each is not family])


def without_model(word):
    """No base model with this word in its name enters the race."""
    race = estimator.race
    return patch.object(estimator, "race", lambda models, folds: race([m for m in models if word not in m.name], folds))


def returning(owner, name, value):
    return patch.object(owner, name, lambda *arguments, **options: value)


def kernel_features_only(*arguments):
    return latent.features(*arguments)[:1]


# Each part's removal, and the tasks that it is for.
PARTS = {
    "The race": (patch.object(estimator, "race", lambda models, folds: models), {"hard-gate-4": 2500}),
    "Learning curve": (returning(bounds, "_rise", 0.0), {"hard-stores-sales": 1000, "hard-assay-tobit": 300}),
    "Gaussian": (without_family(base_models.gaussians), {"multinormal-dense-5-5-0.5": 150}),
    "Grids": (without_family(base_models.grids), {"fine waves": 2500}),
    "Grid: latent classes": (patch.object(grids, "_LATENT_CLASSES", ()), {"hard-board-8": 2500}),
    "Grid: cosine series": (
        patch.object(grids._Grid, "cosine_series", lambda grid: torch.ones_like(grid.shares)),
        {"fine waves": 2500},
    ),
    "Grid: mixture": (returning(grids._Grid, "is_worth_a_mixture", False), {"bands": 5000}),
    "Grid: all categories together": (without_model("all categories"), {"table in bits": 2500}),
    "Additive model": (
        without_family(base_models.additive),
        {"hard-claims-amount": 300, "hard-assay-tobit": 1000, "hard-stores-sales": 1000},
    ),
    "Additive: hurdle": (without_model("hurdle"), {"hard-claims-amount": 300, "hard-claims-count": 1000}),
    "Additive: by class": (without_model("by class"), {"noisy choice": 500}),
    "Additive: products": (returning(additive._Sum, "multiply", None), {"heavy noise": 1000}),
    "Additive: noise shape": (
        returning(additive._Noise, "start", additive._Noise.start(cells=2, rows=0)),
        {"heavy noise": 4000},
    ),
    "Additive: boosting": (without_model("boosted"), {"steps": 2500, "hard-stores-sales": 5000}),
    "Mixture": (without_family(base_models.mixtures), {"hard-crosses-2": 1000}),
    "Trees": (without_family(base_models.trees), {"hard-gate-4": 2500}),
    "Networks": (without_family(base_models.networks), {"rotated parity": 2500}),
    "Network: retraining on its directions": (without_model("focused"), {"rotated parity": 2500}),
    "Latent classes": (without_family(base_models.latent_classes), {"hard-coil_pcs-1.5": 1000}),
    "Latent: independent parts": (
        returning(base_models, "independent_parts", []),
        {"hard-coil_pcs-6": 1000},
    ),
    "Latent: smoothing": (
        patch.object(latent._kernel_features, "__defaults__", (*latent._kernel_features.__defaults__[:-1], 0)),
        {"ten digits": 1000},
    ),
    "Latent: linear features": (patch.object(base_models, "features", kernel_features_only), {"faint classes": 2500}),
    "Latent: shared features": (
        patch.object(base_models.latent_classes, "__defaults__", (*base_models.latent_classes.__defaults__[:-1], 0)),
        {"hard-coil_pcs-1.5": 300, "hard-coil_pixels-3": 300},
    ),
    "View: sources": (returning(views, "_sources", None), {"hard-waves-3": 2500}),
    "View: principal components": (returning(views, "_above_noise", None), {"hard-manifold-100": 1000}),
    "Screening: products": (returning(screening, "_products", []), {"hard-parity-3": 1000}),
    "Screening: boards": (returning(screening, "_boards", []), {"board of labels": 1000}),
}


def recoded(task, rows, recode=lambda x, y: (x, y)):
    """A sample, through a change of x and y that keeps the truth; and that truth."""
    return recode(*task.sample(rows, seed=0)), task.truth("mi")


def rotated(x, y):
    width = x.shape[1]
    return x @ np.linalg.qr(np.random.default_rng(0).normal(size=(width, width))).Q, y


def in_bits(x, y):
    return (x.astype(int) >> np.arange(6)) % 2, (y.astype(int) >> np.arange(4)) % 2


def from_masses(rows, masses_of):
    """x is eight normal columns, and y a cell that is drawn with the masses (n, cells) that x gives."""
    generator = np.random.default_rng(0)
    x = generator.normal(size=(20_000, 8))
    masses = masses_of(x)
    masses /= masses.sum(1, keepdims=True)
    cells = (masses[:rows].cumsum(1) < generator.random((rows, 1))).sum(1)
    return (x[:rows], cells), float((masses * np.log(masses / masses.mean(0))).sum(1).mean())


def heavy_noise(x):
    """Student's t with 2 degrees of freedom, around a sum with products."""
    mean = x[:, 0] + x[:, 1] * x[:, 2] + np.sign(x[:, 3]) * x[:, 4]
    return (1 + 2 * (np.linspace(-12, 12, 300) - mean[:, None]) ** 2) ** -1.5


def steps(x):
    """Normal noise around a decision tree."""
    high = x[:, :5] > [0.5, -0.6, 0.8, -0.3, 0.4]
    mean = np.where(high[:, 0], np.where(high[:, 1], 2.0 - 3 * high[:, 3], -2), np.where(high[:, 2], 1, 3 * high[:, 4]))
    return np.exp(-2 * (np.linspace(-6, 6, 300) - mean[:, None]) ** 2)


def noisy_choice(x):
    return np.exp(np.column_stack([2 * np.abs(x[:, 0]) - 2, 1.5 * x[:, 1], 2 * np.sin(2 * x[:, 2]), 0 * x[:, 3]]))


def faint_classes():
    """Thirty classes, under six directions of far more variance."""
    generator = np.random.default_rng(0)
    labels = np.arange(3000) % 30
    nuisance = 2.5 * generator.normal(size=(3000, 6)) @ generator.normal(size=(6, 40))
    return ClassPairs(generator.normal(size=(30, 40))[labels] + generator.normal(size=(3000, 40)) + nuisance, labels)


PARITY = Labelled(16, (2, 7), lambda used: (used > 0).sum(1) % 2, classes=2, noise=0.05)
BOARD = Labelled(12, (2, 7), lambda used: (np.sin(3 * used).prod(1) > 0).astype(int), classes=2, noise=0.05)
TABLE = depbench.task("table", weights=np.random.default_rng(0).dirichlet(np.full(16, 0.1), 64))
OWN_TASKS = {
    "fine waves": lambda rows: recoded(depbench.task("sinusoid", frequency=8), rows),
    "rotated parity": lambda rows: recoded(PARITY, rows, rotated),
    "board of labels": lambda rows: recoded(BOARD, rows),
    "table in bits": lambda rows: recoded(TABLE, rows, in_bits),
    "faint classes": lambda rows: recoded(faint_classes(), rows),
    "bands": lambda rows: recoded(depbench.side_by_side(*[depbench.task("additive", epsilon=0.4)] * 3), rows),
    "ten digits": lambda rows: recoded(mnist(tuple(range(10))).components(32).pairs(flip=0.2), rows),
    "heavy noise": lambda rows: from_masses(rows, heavy_noise),
    "steps": lambda rows: from_masses(rows, steps),
    "noisy choice": lambda rows: from_masses(rows, noisy_choice),
}


def scored(name, rows):
    """The estimate over the true mi, and the seconds that it took."""
    variables, truth = OWN_TASKS[name](rows) if name in OWN_TASKS else recoded(depbench.task(name), rows)
    start = time.process_time()
    result = depbench.estimate("auto", *variables, groups=range(rows))
    return result.value / truth, time.process_time() - start


def measure(parts):
    torch.set_num_threads(1)
    with_all_parts = cache(scored)
    records = []
    for part in parts:
        print(part, file=sys.stderr)
        removal, tasks = PARTS[part]
        for name, rows in tasks.items():
            whole = with_all_parts(name, rows)
            with removal:
                records.append([part, name, rows, *whole, *scored(name, rows)])
    return pd.DataFrame(records, columns=["part", "task", "rows", "with", "seconds_with", "without", "seconds_without"])


def print_table(records):
    print("| Part | Task, and its rows | Share of the true mi: with → without |")
    print("|---|---|---|")
    for part in PARTS:
        own = records[records["part"] == part]
        tasks = "; ".join(f"`{name}` {rows:,}" for name, rows in zip(own["task"], own["rows"], strict=True))
        shares = "; ".join(f"{one:.2f} → {other:.2f}" for one, other in zip(own["with"], own["without"], strict=True))
        print(f"| {part} | {tasks} | {shares} |")


if __name__ == "__main__":
    if "--table" not in sys.argv:
        named = sys.argv[1:] or list(PARTS)
        stored = pd.read_csv(RECORDS)
        kept = stored[stored["part"].isin(set(PARTS) - set(named))]
        pd.concat([kept, measure(named)]).to_csv(RECORDS, index=False, float_format="%.4g")
    print_table(pd.read_csv(RECORDS))
