"""The ``tests`` suite: its scenarios, baselines, graphs and light tunnel."""

import sys
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import depbench
from depbench.core.errors import UnsupportedError
from depbench.estimators.testing.direct import DirectTest
from depbench.estimators.traits import Traits
from depbench.harness.workers import execute
from depbench.suites.registry import plan
from depbench.suites.selection import Request
from depbench.suites.tests import tunnel
from depbench.suites.tests.baselines import BASELINES, conditional_information, rank_distances
from depbench.suites.tests.discovery import GRAPHS, compare, run_pc
from depbench.suites.tests.held_out import held_out_names
from depbench.suites.tests.runners import ALL_SCENARIOS, scenario_rates
from depbench.tasks.scenarios import SCENARIOS, Draw


def cells(*estimators, preset="smoke", tasks=()):
    return plan(Request("tests", preset, estimators=estimators, tasks=tasks)).cells


def pvalue(name, *variables):
    try:
        return BASELINES[name].test(Draw(*variables), 0)
    except UnsupportedError as error:
        if "not installed" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.mark.parametrize("name", ["fisher-z", "gcm", "cmi-knn", "kci", "rcit"])
def test_a_baseline_takes_out_a_plain_z_and_finds_what_is_left(name):
    z, first, second = np.random.default_rng(0).normal(size=(3, 150))
    assert pvalue(name, z + first, z + second) < 0.01
    assert pvalue(name, z + first, z + second, z) > 0.05
    assert pvalue(name, z + first, z + first + second, z) < 0.01


@pytest.mark.parametrize("name", ["fisher-z", "gcm", "cmi-knn"])
def test_a_baseline_takes_categories_and_constants(name, r):
    site, kind = r.integers(3, size=(2, 200))
    z = pd.DataFrame({"site": site.astype(str), "constant": 1.0})
    labels = np.where(r.uniform(size=200) < 0.5, site, kind).astype(str)
    y = 2.0 * (site == 1) + r.normal(size=200)
    assert pvalue(name, labels, y, z) > 0.05
    assert pvalue(name, labels, y + 2 * (labels == "2"), z) < 0.01


def test_the_trees_follow_a_curve_that_fools_fishers_z(r):
    z, first, second = r.normal(size=(3, 300))
    table = np.abs(z) + 0.5 * first, np.abs(z) + 0.5 * second, z
    assert pvalue("fisher-z", *table) < 1e-6 < 0.05 < pvalue("gcm", *table)


def test_xi_finds_a_wave_and_takes_only_scalars(r):
    x, noise = r.normal(size=(2, 300))
    assert pvalue("xi", x, np.sin(8 * x) + 0.5 * noise) < 1e-6 < 0.05 < pvalue("xi", x, noise)
    with pytest.raises(UnsupportedError, match="scalars"):
        pvalue("xi", x, noise, x)


def test_the_neighbours_statistic_is_tigramites(r):
    cmiknn = pytest.importorskip("tigramite.independence_tests.cmiknn")
    table = r.normal(size=(120, 4)) + r.normal(size=(120, 1))
    x, y, z = (rank_distances(part, r) for part in np.split(table, [1, 2], axis=1))
    expected = cmiknn.CMIknn(knn=12, workers=1).get_dependence_measure(table.T, np.array([0, 1, 2, 2]))
    assert conditional_information(np.maximum(x, z), y, z, 12) == pytest.approx(expected)


def test_a_missing_baseline_is_a_skip_that_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "causallearn.utils.KCI.KCI", None)
    with pytest.raises(UnsupportedError, match="causal-learn is not installed"):
        scenario_rates(cells("kci")[0])


def test_what_is_held_out_is_what_the_seed_drew_and_runs_first():
    held_out = {name for name, each in (ALL_SCENARIOS | GRAPHS).items() if each.held_out}
    assert held_out == held_out_names()
    tasks = list(dict.fromkeys(cell.task for cell in cells(preset="cpu")))
    assert set(tasks[: len(held_out) + 2]) == held_out | set(tunnel.DESCRIPTIONS)


@pytest.mark.parametrize("name", [name for name in ALL_SCENARIOS if name not in SCENARIOS])
def test_a_scenario_repeats_with_its_seed_and_its_effect_moves_only_y(name, real_data):
    scenario = ALL_SCENARIOS[name]
    null, again, dependent = (scenario.sample(3, is_dependent) for is_dependent in (False, False, True))
    assert len(null.x) == len(null.y) == len(null.z) == scenario.rows
    assert (null.y == again.y).all() and (null.y != dependent.y).any()
    assert (null.x == dependent.x).all() and null.z.equals(dependent.z)


