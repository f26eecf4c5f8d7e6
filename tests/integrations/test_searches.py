"""What the adapters for causal discovery share."""

import copy
import gc
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest

import depbench
from depbench.core.errors import DepbenchWarning
from depbench.integrations import search_doubts
from depbench.integrations.searches import DoubtLog, TableSearch


def codes(result):
    return [doubt.code for doubt in result.doubts]


def test_many_doubts_give_one_warning_and_are_counted_across_copies():
    log = DoubtLog()
    logs = [log, copy.deepcopy(log), pickle.loads(pickle.dumps(log))]
    rare, common = depbench.Doubt("rare", "Seldom."), depbench.Doubt("common", "Often.")
    with pytest.warns(DepbenchWarning) as caught:
        for number in range(300):
            logs[number % 3].add(f"test {number}", [rare] * (number == 7) + [common] * (number % 2))
    assert len(caught) == 1
    assert search_doubts().reset_index().to_numpy().tolist() == [
        ["common", 150, 0.5, "test 1", "Often."],
        ["rare", 1, 1 / 300, "test 7", "Seldom."],
    ]


def test_a_new_search_starts_an_empty_summary_and_the_old_folder_goes():
    folder = DoubtLog().folder
    DoubtLog()
    gc.collect()
    assert search_doubts().empty and not folder.exists()


@pytest.mark.parametrize("kind", ["sum", "copy", "levels"])
def test_a_z_that_fixes_a_variable_neither_hides_an_edge_nor_makes_one(kind, r):
    a, b, noise, apart = r.normal(size=(4, 300))
    if kind == "levels":
        a = r.integers(6, size=300)
    x = {"sum": a + b, "copy": 2 * a + 1, "levels": a % 2}[kind]
    search = TableSearch(pd.DataFrame({"a": a, "b": b, "x": x, "effect": 2 * x + noise, "apart": apart}))
    with pytest.warns(DepbenchWarning, match="fixed-by-z"):
        edge, no_edge = (search.test("x", y, ["a", "b"]) for y in ("effect", "apart"))
    assert edge.pvalue < 1e-6 and no_edge.pvalue > 0.01
    assert "fixed-by-z" in codes(edge)


def test_missing_values_are_refused_or_dropped_test_by_test(r):
    x, noise, z = r.normal(size=(3, 200))
    frame = pd.DataFrame({"x": x, "y": x + noise, "z": z})
    frame.loc[5:, "z"] = np.nan
    with pytest.raises(depbench.InputError, match="dropna=True"):
        TableSearch(frame).test("x", "y", ["z"])
    search = TableSearch(frame, dropna=True, stop_early=False)
    with pytest.warns(DepbenchWarning, match="few-complete-rows"):
        assert search.test("x", "y", ["z"]).pvalue == depbench.independence_test("auto", x, x + noise).pvalue
        assert search.test("x", "z", []).pvalue == 1


def test_a_table_of_a_few_rows_is_refused():
    with pytest.raises(depbench.InputError, match="has 3"):
        TableSearch(pd.DataFrame(np.eye(3)))


def test_an_ordinary_answer_is_that_of_the_single_test(table):
    with warnings.catch_warnings(action="ignore"):
        found = TableSearch(table).test("number", "outcome", ["effect"])
    single = depbench.independence_test("auto", table["number"], table["outcome"], table["effect"])
    assert found.pvalue == pytest.approx(single.pvalue)


@pytest.mark.slow
def test_no_library_is_imported_before_its_adapter():
    script = "import sys, depbench.integrations.sklearn, depbench.integrations.pgmpy\n"
    script += "assert not {'causallearn', 'pgmpy', 'tigramite'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
