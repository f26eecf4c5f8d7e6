"""The default loss, ``penalty("auto")``."""

import itertools
import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from depbench.core.limits import MAX_ELEMENTS, refuse_above
from depbench.estimators.auto.loss import critic
from depbench.estimators.auto.loss.memory import BY_CONTRAST, Memory, blank_memory
from depbench.estimators.auto.loss.white import harmonic_count, label_contrasts, quantity_contrasts
from depbench.estimators.penalties.layout import Layout, changed_shapes_error
from depbench.estimators.penalties.strata import Strata
from depbench.estimators.penalties.tracing import known
from depbench.estimators.penalty import Penalty


class AutoPenalty(Penalty):
    """A loss that holds against an encoder that fights back. Its only setting is the weight that you give it.

    It whitens the code, and measures chi-square information within three sets of features: moments, waves along
    learned directions, and a small network's last layer. It also remembers which differences have persisted, and
    pulls harder on those. So its value is a pull and not an estimate: it is near 0 under independence, and grows
    while a dependence lasts. Call ``update`` once before each step: it starts at a tenth of its strength, and reaches
    the whole after 300 updates.

    Example:
        >>> import torch, depbench
        >>> s = torch.arange(256) % 2
        >>> noise = torch.randn(256, 4, generator=torch.Generator().manual_seed(0))
        >>> spread = noise * (1 + 2 * s[:, None])
        >>> erase = depbench.penalty("auto", levels={"s": 2})
        >>> erase.update(spread, s)
        >>> bool(erase(spread, s) > 10 * erase(noise, s).abs())
        True
    """

    has_fixed_shapes = True

    _levels: Tensor  # (strata, columns): the row of z's labels that each memory is for
    _labels: Tensor  # (classes, columns): the row of s's labels that each contrast is for. A quantity has none.
    _steps: Tensor  # Each field of Memory has such a buffer.

    def __init__(self, strata: str = "frequency") -> None:
        super().__init__(strata)
        self.register_state("_levels", torch.zeros(0, 0, dtype=torch.long))
        self.register_state("_labels", torch.zeros(0, 0, dtype=torch.long))
        for name in Memory._fields:  # Each leads with an axis over strata.
            self.register_state(f"_{name}", torch.zeros(0))

    def make_room(self, layout: Layout) -> None:
        levels = _all_rows(layout.level_counts, layout.device)
        labels = _all_rows(layout.s_counts, layout.device)
        if len(self._levels) == 0:
            self._levels = levels
            self._labels = labels
        elif not (_is_same(self._levels, levels) and _is_same(self._labels, labels)):
            raise changed_shapes_error()
        self._fit_memory(layout.code_columns, layout.s_columns, layout.dtype, layout.device)

    def score_strata(self, strata: Strata) -> Tensor:
        memory = self._memory_for(strata)
        return critic.value(memory, _z_scores(strata), self._contrasts(strata), strata.weights)[..., 0, 0]

    def update_strata(self, strata: Strata) -> None:
        memory = self._memory_for(strata)
        after = critic.learned(memory, _z_scores(strata), self._contrasts(strata), strata.weights)
        # NaN anywhere in the batch reaches the clarity.
        is_sound = known(after.clarity.isfinite().all(-1, keepdim=True) & strata.is_usable)
        if is_sound is False:
            return
        for kept, part in zip(memory, after, strict=True):
            if is_sound is not True:
                extra_axes = (1,) * (part.ndim - is_sound.ndim)
                part = torch.where(is_sound.view(*is_sound.shape, *extra_axes), part, kept)
            kept.copy_(part)

    def _contrasts(self, strata: Strata) -> Tensor:
        if strata.s.is_floating_point():
            return quantity_contrasts(strata)
        indicators = (strata.s.unsqueeze(-2) == self._labels).all(-1)
        return label_contrasts(indicators.to(strata.dtype), strata.weights)

    def _memory_for(self, strata: Strata) -> Memory:
        """Views of the buffers, with the strata's leading axes."""
        if strata.level is None:
            models = () if self._stack is None else (self._stack,)
            return Memory(*[part.unflatten(0, (*models, -1)) for part in self._memories()])
        place = self._enrol(strata)
        return Memory(*[part[place] for part in self._memories()])

    def _memories(self) -> list[Tensor]:
        return [getattr(self, f"_{name}") for name in Memory._fields]

    def _enrol(self, strata: Strata) -> int:
        """Make room for a level of z and labels of s that are new, and return the number of the stratum's memory."""
        with torch.inference_mode(False):
            level = torch.tensor([strata.level], device=strata.code.device)
            self._levels = _with_rows(self._levels, level)
            if len(self._steps) and strata.s.is_floating_point() != (len(self._labels) == 0):
                raise changed_shapes_error()
            if not strata.s.is_floating_point():
                self._labels = _with_rows(self._labels, strata.s)
            self._fit_memory(strata.code.shape[-1], strata.s.shape[-1], strata.dtype, strata.code.device)
        return int((self._levels == level).all(1).nonzero())

    def _fit_memory(self, columns: int, s_columns: int, dtype: torch.dtype, device: torch.device) -> None:
        """Grow the buffers to the levels and labels known, and move them to where the batch is."""
        contrasts = len(self._labels) or s_columns * harmonic_count(s_columns)
        count = len(self._levels)
        kept = Memory(*self._memories())
        if len(kept.steps):
            is_same_s = len(self._labels) > 0 or kept.head.shape[-2] == contrasts
            if kept.correlations.shape[-1] != columns or not is_same_s:
                raise changed_shapes_error()
            has_room = len(kept.steps) == count and kept.head.shape[-2] == contrasts
            if has_room and kept.steps.dtype == dtype and kept.steps.device == device:
                return
        refuse_above(
            count * contrasts * (columns + 1) ** 2,
            MAX_ELEMENTS,
            "levels of z × labels of s × columns² in the auto penalty",
            "Project the code to fewer columns, or merge rare labels.",
        )
        blank = blank_memory(columns, contrasts, dtype, device)
        for name, old, new in zip(Memory._fields, kept, blank, strict=True):
            grown = new.expand(count, *new.shape).clone()
            if len(old) and name in BY_CONTRAST:
                old = pad(old, (0, 0, 0, contrasts - old.shape[-2]))
            if len(old):
                grown[: len(old)] = old
            setattr(self, f"_{name}", grown)
        self._levels = self._levels.to(device)
        self._labels = self._labels.to(device)


def _z_scores(strata: Strata) -> Tensor:
    """A code of whole numbers is read as quantised activations."""
    return strata.standardized(strata.code.to(strata.dtype))


def _all_rows(counts: tuple[int, ...], device: torch.device) -> Tensor:
    """Every combination of declared labels, in sorted order: (combinations, columns). None without labels."""
    if not counts:
        return torch.zeros(0, 0, dtype=torch.long, device=device)
    rows = list(itertools.product(*map(range, counts)))
    return torch.tensor(rows, device=device).view(math.prod(counts), len(counts))


def _is_same(table: Tensor, other: Tensor) -> bool:
    return table.shape == other.shape and (table.is_meta or torch.equal(table.to(other.device), other))


def _with_rows(table: Tensor, rows: Tensor) -> Tensor:
    """The table, with those of the rows appended that it lacks."""
    if len(table) == 0:
        return rows.unique(dim=0)
    if table.shape[1] != rows.shape[1]:
        raise changed_shapes_error()
    table = table.to(rows.device)
    is_known = (rows[:, None] == table).all(-1).any(-1)
    if is_known.all():
        return table
    return torch.cat([table, rows[~is_known].unique(dim=0)])
