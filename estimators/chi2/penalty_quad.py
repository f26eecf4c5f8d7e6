"""Chi-square information as a penalty, by quadrature over a scalar side."""

import torch
from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.core.limits import MAX_ELEMENTS, refuse_above
from depbench.core.options import check_count
from depbench.estimators.chi2.penalty_mc import Chi2MonteCarloPenalty
from depbench.estimators.penalty import Stratum, check_width
from depbench.estimators.transforms import design, one_hot, residuals, standardize

_REACH = 5.0
_MIN_VARIANCE = 1e-2


class Chi2QuadraturePenalty(Chi2MonteCarloPenalty):
    """CHI2 Eq. 6 over a continuous scalar side: s if it is one, otherwise the code.

    That side is Gaussian given the other, fitted to the batch in closed form. Gradients flow through the
    fit, so there is no model to lag. For a vector code and a discrete s the nodes are the classes, and the
    penalty is that of ``chi2-mc``, which needs ``update``.

    Args:
        nodes: Nodes of the midpoint rule.
    """

    def __init__(self, nodes: int = 64, strata: str = "frequency") -> None:
        super().__init__(strata=strata)
        check_count("nodes", nodes, least=4)
        refuse_above(nodes, 4096, "nodes", "The default is exact enough to train with.")
        self.nodes = nodes

    def learn(self, stratum: Stratum) -> None:
        if _scalar_and_other(stratum) is None:
            super().learn(stratum)

    def score(self, stratum: Stratum) -> Tensor:
        if (sides := _scalar_and_other(stratum)) is None:
            return super().score(stratum)
        scalar, other = standardize(sides[0]), sides[1]
        if other.is_floating_point():
            check_width("chi2-quad", other)
            refuse_above(len(scalar) * self.nodes, MAX_ELEMENTS, "rows × nodes", "Use smaller batches, or fewer nodes.")
            errors = residuals(scalar, design(other, scalar.dtype, 2))
            means, variances, shares = scalar - errors, errors.square().mean(), scalar.new_full((), 1 / len(scalar))
        else:
            members = one_hot(other, scalar.dtype).T
            sizes = members.sum(1, keepdim=True)
            means, shares = members @ scalar / sizes, sizes / len(scalar)
            scatter = members @ scalar.square() - sizes * means.square()
            # Four imagined rows at the pooled variance keep a tiny group from looking infinitely sharp.
            variances = (scatter + 4 * scatter.sum() / len(scalar)) / (sizes + 4)
        return self._integrate(means, (variances + _MIN_VARIANCE).sqrt(), shares)

    def _integrate(self, means: Tensor, scales: Tensor, shares: Tensor) -> Tensor:
        """∫ Σ_i w_i p_i(t)² / Σ_i w_i p_i(t) dt − 1, for Gaussians p_i with ``means`` (k, 1)."""
        low, high = (means - _REACH * scales).min(), (means + _REACH * scales).max()
        nodes = (
            low + (high - low) * (torch.arange(self.nodes, dtype=means.dtype, device=means.device) + 0.5) / self.nodes
        )
        masses = (-0.5 * ((nodes - means) / scales).square()).clamp(min=-30).softmax(1)
        weighted = masses * shares
        return ((weighted * masses).sum(0) / weighted.sum(0)).sum() - 1


def _scalar_and_other(stratum: Stratum) -> tuple[Tensor, Tensor] | None:
    for scalar, other in ((stratum.s, stratum.code), (stratum.code, stratum.s)):
        if scalar.is_floating_point() and scalar.shape[1] == 1:
            return scalar, other
    if stratum.code.is_floating_point() and stratum.s.is_floating_point():
        raise UnsupportedError("chi2-quad needs a scalar or discrete side, but both have several columns. Use chi2-mc.")
    return None
