"""What ``measure`` and ``screen`` say of an open interval, an unchecked or refused estimate, and a weak test."""

import json
import math

import numpy as np
import pandas as pd
import pytest

import depbench


def bare_number(x, y):
    return 0.25


def test_an_interval_without_an_upper_end(r, tmp_path):
    x = r.normal(size=100)
    result = depbench.measure(pd.DataFrame({"a": x, "b": x + 0.01 * r.normal(size=100)}), "a", "b", estimators="auto")
    low, high = result.estimates[0].interval
    assert (high, result.recommended) == (math.inf, None)
    assert f"at least {low:.3g}" in result.summary
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["estimates"][0]["interval"] == [low, None]
    assert f"{low:.3g} or more" in str(result)
    assert f"{low:.3g} or more" in result.write_page(tmp_path).read_text(encoding="utf-8")


def test_a_bare_number_is_shown_as_unchecked(r):
    x = r.normal(size=100)
    result = depbench.measure(pd.DataFrame({"a": x, "b": x > 0}), "a", "b", estimators=f"{__name__}:bare_number")
    assert "unchecked" in str(result)
    assert (result.estimates[0].diagnosed, result.recommended, result.entropy_share) == (False, None, None)


def test_a_refusal_of_width_is_a_skip(r):
    result = depbench.measure(r.normal(size=(80, 2101)), "0:2100", 2100, estimators=["auto", "hsic"], permutations=9)
    assert "principal components" in result.skipped["auto"]
    assert [entry.estimator for entry in result.estimates] == ["hsic"]


@pytest.mark.parametrize(("rows", "events"), [(20, 10), (2000, 5), (2000, 12)])
def test_a_weak_test_rules_nothing_out(r, rows, events):
    frame = pd.DataFrame({"a": r.normal(size=rows), "b": r.permutation(rows) < events})
    result = depbench.measure(frame, "a", "b", estimators="hsic", permutations=9)
    assert result.pvalue > 0.05 and result.ruled_out is None
    assert any("little power" in warning for warning in result.warnings)


def test_little_power_leaves_the_false_discovery_rate_of_a_screen_alone(r):
    frame = pd.DataFrame(r.normal(size=(20, 3)), columns=list("abc")).assign(subject=np.arange(20) // 2)
    with pytest.warns(depbench.DepbenchWarning, match="little power"):
        found = depbench.screen(frame, "a", groups="subject")
    assert found.attrs["doubts"] == []
