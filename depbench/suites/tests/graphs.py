"""Random causal graphs with nonlinear and mixed mechanisms, for PC to recover.

A seed draws the graph, its functions and the rows. Each variable is made from its parents by the graph's *mechanism*.
The held-out mechanisms are in ``held_out``.

Example:
    >>> table, edges = DEVELOPMENT_GRAPHS["graph-additive"].sample(seed=0, rows=100, variables=8)
    >>> table.shape, len(edges)
    ((100, 8), 9)
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.random import Generator

from depbench.suites.tests.covariates import additive
from depbench.tasks.scenarios import as_text, coin

Edge = tuple[int, int]  # From cause to effect.


@dataclass(frozen=True)
class Graph:
    """A way to draw a graph and a table from it.

    Attributes:
        mechanism: A variable from a generator and its parents, of which there may be none. It gives categories as
            text. Its docstring describes the graph.
        held_out: Whether it was held out while ``auto`` was developed.
    """

    mechanism: Callable[[Generator, pd.DataFrame], np.ndarray]
    held_out: bool = False

    @property
    def description(self) -> str:
        return self.mechanism.__doc__ or ""

    def sample(self, seed: int, rows: int, variables: int) -> tuple[pd.DataFrame, list[Edge]]:
        """The table, whose columns are numbered and in no causal order, and one edge more than it has variables."""
        random = np.random.default_rng(seed)
        order = random.permutation(variables).tolist()
        pairs = list(combinations(order, 2))
        edges = [pairs[place] for place in random.permutation(len(pairs))[: variables + 1]]
        table = pd.DataFrame(index=range(rows))
        for variable in order:
            parents = [cause for cause, effect in edges if effect == variable]
            table[variable] = self.mechanism(random, table[parents])
        return table.sort_index(axis="columns"), edges


def graph_additive(random: Generator, parents: pd.DataFrame) -> np.ndarray:
    """Each variable is a sum of curves of its parents, plus Gaussian noise."""
    return additive(random, parents) + 0.7 * random.normal(size=len(parents))


def graph_spreads(random: Generator, parents: pd.DataFrame) -> np.ndarray:
    """Half of the parents set a variable's mean, and the others its spread."""
    sets_mean = random.uniform(size=parents.shape[1]) < 0.5
    spread = 0.7 * np.exp(0.5 * additive(random, parents.loc[:, ~sets_mean]).clip(-3, 3))
    return additive(random, parents.loc[:, sets_mean]) + spread * random.normal(size=len(parents))


def graph_classes(random: Generator, parents: pd.DataFrame) -> np.ndarray:
    """Half of the variables are numbers, and the others flags or one of four unordered classes."""
    kind = random.choice(["number", "flag", "class"], p=[0.5, 0.25, 0.25])
    if kind == "flag":
        return as_text(coin(random, 1.5 * additive(random, parents)))
    if kind == "class":
        return unordered_classes(random, parents, 4)
    return graph_additive(random, parents)


def unordered_classes(random: Generator, parents: pd.DataFrame, count: int) -> np.ndarray:
    """A multinomial logit, with a function of the parents for each class."""
    logits = np.column_stack([1.5 * additive(random, parents) for _ in range(count)])
    return as_text((logits + random.gumbel(size=logits.shape)).argmax(1))


DEVELOPMENT_GRAPHS = {
    "graph-additive": Graph(graph_additive),
    "graph-spreads": Graph(graph_spreads),
    "graph-classes": Graph(graph_classes),
}
