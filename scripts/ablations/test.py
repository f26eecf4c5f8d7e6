"""What each part of the ``auto`` test buys: its level and power without the part, on the same draws.

    python scripts/ablations/test.py           # measures, and writes test.csv beside this file
    python scripts/ablations/test.py --table   # prints the stored table

A part is tried on the kind of data that it exists for: development scenarios of the ``tests`` suite, and harder ones
below. No held-out scenario is used. Beside the share of rejections at 5%, the table gives the paired change in the
evidence −log₁₀ p, capped at 6, which is far less noisy. Under the null a rise is harm, and under dependence a fall.
"""

import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

import depbench
from depbench.estimators.auto import bases, products, scores, test
from depbench.estimators.conditioning import conditioner, projection, regression, search
from depbench.tasks.scenarios import SCENARIOS, Draw, Scenario, as_text, correlated

RECORDS = Path(__file__).with_suffix(".csv")


def shared(width, mean, spread=lambda z: 0.25, rows=500):
    """x and y have the same mean and spread, which are functions of z's columns."""

    def draw(random, rows, effect):
        z = random.normal(size=(width, rows))
        return Draw(*(mean(z) + spread(z) * np.array(correlated(random, rows, effect))), z.T)

    return Scenario("continuous-z", draw, 0.2, rows)


def joint(width, mean, effect):
    """y follows a function of several columns of x."""

    def draw(random, rows, effect):
        x = random.normal(size=(width, rows))
        return Draw(x.T, effect * mean(x) + random.normal(size=rows))

    return Scenario("no-z", draw, effect)


def slopes(random, rows, effect):
    z, label = random.normal(size=rows), random.integers(10, size=rows)
    x, y = random.normal(size=10)[label] * z + 0.3 * np.array(correlated(random, rows, effect))
    return Draw(x, y, pd.DataFrame({"number": z, "label": as_text(label)}))


def counts(random, rows, effect):
    z = random.normal(size=(rows, 3))
    rate = np.exp(1 + 1.5 * np.sin(z[:, 0]) + 0.5 * z[:, 1] + 0.3 * z[:, 1] * z[:, 2])
    return Draw(*(random.poisson(effect * rate) + random.poisson((1 - effect) * rate, (2, rows))), z)


def wide(mean, rows=300, factors=0.0):
    """x and y have the same mean, a function of 40 columns that share three factors so strongly."""

    def draw(random, rows, effect):
        z = random.normal(size=(40, rows)) + factors * random.normal(size=(40, 3)) @ random.normal(size=(3, rows))
        z /= z.std(1, keepdims=True)
        return Draw(*(mean(z) + np.array(correlated(random, rows, effect))), z.T)

    return Scenario("continuous-z", draw, 0.2, rows)


def turning(random, rows, effect):
    z, error, noise = random.normal(size=(3, rows))
    return Draw(2 * z + error, effect * np.abs(2 * z + error) + noise, z)


def minor_columns(random, rows, effect):
    """z predicts three columns of each variable best, and acts on two more in another way."""
    z = random.normal(size=(2, rows))
    means = np.array([3 * z[0]] * 3 + [np.sin(3 * z[1])] * 2)
    x, y = means + np.reshape(correlated(random, 5 * rows, effect), (2, 5, rows))
    return Draw(x.T, y.T, z.T)


def common_scale(random, rows, effect):
    return Draw(*(np.exp(effect * random.normal(size=rows)) * random.normal(size=(2, rows))))


def nested_labels(random, rows, effect):
    z = random.integers(4, size=rows)
    x, y = random.integers(4, size=(2, rows))
    return Draw(as_text(4 * z + x), as_text(4 * z + np.where(random.random(rows) < effect, x, y)), z)


