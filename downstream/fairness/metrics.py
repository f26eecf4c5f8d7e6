"""Accuracy and unfairness of predictions. A metric that the rows leave undefined is absent, never zero."""

import numpy as np
from scipy.stats import binom

CRITERIA = ("parity", "odds", "opportunity")
# The gap that validation looks at. The paper judges equalised odds by DEO.
GAP_OF = {"parity": "parity_gap", "odds": "deo", "opportunity": "deo"}


def classification_metrics(predicted: np.ndarray, target: np.ndarray, group: np.ndarray) -> dict[str, float]:
    """All three are 0/1 arrays of shape (n,)."""
    counts = np.bincount(4 * group + 2 * target + predicted, minlength=8).reshape(2, 2, 2)
    by_label = counts.sum(0)
    metrics = {
        "accuracy": by_label.trace() / len(target),
        "majority_rate": by_label.sum(1).max() / len(target),
    }
    if by_label.sum(1).all():
        metrics["balanced_accuracy"] = np.mean(by_label.diagonal() / by_label.sum(1))
    for name, table in (("parity_gap", counts.sum(1)), ("deo", counts[:, 1]), ("fpr_gap", counts[:, 0])):
        if table.sum(1).all():
            metrics[name] = abs(np.diff(table[:, 1] / table.sum(1))[0])
    if "deo" in metrics and "fpr_gap" in metrics:
        metrics["odds_gap"] = max(metrics["deo"], metrics["fpr_gap"])
    return {name: float(value) for name, value in metrics.items()}


def deo_evidence(predicted: np.ndarray, target: np.ndarray, group: np.ndarray) -> dict[str, float]:
    """How much a DEO on these rows can mean.

    ``deo_floor`` is the mean DEO that a perfectly fair classifier with the same true positive rate would
    show on groups of these sizes. The counts let a report pool the folds.
    """
    positives = [int(np.sum((target == 1) & (group == g))) for g in (0, 1)]
    hits = [int(np.sum((target == 1) & (group == g) & (predicted == 1))) for g in (0, 1)]
    evidence: dict[str, float] = {"deo_undefined": min(positives) == 0}
    for g in (0, 1):
        evidence |= {f"positives_{g}": positives[g], f"true_positives_{g}": hits[g]}
    if min(positives) > 0:
        rates = [np.arange(size + 1) / size for size in positives]
        chances = [binom.pmf(np.arange(size + 1), size, sum(hits) / sum(positives)) for size in positives]
        evidence["deo_floor"] = chances[0] @ np.abs(rates[0][:, None] - rates[1]) @ chances[1]
    return evidence


def regression_metrics(predicted: np.ndarray, target: np.ndarray, attribute: np.ndarray) -> dict[str, float]:
    """The gaps are absolute correlations with the attribute: plain for parity, given the target for odds."""
    error = float(np.mean((predicted - target) ** 2))
    metrics = {"mse": error, "r2": 1 - error / float(np.var(target))}
    if np.ptp(predicted) > 0:
        correlations = np.corrcoef([predicted, attribute, target])
        precision = np.linalg.pinv(correlations)
        metrics["parity_gap"] = float(abs(correlations[0, 1]))
        metrics["odds_gap"] = float(abs(precision[0, 1]) / np.sqrt(precision[0, 0] * precision[1, 1]))
    return metrics
