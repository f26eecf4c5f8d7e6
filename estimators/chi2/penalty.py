"""Chi-square information as a penalty: ``chi2-mc`` and ``chi2-quad``.

With the density ratio r = p(s | code) / p(s), chi-square information is E_joint[r] − 1, which is 0 only under
independence. ``chi2-mc`` averages a model's r over the batch (CHI2 Eqs. 26 and 27), and ``online`` keeps that model
current. ``chi2-quad`` fits Gaussians to a scalar variable in closed form, and integrates over it (CHI2 Eq. 6).

Debiased, ``chi2-mc`` is the lower bound 2 E_joint[r] − E_product[r²] − 1 at 1 + a (r − 1), for the a that makes it
highest. A fixed r would let an encoder drive the bound below zero by making r wrong. This is never negative, and a = 1
when r is right.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.core.options import MAX_ELEMENTS, check_choice, check_count, check_flag, refuse_above
from depbench.estimators.chi2 import online
from depbench.estimators.chi2.online import Labelled, Models, ModelsByLevel, ModelShape, check_classes
from depbench.estimators.penalties.batch import Batch
from depbench.estimators.penalties.ops import (
    Flag,
    RowWeights,
    at_least,
    choose,
    is_finite,
    known,
    negated,
    product,
    seen,
)
from depbench.estimators.penalties.pairs import recomputed
from depbench.estimators.penalties.state import Layout, check_width
from depbench.estimators.penalties.strata import Strata, chance_spread, fitted_columns
from depbench.estimators.transforms import damped_gram, residuals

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

_MAX_NODES = 4096
_REACH = 5.0  # The nodes cover so many deviations on either side of each Gaussian.
_MIN_VARIANCE = 1e-2
_MIN_EXPONENT = -30.0
# So many imagined rows at the pooled variance keep a tiny group from looking infinitely sharp.
_IMAGINED_ROWS = 4
_NO_MASS = 1e-18  # Stands for an empty sum, which is divided by.
_MIN_KEPT = 0.25  # Of the signal, when chance alone explains most of what groups can differ by.

_NO_SHARE = 1e-12  # Stands for the share of an absent class, which is divided by.
_NO_DEVIATION = 1e-7  # Likewise for E_product[(r − 1)²] where r is 1.
_MIN_LOGIT = -30.0  # Smaller terms of a mixture would be denormal, which is slow.
_MIXTURE_ROWS = 1024
_KEPT_BLOCKS = 4  # More are recomputed in the backward pass, so that only one is in memory at a time.


class Chi2MonteCarloPenalty(ModelsByLevel):
    """CHI2 Eqs. 26 and 27 for a discrete s; for a continuous one, Eq. 11 normalised by the batch mixture.

    The model of s given the representation is logistic or Gaussian, one for each level of z. An encoder exploits a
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
        >>> round(float(fair(code, s)), 1)  # The representation gives s away, which is as far as two groups go.
        1.0
    """

    has_fixed_shapes = True
    _min_visible_variance = 1e-3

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
        self.arrange(shape, layout)

    def _features_and_target(self, strata: Strata) -> tuple[Tensor, Tensor]:
        """Features of the predicting variable, and the predicted variable: the discrete one, if there is one."""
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
            return  # Two discrete variables are a table, which needs no model.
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
        steps = choose(_lacks_model(models), online.MAX_STEPS, _UPDATE_STEPS)
        fit = online.softmax_steps(labelled, models.weights.to(features), precision, steps, _USUAL_UPDATE_STEPS)
        self._store(strata, models, Models(fit.coefficients, (precision + fit.curvature) / rows[..., None], rows.log()))

    def _labelled(self, strata: Strata, features: Tensor, labels: Tensor) -> Labelled:
        """The rows to fit, over every class that has been met so far."""
        targets = self.class_indicators(strata, labels)
        if strata.level is not None and float(targets.sum()) < strata.rows:
            self.add_classes(labels, features)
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
        fit = online.softmax_steps(rows, start, precision, choose(is_wanted, online.MAX_STEPS, 0))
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


class _Mixture(NamedTuple):
    """Gaussians for the scalar variable. ``shares`` is a number if they are equal; each tensor is (..., k or 1, 1)."""

    means: Tensor
    variances: Tensor
    shares: Any


class Chi2QuadraturePenalty(Chi2MonteCarloPenalty):
    """CHI2 Eq. 6 over a continuous scalar variable: s if it is one, otherwise the representation.

    That variable is Gaussian given the other, fitted to the batch in closed form. Gradients flow through the
    fit, so there is no model to lag. For a vector code and a discrete s the nodes are the classes, and the
    penalty is that of ``chi2-mc``, which needs ``update``.

    Args:
        nodes: Nodes of the midpoint rule.
        debias: Take away what so few rows read by chance, so that the mean over small batches is the value of a
            large one. It can then be negative.

    Example:
        >>> import torch, depbench
        >>> s = torch.arange(400) % 2
        >>> round(float(depbench.penalty("chi2-quad")(torch.linspace(0, 1, 400) + 5 * s, s)), 1)
        1.0
    """

    def __init__(self, nodes: int = 64, strata: str = "frequency", debias: bool = False) -> None:
        super().__init__(debias=debias, strata=strata)
        check_count("nodes", nodes, least=4)
        refuse_above(nodes, _MAX_NODES, "nodes", "The default is exact enough to train with.")
        self.nodes = nodes

    def fits_model(self, batch: Batch) -> bool:
        return _scalar_and_other(batch.code, batch.attribute) is None

    def _is_biased(self, batch: Batch) -> bool:
        return not (self.debias or self.fits_model(batch))

    def assess(self, strata: Strata) -> tuple[Tensor, Flag]:
        variables = _scalar_and_other(strata.code, strata.s)
        if variables is None:
            return super().assess(strata)
        scalar = strata.standardized(variables[0])
        given = self._given_continuous if variables[1].is_floating_point() else self._given_labels
        value = given(scalar, variables[1], strata)
        return value.reshape(value.shape[:-2]), False

    def _given_continuous(self, scalar: Tensor, other: Tensor, strata: Strata) -> Tensor:
        """A Gaussian for each row, around its regression."""
        check_width("chi2-quad", other.shape[-1])
        refuse_above(strata.rows * self.nodes, MAX_ELEMENTS, "rows × nodes", "Use smaller batches, or fewer nodes.")
        weights = strata.weights
        features = strata.design(other, 2)
        errors = residuals(scalar, features, weights)
        shares = (1 if weights.values is None else weights.values) / weights.total
        chi2 = self._integrated(_Mixture(scalar - errors, weights.mean(errors.square()), shares), strata)
        if not self.debias:
            return chi2
        # 1 + chi2 is the total over the residual sum of squares, whose mean for Gaussian errors is known.
        fitted = fitted_columns(*damped_gram(features, weights))
        return (chi2 * (strata.freedom - 2 - fitted).clamp(min=1) - fitted) / strata.freedom

    def _given_labels(self, scalar: Tensor, labels: Tensor, strata: Strata) -> Tensor:
        """A Gaussian for each group."""
        weights = strata.weights
        members = strata.indicators(labels)
        weighted = weights.apply(members).mT
        sizes = weighted.sum(-1, keepdim=True)
        sums = product(weighted, scalar)
        means = sums / sizes.clamp(min=_NO_MASS)
        scatter = product(weighted, scalar.square()) - sums * means
        pooled = scatter.sum(-2, keepdim=True) / weights.total
        variances = (scatter + _IMAGINED_ROWS * pooled) / (sizes + _IMAGINED_ROWS)
        shares = sizes / weights.total
        chi2 = self._integrated(_Mixture(means, variances, shares), strata)
        if not self.debias:
            return chi2
        # Near independence, chi2 is the mean over groups of their squared shift plus half their squared change of
        # variance. It cannot exceed the groups less 1, and chance takes its share of what is left of that.
        most = ((sizes > 0).sum(-2, keepdim=True) - 1).clamp(min=1).to(chi2.dtype)
        shrinkage = (sizes / (sizes + _IMAGINED_ROWS)).square()
        by_spreads = shares * shrinkage * chance_spread(scalar - members @ means, sizes, weights) / 2
        by_chance = most / strata.freedom + by_spreads.sum(-2, keepdim=True)
        return (chi2 - by_chance) / (1 - by_chance / most).clamp(min=_MIN_KEPT)

    def _integrated(self, mixture: _Mixture, strata: Strata) -> Tensor:
        """∫ Σ_i w_i p_i(t)² / Σ_i w_i p_i(t) dt − 1, shape (..., 1, 1)."""
        means, variances, shares = mixture
        scales = (variances + _MIN_VARIANCE).sqrt()
        reach = _REACH * scales
        if strata.level is None and isinstance(shares, Tensor):
            # A Gaussian without weight must not widen the range. The scalar is centred, so 0 is within it.
            means = means * (shares > 0)
            reach = reach * (shares > 0)
        low = (means - reach).amin(-2, keepdim=True)
        high = (means + reach).amax(-2, keepdim=True)
        steps = torch.linspace(0.5 / self.nodes, 1 - 0.5 / self.nodes, self.nodes, dtype=low.dtype, device=low.device)
        nodes = torch.addcmul(low, high - low, steps)
        masses = (-0.5 * ((nodes - means) / scales).square()).clamp(min=_MIN_EXPONENT).softmax(-1)
        weighted = masses * shares
        mixed = weighted.sum(-2, keepdim=True) + _NO_MASS
        return ((weighted * masses).sum(-2, keepdim=True) / mixed).sum(-1, keepdim=True) - 1


def _scalar_and_other(code: Tensor, s: Tensor) -> tuple[Tensor, Tensor] | None:
    for scalar, other in ((s, code), (code, s)):
        if scalar.is_floating_point() and scalar.shape[-1] == 1:
            return scalar, other
    if code.is_floating_point() and s.is_floating_point():
        raise UnsupportedError(
            "chi2-quad needs a scalar or discrete variable, but both have several columns. Use chi2-mc."
        )
    return None


# Chi-square information from a model's density ratio. Each function returns (..., 1, 1).


def _rescaled_bound(own: Tensor, deviation: Tensor) -> Tensor:
    """From E_joint[r] and E_product[(r − 1)²]."""
    return (own - 1).square() / (deviation + _NO_DEVIATION)


def from_class_probs(probs: Tensor, members: Tensor, shares: Tensor, weights: RowWeights, debias: bool) -> Tensor:
    """CHI2 Eq. 26, from probabilities and indicators (..., n, classes), and the indicators' means."""
    if not debias:
        own = (probs * (members / (shares + _NO_SHARE))).sum(-1, keepdim=True)
        return weights.mean(own) - 1
    ratio = probs / (weights.mean(probs) + _NO_SHARE)
    own = weights.mean(ratio * members).sum(-1, keepdim=True)
    deviation = (weights.mean((ratio - 1).square()) * shares).sum(-1, keepdim=True)
    return _rescaled_bound(own, deviation)


