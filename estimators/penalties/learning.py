"""``LearningPenalty``: the base of the penalties that train a model of their own on the whitened representation.

It keeps one model for each level of z, with one output for each label of s, and makes room as new ones arrive. A
subclass declares the model's tensors as a named tuple, and implements ``initial_state``, ``value`` and ``learn``.
"""

from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import Tensor

from depbench.core.options import MAX_ELEMENTS, refuse_above
from depbench.estimators.penalties.network import mean_rate
from depbench.estimators.penalties.ops import RowWeights, is_finite, known, lasting
from depbench.estimators.penalties.state import (
    Layout,
    RowFinder,
    all_rows,
    changed_shapes_error,
    positions,
    reindexed,
    with_rows,
)
from depbench.estimators.penalties.strata import Strata
from depbench.estimators.penalty import Penalty
from depbench.estimators.transforms import decorrelate

State = TypeVar("State", bound=tuple)

WIDE = 64  # Columns. A batch says too little about the covariance of more.
_CORRELATION_RATE = 0.05  # The share of the latest batch in the running correlations.


class LearningPenalty(Penalty, Generic[State]):
    """The fields of the state are the keys of the ``state_dict``, after an underscore, with a first axis over strata.

    Every state has these, whose shapes are given without leading axes:

    - ``steps`` (1, 1): optimiser steps so far.
    - ``correlations`` (d, d): a running mean, of the representation's columns; ``rows`` (1, 1): how many it rests on.
    - ``head`` (3, outputs, any): the learned output layer.

    Attributes:
        state_type: The named tuple.
        by_output: Its fields that have a row for each output, in their last axis but one.
    """

    state_type: ClassVar[Any]
    by_output: ClassVar[tuple[str, ...]] = ("head",)

    has_fixed_shapes = True
    _updates_itself = True
    _saved_numbers: ClassVar[tuple[str, ...]] = ("_updates_itself",)

    _levels: Tensor  # (strata, columns): the row of z's labels that each state is for
    _labels: Tensor  # (classes, columns): the row of s's labels that each output is for. A continuous s has none.
    _steps: Tensor
    _correlations: Tensor
    _head: Tensor

    def __init__(self, strata: str = "frequency") -> None:
        super().__init__(strata)
        self.register_state("_levels", torch.zeros(0, 0, dtype=torch.long))
        self.register_state("_labels", torch.zeros(0, 0, dtype=torch.long))
        for name in self.state_type._fields:
            self.register_state(f"_{name}", torch.zeros(0))
        self._level_finder = RowFinder()

    # What a subclass implements.

    def initial_state(self, columns: int, outputs: int) -> State:
        """Before any update, on the CPU. It is the same in every run, and draws on no global generator."""
        raise NotImplementedError

    def continuous_outputs(self, s_columns: int) -> int:
        """How many outputs so many continuous columns of s get."""
        raise NotImplementedError

    def value(self, state: State, white: Tensor, strata: Strata) -> Tensor:
        """The penalty (..., 1, 1). Its graph may hold no view of the state, which an update changes in place."""
        raise NotImplementedError

    def learn(self, state: State, white: Tensor, strata: Strata) -> Tensor:
        """Change the state in place, and return how many updates it has now had, (..., 1, 1)."""
        raise NotImplementedError

    # Scoring and updating.

    def score_strata(self, strata: Strata) -> Tensor:
        state = self._state_of(strata)
        scores = _z_scores(strata)
        own = None if is_wide(scores) else strata.weights.moments(scores, scores)
        white = whitened(scores, strata.weights, own, state.correlations.clone(), state.rows)
        return self.value(state, white, strata)[..., 0, 0]

    def update_strata(self, strata: Strata) -> None:
        state = self._state_of(strata)
        scores = _z_scores(strata)
        own = strata.weights.moments(scores, scores)
        white = whitened(scores, strata.weights, own, state.correlations, state.rows)
        is_sound = is_finite(white) & strata.is_usable
        if strata.s.is_floating_point():
            is_sound = is_sound & is_finite(strata.s)
        is_sound = known(is_sound)
        if is_sound is False:
            return
        updated = state if is_sound is True else self.state_type(*[part.clone() for part in state])
        updates = self.learn(updated, white, strata)
        updated.correlations.lerp_(own, mean_rate(updates, _CORRELATION_RATE))
        updated.rows.mul_(1 - _CORRELATION_RATE).add_(strata.weights.effective)
        if is_sound is not True:
            for old, new in zip(state, updated, strict=True):
                extra_axes = (1,) * (new.ndim - is_sound.ndim)
                old.copy_(torch.where(is_sound.view(*is_sound.shape, *extra_axes), new, old))

    def indicators(self, strata: Strata) -> Tensor:
        """Of a categorical s, in the order of the outputs: (..., n, classes)."""
        return (strata.s.unsqueeze(-2) == self._labels).all(-1).to(strata.dtype)

    def _is_fitted(self) -> bool:
        return bool(self._steps.any())

    # The places in the state.

    def make_room(self, layout: Layout) -> None:
        self._check_shapes(layout.code_columns, layout.s_columns, bool(layout.s_counts))
        levels = all_rows(layout.level_counts, layout.device)
        labels = all_rows(layout.s_counts, layout.device)
        self._arrange(levels, labels, layout.code_columns, layout.s_columns, layout.dtype)

    def _state_of(self, strata: Strata) -> Any:
        """Views of the state, with the strata's leading axes."""
        if strata.level is None:
            return self.state_type(*[part.unflatten(0, (*self._stack_shape, -1)) for part in self._tensors()])
        self._admit(strata, strata.level)
        slot = self._level_finder.find(self._levels, strata.level)
        return self.state_type(*[part[slot] for part in self._tensors()])

    def _tensors(self) -> list[Tensor]:
        return [getattr(self, f"_{name}") for name in self.state_type._fields]

    def _admit(self, strata: Strata, level: tuple[int, ...]) -> None:
        """Make room for a level of z and labels of s that are new."""
        columns = strata.code.shape[-1]
        is_categorical = not strata.s.is_floating_point()
        self._check_shapes(columns, strata.s.shape[-1], is_categorical)
        with lasting():
            levels = self._levels
            if self._level_finder.find(levels, level) is None:
                levels = with_rows(levels, levels.new_tensor([level]))
            labels = with_rows(self._labels, strata.s) if is_categorical else self._labels
            if levels is not self._levels or labels is not self._labels or self._steps.dtype != strata.dtype:
                self._arrange(levels, labels, columns, strata.s.shape[-1], strata.dtype)

    def _check_shapes(self, columns: int, s_columns: int, is_categorical: bool) -> None:
        if len(self._steps) == 0:
            return
        if is_categorical:
            is_same_s = len(self._labels) > 0
        else:
            is_same_s = len(self._labels) == 0 and self._head.shape[-2] == self.continuous_outputs(s_columns)
        if self._correlations.shape[-1] != columns or not is_same_s:
            raise changed_shapes_error()

    def _arrange(self, levels: Tensor, labels: Tensor, columns: int, s_columns: int, dtype: torch.dtype) -> None:
        """Give the state one place for each of these levels and labels. What has been learned is kept."""
        outputs = len(labels) or self.continuous_outputs(s_columns)
        refuse_above(
            len(levels) * outputs * (columns + 1) ** 2,
            MAX_ELEMENTS,
            "levels of z × labels of s × columns² in this penalty",
            "Project the representation to fewer columns, or merge rare labels.",
        )
        old_levels = positions(levels, self._levels)
        old_labels = positions(labels, self._labels)
        with torch.device("cpu"):
            start = [part.to(levels.device, dtype) for part in self.initial_state(columns, outputs)]
        for name, old, initial in zip(self.state_type._fields, self._tensors(), start, strict=True):
            if len(old) == 0:
                old = initial.new_empty(0, *initial.shape)
            elif name in self.by_output and len(labels):
                old = reindexed(old, -2, old_labels)
            setattr(self, f"_{name}", reindexed(old.to(dtype), 0, old_levels, initial))
        self._levels = levels
        self._labels = labels


