"""``Eraser``: a scikit-learn transformer that removes an attribute from a frozen representation, down to a limit."""

import copy
import math
import warnings
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from depbench.core.containers import check_indexes, dense
from depbench.core.doubts import Doubt
from depbench.core.errors import DepbenchWarning, InputError
from depbench.core.inputs import choose_device
from depbench.core.options import check_between, refuse_above
from depbench.core.progress import shown
from depbench.core.randomness import Random
from depbench.estimators.calls import computing
from depbench.estimators.eraser import storage
from depbench.estimators.eraser.rows import Rows, read_rows, split_rows
from depbench.estimators.eraser.search import Choice, Search, without_search
from depbench.estimators.probes.audit import MAX_COLUMNS

CANNOT_MEASURE = Doubt(
    "eraser-cannot-measure",
    "The {rows:,} rows are too few to measure any leak, so the eraser keeps nothing: every row becomes the mean. It "
    "needs about 100 rows in at least 20 groups, with two labels of s that each occur on 12 rows and in 6 groups.",
)
FEW_ROWS = Doubt(
    "eraser-few-rows",
    "The rows are too few to show that a limit of {limit:g} holds: they measure a leak only to ±{margin:.2g}. The map "
    "gives up more than it may need to, and could still leak more. Fit on {factor:.1f} times as many independent rows, "
    "above all of the rarest labels, or raise the limit.",
    threshold=2.0,  # Standard errors that must fit within the limit.
)
KEEPS_NOTHING = Doubt(
    "eraser-keeps-nothing",
    "No map within the limit of {limit:g} keeps even {threshold:.0%} of the variance, so the output is of little use. "
    "Raise the limit, or fit on more rows.",
    threshold=0.01,
)


