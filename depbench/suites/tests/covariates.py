"""Parts that the development and the held-out scenarios share: real rows, and random ways for z to act.

A scenario with real covariates keeps its null exact by simulating y: given z, y is a function of z plus fresh noise,
whatever x is. So x may be simulated too, or be a real column.

Example:
    >>> import numpy as np, pandas as pd
    >>> z = pd.DataFrame({"age": [20.0, 35.0, 50.0, 65.0], "site": list("abab")})
    >>> round(float(additive(np.random.default_rng(0), z).std()), 6)
    1.0
"""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from numpy.random import Generator
from pandas.api.types import is_numeric_dtype
from scipy.special import ndtri
from scipy.stats import rankdata

from depbench.downstream.data.tabular import load

Curve = Callable[[np.ndarray], np.ndarray]

LINES: tuple[Curve, ...] = (np.positive,)
CURVES: tuple[Curve, ...] = (np.positive, np.tanh, np.abs, np.sin, lambda values: np.maximum(values, 0))


def real_rows(random: Generator, data_set: str, rows: int) -> pd.DataFrame:
    """Distinct rows of a data set's features, in a random order."""
    return load(data_set).features.sample(rows, random_state=random).reset_index(drop=True)


def crime_columns(random: Generator, rows: int, columns: int) -> pd.DataFrame:
    """Random census columns of Communities and Crime. Those that most communities leave empty or at 0 are not used."""
    features = load("crime").features
    filled = features.columns[(features != 0).mean() > 0.5]
    return real_rows(random, "crime", rows)[random.choice(filled, columns, replace=False)]


def standardised(values: np.ndarray) -> np.ndarray:
    """Mean 0 and variance 1. A constant becomes 0."""
    return (values - values.mean()) / (values.std() or 1.0)


def normal_ranks(values: np.ndarray) -> np.ndarray:
    """The normal quantile of each value's rank."""
    return ndtri(rankdata(values) / (len(values) + 1))


def additive(random: Generator, z: pd.DataFrame, curves: Sequence[Curve] = CURVES) -> np.ndarray:
    """A random sum of variance 1: one of the curves of each number, and a mean for each level of each category."""
    total = np.zeros(len(z))
    for _, column in z.items():
        if is_numeric_dtype(column):
            curve = curves[int(random.integers(len(curves)))]
            term = curve(standardised(column.to_numpy(float)))
        else:
            codes, levels = pd.factorize(column, sort=True)
            term = random.normal(size=len(levels))[codes]
        total += random.choice([-1, 1]) * random.uniform(0.5, 1) * standardised(term)
    return standardised(total)


def confounded(random: Generator, z: pd.DataFrame, curves: Sequence[Curve] = CURVES) -> tuple[np.ndarray, np.ndarray]:
    """Two additive functions of z, each of variance about 1, of which they share 64%."""
    shared, first, second = (additive(random, z, curves) for _ in range(3))
    return 0.8 * shared + 0.6 * first, 0.8 * shared + 0.6 * second
