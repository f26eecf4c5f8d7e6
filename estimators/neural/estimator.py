"""Mutual information from a trained critic, scored on rows that it has never met."""

import math
from dataclasses import dataclass, field
from itertools import accumulate
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.options import check_between, check_choice, check_count, check_flag
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples, Variable
from depbench.estimators.base import Statistic
from depbench.estimators.diagnostics.saturation import saturation
from depbench.estimators.models.cost import model_rows
from depbench.estimators.models.features import model_inputs
from depbench.estimators.models.validation import Folds, held_out_interval, make_folds, or_independence, too_few_rows
from depbench.estimators.neural import bounds
from depbench.estimators.neural.critics import Critic, Gaussian, JointMine, JointNwj, Separable, Towers, standard_inputs
from depbench.estimators.neural.fitting import BATCH, Fit, Scored, bound_terms, fit, held_out_terms, training
from depbench.estimators.review import Reviewed
from depbench.estimators.strata import WEIGHTINGS, by_strata
from depbench.estimators.testing.permutation import Level, varying_levels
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
_FORMS = ("warm", "published")
# SMILE's e^clip must leave room for a sum in float32.
_MAX_CLIP = 50

_COST = Cost(estimate_rows=model_rows, permutation="train-once")


class _Schedule(NamedTuple):
    """The default training: so many passes over the rows, in at most so many steps."""

    epochs: int
    steps: int


_WARM_SCHEDULE = _Schedule(25, 300)
_PUBLISHED_SCHEDULE = _Schedule(100, 1500)


class _Trained(NamedTuple):
    """The inputs of all rows, and a critic with one set of weights for each subset of them."""

    x: Tensor
    y: Tensor
    critic: Critic
    fit: Fit

    def scoring(self, copy: int, rows: Tensor) -> Scored:
        return Scored(self.critic, self.fit.weights[copy], self.x[rows], self.y[rows])


class _CrossFit(NamedTuple):
    """Held-out terms of the bound and of a lower bound, in the folds' order; and the latter's in-sample excess."""

    terms: Tensor
    lower: Tensor
    optimism: float
    late_gain: float
    block_rows: int


class _HeldOut(NamedTuple):
    """One level's share of a test statistic, as a function of an order of its held-out ``rows``."""

    rows: Tensor
    share: Statistic


