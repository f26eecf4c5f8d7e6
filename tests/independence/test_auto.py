"""The auto test as a user calls it."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from depbench import InputError, independence_test
from depbench.core.inputs import check_samples
from depbench.core.randomness import Random
from depbench.estimators.conditioning.conditioner import Conditioner
from depbench.tasks.scenarios import SCENARIOS


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def auto(*sides, **settings):
    return independence_test("auto", *sides, **settings)


def on(draw):
    return auto(draw.x, draw.y, draw.z, groups=draw.groups, serial=draw.serial)


@pytest.mark.parametrize(("name", "draws"), [("linear", 60), ("many-sites", 20), ("curve-1", 20), ("index-5", 4)])
def test_it_keeps_its_level(name, draws):
    results = [on(SCENARIOS[name].sample(seed, dependent=False)) for seed in range(draws)]
    assert sum(result.pvalue <= 0.05 for result in results) <= 1 + draws // 10
    assert sum(not result.reliable for result in results) <= draws // 10


CLEAR_EFFECTS = {
    "parabola": 0.4,
    "funnel": 0.3,
    "shared-scale": 0.6,
    "vectors": 0.25,
    "wave": 0.8,
    "board": 1.0,
    "wide-mean": 0.4,
    "wide-spread": 0.8,
    "many-sites": 0.4,
    "spread-1": 0.6,
    "flags-2": 2.5,
    "mixture-3": 0.6,
    "index-5": 0.4,
    "series-98": 0.4,
    "treatment": 3.0,
}


@pytest.mark.parametrize(("name", "effect"), CLEAR_EFFECTS.items())
def test_it_finds_each_kind_of_dependence(name, effect):
    scenario = SCENARIOS[name]
    assert on(scenario.draw(np.random.default_rng(0), scenario.rows, effect)).pvalue < 1e-3


def test_pvalues_go_far_below_what_a_correction_needs():
    z, first, second = normal(3, 1000)
    result = auto(z + first, np.sin(z) + first + second, z)
    assert 0 < result.pvalue < 1e-30
    assert result.permutations == 0


@pytest.mark.parametrize("rho", [0.3, 0.8])
def test_the_statistic_is_the_correlation_of_a_gaussian_pair(rho):
    x, noise, z = normal(3, 5000)
    y = rho * x + np.sqrt(1 - rho**2) * noise
    assert auto(x, y).statistic == pytest.approx(rho, abs=0.05)
    assert auto(z + x, z + y, z).statistic == pytest.approx(rho, abs=0.08)


def test_it_finds_dependence_that_only_z_reveals():
    x, y, noise = normal(3, 400)
    assert auto(x, y).pvalue > 0.05
    assert auto(x, y, x + y + 0.5 * noise).pvalue < 1e-6


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_without_z_only_the_ranks_count_and_the_sides_are_alike(seed):
    x, noise = normal(2, 100, seed=seed)
    y = 0.3 * x + noise
    order = np.random.default_rng(seed).permutation(100)
    assert auto(-np.exp(y[order]), 1e9 * x[order] ** 3).pvalue == pytest.approx(auto(x, y).pvalue, rel=1e-3)


def test_units_of_z_and_of_the_sides_change_nothing():
    z, first, second = normal(3, 300)
    x = np.sin(z) + first
    y = z**2 + second + 0.2 * first
    assert auto(1e-9 * x, 1e9 * y + 5, 1e6 * z - 3).pvalue == pytest.approx(auto(x, y, z).pvalue, rel=1e-2)


def test_an_absurd_value_neither_hides_dependence_nor_makes_it():
    z, first, second = normal(3, 400)
    x = z + first
    spoiled = np.arange(400) == 0
    assert auto(np.where(spoiled, 1e200, x), x + second, z).pvalue < 1e-6
    assert auto(x, z + second, np.where(spoiled, 1e200, z)).pvalue > 0.01


def test_many_rows_have_z_taken_out_as_a_few_do():
    z, first, second = normal(3, 9000)
    z = pd.DataFrame({"number": z, "label": np.array(["a", "b"])[np.arange(9000) % 2]})
    mean = np.sin(3 * z["number"]) * np.where(z["label"] == "a", 1, -2)
    assert auto(mean + 0.2 * first, mean + 0.2 * second, z).pvalue > 0.01
    assert auto(mean + 0.2 * first, mean + 0.2 * second + 0.02 * first, z).pvalue < 1e-6


@pytest.mark.parametrize(
    ("effect", "deviations"),
    [
        (lambda z: np.floor(z[:, 0]), 1.5),  # Steps this low are often taken for a wave.
        (lambda z: 2 * (z[:, 0] > 0.5) * (z[:, 1] > -0.3) + z[:, 2], 0.6),
        (lambda z: z.prod(1) + np.sin(z.sum(1)), 0.6),
        (lambda z: np.sin(z[:, 0] * z[:, 1]), 1.5),  # It turns too fast in the tails to be followed there.
    ],
    ids=["stairs", "corner", "product-and-ridge", "curve-of-a-product"],
)
def test_the_projections_leave_little_of_a_shared_effect_in_a_score(effect, deviations):
    biases = []
    for seed in range(3):
        z, *noises = np.split(normal(500, 5, seed=seed), [3, 4], axis=1)
        mean = torch.tensor(effect(z))[None, :, None]
        sides = [mean[:, :, 0] + 0.4 * torch.tensor(noise.T) for noise in noises]
        first, second = (Conditioner.fit(check_samples(z, z, z).z, [side], Random(0)).projection for side in sides)
        bias = float(((mean - first.fitted(mean)) * (mean - second.fitted(mean))).sum()) / 0.4**2 / np.sqrt(500)
        biases.append(bias / np.hypot(1, first.margin(second)))
    assert np.mean(biases) < deviations


def test_ratings_with_many_combinations_are_still_taken_out_exactly():
    z = np.random.default_rng(0).integers(6, size=(500, 3))
    x, y = 3 * normal(6, 6, 6)[tuple(z.T)] + normal(2, 500, seed=1)
    result = auto(x, y, z)
    assert result.pvalue > 0.05
    assert result.reliable


def test_a_seed_fixes_the_result_and_nothing_else_is_touched():
    x, y, z = torch.tensor(normal(3, 150, 2))
    before = x.clone()
    state = torch.get_rng_state()
    assert auto(x, y, z, seed=3) == auto(x, y, z, seed=3)
    assert torch.equal(x, before)
    assert torch.equal(torch.get_rng_state(), state)


def test_nothing_is_found_where_nothing_varies():
    x = normal(60)
    labels = np.array(list("abc"))[np.arange(60) % 3]
    assert auto(np.ones(60), x).pvalue == 1
    assert auto(labels, x, labels).pvalue == pytest.approx(1)
    assert auto(x, x, groups=np.zeros(60)).pvalue > 0.05


def test_bad_input_is_named():
    x, y = normal(2, 40)
    with pytest.raises(InputError, match="at least 8 rows"):
        auto(x[:5], y[:5])
    with pytest.raises(InputError, match="serial"):
        auto(x, y, serial="yes")
    with pytest.raises(InputError, match="groups"):
        auto(x, y, groups=np.arange(7))


@pytest.mark.parametrize("curve", [np.sin, np.abs])
def test_it_finds_a_curve_of_a_number_that_z_predicts_well(curve):
    z, first, second = normal(3, 400)
    x = 2 * z + first
    assert auto(x, curve(x) + second, z).pvalue < 1e-3
    assert auto(x, curve(2 * z) + second, z).pvalue > 0.01


def test_a_wide_z_costs_little_more_than_its_slopes():
    z = normal(300, 40) + normal(300, 1, seed=1)
    first, second = normal(2, 300, seed=2)
    mean = z @ normal(40, seed=3) / 6
    results = [auto(mean + first, mean + second + effect * first, z) for effect in (0, 0.3)]
    assert results[0].pvalue > 0.05
    assert results[1].pvalue < 1e-3
    # Fisher's z, which is exact here, finds this correlation four times in five.
    assert results[0].details["detectable"] < 1.2 * np.tanh(2.8 / np.sqrt(300 - 43))


def test_the_detectable_correlation_is_found_four_times_in_five():
    detectable = auto(*normal(2, 80)).details["detectable"]
    pairs = (normal(2, 80, seed=seed) for seed in range(100))
    found = [auto(x, detectable * x + np.sqrt(1 - detectable**2) * noise).pvalue < 0.05 for x, noise in pairs]
    assert np.mean(found) == pytest.approx(0.8, abs=0.1)


def test_only_a_large_pvalue_from_a_weak_test_is_doubted():
    x, y = normal(2, 1000)

    def codes(*sides, **settings):
        return [doubt.code for doubt in auto(*sides, **settings).doubts]

    assert codes(x > 2.7, y) == ["little-power"]
    assert codes(x > 1.5, y) == []
    assert codes(x[:20], x[:20] + y[:20] / 5) == []


def test_a_variable_that_a_discrete_z_fixes_is_doubted():
    number, y = normal(2, 200)
    z = pd.DataFrame({"level": np.arange(200) % 6, "number": number}).sample(frac=1, random_state=0)
    assert "fixed-by-z" in [doubt.code for doubt in auto((z["level"] % 2).to_numpy(), y, z).doubts]
