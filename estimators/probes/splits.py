"""Which rows a probe is fitted on, chosen on and scored on."""

from typing import NamedTuple

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.neighbors import NearestNeighbors

from depbench.core.errors import InputError

FOLDS = 4
PARTS = FOLDS + 1  # One more part holds the choosing rows.
LEAST_GROUPS = 2 * PARTS


class Split(NamedTuple):
    """Row numbers: to fit on, to choose on, and to be scored on.

    With ``twins``, each scored row is asked about a second time, with the code of its twin in place of its own.
    """

    train: np.ndarray
    choosing: np.ndarray
    scored: np.ndarray
    twins: np.ndarray = np.empty(0, dtype=np.int64)

    @property
    def asked(self) -> np.ndarray:
        """The rows that a probe predicts."""
        return np.concatenate([self.choosing, self.scored, self.scored[: len(self.twins)]])

    @property
    def asked_codes(self) -> np.ndarray:
        """The rows that lend those their code."""
        return np.concatenate([self.choosing, self.scored, self.twins])

    def with_twins(self, z: np.ndarray) -> "Split":
        """A row's twin is the scored row nearest to it in z (n, k)."""
        nearest = NearestNeighbors(n_neighbors=1).fit(z[self.scored]).kneighbors(return_distance=False)
        return self._replace(twins=self.scored[nearest[:, 0]])


def make_splits(labels: np.ndarray, groups: np.ndarray | None, generator: np.random.Generator) -> list[Split]:
    """All splits share the choosing rows, and score each other row once. A group's rows stay together."""
    part = _dealt_rows(labels, generator) if groups is None else _dealt_groups(labels, groups, generator)
    is_choosing = part == FOLDS
    splits = []
    for fold in range(FOLDS):
        is_scored = part == fold
        train = np.flatnonzero(~is_choosing & ~is_scored)
        if not np.isin(labels, labels[train]).all():
            raise InputError("A label of s occurs in too few groups to be both learned and scored. Merge rare labels.")
        splits.append(Split(train, np.flatnonzero(is_choosing), np.flatnonzero(is_scored)))
    return splits


def _dealt_rows(labels: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Each label's rows go round the parts in turn."""
    shuffled = generator.permutation(len(labels))
    by_label = shuffled[np.argsort(labels[shuffled], kind="stable")]
    part = np.empty(len(labels), dtype=np.int64)
    part[by_label] = np.arange(len(labels)) % PARTS
    return part


def _dealt_groups(labels: np.ndarray, groups: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    distinct, codes = np.unique(groups, return_inverse=True)
    if len(distinct) < LEAST_GROUPS:
        raise InputError(f"An audit needs at least {LEAST_GROUPS} groups, but got {len(distinct)}.")
    shuffled = generator.permutation(len(distinct))[codes]
    part = np.empty(len(labels), dtype=np.int64)
    for number, (_, rows) in enumerate(StratifiedGroupKFold(PARTS).split(labels, labels, shuffled)):
        part[rows] = number
    return part
