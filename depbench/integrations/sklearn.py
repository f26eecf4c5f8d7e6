"""The ``auto`` test as a score function for scikit-learn's ``SelectKBest``, ``SelectFdr`` and their kin.

A selector matches scores to columns by position, ranks by the score alone, and settles ties in favour of later columns.
So the obvious wrappers select the wrong columns without an error: ``screen`` returns its rows sorted by strength, and a
score made from the p-value alone ties for all strong features (1 − p from 1e-16 on, and −log p where p underflows).

Example:
    >>> import numpy as np
    >>> from sklearn.feature_selection import SelectKBest
    >>> X = np.random.default_rng(0).normal(size=(500, 6))
    >>> SelectKBest(dependence, k=2).fit(X, X[:, 1] ** 2 + np.sin(3 * X[:, 4])).get_support(indices=True).tolist()
    [1, 4]
"""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from depbench.core.containers import as_frame
from depbench.core.errors import InputError
from depbench.estimators.auto.screening import MIN_SHARED_ROWS
from depbench.estimators.auto.test import SMALLEST_PVALUE
from depbench.measurement.screening import screen

_TARGET = "the target"


def dependence(
    X: Any, y: Any, *, discrete: Any = (), max_cells: int = 2**24, max_columns: int = 4096, **options: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Test each feature against the target, for dependence of any shape.

    Args:
        X: (rows, features): an array, a data frame or a sparse matrix.
        y: Numbers or class labels. Several outputs are tested one by one, with Bonferroni's correction.
        discrete: The numbers of the features that hold the codes of categories, or a mask of them. A selector turns a
            frame into floats, so declare them with ``functools.partial``. The others are judged by their values.
        max_cells: Features are tested in batches of so many values, so that sparse input is never dense as a whole.
        max_columns: The most features of a batch.
        options: Those of ``screen``, such as ``serial=True`` or ``seed``.

    Returns:
        The scores and the p-values, in the order of the features. A score is −log₁₀ p. Where p underflows, it goes on
        from 300 to 600 with the strength of the dependence. A constant feature has the score 0 and the p-value 1.
    """
    if y is None:
        raise InputError("dependence needs a target y.")
    features = sparse.csc_array(X) if sparse.issparse(X) else as_frame("X", X)
    outputs = as_frame("y", y)
    rows, width = features.shape
    if len(outputs) != rows:
        raise InputError(f"X has {rows} rows, but y has {len(outputs)}.")
    if rows < MIN_SHARED_ROWS:
        raise InputError(f"A test takes at least {MIN_SHARED_ROWS} rows, and X has {rows}.")
    declared = _declared(discrete, width)

    pvalues = np.ones((outputs.shape[1], width))
    strengths = np.zeros_like(pvalues)
    size = max(1, min(max_columns, max_cells // rows))
    for start in range(0, width, size):
        batch = _varying_columns(features, start, min(start + size, width))
        for number, (_, target) in enumerate(outputs.items()):
            if batch.empty or target.nunique() < 2:
                continue
            found = _screened(batch, target, declared, options)
            pvalues[number, batch.columns] = found["pvalue"].fillna(1.0)
            strengths[number, batch.columns] = found["strength"].fillna(0.0)

    smallest = pvalues.min(0)
    corrected = np.minimum(len(pvalues) * smallest, 1.0)
    beyond_underflow = -math.log10(SMALLEST_PVALUE) * (1 + strengths.max(0))
    return np.where(smallest > SMALLEST_PVALUE, np.log10(1 / corrected), beyond_underflow), corrected


def _screened(batch: pd.DataFrame, target: pd.Series, declared: set[int], options: dict[str, Any]) -> pd.DataFrame:
    """The result of ``screen``, in the order of the batch."""
    names = {place: f"x{place}" for place in batch.columns}  # As scikit-learn names the columns of an array.
    discrete = [name for place, name in names.items() if place in declared]
    values = target.infer_objects().to_numpy()
    if values.dtype == object or isinstance(target.dtype, pd.CategoricalDtype):
        values, _ = pd.factorize(values)  # As text, a class such as "NA" would count as missing.
        discrete.append(_TARGET)
    table = batch.rename(columns=names).assign(**{_TARGET: values})
    return screen(table, _TARGET, discrete=discrete or None, progress=False, **options).reindex(names.values())


def _declared(discrete: Any, width: int) -> set[int]:
    try:
        return set(np.arange(width)[list(discrete)].tolist())
    except (IndexError, TypeError):
        raise InputError(
            f"discrete must be numbers of features from 0 to {width - 1}, or a mask of them, not {discrete!r}. A "
            "selector does not pass on the names of columns."
        ) from None


def _varying_columns(features: pd.DataFrame | sparse.csc_array, start: int, stop: int) -> pd.DataFrame:
    """Those from ``start`` to ``stop`` that are not constant, under their numbers."""
    if isinstance(features, pd.DataFrame):
        batch = features.iloc[:, start:stop].reset_index(drop=True)
    else:
        batch = pd.DataFrame(features[:, start:stop].toarray())
    batch.columns = range(start, stop)
    return batch.loc[:, batch.nunique(dropna=False) > 1]
