"""Mutual information from a trained critic, scored on rows that it has never met."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.options import check_between, check_choice, check_count, check_flag
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples, Variable
from depbench.estimators.base import Estimator, Statistic
from depbench.estimators.diagnostics.saturation import saturation
from depbench.estimators.models.bins import doubted_by_bins
from depbench.estimators.models.cost import model_rows
from depbench.estimators.models.features import model_inputs
from depbench.estimators.models.validation import held_out_interval, too_few_rows
from depbench.estimators.neural import bounds
from depbench.estimators.neural.critics import Critic, Gaussian, Separable
from depbench.estimators.neural.fitting import BATCH, Fit, fit, training
from depbench.estimators.strata import WEIGHTINGS, by_strata
from depbench.estimators.testing.stratified import Level, varying_levels
from depbench.estimators.traits import Cost, Traits

# Of the nats between the lower bound and the log of the rows scored together, which no such bound can exceed.
NEAR_CEILING = Doubt(
    "near-ceiling",
    "The estimate is saturated: it nears the log of the rows scored, the most that they can show.",
    threshold=2,
)
# The next three thresholds are in tolerances: this share of the value, or an amount that is negligible in itself.
_TOLERATED_SHARE = 0.25
_NEGLIGIBLE_NATS = 0.05
# Of the excess of the in-sample bound. It also fires if the held-out bound is below 0 by more than is negligible.
OVERFITTED_CRITIC = Doubt(
    "overfitted-critic",
    "The critic does much worse on new rows than on its own, so the bound is loose: it needs rows.",
    threshold=2,
)
# Of the gain in the last quarter of the steps.
UNFINISHED_CRITIC = Doubt(
    "unfinished-critic", "The critic was still improving when its steps ran out. Raise steps.", threshold=0.2
)
# Of the gap between an upper bound and the lower one.
LOOSE_BOUND = Doubt(
    "loose-bound", "This upper bound is loose: the same critic's lower bound is {lower:.3g}.", threshold=1
)

_FOLDS = 4
# Rows that are scored against each other.
_BLOCK = 1250
# The default training: so many passes over the rows, in at most so many steps.
_EPOCHS = 25
_MAX_STEPS = 300
# SMILE's e^clip must leave room for a sum in float32.
_MAX_CLIP = 50

_COST = Cost(estimate_rows=model_rows, permutation="train-once")


class _Trained(NamedTuple):
    """The inputs of all rows, and a critic with one set of weights for each pool of them."""

    x: Tensor
    y: Tensor
    critic: Critic
    fit: Fit


class _Reading(NamedTuple):
    """Held-out terms of the bound and of a lower bound, in the folds' order; and the latter's in-sample excess."""

    terms: Tensor
    lower: Tensor
    optimism: float
    late_gain: float


class _HeldOut(NamedTuple):
    """One level's share of a test statistic: ``constant`` + Σ x ∘ y over the embeddings of its held-out ``rows``."""

    rows: Tensor
    x: Tensor
    y: Tensor
    constant: float


