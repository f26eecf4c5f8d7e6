"""What an eraser leaks and what it keeps, on rows that it never saw.

Three disjoint sets of rows fit the map, train the probes and score them. The *leak* is the best probe's balanced
accuracy above chance. The usual protocol trains its probe on the rows that the map was fitted on. A flexible map has
cleaned those by heart, so the probe learns nothing, and reports chance on new rows that still leak. That figure is
recorded too, as ``flawed_leak``.

Example:
    >>> import numpy as np
    >>> s, y = np.arange(900) % 2, np.arange(900) % 3
    >>> x = np.random.default_rng(0).normal(size=(900, 4)).astype("float32") + 4 * np.eye(4)[y] + 9 * np.eye(4)[3 * s]
    >>> data = Embedded(x, s, y, groups=np.arange(900), checksum="")
    >>> found = evaluate(data, three_sets(data.groups, seed=0), erase=lambda rows: rows, seed=0)
    >>> round(found.metrics["leak"], 1), found.metrics["distortion"]
    (0.5, 0.0)
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from depbench.core.errors import InputError
from depbench.downstream.embeddings.datasets import Embedded
from depbench.downstream.probes import balanced_accuracy
from depbench.estimators.probes import classifiers
from depbench.estimators.probes.advantage import score_probes

Erase = Callable[[np.ndarray], np.ndarray]

_AUDIT_PROBES = ("linear", "quadratic", "trees", "neighbours", "network")
_MAX_MAJORITY = 0.8  # If one class of y has a larger share, accuracy says little, and balanced accuracy stands for it.


class Sets(NamedTuple):
    """The row numbers that fit the map, that train the probes, and that score them."""

    fit: np.ndarray
    probe: np.ndarray
    score: np.ndarray


class Evaluation(NamedTuple):
    """``probe`` names the one that found the leak."""

    metrics: dict[str, float]
    probe: str


def three_sets(groups: np.ndarray, seed: int, shares: tuple[float, float] = (0.4, 0.3)) -> Sets:
    """Deal whole groups at random. ``shares`` of them fit the map and train the probes, and the rest score.

    The rows of a group stay next to each other, so a set can be cut in two without mixing its groups.
    """
    random = np.random.default_rng(seed)
    count = groups.max() + 1
    places = random.permutation(count)[groups] / count
    order = np.argsort(places, kind="stable")
    return Sets(*np.split(order, np.searchsorted(places[order], np.cumsum(shares))))


def evaluate(data: Embedded, sets: Sets, erase: Erase, seed: int) -> Evaluation:
    """Score a map that was fitted on ``sets.fit``. It gets each set in a call of its own, and never gets s."""
    rows = np.concatenate(sets)
    erased = np.concatenate([_checked(erase(data.x[part]), len(part)) for part in sets])
    s, y, groups = data.s[rows], data.y[rows], data.groups[rows]
    fit, probe, score = np.split(np.arange(len(rows)), np.cumsum([len(sets.fit), len(sets.probe)]))

    honest = score_probes(erased, s, probe, score, groups=groups, probes=_AUDIT_PROBES, seed=seed)
    leaks = {name: found.advantage for name, found in honest.items()}
    leaks["kernel"] = _advantage(_kernel_predicted(erased[probe], s[probe], erased[score]), s[score])
    strongest = max(leaks, key=leaks.__getitem__)
    flawed = _predicted(classifiers.network, erased[fit], s[fit], erased[score], seed, equal_classes=True)
    is_balanced = np.bincount(data.y).max() > _MAX_MAJORITY * len(data.y)
    label = _predicted(classifiers.linear, erased[probe], y[probe], erased[score], seed, equal_classes=is_balanced)
    accuracy = balanced_accuracy if is_balanced else _accuracy
    commonest = np.full_like(label, np.bincount(y[score]).argmax())

    original = data.x[sets.score]
    metrics = {
        "leak": leaks[strongest],
        "leak_error": honest.get(strongest, honest["network"]).error,
        **{f"{name}_leak": leak for name, leak in leaks.items()},
        "flawed_leak": _advantage(flawed, s[score]),
        "label_accuracy": accuracy(label, y[score]),
        "label_chance": accuracy(commonest, y[score]),
        "neighbours_kept": neighbours_kept(original, erased[score]),
    }
    if erased.shape[1] == original.shape[1]:
        metrics["distortion"] = np.square(erased[score] - original).mean() / original.var(0).mean()
    return Evaluation({name: float(value) for name, value in metrics.items()}, strongest)


def neighbours_kept(before: np.ndarray, after: np.ndarray, count: int = 10) -> float:
    """The share of each row's ``count`` nearest rows that are still among them."""
    old, new = (_nearest(rows, min(count, len(rows) - 1)) for rows in (before, after))
    return float((old[:, :, None] == new[:, None]).any(2).float().mean())


