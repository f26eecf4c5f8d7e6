"""Mutual information as an echo rate: exact for a known channel, fitted on samples."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from scipy import stats
from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.core.options import check_choice, check_count
from depbench.core.protocols import Conditionals
from depbench.core.randomness import Random
from depbench.core.results import Z_95, Estimate
from depbench.core.samples import Samples
from depbench.estimators.base import Estimator
from depbench.estimators.diagnostics.saturation import saturation
from depbench.estimators.models.bins import doubted_by_bins
from depbench.estimators.models.classifier import cross_fit_classes, rare_classes, with_discrete_y
from depbench.estimators.models.cost import model_rows
from depbench.estimators.models.features import model_inputs
from depbench.estimators.models.location_scale import cross_fit_location_scale
from depbench.estimators.models.tables import fits_a_table, table_estimate
from depbench.estimators.models.validation import held_out_interval, make_folds, too_few_rows
from depbench.estimators.strata import WEIGHTINGS, by_strata
from depbench.estimators.traits import Cost, Traits
from depbench.estimators.transforms import normal_scores

_NO_CHANNEL = "A discrete side is no echo code, so this is the mutual information of a table or a classifier."


@dataclass(frozen=True)
class Echo(Estimator):
    """The rate −E log |det S| of the channel y = f(x) + S(x) ε, in nats (DSF Eq. 6).

    On samples, f and S are fitted to the normal scores of y, relative to y's own spread, and the rate is
    held out. That equals the mutual information only where the residual has the shape of y's marginal.
    Elsewhere it is too low, and the estimate says so if the residuals show it.

    Attributes:
        samples: Draws of x, for a known channel.
        strata: How the levels of a discrete z are weighted: ``"frequency"`` or ``"uniform"``.
    """

    name: ClassVar[str] = "echo"
    traits: ClassVar[Traits] = Traits(
        "mi", "Echo rate", cost=Cost(estimate_rows=model_rows, linear_on_scalars=True), draws_option="samples"
    )
    min_rows: ClassVar[int] = 10

    samples: int = 16384
    strata: str = "frequency"

    def __post_init__(self) -> None:
        check_count("samples", self.samples, least=2)
        check_choice("strata", self.strata, WEIGHTINGS)

    def from_conditionals(self, model: Conditionals, random: Random) -> Estimate:
        if model.channel is None:
            raise UnsupportedError("This task is no echo channel, so it has no exact rate. Pass its samples.")
        rates = -model.channel(model.sample(self.samples, random)[0])[1].double().sum(1)
        value = float(rates.mean())
        margin = Z_95 * float(rates.std()) / math.sqrt(len(rates)) + 64 * torch.finfo(random.dtype).eps * value
        return Estimate(value, "mi", (value - margin, value + margin))

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        return by_strata(self, data, self.strata, lambda part: _within(part, random))


def _within(data: Samples, random: Random) -> Estimate:
    if fits_a_table(data):
        return table_estimate(data.x.codes(), data.y.codes(), "mi", debias=True).noted(_NO_CHANNEL)
    if data.x.is_discrete or data.y.is_discrete:
        data = with_discrete_y(data)
        outside, inside = (ratios.own() for ratios in cross_fit_classes(data, random))
        result = _held_out_rate(outside, inside, data).noted(_NO_CHANNEL).doubted(rare_classes(data))
        return result.doubted(too_few_rows(data))
    target, folds = normal_scores(data.y.columns(), random), make_folds(len(data), random)
    inputs = model_inputs(data.x, data.z)
    outside, inside, residuals = cross_fit_location_scale(inputs, target, folds, random)
    own_outside, own_inside, _ = cross_fit_location_scale(model_inputs(data.z), target, folds, random)
    result = doubted_by_bins(_held_out_rate(outside - own_outside, inside - own_inside, data), data, random)
    return result.doubted(too_few_rows(data), saturation(data, random), _wrong_shape(residuals, inputs))


def _held_out_rate(outside: Tensor, inside: Tensor, data: Samples) -> Estimate:
    value = float(outside.mean())
    optimism = float(inside.mean()) - value
    result = Estimate(value, "mi", held_out_interval(outside, optimism, data))
    if optimism / 2 > max(0.05, 0.25 * abs(value)):
        return result.doubted(
            f"The model needs more rows: its fitting error takes about {optimism / 2:.2g} off the value."
        )
    return result


def _wrong_shape(residuals: Tensor, inputs: Tensor) -> str | None:
    """Echo noise on normal scores is standard normal whatever x is. Test that overall, and in slices of x."""
    values = residuals[:20_000, :16].cpu().numpy()
    groups = [values]
    for column in inputs[:20_000, :4].T:
        groups += [values[rows.cpu().numpy()] for rows in column.argsort().tensor_split(4)]
    if len(values) < 200:
        return None
    tests = [stats.normaltest(group).pvalue for group in groups]
    if min(p.min() for p in tests) * len(tests) * values.shape[1] < 1e-4:
        return (
            "The residual does not have the shape of y's marginal, so y is no echo code of x: "
            "the rate is below the mutual information."
        )
    return None
