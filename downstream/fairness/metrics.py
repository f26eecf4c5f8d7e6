"""Accuracy and unfairness of predictions. A metric that the rows leave undefined is absent, never zero."""

import numpy as np
from scipy.stats import binom

from depbench.downstream.fairness.splits import Part

_VALIDATED = ("accuracy", "balanced_accuracy", "r2", "deo", "parity_gap", "odds_gap")
_MIN_SINGULAR_SHARE = 1e-10  # Indicators add up to the intercept, so one direction of theirs is only rounding.


def metrics_on(predicted: np.ndarray, part: Part) -> dict[str, float]:
    """Of 0/1 decisions, or of a regression's predictions."""
    if part.is_regression:
        return regression_metrics(predicted, part.target, part.sensitive)
    return classification_metrics(predicted, part.target, part.sensitive)


def validation_metrics(predicted: np.ndarray, part: Part) -> dict[str, float]:
    """Those that a choice of settings needs, under the prefix ``validation_``."""
    found = metrics_on(predicted, part)
    return {f"validation_{name}": found[name] for name in _VALIDATED if name in found}


def label_weights(part: Part, is_balanced: bool) -> np.ndarray:
    """What an error costs on a row of each label. The mean over the rows is 1."""
    return 0.5 * len(part.target) / np.bincount(part.target) if is_balanced else np.ones(2)


def _counts(predicted: np.ndarray, target: np.ndarray, group: np.ndarray) -> np.ndarray:
    """The number of rows, indexed by [group, label, prediction]."""
    groups = max(2, group.max() + 1)
    return np.bincount(4 * group + 2 * target + predicted, minlength=4 * groups).reshape(groups, 2, 2)


def metrics_of_counts(counts: np.ndarray) -> dict[str, np.ndarray]:
    """From numbers of rows, indexed by [..., group, label, prediction]. What is undefined is NaN."""
    confusion = counts.sum(-3)
    label_sizes = confusion.sum(-1)
    hits = confusion.diagonal(axis1=-2, axis2=-1)
    rows = label_sizes.sum(-1)
    with np.errstate(invalid="ignore"):
        metrics = {
            "accuracy": hits.sum(-1) / rows,
            "majority_rate": label_sizes.max(-1) / rows,
            "balanced_accuracy": (hits / label_sizes).mean(-1),
            # Each gap is between the groups' rates of predicting 1: among all rows, the positives, and the negatives.
            "parity_gap": _widest_gap(counts.sum(-2)),
            "deo": _widest_gap(counts[..., 1, :]),
            "fpr_gap": _widest_gap(counts[..., 0, :]),
        }
    return metrics | {"odds_gap": np.maximum(metrics["deo"], metrics["fpr_gap"])}


def _widest_gap(table: np.ndarray) -> np.ndarray:
    """Over the groups that have rows in a table [..., group, prediction], if two do."""
    sizes = table.sum(-1)
    rates = table[..., 1] / sizes
    gap = np.fmax.reduce(rates, -1) - np.fmin.reduce(rates, -1)
    return np.where((sizes > 0).sum(-1) > 1, gap, np.nan)


def classification_metrics(predicted: np.ndarray, target: np.ndarray, attribute: np.ndarray) -> dict[str, float]:
    """Decisions and the target are 0/1 arrays (n,). For a continuous attribute, each gap is an absolute correlation."""
    if attribute.dtype.kind != "f":
        return _defined(metrics_of_counts(_counts(predicted, target, attribute)))
    metrics = _defined(metrics_of_counts(_counts(predicted, target, np.zeros_like(target))))
    gaps = {}
    for name, rows in (("parity_gap", target >= 0), ("deo", target == 1), ("fpr_gap", target == 0)):
        gaps[name] = _correlation(predicted[rows], attribute[rows, None])
    return metrics | _defined(gaps | {"odds_gap": np.maximum(gaps["deo"], gaps["fpr_gap"])})


def _defined(metrics: dict) -> dict[str, float]:
    return {name: float(value) for name, value in metrics.items() if not np.isnan(value)}


def deo_evidence(predicted: np.ndarray, target: np.ndarray, group: np.ndarray) -> dict[str, float]:
    """How much a DEO between two groups on these rows can mean.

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
    """The gaps are absolute correlations with the attribute: plain for parity, given the target for odds.

    With labels as the attribute, they are multiple correlations with its indicators.
    """
    error = float(np.mean((predicted - target) ** 2))
    columns = attribute[:, None] if attribute.dtype.kind == "f" else np.eye(attribute.max() + 1)[attribute]
    given = target[:, None]
    gaps = {
        "parity_gap": _correlation(predicted, columns),
        "odds_gap": _correlation(_residuals(predicted, given), _residuals(columns, given)),
    }
    return {"mse": error, "r2": 1 - error / float(np.var(target))} | _defined(gaps)


def _residuals(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """What a linear fit with an intercept leaves. Of a constant, that is exactly 0."""
    shifted = values - values[0]
    design = np.column_stack([np.ones(len(columns)), columns - columns.mean(0)])
    return shifted - design @ np.linalg.lstsq(design, shifted, rcond=_MIN_SINGULAR_SHARE)[0]


def _correlation(values: np.ndarray, columns: np.ndarray) -> float:
    """Between the values and their linear fit to the columns. Constant values have none, and no rows give NaN."""
    if len(values) < 2:
        return np.nan
    if np.ptp(values) == 0:
        return 0.0
    unexplained = _residuals(values, columns).var() / values.var()
    return float(np.sqrt(max(0.0, 1 - unexplained)))
