"""The base of every penalty: it checks a batch, cuts it into strata, and counts what it could not score."""

import copy
import functools
import operator
import weakref
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from depbench.core.devices import full_precision, is_transformed, reads_are_free
from depbench.core.errors import UnsupportedError
from depbench.core.options import check_choice, check_count, check_flag
from depbench.estimators.penalties.batch import Batch, read_batch
from depbench.estimators.penalties.layout import Layout
from depbench.estimators.penalties.levels import Levels, check_levels
from depbench.estimators.penalties.misreading import Lookout
from depbench.estimators.penalties.own_update import is_plain_update, taking_weights
from depbench.estimators.penalties.reading import COUNTERS, Reading, zero_for
from depbench.estimators.penalties.strata import Partition, Strata, masked, repeated_rows, split
from depbench.estimators.penalties.stratum import Stratum
from depbench.estimators.penalties.tracing import Flag, lasting, outside_graph, while_tracing
from depbench.estimators.penalties.white_code import WhiteCode
from depbench.estimators.strata import WEIGHTINGS

SHARED_OPTIONS = ("levels", "whiten", "stack")
# Torch 2.11 cannot pass a module to a function that runs while it traces, so such a function gets the id.
_BY_ID: "weakref.WeakValueDictionary[int, Penalty]" = weakref.WeakValueDictionary()


