"""The truths of the hard suite's tables, held out or not, by Monte Carlo on their own rows. No estimator runs here.

The densities below are written from SciPy's, and share no code with the cells that a task sums over.
"""

import math
from functools import singledispatch

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import depbench
from depbench.tasks.hard.base import HeavyTailed
from depbench.tasks.hard.catalog import FAMILIES
from depbench.tasks.hard.held_out import Lifetime
from depbench.tasks.kernels import midpoints
from depbench.tasks.populations import Adjusted, Regression
from depbench.tasks.responses import Censored, Choice, Count, Normal, Rating, ZeroInflated

ROWS = 10_000
TABLES = [name for family in FAMILIES.values() if family.module == "tables" for name in family.tasks()]


@singledispatch
def density(response, y, scores):
    """Of y (..., columns) given scores (..., k), up to a factor that depends on y alone."""
    raise AssertionError(f"{type(response).__name__} has no second route.")


@density.register
def _(response: Normal, y, scores):
    latent = y[..., 0] if response.log_scale is None else np.log(y[..., 0]) / response.log_scale
    spread = np.exp(scores[..., 1]) if scores.shape[-1] == 2 else 1
    return np.exp(-(((latent - scores[..., 0]) / spread) ** 2) / 2) / spread


@density.register
def _(response: Censored, y, scores):
    y, mean = y[..., 0], scores[..., 0]
    ends = [stats.norm.cdf(response.low, mean), stats.norm.sf(response.high, mean)]
    return np.select([y == response.low, y == response.high], ends, np.exp(-((y - mean) ** 2) / 2))


@density.register
def _(response: Count, y, scores):
    y, log_mean, shape = y[..., 0], scores[..., 0], response.shape
    ways = special.gammaln(y + shape) - special.gammaln(y + 1) - special.gammaln(shape)
    return np.exp(ways + y * log_mean + shape * math.log(shape) - (y + shape) * np.log(shape + np.exp(log_mean)))


@density.register
def _(response: ZeroInflated, y, scores):
    is_zero = y[..., 0] == 0
    if isinstance(response.base, Count):
        base = density(response.base, y, scores[..., :-1])
    else:
        base = ~is_zero * density(response.base, np.where(y == 0, 1, y), scores[..., :-1])
    return (is_zero * np.exp(scores[..., -1]) + base) / (1 + np.exp(scores[..., -1]))


@density.register
def _(response: Rating, y, scores):
    edges = np.array([-np.inf, *response.cuts, np.inf])
    level = y[..., 0].astype(int)
    return (np.tanh((edges[level + 1] - scores[..., 0]) / 2) - np.tanh((edges[level] - scores[..., 0]) / 2)) / 2


@density.register
def _(response: Choice, y, scores):
    odds = np.exp(response.logits(scores.reshape(-1, scores.shape[-1])))
    shares = (odds / odds.sum(1, keepdims=True)).reshape(*scores.shape[:-1], -1)
    return np.take_along_axis(shares, y.astype(int), -1)[..., 0]


@density.register
def _(response: Lifetime, y, scores):
    """The usual likelihood: the hazard if there was an event, times the chance of lasting so long."""
    time, is_event = y[..., 0], y[..., 1]
    return np.exp(is_event * scores[..., 0] - np.exp(scores[..., 0]) * time**2)


def whole_samples(task):
    """Each variable and the scores, from so many draws of the whole table that there are ``ROWS`` or more.

    The scores are worked out again from the columns that an estimator sees.
    """
    drawn = []
    for seed in range(math.ceil(ROWS / len(task.table))):
        variables = task.sample(len(task.table), seed)
        table = variables[0] if isinstance(task, Regression) else variables[2]
        drawn.append(
            [*(frame.to_numpy(float) for frame in variables[:2]), np.column_stack(task.scorer(table)).round(1)]
        )
    return [np.vstack(parts) for parts in zip(*drawn, strict=True)]


@singledispatch
def ratios(task):
    """p(x, y | z) / (p(x | z) p(y | z)) in rows of the task."""
    return np.prod([ratios(block) for block in task.blocks], 0)