@dataclass(frozen=True)
class Neural(Estimator):
    """Four critics, each scored on the quarter of the rows that neither trained it nor chose when it stopped.

    Inputs are normal scores and indicators. Given a continuous z, the value is I(x; y, z) − I(x; z), and no bound.

    Attributes:
        steps: Adam steps at most, on batches of 128. By default, 25 passes over the rows and at most 300.
        warm_start: Start each critic at the Gaussian that fits its training rows, and not at zero.
        strata: How the levels of a discrete z are weighted: ``"frequency"`` or ``"uniform"``.
    """

    min_rows: ClassVar[int] = 20

    steps: int | None = None
    warm_start: bool = True
    strata: str = "frequency"

    def __post_init__(self) -> None:
        if self.steps is not None:
            check_count("steps", self.steps)
        check_flag("warm_start", self.warm_start)
        check_choice("strata", self.strata, WEIGHTINGS)

    def bound(self) -> bounds.Bound:
        raise NotImplementedError

    def lower_bound(self) -> bounds.Bound:
        return self.bound()

    def critic(self, x_width: int, y_width: int, labels: bool) -> Critic:
        """``labels`` says whether y holds any."""
        return Separable(x_width, y_width)

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        return by_strata(self, data, self.strata, lambda part: self._within(part, len(data), random))

    def test_statistic(self, data: Samples, random: Random) -> tuple[Samples, Statistic]:
        """A critic is trained once on half of the rows, and only the other half is permuted, so the test is exact."""
        parts = [self._held_out(level, len(data), random) for level in varying_levels(self, data, self.strata)]
        if not parts:
            return data, lambda order: 0.0
        x = _stacked([part.x for part in parts])
        y = _stacked([part.y for part in parts])
        constant = sum(part.constant for part in parts)
        tested = data.take(torch.cat([part.rows for part in parts]))
        return tested, lambda order: constant + float((x * y[order]).sum())

    def _held_out(self, level: Level, total_rows: int, random: Random) -> _HeldOut:
        held, pool = random.permutation(len(level.rows)).tensor_split(2)
        trained = self._train(level.data.x, [level.data.y], [pool], self._steps(len(level.rows), total_rows), random)
        weights = trained.fit.weights
        embeddings = trained.critic.embed(weights, trained.x[None, held], trained.y[None, held])
        x, y = (side[0].double() for side in embeddings)
        # A shuffle moves only the real pairs' scores. The rest of the bound is a constant.
        value = float(_terms([self.bound()], trained, weights[0], held)[0].mean())
        rest = value - float((x * y).sum(1).mean())
        return _HeldOut(level.rows[held], x * (level.weight / len(held)), y, level.weight * rest)

    def _within(self, data: Samples, total_rows: int, random: Random) -> Estimate:
        order = random.permutation(len(data))
        steps = self._steps(len(data), total_rows)
        whole = self._read(data.x, [data.y, data.z], order, steps, random)
        terms = whole.terms
        lower = whole.lower
        shortfall_of_z = 0.0
        if data.z.width:
            z_alone = self._read(data.x, [data.z], order, steps, random)
            terms = terms - z_alone.terms
            lower = lower - z_alone.lower
            shortfall_of_z = max(0.0, z_alone.optimism / 2)  # What its critic misses, the difference gains.

        value = float(terms.mean())
        low, high = held_out_interval(terms, whole.optimism, data)
        low_of_lower, _ = held_out_interval(lower, whole.optimism, data)
        interval = (min(low, low_of_lower) - shortfall_of_z, high)
        result = Estimate(value, "mi", interval, details={"optimism": whole.optimism})
        result = doubted_by_bins(result, data, random)
        doubts = _doubts_of_the_critic(value, float(lower.mean()), whole)
        return result.doubted(too_few_rows(data), saturation(data, random), *doubts)

    def _read(self, x: Variable, others: list[Variable], order: Tensor, steps: int, random: Random) -> _Reading:
        tests = order.tensor_split(_FOLDS)
        pools = [torch.cat([*tests[k + 1 :], *tests[:k]]) for k in range(_FOLDS)]
        trained = self._train(x, others, pools, steps, random)
        kinds = list(dict.fromkeys([self.bound(), self.lower_bound()]))  # One, if the bound is a lower one.
        outside = []
        inside = []
        for weights, test, seen in zip(trained.fit.weights, tests, trained.fit.trained, strict=True):
            outside.append(_terms(kinds, trained, weights, test))
            inside.append(_terms(kinds[-1:], trained, weights, seen[-min(len(test), _BLOCK) :]).mean())
        terms = torch.cat(outside, 1)
        optimism = float(torch.stack(inside).mean() - terms[-1].mean())
        return _Reading(terms[0], terms[-1], optimism, trained.fit.late_gain)

    def _train(self, x: Variable, others: list[Variable], pools: list[Tensor], steps: int, random: Random) -> _Trained:
        with training():
            left = model_inputs(x).float()
            right = model_inputs(*others).float()
            critic = self.critic(left.shape[1], right.shape[1], any(side.discrete.shape[1] for side in others))
            fitted = fit(critic, self.bound(), left, right, pools, steps, self.warm_start, random)
        return _Trained(left, right, critic, fitted)

    def _steps(self, rows: int, total_rows: int) -> int:
        """The strata share the steps, so that a discrete z costs little more time."""
        share = round(_MAX_STEPS * math.sqrt(rows / total_rows)) + 1
        return self.steps or min(math.ceil(_EPOCHS * rows / BATCH), share)


