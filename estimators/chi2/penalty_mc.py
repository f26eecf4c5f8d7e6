"""Chi-square information as a penalty, with a conditional model that ``update`` keeps current."""

import math
from typing import Any

import torch
from torch import Tensor

from depbench.core.options import check_choice, check_count, check_flag
from depbench.estimators.chi2.penalty_ratios import from_class_probs, from_mixture
from depbench.estimators.chi2.penalty_state import Models, ModelsByLevel, ModelShape, check_classes
from depbench.estimators.models import online
from depbench.estimators.models.online import Labelled
from depbench.estimators.penalties.layout import Layout, check_width
from depbench.estimators.penalties.linear import product
from depbench.estimators.penalties.strata import Strata
from depbench.estimators.penalties.tracing import Flag, at_least, choose, is_finite, known, negated, seen

_DEGREES = {"quadratic": 2, "linear": 1}
_UPDATE_STEPS = 3
_USUAL_UPDATE_STEPS = 2
_RULED_OUT = -1e4  # The logit of a class that a model is not to predict.
_UNKNOWN_SHARE = 1e-4  # Of a batch, in classes that the model never met. Less may be rounding.
# A model is stale if its score statistic is above so many times its degrees of freedom plus a margin, or if it reads
# so many standard errors below 0, which is clearly worse than knowing nothing.
_STALE_MISFIT = 3
_STALE_MARGIN = 25
_STALE_ERRORS = 4


