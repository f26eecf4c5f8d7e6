"""Kernel canonical variates (Bach and Jordan 2002). They find the classes of images, which no few directions part."""

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Variable
from depbench.estimators.models.margins import standard_scores
from depbench.estimators.models.ratios.critics import Folds
from depbench.estimators.models.ratios.gaussian import Variates
from depbench.estimators.models.ratios.views import View, principal_axes, unit_scores

_LANDMARKS = 800
_ROWS_PER_LANDMARK = 4
# Distances are taken along so many principal components, with z-scores clipped to this.
_COMPONENTS = 32
_LARGEST_SCORE = 6.0
# The squared bandwidth is this share of the squared distance within which a row has a tenth of the landmarks.
_BANDWIDTH = 0.35
_NEAR_SHARE = 0.1
# The ridge halves the weight of the feature that is this far down the spectrum.
_RIDGE_PLACE = 0.3
_LEAST_RIDGE_SHARE = 1e-5
_MOST_VARIATES = 12
# A pair is kept if its held-out correlation is this share of the best one's.
_LEAST_CORRELATION_SHARE = 0.6
_LARGEST_CORRELATION = 0.995
_MIN_EXPONENT = -30


def kernel_features(side: Variable, view: View, random: Random) -> Tensor:
    """Nearly white features (n, k) of a side: of its continuous columns, or else of the view's inputs."""
    points = view.inputs
    if not side.is_discrete:
        points = standard_scores(side.continuous).clamp(-_LARGEST_SCORE, _LARGEST_SCORE).float()
    points = principal_axes(points - points.mean(0))[1][:, :_COMPONENTS].float()
    count = min(_LANDMARKS, len(points) // _ROWS_PER_LANDMARK)
    distances = torch.cdist(points, points[random.permutation(len(points))[:count]]).square_()
    reach = distances[:_LANDMARKS].quantile(_NEAR_SHARE, dim=1).median()
    width = _BANDWIDTH * reach.clamp(min=_LEAST_RIDGE_SHARE * float(distances.mean()))
    features = (-distances / width).clamp_(min=_MIN_EXPONENT).exp_()
    features /= features.sum(1, keepdim=True).sqrt()
    features -= features.mean(0)
    variances, axes = torch.linalg.eigh(features.T @ features / len(features))
    ridge = variances[-1 - int(_RIDGE_PLACE * count)].clamp(min=_LEAST_RIDGE_SHARE * float(variances[-1]))
    return features @ (axes / (variances.clamp(min=0) + ridge).sqrt())


def kernel_variates(x: Tensor, y: Tensor, folds: Folds) -> list[Variates]:
    """Each fold's leading pairs. A training row gets the variates that it would have if it were left out."""
    fits = [_fold_variates(x, y, train) for train in folds.trains]
    held_out = [torch.cosine_similarity(u[test], v[test], 0) for (u, v), test in zip(fits, folds.tests, strict=True)]
    correlations = torch.stack(held_out).mean(0).clamp(0, _LARGEST_CORRELATION)
    kept = correlations >= _LEAST_CORRELATION_SHARE * correlations.max()
    return [Variates(u[:, kept], v[:, kept], correlations[kept].double()) for u, v in fits]


def _fold_variates(x: Tensor, y: Tensor, train: Tensor) -> tuple[Tensor, Tensor]:
    cross = x[train].T @ y[train] / len(train)
    squares, right = torch.linalg.eigh(cross.T @ cross)
    sizes = squares[-_MOST_VARIATES:].flip(0).clamp(min=_LEAST_RIDGE_SHARE).sqrt()
    right = right[:, -_MOST_VARIATES:].flip(1)
    u = x @ (cross @ right / sizes)
    v = y @ right
    own_of_u = x[train].square().sum(1, keepdim=True) * v[train] / (len(train) * sizes)
    own_of_v = y[train].square().sum(1, keepdim=True) * u[train] / (len(train) * sizes)
    u[train] -= own_of_u
    v[train] -= own_of_v
    return unit_scores(u), unit_scores(v)
