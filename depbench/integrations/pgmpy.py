"""The ``auto`` test for pgmpy: both of its ``PC`` classes, and its metrics that take a ``ci_test``.

pgmpy accepts any callable as a test, so this module does not import it.

Example:
    >>> import numpy as np, pandas as pd
    >>> from pgmpy.causal_discovery import PC
    >>> a, b, noise = np.random.default_rng(0).normal(size=(3, 500))
    >>> frame = pd.DataFrame({"a": a, "b": np.where(b > 0, "yes", "no"), "c": a**2 + (b > 0) + 0.5 * noise})
    >>> sorted(PC(ci_test=ci_test(frame), show_progress=False).fit(frame).causal_graph_.edges())
    [('a', 'c'), ('b', 'c')]
"""

from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from depbench.core.errors import InputError
from depbench.core.results import TestResult
from depbench.integrations.searches import TableSearch


def ci_test(frame: pd.DataFrame, **options: Any) -> "AutoCITest":
    """A test on the columns of this frame, to pass to pgmpy as ``ci_test=``.

    Args:
        frame: The data that pgmpy is given too. Text, flags and the dtype ``category`` are categorical.
        options: Those of ``TableTests``, such as ``discrete=["site"]`` for categories that are held as numbers.
    """
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"ci_test takes a data frame, not {type(frame).__name__}. Write ci_test=ci_test(frame).")
    return AutoCITest(TableSearch(frame, **options), frame.index)


class AutoCITest:
    """It has the methods of the tests in ``pgmpy.ci_tests``, and is called like the older functions too.

    Attributes:
        p_value_: Of the latest test, like ``statistic_`` and ``effect_size_``. Both of those are its strength.
    """

    def __init__(self, search: TableSearch, index: pd.Index) -> None:
        self._search = search
        self._index = index
        self._results: dict[tuple[frozenset[Hashable], frozenset[Hashable]], TestResult] = {}

    def run_test(self, X: Hashable, Y: Hashable, Z: Iterable[Hashable] = ()) -> tuple[float, float]:
        """The statistic and the p-value."""
        given = sorted(Z, key=repr)  # pgmpy draws them from sets, whose order changes from run to run.
        key = (frozenset((X, Y)), frozenset(given))
        if key not in self._results:
            self._results[key] = self._search.test(X, Y, given)
        result = self._results[key]
        self.statistic_ = self.effect_size_ = result.statistic
        self.p_value_ = result.pvalue
        return result.statistic, result.pvalue

    def is_independent(
        self, X: Hashable, Y: Hashable, Z: Iterable[Hashable] = (), significance_level: float = 0.05
    ) -> bool:
        _, pvalue = self.run_test(X, Y, Z)  # Not ``p_value_``, which another thread may have set by now.
        return pvalue >= significance_level

    def __call__(
        self,
        X: Hashable,
        Y: Hashable,
        Z: Iterable[Hashable] = (),
        significance_level: float = 0.05,
        *,
        data: pd.DataFrame | None = None,
        independencies: object = None,
        boolean: bool = True,
    ) -> bool | tuple[float, float]:
        if data is not None and not data.index.equals(self._index):
            raise InputError("pgmpy was given other rows than ci_test was. Call ci_test on the same frame.")
        return self.is_independent(X, Y, Z, significance_level) if boolean else self.run_test(X, Y, Z)

    def __reduce__(self) -> tuple[Callable[..., "AutoCITest"], tuple[TableSearch, pd.Index]]:
        return _received, (self._search, self._index)


_last_received: dict[Path, AutoCITest] = {}


def _received(search: TableSearch, index: pd.Index) -> AutoCITest:
    """``pgmpy.estimators.PC`` sends the test to a worker process anew for each edge. The worker keeps its fits."""
    identity = search.log.folder
    if identity not in _last_received:
        _last_received.clear()
        _last_received[identity] = AutoCITest(search, index)
    return _last_received[identity]