@dataclass(frozen=True)
class Neural(Reviewed):
    """Four critics, each scored on the quarter of the rows that neither trained it nor chose when it stopped.

    Inputs are normal scores and indicators. Given a continuous z, the value is I(x; y, z) − I(x; z), and no bound.

    Attributes:
        steps: Adam steps at most, on batches of 128. By default, 25 passes over the rows and at most 300.
        warm_start: Start each critic at the Gaussian that fits its training rows, and not at zero.
        strata: How the levels of a discrete z are weighted: ``"frequency"`` or ``"uniform"``.
        second_opinion: Check the estimate against other kinds of model. It never changes the value.
    """

    min_rows: ClassVar[int] = 20
    misfit: ClassVar[tuple[Doubt, ...]] = (
        *Reviewed.misfit,
        NEAR_CEILING,
        OVERFITTED_CRITIC,
        UNFINISHED_CRITIC,
        LOOSE_BOUND,
    )

    steps: int | None = None
    warm_start: bool = True
    strata: str = "frequency"

    def __post_init__(self) -> None:
        super().__post_init__()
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

    def inputs(self, *variables: Variable) -> Tensor:
        return model_inputs(*variables)

    def schedule(self) -> _Schedule:
        return _WARM_SCHEDULE

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        return by_strata(self, data, self.strata, lambda part: self._within(part, len(data), random))

    def test_statistic(self, data: Samples, random: Random) -> tuple[Samples, Statistic]:
        """A critic is trained once on half of the rows, and only the other half is permuted, so the test is exact."""
        parts = [self._held_out(level, len(data), random) for level in varying_levels(self, data, self.strata)]
        if not parts:
            return data, lambda order: 0.0
        sizes = [len(part.rows) for part in parts]
        starts = list(accumulate(sizes, initial=0))

        def statistic(order: Tensor) -> float:
            levels = zip(parts, order.split(sizes), starts, strict=False)
            return sum(part.share(own - start) for part, own, start in levels)

        return data.take(torch.cat([part.rows for part in parts])), statistic

    def _held_out(self, level: Level, total_rows: int, random: Random) -> _HeldOut:
        held, subset = random.permutation(len(level.rows)).tensor_split(2)
        trained = self._train(level.data.x, [level.data.y], [subset], self._steps(len(level.rows), total_rows), random)
        total = trained.critic.total_score(trained.fit.weights, trained.x[None, held], trained.y[None, held])
        # A shuffle moves only the real pairs' scores. The rest of the bound is a constant.
        terms, _ = bound_terms([self.bound()], trained.scoring(0, held))
        rest = float(terms.mean()) - total(torch.arange(len(held), device=held.device)) / len(held)
        return _HeldOut(level.rows[held], lambda order: level.weight * (rest + total(order) / len(held)))

    def _within(self, data: Samples, total_rows: int, random: Random) -> Estimate:
        folds = make_folds(len(data), random, count=_FOLDS, max_train=len(data))
        steps = self._steps(len(data), total_rows)
        whole = self._cross_fit(data.x, [data.y, data.z], folds, steps, random)
        terms = whole.terms
        lower = whole.lower
        shortfall_of_z = 0.0
        if data.z.width:
            z_alone = self._cross_fit(data.x, [data.z], folds, steps, random)
            terms = terms - z_alone.terms
            lower = lower - z_alone.lower
            shortfall_of_z = max(0.0, z_alone.optimism / 2)  # What its critic misses, the difference gains.

        value = float(terms.mean())
        low, high = held_out_interval(terms, whole.optimism, data)
        low_of_lower, _ = held_out_interval(lower, whole.optimism, data)
        interval = (min(low, low_of_lower) - shortfall_of_z, high)
        result = Estimate(value, "mi", interval, details={"model": "critic", "optimism": whole.optimism})
        result = or_independence(result)
        doubts = _doubts_of_the_critic(value, float(lower.mean()), whole)
        return result.doubted(too_few_rows(data), saturation(data, random), *doubts)

    def _cross_fit(self, x: Variable, others: list[Variable], folds: Folds, steps: int, random: Random) -> _CrossFit:
        tests = [fold.test for fold in folds]
        trained = self._train(x, others, [fold.train for fold in folds], steps, random)
        objectives = list(dict.fromkeys([self.bound(), self.lower_bound()]))  # One, if the bound is a lower one.
        terms, clipping = held_out_terms(objectives, [trained.scoring(copy, test) for copy, test in enumerate(tests)])
        block_rows = min(len(tests[0]), trained.critic.block_rows)
        inside = []
        for copy, (test, seen) in enumerate(zip(tests, trained.fit.trained, strict=True)):
            own = seen[-min(len(test), Critic.block_rows) :]
            inside.append(bound_terms(objectives[-1:], trained.scoring(copy, own), clipping)[0].mean())
        optimism = float(torch.stack(inside).mean() - terms[-1].mean())
        return _CrossFit(terms[0], terms[-1], optimism, trained.fit.late_gain, block_rows)

    def _train(
        self, x: Variable, others: list[Variable], subsets: list[Tensor], steps: int, random: Random
    ) -> _Trained:
        with training():
            left = self.inputs(x).float()
            right = self.inputs(*others).float()
            critic = self.critic(left.shape[1], right.shape[1], any(variable.discrete.shape[1] for variable in others))
            fitted = fit(critic, self.bound(), left, right, subsets, steps, self.warm_start, random)
        return _Trained(left, right, critic, fitted)

    def _steps(self, rows: int, total_rows: int) -> int:
        """The strata share the steps, so that a discrete z costs little more time."""
        schedule = self.schedule()
        share = round(schedule.steps * math.sqrt(rows / total_rows)) + 1
        return self.steps or min(math.ceil(schedule.epochs * rows / BATCH), share)


