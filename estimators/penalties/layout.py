"""The shapes that a penalty's buffers take from its batches, and the errors for shapes that it cannot take."""

from typing import NamedTuple

import torch

from depbench.core.errors import InputError
from depbench.core.limits import refuse_above

_MOST_SOLVED_COLUMNS = 4096


class Layout(NamedTuple):
    """The shapes of declared batches, from which a penalty can make its buffers.

    Attributes:
        s_counts: The counts of s's labels. Empty for quantities.
        level_counts: The size of the stack, if there is one, and then the counts of z's labels, or a single 1.
    """

    code_columns: int
    s_columns: int
    s_counts: tuple[int, ...]
    level_counts: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


def changed_shapes_error() -> InputError:
    return InputError(
        "This penalty took its shapes from its first batch, and the columns or types of code, s or z have changed "
        "since. Use a new penalty for each pair of variables."
    )


def check_width(name: str, columns: int) -> None:
    """For penalties that solve a system in the columns of their sides."""
    cheaper = "Project the code to fewer columns, or use hsic."
    refuse_above(columns, _MOST_SOLVED_COLUMNS, f"columns in the {name} penalty", cheaper)
