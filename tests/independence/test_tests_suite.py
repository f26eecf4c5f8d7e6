"""The ``tests`` suite, its baselines and its chapter."""

import sys

import numpy as np
import pytest

import depbench
from depbench.core.errors import UnsupportedError
from depbench.suites.registry import plan
from depbench.suites.selection import Request
from depbench.suites.tests.runners import BASELINES, scenario_rates
from depbench.tasks.scenarios import Draw


def cells(*estimators, preset="smoke", tasks=()):
    return plan(Request("tests", preset, estimators=estimators, tasks=tasks)).cells


@pytest.mark.parametrize("name", ["kci", "rcit"])
def test_a_baseline_takes_out_a_plain_z_and_finds_what_is_left(name):
    pytest.importorskip(BASELINES[name].module)
    z, first, second = np.random.default_rng(0).normal(size=(3, 150))
    assert BASELINES[name].test(Draw(z + first, z + second), 0) < 0.01
    assert BASELINES[name].test(Draw(z + first, z + second, z), 0) > 0.05
    assert BASELINES[name].test(Draw(z + first, z + first + second, z), 0) < 0.01


def test_a_missing_baseline_is_a_skip_that_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, BASELINES["kci"].module, None)
    with pytest.raises(UnsupportedError, match="causal-learn is not installed"):
        scenario_rates(cells("kci")[0])


def test_methods_see_the_same_tables_and_the_count_is_that_of_the_pvalues(monkeypatch):
    seen = []

    def record(method, x, *sides, **settings):
        seen.append(x.sum())
        return depbench.TestResult(0.0, 0.05 + 0.01 * (len(seen) % 2), 0)

    monkeypatch.setattr("depbench.suites.tests.runners.independence_test", record)
    first, second = (scenario_rates(cells(method, tasks=["linear"])[0]) for method in ("auto", "hsic"))
    assert seen[:4] == seen[4:]
    assert len(set(seen)) == 4
    assert first.arrays["pvalues"] == second.arrays["pvalues"] == [0.05, 0.06, 0.05]
    assert first.metrics["rejected"] == 2


def test_every_preset_has_nulls_and_alternatives_and_a_users_test_meets_every_scenario():
    own = cells("numpy:outer", preset="cpu")
    assert {cell.task for cell in own} == {cell.task for cell in cells("auto", preset="paper")}
    assert {cell.params["dependent"] for cell in own} == {False, True}
    with pytest.raises(depbench.InputError, match="kci"):
        cells("kcl")


@pytest.mark.slow
def test_a_run_becomes_a_chapter(tmp_path):
    folder = depbench.run("tests", preset="smoke", estimators=["auto", "hsic"], out=tmp_path, jobs=1)
    table = depbench.load(folder)
    assert set(table["status"]) == {"ok"}
    assert set(table["kind"]) == {"test-rates", "test-cost"}
    summary = (folder / "summary.md").read_text(encoding="utf-8")
    assert "against hsic" in summary
    assert "Serial rows" in summary
