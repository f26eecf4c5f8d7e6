"""The adapter inside pgmpy."""

import pandas as pd
import pytest

import depbench
from depbench.integrations import search_doubts
from depbench.integrations.pgmpy import ci_test

pytest.importorskip("pgmpy")
from pgmpy import causal_discovery, estimators
from pgmpy.base import DAG
from pgmpy.metrics import ImpliedCIs

pytestmark = pytest.mark.filterwarnings("ignore::depbench.core.errors.DepbenchWarning", "ignore::FutureWarning")

EDGES = [("effect", "outcome"), ("number", "effect"), ("site", "effect")]


@pytest.fixture
def frame(table):
    return table.astype({"site": "category"})


@pytest.mark.slow
def test_the_older_pc_finds_the_graph_in_worker_processes_whose_doubts_are_summed(frame):
    frame["constant"] = 1.0
    graph = estimators.PC(frame).estimate(ci_test=ci_test(frame), n_jobs=2)
    assert sorted(graph.edges()) == EDGES
    assert search_doubts().loc["constant-column", "tests"] == 4


@pytest.mark.parametrize("settings", [{"n_jobs": 2}, {"variant": "stable", "orient_rule": "pvalue"}])
def test_the_newer_pc_finds_the_graph(frame, settings):
    search = causal_discovery.PC(ci_test=ci_test(frame), **settings).fit(frame)
    assert sorted(search.causal_graph_.edges()) == EDGES


def test_a_graphs_implied_independences_can_be_checked(frame):
    metric = ImpliedCIs(ci_test=ci_test(frame), show_progress=False)
    assert metric.evaluate(frame, DAG(EDGES))["p-value"].min() > 0.01
    wrong = DAG([("number", "effect"), ("site", "effect"), ("number", "outcome")])
    assert metric.evaluate(frame, wrong)["p-value"].min() < 1e-6


def test_a_category_of_numbers_stays_categorical(r):
    codes = r.integers(150, size=300)
    x, y = r.normal(size=(2, 300)) + r.normal(size=150)[codes]
    numbers = pd.DataFrame({"x": x, "y": y, "site": codes})
    assert ci_test(numbers.astype({"site": "category"}))("x", "y", ["site"])
    assert ci_test(numbers, discrete=["site"])("x", "y", ["site"])
    assert ci_test(numbers, discrete=False)("x", "y", ["site"], boolean=False)[1] < 0.01


def test_other_rows_and_a_forgotten_call_are_refused(frame):
    with pytest.raises(depbench.InputError, match="other rows"):
        estimators.PC(frame[:100]).estimate(ci_test=ci_test(frame), variant="stable")
    with pytest.raises(depbench.InputError, match="data frame"):
        ci_test(frame.to_numpy())
