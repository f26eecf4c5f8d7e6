"""Estimates and tests agree with those of release 0.1.0, which wrote tests/fixtures/estimates-1.json.

Each entry names its own method, data and options. A method that fits nothing must give its released value again. One
that fits a model draws its folds at random, so it must agree within the released interval. Never write the fixture
again.
"""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import depbench
from depbench.estimators import registry

RELEASED = json.loads((Path(__file__).parents[1] / "fixtures" / "estimates-1.json").read_text(encoding="utf-8"))


@cache
def data_sets():
    r = np.random.default_rng(0)
    x, noise, z, other = r.normal(size=(4, 240))
    label = r.integers(3, size=240)
    level = r.integers(2, size=240)
    wide = r.normal(size=(2, 240, 4))
    return {
        "scalars": (x, x + noise),
        "independent": (x, noise),
        "cross": (x, (2 * level - 1) * x + 0.3 * noise),
        "vectors": (wide[0], wide[1] + np.outer(wide[0][:, 1], [1.5, 0, 0, 0])),
        "table": (label, (label + (noise > 0.5)) % 3),
        "label": (label + noise, label),
        "frame": (pd.DataFrame({"x": x, "site": np.array(list("abc"))[label]}), x + (label == 0) + noise),
        "discrete z": (x + level, x * level + noise, level),
        "continuous z": (x + z, np.sin(z) + 0.5 * x + noise, z),
        "label, continuous z": (x + z, x + z + other > 0, z),
        "function": (x, np.sin(2 * x)),
    }


def fits_nothing(entry):
    return registry.traits(entry["call"]["method"]).cost.permutation == "reuse"


def entries(are_tests):
    chosen = [entry for entry in RELEASED if ("permutations" in entry["call"]) == are_tests]
    return [pytest.param(entry, id="-".join(map(str, entry["call"].values()))) for entry in chosen]


@pytest.mark.parametrize("entry", entries(are_tests=False))
def test_an_estimate_agrees_with_the_release(entry):
    call = entry["call"]
    released = entry["result"]
    variables = [depbench.task(call["data"], **call["task"])] if "task" in call else data_sets()[call["data"]]
    method = registry.estimator(call["method"], **call["options"])
    if hasattr(method, "second_opinion"):  # It changes no value, and may settle the method's own doubts.
        method = replace(method, second_opinion=False)
    result = depbench.estimate(method, *variables, seed=3).without("drifting")
    assert (result.interval is None) == (released["interval"] is None)
    if fits_nothing(entry) or result.interval is None:
        assert result.value == pytest.approx(released["value"], rel=1e-3, abs=1e-6)
        assert result.reliable == released["reliable"]
    elif released["reliable"]:
        assert result.value == pytest.approx(released["value"], abs=np.ptp(released["interval"]) / 2)
    else:
        assert not result.reliable


@pytest.mark.parametrize("entry", entries(are_tests=True))
def test_a_test_agrees_with_the_release(entry):
    call = entry["call"]
    released = entry["result"]
    variables = data_sets()[call["data"]]
    options = {"permutations": call["permutations"], "seed": 3, **call["options"]}
    result = depbench.independence_test(call["method"], *variables, **options)
    assert (result.pvalue <= 0.1) == (released["pvalue"] <= 0.1)
    if fits_nothing(entry):
        assert result.statistic == pytest.approx(released["value"], rel=1e-3, abs=1e-6)
