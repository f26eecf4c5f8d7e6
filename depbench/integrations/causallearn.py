"""The ``auto`` test for causal-learn's PC, FCI and CD-NOD.

Example:
    >>> import numpy as np
    >>> from causallearn.search.ConstraintBased.PC import pc
    >>> first, second, noise = np.random.default_rng(0).normal(size=(3, 500))
    >>> data = np.column_stack([first, second, first**2 + np.sin(2 * second) + 0.5 * noise])
    >>> register()
    >>> [str(edge) for edge in pc(data, 0.01, "depbench", show_progress=False).G.get_graph_edges()]
    ['X1 --> X3', 'X2 --> X3']
"""

from collections.abc import Iterable
from typing import Any

import joblib
import numpy as np
import pandas as pd
from causallearn.utils.cit import CIT_Base, register_ci_test

from depbench.integrations.searches import TableSearch

NAME = "depbench"


def register() -> None:
    """Make ``"depbench"`` a test that causal-learn knows. Calling it again does no harm.

    A search passes its further keyword arguments on to the test. They are those of ``TableTests``, such as
    ``pc(data, 0.01, "depbench", discrete=[2, 5], dropna=True)``. Columns go by their numbers, from 0. ``discrete``
    declares which hold the codes of categories; text, in an array of objects, is categorical anyway.
    """
    register_ci_test(NAME, AutoCIT)


class AutoCIT(CIT_Base):
    """What causal-learn builds for the name ``"depbench"``. Called with the numbers of columns, it gives a p-value."""

    def __init__(self, data: np.ndarray, cache_path: str | None = None, **options: Any) -> None:
        super().__init__(data, cache_path)
        self.check_cache_method_consistent(NAME, joblib.hash(options))
        self._search = TableSearch(pd.DataFrame(data).infer_objects(), **options)

    def __call__(self, X: int, Y: int, condition_set: Iterable[int] | None = None) -> float:
        (x,), (y,), z, key = self.get_formatted_XYZ_and_cachekey(X, Y, condition_set)
        if key not in self.pvalue_cache:
            self.pvalue_cache[key] = self._search.test(x, y, z).pvalue
        return self.pvalue_cache[key]
