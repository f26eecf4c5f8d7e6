"""The columns of a white code and their products, which see mean, spread and correlation exactly."""

import math

from torch import Tensor
from torch.nn.functional import pad

from depbench.estimators.auto.loss.gaps import Contrasts, Gap, inner


def moment_gap(white: Tensor, contrasts: Contrasts) -> Gap:
    """Of the columns y and their products ½ y yᵀ, which are the entries of u uᵀ for u = (y / √2, 1).

    A row of 384 columns has 148,225 of those, so they are never written out.
    """
    rows = pad(white / math.sqrt(2), (0, 1), value=1.0)
    by_contrast = (contrasts.weighted.unsqueeze(-2) * rows.mT.unsqueeze(-3)).flatten(-3, -2)
    covariance = (by_contrast @ rows).unflatten(-2, (-1, rows.shape[-1])).flatten(-2)
    mean = contrasts.weights.moments(rows, rows)
    lengths = (rows * rows).sum(-1, keepdim=True)
    overlaps = (rows @ mean * rows).sum(-1, keepdim=True)
    squared_distances = lengths * lengths - 2 * overlaps + inner(mean, mean)
    return Gap(covariance, contrasts.sizes @ squared_distances)