def _nearest(rows: np.ndarray, count: int, block: int = 512) -> torch.Tensor:
    centred = torch.tensor(rows - rows.mean(0), dtype=torch.float32)
    found = []
    for numbers in torch.arange(len(rows)).split(block):
        distances = torch.cdist(centred[numbers], centred)
        distances[torch.arange(len(numbers)), numbers] = torch.inf
        found.append(distances.topk(count, largest=False).indices)
    return torch.cat(found)


def _checked(output: object, rows: int) -> np.ndarray:
    erased = np.asarray(output)
    if erased.ndim != 2 or len(erased) != rows or not np.isfinite(erased).all():
        raise InputError(f"A map must return one row of finite numbers for each of its {rows:,} rows.")
    return erased


def _accuracy(predicted: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(predicted == labels))


def _advantage(predicted: np.ndarray, s: np.ndarray) -> float:
    return balanced_accuracy(predicted, s) - 1 / len(np.unique(s))


def _predicted(
    classifier: classifiers.Classifier,
    train: np.ndarray,
    labels: np.ndarray,
    test: np.ndarray,
    seed: int,
    equal_classes: bool = False,
) -> np.ndarray:
    """One classifier's labels for the test rows, from the columns as they are. A fifth of ``train`` tunes it."""
    fitted = len(train) * 4 // 5
    known, codes = np.unique(labels[:fitted], return_inverse=True)
    tuning = fitted + np.flatnonzero(np.isin(labels[fitted:], known))
    spread = np.sqrt(train.var(0).mean()) or 1.0
    columns = ((np.vstack([train[:fitted], train[tuning], test]) - train.mean(0)) / spread).astype(np.float32)
    tuning_codes = np.searchsorted(known, labels[tuning])
    problem = classifiers.Problem(columns[:fitted], codes, columns[fitted:], tuning_codes, len(known), seed)
    log_probs = classifier(problem)[len(tuning) :]
    if equal_classes:
        log_probs = log_probs - np.log(problem.shares)
    return np.asarray(known[log_probs.argmax(1)])


def _kernel_predicted(train: np.ndarray, train_s: np.ndarray, test: np.ndarray, max_rows: int = 3000) -> np.ndarray:
    """The labels of a ridge classifier with a Gaussian kernel and equal classes.

    The other probes are the audit's. This one sees the rows' own distances, and on wide embeddings is often the best.
    """
    centre = train.mean(0)
    spread = np.sqrt(train.var(0).sum()) or 1.0
    known, queries = (torch.tensor((rows - centre) / spread, dtype=torch.float32) for rows in (train[:max_rows], test))
    labels, codes = np.unique(train_s[:max_rows], return_inverse=True)
    indicators = functional.one_hot(torch.from_numpy(codes)).float()
    targets = indicators / indicators.mean(0) - 1

    def kernel(rows: torch.Tensor) -> torch.Tensor:
        return torch.cdist(rows, known).square_().neg_().exp_()

    root = torch.linalg.cholesky(kernel(known) + torch.eye(len(known)))
    predicted = (kernel(queries) @ torch.cholesky_solve(targets, root)).argmax(1)
    return np.asarray(labels[predicted.numpy()])
