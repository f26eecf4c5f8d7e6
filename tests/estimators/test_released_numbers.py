"""Seeded estimates and tests are those of release 0.1.0, which wrote tests/fixtures/estimates-1.json.

Each entry names its own method, data and options. Never write the fixture again: a corrected result gets a test of its
own, and its entry goes.
"""

import json
import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import depbench
from depbench.estimators import registry

RELEASED = json.loads((Path(__file__).parents[1] / "fixtures" / "estimates-1.json").read_text(encoding="utf-8"))

# Another CPU rounds otherwise. A fit that stops on a threshold passes that on, and training in float32 magnifies it.
TOLERANCES = {
    "reuse": {"rel": 1e-6, "abs": 1e-9},
    "refit": {"rel": 1e-3, "abs": 1e-5},
    "slow-refit": {"rel": 1e-3, "abs": 1e-5},
    "train-once": {"rel": 2e-2, "abs": 5e-3},
}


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


def outcome(method, data, options, task=None, permutations=None):
    if permutations:
        test = depbench.independence_test(method, *data_sets()[data], permutations=permutations, seed=3, **options)
        return {"value": test.statistic, "pvalue": test.pvalue}
    sides = data_sets()[data] if task is None else [depbench.task(data, **task)]
    result = depbench.estimate(method, *sides, seed=3, **options)
    return {
        "value": result.value,
        "interval": result.interval and list(result.interval),
        "reliable": result.reliable,
        "warnings": [re.sub(r"-?\d[\d.e-]*", "#", warning) for warning in result.warnings],
    }


@pytest.mark.parametrize("entry", RELEASED, ids=lambda entry: "-".join(map(str, entry["call"].values())))
def test_a_seeded_result_is_that_of_the_release(entry):
    tolerance = TOLERANCES[registry.traits(entry["call"]["method"]).cost.permutation]
    found = outcome(**entry["call"])
    for name, expected in entry["result"].items():
        is_number = name in ("value", "interval") and expected is not None
        assert found[name] == (pytest.approx(expected, **tolerance) if is_number else expected), name
