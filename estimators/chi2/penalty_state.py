"""The buffers of the chi-square penalty: a conditional model for each level of z."""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.limits import MAX_ELEMENTS, refuse_above
from depbench.estimators.penalties.layout import changed_shapes_error
from depbench.estimators.penalties.strata import Strata
from depbench.estimators.penalties.tracing import Flag
from depbench.estimators.penalty import Penalty


class Models(NamedTuple):
    """Views of the buffers, with the leading axes of the strata that they serve. Writing to them updates those."""

    weights: Tensor  # Logistic: (..., classes, features). Gaussian: second moments (..., m, m)
    precision: Tensor  # Logistic: (..., classes, features, features), for each remembered row
    remembered: Tensor  # (..., 1, 1): the log of the rows behind the model, and −inf if there is none yet


class ModelShape(NamedTuple):
    features: int
    target_columns: int
    is_discrete: bool
    level_columns: int


class ModelsByLevel(Penalty):
    """Levels and classes get their place when they are first met, or all at once in sorted order if declared."""

    levels: Tensor  # (slots, columns): the level that each model belongs to
    classes: Tensor  # (classes, s columns): the values of a discrete s
    weights: Tensor
    precision: Tensor
    remembered: Tensor  # (slots,)

    def __init__(self, strata: str) -> None:
        super().__init__(strata)
        for name in ("levels", "classes"):
            self.register_state(name, torch.empty(0, dtype=torch.long))
        for name in ("weights", "precision", "remembered"):
            self.register_state(name, torch.empty(0))
        # A copy of the levels on the host, and the buffer that it was read from.
        self._slots: dict[tuple[int, ...], int] = {}
        self._slots_of: Tensor | None = None
        # The buffer in which every class was found fitted. That stays so until the buffer is replaced.
        self._all_fitted_in: Tensor | None = None

    def stored(self, strata: Strata, features: Tensor, target: Tensor) -> Models | None:
        """The models of these strata; None for a level that has not been met."""
        if strata.level is None:
            leading = features.shape[:-2]
            return Models(
                self.weights.unflatten(0, leading),
                self.precision.unflatten(0, leading),
                self.remembered.view(*leading, 1, 1),
            )
        slot = self._slot(strata.level, features, target)
        if slot is None:
            return None
        return Models(self.weights[slot], self.precision[slot], self.remembered[slot].view(1, 1))

    def add_level(self, strata: Strata, features: Tensor, target: Tensor) -> None:
        """Make room for the stratum's level, if it is new."""
        if strata.level is None or self._slot(strata.level, features, target) is not None:
            return
        if len(self.levels) == 0:
            self._start(_shape_of(strata.level, features, target), features.dtype, features.device)
        self.levels = torch.cat([self.levels, self.levels.new_tensor([strata.level])])
        self.weights = _extended(self.weights, 0, 1)
        self.precision = _extended(self.precision, 0, 1)
        self.remembered = _extended(self.remembered, 0, 1, -math.inf)

    def class_indicators(self, strata: Strata, labels: Tensor) -> Tensor:
        """(..., classes, n), in the order of the models' classes. The row of a new class is in none."""
        classes = self.classes.to(labels.device)
        if labels.shape[-1] == 1:
            return (labels.mT == classes).to(strata.dtype)
        return (labels.unsqueeze(-3) == classes.unsqueeze(-2)).all(-1).to(strata.dtype)

    def add_classes(self, labels: Tensor, features: Tensor) -> None:
        """Make room for the distinct rows of ``labels``, which are new."""
        new = labels.unique(dim=0).to(self.classes.device)
        check_classes(len(self.classes) + len(new), features)
        self.classes = torch.cat([self.classes, new])
        self.weights = _extended(self.weights, 1, len(new))
        self.precision = _extended(self.precision, 1, len(new))

    def fitted_classes(self, strata: Strata) -> Flag:
        """Which classes an update has met, at any level: (..., classes, 1). Only those have any curvature."""
        if strata.level is None:
            curvature = self.precision[:, :, 0, :1].unflatten(0, strata.code.shape[:-2])
            return curvature.sum(-3, keepdim=True) > 0
        if self._all_fitted_in is self.precision:
            return True
        is_fitted = self.precision[:, :, 0, :1].sum(0) > 0
        if not is_fitted.all():
            return is_fitted
        self._all_fitted_in = self.precision
        return True

    def arrange(
        self, shape: ModelShape, level_counts: tuple[int, ...], s_counts: tuple[int, ...], like: Tensor
    ) -> None:
        """A place for every declared level and class, in sorted order. What has been fitted is kept."""
        numbers = math.prod(level_counts) * math.prod(s_counts) * (shape.features + shape.target_columns) ** 2
        _check_size(numbers)
        if len(self.levels) == 0:
            self._start(shape, like.dtype, like.device)
        else:
            self._check(shape)
        self.to(like.device)
        levels = _combinations(level_counts, like.device)
        slots = _places(levels, self.levels)
        self.levels = levels
        self.weights = _extended(self.weights, 0, 1)[slots]
        self.precision = _extended(self.precision, 0, 1)[slots]
        self.remembered = _extended(self.remembered, 0, 1, -math.inf)[slots]
        if shape.is_discrete:
            classes = _combinations(s_counts, like.device)
            places = _places(classes, self.classes)
            self.classes = classes
            self.weights = _extended(self.weights, 1, 1)[:, places].contiguous()
            self.precision = _extended(self.precision, 1, 1)[:, places].contiguous()

    def _slot(self, level: tuple[int, ...], features: Tensor, target: Tensor) -> int | None:
        if len(self.levels) == 0:
            return None
        self._check(_shape_of(level, features, target))
        if self._slots_of is not self.levels:  # The buffer is replaced whenever it changes, and read only then.
            self._slots = {tuple(row): slot for slot, row in enumerate(self.levels.tolist())}
            self._slots_of = self.levels
        return self._slots.get(level)

    def _start(self, shape: ModelShape, dtype: torch.dtype, device: torch.device) -> None:
        self.levels = torch.empty(0, shape.level_columns, dtype=torch.long, device=device)
        self.classes = self.levels.new_empty(0, shape.target_columns)
        self.remembered = torch.empty(0, dtype=dtype, device=device)
        size = shape.features + shape.target_columns
        self.weights = self.remembered.new_empty((0, 0, shape.features) if shape.is_discrete else (0, size, size))
        self.precision = self.remembered.new_empty(0, 0, shape.features, shape.features)

    def _check(self, shape: ModelShape) -> None:
        features = self.precision.shape[-1]
        kept = ModelShape(features, self.classes.shape[1], self.weights.shape[-1] == features, self.levels.shape[1])
        if shape != kept:
            raise changed_shapes_error()


def _shape_of(level: tuple[int, ...], features: Tensor, target: Tensor) -> ModelShape:
    return ModelShape(features.shape[-1], target.shape[-1], not target.is_floating_point(), len(level))


def check_classes(classes: int, features: Tensor) -> None:
    """Newton's method weighs the features once for each class, and keeps a curvature for each."""
    _check_size(classes * features.shape[-1] * max(features.shape[-2:]))


def _check_size(numbers: int) -> None:
    refuse_above(numbers, MAX_ELEMENTS, "numbers in the chi2-mc penalty's model", "Merge rare labels, or use hsic.")


def _extended(tensor: Tensor, axis: int, count: int, fill: float = 0.0) -> Tensor:
    shape = list(tensor.shape)
    shape[axis] = count
    return torch.cat([tensor, tensor.new_full(shape, fill)], axis)


def _combinations(counts: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(list(itertools.product(*map(range, counts))), device=device)


def _places(wanted: Tensor, rows: Tensor) -> Tensor:
    """Where each wanted row is among ``rows``; one past their end if it is not there."""
    is_match = (wanted[:, None] == rows).all(-1)
    return _extended(is_match.int(), 1, 1, 1).argmax(1)
