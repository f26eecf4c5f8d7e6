"""The held-out scenarios and graphs. Do not read or run them while you develop a test.

Those of each kind were named first, and ``held_out_names`` drew half of them. Effects are sized as in
``development``, without running ``auto``. Once a scenario has decided anything about a method, move it there.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.random import Generator

from depbench.suites.tests.covariates import (
    LINES,
    additive,
    confounded,
    crime_columns,
    normal_ranks,
    real_rows,
    standardised,
)
from depbench.suites.tests.graphs import Graph, unordered_classes
from depbench.tasks.scenarios import Draw, Scenario, as_text, coin, correlated

_KINDS = (
    ("adult-hours", "adult-wages", "compas-flag", "crime-5", "drug-rating", "german-amount"),
    ("flag-count", "label-amount", "rating-label", "spend-score"),
    ("small-crime", "small-curves", "small-linear", "small-trial"),
    ("crime-40-dense", "crime-40-sparse"),
    ("factors-20", "flags-30"),
    ("ripple-real", "wave-2"),
    ("spread-label", "spread-real"),
    ("graph-additive", "graph-bent", "graph-products", "graph-spreads"),
    ("graph-classes", "graph-counts"),
)


def held_out_names() -> set[str]:
    random = np.random.default_rng(0)
    return {str(name) for names in _KINDS for name in random.permutation(names)[: len(names) // 2]}


def compas_flag(random: Generator, rows: int, effect: float) -> Draw:
    """COMPAS's age, prior and juvenile counts, sex and charge degree set the odds of a flag, and a score."""
    z = real_rows(random, "compas", rows)[["age", "priors_count", "juv_other_count", "sex", "c_charge_degree"]]
    x_mean, y_mean = confounded(random, z)
    first, second = correlated(random, rows, effect)
    return Draw(0.7 * x_mean + first > 0.3, y_mean + second, z)


def crime_5(random: Generator, rows: int, effect: float) -> Draw:
    """Five real census columns act by curves and one product, under skewed noise."""
    z = crime_columns(random, rows, 5)
    x_mean, y_mean = confounded(random, z)
    product = 0.4 * normal_ranks(z.iloc[:, 0].to_numpy()) * normal_ranks(z.iloc[:, 1].to_numpy())
    first, second = 2 * np.exp(0.35 * np.array(correlated(random, rows, effect)))
    return Draw(x_mean + product + first, y_mean + product + second, z)


def german_amount(random: Generator, rows: int, effect: float) -> Draw:
    """x is German credit's real amount, given duration, age, account status and purpose; y is a flag."""
    table = real_rows(random, "german", rows)
    z = table[["attribute_2", "attribute_13", "attribute_1", "attribute_4"]]
    x = table["attribute_5"].to_numpy()
    logits = 0.7 * additive(random, z) + 0.6 * standardised(z["attribute_2"].to_numpy()) - 0.5
    return Draw(x, coin(random, logits + effect * standardised(np.log(x))), z)


def label_amount(random: Generator, rows: int, effect: float) -> Draw:
    """Two numbers and a category set one of three classes, and a log-normal amount."""
    z = pd.DataFrame({"first": random.normal(size=rows), "second": random.exponential(size=rows)})
    z["category"] = as_text(random.integers(5, size=rows))
    x_mean, y_mean = confounded(random, z)
    first, second = correlated(random, rows, effect)
    classes = np.digitize(0.7 * x_mean + first, [-0.5, 0.6])
    return Draw(as_text(random.permutation(3)[classes]), np.exp(0.4 * (y_mean + second)), z)


def spend_score(random: Generator, rows: int, effect: float) -> Draw:
    """A rounded number, a count and a category set an amount that is often 0, and a score."""
    z = pd.DataFrame(
        {
            "number": random.normal(size=rows).round(1),
            "count": random.negative_binomial(3, 0.3, rows),
            "category": as_text(random.integers(6, size=rows)),
        }
    )
    x_mean, y_mean = confounded(random, z)
    first, second = correlated(random, rows, effect)
    return Draw(np.maximum(0.7 * x_mean + first + 0.3, 0), y_mean + 0.8 * second, z)


def small_crime(random: Generator, rows: int, effect: float) -> Draw:
    """Curves of four real census columns set both means."""
    z = crime_columns(random, rows, 4)
    x_mean, y_mean = confounded(random, z)
    first, second = correlated(random, rows, effect)
    return Draw(x_mean + first, y_mean + second, z)


def small_linear(random: Generator, rows: int, effect: float) -> Draw:
    """Three correlated Gaussian columns act linearly."""
    z = pd.DataFrame(random.normal(size=(rows, 3)) + 0.7 * random.normal(size=(rows, 1)))
    x_mean, y_mean = confounded(random, z, LINES)
    first, second = correlated(random, rows, effect)
    return Draw(x_mean + first, y_mean + second, z)


