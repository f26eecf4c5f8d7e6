"""The default kernel density estimate: normal scores, a cross-validated bandwidth, and held-out scoring."""

import math
from dataclasses import dataclass

import torch
from scipy.stats import poisson
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples, Variable, level_count
from depbench.estimators.chi2.bounds import chi2_terms, ratio_cap
from depbench.estimators.kde.tables import rule_of_thumb
from depbench.estimators.models.bins import checked_against_bins
from depbench.estimators.models.features import check_levels
from depbench.estimators.models.validation import held_out_interval, make_folds
from depbench.estimators.transforms import normal_scores, ranks

_FACTORS = tuple(2.0 ** (step / 2) for step in range(5, -11, -1))


@dataclass(frozen=True)
class _Axis:
    """Each row's bin. Binning first makes every later step independent of n. No centres: discrete."""

    bins: Tensor
    size: int
    centres: Tensor | None

    @staticmethod
    def of(side: Variable, size: int, random: Random) -> "_Axis":
        if side.is_discrete:
            check_levels(level_count(codes := side.codes()), len(codes))
            return _Axis(codes, level_count(codes), None)
        scores = normal_scores(side.continuous, random)[:, 0]
        edges = torch.linspace(
            float(scores.min()), float(scores.max()), size + 1, dtype=scores.dtype, device=scores.device
        )
        return _Axis(torch.bucketize(scores, edges[1:-1]), size, (edges[1:] + edges[:-1]) / 2)

    def smoother(self, width: float, like: Tensor) -> Tensor:
        if self.centres is None:
            return torch.eye(self.size, dtype=like.dtype, device=like.device)
        return (-0.5 * ((self.centres[:, None] - self.centres) / width).square()).clamp(min=-25).softmax(0)


def tuned_chi2(data: Samples, random: Random) -> Estimate:
    """The lower bound 2 E_joint[r] − E_product[r²] − 1, with r from the density table of the other folds.

    Smoothing flattens r, which biases the table's own chi2 to first order but this bound only to second.
    """
    mixed = data.x.is_discrete or data.y.is_discrete
    x, y = (_Axis.of(side, 512 if mixed else 128, random) for side in (data.x, data.y))
    folds = make_folds(len(data), random)
    cells = x.bins * y.size + y.bins
    tests = random.place(torch.stack([cells[fold.test].bincount(minlength=x.size * y.size) for fold in folds]))
    tests = tests.view(-1, x.size, y.size)
    trains, sizes = tests.sum(0) - tests, tests.sum((1, 2), keepdim=True)
    products = (tests.sum(2, keepdim=True) * tests.sum(1, keepdim=True) - tests) / (sizes - 1)
    cap = math.inf if mixed else ratio_cap(len(data))

    def smoothed(width: float) -> tuple[Tensor, Tensor]:
        left, right = x.smoother(width, tests), y.smoother(width, tests)
        table = left @ trains @ right.T
        expected = table.sum(2, keepdim=True) * table.sum(1, keepdim=True) / (len(data) - sizes)
        # A fraction of one row, added to both, pulls the ratio to 1 where there is no data.
        prior = 0.05 * left.diagonal()[:, None] * right.diagonal()
        return table, ((table + prior) / (expected + prior)).clamp(max=cap)

    def likelihood(width: float) -> float:
        ratio = smoothed(width)[1]
        return float((tests * ratio.log()).sum() - (products * ratio).sum())

    base = rule_of_thumb(len(data), 1 if mixed else 2)
    width = max((base * factor for factor in _FACTORS), key=likelihood)
    table, ratio = smoothed(width)

    def terms(parts: list[Tensor]) -> Tensor:
        own, partners = ratio.new_empty(len(data)), ratio.new_empty(len(data))
        for rows, fold_ratio in zip(parts, ratio, strict=True):
            i, j, squares = x.bins[rows], y.bins[rows], fold_ratio.square()
            own[rows] = fold_ratio[i, j]
            across = (squares @ j.bincount(minlength=y.size).to(own))[i] - squares[i, j]
            down = (i.bincount(minlength=x.size).to(own) @ squares)[j] - squares[i, j]
            partners[rows] = (across + down - across.mean()) / (len(rows) - 1)
        return chi2_terms(own, partners)

    bound = terms([fold.test for fold in folds])
    value = float(bound.mean())
    interval = held_out_interval(bound, float(terms([fold.seen for fold in folds]).mean()) - value, data)
    hgr = _held_out_hgr(table, [(x.bins[fold.test], y.bins[fold.test]) for fold in folds])
    result = Estimate(value, "chi2", interval, details={"hgr": hgr, "bandwidth": width})
    if not mixed and (tests[ratio > cap / 2].sum() >= 3 or _in_the_corners(data, random) > max(0.02, 0.1 * value)):
        result = result.doubted("Much of the dependence sits in tails too thin for a kernel: the value is too low.")
    return checked_against_bins(result, data, random)


def _in_the_corners(data: Samples, random: Random) -> float:
    """The chi2 of the four cells where both sides are extreme, counting only those fuller than chance."""
    rows = len(data)
    tail = max(rows // 100, min(10, rows // 10))
    x, y = (ranks(side.continuous, random)[:, 0] for side in (data.x, data.y))
    counts = [int((a & b).sum()) for a in (x < tail, x >= rows - tail) for b in (y < tail, y >= rows - tail)]
    expected = tail**2 / rows
    return sum((count - expected) ** 2 / tail**2 for count in counts if poisson.sf(count - 1, expected) < 2e-3)


def _held_out_hgr(tables: Tensor, tests: list[tuple[Tensor, Tensor]]) -> float:
    """The correlation, on held-out rows, of the functions that each table finds most correlated."""
    pairs = []
    for table, (i, j) in zip(tables, tests, strict=True):
        # Thin tail bins would otherwise pair up by chance and claim a correlation of 1.
        margins = [(mass + 0.02 * mass.mean()).sqrt() for mass in (table.sum(1), table.sum(0))]
        excess = table - table.sum(1, keepdim=True) * table.sum(0) / table.sum()
        scaled = excess / margins[0][:, None] / margins[1]
        left = torch.linalg.eigh(scaled @ scaled.T)[1][:, -1]  # The SVD can fail to converge on a table this smooth.
        pairs.append(torch.stack([(left / margins[0])[i], (left @ scaled / margins[1])[j]]))
    return float(torch.stack([torch.corrcoef(pair)[0, 1].nan_to_num(0.0) for pair in pairs]).mean())
