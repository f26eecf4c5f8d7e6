"""Whether a probe's held-out predictions follow s by more than chance."""

import numpy as np
from scipy.stats import norm
from sklearn.ensemble import ExtraTreesRegressor

from depbench.estimators.probes.target import Target

# Each fold is scored by a probe that learned from the others, so every pair of rows counts twice. Under
# independence that doubles the variance of the sum.
CROSS_FIT_VARIANCE = 2.0
MAX_EVIDENCE = 3.0  # In nats. The normal approximation needs that no single row can decide.
NO_VARIANCE = 1e-12
FOREST_TREES = 40
FOREST_LEAF_ROWS = 5


def pvalue(
    target: Target,
    baseline: np.ndarray,
    predictions: np.ndarray,
    folds: list[np.ndarray],
    strata: np.ndarray,
    quantities: np.ndarray,
    groups: np.ndarray | None,
) -> float:
    """One-sided, for the covariance of the probe's evidence with what the baseline leaves of s.

    What z explains is taken out of the evidence too. A code that only restates z can then add to the sum no more than
    the product of two fitting errors, as in the generalised covariance measure (Shah and Peters 2020).

    Args:
        baseline, predictions: (n, classes) log-probabilities without and with the code.
        folds: The scored rows of each fitted probe.
        strata, quantities: The level (n,) of z's labels, and its continuous columns (n, k).
        groups: Codes (n,) of the rows that belong together, if any do.
    """
    residuals = target.residuals(baseline)
    total = 0.0
    variance = 0.0
    for rows in folds:
        evidence = (predictions[rows] - baseline[rows]).clip(-MAX_EVIDENCE, MAX_EVIDENCE)
        evidence = _centred_within(evidence, strata[rows])
        if quantities.shape[1]:
            evidence = evidence - _explained(evidence, np.hstack([quantities[rows], baseline[rows]]))
        chances = np.exp(baseline[rows])
        expected = np.sum(chances * evidence, axis=1, keepdims=True)
        terms = np.sum(residuals[rows] * evidence, axis=1)
        total += float(terms.sum())
        row_variance = float(np.sum(chances * np.square(evidence - expected)))
        variance += row_variance if groups is None else max(row_variance, variance_by_group(terms, groups[rows]))
    if variance < NO_VARIANCE:  # The probe earned no trust, so its predictions are the baseline's.
        return 1.0
    return float(norm.sf(total / np.sqrt(CROSS_FIT_VARIANCE * variance)))


def variance_by_group(terms: np.ndarray, groups: np.ndarray) -> float:
    """Of the sum of terms whose mean is 0, when only the groups are independent."""
    return float(np.square(np.bincount(groups, terms)).sum())


def _centred_within(values: np.ndarray, strata: np.ndarray) -> np.ndarray:
    sums = np.zeros((strata.max() + 1, values.shape[1]))
    np.add.at(sums, strata, values)
    sizes = np.bincount(strata)
    return values - sums[strata] / sizes[strata, None]


def _explained(values: np.ndarray, by: np.ndarray) -> np.ndarray:
    """A fit on the same rows. It may overfit: that shrinks the evidence, and cannot tie it to s."""
    forest = ExtraTreesRegressor(FOREST_TREES, min_samples_leaf=FOREST_LEAF_ROWS, random_state=0)
    return forest.fit(by, values).predict(by)
