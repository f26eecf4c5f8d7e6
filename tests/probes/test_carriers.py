"""Where an audit says that a leak lies, in its result, its text and its page."""

import json

import numpy as np
import pandas as pd
import pytest

import depbench
from depbench.measurement.pages import write_audit


@pytest.fixture
def frame(r):
    return pd.DataFrame(r.normal(size=(500, 6)), columns=["a", "b", "c", "d", "e", "<f>"]).assign(a=0.0)


def test_the_leaking_columns_are_named_past_a_constant_and_a_text_column(r, frame, tmp_path):
    s = r.random(500) < 0.5
    frame["<f>"] *= 1 + 6 * s
    frame["b"] = np.where(s ^ (r.random(500) < 0.03), "x", r.choice(["y", "z"], 500))
    found = depbench.audit(frame, s)
    assert [carrier.columns for carrier in found.carriers] == [("b",), ("<f>",)]
    assert found.carriers[0].advantage == pytest.approx(0.47, abs=0.04)
    assert "'<f>'" in str(found) and all(name in str(found) for name in found.probes)
    assert json.loads(json.dumps(found.to_dict()))["carriers"][1]["columns"] == ["<f>"]
    page = write_audit(found, tmp_path).read_text()
    assert "&lt;f&gt;" in page and "<f>" not in page


def test_a_thin_direction_comes_with_weights_that_show_the_leak(r, frame):
    s = r.random(500) < 0.5
    frame["d"] = 1000 * frame["c"] + r.normal(size=500) + 5 * s
    best = depbench.audit(frame.to_numpy(), s).carriers[0]
    assert set(best.columns) == {2, 3} and best.variance < 1e-4
    assert best.weights[2] / best.weights[3] == pytest.approx(-1000, rel=1e-3)
    along = sum(weight * frame.iloc[:, place] for place, weight in best.weights.items())
    assert abs(np.corrcoef(along, s)[0, 1]) > 0.85


def test_a_column_that_only_restates_z_is_no_carrier(r, frame):
    z = r.random(500) < 0.5
    s = z ^ (r.random(500) < 0.25)
    frame["b"] += 5 * z
    frame["e"] += 3 * s
    assert [carrier.columns for carrier in depbench.audit(frame, s, z).carriers] == [("e",)]
