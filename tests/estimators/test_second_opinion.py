"""Each estimator answers for itself. A second opinion decides whether it is reliable, and changes no value."""

import math

import numpy as np
import pytest

import depbench
from depbench import estimate, task
from depbench.estimators.auto.estimate import second_opinion

QUICK = {
    "cca": {},
    "chi2-kde": {},
    "chi2-mc": {"samples": 64},
    "chi2-quad": {"nodes": 48},
    "echo": {},
    "infonce": {"steps": 3},
    "ksg": {},
}


def codes(result):
    return [doubt.code for doubt in result.doubts]


def covers(result, truth):
    return result.interval[0] <= truth <= result.interval[1]


def checked_and_alone(name, *variables, **options):
    """With and without the second opinion, which may widen the interval, but change neither value nor model."""
    checked = estimate(name, *variables, **QUICK[name], **options)
    alone = estimate(name, *variables, second_opinion=False, **QUICK[name], **options)
    assert (checked.value, checked.details.get("model")) == (alone.value, alone.details.get("model"))
    assert all(covers(checked, end) for end in alone.interval)
    assert "second_opinion" not in alone.details
    return checked, alone


@pytest.fixture
def no_models(monkeypatch):
    monkeypatch.setattr(second_opinion, "own_estimate", lambda *_: pytest.fail("The models were fitted."))
    monkeypatch.setattr(second_opinion, "_remembered", {})


@pytest.mark.parametrize("name", ["cca", "chi2-mc", "echo", "ksg"])
def test_a_parity_that_it_cannot_see_is_told_and_left_open(name, r):
    x = r.normal(size=(600, 12))
    checked, _ = checked_and_alone(name, x, x[:, 2] * x[:, 7] > 0)
    truth = {"mi": math.log(2), "chi2": 1}[checked.measure]
    assert checked.value < 0.3 * truth
    assert "missed-dependence" in codes(checked)
    assert checked.details["second_opinion"] == pytest.approx(truth, rel=0.25)
    assert checked.interval[1] == pytest.approx(truth, rel=0.01)


def test_chi2_is_told_of_blocks_side_by_side():
    block = task("sinusoid", frequency=3)
    blocks = depbench.side_by_side(block, block)
    result = estimate("chi2-mc", *blocks.sample(1200), samples=2048)
    assert (codes(result), result.interval[1]) == (["missed-dependence"], math.inf)


@pytest.mark.parametrize("name", ["cca", "chi2-mc", "chi2-quad", "echo", "infonce"])
def test_a_rank_histogram_shows_fine_waves_but_does_not_answer(name, no_models):
    waves = task("sinusoid", frequency=5)
    checked, _ = checked_and_alone(name, *waves.sample(4000))
    assert checked.value < 0.5 * waves.truth(checked.measure)
    assert "smoothed-away" in codes(checked)


@pytest.mark.parametrize("name", ["cca", "chi2-mc", "echo", "infonce"])
def test_an_opinion_that_agrees_makes_the_claim(name):
    checked, alone = checked_and_alone(name, *task("gaussian", dim=2, rho=0.5).sample(800))
    assert (checked.reliable, checked.diagnosed, checked.interval) == (True, True, alone.interval)
    assert (alone.reliable, alone.diagnosed) == (True, False)


def test_an_opinion_that_agrees_settles_a_misfit_and_widens_the_interval(r):
    label = r.integers(2, size=1000)
    checked, alone = checked_and_alone("cca", 1.5 * label + r.normal(size=1000), label)
    assert "strong-labels" in codes(alone)
    assert checked.reliable and "strong-labels" in checked.warnings[-1]
    assert np.ptp(checked.interval) > np.ptp(alone.interval) + 0.4 * alone.value


def test_a_value_that_is_too_high_loses_its_lower_end(r):
    z, first, second = r.normal(size=(3, 600))
    checked, alone = checked_and_alone("cca", z**2 + first, z**2 + second, z)
    assert alone.interval[0] > 0.05
    assert "unconfirmed" in codes(checked) and covers(checked, 0)


def test_the_opinion_weighs_the_levels_of_z_as_the_estimate_does(r):
    x, noise = r.normal(size=(2, 1000))
    is_rare = np.arange(1000) < 200
    for strata in ("frequency", "uniform"):
        result = estimate("cca", x, 2 * is_rare * x + noise, is_rare, strata=strata)
        assert result.reliable and result.details["second_opinion"] == pytest.approx(result.value, rel=0.25)


def test_an_infinite_chi2_is_never_reliable():
    x, y = task("hard-copula-1").sample(1000)
    for name in ("chi2-kde", "chi2-mc"):
        result = estimate(name, x, y, **QUICK[name])
        assert not result.reliable and result.interval[1] == math.inf


def test_too_many_columns_to_check_make_no_claim(r, no_models):
    assert codes(estimate("cca", *r.normal(size=(2, 300, 20)))) == ["unconfirmed"]


@pytest.mark.parametrize("name", ["cca", "chi2-kde", "ksg"])
def test_a_fast_method_fits_no_models_on_two_columns(name, no_models):
    assert estimate(name, *task("gaussian", rho=0.4).sample(500)).reliable


def test_a_permutation_test_fits_no_models(r, no_models):
    depbench.independence_test("echo", *r.normal(size=(2, 100, 2)), permutations=3)


def test_an_opinion_is_remembered_only_for_the_same_rows_and_seed():
    x, y = task("gaussian", dim=2, rho=0.5).sample(200)
    calls = [("cca", y, 0), ("echo", y, 0), ("cca", y, 1), ("cca", np.roll(y, 1, 0), 0)]
    first, *others = (estimate(name, x, each, seed=seed).details["second_opinion"] for name, each, seed in calls)
    assert [other == first for other in others] == [True, False, False]


def test_a_doubt_about_the_data_does_not_spare_the_review(r):
    x = r.normal(size=(600, 12))
    y = x[:, 2] * x[:, 7] > 0
    x[~y & (r.random(600) < 0.4), 0] = np.nan
    assert codes(estimate("cca", x, y, dropna=True).without("informative-gaps")) == ["missed-dependence"]


@pytest.mark.parametrize("rho", [0.0, 0.6, 0.95])
def test_sparse_bins_raise_no_false_alarm(rho):
    assert all(estimate("cca", *task("gaussian", rho=rho).sample(300, seed)).reliable for seed in range(10))


@pytest.mark.parametrize("name", ["hard-slab-3", "hard-turning-0.7"])
def test_the_interval_of_ksg_allows_for_its_bias(name):
    result = estimate("ksg", *task(name).sample(2000), second_opinion=False)
    assert result.value < 0.8 * task(name).truth("mi") and covers(result, task(name).truth("mi"))


def test_ksg_does_not_vouch_for_what_it_leaves_of_z(r):
    z, first, second = r.normal(size=(3, 5000))
    result = estimate("ksg", abs(z) + 0.01 * first, abs(z) + 0.01 * second, z)
    assert not result.reliable or covers(result, 0) or abs(result.value) < 0.03


def test_cca_leaves_out_a_level_of_z_that_is_too_small_for_its_columns(r):
    x, noise = r.normal(size=(2, 400, 3))
    result = estimate("cca", x, x + noise, np.arange(400) < 5, second_opinion=False)
    assert result.value == pytest.approx(estimate("cca", x[5:], (x + noise)[5:], second_opinion=False).value)
