"""A Gaussian whose location and log-scale are regressions, cross-fitted: target = f(inputs) + S(inputs) e.

It is the model of ``echo``, whose rate is the gain in held-out likelihood that the inputs bring.
"""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.progress import steps
from depbench.core.randomness import Random
from depbench.core.samples import Variable
from depbench.estimators.models.features import feature_families, model_inputs
from depbench.estimators.models.validation import Fold, Folds, choose_regression, make_folds
from depbench.estimators.preprocessing import normal_scores

_RIDGES = (100.0, 1.0, 1e-2)
_INTERCEPT_RIDGE = 1e-6
# Added to the residuals' scatter, so that an exact fit still has a finite likelihood.
_PRIOR_SCATTER = 0.1
# Fisher scoring of the log-variance settles within so many steps. The bounds keep an outlier from derailing it.
_SCORING_STEPS = 10
_MAX_LOG_VARIANCE = 10
_MAX_EXCESS = 10


class Law(NamedTuple):
    """One fold's Gaussian of the target, for all rows, in coordinates that whiten its errors.

    ``targets``, ``means`` and ``log_scales`` have shape (n, d). ``log_volume`` is that of the change of coordinates.
    """

    targets: Tensor
    means: Tensor
    log_scales: Tensor
    log_volume: Tensor

    def residuals(self) -> Tensor:
        """e = S⁻¹(target − f), shape (n, d)."""
        return (self.targets - self.means) * (-self.log_scales).exp()

    def likelihoods(self) -> Tensor:
        """−log det S − ‖e‖²/2, shape (n,)."""
        return -self.log_volume - self.log_scales.sum(1) - 0.5 * self.residuals().square().sum(1)

    def crossed_likelihoods(self, rows: Tensor, others: Tensor) -> Tensor:
        """The same for the target of each of ``rows`` under the inputs of each of ``others``: (rows, others)."""
        targets = self.targets[rows].double()
        means = self.means[others].double()
        precisions = (-2 * self.log_scales[others].double()).exp()
        own = self.log_volume + (self.log_scales[others] + 0.5 * means.square() * precisions).sum(1)
        return targets @ (means * precisions).T - 0.5 * targets.square() @ precisions.T - own


class CrossFit(NamedTuple):
    """Each row's log-likelihood (n,), held out and in sample, its held-out residual (n, d), and each fold's law."""

    outside: Tensor
    inside: Tensor
    residuals: Tensor
    laws: list[Law]


def scores_given(columns: Tensor, z: Variable, random: Random) -> Tensor:
    """Normal scores of what is left of ``columns`` once their location and scale given z are removed.

    For each z this map is one to one, so it keeps the conditional dependence, and it leaves later models
    much less of z to learn.
    """
    scores = normal_scores(columns, random)
    if z.width == 0:
        return scores
    folds = make_folds(len(scores), random)
    fit = cross_fit_location_scale(model_inputs(z), scores, folds, random)
    return normal_scores(fit.residuals, random)


def cross_fit_location_scale(inputs: Tensor, target: Tensor, folds: Folds, random: Random) -> CrossFit:
    """Choose the features, the ridge, and whether the scale varies, on held-out rows; then fit each fold."""

    def held_out(features: Tensor, ridge: float, fold: Fold, scaled: bool) -> Tensor:
        return _fit(features, target, ridge, fold.train, scaled).likelihoods()[fold.test]

    families = list(feature_families(inputs, random))
    constant_scale = choose_regression(families, _RIDGES, folds, partial(held_out, scaled=False))
    varying_scale = choose_regression(families, _RIDGES, folds, partial(held_out, scaled=True))
    scaled = varying_scale.beats(constant_scale)
    best = varying_scale.model if scaled else constant_scale.model

    laws = [_fit(best.features, target, best.ridge, fold.train, scaled) for fold in steps(folds, "fitting")]
    found = CrossFit(target.new_empty(len(target)), target.new_empty(len(target)), torch.empty_like(target), laws)
    for fold, law in zip(folds, laws, strict=True):
        likelihood = law.likelihoods()
        found.outside[fold.test] = likelihood[fold.test]
        found.inside[fold.seen] = likelihood[fold.seen]
        found.residuals[fold.test] = law.residuals()[fold.test]
    return found


def _fit(features: Tensor, target: Tensor, ridge: float, train: Tensor, scaled: bool) -> Law:
    solver = _ridge_solver(features[train], ridge)
    coefficients = solver @ target[train]
    root = _covariance_root(target[train] - features[train] @ coefficients)
    whitened = partial(torch.linalg.solve_triangular, root.T, upper=True, left=False)
    targets = whitened(target)
    means = features @ whitened(coefficients)

    log_scales = torch.zeros_like(targets)
    if scaled:
        weights = _log_variance_weights(features[train], (targets - means)[train].square(), solver)
        log_scales = 0.5 * (features @ weights).clamp(-_MAX_LOG_VARIANCE, _MAX_LOG_VARIANCE)
    return Law(targets, means, log_scales, root.diagonal().log().sum())


def _ridge_solver(features: Tensor, ridge: float) -> Tensor:
    """(XᵀX + ridge)⁻¹ Xᵀ, shape (features, rows): it takes any target to its coefficients."""
    precise = features.double()
    penalties = precise.new_full((precise.shape[1],), ridge)
    penalties[0] = _INTERCEPT_RIDGE
    return torch.linalg.solve(precise.T @ precise + penalties.diag(), precise.T).to(features)


def _covariance_root(errors: Tensor) -> Tensor:
    scatter = errors.double().T @ errors.double()
    prior = _PRIOR_SCATTER * torch.eye(len(scatter), dtype=scatter.dtype, device=scatter.device)
    return torch.linalg.cholesky((scatter + prior) / len(errors)).to(errors)


def _log_variance_weights(features: Tensor, squares: Tensor, solver: Tensor) -> Tensor:
    """Regress the log-variance of each column on the features, by Fisher scoring."""
    weights = features.new_zeros(features.shape[1], squares.shape[1])
    shrink = solver @ features
    for _ in range(_SCORING_STEPS):
        precisions = (-features @ weights).clamp(-_MAX_LOG_VARIANCE, _MAX_LOG_VARIANCE).exp()
        excess = (squares * precisions - 1).clamp(max=_MAX_EXCESS)
        weights = shrink @ weights + solver @ excess
    return weights
