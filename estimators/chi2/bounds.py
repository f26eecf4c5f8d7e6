"""Chi-square information from a density ratio r = p(x, y) / (p(x) p(y)). Estimates and penalties share it."""

import math

import torch
from torch import Tensor


def chi2_terms(own: Tensor, product_squares: Tensor | None) -> Tensor:
    """Per-row terms whose mean estimates chi2, from r on each row's own pair, shape (n,).

    Without ``product_squares`` it is the plug-in E_joint[r] − 1 (CHI2 Eqs. 8, 16), whose error is first
    order in r's. With each row's mean of r² over independent partners, it is 2 E_joint[r] − E_product[r²] − 1:
    a lower bound that falls short by exactly E_product[(r − true r)²].
    """
    return own - 1 if product_squares is None else 2 * own - product_squares - 1


def plug_in(own: Tensor) -> Tensor:
    return chi2_terms(own.mean(), None)


def rescaled_bound(own: Tensor, squared_deviations: Tensor) -> Tensor:
    """The lower bound at 1 + a (r − 1), for the a that makes it highest; r has mean 1 over the product.

    A fixed r would let an encoder drive the bound below zero by making r wrong. This is never negative, and
    a = 1 when r is right. ``squared_deviations`` holds (r − 1)² over independent pairs.
    """
    return plug_in(own).square() / (squared_deviations.mean() + 1e-7)


def batch_mixture(means: Tensor, values: Tensor, debias: bool) -> Tensor:
    """chi2 of a batch, with r_ij = p(values_i | j) / mean_k p(values_i | k) for unit Gaussians around ``means``."""
    logits = torch.addmm(means.square().sum(1), values, means.T, beta=-0.5)
    ratio = len(values) * (logits - logits.detach().amax(1, keepdim=True)).clamp(min=-30).softmax(1)
    return rescaled_bound(ratio.diagonal(), (ratio - 1).square()) if debias else plug_in(ratio.diagonal())


def ratio_cap(rows: int) -> float:
    """The largest ratio that a sample can check. Beyond √n, one row would outweigh the standard error."""
    return max(4.0, math.sqrt(rows))
