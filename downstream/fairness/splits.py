"""Training, validation and test rows, with preprocessing fitted on the training rows alone."""

from dataclasses import dataclass

import numpy as np
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from depbench.core.randomness import derive_seed
from depbench.downstream.data.tabular import Dataset

FOLDS = 10


@dataclass(frozen=True)
class Part:
    """Float32 ``features`` (n, d), with ``target`` and ``sensitive`` (n,), and their rows in the data set."""

    features: np.ndarray
    target: np.ndarray
    sensitive: np.ndarray
    rows: np.ndarray


@dataclass(frozen=True)
class Split:
    train: Part
    validation: Part
    test: Part

    @property
    def is_regression(self) -> bool:
        return self.train.target.dtype.kind == "f"


def make_split(data: Dataset, name: str, number: int, validation_share: float) -> Split:
    """Split ``number`` is fold ``number % 10`` of repeat ``number // 10``; an official test set stays fixed."""
    labels = None if data.is_regression else data.target
    if data.official_test is not None:
        rest, test = np.flatnonzero(~data.official_test), np.flatnonzero(data.official_test)
    else:
        kind = KFold if labels is None else StratifiedKFold
        folds = kind(FOLDS, shuffle=True, random_state=derive_seed(name, "repeat", number // FOLDS))
        rest, test = list(folds.split(data.features, labels))[number % FOLDS]
    train, validation = train_test_split(
        rest,
        test_size=validation_share,
        stratify=None if labels is None else labels[rest],
        random_state=derive_seed(name, "validation", number),
    )
    text = OneHotEncoder(min_frequency=10, handle_unknown="infrequent_if_exist", sparse_output=False)
    encoder = ColumnTransformer(
        [("numbers", StandardScaler(), make_column_selector(dtype_include="number"))], remainder=text
    ).fit(data.features.iloc[train])
    features = encoder.transform(data.features).astype(np.float32)
    target = data.target
    if data.is_regression:
        target = (target - target[train].mean()) / target[train].std()
    return Split(
        *(Part(features[rows], target[rows], data.sensitive[rows], rows) for rows in (train, validation, test))
    )
