"""Mutual information from a trained critic, scored on rows that it has never met."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from depbench.core.options import check_between, check_choice, check_count, check_flag
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples, Variable
from depbench.estimators.base import Estimator
from depbench.estimators.diagnostics.saturation import saturation
from depbench.estimators.models.bins import doubted_by_bins
from depbench.estimators.models.cost import model_rows
from depbench.estimators.models.features import model_inputs
from depbench.estimators.models.validation import held_out_interval, too_few_rows
from depbench.estimators.neural import bounds
from depbench.estimators.neural.critics import Critic, Gaussian, Separable
from depbench.estimators.neural.fitting import BATCH, Fit, fit, training
from depbench.estimators.strata import WEIGHTINGS, by_strata, stratum_weights, usable_strata
from depbench.estimators.traits import Cost, Traits

_FOLDS = 4
_BLOCK = 1250  # Rows that are scored against each other.
_EPOCHS, _MAX_STEPS = 25, 300

_COST = Cost(estimate_rows=model_rows, permutation="train-once")


class _Reading(NamedTuple):
    """Held-out terms of the bound and of a lower bound, in the folds' order; and the latter's in-sample excess."""

    terms: Tensor
    lower: Tensor
    optimism: float
    late_gain: float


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

    def test_statistic(self, data: Samples, random: Random) -> tuple[Samples, Callable[[Tensor], float]]:
        """A critic is trained once on half of the rows, and only the other half is permuted, so the test is exact."""
        strata, scored, pairs, constant = usable_strata(self, data), [], [], 0.0
        for rows, weight in zip(strata, stratum_weights(list(map(len, strata)), self.strata), strict=True):
            if (part := data.take(rows)).has_constant_side:
                continue
            held, pool = random.permutation(len(rows)).tensor_split(2)
            with training():
                x, y, critic, found = self._fit([part.x], [part.y], [pool], self._steps(len(rows), len(data)), random)
            left, right = (side[0].double() for side in critic.embed(found.weights, x[None, held], y[None, held]))
            # A shuffle moves only the real pairs' scores. The rest of the bound is added as a constant.
            value = float(_terms([self.bound()], critic, found.weights[0], x, y, held)[0].mean())
            constant += weight * (value - float((left * right).sum(1).mean()))
            scored.append(rows[held])
            pairs.append((left * (weight / len(held)), right))
        if not pairs:
            return data, lambda order: 0.0
        width = max(left.shape[1] for left, _ in pairs)  # A stratum may lack some labels.
        left, right = (
            torch.cat([torch.nn.functional.pad(side, (0, width - side.shape[1])) for side in sides])
            for sides in zip(*pairs, strict=True)
        )
        return data.take(torch.cat(scored)), lambda order: constant + float((left * right[order]).sum())

    def _steps(self, rows: int, total: int) -> int:
        """The strata share the steps, so that a discrete z costs little more time."""
        return self.steps or min(math.ceil(_EPOCHS * rows / BATCH), round(_MAX_STEPS * math.sqrt(rows / total)) + 1)

    def _fit(
        self, left: list[Variable], right: list[Variable], pools: list[Tensor], steps: int, random: Random
    ) -> tuple[Tensor, Tensor, Critic, Fit]:
        x, y = (model_inputs(*sides).float() for sides in (left, right))
        critic = self.critic(x.shape[1], y.shape[1], any(side.discrete.shape[1] for side in right))
        return x, y, critic, fit(critic, self.bound(), x, y, pools, steps, self.warm_start, random)

    def _read(self, left: Variable, right: list[Variable], order: Tensor, steps: int, random: Random) -> _Reading:
        tests = order.tensor_split(_FOLDS)
        pools = [torch.cat([*tests[k + 1 :], *tests[:k]]) for k in range(_FOLDS)]
        with training():
            x, y, critic, found = self._fit([left], right, pools, steps, random)
        both, outside, inside = list(dict.fromkeys([self.bound(), self.lower_bound()])), [], []
        for weights, test, trained in zip(found.weights, tests, found.trained, strict=True):
            outside.append(_terms(both, critic, weights, x, y, test))
            inside.append(_terms(both[-1:], critic, weights, x, y, trained[-min(len(test), _BLOCK) :]).mean())
        terms = torch.cat(outside, 1)
        return _Reading(terms[0], terms[-1], float(torch.stack(inside).mean() - terms[-1].mean()), found.late_gain)

    def _within(self, data: Samples, total: int, random: Random) -> Estimate:
        order, steps = random.permutation(len(data)), self._steps(len(data), total)
        whole = self._read(data.x, [data.y, data.z], order, steps, random)
        terms, lower, slack = whole.terms, whole.lower, 0.0
        if data.z.width:
            alone = self._read(data.x, [data.z], order, steps, random)
            terms, lower, slack = terms - alone.terms, lower - alone.lower, max(0.0, alone.optimism / 2)
        value, (low, high) = float(terms.mean()), held_out_interval(terms, whole.optimism, data)
        low = min(low, held_out_interval(lower, whole.optimism, data)[0]) - slack
        result = Estimate(value, "mi", (low, high), details={"optimism": whole.optimism})
        doubts = self._doubts(value, float(lower.mean()), whole, len(data))
        return doubted_by_bins(result, data, random).doubted(too_few_rows(data), saturation(data, random), *doubts)

    def _doubts(self, value: float, lower: float, reading: _Reading, rows: int) -> list[str]:
        doubts, tolerance = [], max(0.05, 0.25 * abs(value))
        if float(reading.lower.mean()) > math.log(min(rows / _FOLDS, _BLOCK)) - 2:
            doubts.append(
                "The estimate is saturated: it nears the log of the rows scored, the most that they can show."
            )
        if reading.optimism > 2 * tolerance or lower < -0.05:
            doubts.append(
                "The critic does much worse on new rows than on its own, so the bound is loose: it needs rows."
            )
        if reading.late_gain > 0.2 * tolerance:
            doubts.append("The critic was still improving when its steps ran out. Raise steps.")
        if abs(value - lower) > tolerance:
            doubts.append(f"This upper bound is loose: the same critic's lower bound is {lower:.3g}.")
        return doubts


def _terms(kinds: list[bounds.Bound], critic: Critic, weights: Tensor, x: Tensor, y: Tensor, rows: Tensor) -> Tensor:
    """(bounds, rows), from square blocks of scores."""
    blocks = rows.tensor_split(math.ceil(len(rows) / _BLOCK))
    scores = (critic.scores(weights[None], x[None, block], y[None, block])[0] for block in blocks)
    return torch.cat([torch.stack([kind.terms(block) for kind in kinds]) for block in scores], 1).double()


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
        check_between("clip", self.clip, 0, 50)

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
        return (Separable if labels else Gaussian)(x_width, y_width)
