"""The test for rows that are not independent: several rows of each subject, or rows in time order."""

from dataclasses import replace

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Samples, Variable
from depbench.estimators.auto.conditioning.conditioner import Conditioner
from depbench.estimators.auto.conditioning.smoothers import LEAST_RESIDUAL_SHARE, Strata
from depbench.estimators.auto.conditioning.terms import indicators, standardised, tamed
from depbench.estimators.auto.product_test import NOTHING, Finding, combined, independent_rows, product_test
from depbench.estimators.auto.scoring.units import Frequencies, Groups, cosine_transform
from depbench.estimators.ranks import mid_ranks

# A part of the test with fewer rows than this is left out.
LEAST_ROWS = 8
# Series of white noise. They read a frequency's leverage of a half to within a fifth.
_LEVERAGE_PROBES = 32
# Below this lag-one correlation on both sides, changes say nothing that the levels do not.
_LEAST_PERSISTENCE = 0.3
_AVERAGED_LABELS = 8
# Means of groups whose sizes differ by more than this factor are too unlike to be exchangeable.
_MOST_SIZE_RATIO = 1.5


def grouped_test(data: Samples, groups: Tensor, serial: bool, random: Random) -> Finding:
    """Test within the groups and between them. Summed as one, the groups' means would drown what happens within."""
    strata = Strata.of(groups)
    parts = [_within_groups(data, strata, serial, random), _between_groups(data, strata, random)]
    return _equally([part for part in parts if part is not None])


def serial_test(data: Samples, random: Random, groups: Tensor | None = None) -> Finding:
    """Test the levels of the series, and what is new in each row.

    Two slow series hold few independent levels, but as many independent changes as rows.
    """

    def frequencies(conditioner: Conditioner) -> Frequencies:
        return _frequencies(conditioner, random)

    findings = [product_test(data, random, frequencies)]
    changes = _innovations(data, groups)
    if changes is not None:
        findings.append(product_test(changes, random, frequencies))
    return _equally(findings)


def _equally(findings: list[Finding]) -> Finding:
    return combined(findings, [1.0] * len(findings)) if findings else NOTHING


def _within_groups(data: Samples, strata: Strata, serial: bool, random: Random) -> Finding | None:
    if not (_varies_within(data.x, strata).any() and _varies_within(data.y, strata).any()):
        return None
    order = strata.codes.argsort(stable=True)
    rows = order[strata.sizes[strata.codes[order]] > 1]
    if len(rows) < LEAST_ROWS:
        return None
    codes = Strata.of(strata.codes[rows]).codes
    part = data.take(rows)
    z = _columns(part.z, _varies_within(part.z, Strata.of(codes)))
    part = replace(part, z=_beside(z, _labels(codes, z)))
    if serial:
        return serial_test(part, random, codes)
    return product_test(part, random, lambda conditioner: Groups(codes, 1 / (1 - conditioner.curve_share)))


def _between_groups(data: Samples, strata: Strata, random: Random) -> Finding | None:
    """One row a group: its means. If z varies within groups, its means do not explain theirs, so a row is drawn."""
    if len(strata.sizes) < LEAST_ROWS:
        return None
    shuffled = random.permutation(len(data))
    by_group = shuffled[strata.codes[shuffled].argsort(stable=True)]
    drawn = by_group[strata.sizes.cumsum(0) - 1]
    summary = data.take(drawn)
    units_of = None
    if not _varies_within(data.z, strata).any():
        summary = Samples(_means(data.x, strata, drawn), _means(data.y, strata, drawn), summary.z)
        both_vary = _varies_within(data.x, strata).any() and _varies_within(data.y, strata).any()
        if both_vary and strata.sizes.max() > _MOST_SIZE_RATIO * strata.sizes.min():
            units_of = independent_rows
    return None if summary.has_constant_side else product_test(summary, random, units_of)


def _varies_within(side: Variable, strata: Strata) -> Tensor:
    """For each column, continuous ones first, whether any group has two values of it."""
    member = torch.empty_like(strata.sizes).scatter_(0, strata.codes, torch.arange(len(strata.codes)).to(strata.codes))
    one_of_group = member[strata.codes]
    return torch.cat([(part != part[one_of_group]).any(0) for part in (side.continuous, side.discrete)])


