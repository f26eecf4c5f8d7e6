"""The rule for every estimator: a right number, a number marked unreliable, or an InputError."""

import dataclasses
import math
import pickle
import random
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch

import depbench
from depbench.estimators import registry

# The neural estimators differ only in their bounds, which test_rivals.py covers. These two have a critic each.
NEURAL = ["mine", "club"]
ALL = [name for name in registry.paths("number") if name not in ("nwj", "infonce", "smile")]
INFORMATION = [name for name in ALL if registry.traits(name).is_information]
CONSISTENT = [name for name in INFORMATION if name not in ("cca", "club")]
VECTOR = ["chi2-mc", "echo", "hsic", "ksg", "dcor", "mine"]
IN_NATS = [name for name in ALL if registry.traits(name).measure == "mi"]


# chi2-quad learns the models of chi2-mc. It is left out where only those are at stake.
DISTINCT = [name for name in ALL if name != "chi2-quad"]
FEW_DRAWS = {"chi2-mc": {"samples": 512}, "chi2-quad": {"samples": 512, "nodes": 48}}
CONSULTING = ["cca", "chi2-kde", "chi2-mc", "chi2-quad", "echo", "ksg", *NEURAL]


def estimate(name, *data, steps=5, consult=False, **options):
    """The second opinion is made of auto's models, which meet every case here. So it is asked only in a few."""
    if name in NEURAL:
        options["steps"] = steps
    if name in CONSULTING:
        options["second_opinion"] = consult
    return depbench.estimate(name, *data, **options, **FEW_DRAWS.get(name, {}))


def codes(result):
    return {doubt.code for doubt in result.doubts}


@pytest.fixture(scope="module")
def pair():
    return depbench.task("gaussian", rho=0.6).sample(400, seed=0)


@pytest.mark.parametrize("name", ALL)
def test_a_constant_side_is_zero_with_a_warning(name, r):
    result = estimate(name, np.full((32, 2), 7.0), r.normal(size=32))
    assert result.value == 0 and result.reliable and result.warnings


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
    is_told = "leverage" in codes(result)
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
    assert math.isfinite(result.value) and not result.reliable and codes(result) & {"saturated", "collinear"}


@pytest.mark.parametrize("name", ["chi2-mc", "chi2-kde"])
def test_shared_heavy_tails_are_marked_but_heavy_margins_are_not(name, r):
    student = r.normal(size=(2, 2000)) / np.sqrt(r.chisquare(2, size=2000))
    assert "heavy-tails" in codes(estimate(name, *student))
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


@pytest.mark.parametrize("name", ["auto", "cca", *VECTOR])
def test_duplicate_dependent_and_nearly_dead_columns_do_no_harm(name, r):
    x, other, noise = r.normal(size=(3, 400))
    rare = np.eye(400)[:, :3] * r.random(3)
    singular = np.c_[x, other, x, -2 * x, x + other, rare, rare]
    result = estimate(name, singular, x + noise)
    assert result.value > 0.25 * estimate(name, np.c_[x, other], x + noise).value or not result.reliable
    assert math.isfinite(result.value)


@contextmanager
def unusual_settings():
    torch.set_default_dtype(torch.float64)
    try:
        with sklearn.config_context(transform_output="pandas"), np.errstate(all="raise"), torch.inference_mode():
            yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("name", ["auto", *VECTOR])
def test_the_callers_global_settings_change_nothing(name, r):
    x = r.exponential(size=(260, 2))
    variables = (x, x[:, 0] + r.normal(size=260))
    expected = estimate(name, *variables).value
    with unusual_settings():
        assert estimate(name, *variables).value == pytest.approx(expected, rel=1e-3)
        assert sklearn.get_config()["transform_output"] == "pandas"


@pytest.mark.parametrize("name", ["chi2-mc", "echo", "cca"])
def test_pixels_with_few_values_each_do_not_become_thousands_of_indicators(name, r):
    x, noise = r.normal(size=(2, 600))
    pixels = r.integers(1, 256, size=(2, 600, 40)) * (r.random((2, 600, 40)) < 0.02)
    result = estimate(name, np.c_[x, pixels[0]], np.c_[x + 0.1 * noise, pixels[1]], consult=True)
    assert math.isfinite(result.value) and result.interval[1] > 0.5