def test_a_scenario_without_its_data_is_a_skip_that_names_the_command(monkeypatch, tmp_path):
    monkeypatch.setenv("DEPBENCH_DATA", str(tmp_path))
    monkeypatch.setattr("depbench.suites.tests.covariates.load", depbench.downstream.data.tabular.load.__wrapped__)
    result = execute(cells("auto", preset="cpu", tasks=["adult-wages"])[0])
    assert result["status"] == "skipped" and "depbench data" in result["notes"][0]


def test_the_tunnels_questions_follow_from_its_39_edges():
    networkx = pytest.importorskip("networkx")
    graph = networkx.DiGraph((cause, effect) for effect, causes in tunnel.PARENTS.items() for cause in causes)
    assert (len(graph), len(graph.edges)) == (20, 39)
    for task in tunnel.DESCRIPTIONS:
        assert {question[:2] for question in tunnel.questions(task, True)} == set(graph.edges)
        nulls = tunnel.questions(task, False)
        assert nulls and all(networkx.is_d_separator(graph, x, y, set(z)) for x, y, z in nulls)


def test_a_linear_test_finds_the_colours_in_the_tunnel(real_data):
    pytest.importorskip("causallearn")
    _, edges = cells("fisher-z", preset="cpu", tasks=["light-tunnel"])
    arrays = execute(edges)["arrays"]
    pvalues = dict(zip(arrays["pairs"], arrays["pvalues"], strict=True))
    assert len(pvalues) == 39 and pvalues["red ir_1"] < 1e-10


def test_wrong_edges_and_arrows_are_counted(r):
    pytest.importorskip("causallearn")
    a, b, c, d = r.normal(size=(4, 2000))
    found = run_pc(pd.DataFrame(np.column_stack([a, b, a + b + c, d])), "fisherz", 0.01, 0)
    counts = ["missing", "extra", "wrong_edges", "shd"]
    for edges, expected in (
        ([(0, 2), (1, 2)], [0, 0, 0, 0]),
        ([(0, 2), (2, 1)], [0, 0, 0, 2]),
        ([(0, 2), (3, 2)], [1, 1, 2, 2]),
    ):
        assert [compare(found, edges)[name] for name in counts] == expected


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graphs_table_repeats_with_its_seed(name):
    (table, edges), (again, _) = (GRAPHS[name].sample(1, 200, 8) for _ in range(2))
    assert table.equals(again) and table.notna().all(axis=None) and table.nunique().min() > 1
    assert len(set(map(frozenset, edges))) == 9


@dataclass(frozen=True)
class Residuals(DirectTest):
    """A user's own test."""

    name: ClassVar[str] = "residuals"
    traits: ClassVar[Traits] = Traits("correlation", "Residuals", roles=("test",))

    def test(self, data, layout, random):
        z = np.column_stack([np.ones(len(data)), data.z.columns()])
        pair = np.column_stack([data.x.columns()[:, 0], data.y.columns()[:, 0]])
        correlation, probability = stats.pearsonr(*(pair - z @ np.linalg.lstsq(z, pair, rcond=None)[0]).T)
        return depbench.TestResult(abs(correlation), probability, 0)


def test_a_users_own_test_recovers_a_graph_like_the_same_test_in_causal_learn(monkeypatch, real_data):
    pytest.importorskip("causallearn")
    monkeypatch.setitem(sys.modules, "users_own", sys.modules[__name__])
    own, library = (
        cells(method, preset="cpu", tasks=["graph-additive"])[0] for method in ("users_own:Residuals", "fisher-z")
    )
    first, second = (
        execute(replace(cell, params={**cell.params, "variables": 5}))["metrics"] for cell in (own, library)
    )
    assert first | {"seconds": 0} == second | {"seconds": 0}
    nulls = cells("users_own:Residuals", preset="cpu", tasks=["light-tunnel"])[0]
    assert len(execute(replace(nulls, params={**nulls.params, "draws": 3}))["arrays"]["pvalues"]) == 3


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
    assert {cell.params["dependent"] for cell in own if cell.kind == "test-rates"} == {False, True}
    with pytest.raises(depbench.InputError, match="kci"):
        cells("kcl")


def test_every_test_gets_the_same_draws_of_a_scenario():
    rates = pd.DataFrame(
        {"task": cell.task, **cell.params} for cell in cells(preset="cpu") if cell.kind == "test-rates"
    )
    assert rates.groupby(["task", "dependent", "told"])["draws"].nunique().max() == 1


@pytest.mark.slow
def test_a_run_becomes_a_chapter(tmp_path):
    pytest.importorskip("causallearn")
    folder = depbench.run("tests", preset="smoke", estimators=["auto", "hsic"], out=tmp_path, jobs=1)
    table = depbench.load(folder)
    assert set(table["status"]) == {"ok"}
    assert set(table["kind"]) == {"test-rates", "test-cost", "test-graph"}
    summary = (folder / "summary.md").read_text(encoding="utf-8")
    assert "against hsic" in summary
    assert "Serial rows" in summary
