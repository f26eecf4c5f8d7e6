"""The ``auto`` test for tigramite's PCMCI, PCMCI+ and LPCMCI.

tigramite applies the lags, masks and missing flags, and hands each test an array of shape (variables, rows). Those rows
are tested as independent, as by tigramite's own tests: conditioning on the past is what accounts for autocorrelation.

Example:
    >>> import numpy as np
    >>> from tigramite.data_processing import DataFrame
    >>> from tigramite.pcmci import PCMCI
    >>> series = np.random.default_rng(0).normal(size=(400, 2))
    >>> series[1:, 1] += series[:-1, 0] ** 2
    >>> graph = PCMCI(DataFrame(series), cond_ind_test=AutoTest()).run_pcmciplus(tau_max=1, pc_alpha=0.01)["graph"]
    >>> np.argwhere(graph == "-->").tolist()  # Cause, effect and lag.
    [[0, 1, 1]]
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import cross_val_score
from tigramite.independence_tests.independence_tests_base import CondIndTest

from depbench.core.inputs import check_samples
from depbench.core.randomness import Random
from depbench.core.results import TestResult
from depbench.estimators.auto.test import MIN_ROWS, auto_test
from depbench.estimators.testing.cache import DEFAULT_MAX_BYTES, Cache
from depbench.integrations.searches import FEW_COMPLETE_ROWS, NO_EVIDENCE, DoubtLog, answer, in_words

Node = tuple[int, int]  # A variable's number, and its lag of 0 or less.

# What tigramite's ``xyz`` calls the variables of an array.
_X, _Y, _Z = range(3)


class AutoTest(CondIndTest):
    """Its value is the strength of the clearest dependence, from 0 to 1: about |ρ| for a Gaussian link.

    A variable is categorical if the frame's ``data_type`` marks all of its rows as discrete. Without a ``data_type``,
    each is judged by its values.

    Args:
        seed: Every test starts from it.
        max_bytes: The most that the fits which tests share may take.
        options: Those of tigramite's ``CondIndTest``. A frame's mask counts only with a ``mask_type``, such as ``"y"``.
    """

    measure = "depbench"
    two_sided = False

    def __init__(self, seed: int = 0, max_bytes: int = DEFAULT_MAX_BYTES, **options: Any) -> None:
        super().__init__(seed=seed, **options)
        self.recycle_residuals = False  # The cache does that.
        self._seed = seed
        self._cache = Cache(max_bytes)
        self._log = DoubtLog()
        self._question = "x and y"
        self._result = NO_EVIDENCE

    def set_dataframe(self, dataframe: Any) -> None:
        """A search starts with this call."""
        super().set_dataframe(dataframe)
        self._log = DoubtLog()

    def run_test(
        self, X: Sequence[Node], Y: Sequence[Node], Z: Sequence[Node] | None = None, *args: Any, **settings: Any
    ) -> Any:
        x, y, z = ([self._name(node) for node in nodes] for nodes in (X, Y, Z or ()))
        self._question = in_words(", ".join(x), ", ".join(y), z)
        return super().run_test(X, Y, Z, *args, **settings)

    def get_dependence_measure(self, array: np.ndarray, xyz: np.ndarray, data_type: np.ndarray | None = None) -> float:
        # In time order, ``auto`` would test whole series against each other, and find a link at every lag.
        table = array.T[np.random.default_rng(self._seed).permutation(array.shape[1])]

        def test_given(given: Sequence[int]) -> TestResult:
            places = {"x": np.flatnonzero(xyz == _X), "y": np.flatnonzero(xyz == _Y), "z": np.array(given)}
            return self._test(table, {name: own for name, own in places.items() if len(own)}, data_type)

        self._result = answer(test_given, np.flatnonzero(xyz == _Z).tolist())
        self._log.add(self._question, self._result.doubts)
        return self._result.statistic

    def get_analytic_significance(self, value: float, T: int, dim: int, xyz: np.ndarray) -> float:
        """tigramite asks for the p-value just after the value, and without the data."""
        return self._result.pvalue

    def get_model_selection_criterion(self, j: int, parents: Sequence[Node], tau_max: int = 0) -> float:
        """A forest's cross-validated squared error for variable ``j``, by which ``pc_alpha=None`` chooses a level."""
        array, xyz, data_type = self.dataframe.construct_array(
            [(j, 0)], [(j, 0)], parents, tau_max, mask_type=self.mask_type
        )
        (target,) = array[xyz == _Y]
        if data_type is not None and data_type[xyz == _Y].all():
            target = target[:, None] == np.unique(target)
        predictors = np.column_stack([np.ones(len(target)), array[xyz == _Z].T])
        forest = RandomForestRegressor(30, min_samples_leaf=5, random_state=self._seed)
        return -cross_val_score(forest, predictors, target, cv=3, scoring="neg_mean_squared_error").mean()

    def _test(self, table: np.ndarray, places: dict[str, np.ndarray], data_type: np.ndarray | None) -> TestResult:
        """``places`` has the numbers of each variable's columns."""
        if len(table) < MIN_ROWS:
            return NO_EVIDENCE.doubted(FEW_COMPLETE_ROWS)
        discrete = None
        if data_type is not None:
            discrete = {name: np.flatnonzero(data_type[own].all(1)).tolist() for name, own in places.items()}
        variables = {name: table[:, own] for name, own in places.items()}
        data = check_samples(variables["x"], variables["y"], variables.get("z"), discrete=discrete)
        return auto_test(data, Random(self._seed), cache=self._cache)

    def _name(self, node: Node) -> str:
        variable, lag = node
        return f"{self.dataframe.var_names[variable]}(t{lag or ''})"
