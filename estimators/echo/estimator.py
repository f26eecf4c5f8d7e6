"""Mutual information as an echo rate: exact for a known channel, fitted on samples."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import torch
from scipy import stats
from torch import Tensor

from depbench.core.conditionals import Conditionals
from depbench.core.doubts import Doubt
from depbench.core.errors import UnsupportedError
from depbench.core.options import MAX_ELEMENTS, check_choice, check_count, refuse_above
from depbench.core.randomness import Random
from depbench.core.results import Z_95, Estimate
from depbench.core.samples import Samples
from depbench.estimators.base import rounding_margin
from depbench.estimators.diagnostics.saturation import saturation
from depbench.estimators.groups import average_over_draws
from depbench.estimators.models.classifier import cross_fit_classes, rare_classes, with_discrete_y
from depbench.estimators.models.cost import model_rows
from depbench.estimators.models.features import model_inputs
from depbench.estimators.models.location_scale import CrossFit, cross_fit_location_scale, scores_given
from depbench.estimators.models.tables import fits_a_table, table_estimate
from depbench.estimators.models.validation import Folds, held_out_interval, make_folds, or_independence, too_few_rows
from depbench.estimators.preprocessing import normal_scores
from depbench.estimators.review import Reviewed
from depbench.estimators.strata import WEIGHTINGS, by_strata
from depbench.estimators.traits import Cost, Traits

# Of the fitting error as a share of the value, if it is not negligible in itself.
FITTING_ERROR = Doubt(
    "fitting-error",
    "The model needs more rows: its fitting error takes about {error:.2g} off the value.",
    threshold=0.25,
)
_NEGLIGIBLE_NATS = 0.05
# Of the p-value of the residuals' normality, corrected for the number of tests.
WRONG_SHAPE = Doubt(
    "wrong-shape",
    "The residual does not have the shape of y's marginal, so y is no echo code of x: "
    "the rate is below the mutual information.",
    threshold=1e-4,
)
# The test of shape needs so many rows. The other counts bound its time.
_MIN_TESTED_ROWS = 200
_TESTED_ROWS = 20_000
_TESTED_RESIDUALS = 16
_SLICED_INPUTS = 4
_SLICES = 4

_NO_CHANNEL = "A discrete variable is no echo code, so this is the mutual information of a table or a classifier."

# An alternative model must gain so many nats a row, and so many standard errors.
_MIN_GAIN = 0.02
_MIN_ERRORS = 3
# The channel's own marginal mixes the inputs of so many training rows, for so many targets at a time.
_MIXED_ROWS = 1000
_CHUNK_ROWS = 2000
# The share of the Gaussian in that marginal, for rows that lie far from every mixed one.
_GAUSSIAN_SHARE = 0.1
# Further out, exp underflows, which is slow.
_MIN_EXPONENT = -40


@dataclass(frozen=True)
class Echo(Reviewed):
    """The rate −E log |det S| of the channel y = f(x) + S(x) ε, in nats (DSF Eq. 6).

    On samples, f and S are fitted to the normal scores of y, relative to y's own spread, and the rate is
    held out. That equals the mutual information only where the residual has the shape of y's marginal.
    Elsewhere it is too low, and the estimate says so if the residuals show it.

    Attributes:
        samples: Draws of x, for a known channel.
        strata: How the levels of a discrete z are weighted: ``"frequency"`` or ``"uniform"``.
        second_opinion: Check the estimate against other kinds of model. It never changes the value.
    """

    name: ClassVar[str] = "echo"
    traits: ClassVar[Traits] = Traits(
        "mi",
        "Echo rate",
        cost=Cost(estimate_rows=model_rows, linear_on_scalars=True),
        draws_option="samples",
        takes_groups=True,
        columnwise=True,
    )
    min_rows: ClassVar[int] = 10
    misfit: ClassVar[tuple[Doubt, ...]] = (*Reviewed.misfit, FITTING_ERROR, WRONG_SHAPE)

    samples: int = 16384
    strata: str = "frequency"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("samples", self.samples, least=2)
        refuse_above(self.samples, MAX_ELEMENTS // 2, "samples", "Average the estimates of several seeds.")
        check_choice("strata", self.strata, WEIGHTINGS)

    def from_conditionals(self, model: Conditionals, random: Random) -> Estimate:
        if model.channel is None:
            raise UnsupportedError("This task is no echo channel, so it has no exact rate. Pass its samples.")
        x, _, _ = model.sample(self.samples, random)
        _, log_scales = model.channel(x)
        rates = -log_scales.double().sum(1)
        value = float(rates.mean())
        margin = Z_95 * float(rates.std()) / math.sqrt(len(rates)) + rounding_margin(value, random.dtype)
        return Estimate(value, "mi", (value - margin, value + margin))

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        return by_strata(self, data, self.strata, lambda part: self._within(part, random))

    def _within(self, data: Samples, random: Random) -> Estimate:
        if fits_a_table(data):
            return average_over_draws(data, _table_rate, random).noted(_NO_CHANNEL)
        if data.x.is_discrete or data.y.is_discrete:
            return _classifier_rate(with_discrete_y(data), random).noted(_NO_CHANNEL)
        return _channel_rate(data, random)


def _table_rate(data: Samples) -> Estimate:
    return table_estimate(data.x.codes(), data.y.codes(), "mi", debias=True)


def _classifier_rate(data: Samples, random: Random) -> Estimate:
    outside, inside = cross_fit_classes(data, random)
    result = _held_out_rate("logistic regression", outside.own(), inside.own(), data)
    return result.doubted(too_few_rows(data), rare_classes(data))


def _channel_rate(data: Samples, random: Random) -> Estimate:
    rates = _fitted_rates(data, random)
    result = _held_out_rate("channel", rates.outside, rates.inside, data)
    return result.doubted(too_few_rows(data), saturation(data, random), _wrong_shape(rates.residuals, rates.inputs))


def _held_out_rate(model: str, outside: Tensor, inside: Tensor, data: Samples) -> Estimate:
    value = float(outside.mean())
    optimism = float(inside.mean()) - value
    error = optimism / 2
    is_large = error > max(_NEGLIGIBLE_NATS, FITTING_ERROR.limit * abs(value))
    interval = held_out_interval(outside, optimism, data)
    result = or_independence(Estimate(value, "mi", interval, details={"model": model}))
    return result.doubted(FITTING_ERROR.when(is_large, error=error))


def _wrong_shape(residuals: Tensor, inputs: Tensor) -> Doubt | None:
    """Echo noise on normal scores is standard normal whatever x is. Test that overall, and in slices of x."""
    if len(residuals) < _MIN_TESTED_ROWS:
        return None
    values = residuals[:_TESTED_ROWS, :_TESTED_RESIDUALS].cpu().numpy()
    groups = [values]
    for column in inputs[:_TESTED_ROWS, :_SLICED_INPUTS].T:
        groups += [values[rows.cpu().numpy()] for rows in column.argsort().tensor_split(_SLICES)]
    least_pvalue = min(stats.normaltest(group).pvalue.min() for group in groups)
    return WRONG_SHAPE.if_below(least_pvalue * len(groups) * values.shape[1])


class _Rates(NamedTuple):
    """Each row's rate (n,), held out and in sample; and the channel's held-out residuals (n, d) and its inputs."""

    outside: Tensor
    inside: Tensor
    residuals: Tensor
    inputs: Tensor


def _fitted_rates(data: Samples, random: Random) -> _Rates:
    """The held-out rates of a fitted channel: how much likelier y is given x and z than given z alone.

    A difference of two likelihoods is no bound. It is too high if the model without x is the worse of its kind, and too
    low if the model with x is. So each has an alternative, which is taken if it is clearly better.
    """
    target = normal_scores(data.y.columns(), random)
    folds = make_folds(len(data), random, groups=data.groups)
    inputs = model_inputs(data.x, data.z)
    with_x = cross_fit_location_scale(inputs, target, folds, random)
    without_x = cross_fit_location_scale(model_inputs(data.z), target, folds, random)
    rates = _difference(with_x, without_x, inputs)
    if data.z.width:
        alternative = _rates_of_residuals(data, without_x.residuals, folds, random)
        return alternative if _is_clear(alternative.outside - rates.outside) else rates
    gain = _gain_of_own_marginal(with_x, without_x.outside, folds)
    if not _is_clear(gain):
        return rates
    return rates._replace(outside=rates.outside - gain, inside=rates.inside - gain)


def _difference(with_x: CrossFit, without_x: CrossFit, inputs: Tensor) -> _Rates:
    return _Rates(with_x.outside - without_x.outside, with_x.inside - without_x.inside, with_x.residuals, inputs)


def _is_clear(gain: Tensor) -> bool:
    return bool(gain.mean() > max(_MIN_GAIN, _MIN_ERRORS * float(gain.std()) / math.sqrt(len(gain))))


def _rates_of_residuals(data: Samples, target: Tensor, folds: Folds, random: Random) -> _Rates:
    """With z taken out of both variables first, since features of x and z together are too coarse for a winding z."""
    x = replace(data.x, continuous=scores_given(data.x.continuous, data.z, random))
    inputs = model_inputs(x, data.z)
    with_x = cross_fit_location_scale(inputs, target, folds, random)
    without_x = cross_fit_location_scale(model_inputs(data.z), target, folds, random)
    return _difference(with_x, without_x, inputs)


def _gain_of_own_marginal(with_x: CrossFit, gaussian: Tensor, folds: Folds) -> Tensor:
    """For each row, how much likelier its y is under the channel's mean over other rows' x than under one Gaussian.

    Where y lies near a curve or in clusters, the Gaussian misses that, and the rate would credit it to x.
    """
    mixed = torch.empty_like(gaussian)
    for fold, law in zip(folds, with_x.laws, strict=True):
        others = fold.train[:_MIXED_ROWS]
        for rows in fold.test.split(_CHUNK_ROWS):
            crossed = law.crossed_likelihoods(rows, others)
            peaks = crossed.amax(1, keepdim=True)
            shares = (crossed - peaks).clamp_(min=_MIN_EXPONENT).exp_()
            mixed[rows] = (shares.mean(1).log() + peaks[:, 0]).to(mixed)
    return torch.logaddexp(mixed - gaussian + math.log1p(-_GAUSSIAN_SHARE), gaussian.new_tensor(_GAUSSIAN_SHARE).log())