CASES = {name: scenario for name, scenario in SCENARIOS.items() if not scenario.held_out} | {
    "stairs": shared(1, lambda z: 2 * np.floor(z[0])),
    "hidden-stairs": shared(2, lambda z: 5 * (z[0] > 0) + 1.5 * np.floor(z[1]) + 1.5 * (z[0] > 0.7)),
    "fast-wave": shared(2, lambda z: np.sin(9 * z[0]) + z[1]),
    "corner": shared(3, lambda z: 3 * (z[0] > 0.5) * (z[1] > -0.3) + z[2]),
    "jumping-slope": shared(2, lambda z: 2 * (z[0] > 0.3) * z[1]),
    "surface": shared(5, lambda z: 4 * np.tanh(z[0]) * np.cos(2 * np.tanh(z[1]) + z[0]) + z[2:].sum(0)),
    "saddle": shared(5, lambda z: 3 * np.exp(np.tanh(z[0]) * np.tanh(2 * z[1])) + np.abs(z[2:]).sum(0)),
    "curved-ridge": shared(3, lambda z: 1.5 * np.sin(1.5 * z[0] * z[1] + z[2] ** 2 / 2)),
    "hills": shared(3, lambda z: 4 * np.exp(-np.square(z - 0.5).sum(0)) - 3 * np.exp(-np.square(z + 0.7).sum(0))),
    "ridge": shared(5, lambda z: 1.5 * np.sin(1.5 * z.sum(0))),
    "ridge-and-product": shared(4, lambda z: z[:3].prod(0) + np.sin(1.5 * z.sum(0))),
    "ridge-and-curves": shared(4, lambda z: 2 * np.abs(z).sum(0) + np.sin(1.5 * z.sum(0))),
    "spread-ridge": shared(4, lambda z: z[0], lambda z: np.exp(1.5 * np.sin(z.sum(0)))),
    "slopes": Scenario("continuous-z", slopes, 0.2),
    "counts": Scenario("continuous-z", counts, 0.2),
    "wide-slopes": wide(lambda z: z.sum(0) / 6),
    "weak-slopes": wide(lambda z: z.sum(0) / 25),
    "wide-product": wide(lambda z: z[:20].sum(0) / 3 + 0.6 * z[38] * z[39]),
    "wide-curves": wide(lambda z: np.abs(z).sum(0) / 12, factors=0.7),
    "turning": Scenario("continuous-z", turning, 0.3),
    "minor-columns": Scenario("continuous-z", minor_columns, 0.12),
    "many-rows": shared(1, lambda z: np.sin(40 * z[0].clip(-2, 2)), rows=9000),
    "product": joint(6, lambda x: x[0] * x[1], 0.3),
    "ripple": joint(2, lambda x: np.sin(2 * x[0] + 2 * x[1]), 0.5),
    "common-scale": Scenario("no-z", common_scale, 0.3),
    "nested-labels": Scenario("discrete-z", nested_labels, 0.2),
}


def replaced(owner, name, value):
    return partial(patch.object, owner, name, value)


def no_terms(owner, name):
    return replaced(owner, name, lambda *arguments: [])


def no_views(is_dropped):
    """By the numbers of a view's two spans. The first view always stays."""
    views = [*zip(scores.LEFT_SPANS[1:], scores.RIGHT_SPANS[1:], strict=True), "peak"]
    return replaced(scores, "WEIGHTS", np.where(list(map(is_dropped, views)), 1e-99, scores.WEIGHTS))


def ridges_beyond_curves(design, targets, known, random, most=1):
    return RIDGES(design, targets, known, random) if most == 1 else []


INTERACTIONS = search.interaction_blocks
RIDGES = search._ridges
PRIORS = regression._priors
NO_RADIUS = {"_TIER_SHARES": np.outer([1, 1e-99, 1], [1, 1e-99, 1]) * products._TIER_SHARES}

