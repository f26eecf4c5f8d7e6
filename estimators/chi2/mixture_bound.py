"""Each row's term of the lower bound 2 E_joint[r] − E_product[r²] − 1, with r from a Gaussian mixture."""

import math

import torch
from torch import Tensor

from depbench.core.mixture import GaussianMixture, log_sum_exp
from depbench.core.protocols import Conditionals
from depbench.core.randomness import Random
from depbench.estimators.chi2.bounds import chi2_terms

# A row's independent partners are the other rows of a block of at most so many or, given z, so many draws.
_PAIR_BLOCK = 256
_PARTNER_DRAWS = 16
# Rows whose drawn partners are held in memory at once.
_CHUNK_ROWS = 4096
# Further out, exp underflows, which is slow.
_MIN_LOG_RATIO = -30


def bound_terms(mixture: GaussianMixture, rows: Tensor, widths: tuple[int, int], cap: float, random: Random) -> Tensor:
    """Shape (n,), with r cut at ``cap``. The columns of ``rows`` are x and y, with these ``widths``, then any of z."""
    if rows.shape[1] > sum(widths):
        model = mixture.conditionals(*widths)
        return torch.cat([_terms_given_z(model, chunk, cap, random) for chunk in rows.split(_CHUNK_ROWS)])
    terms = []
    for block in rows.tensor_split(math.ceil(len(rows) / _PAIR_BLOCK)):
        log_ratio = log_ratios_of_pairs(mixture, block, widths[0])
        terms.append(_terms_of_pairs(log_ratio.clamp(_MIN_LOG_RATIO, math.log(cap)).exp()))
    return torch.cat(terms)


def log_ratios_of_pairs(mixture: GaussianMixture, block: Tensor, x_width: int) -> Tensor:
    """log r(x_i, y_j), shape (n, n)."""
    x, y = block.tensor_split([x_width], 1)
    x_law = mixture.marginal(range(x_width))
    y_law = mixture.marginal(range(x_width, block.shape[1]))
    return _log_joint_of_pairs(mixture, block, x_width) - x_law.log_prob(x)[:, None] - y_law.log_prob(y)


def _log_joint_of_pairs(mixture: GaussianMixture, block: Tensor, x_width: int) -> Tensor:
    """log p(x_i, y_j), shape (n, n). The whitened pair is u_i + v_j, so all pairs cost one product a component."""
    x, y = (block - mixture.means.to(block)[:, None]).tensor_split([x_width], 2)
    x_whitener, y_whitener = mixture.whiteners.to(block).tensor_split([x_width], 1)
    u = x @ x_whitener
    v = y @ y_whitener
    from_x = mixture.log_peaks.to(block)[:, None] - 0.5 * u.square().sum(2)
    without_cross = from_x[:, :, None] - 0.5 * v.square().sum(2)[:, None]
    return log_sum_exp(without_cross.baddbmm_(u, v.mT, alpha=-1))


def _terms_of_pairs(ratio: Tensor) -> Tensor:
    """From r(x_i, y_j). A row enters the mean of r² through its x and through its y, so its term has both."""
    squares = ratio.square().fill_diagonal_(0) / (len(ratio) - 1)
    return chi2_terms(ratio.diagonal(), squares.sum(0) + squares.sum(1) - squares.sum() / len(ratio))


def _terms_given_z(model: Conditionals, rows: Tensor, cap: float, random: Random) -> Tensor:
    """No two rows share a continuous z, so the model draws each row's independent partners.

    Real x with drawn y, plus drawn x with real y, less both drawn, cancels the first-order error of the draws.
    """
    splits = [model.x_given_y.dim, model.x_given_y.dim + model.y_given_x.dim]
    own = model.log_ratio(*rows.tensor_split(splits, 1)).clamp(max=math.log(cap)).exp()
    x, y, z = rows.repeat(_PARTNER_DRAWS, 1).tensor_split(splits, 1)
    both_drawn = _mean_square(model, model.x_marginal.sample(z, random), z, cap, random)
    real_x = _mean_square(model, x, z, cap, random)
    real_y = _mean_square(model.swapped(), y, z, cap, random)
    return chi2_terms(own, real_x + real_y - both_drawn)


def _mean_square(model: Conditionals, x: Tensor, z: Tensor, cap: float, random: Random) -> Tensor:
    """E_{y | z} min(r, cap)². Drawing from p(y | x, z) and dividing by r keeps every term below the cap."""
    y = model.y_given_x.sample(torch.cat([x, z], 1), random)
    log_ratio = model.log_ratio(x, y, z)
    terms = (2 * log_ratio.clamp(max=math.log(cap)) - log_ratio).exp()
    return terms.view(_PARTNER_DRAWS, -1).mean(0)