def crime_40_dense(random: Generator, rows: int, effect: float) -> Draw:
    """All of 40 real census columns act linearly."""
    z = crime_columns(random, rows, 40)
    x_mean, y_mean = confounded(random, z, LINES)
    first, second = correlated(random, rows, effect)
    return Draw(x_mean + first, y_mean + second, z)


def factors_20(random: Generator, rows: int, effect: float) -> Draw:
    """Twenty columns share three factors, and curves of five of them set both means."""
    z = pd.DataFrame(random.normal(size=(rows, 3)) @ random.normal(size=(3, 20)) + random.normal(size=(rows, 20)))
    x_mean, y_mean = confounded(random, z.iloc[:, random.choice(20, 5, replace=False)])
    first, second = correlated(random, rows, effect)
    return Draw(x_mean + first, y_mean + second, z)


def ripple_real(random: Generator, rows: int, effect: float) -> Draw:
    """Three real personality scores set both means, and y also follows a cosine of 5x."""
    z = real_rows(random, "drug", rows)[["agreeableness", "conscientiousness", "openness"]]
    x_mean, y_mean = confounded(random, z)
    x = 0.5 * x_mean + random.normal(size=rows)
    return Draw(x, y_mean + effect * np.cos(5 * x) + random.normal(size=rows), z)


def spread_label(random: Generator, rows: int, effect: float) -> Draw:
    """Two columns set the odds of a flag and the mean of y, and the flag changes y's spread."""
    z = pd.DataFrame(random.normal(size=(rows, 2)))
    x_mean, y_mean = confounded(random, z)
    x = coin(random, x_mean)
    return Draw(x, y_mean + 0.6 * np.exp(effect * x) * random.normal(size=rows), z)


_SCENARIOS = {
    "compas-flag": Scenario("real-z", compas_flag, 0.2, rows=400, data_set="compas"),
    "crime-5": Scenario("real-z", crime_5, 0.16, rows=400, data_set="crime"),
    "german-amount": Scenario("real-z", german_amount, 0.5, rows=400, data_set="german"),
    "label-amount": Scenario("mixed-types", label_amount, 0.18, rows=400),
    "spend-score": Scenario("mixed-types", spend_score, 0.18, rows=400),
    "small-crime": Scenario("few-rows", small_crime, 0.25, rows=150, data_set="crime"),
    "small-linear": Scenario("few-rows", small_linear, 0.24, rows=150),
    "crime-40-dense": Scenario("wide-z", crime_40_dense, 0.18, rows=300, data_set="crime"),
    "factors-20": Scenario("wide-z", factors_20, 0.16, rows=400),
    "ripple-real": Scenario("beyond-mean", ripple_real, 0.45, rows=400, data_set="drug"),
    "spread-label": Scenario("beyond-mean", spread_label, 0.35, rows=400),
}
HELD_OUT = {name: replace(scenario, held_out=True) for name, scenario in _SCENARIOS.items()}


def graph_bent(random: Generator, parents: pd.DataFrame) -> np.ndarray:
    """A sum of curves of the parents, plus skewed noise, goes through a monotone bend."""
    inner = additive(random, parents) + 0.55 * random.gumbel(size=len(parents))
    bend = (np.arcsinh, lambda values: np.exp(values / 3), lambda values: values + 0.1 * values**3)[random.integers(3)]
    return bend(standardised(inner))


def graph_products(random: Generator, parents: pd.DataFrame) -> np.ndarray:
    """Curves of the parents, and a bounded product of the first two, under uniform noise."""
    mean = additive(random, parents)
    if parents.shape[1] > 1:
        first, second = (standardised(parents.iloc[:, place].to_numpy()) for place in (0, 1))
        mean += np.tanh(first * second)
    return mean + random.uniform(-1.3, 1.3, len(parents))


def graph_counts(random: Generator, parents: pd.DataFrame) -> np.ndarray:
    """Each variable is a number, a count, a rating from 0 to 4, or one of three unordered classes."""
    kind = random.choice(["number", "count", "rating", "class"])
    if kind == "class":
        return unordered_classes(random, parents, 3)
    if kind == "count":
        return random.poisson(np.exp(1.5 + 0.5 * additive(random, parents).clip(-3, 3)))
    number = additive(random, parents) + 0.7 * random.normal(size=len(parents))
    return np.digitize(number, [-1.2, -0.4, 0.4, 1.2]) if kind == "rating" else number


HELD_OUT_GRAPHS = {
    "graph-bent": Graph(graph_bent, held_out=True),
    "graph-products": Graph(graph_products, held_out=True),
    "graph-counts": Graph(graph_counts, held_out=True),
}
