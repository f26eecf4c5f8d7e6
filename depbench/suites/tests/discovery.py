"""Graph recovery: causal-learn's PC, with its defaults, on a table of a random graph, once with each test.

An edge is *wrong* if it is missing or extra, whatever its direction. The structural Hamming distance also counts the
edges whose arrows differ from those that PC finds with an oracle for a test.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from depbench.core.options import load
from depbench.core.randomness import derive_seed
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import timed
from depbench.suites.tests.baselines import from_library
from depbench.suites.tests.graphs import DEVELOPMENT_GRAPHS, Edge
from depbench.suites.tests.held_out import HELD_OUT_GRAPHS
from depbench.suites.tests.runners import trial
from depbench.tasks.scenarios import Draw

GRAPHS = HELD_OUT_GRAPHS | DEVELOPMENT_GRAPHS
# The adapter enters like a user's method, by its path.
ADAPTER = "depbench.integrations.causallearn:register"
# These tests run as a user of causal-learn would call them. Any other goes through ``trial``.
CAUSAL_LEARN_NAMES = {"auto": "depbench", "fisher-z": "fisherz", "kci": "kci", "rcit": "rcit"}

_WARM_UP_ROWS = 100


def graph_errors(cell: Cell) -> Outcome:
    graph = GRAPHS[cell.task]
    seed = derive_seed("tests", cell.task, cell.seed)
    table, edges = graph.sample(seed, cell.params["rows"], cell.params["variables"])
    name = _registered_name(cell, table, seed)
    search = partial(run_pc, name=name, level=cell.params["level"], seed=seed)
    search(table.iloc[:_WARM_UP_ROWS, :3])
    found, seconds = timed(partial(search, table), cell.device)
    metrics = compare(found, edges) | {"seconds": seconds, "held_out": graph.held_out}
    return Outcome(metrics, labels={"description": graph.description})


def run_pc(table: pd.DataFrame, name: str, level: float, seed: int, **options: Any) -> np.ndarray:
    """The matrix of the marks at the ends of each edge. causal-learn's own tests take categories' codes as numbers."""
    pc = from_library("causallearn.search.ConstraintBased.PC:pc", "causal-learn")
    categories = table.select_dtypes(exclude="number").columns.tolist()
    data = table.copy()
    for column in categories:
        data[column] = pd.factorize(table[column], sort=True)[0]
    np.random.seed(seed)  # noqa: NPY002
    return pc(data.to_numpy(float), level, name, show_progress=False, discrete=categories, **options).G.graph


def compare(found: np.ndarray, edges: Sequence[Edge]) -> dict[str, int]:
    """Count the differences between a matrix of marks and the true graph."""
    true_graph = load("networkx:DiGraph")(edges)
    true_graph.add_nodes_from(range(len(found)))
    truth = run_pc(pd.DataFrame(np.eye(len(found))), "d_separation", 0.5, 0, true_dag=true_graph)
    missing = np.triu((truth != 0) & (found == 0)).sum()
    extra = np.triu((truth == 0) & (found != 0)).sum()
    differs = truth != found
    distance = np.triu(differs | differs.T).sum()
    return {"edges": len(edges), "missing": missing, "extra": extra, "wrong_edges": missing + extra, "shd": distance}


def _registered_name(cell: Cell, table: pd.DataFrame, seed: int) -> str:
    """What causal-learn knows the cell's test by."""
    base = from_library("causallearn.utils.cit:CIT_Base", "causal-learn")
    load(ADAPTER)()
    if cell.method in CAUSAL_LEARN_NAMES:
        return CAUSAL_LEARN_NAMES[cell.method]

    class Entrant(base):  # type: ignore[misc, valid-type]
        method = cell.method

        def __call__(self, X: int, Y: int, condition_set: Iterable[int] | None = None) -> float:
            (x,), (y,), z, key = self.get_formatted_XYZ_and_cachekey(X, Y, condition_set)
            if key not in self.pvalue_cache:
                rows = table.iloc[: self.sample_size]
                draw = Draw(rows[x].to_numpy(), rows[y].to_numpy(), rows[z] if z else None)
                self.pvalue_cache[key] = trial(cell, draw, seed, stop_above=cell.params["level"]).pvalue
            return self.pvalue_cache[key]

    load("causallearn.utils.cit:register_ci_test")("entrant", Entrant)
    return "entrant"