def is_wide(columns: Tensor) -> bool:
    return columns.shape[-1] > WIDE


def _z_scores(strata: Strata, min_variance: float = 1e-3) -> Tensor:
    """A representation of whole numbers is read as quantised activations.

    In a wide one, a column with under ``min_variance`` of the median one's stays small. Pretrained encoders have dead
    columns, and a gradient that grows as a column shrinks would fill Adam's second moments and stall the training.
    """
    code = strata.code.to(strata.dtype)
    scores = strata.standardized(code)
    if not is_wide(code):
        return scores
    variances = strata.weights.mean(strata.weights.centred(code.detach()).square())
    floor = min_variance * variances.median(-1, keepdim=True).values + torch.finfo(code.dtype).tiny
    return scores * (1 + floor / variances).rsqrt()


def whitened(
    scores: Tensor, weights: RowWeights, own: Tensor | None, past: Tensor, past_rows: Tensor, ridge: float = 0.1
) -> Tensor:
    """The z-scores whitened by a Cholesky factor, whose axes stay put from batch to batch.

    A narrow representation is whitened by the batch itself, and the gradient then knows that no linear map hides
    anything. A wider one leans on earlier batches, since its own covariance is mostly noise: at four rows a column the
    two count equally. With under two rows a column in all, the covariance is shrunk towards its diagonal.

    Beyond ``WIDE`` columns there is a ``ridge`` too. Without it, a direction that an encoder has all but removed would
    be blown up again, and the encoder would be driven from one thin direction to the next.

    Args:
        scores: (..., n, d).
        own: (..., d, d) the batch's correlations, or None to use the earlier ones alone.
        past: (..., d, d) the correlations in earlier batches.
        past_rows: (..., 1, 1) how many rows those rest on.
    """
    columns = scores.shape[-1]
    correlations = past
    rows = past_rows
    if own is not None:
        own_share = 1 / (1 + (4 * columns / weights.effective) ** 2)
        correlations = own.lerp(past, past_rows.sign() * (1 - own_share))
        rows = past_rows + weights.effective
    rounding = 4 * columns * torch.finfo(scores.dtype).eps  # Enough to factorise the covariance of a collapsed code.
    floor = ridge if is_wide(scores) else rounding
    return decorrelate(scores, correlations, (1 + floor - rows / (2 * columns)).clamp(min=floor))
