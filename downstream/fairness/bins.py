"""Numbers as bins, so that a small network or a linear model can follow a spiky effect, as trees do."""

from dataclasses import replace

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from depbench.downstream.fairness.splits import Part, Split

_LEAST_ROWS = 5000  # With fewer, the bins overfit.
_MOST_BINS = 32
_LEAST_BIN_ROWS = 10
# Cuts are pruned unless each lowers the squared error by so many variances of the target, as few do in noise.
_LEAST_GAIN = 12.0


def with_bins(split: Split) -> Split:
    """The split with an indicator for each bin of each number. A tree on that column and the target cuts the bins.

    Only training rows are looked at. A column that says nothing of the target gets no bins.
    """
    train = split.train
    if len(train.target) < _LEAST_ROWS:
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
        max_leaf_nodes=_MOST_BINS,
        min_samples_leaf=_LEAST_BIN_ROWS,
        ccp_alpha=_LEAST_GAIN * target.var() / len(target),
        random_state=0,
    )
    tree = model.fit(column[:, None], target).tree_
    return np.sort(tree.threshold[tree.children_left >= 0])
