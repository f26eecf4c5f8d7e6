"""What a subclass's ``score`` is given."""

from typing import NamedTuple

from torch import Tensor


class Stratum(NamedTuple):
    """The rows of a batch at one level of z, as ``Penalty.score`` gets them.

    Attributes:
        code, s: (rows, columns). Floats are quantities, and int64 are labels.
        level: That row of z's labels, or a single 0 if it has none.
        share: The stratum's weight in the batch's value.

    Example:
        >>> import torch, depbench
        >>> class Rows(depbench.Penalty):
        ...     def score(self, stratum):
        ...         print(stratum.level, len(stratum.code), stratum.share)
        ...         return stratum.code.var()
        >>> _ = Rows()(torch.randn(16), torch.arange(16) % 2, z=torch.arange(16) < 4)
        (0,) 12 0.75
        (1,) 4 0.25
    """

    code: Tensor
    s: Tensor
    level: tuple[int, ...]
    share: float
