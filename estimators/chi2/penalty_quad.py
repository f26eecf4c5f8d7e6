"""Chi-square information as a penalty, by quadrature over a scalar side."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.core.limits import MAX_ELEMENTS, refuse_above
from depbench.core.options import check_count
from depbench.estimators.chi2.penalty_mc import Chi2MonteCarloPenalty
from depbench.estimators.penalties.batch import Batch
from depbench.estimators.penalties.chance import chance_spread, fitted_columns
from depbench.estimators.penalties.layout import check_width
from depbench.estimators.penalties.linear import product
from depbench.estimators.penalties.strata import Strata
from depbench.estimators.penalties.tracing import Flag
from depbench.estimators.transforms import damped_gram, residuals

_MOST_NODES = 4096
_REACH = 5.0  # The nodes cover so many deviations on either side of each Gaussian.
_MIN_VARIANCE = 1e-2
_LEAST_EXPONENT = -30.0
# So many imagined rows at the pooled variance keep a tiny group from looking infinitely sharp.
_IMAGINED_ROWS = 4
_NO_MASS = 1e-18  # Stands for an empty sum, which is divided by.
_LEAST_KEPT = 0.25  # Of the signal, when chance alone explains most of what groups can differ by.


class _Mixture(NamedTuple):
    """Gaussians for the scalar side. ``shares`` is a number if they are equal; each tensor is (..., k or 1, 1)."""

    means: Tensor
    variances: Tensor
    shares: Any


class Chi2QuadraturePenalty(Chi2MonteCarloPenalty):
    """CHI2 Eq. 6 over a continuous scalar side: s if it is one, otherwise the code.

    That side is Gaussian given the other, fitted to the batch in closed form. Gradients flow through the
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
        refuse_above(nodes, _MOST_NODES, "nodes", "The default is exact enough to train with.")
        self.nodes = nodes

    def fits_model(self, batch: Batch) -> bool:
        return _scalar_and_other(batch.code, batch.attribute) is None

    def assess(self, strata: Strata) -> tuple[Tensor, Flag]:
        sides = _scalar_and_other(strata.code, strata.s)
        if sides is None:
            return super().assess(strata)
        scalar = strata.standardized(sides[0])
        given = self._given_quantities if sides[1].is_floating_point() else self._given_labels
        value = given(scalar, sides[1], strata)
        return value.reshape(value.shape[:-2]), False

    def _given_quantities(self, scalar: Tensor, other: Tensor, strata: Strata) -> Tensor:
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
        return (chi2 - by_chance) / (1 - by_chance / most).clamp(min=_LEAST_KEPT)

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
        masses = (-0.5 * ((nodes - means) / scales).square()).clamp(min=_LEAST_EXPONENT).softmax(-1)
        weighted = masses * shares
        mixed = weighted.sum(-2, keepdim=True) + _NO_MASS
        return ((weighted * masses).sum(-2, keepdim=True) / mixed).sum(-1, keepdim=True) - 1


def _scalar_and_other(code: Tensor, s: Tensor) -> tuple[Tensor, Tensor] | None:
    for scalar, other in ((s, code), (code, s)):
        if scalar.is_floating_point() and scalar.shape[-1] == 1:
            return scalar, other
    if code.is_floating_point() and s.is_floating_point():
        raise UnsupportedError("chi2-quad needs a scalar or discrete side, but both have several columns. Use chi2-mc.")
    return None
