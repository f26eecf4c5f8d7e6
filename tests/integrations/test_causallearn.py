"""The adapter inside causal-learn."""

import numpy as np
import pytest

import depbench
from depbench.core.errors import DepbenchWarning
from depbench.integrations import search_doubts

pytest.importorskip("causallearn")
from causallearn.search.ConstraintBased.FCI import fci
from causallearn.search.ConstraintBased.PC import pc
from causallearn.utils.cit import CIT

from depbench.integrations.causallearn import register

pytestmark = pytest.mark.filterwarnings("ignore::depbench.core.errors.DepbenchWarning")


@pytest.fixture(autouse=True)
def _registered():
    register()


def edges(graph):
    return sorted(map(str, graph.get_graph_edges()))


def test_pc_finds_a_graph_that_fishers_z_misses(table):
    data = table.to_numpy()
    assert edges(pc(data, 0.01, "depbench").G) == ["X1 --> X3", "X2 --> X3", "X3 --> X4"]
    assert "X1 --> X3" not in edges(pc(data, 0.01, "fisherz").G)


def test_fci_finds_it_with_the_sites_as_text(table):
    data = table.assign(site="site " + table["site"].astype(str)).to_numpy()
    graph, _ = fci(data, "depbench", 0.01)
    assert edges(graph) == ["X1 o-> X3", "X2 o-> X3", "X3 --> X4"]


def test_declared_codes_are_categories(r):
    codes = r.integers(150, size=300)
    x, y = r.normal(size=(2, 300)) + r.normal(size=150)[codes]
    data = np.column_stack([x, y, codes / 7])
    as_text = depbench.independence_test("auto", x, y, np.char.add("site ", codes.astype(str)))
    assert CIT(data, "depbench", discrete=[2])(0, 1, [2]) == pytest.approx(as_text.pvalue)
    assert as_text.pvalue > 0.01 > CIT(data, "depbench")(0, 1, [2])


def test_degenerate_columns_keep_the_true_edges_and_are_named(degenerate):
    with pytest.warns(DepbenchWarning) as caught:
        adjacent = pc(degenerate.to_numpy(), 0.01, "depbench").G.graph != 0
    assert adjacent[2].tolist() == [True, True, False, True, False]
    assert not adjacent[4].any() and not adjacent[0, 1]
    assert len(caught) <= 3
    assert search_doubts().loc["constant-column", "tests"] == 4
    assert "fixed-by-z" in search_doubts().index


def test_a_misspelt_option_or_column_is_refused(table):
    with pytest.raises(TypeError, match="discreet"):
        pc(table.to_numpy(), 0.01, "depbench", discreet=[1])
    with pytest.raises(depbench.InputError, match="Unknown column 9"):
        pc(table.to_numpy(), 0.01, "depbench", discrete=[9])
