"""The kernel density estimate of chi-square information as a penalty."""

from torch import Tensor

from depbench.core.options import check_choice
from depbench.estimators.kde import tables
from depbench.estimators.penalty import Penalty, Stratum, work_dtype, zero_like


class Chi2KdePenalty(Penalty):
    """Chi-square information of the batch's density table. Continuous sides are scalars. It has no model.

    Args:
        variant: ``"repaired"`` has the value of ``estimate("chi2-kde", tuned=False)``. ``"mary"`` is the
            published recipe, which smooths discrete variables too and weighs all grid levels of z alike.
    """

    def __init__(self, variant: str = "repaired", strata: str = "frequency") -> None:
        super().__init__(strata)
        check_choice("variant", variant, ("repaired", "mary"))
        self.variant = variant

    def score_batch(self, code: Tensor, s: Tensor, z: Tensor | None) -> Tensor:
        sides = {"code": code, "s": s} | ({} if z is None else {"z": z})
        for name, side in sides.items():
            if side.is_floating_point() or self.variant == "mary":
                tables.check_scalar(name, side)
        if self.variant == "repaired" and (z is None or not z.is_floating_point()):
            return super().score_batch(code, s, z)
        strata, complete = self.split(code, s, None if z is None or z.is_floating_point() else z)
        if not complete:
            self.count("incomplete_batches")
        if not strata:
            return zero_like(code, s)
        dtype = work_dtype(*sides.values())
        if self.variant == "repaired":
            return tables.repaired_chi2(tables.repaired_table(list(sides.values()), dtype))
        numbers = [side if side.is_floating_point() else (side - side[:1]).to(dtype) for side in sides.values()]
        return tables.mary_chi2(tables.mary_table(numbers))

    def score(self, stratum: Stratum) -> Tensor:
        sides = [stratum.code, stratum.s]
        return tables.repaired_chi2(tables.repaired_table(sides, work_dtype(*sides)))
