"""The kernel density estimate of chi-square information as a penalty.

Each row is spread over a grid by a kernel, which gives a differentiable contingency table p. The value is Pearson's
Σ p_ij² / (p_i· p_·j) − 1 of that table. ``tables`` builds it, for the estimate too.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from depbench.core.errors import InputError
from depbench.core.options import check_choice, check_flag
from depbench.estimators.kde import tables
from depbench.estimators.penalties.batch import Batch, BatchVariable
from depbench.estimators.penalties.ops import Flag, RowWeights, at_least
from depbench.estimators.penalties.strata import Strata
from depbench.estimators.penalty import Penalty, Score

# A debiased batch is smoothed as if it had at least so many rows. A wider kernel would blur what a large batch sees.
_DEBIASED_ROWS = 512
_MIN_KEPT = 0.25  # Of the signal, where the cells of a table are nearly as many as its rows.
_NO_MASS = 1e-12
_FEW_GROUPS = 8  # About as many as the published grid has nodes on a small batch.


class Chi2KdePenalty(Penalty):
    """Chi-square information of the batch's density table. Continuous variables are scalars. It has no model.

    Args:
        variant: ``"repaired"`` has the value of ``estimate("chi2-kde", tuned=False)``. ``"mary"`` is the
            published recipe, which smooths discrete variables too and weighs all grid levels of z alike.
        debias: Take away what so few rows read by chance, so that the mean over small batches is the value of a
            large one. It can then be negative. For the repaired variant.

    Example:
        >>> import torch, depbench
        >>> s = torch.arange(400) % 2
        >>> round(float(depbench.penalty("chi2-kde")(torch.linspace(0, 1, 400) + 5 * s, s)), 1)
        1.0
    """

    has_fixed_shapes = True
    is_isotropic = True

    def __init__(self, variant: str = "repaired", strata: str = "frequency", debias: bool = False) -> None:
        super().__init__(strata)
        check_choice("variant", variant, ("repaired", "mary"))
        check_flag("debias", debias)
        if debias and variant == "mary":
            raise InputError("variant='mary' is the published recipe, which has no debiased form. Leave variant out.")
        self.variant = variant
        self.debias = debias

    def _is_biased(self, batch: Batch) -> bool:
        return not self.debias and self.variant != "mary"

    def score_batch(self, batch: Batch, model: tuple[int, ...]) -> Score:
        for name, variable in (("code", batch.code), ("s", batch.attribute), ("z", batch.z.continuous)):
            if variable is not None and (variable.is_floating_point() or self.variant == "mary"):
                tables.check_scalar(name, variable)
        if self.variant == "mary" and batch.z.labels is not None:
            return self._smoothed_over_labels(batch, model)
        return super().score_batch(batch, model)

    def _smoothed_over_labels(self, batch: Batch, model: tuple[int, ...]) -> Score:
        """Mary's recipe has no strata. They only say whether there is anything to score."""
        labels = batch.z.columns()
        assert labels is not None
        tables.check_scalar("z", labels)
        score = super().score_batch(batch._replace(z=BatchVariable(continuous=_as_numbers(labels, batch.dtype))), model)
        partition = self.partition(batch, model)
        has_stratum: Flag = False
        for strata in partition.strata:
            has_stratum = strata.for_model(True)
        return score._replace(value=score.value * has_stratum, is_incomplete=partition.is_incomplete)

    def prepared(self, strata: Strata) -> Strata:
        """A continuous z is not regressed out: it is a third axis of the table."""
        return super().prepared(strata._replace(given=None))._replace(given=strata.given)

    def score_strata(self, strata: Strata) -> Tensor:
        variables = [strata.code, strata.s] if strata.given is None else [strata.code, strata.s, strata.given]
        weights = strata.weights
        if self.variant == "mary":
            return _as_published(strata, variables)
        rows = at_least(weights.total, _DEBIASED_ROWS) if self.debias else weights.total
        factors = tables.repaired_factors(variables, strata.dtype, weights, rows, strata.counts)
        table = tables.mean_table(factors, weights)
        return _debiased(table, factors, weights) if self.debias else tables.repaired_chi2(table)


def _as_published(strata: Strata, variables: Sequence[Tensor]) -> Tensor:
    weights = strata.weights
    numbers = [_as_numbers(variable, strata.dtype) for variable in variables]
    is_used = None if weights.values is None else tables.mary_grid(numbers, weights)[1]
    groups = None
    if strata.counts and strata.counts[0] <= _FEW_GROUPS:
        groups = strata.indicators(strata.s)
    return tables.mary_chi2(tables.mary_table(numbers, weights, groups), is_used)


def _as_numbers(variable: Tensor, dtype: torch.dtype) -> Tensor:
    """Labels are shifted before they can lose digits."""
    return variable if variable.is_floating_point() else (variable - variable[..., :1, :]).to(dtype)


def _debiased(table: Tensor, factors: Sequence[Tensor], weights: RowWeights) -> Tensor:
    """At each level of z, (chi2 − ab/ν) / ((1 − a/ν)(1 − b/ν)), as an R² is adjusted.

    a and b are the degrees of freedom of the two kernels, and ν those of the level's rows. Under independence,
    ab/ν is the mean of chi2 over all reorderings of one variable.
    """
    first, second, *given = factors
    levels = given[0] if given else torch.ones_like(first[..., :1])
    shares = weights.apply(levels) / weights.total
    shares = shares / shares.sum(-2, keepdim=True).clamp(min=_NO_MASS)
    freedom = (1 / shares.square().sum(-2).clamp(min=_NO_MASS) - 1).clamp(min=1)
    of_first = _kernel_freedom(first, shares) / freedom
    of_second = _kernel_freedom(second, shares) / freedom
    kept = (1 - of_first).clamp(min=0) * (1 - of_second).clamp(min=0)
    chi2, mass = tables.by_level(table)
    return (mass * (chi2 - of_first * of_second * freedom) / kept.clamp(min=_MIN_KEPT)).sum(-1)


def _kernel_freedom(factor: Tensor, shares: Tensor) -> Tensor:
    """A variable's chi2 with itself, were its kernels drawn twice: for labels, their count less 1. (..., levels)."""
    return ((shares.mT @ factor.square()) / (shares.mT @ factor + _NO_MASS)).sum(-1) - 1
