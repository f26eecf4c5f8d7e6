"""The rule for every estimator: a right number, a number marked unreliable, or an InputError."""

import dataclasses
import math
import pickle
import random

import numpy as np
import pandas as pd
import pytest
import torch

import depbench
from depbench.estimators import registry

# The neural estimators differ only in their bounds, which test_rivals.py covers. These two have a critic each.
NEURAL = ["mine", "club"]
ALL = [name for name in registry.ESTIMATORS if name not in ("nwj", "infonce", "smile")]
INFORMATION = [name for name in ALL if registry.traits(name).is_information]
CONSISTENT = [name for name in INFORMATION if name not in ("cca", "club")]
VECTOR = ["chi2-mc", "echo", "hsic", "ksg", "dcor", "mine"]
IN_NATS = [name for name in ALL if registry.traits(name).measure == "mi"]


# chi2-quad learns the models of chi2-mc. It is left out where only those are at stake.
DISTINCT = [name for name in ALL if name != "chi2-quad"]
FEW_DRAWS = {"chi2-mc": {"samples": 512}, "chi2-quad": {"samples": 512, "nodes": 48}}
CONSULTING = ["chi2-mc", "chi2-quad", "echo", *NEURAL]


def estimate(name, *data, steps=5, consult=False, **options):
    """The second opinion is made of auto's models, which meet every case here. So it is asked only in a few."""
    if name in NEURAL:
        options["steps"] = steps
    if name in CONSULTING:
        options["second_opinion"] = consult
    return depbench.estimate(name, *data, **options, **FEW_DRAWS.get(name, {}))


@pytest.fixture(scope="module")
def pair():
    return depbench.task("gaussian", rho=0.6).sample(400, seed=0)


@pytest.mark.parametrize("name", ALL)
def test_a_constant_side_is_zero_with_a_warning(name, r):
    result = estimate(name, np.full((32, 2), 7.0), r.normal(size=32))
    assert result.value == 0 and "x is constant" in result.warnings[0]


@pytest.mark.parametrize("name", DISTINCT)
def test_units_offsets_dtypes_and_constant_columns_change_nothing(name, pair):
    x, y = pair
    expected = estimate(name, x, y).value
    assert estimate(name, np.c_[x, np.ones(400)], y * 1e-9).value == pytest.approx(expected, rel=1e-6)
    assert estimate(name, (x * 1e9).astype(np.int64) + 2**62, y * 1e9).value == pytest.approx(expected, rel=1e-6)
    shifted = (x + 1e4).astype("f4")
    assert estimate(name, shifted, y).value == pytest.approx(estimate(name, shifted.astype("f8") - 1e4, y).value)
    assert estimate(name, x + 1e4, y, dtype=torch.float32).value == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("name", DISTINCT)
def test_one_absurd_value_does_not_hide_dependence(name, pair):
    x, y = pair
    spoiled = np.where(np.arange(400)[:, None] == 3, 1e300, x)
    result = estimate(name, spoiled, y)
    is_told = "leverage" in [doubt.code for doubt in result.doubts]
    assert is_told or result.value == pytest.approx(estimate(name, x, y).value, rel=0.2)


@pytest.mark.parametrize("name", CONSISTENT)
def test_tied_binary_data(name):
    x = (np.arange(200) < 20) * 1.0
    truth, tolerance = 0.32508 if name in IN_NATS else 1, 0.1 if name in (*NEURAL, "auto") else 0.01
    assert estimate(name, x, x, steps=None).value == pytest.approx(truth, rel=tolerance)


def test_cca_does_not_trust_itself_on_labels(r):
    y = np.arange(400) % 4
    assert not estimate("cca", y, y).reliable and not estimate("cca", y + 0.5 * r.random(400), y).reliable


@pytest.mark.parametrize("name", [name for name in CONSISTENT if name in DISTINCT])
def test_discrete_against_continuous_in_either_order_and_any_labels(name, r):
    y = np.arange(2000) % 4
    x, truth = y + 0.5 * r.random(2000), math.log(4) if name in IN_NATS else 3
    tolerance = 0.15 if name in NEURAL else 0.04  # A smooth critic blurs the edges between the classes.
    assert estimate(name, x, y, steps=60).value == pytest.approx(truth, rel=tolerance)
    assert estimate(name, np.array(list("cadb"))[y], x, steps=60).value == pytest.approx(truth, rel=tolerance)


@pytest.mark.parametrize("name", ["chi2-mc", "chi2-quad", "chi2-kde"])
def test_a_small_minority_is_seen(name, r):
    s = np.arange(2000) < 100
    assert estimate(name, r.random(2000) + s, s).value == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("name", ["chi2-kde", "echo", "hsic", "ksg", "cca", "dcor"])
def test_negative_estimates_are_kept_and_explained(name, r):
    results = [estimate(name, *r.normal(size=(2, 64))) for _ in range(12)]
    negative = [result for result in results if result.value < 0]
    assert negative and all(any("negative" in warning for warning in result.warnings) for result in negative)


