"""Training, validation and test rows, with preprocessing fitted on the training rows alone.

Numbers become z-scores and text becomes indicators. ``with_bins`` adds each number's bins, so that a small network or
a linear model can follow a spiky effect, as trees do.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from depbench.core.randomness import derive_seed
from depbench.downstream.data.tabular import Dataset

FOLDS = 10
_MIN_LEVEL_ROWS = 10  # Rarer levels share one column, since a column of their own would only name its rows.
_MAX_LEVELS = 100  # Of one column. The rarest beyond these share that column too.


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
    """``groups`` is the count of the attribute's labels, or None if it is continuous."""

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
        min_frequency=_MIN_LEVEL_ROWS,
        max_categories=_MAX_LEVELS,
        handle_unknown="infrequent_if_exist",
        sparse_output=False,
    )
    numbers = ("numbers", StandardScaler(), make_column_selector(dtype_include="number"))
    encoder = ColumnTransformer([numbers], remainder=text).fit(features.iloc[train])
    return np.nan_to_num(encoder.transform(features).astype(np.float32), copy=False)


# Numbers as bins

_MIN_ROWS_FOR_BINS = 5000  # With fewer, the bins overfit.
_MAX_BINS = 32
_MIN_BIN_ROWS = 10
# Cuts are pruned unless each lowers the squared error by so many variances of the target, as few do in noise.
_MIN_GAIN = 12.0


def with_bins(split: Split) -> Split:
    """The split with an indicator for each bin of each number. A tree on that column and the target cuts the bins.

    Only training rows are looked at. A column that says nothing of the target gets no bins.
    """
    train = split.train
    if len(train.target) < _MIN_ROWS_FOR_BINS:
        return split
    edges = {}
    for place, column in enumerate(train.features.T):
        is_flag = ((column == column.min()) | (column == column.max())).all()
        if not is_flag:
            edges[place] = _edges(column, train.target)

    def widened(part: Part) -> Part:
        blocks = [part.features]
        for place, cuts in edges.items():
            if len(cuts):
                blocks.append(np.eye(len(cuts) + 1, dtype=np.float32)[np.searchsorted(cuts, part.features[:, place])])
        return replace(part, features=np.hstack(blocks))

    return replace(split, train=widened(train), validation=widened(split.validation), test=widened(split.test))


def _edges(column: np.ndarray, target: np.ndarray) -> np.ndarray:
    model = DecisionTreeRegressor(
        max_leaf_nodes=_MAX_BINS,
        min_samples_leaf=_MIN_BIN_ROWS,
        ccp_alpha=_MIN_GAIN * target.var() / len(target),
        random_state=0,
    )
    tree = model.fit(column[:, None], target).tree_
    return np.sort(tree.threshold[tree.children_left >= 0])
