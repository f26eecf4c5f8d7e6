"""What every penalty shares: batch checks, strata, and batches that cannot be scored."""

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from depbench.core.batches import check_batch
from depbench.core.devices import full_precision
from depbench.core.limits import refuse_above
from depbench.core.options import check_choice
from depbench.core.samples import joint_codes, level_count
from depbench.estimators.strata import WEIGHTINGS, stratum_weights
from depbench.estimators.transforms import design, residuals, standardize

_COUNTERS = ("batches", "tiny_batches", "incomplete_batches", "stale_batches")


class Stratum(NamedTuple):
    """The rows of a batch at one level of z. ``level`` is that row of z; a single 0 without a discrete z."""

    code: Tensor
    s: Tensor
    level: tuple[int, ...]
    share: float


class Penalty(nn.Module):
    """The dependence between ``code`` and ``s`` in a batch, given ``z``, as a differentiable scalar.

    Each side has shape (rows,) or (rows, columns). Integer and boolean tensors are discrete. A discrete z
    splits the batch into strata; a continuous z is regressed out of the continuous sides.

    A penalty has no parameters, so an optimiser never sees its model: what it learns lives in buffers.
    Subclasses implement ``score``.

    Args:
        strata: Weigh the levels of a discrete z by ``"frequency"`` (CHI2 Eq. 4) or as ``"uniform"`` (Eq. 27).

    Attributes:
        validate: Set it to False, and a batch is not searched for NaN, or for a continuous s that is constant.
            On a GPU each of those looks waits for the device.
    """

    min_rows: ClassVar[int] = 4
    validate: bool = True
    _counts: Tensor

    def __init__(self, strata: str = "frequency") -> None:
        super().__init__()
        check_choice("strata", strata, WEIGHTINGS)
        self.strata = strata
        self.register_buffer("_counts", torch.zeros(len(_COUNTERS), dtype=torch.long))

    @property
    def counts(self) -> dict[str, int]:
        """Batches scored so far: all; too small; lacking a group or a cell; met with a stale model."""
        return dict(zip(_COUNTERS, self._counts.tolist(), strict=True))

    @property
    def has_model(self) -> bool:
        """Whether ``update`` can do anything. Calling it is always safe."""
        return type(self).update is not Penalty.update

    def update(self, code: Tensor, s: Tensor, z: Tensor | None = None) -> None:
        """Fit the penalty's own model to a batch, if it has one. No gradient reaches the inputs."""

    def score(self, stratum: Stratum) -> Tensor:
        """The dependence in one stratum, which has enough rows and more than one group."""
        raise NotImplementedError

    def forward(self, code: Tensor, s: Tensor, z: Tensor | None = None) -> Tensor:
        code, s, z = check_batch(code, s, z, self.validate)
        self.count("batches")
        with full_precision(code):
            if len(code) < self.min_rows:
                self.count("tiny_batches")
                return zero_like(code, s)
            return self.score_batch(code, s, z)

    def score_batch(self, code: Tensor, s: Tensor, z: Tensor | None) -> Tensor:
        strata, complete = self.split(code, s, z)
        if not complete:
            self.count("incomplete_batches")
        terms = [
            self.score(stratum) if stratum.share == 1 else self.score(stratum) * stratum.share for stratum in strata
        ]
        return sum(terms[1:], terms[0]) if terms else zero_like(code, s)

    def split(self, code: Tensor, s: Tensor, z: Tensor | None) -> tuple[list[Stratum], bool]:
        """The strata that can be scored, and whether every group appears in every stratum."""
        if z is not None and z.is_floating_point():
            code, s = regress_out(code, s, z)
            z = None
        if z is None:
            strata = [Stratum(code, s, (0,), 1.0)]
            if not self.validate and s.is_floating_point():
                return strata, True
        else:
            levels = joint_codes(z)
            order, sizes = levels.argsort(stable=True), levels.bincount().tolist()
            parts = (side.index_select(0, order).split(sizes) for side in (code, s, z))
            shares = stratum_weights(sizes, self.strata)
            strata = [Stratum(a, b, tuple(c[0].tolist()), share) for a, b, c, share in zip(*parts, shares, strict=True)]
        present = [_group_count(stratum.s) for stratum in strata]
        usable = [
            part for part, groups in zip(strata, present, strict=True) if groups > 1 and len(part.s) >= self.min_rows
        ]
        return usable, len(usable) == len(strata) and (z is None or min(present) == _group_count(s))

    def count(self, name: str) -> None:
        self._counts[_COUNTERS.index(name)].add_(1)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        # Buffers take their shapes from the data, so a fresh penalty adopts the saved ones.
        for name, buffer in list(self.named_buffers(recurse=False)):
            if (saved := state_dict.get(prefix + name)) is not None:
                setattr(self, name, torch.empty_like(saved, device=buffer.device))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def check_width(name: str, *sides: Tensor) -> None:
    """For penalties that solve a system in the columns of their sides."""
    cheaper = "Project the code to fewer columns, or use hsic."
    refuse_above(sum(side.shape[1] for side in sides), 4096, f"columns in the {name} penalty", cheaper)


def work_dtype(*sides: Tensor) -> torch.dtype:
    return next((side.dtype for side in sides if side.is_floating_point()), torch.float32)


def zero_like(code: Tensor, s: Tensor) -> Tensor:
    """A zero that belongs to the inputs' graph, so that ``backward`` works."""
    return ((code * 0).sum() + (s * 0).sum()).to(work_dtype(code, s))


def regress_out(code: Tensor, s: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
    """Remove a cubic in each column of z from the continuous sides. A straight line if rows are few."""
    if not (code.is_floating_point() or s.is_floating_point()):
        code = design(code, z.dtype, 1)
    features = design(z, z.dtype, 3 if len(z) >= 12 * z.shape[1] else 1)
    code, s = (residuals(standardize(side), features) if side.is_floating_point() else side for side in (code, s))
    return code, s


def _group_count(s: Tensor) -> int:
    """The number of groups; for a continuous s, 1 if it is constant and otherwise 2."""
    if s.is_floating_point():
        return 1 + int((s != s[:1]).any())
    return level_count(joint_codes(s))
