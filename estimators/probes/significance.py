"""Whether a probe's held-out predictions follow s by more than chance."""

import numpy as np
import torch
from scipy.stats import norm

from depbench.core.randomness import Random
from depbench.core.samples import Variable
from depbench.estimators.auto.conditioning.conditioner import Conditioner
from depbench.estimators.probes.target import Target

# Each fold is scored by a probe that learned from the others, so every pair of rows counts twice. Under
# independence that doubles the variance of the sum.
CROSS_FIT_VARIANCE = 2.0
MAX_EVIDENCE = 3.0  # In nats. The normal approximation needs that no single row can decide.
NO_EVIDENCE = 1e-9
NO_VARIANCE = 1e-12


def pvalue(
    target: Target,
    baseline: np.ndarray,
    evidence: np.ndarray,
    folds: list[np.ndarray],
    z: Variable,
    groups: np.ndarray | None,
    seed: int,
) -> float:
    """One-sided, for the covariance of the probe's evidence with what z leaves of s.

    What z explains is taken out of the evidence too. A code that only restates z can then add to the sum no more than
    the product of two fitting errors, as in the generalised covariance measure (Shah and Peters 2020).

    Args:
        baseline: (n, classes) log-probabilities from z alone.
        evidence: (n, classes) what a row's own code adds to the probe's log-probabilities.
        folds: The scored rows of each fitted probe.
        groups: Codes (n,) of the rows that belong together, if any do.
    """
    evidence = evidence.clip(-MAX_EVIDENCE, MAX_EVIDENCE)
    if np.ptp(evidence) < NO_EVIDENCE:  # The probe earned no trust, so its predictions are the baseline's.
        return 1.0
    residuals = target.residuals(baseline)
    if not z.is_discrete:
        scored = np.sort(np.concatenate(folds))
        scored_z = z.take(torch.from_numpy(scored).to(z.continuous.device))
        indicators = np.eye(target.classes)[target.labels[scored]]
        evidence[scored], residuals[scored] = _without_z(evidence[scored], indicators, scored_z, seed)

    strata = z.codes().cpu().numpy()
    total = 0.0
    variance = 0.0
    for rows in folds:
        centred = _centred_within(evidence[rows], strata[rows])
        chances = np.exp(baseline[rows])
        expected = np.sum(chances * centred, axis=1, keepdims=True)
        terms = np.sum(residuals[rows] * centred, axis=1)
        total += float(terms.sum())
        row_variance = float(np.sum(chances * np.square(centred - expected)))
        variance += row_variance if groups is None else max(row_variance, variance_by_group(terms, groups[rows]))
    if variance < NO_VARIANCE:  # The evidence is a function of z.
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


def _without_z(evidence: np.ndarray, indicators: np.ndarray, z: Variable, seed: int) -> list[np.ndarray]:
    """The evidence and the indicators of s (n, classes), less their projections on functions of z."""
    device = z.continuous.device
    sides = [torch.from_numpy(side.T).to(device) for side in (evidence, indicators)]
    contrasts = [side[1:] - side[:1] for side in sides]
    conditioner = Conditioner.fit(z, contrasts, Random(seed, device))
    left = []
    for side in sides:
        fitted = conditioner.fitted(side[:, :, None])[:, :, 0]
        left.append((side - fitted).T.cpu().numpy())
    return left
