"""The held-out rate of a fitted channel: how much likelier y is given x and z than given z alone.

A difference of two likelihoods is no bound. It reads high if the model without x is the worse of its kind, and low if
the one with x is. So each has a rival here.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Samples
from depbench.estimators.models.features import model_inputs
from depbench.estimators.models.location_scale import CrossFit, cross_fit_location_scale, scores_given
from depbench.estimators.models.validation import Fold, make_folds
from depbench.estimators.transforms import normal_scores

# A rival must gain so many nats a row, and so many standard errors.
_LEAST_GAIN = 0.02
_LEAST_ERRORS = 3
# The channel's own marginal mixes the inputs of so many training rows, for so many targets at a time.
_MIXED_ROWS = 1000
_CHUNK_ROWS = 2000
# The share of the Gaussian in that marginal, for rows that lie far from every mixed one.
_GAUSSIAN_SHARE = 0.1
# Further out, exp underflows, which is slow.
_MIN_EXPONENT = -40


class Rates(NamedTuple):
    """Each row's rate (n,), held out and in sample; and the channel's held-out residuals (n, d) and its inputs."""

    outside: Tensor
    inside: Tensor
    residuals: Tensor
    inputs: Tensor


def channel_rates(data: Samples, random: Random) -> Rates:
    target = normal_scores(data.y.columns(), random)
    folds = make_folds(len(data), random)
    inputs = model_inputs(data.x, data.z)
    with_x = cross_fit_location_scale(inputs, target, folds, random)
    without_x = cross_fit_location_scale(model_inputs(data.z), target, folds, random)
    rates = _difference(with_x, without_x, inputs)
    if data.z.width:
        rival = _rates_of_residuals(data, without_x.residuals, folds, random)
        return rival if _is_clear(rival.outside - rates.outside) else rates
    gain = _gain_of_own_marginal(with_x, without_x.outside, folds)
    if not _is_clear(gain):
        return rates
    return rates._replace(outside=rates.outside - gain, inside=rates.inside - gain)


def _difference(with_x: CrossFit, without_x: CrossFit, inputs: Tensor) -> Rates:
    return Rates(with_x.outside - without_x.outside, with_x.inside - without_x.inside, with_x.residuals, inputs)


def _is_clear(gain: Tensor) -> bool:
    return bool(gain.mean() > max(_LEAST_GAIN, _LEAST_ERRORS * float(gain.std()) / math.sqrt(len(gain))))


def _rates_of_residuals(data: Samples, target: Tensor, folds: Sequence[Fold], random: Random) -> Rates:
    """With z taken out of both sides first, since features of x and z together are too coarse for a winding z."""
    x = replace(data.x, continuous=scores_given(data.x.continuous, data.z, random))
    inputs = model_inputs(x, data.z)
    with_x = cross_fit_location_scale(inputs, target, folds, random)
    without_x = cross_fit_location_scale(model_inputs(data.z), target, folds, random)
    return _difference(with_x, without_x, inputs)


def _gain_of_own_marginal(with_x: CrossFit, gaussian: Tensor, folds: Sequence[Fold]) -> Tensor:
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
