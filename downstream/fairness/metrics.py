"""Accuracy and unfairness of predictions. A metric that the rows leave undefined is absent, never zero."""

import numpy as np
from scipy.stats import binom


def _counts(predicted: np.ndarray, target: np.ndarray, group: np.ndarray) -> np.ndarray:
    """The number of rows, indexed by [group, label, prediction]."""
    return np.bincount(4 * group + 2 * target + predicted, minlength=8).reshape(2, 2, 2)


def classification_metrics(predicted: np.ndarray, target: np.ndarray, group: np.ndarray) -> dict[str, float]:
    """All three are 0/1 arrays of shape (n,)."""
    counts = _counts(predicted, target, group)
    confusion = counts.sum(0)
    label_sizes = confusion.sum(1)
    metrics = {"accuracy": confusion.trace() / len(target), "majority_rate": label_sizes.max() / len(target)}
    if label_sizes.all():
        metrics["balanced_accuracy"] = np.mean(confusion.diagonal() / label_sizes)
    # Each gap is between the groups' rates of predicting 1: among all rows, the positives, and the negatives.
    tables = {"parity_gap": counts.sum(1), "deo": counts[:, 1], "fpr_gap": counts[:, 0]}
    for name, table in tables.items():
        group_sizes = table.sum(1)
        if group_sizes.all():
            rates = table[:, 1] / group_sizes
            metrics[name] = abs(rates[1] - rates[0])
    if "deo" in metrics and "fpr_gap" in metrics:
        metrics["odds_gap"] = max(metrics["deo"], metrics["fpr_gap"])
    return {name: float(value) for name, value in metrics.items()}


def deo_evidence(predicted: np.ndarray, target: np.ndarray, group: np.ndarray) -> dict[str, float]:
    """How much a DEO on these rows can mean.

    ``deo_floor`` is the mean DEO that a perfectly fair classifier with the same true positive rate would
    show on groups of these sizes. The counts let a report pool the folds.
    """
    among_positives = _counts(predicted, target, group)[:, 1]
    positives = among_positives.sum(1).tolist()
    hits = among_positives[:, 1].tolist()
    is_undefined = min(positives) == 0
    evidence: dict[str, float] = {"deo_undefined": is_undefined}
    for index in (0, 1):
        evidence[f"positives_{index}"] = positives[index]
        evidence[f"true_positives_{index}"] = hits[index]
    if not is_undefined:
        evidence["deo_floor"] = _gap_by_chance(positives[0], positives[1], rate=sum(hits) / sum(positives))
    return evidence


def _gap_by_chance(first_size: int, second_size: int, rate: float) -> float:
    """E |A / a − B / b|, for independent binomial counts A and B of sizes a and b at one rate."""
    first_counts = np.arange(first_size + 1)
    second_counts = np.arange(second_size + 1)
    gaps = np.abs(first_counts[:, None] / first_size - second_counts / second_size)
    return binom.pmf(first_counts, first_size, rate) @ gaps @ binom.pmf(second_counts, second_size, rate)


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
