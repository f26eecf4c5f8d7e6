"""How much of s a candidate's code gives away: a measurement that is quick enough to make dozens of times.

Probes in closed form are cross-validated on rows that the map was not fitted on. They know more than a user's would:
they see the code itself, and each row with several draws of the noise. Two things are then added to a probe's
advantage a, to make its *bound*.

**More rows.** Let a_in be its advantage on its own training rows. For a probe that is linear in some features, and a
small leak of size d, a ∝ d² / √(d² + v) and a_in ∝ √(d² + v), where the variance v of its weights falls as 1 / rows.
So with q = a / a_in, and c times the rows, the advantage would be a / √(q + (1 − q) / c).

**Chance.** The search keeps whichever candidate looks best, so the bound adds a multiple of the standard error.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from depbench.core.randomness import Random
from depbench.estimators.eraser.models import TINY, Bumps, Gaussians, held_out_densities, ridge_fits, with_intercept
from depbench.estimators.preprocessing import z_scores
from depbench.estimators.probes.advantage import ProbeScore, ScoredRows, probe_score
from depbench.estimators.probes.driver import CrossFit
from depbench.estimators.probes.targets import Target

MORE_ROWS = 3.0
STANDARD_ERRORS = 1.0


class Leak(NamedTuple):
    """The best probe's advantage, and the largest bound of any."""

    advantage: float
    bound: float


class Probed(NamedTuple):
    """The rows that a leak is measured on: their classes, and the group (n,) and the fold (n,) of each."""

    target: Target
    groups: Tensor
    folds: Tensor


def measure_leak(draws: Tensor, probed: Probed, random: Random) -> Leak:
    """Of a code that comes as several draws (draws, n, r) for the same rows."""
    rows = np.tile(np.arange(draws.shape[1]), len(draws))
    target = Target(probed.target.labels[rows], probed.target.classes, False, probed.target.partitions)
    labels = torch.from_numpy(target.labels).to(draws.device)
    scored = ScoredRows(np.arange(len(rows)), np.zeros_like(rows), probed.groups.cpu().numpy()[rows])
    baseline = np.tile(np.log(np.bincount(target.labels) / len(rows)), (len(rows), 1))

    def score(evidence: Tensor) -> ProbeScore:
        fit = CrossFit.empty("", 0.0, baseline)._replace(evidence=evidence.double().cpu().numpy())
        return probe_score(fit, target, scored)

    advantages, bounds = [], []
    for held_out, in_sample in _evidence(draws.flatten(0, 1), labels, probed.folds.repeat(len(draws)), random):
        found = score(held_out)
        advantage = max(0.0, found.advantage)
        learned = advantage / max(advantage, score(in_sample).advantage, TINY)
        advantages.append(found.advantage)
        bounds.append(advantage / (learned + (1 - learned) / MORE_ROWS) ** 0.5 + STANDARD_ERRORS * found.error)
    return Leak(max(advantages), max(bounds))


def _evidence(code: Tensor, labels: Tensor, folds: Tensor, random: Random) -> Iterator[tuple[Tensor, Tensor]]:
    """Each probe's log of p(s | code) / p(s), of shape (n, k): from the other folds, and from all rows."""
    indicators = one_hot(labels).to(code)
    classes = indicators.shape[1]
    shares = indicators.mean(0)
    fold_counts = indicators.new_zeros(int(folds.max()) + 1, classes).index_add_(0, folds, indicators)
    trained_on = (indicators.sum(0) - fold_counts)[folds].clamp(min=0.5)
    trained_shares = trained_on / trained_on.sum(1, keepdim=True)

    # Distances count as the noise does in ``code``, and every column alike in ``standard``.
    centred = code - code.mean(0)
    scaled = centred / centred.var(0).sum().sqrt().clamp(min=TINY)
    standard = z_scores(code)
    bumps = Bumps.fit(scaled, 256, random)
    for features, ridges in ((with_intercept(standard), [0.01 * len(code)]), (bumps(scaled), [0.1, 2.0])):
        for weights, held_out in zip(*ridge_fits(features, indicators, folds, ridges), strict=True):
            yield _log_ratios(held_out, trained_shares), _log_ratios(features @ weights, shares)

    for width in sorted({min(16, code.shape[1]), min(64, code.shape[1])}):
        leading = standard[:, :width]
        in_sample = Gaussians.fit(leading, labels, classes)(leading)
        yield _bounded(held_out_densities(leading, labels, classes, folds)), _bounded(in_sample)

    # Noise hides nothing in rows that recur, since they get the same noise. A table of the codes shows that.
    cells = code.unique(dim=0, return_inverse=True)[1]
    if len(cells.unique()) < len(cells):
        counts = _sums_within(indicators, cells)
        elsewhere = counts - _sums_within(indicators, cells * len(fold_counts) + folds)
        yield _log_ratios(elsewhere + trained_shares, trained_shares), _log_ratios(counts + shares, shares)


def _log_ratios(estimates: Tensor, shares: Tensor) -> Tensor:
    return (estimates / shares).clamp(min=1e-3).log()


def _bounded(log_densities: Tensor) -> Tensor:
    return log_densities.log_softmax(1).clamp(min=-30)


def _sums_within(values: Tensor, cells: Tensor) -> Tensor:
    """For each row of ``values`` (n, k), the sum over the rows of its cell."""
    cells = cells.unique(return_inverse=True)[1]
    return torch.zeros_like(values).index_add_(0, cells, values)[cells]