def _doubts_of_the_critic(value: float, lower: float, whole: _CrossFit) -> list[Doubt | None]:
    tolerance = max(_NEGLIGIBLE_NATS, _TOLERATED_SHARE * abs(value))
    ceiling = math.log(whole.block_rows)
    is_overfitted = whole.optimism > OVERFITTED_CRITIC.limit * tolerance or lower < -_NEGLIGIBLE_NATS
    return [
        NEAR_CEILING.if_below(ceiling - float(whole.lower.mean())),
        OVERFITTED_CRITIC.when(is_overfitted),
        UNFINISHED_CRITIC.if_above(whole.late_gain / tolerance),
        LOOSE_BOUND.if_above(abs(value - lower) / tolerance, lower=lower),
    ]


@dataclass(frozen=True)
class _WithPublishedForm(Neural):
    """A bound that can also be trained as its paper does.

    Attributes:
        form: ``"published"`` trains a plain network on z-scores, from a random start whatever ``warm_start`` says, for
            100 passes and at most 1,500 steps.
    """

    published_critic: ClassVar[type[Critic]] = Towers

    form: str = field(default="warm", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("form", self.form, _FORMS)

    def critic(self, x_width: int, y_width: int, labels: bool) -> Critic:
        if self.form == "published":
            return self.published_critic(x_width, y_width)
        return super().critic(x_width, y_width, labels)

    def inputs(self, *variables: Variable) -> Tensor:
        if self.form == "published":
            return standard_inputs(*variables)
        return super().inputs(*variables)

    def schedule(self) -> _Schedule:
        if self.form == "published":
            return _PUBLISHED_SCHEDULE
        return super().schedule()


@dataclass(frozen=True)
class Mine(_WithPublishedForm):
    """The Donsker–Varadhan lower bound."""

    name: ClassVar[str] = "mine"
    traits: ClassVar[Traits] = Traits("mi", "MINE", cost=_COST, columnwise=True)
    published_critic: ClassVar[type[Critic]] = JointMine

    def bound(self) -> bounds.Bound:
        return bounds.DonskerVaradhan()


@dataclass(frozen=True)
class Nwj(_WithPublishedForm):
    """The lower bound of Nguyen, Wainwright and Jordan."""

    name: ClassVar[str] = "nwj"
    traits: ClassVar[Traits] = Traits("mi", "NWJ", cost=_COST, columnwise=True)
    published_critic: ClassVar[type[Critic]] = JointNwj

    def bound(self) -> bounds.Bound:
        return bounds.NguyenWainwrightJordan()


@dataclass(frozen=True)
class InfoNce(_WithPublishedForm):
    """The contrastive lower bound, against up to 1,250 rows."""

    name: ClassVar[str] = "infonce"
    traits: ClassVar[Traits] = Traits("mi", "InfoNCE", cost=_COST, columnwise=True)

    def bound(self) -> bounds.Bound:
        return bounds.Contrastive()


@dataclass(frozen=True)
class Smile(_WithPublishedForm):
    """Donsker–Varadhan with the ratio clipped to e^±clip, which trades variance for bias."""

    name: ClassVar[str] = "smile"
    traits: ClassVar[Traits] = Traits("mi", "SMILE", cost=_COST, columnwise=True)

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
    traits: ClassVar[Traits] = Traits("mi", "CLUB", cost=_COST, columnwise=True)

    def bound(self) -> bounds.Bound:
        return bounds.LogRatio()

    def lower_bound(self) -> bounds.Bound:
        return bounds.Contrastive()

    def critic(self, x_width: int, y_width: int, labels: bool) -> Critic:
        if labels:
            return Separable(x_width, y_width)
        return Gaussian(x_width, y_width)
