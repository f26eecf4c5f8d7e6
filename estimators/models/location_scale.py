"""A Gaussian whose location and log-scale are regressions, cross-fitted."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Variable
from depbench.estimators.models.features import feature_families, model_inputs
from depbench.estimators.models.validation import Fold, choose_regression, is_better, make_folds
from depbench.estimators.transforms import normal_scores

_RIDGES = (100.0, 1.0, 1e-2)


def scores_given(columns: Tensor, z: Variable, random: Random) -> Tensor:
    """Normal scores of what is left of ``columns`` once their location and scale given z are removed.

    For each z this map is one to one, so it keeps the conditional dependence, and it leaves later models
    much less of z to learn.
    """
    scores = normal_scores(columns, random)
    if z.width == 0:
        return scores
    folds = make_folds(len(scores), random)
    return normal_scores(cross_fit_location_scale(model_inputs(z), scores, folds, random)[2], random)


def cross_fit_location_scale(
    inputs: Tensor, target: Tensor, folds: Sequence[Fold], random: Random
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's log-likelihood held out and in sample, shape (n,), and its held-out residual (n, d)."""

    def held_out(features: Tensor, ridge: float, fold: Fold, scaled: bool) -> Tensor:
        return _fit(features, target, ridge, fold.train, scaled)[0][fold.test]

    families = list(feature_families(inputs, random))
    plain, varying = (choose_regression(families, _RIDGES, folds, partial(held_out, scaled=s)) for s in (False, True))
    scaled = is_better(varying.scores, plain.scores)
    features, ridge, _ = varying if scaled else plain
    outside, inside, residuals = (
        target.new_empty(len(target)),
        target.new_empty(len(target)),
        torch.empty_like(target),
    )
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
    root = torch.linalg.cholesky(
        (scatter + 0.1 * torch.eye(len(scatter), dtype=scatter.dtype, device=scatter.device)) / len(train)
    ).to(target)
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
