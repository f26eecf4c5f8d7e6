"""How much of s a candidate's code gives away: a measurement that is quick enough to make dozens of times.

Probes in closed form are cross-validated on rows that the map was not fitted on: a linear one, quadratic ones, wide
and narrow kernel machines, and a table of the codes that recur. They know more than a user's would: they see the code
itself, the directions that the map worked on, and each row with several draws of the noise. A probe's *bound* is its
advantage a plus two allowances, which are added as independent errors are.

**More rows.** Let a_in be its advantage on its own training rows. For a probe that is linear in some features, and a
small leak of size d, a ∝ d² / √(d² + v) and a_in ∝ √(d² + v), where the variance v of its weights falls as 1 / rows.
So with q = a / a_in, and c times the rows, the advantage would be a / √(q + (1 − q) / c). That adds most to a leak that
is spread thinly over many directions, of which a probe has learned the least.

**Chance.** The search keeps whichever candidate looks best, so it allows a standard error. Taking the largest of the
probes adds about as much again.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from depbench.core.randomness import Random
from depbench.estimators.eraser.candidates import Candidate
from depbench.estimators.eraser.models import (
    MIN_EXPONENT,
    TINY,
    Gaussians,
    held_out_densities,
    ridge_fits,
    squared_distances,
    with_intercept,
)
from depbench.estimators.eraser.rows import FOLDS, Rows
from depbench.estimators.preprocessing import z_scores
from depbench.estimators.probes.advantage import ProbeScore, ScoredRows, probe_score
from depbench.estimators.probes.driver import CrossFit
from depbench.estimators.probes.targets import Target

# A probe's log of p(s | code) / p(s), of shape (rows, classes): from the other folds, and from all rows.
Evidence = tuple[Tensor, Tensor]


class Leak(NamedTuple):
    """The best probe's advantage, and the largest bound of any."""

    advantage: float
    bound: float


class Probes:
    """Measures codes of the same held-out rows, all with the same folds and the same draws of the noise.

    Args:
        rows: The held-out rows, and ``features`` (n, f) what their codes are made from.
        user_rows: The bound is for probes that are trained on so many rows.
        noisy_rows: The rows are repeated, each time with fresh noise, until there are about so many.
    """

    def __init__(self, rows: Rows, features: Tensor, user_rows: int, random: Random, noisy_rows: int = 3000) -> None:
        self._more_rows = user_rows / (len(rows) * (1 - 1 / FOLDS))
        draws = min(6, max(1, round(noisy_rows / len(rows))))
        distinct = features.unique(dim=0, return_inverse=True)[1]
        self._noise = random.normal(draws, *features.shape)[:, distinct]  # Equal rows get equal noise, as in a map.
        folds = rows.parts(FOLDS, random)
        self._noisy = _Design(rows, folds, draws, random.device)
        self._exact = _Design(rows, folds, 1, random.device)

    def leak(self, candidate: Candidate, decoder: Tensor) -> Leak:
        """The weights ``decoder`` (r, d) say how distances in the code count in the output."""
        design = self._noisy if candidate.noise else self._exact
        signal = candidate.signal()[candidate.family.fitted :]
        code = (signal + candidate.deviation * self._noise[: design.draws, :, : signal.shape[1]]).flatten(0, 1)
        # Each number of clusters is a new draw of the error, and so one more chance of a lucky one.
        standard_errors = 2 if candidate.clusters else 1
        like_output = code @ torch.linalg.qr(decoder.T, mode="r").R.T.to(code)
        advantages, bounds = [], []
        for held_out, in_sample in design.evidence(code, like_output, code @ candidate.family.most_moved):
            found = design.score(held_out)
            advantage = max(0.0, found.advantage)
            learned = advantage / max(advantage, design.score(in_sample).advantage, TINY)
            advantages.append(found.advantage)
            growth = advantage / math.sqrt(learned + (1 - learned) / self._more_rows) - advantage
            bounds.append(advantage + math.hypot(growth, standard_errors * found.error))
        return Leak(max(advantages), max(bounds))


