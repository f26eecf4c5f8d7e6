"""A fill value that two columns share raises a doubt that names it. Honest ties raise none."""

import numpy as np
import pandas as pd
import pytest

import depbench
from depbench.core.inputs import check_samples

ROWS = 1000


def sensors(r):
    return r.normal(20, 3, (2, ROWS))


def related(r, rho=0.9):
    first, noise = r.normal(size=(2, ROWS))
    return np.array([first, rho * first + np.sqrt(1 - rho**2) * noise])


FILLED = {
    "sensors": (sensors, -999, -999),
    "another value in each": (sensors, 9999, -9999.9),
    "netCDF": (sensors, 9.96921e36, 9.96921e36),
    "a round number": (sensors, 1000, 1000),
    "zero beside it": (sensors, -999, 0),
    "a third class beside it": (lambda r: np.array([r.normal(size=ROWS), r.random(ROWS) < 0.5]), -999, -1),
    "centred": (lambda r: r.normal(size=(2, ROWS)), -99, -99),
    "among positives": (lambda r: r.gamma(2, 50, (2, ROWS)), -1, -1),
    "among counts": (lambda r: r.poisson(3, (2, ROWS)), -1, -1),
    "among ages": (lambda r: r.integers(18, 90, (2, ROWS)), 999, -1),
    "among ratings": (lambda r: r.integers(1, 6, (2, ROWS)), 9, 99),
    "within the range": (lambda r: r.lognormal(10, 1, (2, ROWS)), 9999, 9999),
    "just beyond it": (lambda r: r.uniform(0, 700, (2, ROWS)), 999, 999),
}


@pytest.mark.parametrize("name", FILLED)
@pytest.mark.parametrize("share", [0.01, 0.4])
def test_a_shared_fill_value_is_named(name, share, r):
    draw, in_x, in_y = FILLED[name]
    x, y = draw(r).astype(float)
    assert check_samples(x, y).doubts == ()
    outage = r.permutation(ROWS) < share * ROWS
    x[outage] = in_x
    y[outage] = in_y
    (doubt,) = check_samples(np.c_[r.normal(size=ROWS), x], y).doubts
    assert doubt.code == "fill-value" and f"{in_x:.10g}" in doubt.message and f"{in_y:.10g}" in doubt.message


HONEST = {
    "zero inflation": lambda r: r.normal(500, 20, (2, ROWS)) * (r.random(ROWS) < 0.5),
    "a detection limit": lambda r: related(r).clip(min=-1),
    "top coding": lambda r: (70 + 20 * related(r, 0.99)).round().clip(max=99),
    "saturation": lambda r: (800 + 200 * related(r, 0.999)).clip(max=999),
    "ratings to 9": lambda r: (5 + 3 * related(r, 0.99)).round().clip(1, 9),
    "ratings round 0": lambda r: (2 * related(r, 0.99)).round().clip(-3, 3),
    "no neutral rating": lambda r: np.array([-2, -1, 1, 2])[np.digitize(related(r), [-1, 0, 1])],
    "signs": lambda r: np.sign(related(r).round()),
    "a rounded tail": lambda r: (4 + 2 * related(r)).round().clip(min=-1),
    "a price list": lambda r: np.array([9.99, 19, 49, 99, 199, 499, 999])[r.integers(0, 7, ROWS)] * [[1], [1]],
    "doses": lambda r: 10.0 ** r.integers(0, 4, ROWS) * [[1], [2]],
    "long-tailed counts": lambda r: r.poisson(r.lognormal(0, 1.5, ROWS), (2, ROWS)),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_ties_pass(name, r):
    for _ in range(5):
        data = check_samples(*HONEST[name](r))
        assert data.doubts == () and not any("fill value" in note for note in data.notes)


def test_fill_values_in_other_rows_get_a_note_and_in_z_a_doubt(r):
    x, y = np.where(r.random((2, ROWS)) < 0.1, -999, sensors(r))
    found = depbench.estimate("hsic", x, y)
    assert found.reliable and any("-999" in warning for warning in found.warnings)
    assert [doubt.code for doubt in check_samples(*sensors(r), x).doubts] == ["fill-value"]


def test_failures_of_their_own_do_not_hide_a_shared_outage(r):
    x, y = np.where((r.random((2, ROWS)) < 0.1) | (r.random(ROWS) < 0.04), -999, sensors(r))
    assert len(check_samples(x, y).doubts) == 1
    assert check_samples(x, y, discrete={"x": True}).doubts == ()


def test_a_named_fill_value_is_missing_in_single_precision_too(r):
    frame = pd.DataFrame(np.where(r.random(ROWS) < 0.05, -999.9, sensors(r)).T, columns=["a", "b"], dtype="float32")
    with pytest.warns(depbench.DepbenchWarning, match=r"holds -999\.9 "):
        assert depbench.screen(frame, progress=False).attrs["doubts"] == ["fill-value"]
    found = depbench.screen(frame, missing=-999.9, progress=False)
    assert found["missing"].item() == (frame["a"] < 0).sum() and found.attrs["doubts"] == []
