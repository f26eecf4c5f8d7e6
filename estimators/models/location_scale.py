"""A Gaussian whose location and log-scale are regressions, cross-fitted."""

from collections.abc import Sequence

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.estimators.models.features import feature_families
from depbench.estimators.models.validation import Fold, choose_regression, choosing_folds, is_better

_RIDGES = (100.0, 1.0, 1e-2)


def cross_fit_location_scale(
    inputs: Tensor, target: Tensor, folds: Sequence[Fold], random: Random
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's log-likelihood held out and in sample, shape (n,), and its held-out residual (n, d)."""

    def held_out(features: Tensor, ridge: float, fold: Fold, scaled: bool = False) -> Tensor:
        return _fit(features, target, ridge, fold.train, scaled)[0][fold.test]

    families = list(feature_families(inputs, random))
    choices = []
    for scaled in (False, True):
        features, ridge = choose_regression(
            iter(families), _RIDGES, folds, lambda f, r, fold, scaled=scaled: held_out(f, r, fold, scaled)  # type: ignore[misc]
        )
        scores = torch.cat([held_out(features, ridge, fold, scaled) for fold in choosing_folds(folds)])
        choices.append((features, ridge, scaled, scores))
    features, ridge, scaled, _ = choices[is_better(choices[1][3], choices[0][3])]
    outside, inside, residuals = target.new_empty(len(target)), target.new_empty(len(target)), torch.empty_like(target)
    for fold in folds:
        likelihood, white = _fit(features, target, ridge, fold.train, scaled)
        outside[fold.test], residuals[fold.test] = likelihood[fold.test], white[fold.test]
        inside[fold.seen] = likelihood[fold.seen]
    return outside, inside, residuals


def _fit(features: Tensor, target: Tensor, ridge: float, train: Tensor, scaled: bool) -> tuple[Tensor, Tensor]:
    """Fit on ``train``. For all rows: −log det S − ‖e‖²/2, and the residual e = S⁻¹(target − f)."""
    known = features[train].double()
    penalties = known.new_full((known.shape[1],), ridge)
    penalties[0] = 1e-6
    solver = torch.linalg.solve(known.T @ known + penalties.diag(), known.T).to(features)
    errors = target - features @ (solver @ target[train])
    scatter = errors[train].double().T @ errors[train].double()
    root = torch.linalg.cholesky((scatter + 0.1 * torch.eye(len(scatter)).to(scatter)) / len(train)).to(target)
    white = torch.linalg.solve_triangular(root.T, errors, upper=True, left=False)
    log_scales = torch.zeros_like(white)
    if scaled:
        weights, squares = features.new_zeros(features.shape[1], target.shape[1]), white[train].square()
        inputs, shrink = features[train], (solver @ features[train])
        for _ in range(10):  # Fisher scoring of the log-variance, with steps bounded against outliers.
            excess = (squares * (-inputs @ weights).clamp(-10, 10).exp() - 1).clamp(max=10)
            weights = shrink @ weights + solver @ excess
        log_scales = 0.5 * (features @ weights).clamp(-10, 10)
        white = white * (-log_scales).exp()
    return -root.diagonal().log().sum() - log_scales.sum(1) - 0.5 * white.square().sum(1), white
