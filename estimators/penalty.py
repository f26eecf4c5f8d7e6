"""The base of every penalty: it checks a batch, cuts it into strata, and counts what it could not score."""

import copy
import functools
import inspect
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from depbench.core.devices import full_precision, is_transformed, reads_are_free
from depbench.core.errors import DepbenchWarning, InputError, UnsupportedError
from depbench.core.limits import refuse_above
from depbench.core.options import check_choice, check_count, check_flag
from depbench.estimators.penalties import whitening
from depbench.estimators.penalties.batch import Batch, read_batch
from depbench.estimators.penalties.levels import Levels, check_levels, misreading
from depbench.estimators.penalties.strata import Partition, Strata, masked, repeated_rows, split
from depbench.estimators.penalties.tracing import Flag, outside_graph, while_tracing
from depbench.estimators.strata import WEIGHTINGS

SHARED_OPTIONS = ("levels", "whiten", "stack")

_COUNTERS = ("batches", "tiny_batches", "incomplete_batches", "stale_batches")
_MOST_SOLVED_COLUMNS = 4096
# So many batches, of at least so many rows, are searched for a side that looks misread. Later ones are spared the cost.
_INSPECTED_BATCHES = 3
_INSPECTED_FROM = 16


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


class Reading(NamedTuple):
    """The value of a batch, and what there is to count about it."""

    value: Tensor
    is_tiny: Flag = False
    is_incomplete: Flag = False
    is_stale: Flag = False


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