class Penalty(WhiteCode):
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
    validate: bool = True

    _counts: Tensor

    def __init__(self, strata: str = "frequency") -> None:
        super().__init__()
        check_choice("strata", strata, WEIGHTINGS)
        self.strata = strata
        self.register_state("_counts", torch.zeros(len(COUNTERS), dtype=torch.long))
        self._declared: Levels = {}
        self._stack: int | None = None
        self._within_labels: Penalty | None = None
        self._layout: Layout | None = None
        self._lookout = Lookout()
        _BY_ID[id(self)] = self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _BY_ID[id(self)] = self

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        own_update = vars(cls).get("update")
        if own_update is not None and is_plain_update(own_update):
            cls.update = taking_weights(own_update)  # type: ignore[method-assign]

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
            self._within_labels = None  # So that a second declaration does not copy the copy.
            self._within_labels = copy.deepcopy(self)
        if self.has_model:
            self._add_frame()
        return self

    @property
    def counts(self) -> dict[str, int]:
        """Batches scored so far: all; too small; lacking a group or a cell; met with a stale model."""
        return dict(zip(COUNTERS, self._counts.tolist(), strict=True))

    @property
    def is_declared(self) -> bool:
        """Whether ``declare`` has changed how a batch is read."""
        return bool(self._declared) or self._whitens or self._stack is not None

    @property
    def has_model(self) -> bool:
        """Whether ``update`` can do anything. Calling it is always safe."""
        return type(self).update is not Penalty.update or type(self).update_strata is not Penalty.update_strata

    def update(self, code: Tensor, s: Tensor, z: Tensor | None = None, weight: Tensor | None = None) -> None:
        """Fit the penalty's own model to a batch, if it has one. No gradient reaches the inputs.

        The arguments are those of the call. A batch that is not finite leaves the model as it was.
        """
        if type(self).update_strata is not Penalty.update_strata:
            self._update_checked(self.checked_batch(code, s, z, weight))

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
        return self._value_checked(self.checked_batch(code, s, z, weight))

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
            outside_graph(self._lookout.inspect)(batch, self._declared)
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
        total = sum(terms[1:], terms[0]) if terms else zero_for(batch)
        return Reading(total, partition.is_tiny, partition.is_incomplete, is_stale)

    def partition(self, batch: Batch, model: tuple[int, ...]) -> Partition:
        """The batch's strata. ``model`` holds the number of the one model of a stack that the batch is cut down to."""
        if not model and self._is_masked(batch):
            return masked(batch, self.strata, self.min_rows)
        return split(batch, self.strata, self.min_rows, model, self.validate or batch.code.is_cpu)

    # The steps of a call.

    @property
    def _takes_checked(self) -> bool:
        """Whether the next two methods are all that ``update`` and the call do with their checked batch."""
        return type(self).update is Penalty.update and type(self).forward is Penalty.forward

    def _update_checked(self, batch: Batch) -> None:
        if batch.rows < self.min_rows or not self._fitting_parts(batch):
            return
        if self._is_masked(batch):
            self._update_batch(batch)
        else:
            outside_graph(self._update_batch)(batch)

    def _value_checked(self, batch: Batch) -> Tensor:
        if self._is_masked(batch):
            return self._value(batch)
        return outside_graph(self._value)(batch)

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

    def _value(self, batch: Batch) -> Tensor:
        if batch.rows < self.min_rows:
            return self._counted(Reading(zero_for(batch), is_tiny=True))
        is_masked = self._is_masked(batch)
        if is_masked:
            self._prepare_buffers(batch)
        with full_precision(batch.code):
            pieces = self._pieces(self._whitened(batch))
            values = [self._counted(self._read(piece, model)) for model, piece in pieces]
        return values[0] if is_masked or self._stack is None else torch.stack(values)

    def _whitened(self, batch: Batch) -> Batch:
        if not self._whitens:
            return batch
        return self._whitened_whole(batch, uses_model=bool(self._fitting_parts(batch)))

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
        readings = [penalty.score_batch(part, model) for penalty, part in self._parts(batch)]
        return functools.reduce(Reading.plus, readings)

    def _update_batch(self, batch: Batch) -> None:
        if self.has_fixed_shapes and batch.is_declared:
            self._prepare_buffers(batch)
        with lasting(), full_precision(batch.code):
            self._keep_frame(batch)
            for model, piece in self._pieces(self._whitened(batch)):
                for penalty, part in self._fitting_parts(piece):
                    for strata in penalty.partition(part, model).strata:
                        penalty.update_strata(penalty.prepared(strata))

    def unweighted_parts(self, batch: Batch) -> list[tuple["Penalty", Batch]]:
        """For an ``update`` that takes no weights: each of ``_parts``, whitened, with its rows repeated."""
        if batch.weight is not None and not batch.weight.any():
            return []
        with lasting():
            self._keep_frame(batch)
            batch = self._whitened(batch)
        if batch.weight is not None:
            batch = batch.take(repeated_rows(batch.weight))
        return self._parts(batch)

    def _counted(self, reading: Reading) -> Tensor:
        if is_transformed():  # torch.func cannot write to a buffer.
            return reading.value
        if self._counts.device != reading.value.device:  # Counting on the host would wait for the device.
            with lasting():
                self._counts = self._counts.to(reading.value.device)
        reading.add_to(self._counts)
        return reading.value

    # Buffers, whose shapes come from the data.

    def _prepare_buffers(self, batch: Batch) -> None:
        stack = () if self._stack is None else (self._stack,)
        for penalty, part in self._fitting_parts(batch):
            # Under torch.compile, operator.index makes a size a constant. Fitting a model to a symbolic count of rows
            # takes minutes to compile, so each size of batch gets a graph of its own.
            operator.index(part.rows)
            columns = (operator.index(side.shape[-1]) for side in (part.code, part.attribute))
            _adopt(id(penalty), *columns, part.s.counts, stack + part.level_counts, part.dtype, part.code.device)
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
def _adopt(key: int, *shapes: Any) -> bool:
    """Make the buffers before a graph is traced: one that made them itself would be compiled again on its next call."""
    penalty = _BY_ID[key]
    layout = Layout(*shapes)
    if layout != penalty._layout:
        with lasting():
            penalty.make_room(layout)
            if "_frame" in penalty._state_names:
                leading = () if penalty._stack is None else (penalty._stack,)
                penalty._make_frame(leading, layout.code_columns, layout.dtype, layout.device)
        penalty._layout = layout
    return True
