"""Importance sampling of CHI2 Eq. 3 for continuous x and y, by ``log_prob`` and ``sample`` alone."""

import math
from collections.abc import Iterator

import torch
from scipy import stats
from torch import Tensor
from torch.quasirandom import SobolEngine

from depbench.core.doubts import Doubt
from depbench.core.protocols import Conditionals
from depbench.core.randomness import Random
from depbench.core.results import Z_95
from depbench.estimators.chi2.integrals import Band, Integral, within_band
from depbench.estimators.chi2.proposal import draw, run_pilot
from depbench.estimators.chi2.weights import diagnose
from depbench.estimators.precision import rounding_margin

# Of the power to which the pilot's last weights had to be tempered. A proposal that fits needs no tempering: 1.
UNSETTLED_PROPOSAL = Doubt(
    "unsettled-proposal",
    "The proposal did not settle on the integrand: the true value may be far larger, or infinite.",
    threshold=0.5,
)

# Independent scramblings of the Sobol points, whose spread gives the interval.
REPLICATES = 8
# The shares of the proposal's joint part from which the pilot chooses. Neither part is ever left out.
_SHARES = (1 / 8, 1 / 2, 7 / 8)
# Draws held in memory at once.
_CHUNK = 2**16


def marginal_integral(model: Conditionals, random: Random, band: Band | None, draws: int) -> Integral:
    """CHI2 Eq. 8 with q(y) = p(y), the paper's plain form. For Gaussians, ρ ≥ ½ makes its variance infinite."""
    chunks = [model.log_ratio(*model.sample(size, random)) for size in _chunk_sizes(draws)]
    log_weights = torch.cat(chunks).double()
    terms = log_weights.exp() * within_band(log_weights, band)

    value = float(terms.mean())
    margin = Z_95 * float(terms.std()) / math.sqrt(draws) + rounding_margin(value, random.dtype)
    details, doubts = diagnose(log_weights)
    return Integral(value, margin, details | {"pilot_draws": 0}, doubts)


def adaptive_integral(model: Conditionals, random: Random, band: Band | None, draws: int) -> Integral:
    """Eq. 7 with a proposal fitted to the integrand on pilot draws, then ``draws`` fresh ones."""
    pilot = run_pilot(model, random)
    share = min(_SHARES, key=pilot.last.log_second_moment)
    # The control variate follows the whole integrand, not a band of it.
    slope = pilot.last.control_slope() if band is None else 0.0

    means = []
    log_weights = []
    for replicate in range(REPLICATES):
        size = len(range(replicate, draws, REPLICATES))
        total = 0.0
        for uniforms in _sobol_chunks(size, len(pilot.proposal.mean) + 1, random.seed()):
            batch = draw(model, pilot.proposal, uniforms, share, random)
            terms = batch.log_weights.exp() * within_band(batch.log_ratio, band)
            total += float((terms - slope * (batch.control() - 1)).sum())
            log_weights.append(batch.log_weights)
        means.append(total / size)

    value, margin = _mean_and_margin(means)
    details, doubts = diagnose(torch.cat(log_weights))
    return Integral(
        value,
        margin + rounding_margin(value, random.dtype),
        details | {"pilot_draws": pilot.total_draws},
        (*doubts, UNSETTLED_PROPOSAL.if_below(pilot.power)),
    )


def _chunk_sizes(count: int) -> list[int]:
    return [min(_CHUNK, count - start) for start in range(0, count, _CHUNK)]


def _sobol_chunks(count: int, width: int, seed: int) -> Iterator[Tensor]:
    """Scrambled Sobol points on the CPU, in float64."""
    with torch.device("cpu"):  # The engine takes no device.
        engine = SobolEngine(width, scramble=True, seed=seed)
    for size in _chunk_sizes(count):
        with torch.device("cpu"):
            uniforms = engine.draw(size, dtype=torch.float64)
        yield uniforms


def _mean_and_margin(replicates: list[float]) -> tuple[float, float]:
    """With the half-width of Student's 95% interval."""
    values = torch.tensor(replicates, dtype=torch.float64, device="cpu")
    margin = stats.t.ppf(0.975, len(values) - 1) * float(values.std()) / math.sqrt(len(values))
    return float(values.mean()), float(margin)
