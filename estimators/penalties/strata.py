"""A batch as strata, one for each level of a categorical z, with the continuous part of z removed.

A penalty's formula takes ``Strata``, which come in two forms. ``split`` reads the labels and gives each stratum its own
rows, which is the least work and needs no ``levels=``. ``masked`` gives every declared stratum all rows, with weight 0
for those of other strata. It reads no value, so it compiles, scores a stack of models, and never waits for a GPU.

The last section has the small-sample bias of a model fitted to one stratum, which ``debias=True`` subtracts.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from depbench.core.options import MAX_ELEMENTS, refuse_above
from depbench.core.samples import joint_codes
from depbench.estimators.penalties.batch import Batch
from depbench.estimators.penalties.ops import Flag, RowWeights, are_counts, at_least, choose, identity_like, solve
from depbench.estimators.strata import stratum_weights
from depbench.estimators.transforms import (
    declared_codes,
    design,
    numbered,
    one_hot,
    standardize,
    standardized_residuals,
)

_CUBIC_FROM = 12  # Rows for each column of a continuous z. With fewer, only a straight line is regressed out.
_KINK = 0.1  # |z| is rounded off within so many standard deviations of 0, so that it has a gradient.

_MIN_FREEDOM = 0.25  # Keeps logarithms finite when the fitted columns use up the rows.


class Strata(NamedTuple):
    """What a penalty scores: one stratum with only its rows, or all strata along a leading axis.

    Attributes:
        code, s: (..., rows, columns). Floats are continuous, and int64 are categorical.
        given: The continuous columns of z, if they have not been regressed out.
        weights: Of the rows. They are 0 for a row of another stratum.
        share: The weight of each stratum in the batch's value: a number, or (...).
        level: For one stratum, its row of z's labels, or a single 0. In a stack, the model's number comes first.
            None with leading axes.
        counts: With leading axes, the declared counts of s's labels.
        is_usable: Whether a stratum has enough rows and two groups, (..., 1, 1). If not, its weights are all 0, and
            its score need only be finite.
        spent: The degrees of freedom that regressing z out has used.
        dtype: The working precision.
    """

    code: Tensor
    s: Tensor
    given: Tensor | None
    weights: RowWeights
    share: Any
    level: tuple[int, ...] | None
    counts: tuple[int, ...] | None
    is_usable: Flag
    spent: Any
    dtype: torch.dtype

    @property
    def rows(self) -> int:
        return self.code.shape[-2]

    @property
    def freedom(self) -> Any:
        """The independent rows that are left once means and z are fitted, and at least 1."""
        return at_least(self.weights.effective - 1 - self.spent, 1)

    def for_model(self, flag: Flag) -> Flag:
        """Whether a flag (..., 1, 1) holds in any usable stratum: one element for each model."""
        if isinstance(self.is_usable, bool):
            return flag if isinstance(flag, bool) else flag.reshape(())
        return (self.is_usable & flag).flatten(-3).any(-1)

    def standardized(self, variable: Tensor) -> Tensor:
        """Z-scores within each stratum, and 0 in the other rows."""
        return standardize(variable, self.weights)

    def indicators(self, labels: Tensor) -> Tensor:
        """(..., rows, classes). A declared class has its column even if it is absent."""
        return one_hot(labels, self.dtype, self.counts)

    def codes(self, labels: Tensor) -> Tensor:
        """One number for each combination of labels, shape (..., rows)."""
        if labels.shape[-1] == 1:
            return labels[..., 0]
        return joint_codes(labels) if self.counts is None else declared_codes(labels, self.counts)

    def design(self, variable: Tensor, degree: int) -> Tensor:
        """Centred regression features: indicators, or z-scores and their bounded powers up to ``degree``."""
        return design(variable, self.dtype, degree, self.weights, self.counts)

    def regressed(self) -> "Strata":
        """With the effect of z's continuous columns removed from the mean and the scale of the continuous variables.

        The mean is a cubic in each column of z. The log of the scale has |z| too, for a spread that grows both ways.
        """
        if self.given is None:
            return self
        code = self.code
        if not (code.is_floating_point() or self.s.is_floating_point()):
            code = self.design(code, 1)
        width = self.given.shape[-1]
        has_rows = self.weights.total >= _CUBIC_FROM * width
        features = self.design(self.given, 1 if has_rows is False else 3)
        if isinstance(has_rows, Tensor):
            is_linear = torch.arange(3 * width, device=features.device) < width
            features = features * (has_rows | is_linear)
        distances = self.weights.centred((features[..., :width].square() + _KINK**2).sqrt())
        scale_features = torch.cat([features, distances], -1) * has_rows

        def without_z(variable: Tensor) -> Tensor:
            if not variable.is_floating_point():
                return variable
            return standardized_residuals(self.standardized(variable), features, scale_features, self.weights)

        return self._replace(
            code=without_z(code), s=without_z(self.s), given=None, spent=choose(has_rows, 3 * width, width)
        )

    def repeated(self) -> "Strata":
        """One stratum with its rows repeated by their weights, for a penalty that takes none."""
        if self.weights.values is None:
            return self
        rows = repeated_rows(self.weights.values)
        return self._replace(code=self.code[rows], s=self.s[rows], weights=RowWeights.equal(len(rows)))


class Partition(NamedTuple):
    """The strata of a batch. A flag is a tensor with one element a model, or a bool.

    Attributes:
        is_tiny: Too few rows count.
        is_incomplete: It is not tiny, but a stratum is not usable or lacks a group that the batch has.
    """

    strata: list[Strata]
    is_tiny: Flag
    is_incomplete: Flag


def repeated_rows(weight: Tensor) -> Tensor:
    """Row numbers, each as often as its weight (rows, 1) says.

    Other weights than small whole numbers are scaled to a mean of 1, and rounded so that the errors do not add up.
    """
    if not are_counts(weight):
        weight = weight * (int((weight > 0).sum()) / float(weight.sum()))
    ends = weight[:, 0].cumsum(0).round().long()
    return torch.repeat_interleave(ends.diff(prepend=ends.new_zeros(1)))


def split(batch: Batch, weighting: str, min_rows: int, model: tuple[int, ...], checks_spread: bool) -> Partition:
    """The usable strata of one model's batch, each with only its own rows.

    Args:
        model: What each level starts with: the model's number in a stack, or nothing.
        checks_spread: With False, a continuous s is taken to vary in a batch without strata, and is not read.
    """
    batch = _counted_rows(batch)
    are_repeats = None if batch.weight is None else are_counts(batch.weight)
    if batch.row_weights.total < min_rows:
        return Partition([], True, False)
    parts = _by_level(batch)
    sizes = [part.rows if part.weight is None else float(part.weight.sum()) for part in parts]
    is_trusted = not checks_spread and batch.z.labels is None and batch.s.labels is None
    group_counts = [2 if is_trusted else _group_count(part.attribute) for part in parts]

    usable = []
    for part, share, groups in zip(parts, stratum_weights(sizes, weighting), group_counts, strict=True):
        weights = _row_weights(part, are_repeats)
        if groups < 2 or weights.total < min_rows:
            continue
        level = model + ((0,) if part.z.labels is None else tuple(part.z.labels[0].tolist()))
        given = part.z.continuous
        usable.append(Strata(part.code, part.attribute, given, weights, share, level, None, True, 0, batch.dtype))
    lacks_group = len(parts) > 1 and min(group_counts) < _group_count(batch.attribute)
    return Partition(usable, False, len(usable) < len(parts) or lacks_group)


def _counted_rows(batch: Batch) -> Batch:
    if batch.weight is None:
        return batch
    batch = batch.take(batch.weight[:, 0].nonzero()[:, 0])
    assert batch.weight is not None
    return batch._replace(weight=None) if (batch.weight == 1).all() else batch


def _row_weights(batch: Batch, are_repeats: Tensor | None) -> RowWeights:
    if batch.weight is None or are_repeats is None:
        return RowWeights.equal(batch.rows)
    return RowWeights.counting(batch.weight, are_repeats)


def _by_level(batch: Batch) -> list[Batch]:
    if batch.z.labels is None:
        return [batch]
    codes = joint_codes(batch.z.labels)
    return [batch.take(rows) for rows in codes.argsort(stable=True).split(codes.bincount().tolist())]


def _group_count(s: Tensor) -> int:
    """The number of groups; for a continuous s, 1 if it is constant and otherwise 2."""
    if s.is_floating_point():
        return 1 + int((s != s[:1]).any())
    return numbered(s)[1]


def masked(batch: Batch, weighting: str, min_rows: int) -> Partition:
    """Every declared stratum at once, along a new axis before the rows. No value is read."""
    classes = math.prod(batch.s.counts or ())
    size = batch.strata_count * max(classes * batch.rows, batch.code.numel())
    refuse_above(size, MAX_ELEMENTS, "levels of z × rows × columns or labels", "Merge rare labels.")
    members = _members(batch)
    weights = RowWeights.of(members, is_mask=True)
    pooled = weights.total.sum(-3)
    if not batch.is_mask:
        assert batch.weight is not None
        are_repeats = are_counts(batch.weight)
        weights = RowWeights.counting(members, are_repeats.unsqueeze(-3))
        pooled = batch.row_weights.total

    s = _for_each_stratum(batch.attribute, batch)
    has_groups, lacks_group = _groups(s, batch, weights)
    is_usable = has_groups & (weights.total >= min_rows)
    sizes = members.sum(-2, keepdim=True)
    is_present = sizes > 0
    is_tiny = pooled[..., 0, 0] < min_rows
    is_flawed = (is_present & (lacks_group | ~is_usable)).flatten(-3).any(-1)

    claims = sizes if weighting == "frequency" else is_present.to(batch.dtype)
    shares = torch.where(is_usable, claims / claims.sum(-3, keepdim=True), 0.0)[..., 0, 0]
    if batch.weight is None and batch.z.labels is None:
        weights = RowWeights.equal(batch.rows)
    else:
        # A stratum that is not usable keeps a total that every formula can divide by.
        weights = RowWeights(weights.apply(is_usable), weights.total.clamp(min=min_rows), batch.is_mask)
    code = _for_each_stratum(batch.code, batch)
    given = None if batch.z.continuous is None else _for_each_stratum(batch.z.continuous, batch)
    strata = Strata(code, s, given, weights, shares, None, batch.s.counts, is_usable, 0, batch.dtype)
    return Partition([strata], is_tiny, is_flawed & ~is_tiny)


def _for_each_stratum(columns: Tensor, batch: Batch) -> Tensor:
    return columns.unsqueeze(-3).expand(*columns.shape[:-2], batch.strata_count, -1, -1)


def _members(batch: Batch) -> Tensor:
    """The weight of each row in each stratum, (..., strata, rows, 1)."""
    if batch.z.labels is None:
        members = torch.ones_like(batch.code[..., :1]).unsqueeze(-3)
    else:
        levels = torch.arange(batch.strata_count, device=batch.code.device)
        codes = declared_codes(batch.z.labels, batch.level_counts)
        members = (codes[..., None, :, None] == levels[:, None, None]).to(batch.dtype)
    return members if batch.weight is None else members * batch.weight.unsqueeze(-3)


def _groups(s: Tensor, batch: Batch, weights: RowWeights) -> tuple[Tensor, Tensor]:
    """Whether s varies in each stratum, and whether the stratum lacks a group that another has: (..., 1, 1)."""
    if s.is_floating_point():
        low = weights.blank(s.detach(), math.inf).amin(-2, keepdim=True)
        high = weights.blank(s.detach(), -math.inf).amax(-2, keepdim=True)
        is_constant = (high <= low).all(-1, keepdim=True)
        return ~is_constant, is_constant
    is_present = weights.sum(one_hot(s, batch.dtype, batch.s.counts)) > 0
    is_missing = is_present.any(-3, keepdim=True) & ~is_present
    return is_present.sum(-1, keepdim=True) > 1, is_missing.any(-1, keepdim=True)


# Small-sample bias.


def crowding_ridge(columns: Any, rows: Any) -> Any:
    """A ridge for unit variances that is 0 until the columns are half the rows, and 1 when they are as many."""
    return at_least(2 * columns / rows - 1, 0) ** 2


def fitted_columns(covariance: Tensor, damped: Tensor) -> Tensor:
    """tr(damped⁻¹ covariance): how many columns a ridge fit really uses, (..., 1, 1). Constant ones count for 0."""
    ratios = solve(damped, covariance)
    return (ratios * identity_like(ratios)).sum((-2, -1), keepdim=True)


def chance_information(first: Tensor, second: Tensor, freedom: Any) -> Tensor:
    """The mean excess of the Gaussian mutual information between so many columns, fitted to ``freedom`` + 1 rows.

    From the mean log determinant of a Wishart matrix, whose sum of digammas is taken as an integral so that the
    counts need not be whole. For Gaussian data it does not depend on the true information.
    """

    def integral(used: Tensor) -> Tensor:
        left = (freedom - 0.5 - used).clamp(min=_MIN_FREEDOM)
        return left * (left / freedom).log()

    return 0.5 * (integral(0 * first) - integral(first) - integral(second) + integral(first + second))


def chance_spread(errors: Tensor, sizes: Tensor, weights: RowWeights) -> Tensor:
    """The variance, by chance, of a group's mean square over the pooled one: (..., groups, d).

    Args:
        errors: (..., rows, d), about the means of their groups.
        sizes: The groups' total weights, (..., groups, 1).
        weights: Of the rows.
    """
    squares = errors.square()
    kurtosis = weights.mean(squares.square()) / (weights.mean(squares).square() + torch.finfo(errors.dtype).eps)
    rows = (sizes * weights.effective / weights.total).clamp(min=1)
    return (kurtosis - 1).clamp(min=0) * (1 / rows - 1 / at_least(weights.effective, 1)).clamp(min=0)
