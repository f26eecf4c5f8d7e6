"""A user's differentiable function ``f(x, y)`` as a penalty."""

from torch import Tensor

from depbench.core.batches import working_dtype
from depbench.core.errors import InputError
from depbench.estimators.functions import Function, described
from depbench.estimators.penalty import Penalty, Stratum


class FunctionPenalty(Penalty):
    """The function of each stratum's code and s, with labels as floats."""

    def __init__(self, function: Function, strata: str = "frequency") -> None:
        super().__init__(strata)
        self.function = function
        self.min_rows = getattr(function.target, "min_rows", self.min_rows)  # type: ignore[misc]

    def score(self, stratum: Stratum) -> Tensor:
        dtype = working_dtype(stratum.code, stratum.s)
        value = self.function(stratum.code.to(dtype), stratum.s.to(dtype))
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise InputError(f"{self.function.label} must return a tensor of one number, not {described(value)}.")
        return value.reshape(())