# How to remove each part, and the scenarios that it is tried on.
PARTS = {
    "Ridges": (no_terms(search, "_ridges"), "ridge ridge-and-curves"),
    "Ridges beyond the simple terms": (
        replaced(search, "_ridges", ridges_beyond_curves),
        "ridge-and-curves ridge-and-product",
    ),
    "Ridges of the spread": (no_terms(conditioner, "ridge_blocks"), "spread-ridge"),
    "Ridges of a quadratic form": (no_terms(search, "_quadratic_ridges"), "curved-ridge"),
    "Corners": (no_terms(search, "corner_blocks"), "corner jumping-slope"),
    "Jumps": (no_terms(search, "jump_blocks"), "stairs"),
    "A second round of search": (replaced(search, "_GROWTH_ROUNDS", 1), "hidden-stairs stairs"),
    "Fine splines": (no_terms(search, "fine_blocks"), "fast-wave"),
    "Surfaces": (no_terms(search, "surface_blocks"), "surface saddle"),
    "Products of coordinates": (
        replaced(search, "interaction_blocks", lambda z: INTERACTIONS(z)[-1:]),
        "ridge-and-product",
    ),
    "Gaussian bumps": (replaced(search, "interaction_blocks", lambda z: INTERACTIONS(z)[:-1]), "hills curved-ridge"),
    "Narrow bumps": (no_terms(search, "narrow_bumps"), "hills curved-ridge"),
    "Single products in a wide z": (no_terms(search, "product_blocks"), "wide-product"),
    "Principal axes of a wide z": (replaced(search, "_principal_axes", lambda z: z[:, :0]), "wide-curves"),
    "Cost of a block": (
        replaced(regression, "_priors", lambda *arguments: PRIORS(*arguments[:-1], 1e-9)),
        "wide-slopes",
    ),
    "Slopes by category": (no_terms(search, "by_label_blocks"), "slopes"),
    "Normal scores as the response": (replaced(conditioner, "normal_scores", lambda columns: columns), "bent-2"),
    "Patches": (replaced(regression, "PATCH_ROWS", np.inf), "many-rows"),
    "Model of the spread": (replaced(conditioner, "root_sizes", torch.ones_like), "spread-ridge spread-1"),
    "Curves of the fits": (no_terms(conditioner, "_curves_of_fits"), "hills counts"),
    "Weak slopes": (replaced(conditioner, "_SLOPE_PRIOR", 0.0), "weak-slopes"),
    "Terms for further columns": (
        replaced(conditioner, "_patch_model", partial(conditioner._patch_model, max_other_columns=0)),
        "minor-columns",
    ),
    "Undersmoothed projection": (replaced(projection, "_BIAS_WEIGHT", 0.01), "weak-slopes"),
    "Margin for bias": (replaced(projection, "_MARGIN_PER_FREEDOM", 0.0), "hills curved-ridge"),
    "Turning functions": (replaced(bases, "_MIN_FUNCTIONS_FOR_TURNING", np.inf), "turning"),
    "Tied columns left as they are": (replaced(bases, "_HEAVY_TIES", 2.0), "flags-2"),
    "Curve views": (no_views(lambda view: view != "peak" and view[0] != view[1]), "wave parabola"),
    "Square views": (no_views(lambda view: view != "peak" and view[0] == view[1] > 0), "common-scale"),
    "Peak view": (no_views(lambda view: view == "peak"), "board"),
    "Radius": (partial(patch.multiple, products, **NO_RADIUS), "shared-scale"),
    "Products of columns": (replaced(bases, "_second_order", lambda values, builder: values[:, :0]), "product"),
    "Random Fourier features": (replaced(bases, "_waves", lambda values, builder: values[:, :0]), "ripple"),
    "Tail for rare values": (replaced(scores, "_MAX_SKEWNESS", np.inf), "rare-flags"),
    "Tail for correlated scores": (replaced(scores, "correlated_tail", lambda *arguments: 0.0), "nested-labels"),
    "Innovations of a series": (replaced(test, "_innovations", lambda *arguments: None), "series-98"),
}


def pvalue(case, dependent, seed, without=nullcontext):
    draw = CASES[case].sample(seed, dependent)
    with without():
        return depbench.independence_test("auto", draw.x, draw.y, draw.z, groups=draw.groups, serial=draw.serial).pvalue


def measure():
    torch.set_num_threads(1)
    whole = {}
    records = []
    for part, (without, cases) in PARTS.items():
        for case in cases.split():
            # A test without a continuous z is ten times as quick.
            draws = 12 if CASES[case].family == "continuous-z" else 60
            for dependent in (False, True):
                for seed in range(draws):
                    key = (case, dependent, seed)
                    if key not in whole:
                        whole[key] = pvalue(*key)
                    records.append((part, *key, whole[key], pvalue(*key, without)))
    return pd.DataFrame(records, columns=["part", "case", "dependent", "seed", "with", "without"])


def print_table(records):
    print("| Part | Tried on | False rejections: with, without | Change | Power: with, without | Change |")
    print("|---|---|--:|--:|--:|--:|")
    for part, runs in records.groupby("part", sort=False):
        cells = [part, ", ".join(runs["case"].unique())]
        for _, draws in runs.groupby("dependent"):
            pvalues = draws[["with", "without"]]
            change = -np.log10(pvalues.clip(lower=1e-6)).diff(axis=1)["without"]
            cells += ["{:.0%}, {:.0%}".format(*(pvalues <= 0.05).mean()), f"{change.mean():+.2f} ({change.sem():.2f})"]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    if "--table" not in sys.argv:
        measure().to_csv(RECORDS, index=False, float_format="%.3g")
    print_table(pd.read_csv(RECORDS))