def _columns(side: Variable, kept: Tensor) -> Variable:
    continuous, discrete = kept.tensor_split([side.continuous.shape[1]])
    return Variable(side.continuous[:, continuous], side.discrete[:, discrete], side.discrete_values[:, discrete])


def _beside(first: Variable, second: Variable) -> Variable:
    return Variable(
        torch.cat([first.continuous, second.continuous], 1),
        torch.cat([first.discrete, second.discrete], 1),
        torch.cat([first.discrete_values, second.discrete_values], 1),
    )


def _labels(codes: Tensor, like: Variable) -> Variable:
    return Variable(like.continuous[:, :0], codes[:, None], like.continuous.new_full((len(codes), 1), torch.nan))


def _numbers(values: Tensor, like: Variable) -> Variable:
    nothing = values[:, :0]
    return Variable(values.to(like.continuous.dtype), nothing.long(), nothing.to(like.continuous.dtype))


def _means(side: Variable, strata: Strata, drawn: Tensor) -> Variable:
    """One row a group: a column that is fixed within groups as it is, else its mean normal score or labels' shares."""
    varies = _varies_within(side, strata)
    moving = _columns(side, varies)
    is_text = moving.discrete_values[0].isnan()
    numbers = torch.cat([moving.continuous, moving.discrete_values[:, ~is_text]], 1)
    averaged = [torch.special.ndtri(mid_ranks(numbers.T)).T]
    for column in moving.discrete[:, is_text].T:
        averaged.append(indicators(column, min(_AVERAGED_LABELS, len(column.unique()) - 1)))
    # In float32, so that means which differ by rounding alone are tied.
    means = strata.means(torch.cat(averaged, 1)).float()
    return _beside(_columns(side, ~varies), _numbers(means, side)).take(drawn)


def _frequencies(conditioner: Conditioner, random: Random) -> Frequencies:
    """A slow z takes most from the slow frequencies. How much is read from what it leaves of white noise."""
    noise = random.normal(1, conditioner.rows, _LEVERAGE_PROBES).float()
    before = cosine_transform(noise).square().sum(2)[0]
    after = cosine_transform(noise - conditioner.fitted(noise)).square().sum(2)[0]
    return Frequencies(1 / (after / before).clamp(LEAST_RESIDUAL_SHARE, 1.0))


def _innovations(data: Samples, groups: Tensor | None) -> Samples | None:
    """Each continuous column less what its last value predicts, given z now and a row earlier; None if that is idle.

    A filter of one side alone keeps independent series independent, so it need not be the right filter.
    """
    now = torch.arange(1, len(data), device=data.x.continuous.device)
    if groups is not None:
        now = now[groups[1:] == groups[:-1]]
    if len(now) < LEAST_ROWS:
        return None
    z_before = data.z.take(now - 1)
    z_now = data.z.take(now)
    z = _beside(z_now, z_before)
    strata = Strata.of(z_now.codes())
    x, x_persistence = _filtered(data.x, now, z.continuous, strata)
    y, y_persistence = _filtered(data.y, now, z.continuous, strata)
    changes = Samples(x, y, z)
    if max(x_persistence, y_persistence) < _LEAST_PERSISTENCE or changes.has_constant_side:
        return None
    return changes


def _filtered(side: Variable, now: Tensor, z: Tensor, strata: Strata) -> tuple[Variable, float]:
    """The side on the rows ``now`` with its continuous columns filtered, and their largest coefficient."""
    if side.is_discrete:
        return side.take(now), 0.0
    values = standardised(side.continuous.double())
    robust = tamed(values)
    plane = strata.centred(standardised(z.double()))
    present = strata.centred(robust[now])
    past = strata.centred(robust[now - 1])
    past = past - plane @ (torch.linalg.pinv(plane) @ past)
    coefficients = ((present * past).sum(0) / past.square().sum(0)).nan_to_num().clamp(-1, 1)
    filtered = values.clone()
    filtered[now] -= coefficients * values[now - 1]
    # In float32, so that a column which only counts the rows becomes constant.
    changed = replace(side, continuous=filtered.float().to(side.continuous.dtype))
    return changed.take(now), float(coefficients.abs().max())