class _Design:
    """The labels and folds of the rows, repeated for each draw, and the probes that are fitted to them."""

    def __init__(self, rows: Rows, folds: np.ndarray, draws: int, device: torch.device) -> None:
        places = np.tile(np.arange(len(rows)), draws)
        target = rows.target
        self.draws = draws
        self._target = Target(target.labels[places], target.classes, False, target.partitions)
        self._scored = ScoredRows(np.arange(len(places)), np.zeros_like(places), rows.groups[places])
        self._labels = torch.from_numpy(self._target.labels).to(device)
        self._folds = torch.from_numpy(folds[places]).to(device)
        self._indicators = one_hot(self._labels).float()
        self._shares = self._indicators.mean(0)
        trained_on = (self._indicators.sum(0) - _sums_within(self._indicators, self._folds)).clamp(min=0.5)
        self._trained_shares = trained_on / trained_on.sum(1, keepdim=True)

    def score(self, evidence: Tensor) -> ProbeScore:
        baseline = self._shares.double().log().expand_as(evidence).cpu().numpy()
        fit = CrossFit.empty("", 0.0, baseline)._replace(evidence=evidence.double().cpu().numpy())
        return probe_score(fit, self._target, self._scored)

    def evidence(self, code: Tensor, like_output: Tensor, most_moved: Tensor) -> Iterator[Evidence]:
        """From each probe, given three views of the same rows."""
        standard = z_scores(code)
        yield self._linear(standard)
        for width in {min(16, code.shape[1]), min(64, code.shape[1])}:
            yield self._quadratic(standard[:, :width])
        yield self._kernel(like_output, width=0.5 * like_output.var(0).sum())
        for view in (code, most_moved) if 0 < most_moved.shape[1] < code.shape[1] else (code,):
            nearby = squared_distances(view[:: len(view) // 200 + 1], view).kthvalue(len(view) // 30 + 1).values
            yield self._kernel(view, width=0.5 * nearby.mean())
        cells = code.unique(dim=0, return_inverse=True)[1]
        if cells.max() + 1 < len(cells):
            yield self._table(cells)

    def _linear(self, standard: Tensor) -> Evidence:
        features = with_intercept(standard)
        (weights,), (held_out,) = ridge_fits(features, self._indicators, self._folds, [0.01 * len(features)])
        return _log_ratios(held_out, self._trained_shares), _log_ratios(features @ weights, self._shares)

    def _quadratic(self, standard: Tensor) -> Evidence:
        classes = self._target.classes
        held_out = held_out_densities(standard, self._labels, classes, self._folds)
        in_sample = Gaussians.fit(standard, self._labels, classes)(standard)
        return held_out.log_softmax(1).clamp(min=MIN_EXPONENT), in_sample.log_softmax(1).clamp(min=MIN_EXPONENT)

    def _kernel(self, code: Tensor, width: Tensor, ridge: float = 0.25) -> Evidence:
        """Kernel ridge regression on each fold alone, averaged over the folds (Zhang, Duchi and Wainwright 2015).

        For a faint leak that is nearly as good as one fit to all of them, at a small part of the cost.
        """
        scaled = (code - code.mean(0)) / width.clamp(min=TINY).sqrt()
        others = torch.zeros_like(self._indicators)
        own = torch.zeros_like(self._indicators)
        for fold in self._folds.unique():
            members = self._folds == fold
            kernel = squared_distances(scaled, scaled[members]).neg_().clamp_(min=MIN_EXPONENT).exp_()
            gram = kernel[members]
            gram.diagonal().fill_(1 + ridge)
            residuals = self._indicators[members] - self._indicators[members].mean(0)
            predicted = kernel @ torch.linalg.solve(gram, residuals)
            others += predicted * ~members[:, None]
            own += predicted * members[:, None]
        estimates = (self._shares + others / (FOLDS - 1), self._shares + (others + own) / FOLDS)
        return _log_ratios(estimates[0], self._shares), _log_ratios(estimates[1], self._shares)

    def _table(self, cells: Tensor) -> Evidence:
        counts = _sums_within(self._indicators, cells)
        elsewhere = counts - _sums_within(self._indicators, cells * FOLDS + self._folds)
        held_out = _log_ratios(elsewhere + self._trained_shares, self._trained_shares)
        return held_out, _log_ratios(counts + self._shares, self._shares)


def _log_ratios(estimates: Tensor, shares: Tensor) -> Tensor:
    return (estimates / shares).clamp(min=1e-3).log()


def _sums_within(values: Tensor, cells: Tensor) -> Tensor:
    """For each row of ``values`` (n, k), the sum over the rows of its cell."""
    cells = cells.unique(return_inverse=True)[1]
    return torch.zeros_like(values).index_add_(0, cells, values)[cells]
