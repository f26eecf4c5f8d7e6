"""The closed-form erasers of the concept-erasure package, as peers."""

from collections.abc import Callable
from types import ModuleType

import torch
from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.suites.erasure.networks import Levels, Views, as_columns
from depbench.tasks.erasure.base import Rows

# From x (n, d) and s (n,) to the edited x.
Editor = Callable[[Tensor, Tensor], Tensor]


def _linear(package: ModuleType, x: Tensor, s: Tensor, count: int | None) -> Editor:
    """LEACE (Belrose et al., 2023): the nearest affine map of x alone after which no linear probe reads s."""
    eraser = package.LeaceEraser.fit(x, as_columns(s, count))
    return lambda x, _: eraser(x)


def _quadratic(package: ModuleType, x: Tensor, s: Tensor, count: int | None) -> Editor:
    """Each group is moved, given its label, to one mean and covariance: the optimum for normal groups of one size."""
    if count is None:
        raise UnsupportedError("qleace needs labels, and this s is a quantity.")
    eraser: Editor = package.QuadraticEraser.fit(x, s)
    return eraser


PEERS = {"leace": _linear, "qleace": _quadratic}


def fitted_peer(name: str, train: Rows, levels: Levels) -> Callable[[Rows], Views]:
    """A peer fitted in float64, within each level of z. It edits rows as a stack of one model would."""
    try:
        import concept_erasure
    except ImportError as error:
        raise UnsupportedError("concept-erasure is not installed. It is in depbench's `peers` extra.") from error

    editors = [
        PEERS[name](concept_erasure, train.x[members].double(), train.s[members], levels["s"])
        for members in _strata(train, levels)
    ]

    def edit(rows: Rows) -> Views:
        edited = torch.empty_like(rows.x)
        for editor, members in zip(editors, _strata(rows, levels), strict=True):
            edited[members] = editor(rows.x[members].double(), rows.s[members]).float()
        return Views(edited[None], edited[None])

    return edit


def _strata(rows: Rows, levels: Levels) -> list[Tensor]:
    z = torch.zeros_like(rows.s) if rows.z is None else rows.z
    return [z == level for level in range(levels.get("z") or 1)]
