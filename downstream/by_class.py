"""A penalty between a code and a nuisance, given the class, as both image pipelines apply it."""

from torch import Tensor, nn

from depbench.estimators import registry

_LEAST_ROWS_A_CLASS = 8  # With fewer in a batch, most classes would have too few rows to be scored at all.


class PenaltyByClass(nn.Module):
    """``penalty(code, s, z=y)`` after its ``update``, with each class's rows gathered into one model of a stack.

    The value is the same. But a declared z scores every class on all the rows of a batch, under masks, which with ten
    classes takes several times as long.

    Args:
        levels: Of s.
        rows: In a batch. If they are too few for the classes, the class is ignored.
    """

    def __init__(self, name: str, levels: int, classes: int, rows: int) -> None:
        super().__init__()
        self.strata = classes if rows >= _LEAST_ROWS_A_CLASS * classes else 1
        self.penalty = registry.penalty(name, levels={"s": levels}, stack=self.strata)

    def forward(self, code: Tensor, s: Tensor, y: Tensor) -> Tensor:
        members = nn.functional.one_hot(y % self.strata, self.strata).T
        sizes = members.sum(1)
        # Each class's rows come first, and a smaller class is filled up with other rows at weight 0.
        rows = members.argsort(dim=1, descending=True, stable=True)[:, : int(sizes.max())]
        weight = members.gather(1, rows).to(code.dtype)
        stacked = code[rows]
        self.penalty.update(stacked.detach(), s[rows], weight=weight)
        values = self.penalty(stacked, s[rows], weight=weight)
        return (values * sizes).sum() / len(y)