class Eraser(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Removes an attribute s from a representation, until no probe predicts it better than ``limit`` on new rows.

    ``fit`` fits several kinds of map on half of the rows, measures each on the other half, and keeps the one that
    preserves most within the limit. That very map is applied, with no refit. ``transform`` needs no s, and its output
    is a fixed function of each row. The limit is a measurement by many probes, and no proof.

    Args:
        limit: The leak that you accept: the best probe's balanced accuracy above chance, as in ``Audit.advantage``.
        seed: Fixes every random choice; None draws a fresh one. Global generators are never touched.
        device: Where it computes. By default, where the tensor given to ``fit`` is, or else on the CPU.

    Attributes:
        audit_: An ``Audit`` of the output, on rows that the map was not fitted on. None if those were too few.
        frontier_: A frame with a row for each map that was measured. Its ``kind``, ``rank``, ``strength``, ``noise``
            and ``clusters`` describe it. Its ``leak`` has a ``bound``, which must be within the limit, as must its
            ``audit``. ``kept`` and ``kept_label`` are the shares of the variance of X and of ``keep`` that it
            predicts. One is ``chosen``.
        limit_: The limit that it was fitted for.
        doubts_: Reasons to distrust the map. Each is also raised as a ``DepbenchWarning``.
        notes_: How the input was read.
        attribute_names_: The names of the columns of s, if it came from pandas.

    Example:
        >>> import numpy as np, depbench
        >>> random = np.random.default_rng(0)
        >>> s = random.random(3000) < 0.5
        >>> x = random.normal(size=(3000, 4))
        >>> x[s, 0] += 3
        >>> eraser = depbench.Eraser(limit=0.1).fit(x[:2000], s[:2000])
        >>> clean = eraser.transform(x[2000:])
        >>> clean.shape, round(depbench.audit(clean, s[2000:]).advantage, 1)  # From 0.4.
        ((1000, 4), 0.1)
    """

    def __init__(self, limit: float = 0.05, seed: int | None = 0, device: str | torch.device | None = None) -> None:
        self.limit = limit
        self.seed = seed
        self.device = device

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        s: Any = None,
        keep: Any = None,
        groups: Any = None,
        discrete: Mapping[str, Any] | None = None,
    ) -> Self:
        """Choose and fit the map.

        Args:
            X: The representation: an array, tensor or frame of finite numbers, of shape (rows, columns).
            y: The attribute to erase, under the name that scikit-learn requires. It is ignored if ``s`` is given.
            s: The attribute, for a pipeline whose y is the label: categorical or continuous, in one column or several.
            keep: Labels or continuous values that should stay predictable, as far as the limit allows.
            groups: The subject of each row, where a subject has several. The limit then holds on new subjects.
            discrete: Overrides which columns are categorical, as in ``{"s": True, "keep": False}``.

        Raises:
            InputError: s is constant, a value is missing, or the data cannot be used.
        """
        check_between("limit", self.limit, 0, 1)
        s = y if s is None else s
        if s is None:
            raise InputError("Eraser requires y to be passed, but the target y is None. Pass the attribute: fit(X, s).")
        random = Random(self.seed, choose_device(self.device, X), torch.float32)
        x = copy.copy(self)._checked(X, reset=True)  # A fit that fails must leave an earlier one whole.
        refuse_above(x.shape[1], MAX_COLUMNS, "columns", "Reduce them first, as by PCA.")
        check_indexes({"X": X, "s": s, "keep": keep, "groups": groups})
        with shown("Erasing"), computing(random):
            rows, notes = read_rows(x, s, keep, groups, discrete, random)
            choice, doubts = _chosen(rows, float(self.limit), random)
        validate_data(self, X, skip_check_array=True)
        self.limit_ = float(self.limit)
        self.map_, self.audit_, self.frontier_ = choice
        self.doubts_ = tuple(doubt for doubt in doubts if doubt)
        self.notes_ = tuple(notes)
        self.attribute_names_ = _names(s)
        self._warn()
        return self

    def transform(self, X: Any) -> Any:
        """The rows without s, as an array, tensor or frame like X. Floats keep their type; others become float64."""
        check_is_fitted(self)
        x = self._checked(X, reset=False)
        erased = torch.empty_like(x, memory_format=torch.contiguous_format)
        with torch.no_grad():
            for block, place in zip(x.split(4096), erased.split(4096), strict=True):
                place.copy_(self.map_(block.to(self.map_.mean.device)))
        return _like(X, erased)

    def module(self) -> nn.Module:
        """A copy of the map as a module without parameters, from (..., columns) to the same shape.

        It is differentiable, and computes in float64 unless you convert it. Move it to the device of its input.
        """
        check_is_fitted(self)
        return copy.deepcopy(self.map_)

    def summary(self) -> str:
        """What was chosen, what it leaks and what it keeps, in a few sentences."""
        check_is_fitted(self)
        if self.audit_ is None:
            return "No leak could be measured, so every row becomes the mean."
        chosen = self.frontier_[self.frontier_["chosen"]].iloc[0]
        before = self.frontier_.loc[self.frontier_["kind"] == "none", "leak"].iloc[0]
        if chosen["kind"] == "none":
            return (
                f"The leak, {self.audit_.advantage:.3f}, is within the limit of {self.limit_:g}, so no row is changed."
            )
        kept = f"{max(0, chosen['kept']):.0%} of the variance"
        if not math.isnan(chosen["kept_label"]):
            kept += f", and predicts {max(0, chosen['kept_label']):.0%} of that of the label to keep"
        return (
            f"On held-out rows the leak falls from {before:.3f} to {self.audit_.advantage:.3f}, for a limit of "
            f"{self.limit_:g}. The map ({chosen['kind']}, of rank {chosen['rank']}) keeps {kept}."
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file of tensors and plain values. An old file stays whole if that fails.

        It holds some of the rows that it was fitted on, so guard it as you do them.
        """
        check_is_fitted(self)
        storage.write(Path(path), self)

    @classmethod
    def load(cls, path: str | PathLike[str], device: str | torch.device | None = None) -> Self:
        """The eraser that ``save`` wrote, on ``device`` or the CPU. No code in the file is run. Its doubts warn again.

        Raises:
            InputError: The file is not an eraser, is damaged, or is from a newer depbench.
        """
        eraser = cls(device=device)
        storage.read(Path(path), eraser)
        eraser.map_.to(choose_device(device))
        eraser._warn()
        return eraser

    def _checked(self, X: Any, reset: bool) -> Tensor:
        """X on the CPU, in float32 or float64. It may share the caller's memory, so it is never written to."""
        try:
            array = validate_data(
                self,
                dense("X", X) if isinstance(X, Tensor | np.ma.MaskedArray) else X,
                reset=reset,
                dtype=[np.float64, np.float32],
                ensure_all_finite=False,
                ensure_min_samples=2 if reset else 1,
            )
        except ValueError as error:
            raise InputError(f"X must be a table of numbers, of shape (rows, columns). {error}") from error
        incomplete = np.flatnonzero(~np.isfinite(array).all(1))
        if len(incomplete):
            raise InputError(
                f"X holds NaN or infinity in {len(incomplete):,} rows, first in row {incomplete[0]} (counting from 0). "
                "Drop those rows or fill them."
            )
        return torch.from_numpy(np.require(array, requirements=["C", "W"]))

    def _warn(self) -> None:
        for doubt in self.doubts_:
            warnings.warn(doubt.message, DepbenchWarning, stacklevel=3)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _chosen(rows: Rows, limit: float, random: Random) -> tuple[Choice, list[Doubt | None]]:
    split, rare_labels = split_rows(rows, random)
    if split is None:
        mean = rows.x.double().mean(0).to(random.device)
        return without_search(mean), [CANNOT_MEASURE.about(rows=len(rows))]
    choice = Search(split, limit, random).choose()
    margin = FEW_ROWS.limit * _standard_error(split.held_out())
    kept = choice.frontier.loc[choice.frontier["chosen"], ["kept", "kept_label"]].max(axis=None)
    doubts = [
        FEW_ROWS.when(margin > limit, limit=limit, margin=margin, factor=(margin / limit) ** 2 + 0.05),
        rare_labels,
        KEEPS_NOTHING.if_below(kept, limit=limit),
    ]
    assert choice.audit is not None
    return choice._replace(audit=choice.audit.doubted(*doubts)), doubts


def _standard_error(rows: Rows) -> float:
    """Of the advantage of a probe that guesses, at the partition of s where it is largest.

    A group in which s never changes counts as one row.
    """
    target = rows.target
    errors = []
    for partition in target.partitions:
        labels = pd.Series(partition[target.labels])
        by_group = labels.groupby(rows.groups)
        weights = (1 / by_group.transform("size")).where(by_group.transform("nunique") == 1, 1.0)
        counts = weights.groupby(labels).sum()
        chance = 1 / len(counts)
        errors.append(chance * math.sqrt(chance * (1 - chance) * (1 / counts).sum()))
    return max(errors)


def _names(s: Any) -> tuple[str, ...]:
    labels = pd.DataFrame(s).columns if isinstance(s, pd.Series | pd.DataFrame) else ()
    return tuple(label for label in labels if isinstance(label, str))


def _like(given: Any, erased: Tensor) -> Any:
    """The output in the container, and the type of float, that the input came in."""
    if isinstance(given, Tensor):
        return erased.to(given.device, given.dtype if given.is_floating_point() else torch.float64)
    array = erased.numpy()
    if isinstance(given, pd.DataFrame):
        frame = pd.DataFrame(array, given.index, copy=False)
        floats = {
            place: dtype for place, dtype in enumerate(given.dtypes) if dtype.kind == "f" and dtype != array.dtype
        }
        return frame.astype(floats).set_axis(given.columns, axis=1)
    if isinstance(given, np.ndarray) and given.dtype.kind == "f":
        return array.astype(given.dtype, copy=False)
    return array