class Penalty(nn.Module):
    """The dependence between ``code`` and ``s`` in a batch, given ``z``, as a differentiable scalar.

    Each side has shape (rows,) or (rows, columns). Unless ``levels`` says otherwise, integer and boolean tensors are
    labels and floats are quantities. Labels in z split the batch into strata; quantities in z are regressed out.

    A penalty has no parameters, so an optimiser never sees its model: what it learns lives in buffers.

    A subclass implements ``score``, and ``update`` if it has a model. To compile, and to take weights exactly, it
    sets ``has_fixed_shapes`` and implements ``score_strata`` and ``update_strata`` instead.

    Args:
        strata: Weigh the levels of z by ``"frequency"`` (CHI2 Eq. 4) or as ``"uniform"`` (Eq. 27).

    Attributes:
        validate: Set it to False, and a batch is not searched for NaN, bad weights or labels out of range. Each of
            those looks waits for a GPU, and breaks a compiled graph.
        min_rows: A stratum with fewer is not scored.
        has_fixed_shapes: Whether ``score_strata`` takes leading axes and reads no value.
        is_isotropic: Whether a rotation of a white code leaves the value as it is.

    Example:
        >>> import torch, depbench
        >>> class Covariance(depbench.Penalty):
        ...     def score(self, stratum):
        ...         code = stratum.code - stratum.code.mean(0)
        ...         return (code * stratum.s).mean(0).square().sum()
        >>> s = torch.arange(8) % 2
        >>> Covariance()(4.0 * s, s)
        tensor(1.)
    """

    min_rows: ClassVar[int] = 4
    has_fixed_shapes: ClassVar[bool] = False
    is_isotropic: ClassVar[bool] = False
    validate: bool = True

    _counts: Tensor
    _frame: Tensor  # With whiten: the axes in which the model was fitted

    def __init__(self, strata: str = "frequency") -> None:
        super().__init__()
        check_choice("strata", strata, WEIGHTINGS)
        self.strata = strata
        self.register_buffer("_counts", torch.zeros(len(_COUNTERS), dtype=torch.long))
        self._declared: Levels = {}
        self._whitens = False
        self._stack: int | None = None
        self._within_labels: Penalty | None = None
        self._layout: Layout | None = None
        self._inspections_left = _INSPECTED_BATCHES

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        own_update = vars(cls).get("update")
        if inspect.isfunction(own_update) and list(inspect.signature(own_update).parameters)[3:] == ["z"]:
            cls.update = _taking_weights(own_update)  # type: ignore[method-assign]

    def declare(self, levels: Mapping[str, Any] | None = None, whiten: bool = False, stack: int | None = None) -> Self:
        """Set the options that every penalty has. ``depbench.penalty`` calls this; do so before the first batch.

        Args:
            levels: For ``"s"`` and ``"z"``: the count of its labels, which are numbered from 0; None for a
                quantity; or a list of those, one a column. A side that is not named is read by its dtype.
            whiten: Make the value invariant to invertible linear maps of the code.
            stack: Score so many models at once. Every tensor then has that as its first axis, as has the result.

        Returns:
            This penalty.

        Example:
            >>> import torch, depbench
            >>> fair = depbench.penalty("cca").declare(levels={"s": [2, None]}, stack=3)
            >>> sex_and_age = torch.stack([torch.arange(40) % 2, 20 + torch.arange(40)], 1)
            >>> fair(torch.randn(3, 40), sex_and_age.expand(3, 40, 2)).shape
            torch.Size([3])
        """
        check_flag("whiten", whiten)
        if stack is not None:
            check_count("stack", stack)
            if type(self).update is not Penalty.update and not self.has_fixed_shapes:
                raise UnsupportedError(f"{type(self).__name__} has one model, so it cannot score a stack of them.")
            self._stack = int(stack)
        self._declared |= check_levels(levels)
        self._whitens |= bool(whiten)
        columns = self._declared.get("s")
        if isinstance(columns, tuple) and None in columns and any(columns):
            self._within_labels = None
            self._within_labels = copy.deepcopy(self)
        if self._whitens and self.has_model and not self.is_isotropic:
            self.register_buffer("_frame", torch.zeros(0))
        return self

    @property
    def counts(self) -> dict[str, int]:
        """Batches scored so far: all; too small; lacking a group or a cell; met with a stale model."""
        return dict(zip(_COUNTERS, self._counts.tolist(), strict=True))

    @property
    def has_model(self) -> bool:
        """Whether ``update`` can do anything. Calling it is always safe."""
        return type(self).update is not Penalty.update or type(self).update_strata is not Penalty.update_strata

    def update(self, code: Tensor, s: Tensor, z: Tensor | None = None, weight: Tensor | None = None) -> None:
        """Fit the penalty's own model to a batch, if it has one. No gradient reaches the inputs.

        The arguments are those of the call. A batch that is not finite leaves the model as it was.
        """
        if type(self).update_strata is Penalty.update_strata:
            return
        batch = self.checked_batch(code, s, z, weight)
        if batch.rows < self.min_rows or not self._fitting_parts(batch):
            return
        if self._is_masked(batch):
            self._update_batch(batch)
        else:
            outside_graph(self._update_batch)(batch)

    def forward(self, code: Tensor, s: Tensor, z: Tensor | None = None, weight: Tensor | None = None) -> Tensor:
        """Score a batch.

        Args:
            code: What is to become independent of s.
            s: The attribute.
            z: What is given, such as the true label for equalised odds.
            weight: One number a row, at least 0. A row of weight 0 is ignored, and may hold NaN or any label. Whole
                numbers count as repeated rows, and other weights are relative.

        Returns:
            A scalar, or one number for each model of a stack.
        """
        batch = self.checked_batch(code, s, z, weight)
        if self._is_masked(batch):
            return self._counted_value(batch)
        return outside_graph(self._counted_value)(batch)

    def checked_batch(self, code: Tensor, s: Tensor, z: Tensor | None = None, weight: Tensor | None = None) -> Batch:
        """The arguments of a call as this penalty reads them: checked, and sorted into labels and quantities."""
        given: dict[str, object] = {"code": code, "s": s}
        if z is not None:
            given["z"] = z
        if weight is not None:
            given["weight"] = weight
        validate = self.validate and not is_transformed()
        batch = read_batch(given, self._declared, self._stack, validate)
        if validate or reads_are_free(code):
            outside_graph(self._warn_of_misreading)(batch)
        return batch

    # What a subclass implements.

    def score(self, stratum: Stratum) -> Tensor:
        """The dependence in one stratum, which has enough rows and more than one group."""
        raise NotImplementedError

    def score_strata(self, strata: Strata) -> Tensor:
        """The dependence in each of these weighted strata, in the shape of their leading axes."""
        strata = strata.repeated()
        assert strata.level is not None
        return self.score(Stratum(strata.code, strata.s, strata.level, strata.share))

    def update_strata(self, strata: Strata) -> None:
        """Fit the model of each of these strata. Gradients are off."""

    def make_room(self, layout: Layout) -> None:
        """Give buffers the shapes that declared batches need. This runs outside any compiled graph."""

    def fits_model(self, batch: Batch) -> bool:
        """Whether batches of this kind are scored by what ``update`` has fitted."""
        return self.has_model

    def assess(self, strata: Strata) -> tuple[Tensor, Flag]:
        """``score_strata``, and whether each stratum's model was found stale."""
        return self.score_strata(strata), False

    def prepared(self, strata: Strata) -> Strata:
        """The strata with z's quantities regressed out, and whitened if that is asked for and not yet done."""
        return self._whitened_within(strata.regressed())

    def score_batch(self, batch: Batch, model: tuple[int, ...]) -> Reading:
        """The strata's values, averaged. s is of one kind, and ``model`` is as for ``partition``."""
        partition = self.partition(batch, model)
        terms = []
        is_stale: Flag = False
        for strata in partition.strata:
            value, met_stale = self.assess(self.prepared(strata))
            if strata.level is None:
                value = (value * strata.share).sum(-1)
            elif strata.share != 1:
                value = value * strata.share
            terms.append(value)
            is_stale = is_stale | strata.for_model(met_stale)
        total = sum(terms[1:], terms[0]) if terms else _zero(batch)
        return Reading(total, partition.is_tiny, partition.is_incomplete, is_stale)

    def partition(self, batch: Batch, model: tuple[int, ...]) -> Partition:
        """The batch's strata. ``model`` holds the number of the one model of a stack that the batch is cut down to."""
        if not model and self._is_masked(batch):
            return masked(batch, self.strata, self.min_rows)
        return split(batch, self.strata, self.min_rows, model, self.validate or batch.code.is_cpu)

    # The steps of a call.

    def _is_masked(self, batch: Batch) -> bool:
        """Masks serve where rows cannot be split, or only by waiting for a device that nothing else waits for."""
        if not (self.has_fixed_shapes and batch.is_declared):
            if is_transformed():
                raise UnsupportedError(
                    "Under torch.func, a penalty needs fixed shapes: declare every label with levels=, and use one of "
                    "the penalties that compile."
                )
            return False
        return self._stack is not None or not reads_are_free(batch.code)

    def _counted_value(self, batch: Batch) -> Tensor:
        if batch.rows < self.min_rows:
            reading = Reading(_zero(batch), is_tiny=True)
            self._count(reading, self._stack or 1)
            return reading.value
        with full_precision(batch.code):
            if self._is_masked(batch):
                self._prepare_buffers(batch)
            pieces = self._pieces(self._whitened_whole(batch))
            readings = [self._read(piece, model) for model, piece in pieces]
        for reading in readings:
            self._count(reading, reading.value.numel())
        if len(pieces[0][0]) == 0:
            return readings[0].value
        return torch.stack([reading.value for reading in readings])

    def _pieces(self, batch: Batch) -> list[tuple[tuple[int, ...], Batch]]:
        """The batch whole, or each model's own if a stack cannot be scored at once."""
        if self._stack is None or self._is_masked(batch):
            return [((), batch)]
        return [((model,), batch.take(model)) for model in range(self._stack)]

    def _parts(self, batch: Batch) -> list[tuple["Penalty", Batch]]:
        """For an s of both kinds, the chain rule: its labels, and then its quantities within each label."""
        if self._within_labels is None:
            return [(self, batch)]
        of_labels, of_quantities = batch.chained()
        return [(self, of_labels), (self._within_labels, of_quantities)]

    def _fitting_parts(self, batch: Batch) -> list[tuple["Penalty", Batch]]:
        return [(penalty, part) for penalty, part in self._parts(batch) if penalty.fits_model(part)]

    def _read(self, batch: Batch, model: tuple[int, ...]) -> Reading:
        first, *others = [penalty.score_batch(part, model) for penalty, part in self._parts(batch)]
        for other in others:
            first = Reading(
                first.value + other.value,
                first.is_tiny,
                first.is_incomplete | other.is_incomplete,
                first.is_stale | other.is_stale,
            )
        return first

    def _update_batch(self, batch: Batch) -> None:
        if self.has_fixed_shapes and batch.is_declared:
            self._prepare_buffers(batch)
        with _lasting(), full_precision(batch.code):
            self._keep_frame(batch)
            for model, piece in self._pieces(self._whitened_whole(batch)):
                for penalty, part in self._fitting_parts(piece):
                    for strata in penalty.partition(part, model).strata:
                        penalty.update_strata(penalty.prepared(strata))

    def _count(self, reading: Reading, models: int) -> None:
        if is_transformed():  # torch.func cannot write to a buffer.
            return
        flags = (True, reading.is_tiny, reading.is_incomplete, reading.is_stale)
        if not any(isinstance(flag, Tensor) for flag in flags):
            for place, flag in enumerate(flags):
                if flag:
                    self._counts[place].add_(models)
            return
        nothing = torch.zeros_like(reading.value, dtype=torch.bool)
        added = torch.stack([(nothing | flag).sum() for flag in flags])
        if self._counts.device == added.device:
            self._counts.add_(added)
        else:  # The module was not moved. Reading the counts back would wait for the device.
            self._counts = self._counts.to(added.device) + added

    def _warn_of_misreading(self, batch: Batch) -> None:
        if self._inspections_left == 0 or batch.rows < _INSPECTED_FROM:
            return
        self._inspections_left -= 1
        reasons = []
        for name, side in (("s", batch.s), ("z", batch.z)):
            columns = side.columns()
            if name in self._declared or columns is None:
                continue
            if batch.weight is not None:
                columns = columns[batch.weight[..., 0] > 0]
            reasons.append(misreading(name, columns.flatten(0, -2)))
        if any(reasons):
            self._inspections_left = 0
            warnings.warn(" ".join(filter(None, reasons)), DepbenchWarning, stacklevel=4)

    # Whitening.

    def _whitened_within(self, strata: Strata) -> Strata:
        if not (self._whitens and self.is_isotropic and strata.code.is_floating_point()):
            return strata
        return strata._replace(code=whitening.whitened(strata.code, strata.weights))

    def _whitened_whole(self, batch: Batch) -> Batch:
        """For a penalty that would see a rotation. Whatever is done to the result is invariant too."""
        if not self._whitens or self.is_isotropic or not batch.code.is_floating_point():
            return batch
        frame = None
        if "_frame" in self._buffers and self._frame.numel() and self._fitting_parts(batch):
            frame = self._frame.to(batch.code)
        return batch._replace(code=whitening.in_frame(batch.code, batch.row_weights, frame))

    def _keep_frame(self, batch: Batch) -> None:
        if "_frame" not in self._buffers or not batch.code.is_floating_point():
            return
        self._make_frame(batch.code.shape[-1], batch.dtype, batch.code.device)
        self._frame.copy_(whitening.first_frame(self._frame.to(batch.code), batch.code, batch.row_weights))

    def _make_frame(self, columns: int, dtype: torch.dtype, device: torch.device) -> None:
        if self._frame.numel() == 0:
            leading = () if self._stack is None else (self._stack,)
            self._frame = torch.zeros(*leading, columns, columns, dtype=dtype, device=device)
        elif self._frame.shape[-1] != columns:
            raise changed_shapes_error()

    # Buffers, whose shapes come from the data.

    def _prepare_buffers(self, batch: Batch) -> None:
        stack = () if self._stack is None else (self._stack,)
        for penalty, part in self._fitting_parts(batch):
            # Under torch.compile, operator.index makes a width a constant.
            columns = (operator.index(side.shape[-1]) for side in (part.code, part.attribute))
            _adopt(penalty, *columns, part.s.counts, stack + part.level_counts, part.dtype, part.code.device)
            assert penalty._layout is not None  # A compiled graph guards on this, so it is traced anew after a load.

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        # A fresh penalty adopts the saved shapes.
        for name, buffer in list(self.named_buffers(recurse=False)):
            saved = state_dict.get(prefix + name)
            if saved is not None:
                setattr(self, name, torch.empty_like(saved, device=buffer.device))
        self._layout = None
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


