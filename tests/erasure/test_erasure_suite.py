"""The erasure suite: that its probes, baselines and choice of weight do their jobs, and its report."""

import pytest
import torch

import depbench
from depbench.core.errors import UnsupportedError
from depbench.core.randomness import Random
from depbench.harness.cells import Cell
from depbench.suites.erasure.plan import quick_cells
from depbench.suites.erasure.problems import FULL, LINEAR, QUICK, advantages
from depbench.suites.erasure.runners import Trial, chosen, erase
from depbench.suites.registry import plan
from depbench.suites.selection import Request
from depbench.tasks.erasure import Rows, erasure_task


def metrics(task, method, setting="edit", weights=(0.0,), steps=200, probe_rows=3000):
    params = {"setting": setting, "allowance": 1.3, "weights": list(weights), "steps": steps, "options": {}}
    return erase(
        Cell("erasure", task, method, params | {"train_rows": 20_000, "probe_rows": probe_rows}, 0, "")
    ).metrics


def test_the_probes_reach_the_bayes_rule_and_find_nothing_in_noise():
    rows = erasure_task("correlation").draw(3000, Random(0), balanced=True)
    best = float((((rows.x[:, 0::2] * rows.x[:, 1::2]).sum(1) < 0) == rows.s).double().mean()) - 0.5
    found = advantages(rows.x, rows, FULL, 0)
    assert max(found.values()) == pytest.approx(best, abs=0.015)
    assert found["linear"] < 0.06
    assert max(advantages(rows.x.roll(1, 0), rows, QUICK, 0).values()) < 0.04


def test_a_continuous_s_is_predicted_by_halves_and_by_quarters():
    s = Random(0).normal(2000).float()
    assert advantages(s.sign()[:, None], Rows(s, s), LINEAR, 0)["linear"] == pytest.approx(0.5, abs=0.03)
    assert advantages(s.abs()[:, None], Rows(s, s), LINEAR, 0)["linear"] == pytest.approx(0.25, abs=0.04)


def test_the_weight_is_the_least_leaky_that_is_allowed():
    trials = [Trial(0, {}, 0.5, 0.2), Trial(1, {}, 1.1, 0.05), Trial(2, {}, 2.0, 0.0)]
    assert [chosen(trials, allowance).model for allowance in (0.1, 1.15, 3)] == [0, 1, 2]


def test_leace_stops_a_linear_probe_and_its_quadratic_form_reaches_the_optimum():
    pytest.importorskip("concept_erasure")
    linear = metrics("moments", "leace")
    assert linear["linear_advantage"] < 0.06 < 0.2 < linear["advantage"]
    quadratic = metrics("moments", "qleace")
    assert quadratic["error_ratio"] == pytest.approx(1, abs=0.06)
    assert quadratic["advantage"] < 0.05
    assert metrics("given-label", "qleace", probe_rows=2000)["advantage"] < 0.06
    with pytest.raises(UnsupportedError, match="continuous"):
        metrics("continuous", "qleace")


@pytest.mark.parametrize(("method", "weight"), [("auto", 32.0), ("adversary", 8.0)])
def test_a_loss_removes_most_of_s_near_the_optimum(method, weight):
    found = metrics("moments", method, weights=[weight], steps=300)
    assert found["advantage"] < 0.12  # From 0.38.
    assert 0.5 < found["error_ratio"] < 1.3


def test_a_plain_classifier_lies_on_the_frontier_at_its_unfair_end():
    found = metrics("parity", "none", "classify", probe_rows=2000)
    assert abs(found["regret"]) < 0.01
    assert found["gap"] > 0.2
    assert found["error_ratio"] < 0.9


@pytest.mark.parametrize("task", ["generated", "small-digits"])
def test_codes_of_a_plain_network_hold_the_label_and_s(task):
    found = metrics(task, "none", steps=30)
    assert found["label_accuracy"] > 0.3
    assert found["advantage"] > 0.15


def test_every_loss_in_a_scenario_has_the_same_search():
    cells = plan(Request("erasure", "cpu")).cells
    searches = {}
    for cell in cells:
        if cell.params["weights"] != [0]:
            search = {name: value for name, value in cell.params.items() if name != "options"}
            assert searches.setdefault((cell.task, cell.params["setting"]), search) == search
    assert {cell.method for cell in cells} >= {*depbench.estimators.registry.PENALTIES, "leace"}


@pytest.mark.parametrize(
    ("named", "methods"), [([], {"auto", "hsic", "cca", "none"}), (["dcor"], {"dcor", "none"}), (["ksg"], set())]
)
def test_the_quick_cells_are_of_the_named_penalties(named, methods):
    assert {cell.method for cell in quick_cells(Request("quick", "cpu", estimators=named))} == methods


OWN = """
def covariance(code, s):
    s = s.reshape(len(s), -1).to(code.dtype)
    return ((code - code.mean(0)).T @ (s - s.mean(0)) / len(s)).square().sum()
"""


def test_a_users_penalty_runs_and_is_reported(tmp_path, monkeypatch):
    (tmp_path / "own_loss.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    request = Request("erasure", "smoke", estimators=["own_loss:covariance"], tasks=["moments"])
    outcomes = {cell.method: erase(cell) for cell in plan(request).cells if cell.params["setting"] == "code"}
    assert outcomes.keys() == {"own_loss:covariance", "none"}
    assert outcomes["own_loss:covariance"].arrays["weight"] == [8.0, 128.0]
    assert torch.tensor(list(outcomes["own_loss:covariance"].metrics.values())).isfinite().all()