class Chi2MonteCarloPenalty(ModelsByLevel):
    """CHI2 Eqs. 26 and 27 for a discrete s; for a continuous one, Eq. 11 normalised by the batch mixture.

    The model of s given the code is logistic or Gaussian, one for each level of z. An encoder exploits a
    model that lags, so ``update`` takes Newton steps, and a batch that the model plainly no longer fits is
    scored by a model fitted to that batch instead, and counted as stale.

    Args:
        debias: Use the lower bound 2 E_joint[r] − E_product[r²] − 1, at the best multiple of r − 1, in place
            of the paper's plug-in.
        model: ``"quadratic"`` sees shifts in each column's mean and spread; the paper's is ``"linear"``.
        memory: The rows over which old batches fade. By default 16 for each feature, and at least 128.
        refit_stale: With False, a stale model is counted but still used, as in the paper.

    Example:
        >>> import torch, depbench
        >>> s = torch.arange(400) % 2
        >>> code = torch.linspace(0, 1, 400) + 5 * s
        >>> fair = depbench.penalty("chi2-mc")
        >>> fair.update(code, s)
        >>> round(float(fair(code, s)), 1)  # The code gives s away, which is as far as two groups go.
        1.0
    """

    has_fixed_shapes = True

    def __init__(
        self,
        debias: bool = False,
        model: str = "quadratic",
        memory: int | None = None,
        refit_stale: bool = True,
        strata: str = "frequency",
    ) -> None:
        super().__init__(strata)
        check_flag("debias", debias)
        check_flag("refit_stale", refit_stale)
        check_choice("model", model, tuple(_DEGREES))
        if memory is not None:
            check_count("memory", memory)
        self.debias = debias
        self.model = model
        self.memory = memory
        self.refit_stale = bool(refit_stale)

    def make_room(self, layout: Layout) -> None:
        check_width("chi2-mc", layout.code_columns + layout.s_columns)
        features = 1 + _DEGREES[self.model] * layout.code_columns
        shape = ModelShape(features, layout.s_columns, bool(layout.s_counts), len(layout.level_counts))
        like = torch.empty(0, dtype=layout.dtype, device=layout.device)
        self.arrange(shape, layout.level_counts, layout.s_counts, like)

    def _features_and_target(self, strata: Strata) -> tuple[Tensor, Tensor]:
        """Features of the predicting side, and the predicted side: the discrete one, if there is one."""
        check_width("chi2-mc", strata.code.shape[-1] + strata.s.shape[-1])
        is_swapped = strata.s.is_floating_point() and not strata.code.is_floating_point()
        source, target = (strata.s, strata.code) if is_swapped else (strata.code, strata.s)
        features = torch.nn.functional.pad(strata.design(source, _DEGREES[self.model]), (1, 0), value=1.0)
        if target.is_floating_point():
            target = strata.standardized(target)
        return strata.weights.blank(features), target

    # Fitting.

    def update_strata(self, strata: Strata) -> None:
        if not (strata.code.is_floating_point() or strata.s.is_floating_point()):
            return  # Two discrete sides are a table, which needs no model.
        features, target = self._features_and_target(strata)
        self.add_level(strata, features, target)
        labelled = None if target.is_floating_point() else self._labelled(strata, features, target)
        models = self.stored(strata, features, target)
        assert models is not None
        new_rows = strata.weights.total
        past = models.remembered.to(features).exp() * online.retention(new_rows, features.shape[-1], self.memory)
        rows = past + new_rows
        if labelled is None:
            moments = online.mean_moments(features, target, strata.weights)
            weights = (past * models.weights.to(features) + new_rows * moments) / rows
            self._store(strata, models, Models(weights, models.precision, rows.log()))
            return
        precision = past.unsqueeze(-1) * models.precision.to(features)
        steps = choose(_lacks_model(models), online.MOST_STEPS, _UPDATE_STEPS)
        fit = online.softmax_steps(labelled, models.weights.to(features), precision, steps, _USUAL_UPDATE_STEPS)
        self._store(strata, models, Models(fit.coefficients, (precision + fit.curvature) / rows[..., None], rows.log()))

    def _labelled(self, strata: Strata, features: Tensor, labels: Tensor) -> Labelled:
        """The rows to fit, over every class that has been met so far."""
        targets = self.class_indicators(strata, labels)
        if strata.level is not None and float(targets.sum()) < strata.rows:
            self.add_classes(labels[targets.sum(0) == 0], features)
            targets = self.class_indicators(strata, labels)
        is_met = self.fitted_classes(strata)
        if is_met is not True:
            is_present = strata.weights.sum(targets.mT).mT > 0
            if strata.level is None:  # As if the levels were fitted one after the other.
                is_present = is_present.cumsum(-3) > 0
            is_met = known(is_present | is_met)
        return Labelled(features, targets, strata.weights.values, _ruling_out(is_met, features.dtype))

    def _store(self, strata: Strata, models: Models, fitted: Models) -> None:
        """One NaN would stay in a model for good, so a fit that is not finite is dropped."""
        is_kept = is_finite(fitted.weights) & strata.is_usable
        models.weights.copy_(choose(is_kept, fitted.weights, models.weights))
        models.remembered.copy_(choose(is_kept, fitted.remembered, models.remembered))
        if fitted.precision is not models.precision:
            models.precision.copy_(choose(is_kept, fitted.precision, models.precision, trailing=1))

    # Scoring.

    def assess(self, strata: Strata) -> tuple[Tensor, Flag]:
        features, target = self._features_and_target(strata)
        models = self.stored(strata, features, target)
        if target.is_floating_point():
            value, is_stale = self._assess_continuous(strata, features, target, models)
        else:
            value, is_stale = self._assess_discrete(strata, features, target, models)
        return value.reshape(value.shape[:-2]), is_stale

    def _assess_discrete(
        self, strata: Strata, features: Tensor, labels: Tensor, models: Models | None
    ) -> tuple[Tensor, Flag]:
        if models is None:
            return self._refitted_discrete(strata, features, labels, True), True
        targets = self.class_indicators(strata, labels)
        members = targets.mT
        shares = strata.weights.mean(members)
        class_shares = shares.mT
        is_present = known(class_shares > 0)
        rows = Labelled(features, targets, strata.weights.values, _ruling_out(is_present, features.dtype))
        probs = rows.probs(models.weights.to(features, copy=True))  # A copy, so that a later update cannot alter it.
        value = from_class_probs(probs.mT, members, shares, strata.weights, self.debias)

        classes = targets.shape[-2] if isinstance(is_present, bool) else is_present.sum(-2, keepdim=True)
        misfit = online.softmax_misfit(rows._replace(features=features.detach()), probs.detach(), classes)
        is_stale = _is_stale(value, misfit, features.shape[-1] * (classes - 1), strata)
        fitted_share = choose(self.fitted_classes(strata), class_shares, 0.0).sum(-2, keepdim=True)
        is_unfit = _lacks_model(models) | known(seen(fitted_share) < 1 - _UNKNOWN_SHARE)
        is_refitted = known((is_unfit | (is_stale & self.refit_stale)) & strata.is_usable)
        if is_refitted is not False:
            value = choose(is_refitted, self._refitted_discrete(strata, features, labels, is_refitted), value)
        return value, is_unfit | is_stale

    def _refitted_discrete(self, strata: Strata, features: Tensor, labels: Tensor, is_wanted: Flag) -> Tensor:
        """By a model of this batch alone, with gradients through the fit."""
        check_classes(len(labels.unique(dim=0)) if strata.counts is None else math.prod(strata.counts), features)
        members = strata.indicators(labels)
        shares = strata.weights.mean(members)
        offset = _ruling_out(known(shares.mT > 0), features.dtype)
        rows = Labelled(features, members.mT, strata.weights.values, offset)
        start = features.new_zeros(*features.shape[:-2], members.shape[-1], features.shape[-1])
        precision = start.new_zeros(*start.shape, features.shape[-1])
        fit = online.softmax_steps(rows, start, precision, choose(is_wanted, online.MOST_STEPS, 0))
        return from_class_probs(rows.probs(fit.coefficients).mT, members, shares, strata.weights, self.debias)

    def _assess_continuous(
        self, strata: Strata, features: Tensor, target: Tensor, models: Models | None
    ) -> tuple[Tensor, Flag]:
        def scored(moments: Tensor, rows: Any) -> tuple[Tensor, Tensor]:
            """The value, and the white residuals."""
            coefficients, whitener = online.gaussian_model(moments, features.shape[-1], rows)
            means = product(features, product(coefficients, whitener))
            white = product(target, whitener)
            return from_mixture(means, white, strata.weights, self.debias), (white - means).detach()

        def refitted() -> Tensor:
            return scored(online.mean_moments(features, target, strata.weights), strata.weights.total)[0]

        if models is None:
            return refitted(), True
        rows = models.remembered.to(features).exp().clamp(min=1)
        value, errors = scored(models.weights.to(features, copy=True), rows)
        misfit = online.gaussian_misfit(features.detach(), errors, strata.weights)
        is_stale = _is_stale(value, misfit, features.shape[-1] * target.shape[-1], strata)
        is_unfit = _lacks_model(models)
        is_refitted = known((is_unfit | (is_stale & self.refit_stale)) & strata.is_usable)
        if is_refitted is not False:
            value = choose(is_refitted, refitted(), value)
        return value, is_unfit | is_stale


def _lacks_model(models: Models) -> Flag:
    return known(seen(models.remembered) == -math.inf)


def _ruling_out(is_allowed: Flag, dtype: torch.dtype) -> Tensor | None:
    """The offset of the logits that leaves only these classes (..., classes, 1)."""
    if isinstance(is_allowed, bool):
        return None
    return (~is_allowed).to(dtype) * _RULED_OUT


def _is_stale(value: Tensor, misfit: Tensor, freedom: Any, strata: Strata) -> Flag:
    if isinstance(freedom, Tensor):
        freedom = freedom.to(value.dtype)
    standard_error = (at_least(freedom, 0) ** 0.5 + 1) / strata.weights.total
    is_informed = seen(value) >= -_STALE_ERRORS * standard_error
    is_fitting = seen(misfit) <= _STALE_MISFIT * freedom + _STALE_MARGIN
    return known(negated(is_informed & is_fitting))
