"""Each estimator answers for itself: a cross-check may mark its result unreliable, and nothing more."""

import numpy as np
import pytest

import depbench
from depbench import estimate, task

QUICK = {"chi2-mc": {"samples": 64}, "chi2-quad": {"nodes": 48}, "echo": {}, "infonce": {"steps": 3}}


def codes(result):
    return [doubt.code for doubt in result.doubts]


def checked_and_alone(name, *variables):
    """With and without the second opinion, which may change neither the value, the interval nor the model."""
    checked = estimate(name, *variables, **QUICK[name])
    alone = estimate(name, *variables, second_opinion=False, **QUICK[name])
    assert (checked.value, checked.interval) == (alone.value, alone.interval)
    assert checked.details.get("model") == alone.details.get("model")
    return checked, alone


def test_chi2_keeps_its_own_value_on_a_parity_that_it_cannot_see(r):
    x = r.normal(size=(1000, 12))
    y = (x[:, 2] * x[:, 7] > 0) ^ (r.random(1000) < 0.1)
    checked, alone = checked_and_alone("chi2-mc", x, y)
    assert checked.value < 0.05
    assert (codes(checked), codes(alone)) == (["missed-dependence"], [])
    assert "auto" in checked.warnings[0]
    assert checked.details["second_opinion"] == pytest.approx(0.8**2, rel=0.25)
    assert "second_opinion" not in alone.details


def test_chi2_is_told_of_blocks_side_by_side():
    block = task("sinusoid", frequency=3)
    blocks = depbench.side_by_side(block, block)
    result = estimate("chi2-mc", *blocks.sample(1200), samples=2048)
    assert codes(result) == ["missed-dependence"]
    assert result.details["second_opinion"] == pytest.approx(blocks.truth("chi2"), rel=0.3)


@pytest.mark.parametrize("name", ["echo", "infonce"])
def test_what_a_smooth_model_misses_of_eight_stripes_is_told(name, r):
    x = r.random((600, 2))
    checked, _ = checked_and_alone(name, x, np.floor(16 * x[:, 0]) % 2)
    assert checked.value < 0.5 < checked.details["second_opinion"] < np.log(2) + 0.05
    assert codes(checked) == ["missed-dependence"]


@pytest.mark.parametrize("name", QUICK)
def test_a_rank_histogram_shows_fine_waves_but_does_not_answer(name):
    waves = task("sinusoid", frequency=5)
    checked, _ = checked_and_alone(name, *waves.sample(4000))
    assert checked.value < 0.5 * waves.truth(checked.measure)
    assert "smoothed-away" in codes(checked)


@pytest.mark.parametrize("name", ["chi2-mc", "echo", "infonce"])
def test_an_opinion_that_agrees_raises_no_doubt(name):
    checked, alone = checked_and_alone(name, *task("gaussian", rho=0.6).sample(1200), np.arange(1200) % 2)
    assert checked.doubts == alone.doubts


@pytest.mark.parametrize("rho", [0.0, 0.6, 0.95])
def test_sparse_bins_raise_no_false_alarm(rho):
    assert all(estimate("echo", *task("gaussian", rho=rho).sample(300, seed)).reliable for seed in range(10))
