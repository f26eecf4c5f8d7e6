"""Boosted trees for a label: T = log q(label | x) / p(label)."""

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import Tensor

from depbench.core.randomness import Random
from depbench.estimators.models.ratios.critics import Folds, Member, Product
from depbench.estimators.models.ratios.views import common_labels

# A round grows a tree for each class, so the classes are few, and they share so many trees.
_MOST_CLASSES = 10
_TREES = 240
_MOST_ROUNDS = 120
# The rate is this over the rounds.
_TOTAL_STEP = 12.0
_LARGEST_RATE = 0.3
_LEAVES = 12
_PATIENCE = 8
_VALIDATION_SHARE = 0.12
# A class needs so many training rows, so that some of them can decide when to stop.
_LEAST_CLASS_ROWS = 20


def trees(name: str, x: Tensor, label: Tensor, folds: Folds, random: Random) -> Member | None:
    """Of columns (n, d) and codes (n,). None unless every fold can learn two classes."""
    classes = common_labels(label, _MOST_CLASSES)
    indicators = torch.nn.functional.one_hot(classes).float()
    is_learned = (indicators[folds.trains].sum(1) >= _LEAST_CLASS_ROWS).all(0)
    count = int(is_learned.sum())
    if count < 2:
        return None
    rounds = min(_MOST_ROUNDS, _TREES // count)
    critics = []
    for train in folds.trains:
        rows = train[is_learned[classes[train]]]
        model = HistGradientBoostingClassifier(
            learning_rate=min(_LARGEST_RATE, _TOTAL_STEP / rounds),
            max_iter=rounds,
            max_leaf_nodes=_LEAVES,
            l2_regularization=1.0,
            early_stopping=True,
            validation_fraction=_VALIDATION_SHARE,
            n_iter_no_change=_PATIENCE,
            random_state=random.seed(),
        )
        model.fit(x[rows].numpy(), classes[rows].numpy())
        chances = torch.from_numpy(model.predict_proba(x.numpy()).astype(np.float32))
        learned = indicators[:, is_learned]
        log_ratios = chances.clamp(min=1 / len(x) ** 2).log() - learned[rows].mean(0).log()
        critics.append(Product(log_ratios, learned))
    return Member(name, critics)
