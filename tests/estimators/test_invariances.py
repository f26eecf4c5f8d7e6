"""What must not change an estimate or a penalty: row order, units, offsets, relabelling, dtype, and swapping sides."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import depbench
from depbench.estimators import registry

# One neural method stands for all five, and chi2-mc for chi2-quad, whose learned models are the same. A critic's
# weights are random, so its penalty is invariant only on average.
NEURAL = ("mine", "nwj", "infonce", "smile", "club")
ESTIMATORS = [name for name in registry.paths("number") if name not in (*NEURAL[1:], "chi2-quad")]
PENALTIES = [name for name in registry.paths("penalty") if name not in NEURAL]

SEEDS = st.integers(0, 10**6)
SCALES = st.builds(lambda power, sign: sign * 10.0**power, st.integers(-9, 9), st.sampled_from([1, -1]))


def estimate(name, *data):
    options = {"mine": {"steps": 5}, "chi2-mc": {"samples": 256}}.get(name, {})
    if hasattr(registry.estimator(name), "second_opinion"):  # It changes no value.
        options["second_opinion"] = False
    return depbench.estimate(name, *data, **options)


def draw(seed, rows=240):
    """A score, a second one that depends on it, three groups that do, and a stratum."""
    rng = np.random.default_rng(seed)
    x, noise, other = rng.normal(size=(3, rows))
    return x, 0.6 * x + 0.8 * noise, np.digitize(x + other, [-1, 0.5]), rng.integers(2, size=rows), rng


def agree(first, second):
    """Estimators that split their rows at random agree only to within their own intervals."""
    if first.interval is None:
        return first.value == pytest.approx(second.value)
    return abs(first.value - second.value) <= max(np.ptp(first.interval), np.ptp(second.interval)) / 2


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimate_ignores_units_offsets_and_dtype(name):
    x, y, *_ = draw(1)
    x = x.astype("f2")
    expected = estimate(name, x.astype("f8"), y).value
    assert estimate(name, x, (y - 7000) * 1e-8).value == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimate_ignores_the_names_of_labels(name):
    x, y, group, z, _ = draw(2)
    expected, texts = estimate(name, x, group, z), np.array(["x", "y", "z"])[group]
    assert agree(estimate(name, x, np.array([7, 10**12, -3])[group], 1 - z), expected)
    side = (lambda labels: labels) if name == "chi2-kde" else (lambda labels: pd.DataFrame({"y": y, "g": labels}))
    renamed = estimate(name, x, side(np.array(["c", "a", "b"])[group])).value
    assert renamed == pytest.approx(estimate(name, x, side(texts)).value, rel=1e-12)


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("discrete", [False, True])
def test_an_estimate_ignores_row_order_sign_and_which_side_is_which(name, discrete):
    x, y, group, _, rng = draw(0)
    y, order = group if discrete else y, rng.permutation(len(x))
    expected = estimate(name, x, y)
    for changed in (estimate(name, -x[order], y[order]), estimate(name, y, x)):
        assert changed.value == pytest.approx(expected.value, rel=0.02) if name == "hsic" else agree(changed, expected)


def scored(name, *sides):
    sides = [torch.as_tensor(side) for side in sides]
    penalty = depbench.penalty(name)
    penalty.update(*sides)
    return float(penalty(*sides))


@pytest.mark.parametrize("name", PENALTIES)
@settings(max_examples=10)
@given(SEEDS, SCALES, st.floats(-1e4, 1e4), st.permutations([7, -3, 10**12]), st.booleans())
def test_a_penalty_ignores_order_units_offsets_labels_and_dtype(name, seed, scale, offset, numbers, discrete):
    x, y, group, z, rng = draw(seed)
    s, other = (group, np.array(numbers)[group]) if discrete else (y, (y - offset) / abs(scale))
    expected, order = scored(name, x, s, z), rng.permutation(len(x))
    assert scored(name, ((x + offset) * abs(scale))[order], other[order], 5 - z[order]) == pytest.approx(
        expected, rel=1e-4
    )
    assert scored(name, x.astype("f4"), s if discrete else s.astype("f4"), z == 1) == pytest.approx(expected, rel=2e-3)
    if name != "adversary":  # Its first weights are random, and after one update they are all that it has.
        assert scored(name, x * np.sign(scale), s, z) == pytest.approx(expected, rel=0.1 if name == "auto" else 0.05)


# These two are no estimates of a symmetric measure: they give the code richer features than s.
@pytest.mark.parametrize("name", [name for name in PENALTIES if name not in ("auto", "adversary")])
@settings(max_examples=10)
@given(SEEDS)
def test_a_penalty_is_symmetric(name, seed):
    """Exactly against a discrete side. Between two continuous ones, those that model one given the other are not."""
    x, y, group, *_ = draw(seed)
    assert scored(name, group, x) == pytest.approx(scored(name, x, group), rel=1e-6)
    if name in ("hsic", "chi2-kde", "cca", "dcor"):
        assert scored(name, y, x) == pytest.approx(scored(name, x, y), rel=1e-6)
