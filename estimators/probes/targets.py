"""An attribute s as the classes that probes predict.

A categorical column keeps its labels, a continuous one is cut at its quantiles into bands, and several columns are
predicted as their combinations. Balanced accuracy above chance shrinks as classes are split, so a ``Target`` also knows
its coarser *partitions*: each column alone, and the halves and the quarters of a continuous one.

Example:
    >>> import torch
    >>> from depbench.core.samples import Variable
    >>> ages = Variable.of_numbers(torch.linspace(20, 60, 800)[:, None])
    >>> target = Target.of(label_table(ages), is_ordered=True)
    >>> target.classes, [partition.tolist() for partition in target.partitions]
    (8, [[0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 1, 1, 2, 2, 3, 3], [0, 1, 2, 3, 4, 5, 6, 7]])
"""

from dataclasses import dataclass

import numpy as np
import torch

from depbench.core.errors import UnsupportedError
from depbench.core.samples import Variable, joint_codes

MAX_CLASSES = 200


@dataclass(frozen=True)
class Target:
    """The class of each row.

    Attributes:
        labels: (n,) from 0 to ``classes - 1``.
        is_ordered: Whether they are the bands of one continuous variable.
        partitions: Each (classes,): the coarser label of every class. One of them keeps all classes apart.
    """

    labels: np.ndarray
    classes: int
    is_ordered: bool
    partitions: tuple[np.ndarray, ...] = ()

    @staticmethod
    def of(table: np.ndarray, is_ordered: bool) -> "Target":
        """From rows of a ``label_table``."""
        _, members, labels = np.unique(table[:, -1], return_index=True, return_inverse=True)
        if len(members) > MAX_CLASSES:
            raise UnsupportedError(
                f"s has {len(members):,} labels, and the limit is {MAX_CLASSES}. Merge some, audit its columns one at "
                "a time, or declare it continuous."
            )
        numbered = [np.unique(column, return_inverse=True)[1] for column in table[members].T]
        partitions = tuple(np.unique(numbered, axis=0))
        return Target(labels.astype(np.int64), len(members), is_ordered, partitions)

    @property
    def indicators(self) -> np.ndarray:
        """One-hot labels, of shape (n, classes)."""
        return np.eye(self.classes)[self.labels]

    def contrasts(self, log_probs: np.ndarray) -> np.ndarray:
        """Centred functions of s (n, classes − 1), the most useful first: slow cosines, or the commonest labels."""
        residuals = (self.indicators - np.exp(log_probs)).astype(np.float32)
        if not self.is_ordered:
            commonest = np.argsort(-np.bincount(self.labels), kind="stable")
            return residuals[:, commonest[:-1]]
        centres = (np.arange(self.classes) + 0.5) / self.classes
        cosines = np.cos(np.pi * np.outer(centres, np.arange(1, self.classes)))
        return residuals @ cosines.astype(np.float32)


def is_ordered(s: Variable) -> bool:
    """Whether s is one continuous column."""
    return s.width == 1 and not s.is_discrete


def label_table(s: Variable, max_bands: int = 12, rows_a_band: int = 100) -> np.ndarray:
    """Integer labels (n, k): a column for each partition of s, and last their combinations, which are the classes.

    A continuous column is cut into halves. It is cut into 4, 8 or 12 bands too, if the combinations then number at most
    16 and have about ``rows_a_band`` rows each. Finer bands cost a probe more than they can tell.
    """
    rows, continuous = s.continuous.shape
    max_classes = min(16, rows // rows_a_band + 2)
    finer = [count for count in range(4, max_bands + 1, 4) if count**continuous <= max_classes]
    counts = [2, *finer[:1], *finer[1:][-1:]]  # Each band lies within one of every coarser cut.
    columns = list(s.discrete.cpu().numpy().T)
    for values in s.continuous.cpu().numpy().T:
        columns += [_bands(values, count) for count in counts]
    table = np.stack(columns, axis=1)
    return np.column_stack([table, joint_codes(torch.from_numpy(table)).numpy()])


def _bands(values: np.ndarray, count: int) -> np.ndarray:
    """Equal values share a band, and a value that fills a band by itself, such as a common zero, has its own."""
    edges = np.quantile(values, np.linspace(0, 1, count + 1), method="nearest")
    distinct, repeats = np.unique(edges, return_counts=True)
    bands = 2 * np.searchsorted(edges[1:-1], values)
    return bands + np.isin(values, distinct[repeats > 1])


def groups_a_label(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """In how many groups each label occurs."""
    span = groups.max() + 1
    return np.bincount(np.unique(labels * span + groups) // span)


def dealt_parts(labels: np.ndarray, groups: np.ndarray, parts: int, generator: np.random.Generator) -> np.ndarray:
    """Each row's part (n,), so that a group lies in one part, and each label is spread over them.

    The groups, which are numbered from 0, are sorted by their rarest label and then by size, and go round the parts.
    """
    sizes = np.bincount(groups)
    rarity = groups_a_label(labels, groups)[labels]
    rarest = labels[np.lexsort((labels, rarity, groups))][sizes.cumsum() - sizes]
    shuffled = generator.permutation(len(sizes))
    order = shuffled[np.lexsort((-sizes[shuffled], rarest[shuffled]))]
    return order.argsort()[groups] % parts
