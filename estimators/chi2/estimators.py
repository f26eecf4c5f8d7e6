"""The two estimators of CHI2 Eq. 3. They differ only in how they integrate continuous variables."""

from dataclasses import dataclass, replace
from typing import ClassVar

from depbench.core.conditionals import Conditionals
from depbench.core.doubts import Doubt
from depbench.core.options import MAX_ELEMENTS, check_choice, check_count, check_flag, refuse_above
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples
from depbench.estimators.chi2.importance import REPLICATES, adaptive_integral, marginal_integral
from depbench.estimators.chi2.integrals import Band, Integral, known_chi2
from depbench.estimators.chi2.learned import UNSTEADY_MODEL, learned_chi2
from depbench.estimators.chi2.quadrature import check_integrable, quadrature_integral
from depbench.estimators.diagnostics.saturation import EXTRAPOLATED
from depbench.estimators.models.cost import model_rows, too_slow
from depbench.estimators.models.validation import needed_rows
from depbench.estimators.review import SMOOTHED_AWAY, Reviewed
from depbench.estimators.strata import WEIGHTINGS, by_strata
from depbench.estimators.traits import Cost, Traits

_PROPOSALS = {"adaptive": adaptive_integral, "marginal": marginal_integral}

# The pilot's time grows with the cube of the columns, and passes ten seconds here.
_MAX_QUICK_COLUMNS = 150
# The inner rule has four nodes for each outer one, so this many make a table of 2²⁶ points.
_MAX_NODES = 4096


def _estimate_rows(data: Samples) -> int:
    """A model's tails are integrated only where the rows are enough to trust it."""
    rows = model_rows(data)
    is_continuous = not (data.x.is_discrete or data.y.is_discrete)
    if is_continuous and data.width > _MAX_QUICK_COLUMNS and min(rows, len(data)) >= needed_rows(data):
        raise too_slow(f"An integral over {data.width} columns")
    return rows


_COST = Cost(estimate_rows=_estimate_rows, linear_on_scalars=True, permutation="slow-refit")
_TRAITS = Traits("chi2", cost=_COST, takes_groups=True, columnwise=True)


@dataclass(frozen=True, kw_only=True)
class _FromConditionals(Reviewed):
    min_rows: ClassVar[int] = 10
    misfit: ClassVar[tuple[Doubt, ...]] = (*Reviewed.misfit, UNSTEADY_MODEL, EXTRAPOLATED)

    samples: int = 16384
    debias: bool = True
    strata: str = "frequency"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("samples", self.samples, least=2)
        refuse_above(self.samples, MAX_ELEMENTS // 2, "samples", "Average the estimates of several seeds.")
        check_flag("debias", self.debias)
        check_choice("strata", self.strata, WEIGHTINGS)

    def integrate(self, model: Conditionals, random: Random, band: Band | None) -> Integral:
        raise NotImplementedError

    def from_conditionals(self, model: Conditionals, random: Random) -> Estimate:
        result = known_chi2(model, self.integrate, self.samples, self.strata, random)
        return replace(result, details={**result.details, "model": "known conditionals"})

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        return by_strata(self, data, self.strata, lambda rows: learned_chi2(rows, self.integrate, self.debias, random))

    def review(self, result: Estimate, data: Samples, random: Random) -> Estimate:
        result = super().review(result, data, random)
        if any(doubt.code == SMOOTHED_AWAY.code for doubt in result.doubts):
            return replace(result, details={**result.details, "smooth_value": result.value})
        return result


@dataclass(frozen=True, kw_only=True)
class Chi2MonteCarlo(_FromConditionals):
    """Chi-square information ∫∫ p(x | y) p(y | x) dx dy − 1 by Monte Carlo (CHI2 Eqs. 4, 8, 13 to 17).

    Attributes:
        samples: Draws from the proposal, after the pilot; in each level of a discrete z.
        proposal: ``"adaptive"``, or the paper's ``"marginal"``, q(y) = p(y).
        debias: On samples, score learned conditionals by the lower bound instead of taking their word.
            Known conditionals have no such bias.
        strata: How the levels of a discrete z are weighted: ``"frequency"`` or ``"uniform"``.
        second_opinion: Check the estimate against other kinds of model. It never changes the value.
    """

    name: ClassVar[str] = "chi2-mc"
    traits: ClassVar[Traits] = replace(_TRAITS, label="Chi-square by Monte Carlo", draws_option="samples")

    proposal: str = "adaptive"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("proposal", self.proposal, list(_PROPOSALS))
        if self.proposal == "adaptive":
            check_count("samples", self.samples, least=REPLICATES)

    def integrate(self, model: Conditionals, random: Random, band: Band | None) -> Integral:
        return _PROPOSALS[self.proposal](model, random, band, self.samples)


@dataclass(frozen=True, kw_only=True)
class Chi2Quadrature(_FromConditionals):
    """Chi-square information by quadrature over a scalar variable (CHI2 Eq. 6). A discrete variable is a sum.

    Attributes:
        nodes: Nodes over the scalar variable.
        samples: Draws of the other variable, over all nodes, where it is a vector or the scalar is discrete.
        debias, strata, second_opinion: As for ``chi2-mc``.
    """

    name: ClassVar[str] = "chi2-quad"
    traits: ClassVar[Traits] = replace(
        _TRAITS, label="Chi-square by quadrature", sides="one-scalar", draws_option="nodes"
    )

    nodes: int = 128

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("nodes", self.nodes, least=4)
        refuse_above(self.nodes, _MAX_NODES, "nodes", "Use the default, or chi2-mc.")

    def integrate(self, model: Conditionals, random: Random, band: Band | None) -> Integral:
        return quadrature_integral(model, random, band, self.nodes, self.samples)

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        if not (data.x.is_discrete or data.y.is_discrete):
            check_integrable(data.x.width, data.y.width, not data.z.is_discrete)
        return super().from_samples(data, random)