@pytest.mark.parametrize("name", DISTINCT)
@pytest.mark.parametrize("distinct", [10, 60])
def test_repeated_rows_are_flagged(name, distinct, r):
    x, y = np.repeat(r.normal(size=(2, distinct)), 5, axis=1)
    result = estimate(name, x, y)
    assert not result.reliable and any("repeats" in warning for warning in result.warnings)


def test_rounding_is_not_mistaken_for_repeats(pair):
    assert estimate("hsic", *(side.round(1) for side in pair)).reliable


@pytest.mark.parametrize("name", VECTOR)
def test_bias_in_high_dimension_is_not_reported_as_dependence(name, r):
    result = estimate(name, *r.normal(size=(2, 32, 64)))
    assert abs(result.value) < 0.002 or not result.reliable


@pytest.mark.parametrize(("name", "truth"), [("chi2-mc", 210.8), ("echo", 2.678), ("cca", 2.678), ("mine", 2.678)])
def test_twelve_pairs(name, truth):
    assert estimate(name, *depbench.task("gaussian", dim=12, rho=0.6).sample(2000)).value == pytest.approx(
        truth, rel=0.3
    )


@pytest.mark.parametrize("name", INFORMATION)
@pytest.mark.parametrize("function", [lambda x: x, lambda x: np.sin(5 * x)])
def test_a_function_is_marked_saturated(name, function, r):
    x = r.normal(size=300)
    result = estimate(name, x, function(x))
    assert math.isfinite(result.value) and not result.reliable and any("saturated" in w for w in result.warnings)


@pytest.mark.parametrize("name", ["chi2-mc", "chi2-kde"])
def test_shared_heavy_tails_are_marked_but_heavy_margins_are_not(name, r):
    student = r.normal(size=(2, 2000)) / np.sqrt(r.chisquare(2, size=2000))
    assert any("heavy tails" in warning for warning in estimate(name, *student).warnings)
    assert estimate(name, *r.standard_cauchy((2, 2000))).reliable


@pytest.mark.parametrize("name", DISTINCT)
def test_z_is_never_ignored(name, r):
    z = r.integers(2, size=1500)
    x, noise = r.normal(size=(2, 1500))
    confounded, hidden = (x + 3 * z, noise + 3 * z), (x, (2 * z - 1) * 0.6 * x + 0.8 * noise)
    within = estimate(name, x, 0.6 * x + 0.8 * noise).value
    share = 0.15 if name in ("ksg", "dcor") else 0.05  # Their noise near 0 falls only as 1/√n.
    assert abs(estimate(name, *confounded, z=z).value) < share * estimate(name, *confounded).value
    assert estimate(name, *hidden, z=np.array(["a", "b"])[z]).value == pytest.approx(within, rel=0.3)


@pytest.mark.parametrize("name", ["chi2-mc", "chi2-kde", "echo", "ksg"])
def test_a_continuous_z(name, r):
    z, x, y = r.normal(size=(3, 1500))
    assert abs(estimate(name, x + z, y + z, z, consult=True).value) < 0.03
    assert abs(estimate(name, x + z, y + z > 0, z).value) < 0.03
    assert abs(estimate(name, 0.3 * x + np.cos(2 * z), 0.3 * y + np.cos(2 * z), z).value) < 0.1
    truth = 0.144 if name in IN_NATS else 1 / 3
    assert estimate(name, x + z, 0.5 * x + 0.866 * y - z, z).value == pytest.approx(truth, rel=0.35)


@pytest.mark.parametrize("name", VECTOR)
def test_text_and_numbers_in_one_frame(name, r):
    group = r.integers(2, size=600)
    frame = pd.DataFrame({"noise": r.normal(size=600), "site": np.array(["u", "v"])[group]})
    assert estimate(name, frame, group + 0.5 * r.normal(size=600), consult=True).interval[0] > 0


@pytest.mark.parametrize("name", ALL)
def test_seeds_repeat_and_nothing_global_is_touched(name, pair):
    x, y = (side.copy() for side in pair)

    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002

    before = states()
    first = estimate(name, x, y, seed=5)
    assert first == estimate(name, x, y, seed=5)
    assert states() == before and np.array_equal(x, pair[0]) and np.array_equal(y, pair[1])
    low, high = first.interval or (first.value - 1e-9, first.value + 1e-9)
    assert low < estimate(name, x[::-1], y[::-1], seed=5).value < high


@pytest.mark.parametrize("name", ALL)
def test_estimators_are_immutable_and_picklable(name):
    method = registry.estimator(name)
    assert pickle.loads(pickle.dumps(method)) == method
    with pytest.raises(dataclasses.FrozenInstanceError):
        method.strata = "uniform"


def test_identifiers_are_refused_before_allocating(r):
    with pytest.raises(depbench.InputError, match="identifier"):
        estimate("chi2-mc", [f"id{row}" for row in range(20_000)], r.normal(size=20_000))