@ratios.register
def _(task: Regression):
    _, y, scores = whole_samples(task)
    others, counts = np.unique(scores, axis=0, return_counts=True)
    y, scores = y[:ROWS], scores[:ROWS]
    distinct, place = np.unique(y, axis=0, return_inverse=True)
    blocks = np.array_split(distinct[:, None], 20)  # So that they fit in memory.
    margin = np.hstack([np.average(density(task.response, block, others[None]), 1, counts) for block in blocks])
    return density(task.response, y, scores) / margin[place.ravel()]


@ratios.register
def _(task: Adjusted):
    x, y, scores = (part[:ROWS] for part in whole_samples(task))
    propensity, baseline, effect = np.hsplit(scores, 3)
    values = midpoints(-9, 9, 40) if isinstance(task.treatment, Normal) else np.unique(x)
    weights = density(task.treatment, values[None, :, None], propensity[:, None])
    outcomes = density(task.outcome, y[:, None], (baseline + effect * values)[..., None])
    return density(task.outcome, y, baseline + effect * x) / np.average(outcomes, 1, weights)


@ratios.register
def _(task: HeavyTailed):
    """Ever further stretches of the tail each add about as much to chi2, which is therefore infinite."""
    generator = np.random.default_rng(0)
    shares = special.expit(midpoints(-18, 18, 600))
    nodes = task.law.ppf(shares)[None, :, None]

    def ratio(scores, y):
        distinct, place = np.unique(y, return_inverse=True)
        margin = np.average(density(task.response, distinct[:, None, None], nodes), 1, shares * (1 - shares))
        return density(task.response, y, scores) / margin[place.ravel()]

    for edge in (1e-2, 1e-3, 1e-4, 1e-5):
        scores = task.law.isf(generator.uniform(edge / 10, edge, size=(200, 1)))
        assert 0.9 * edge * ratio(scores, task.response.draw(scores, generator)[:, None]).mean() > 0.2
    x, y = task.sample(ROWS, 0)
    return ratio(np.log(x) if task.shown is np.exp else x, y)


def assert_mean(values, truth):
    assert abs(values.mean() - truth) <= 3.5 * stats.sem(values) + 1e-12


@pytest.mark.parametrize("name", TABLES)
def test_a_truth_holds_by_monte_carlo(real_data, name):
    task = depbench.task(name)
    found = ratios(task)
    assert_mean(np.log(found), task.truth("mi"))
    assert math.isinf(task.truth("chi2")) == (FAMILIES[name.split("-")[1]].kind == "heavy-tailed x")
    if math.isfinite(task.truth("chi2")):
        assert_mean(found - 1, task.truth("chi2"))
    assert (task.truth("mi") == 0) == name.endswith("-0")


@pytest.fixture
def normal_table():
    return pd.DataFrame({"score": stats.norm.ppf(midpoints(0, 1, 20_000))})


def test_the_sums_agree_with_the_gaussian_closed_form(normal_table):
    """For y = b x + noise, mi is ½ log(1 + b²) and chi2 is b²."""
    tasks = {
        0.8: Regression(normal_table, lambda rows: [0.8 * rows.score], Normal()),
        0.7: Adjusted(
            normal_table[::100], lambda rows: [rows.score, rows.score, 0 * rows.score + 0.7], Normal(), Normal()
        ),
        0.6: Regression(normal_table, lambda rows: [0.6 * rows.score], Censored(-10, 10)),
    }
    for slope, task in tasks.items():
        assert task.truth("mi") == pytest.approx(math.log1p(slope**2) / 2, rel=0.002)
        assert task.truth("chi2") == pytest.approx(slope**2, rel=0.01)
    assert HeavyTailed(stats.norm(), Normal()).truth("mi") == pytest.approx(math.log(2) / 2, rel=1e-4)


def test_a_sample_repeats_no_row_and_is_no_larger_than_its_table(normal_table):
    task = Regression(normal_table, lambda rows: [rows.score], Normal())
    assert task.sample(20_000)[0]["score"].is_unique
    with pytest.raises(depbench.UnsupportedError, match="20,000 rows"):
        task.sample(20_001)


def test_categories_keep_their_type_and_a_table_is_a_part_like_any_other():
    task = depbench.task("hard-stores-choice")
    x, y = task.sample(50, 3)
    assert list(x.select_dtypes("category")) == ["has_car"] and y.dtypes.iloc[0] == "category"
    assert x.equals(task.sample(50, 3)[0]) and not x.equals(task.sample(50, 4)[0])
    assert np.array_equal(depbench.side_by_side(task).sample(50, 3)[0], x.to_numpy(float))