@while_tracing
def _adopt(penalty: Penalty, *shapes: Any) -> bool:
    """Make the buffers before a graph is traced: one that made them itself would be compiled again on its next call."""
    layout = Layout(*shapes)
    if layout != penalty._layout:
        with _lasting():
            penalty.make_room(layout)
            if "_frame" in penalty._buffers:
                penalty._make_frame(layout.code_columns, layout.dtype, layout.device)
        penalty._layout = layout
    return True


def _lasting() -> AbstractContextManager[object]:
    """No gradients. Buffers made in inference mode, as a validation pass may use, could never be updated outside it."""
    if torch.compiler.is_compiling() or not torch.is_inference_mode_enabled():
        return torch.no_grad()
    return _outside_inference()


@contextmanager
def _outside_inference() -> Iterator[None]:
    with torch.inference_mode(False), torch.no_grad():
        yield


def _taking_weights(own_update: Callable[..., Any]) -> Callable[..., Any]:
    """A subclass's ``update(code, s, z)``, given the batch as its ``score`` will be: declared, weighted and white."""

    @functools.wraps(own_update)
    def update(self: Penalty, code: Tensor, s: Tensor, z: Tensor | None = None, weight: Tensor | None = None) -> Any:
        is_outermost = type(self).update is update  # Not a parent's, reached through super().
        is_plain = weight is None and not self._declared and not self._whitens
        if not is_outermost or (is_plain and self.validate):
            return own_update(self, code, s, z=z)
        batch = self.checked_batch(code, s, z, weight)
        if reads_are_free(batch.code) and not batch.is_finite():
            return None
        if is_plain:
            return own_update(self, code, s, z=z)
        if batch.weight is not None and not batch.weight.any():
            return None
        with _lasting():
            self._keep_frame(batch)
            batch = self._whitened_whole(batch)
        if batch.weight is not None:
            batch = batch.take(repeated_rows(batch.weight))
        for penalty, part in self._parts(batch):
            condition = _shaped_as(z, part.z.columns())
            own_update(penalty, _shaped_as(code, part.code), _shaped_as(s, part.attribute), z=condition)
        return None

    del update.__wrapped__  # So that its signature shows the weight.
    return update


def _shaped_as(given: Tensor | None, columns: Tensor | None) -> Tensor | None:
    """A vector again, if the user passed one."""
    if given is None or columns is None or given.ndim > 1:
        return columns
    return columns.squeeze(-1)


def _zero(batch: Batch) -> Tensor:
    """A zero that belongs to the inputs' graph, so that ``backward`` works."""
    zero = (batch.code * 0).sum((-2, -1)).to(batch.dtype)
    if batch.s.quantities is None:
        return zero
    return zero + (batch.s.quantities * 0).sum((-2, -1))


def changed_shapes_error() -> InputError:
    return InputError(
        "This penalty took its shapes from its first batch, and the columns or types of code, s or z have changed "
        "since. Use a new penalty for each pair of variables."
    )


def check_width(name: str, columns: int) -> None:
    """For penalties that solve a system in the columns of their sides."""
    cheaper = "Project the code to fewer columns, or use hsic."
    refuse_above(columns, _MOST_SOLVED_COLUMNS, f"columns in the {name} penalty", cheaper)
