"""Remove each part of ``penalty("auto")`` in turn, and train against what is left on development tasks.

    python scripts/ablations/loss.py            # about 18 minutes on one core; writes loss.csv beside this file
    python scripts/ablations/loss.py --table    # prints the table from that file

A run is the erasure suite's training, cut to 600 steps at one fixed weight. Runs with one seed share their data, start
and batches. The advantage is the better of the quadratic probe's and the network's. A part earns its place if removing
it raises the advantage, or the error, on some kind of task.
"""

import argparse
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import pandas as pd
import torch

from depbench.core.randomness import Random, derive_seed
from depbench.downstream.training import seeded
from depbench.estimators.auto import penalty as auto
from depbench.estimators.penalties import learning
from depbench.estimators.transforms import decorrelate
from depbench.suites.erasure.methods import SETTINGS, PenaltyLoss, squared_error, train
from depbench.suites.erasure.problems import FULL, QUICK, advantages
from depbench.tasks.erasure import ErasureTask, Group, Groups, Rows, erasure_task

RECORDS = Path(__file__).with_suffix(".csv")
STEPS = 600
SEEDS = 3
WHOLE = "nothing"


class Problem(NamedTuple):
    """With ``bend``, the task's columns are the coordinates of a curved surface in 16 dimensions.

    With ``thorough``, it has the suite's own 1,000 steps and all of its probes.
    """

    task: ErasureTask
    setting: str
    weight: float
    parts: tuple[str, ...]
    bend: bool = False
    thorough: bool = False


GENERAL = ("moments", "cosines", "learning their directions", "network", "multipliers", "adaptive gains", "warm-up")
OF_COSINES = GENERAL[1:3]
# The development tasks are joined by some of the kinds that single parts exist for.
ONE_AXIS = [Group(0.5), Group(0.5, shapes=("two-peaks",))]
TWO_GROUPS = [Group(0.5, scales=(1, 0.6, 1.5)), Group(0.5, means=(1.5,), shapes=("normal", "two-humps"))]
PROBLEMS = {
    "moments": Problem(erasure_task("moments"), "edit", 64, GENERAL),
    "shape": Problem(erasure_task("shape"), "edit", 4, GENERAL),
    "shape-everywhere": Problem(erasure_task("shape-everywhere"), "edit", 4, OF_COSINES, thorough=True),
    "noisy code": Problem(erasure_task("moments"), "code", 32, GENERAL),
    "one axis of 16": Problem(Groups(16, ONE_AXIS), "edit", 4, OF_COSINES),
    "64 columns": Problem(Groups(64, TWO_GROUPS), "edit", 16, ("moments", "running covariance")),
    "256 columns": Problem(Groups(256, TWO_GROUPS), "edit", 16, ("running covariance",)),
    "curved": Problem(Groups(4, TWO_GROUPS), "edit", 64, ("network", "adversary"), bend=True),
}


def without_gain(index: int) -> tuple[tuple[float, float], ...]:
    return tuple((0.0, half) if place == index else (top, half) for place, (top, half) in enumerate(auto.GAINS))


def fixed_gains(signal_to_noise: torch.Tensor) -> list[torch.Tensor]:
    """Half of each set's largest gain."""
    return [signal_to_noise.new_tensor(top / 2) for top, _ in auto.GAINS]


def whitened_by_batch(scores: torch.Tensor, weights: Any, *_: Any) -> torch.Tensor:
    return decorrelate(scores, weights.moments(scores, scores), 1e-5)


def constant(value: float) -> Callable[..., float]:
    return lambda *_: value


# For each part, the names in the penalty's module, or in that of its base class, that are replaced to remove it.
PARTS: dict[str, dict[str, Any]] = {
    WHOLE: {},
    "moments": {"GAINS": without_gain(0), "MOMENT_RATE": 0.0},
    "cosines": {"GAINS": without_gain(1), "COSINE_RATE": 0.0},
    "learning their directions": {"turning_rate": constant(0.0)},
    "network": {"GAINS": without_gain(2)},
    "multipliers": {"MOMENT_RATE": 0.0, "COSINE_RATE": 0.0},
    "adaptive gains": {"gains": fixed_gains},
    "warm-up": {"warm_up": constant(1.0)},
    "adversary": {"adversary_gain": constant(0.0)},
    "running covariance": {"whitened": whitened_by_batch},
}


def bent(rows: Rows, noise: float = 0.03) -> Rows:
    """A fixed random layer, as in the embedding of a trained network."""
    mixing = torch.randn(rows.x.shape[1], 16, generator=torch.Generator().manual_seed(0)) / 2
    surface = (rows.x @ mixing).tanh()
    return rows._replace(x=surface + noise * torch.randn_like(surface))


def run(name: str, part: str, number: int) -> dict[str, Any]:
    task, setting, weight, _, bend, thorough = PROBLEMS[name]
    seed = derive_seed("ablation", name, number)
    random = Random(seed)
    with ExitStack() as patches, seeded(seed, "cpu"):
        for attribute, replacement in PARTS[part].items():
            module = auto if hasattr(auto, attribute) else learning
            patches.enter_context(patch.object(module, attribute, replacement))
        pool = task.draw(100_000, random)
        test = task.draw(10_000, random, balanced=True)
        if bend:
            pool = bent(pool)
            test = bent(test)
        networks = SETTINGS[setting](1, pool.x.shape[1], task.levels)
        train(networks, PenaltyLoss("auto", {}, 1, task.levels, "cpu"), [weight], pool, 1000 if thorough else STEPS)
        with torch.no_grad():
            embedding, output = (view[0] for view in networks(test))
            advantage = max(advantages(embedding, test, FULL if thorough else QUICK, seed).values())
    error = float(squared_error(output, test.x))
    return {"task": name, "without": part, "seed": number, "advantage": advantage, "error": error}


def run_all() -> None:
    records = []
    for number in range(SEEDS):
        for name, problem in PROBLEMS.items():
            for part in (WHOLE, *problem.parts):
                records.append(run(name, part, number))
                pd.DataFrame(records).round(4).to_csv(RECORDS, index=False)


def print_table() -> None:
    """The whole loss's advantage, and each part's paired change in it and in the error, with standard errors."""
    records = pd.read_csv(RECORDS).set_index(["without", "task", "seed"]).sort_index()
    whole = records.loc[WHOLE]
    print("| Without |", " | ".join(PROBLEMS), "|")
    print("|---|" + "--:|" * len(PROBLEMS))
    print(f"| {WHOLE} |", " | ".join(f"{whole.loc[name].advantage.mean():z.3f}" for name in PROBLEMS), "|")
    for part in list(PARTS)[1:]:
        changes = records.loc[part] - whole
        changes = changes.assign(error=100 * changes.error / whole.error).dropna()
        entries = {name: described(change) for name, change in changes.groupby("task")}
        print(f"| {part} |", " | ".join(entries.get(name, "") for name in PROBLEMS), "|")


def described(change: pd.DataFrame) -> str:
    mean = change.mean()
    spread = change.sem()
    advantage = f"{mean.advantage:+z.3f} ± {spread.advantage:.3f}"
    return f"{advantage}; {mean.error:+z.0f} ± {spread.error:.0f}%".replace("-", "−")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--table", action="store_true", help="Print the stored results, and run nothing.")
    torch.set_num_threads(1)
    if not parser.parse_args().table:
        run_all()
    print_table()