def _terms(kinds: list[bounds.Bound], trained: _Trained, weights: Tensor, rows: Tensor) -> Tensor:
    """Each bound's term for each row, shape (bounds, rows), from square blocks of scores."""
    terms = []
    for block in rows.tensor_split(math.ceil(len(rows) / _BLOCK)):
        scores = trained.critic.scores(weights[None], trained.x[None, block], trained.y[None, block])[0]
        terms.append(torch.stack([kind.terms(scores) for kind in kinds]))
    return torch.cat(terms, 1).double()


def _stacked(embeddings: list[Tensor]) -> Tensor:
    """One below the other, padded with zeros, since a stratum may lack some labels."""
    width = max(part.shape[1] for part in embeddings)
    return torch.cat([torch.nn.functional.pad(part, (0, width - part.shape[1])) for part in embeddings])


def _doubts_of_the_critic(value: float, lower: float, whole: _Reading) -> list[Doubt | None]:
    tolerance = max(_NEGLIGIBLE_NATS, _TOLERATED_SHARE * abs(value))
    ceiling = math.log(min(len(whole.terms) / _FOLDS, _BLOCK))
    is_overfitted = whole.optimism > OVERFITTED_CRITIC.limit * tolerance or lower < -_NEGLIGIBLE_NATS
    return [
        NEAR_CEILING.if_below(ceiling - float(whole.lower.mean())),
        OVERFITTED_CRITIC.when(is_overfitted),
        UNFINISHED_CRITIC.if_above(whole.late_gain / tolerance),
        LOOSE_BOUND.if_above(abs(value - lower) / tolerance, lower=lower),
    ]


@dataclass(frozen=True)
class Mine(Neural):
    """The Donsker–Varadhan lower bound."""

    name: ClassVar[str] = "mine"
    traits: ClassVar[Traits] = Traits("mi", "MINE", cost=_COST)

    def bound(self) -> bounds.Bound:
        return bounds.DonskerVaradhan()


@dataclass(frozen=True)
class Nwj(Neural):
    """The lower bound of Nguyen, Wainwright and Jordan."""

    name: ClassVar[str] = "nwj"
    traits: ClassVar[Traits] = Traits("mi", "NWJ", cost=_COST)

    def bound(self) -> bounds.Bound:
        return bounds.NguyenWainwrightJordan()


@dataclass(frozen=True)
class InfoNce(Neural):
    """The contrastive lower bound, against up to 1,250 rows."""

    name: ClassVar[str] = "infonce"
    traits: ClassVar[Traits] = Traits("mi", "InfoNCE", cost=_COST)

    def bound(self) -> bounds.Bound:
        return bounds.Contrastive()


@dataclass(frozen=True)
class Smile(Neural):
    """Donsker–Varadhan with the ratio clipped to e^±clip, which trades variance for bias."""

    name: ClassVar[str] = "smile"
    traits: ClassVar[Traits] = Traits("mi", "SMILE", cost=_COST)

    clip: float = 5.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_between("clip", self.clip, 0, _MAX_CLIP)

    def bound(self) -> bounds.Bound:
        return bounds.Smoothed(self.clip)


@dataclass(frozen=True)
class Club(Neural):
    """The contrastive log-ratio upper bound. Its interval starts at the same critic's InfoNCE lower bound."""

    name: ClassVar[str] = "club"
    traits: ClassVar[Traits] = Traits("mi", "CLUB", cost=_COST)

    def bound(self) -> bounds.Bound:
        return bounds.LogRatio()

    def lower_bound(self) -> bounds.Bound:
        return bounds.Contrastive()

    def critic(self, x_width: int, y_width: int, labels: bool) -> Critic:
        if labels:
            return Separable(x_width, y_width)
        return Gaussian(x_width, y_width)
