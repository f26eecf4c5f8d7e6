"""``groups=`` and ``serial=``, and the warning that asks for them."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from depbench import InputError, independence_test
from depbench.core.inputs import check_samples
from depbench.core.randomness import Random
from depbench.estimators.testing.direct import Layout
from depbench.estimators.testing.permutation import shuffler
from depbench.tasks.scenarios import SCENARIOS


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def is_warned(*sides):
    result = independence_test("cca", *sides, permutations=1)
    return "neighbouring-rows" in [doubt.code for doubt in result.doubts]


@pytest.mark.parametrize("method", ["auto", "hsic"])
@pytest.mark.parametrize("name", ["series-98", "subjects", "treatment"])
def test_told_of_the_layout_a_test_keeps_its_level(method, name):
    draws = [SCENARIOS[name].sample(seed, dependent=False) for seed in range(20)]
    told = [independence_test(method, d.x, d.y, groups=d.groups, serial=d.serial, permutations=19) for d in draws]
    assert sum(result.pvalue <= 0.05 for result in told) <= 3
    assert all(result.reliable for result in told)


def autoregressive(seed, persistence, rows=400):
    return lfilter([1], [1, -persistence], normal(2, rows, seed=seed))


TIME = np.arange(400)
UNDECLARED = {
    "a walk against time": lambda seed: (TIME, autoregressive(seed, 1)[0]),
    "a price against time": lambda seed: (np.exp(0.05 * autoregressive(seed, 1)[0]), TIME),
    "a stationary series against time": lambda seed: (TIME, autoregressive(seed, 0.7)[0]),
    "two walks": lambda seed: autoregressive(seed, 1),
    "two stationary series": lambda seed: autoregressive(seed, 0.8),
}


@pytest.mark.parametrize("method", ["auto", "cca"])
@pytest.mark.parametrize("name", UNDECLARED)
def test_an_undeclared_series_keeps_the_level(method, name):
    results = [independence_test(method, *UNDECLARED[name](seed), permutations=19) for seed in range(12)]
    assert sum(result.pvalue <= 0.05 for result in results) <= 2
    assert all(result.warnings for result in results)


@pytest.mark.parametrize("serial", [False, True])
def test_a_real_trend_is_found_in_a_series(serial):
    assert independence_test("auto", TIME, TIME / 100 + autoregressive(0, 0.5)[0], serial=serial).pvalue < 1e-6
    assert independence_test("auto", TIME, TIME / 2 + autoregressive(0, 1)[0], serial=serial).pvalue < 1e-6


@pytest.mark.parametrize("curve", [np.sin(TIME / 8), TIME > 150, np.exp(TIME / 100)], ids=["wave", "step", "growth"])
def test_a_curve_of_a_sorted_column_is_no_series(curve):
    result = independence_test("auto", TIME, curve + 0.2 * normal(400))
    assert (result.pvalue < 1e-20, result.warnings) == (True, ())


def test_what_the_rows_cannot_decide_gets_a_doubt():
    draw = SCENARIOS["subjects"].sample(0, dependent=False)
    assert is_warned(draw.x, draw.y)
    assert is_warned(TIME, autoregressive(0, 1)[0] + 2 * normal(400, seed=1))


@pytest.mark.parametrize("method", ["auto", "hsic", "dcor", "score"])
def test_strong_dependence_is_still_found(method):
    walk, noise = normal(2, 300)
    walk = walk.cumsum()
    subject = np.sort(np.random.default_rng(0).integers(30, size=300))
    means = normal(30)[subject]
    assert independence_test(method, walk, walk + noise, serial=True, permutations=99).pvalue <= 0.03
    assert independence_test(method, means, means + noise / 2, groups=subject, permutations=99).pvalue <= 0.03


def test_auto_sees_what_happens_within_subjects_beneath_their_large_means():
    subject = np.arange(900) % 30
    x, noise = normal(2, 900)
    means = 10 * normal(2, 30, seed=1)[:, subject]
    assert independence_test("auto", means[0] + x, means[1] + 0.3 * x + noise, groups=subject).pvalue < 1e-3


def test_a_few_long_series_need_both():
    subject = np.repeat(["a", "b", "c"], 200)
    x, noise = normal(2, 600).cumsum(1)
    assert independence_test("auto", x, x + noise, groups=subject, serial=True).pvalue < 1e-6
    assert independence_test("auto", x, noise, groups=subject, serial=True).pvalue > 0.05
    with pytest.raises(InputError, match="not both"):
        independence_test("hsic", x, noise, groups=subject, serial=True)


def test_a_method_that_trains_on_some_rows_refuses_dependent_ones():
    with pytest.raises(InputError, match="trains on some of the rows"):
        independence_test("nwj", *normal(2, 100), serial=True, steps=1)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(1, 3))
def test_whole_groups_swap_and_no_row_leaves_its_level(seed, levels):
    random = np.random.default_rng(seed)
    groups = random.integers(14, size=150)
    z = random.integers(levels, size=150)
    data = check_samples(groups + 0.5, np.arange(150), z, groups, discrete={"x": False, "y": False})
    kept, draw = shuffler(data, Layout(data.groups), Random(seed))
    order = draw()
    group = kept.x.continuous[:, 0]
    assert sorted(order.tolist()) == list(range(len(kept)))
    assert torch.equal(kept.z.codes()[order], kept.z.codes())
    assert len(torch.stack([group, group[order]], 1).unique(dim=0)) == len(group.unique())


def test_groups_that_cannot_swap_are_refused_and_not_called_independent():
    subject = np.arange(120) // 10
    z = np.char.add("visit ", (subject + np.arange(120) % 2).astype(str))
    with pytest.raises(InputError, match="12 groups have no match"):
        independence_test("hsic", *normal(2, 120), z, groups=subject)


def test_dropped_rows_take_their_groups_along():
    draw = SCENARIOS["subjects"].sample(0, dependent=True)
    x = draw.x.copy()
    x[:45] = np.nan
    whole = independence_test("auto", x[45:], draw.y[45:], groups=draw.groups[45:])
    assert independence_test("auto", x, draw.y, groups=draw.groups, dropna=True).pvalue == whole.pvalue


@pytest.mark.parametrize("keys", [[], ["x"], ["y"], ["label"], ["label", "y"], ["rating", "x"]])
def test_a_file_that_is_merely_sorted_gets_no_warning(keys):
    x, noise = normal(2, 600)
    frame = pd.DataFrame({"x": x, "y": x + noise / 3, "label": np.array(list("cab"))[np.digitize(x, [-1, 0.5])]})
    frame["rating"] = frame["y"].round()
    frame = frame.sort_values(keys, ascending=False) if keys else frame
    first, second = {"label": ("label", "y"), "rating": ("rating", "x")}.get(next(iter(keys), ""), ("x", "y"))
    assert not is_warned(frame[first], frame[second])


def test_resemblance_on_one_side_or_through_z_gets_no_warning():
    walk, first, second = normal(3, 600)
    site = np.arange(600) // 20
    means = 2 * normal(30)[site]
    assert not is_warned(walk.cumsum(), first)
    assert not is_warned(means + first, means + second, np.char.add("site ", site.astype(str)))
    assert is_warned(means + first, means + second)


def test_stopping_early_changes_no_decision():
    x, noise = normal(2, 100)
    for effect in (0.0, 0.1, 0.2, 0.5):
        whole = independence_test("cca", x, effect * x + noise, permutations=199)
        short = independence_test("cca", x, effect * x + noise, permutations=199, stop_above=0.05)
        assert short == whole if whole.pvalue <= 0.05 else short.pvalue > 0.05
    assert independence_test("cca", x, noise, stop_above=0.05).permutations < 500
