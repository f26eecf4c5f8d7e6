"""Training, validation and test rows, with preprocessing fitted on the training rows alone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from depbench.core.randomness import derive_seed
from depbench.downstream.data.tabular import Dataset

FOLDS = 10
_LEAST_LEVEL_ROWS = 10  # Rarer levels share one column, since a column of their own would only name its rows.
_MOST_LEVELS = 100  # Of one column. The rarest beyond these share that column too.


@dataclass(frozen=True)
class Part:
    """Float32 ``features`` (n, d), with ``target`` and ``sensitive`` (n,), and their rows in the data set."""

    features: np.ndarray
    target: np.ndarray
    sensitive: np.ndarray
    rows: np.ndarray

    @property
    def is_regression(self) -> bool:
        return self.target.dtype.kind == "f"


@dataclass(frozen=True)
class Split:
    """``groups`` is the count of the attribute's labels, or None if it is a quantity."""

    train: Part
    validation: Part
    test: Part
    groups: int | None = 2

    @property
    def is_regression(self) -> bool:
        return self.train.is_regression


def make_split(data: Dataset, name: str, number: int, validation_share: float) -> Split:
    """Split ``number`` is fold ``number % 10`` of repeat ``number // 10``; an official test set stays fixed."""
    rest, test = _test_split(data, name, number)
    train, validation = train_test_split(
        rest,
        test_size=validation_share,
        stratify=None if data.is_regression else data.target[rest],
        random_state=derive_seed(name, "validation", number),
    )
    features = _encoded(data.features, train)
    target = data.target
    if data.is_regression:
        target = (target - target[train].mean()) / target[train].std()

    def part(rows: np.ndarray) -> Part:
        return Part(features[rows], target[rows], data.sensitive[rows], rows)

    groups = None if data.sensitive.dtype.kind == "f" else int(data.sensitive.max()) + 1
    return Split(part(train), part(validation), part(test), groups)


def _test_split(data: Dataset, name: str, number: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows outside the test set, and those in it."""
    if data.official_test is not None:
        return np.flatnonzero(~data.official_test), np.flatnonzero(data.official_test)
    repeat, fold = divmod(number, FOLDS)
    kind = KFold if data.is_regression else StratifiedKFold
    folds = kind(FOLDS, shuffle=True, random_state=derive_seed(name, "repeat", repeat))
    return list(folds.split(data.features, data.target))[fold]


def _encoded(features: pd.DataFrame, train: np.ndarray) -> np.ndarray:
    """All rows, with numbers as z-scores and text one-hot, both as the training rows have them.

    A missing number becomes the mean.
    """
    text = OneHotEncoder(
        min_frequency=_LEAST_LEVEL_ROWS,
        max_categories=_MOST_LEVELS,
        handle_unknown="infrequent_if_exist",
        sparse_output=False,
    )
    numbers = ("numbers", StandardScaler(), make_column_selector(dtype_include="number"))
    encoder = ColumnTransformer([numbers], remainder=text).fit(features.iloc[train])
    return np.nan_to_num(encoder.transform(features).astype(np.float32), copy=False)