def from_mixture(means: Tensor, values: Tensor, weights: RowWeights, debias: bool) -> Tensor:
    """With r_ij = p(values_i | j) / mean_k p(values_i | k), for unit Gaussians around ``means`` (..., n, d).

    A large batch is cut into blocks, so that time grows with its rows. They interleave, so a sorted batch still mixes.
    """
    rows = values.shape[-2]
    if rows <= _MIXTURE_ROWS:
        return _one_mixture(means, values, weights, debias)
    blocks = math.ceil(rows / _MIXTURE_ROWS)
    terms = []
    for start in range(blocks):
        block = slice(start, None, blocks)
        block_values = values[..., block, :]
        block_weights = weights.take(block, block_values.shape[-2])
        arguments = (means[..., block, :], block_values, block_weights, debias)
        value = _one_mixture(*arguments) if blocks <= _KEPT_BLOCKS else recomputed(_one_mixture, *arguments)
        terms.append(value * (block_weights.total / weights.total))
    return torch.stack(terms).sum(0)


def _one_mixture(means: Tensor, values: Tensor, weights: RowWeights, debias: bool) -> Tensor:
    means = weights.merged(means)
    inner = weights.merged(values) * means.mT if means.shape[-1] == 1 else weights.merged(values) @ means.mT
    logits = inner - 0.5 * means.square().sum(-1).unsqueeze(-2)
    ratio, partners = _ratios(logits, weights)
    own = weights.mean(ratio.diagonal(dim1=-2, dim2=-1).unsqueeze(-1))
    if not debias:
        return own - 1
    deviations = (ratio - 1).square()
    by_row = deviations.mean(-1, keepdim=True) if partners is None else (deviations * partners).sum(-1, keepdim=True)
    return _rescaled_bound(own, weights.mean(by_row))


def _ratios(logits: Tensor, weights: RowWeights) -> tuple[Tensor, Tensor | None]:
    """r for every pair, and the share of row j in the mixture for row i. That is None if all shares are equal."""
    if weights.values is None:
        shifted = logits - logits.detach().amax(-1, keepdim=True)
        return logits.shape[-1] * shifted.clamp(min=_MIN_LOGIT).softmax(-1), None
    is_partner = weights.same_stratum()
    shares = weights.merged(weights.values / weights.total)
    partners = is_partner * shares.mT
    highest = torch.where(is_partner, logits.detach(), -math.inf).amax(-1, keepdim=True)
    densities = (logits - highest).clamp(_MIN_LOGIT, 1).exp()
    mixture = (densities * partners).sum(-1, keepdim=True)
    return densities / (mixture + (shares == 0)), partners
