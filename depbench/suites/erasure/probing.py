"""Advantage: the accuracy above chance of probes that are fitted afresh, on rows that training never saw."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from depbench.estimators.probes import classifiers, views
from depbench.estimators.probes.lesson import Lesson, Probe
from depbench.estimators.probes.network import network
from depbench.tasks.erasure.base import Rows

QUARTERS = 4  # A quantity is read as its quarter, and as its half.
_TRAINING_SHARE = 0.45
_CHOOSING_SHARE = 0.1  # For a probe's own settings and stopping. The other rows are scored.

# Each probe's name, with its classifier and whether it sees whitened columns.
Panel = Mapping[str, tuple[Probe, bool]]
LINEAR: Panel = {"linear": (classifiers.linear, True)}
QUICK: Panel = {"quadratic": (classifiers.quadratic, True), "network": (network, True)}
FULL: Panel = {
    **LINEAR,
    **QUICK,
    "neighbours": (classifiers.neighbours, True),
    "trees": (classifiers.trees, False),
    "trees, whitened": (classifiers.trees, True),
}


def advantages(code: Tensor, rows: Rows, panel: Panel, seed: int) -> dict[str, float]:
    """Each probe's advantage on a code (n, d). The labels of s must be equally likely, at each level of z."""
    is_quantity = rows.s.is_floating_point()
    labels = (bands(rows.s, QUARTERS) if is_quantity else rows.s).cpu().numpy()
    found = {}
    for name, log_probs in _predictions(code, labels, rows.z, panel, seed).items():
        scored = labels[-len(log_probs) :]
        found[name] = _above_chance(log_probs, scored)
        if is_quantity:
            halves = np.logaddexp(log_probs[:, 0::2], log_probs[:, 1::2])
            found[name] = max(found[name], _above_chance(halves, scored // 2))
    return found


def label_accuracy(code: Tensor, y: Tensor) -> float:
    """Of a fresh linear classifier."""
    labels = y.cpu().numpy()
    log_probs = _predictions(code, labels, None, LINEAR, seed=0)["linear"]
    return float(np.mean(log_probs.argmax(1) == labels[-len(log_probs) :]))


def bands(quantity: Tensor, count: int) -> Tensor:
    """Which of ``count`` bands of equal size each value lies in."""
    return quantity.argsort().argsort() * count // len(quantity)


def _predictions(code: Tensor, labels: np.ndarray, z: Tensor | None, panel: Panel, seed: int) -> dict[str, np.ndarray]:
    """Each probe's log-probabilities for the last rows, which it was neither fitted nor chosen on."""
    raw = views.standardised(code.cpu().numpy())
    given = raw[:, :0]
    if z is not None:
        given = views.standardised(torch.nn.functional.one_hot(z)[:, 1:].cpu().numpy())
    white = views.whitened(raw, given)
    if white.shape[1] == 0:  # A constant code.
        white = raw
    training = round(_TRAINING_SHARE * len(labels))
    choosing = round(_CHOOSING_SHARE * len(labels))
    found = {}
    for name, (probe, is_whitened) in panel.items():
        features = np.hstack([white if is_whitened else raw, given], dtype=np.float32)
        lesson = Lesson(
            train=features[:training],
            train_labels=labels[:training],
            asked=features[training:],
            choosing_labels=labels[training : training + choosing],
            classes=int(labels.max()) + 1,
            seed=seed,
        )
        found[name] = probe(lesson)[choosing:]
    return found


def _above_chance(log_probs: np.ndarray, labels: np.ndarray) -> float:
    """The mean accuracy over classes, less 1 / classes. A probe that always gives one answer scores exactly 0."""
    is_right = log_probs.argmax(1) == labels
    accuracies = np.bincount(labels, is_right) / np.bincount(labels)
    return float(accuracies.mean() - 1 / len(accuracies))
