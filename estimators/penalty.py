"""``Penalty``: the base class that turns a formula for one stratum into a training loss.

A call takes these steps, and ``update`` takes the first three:

1. ``checked_batch`` validates the tensors, and sorts their columns into categorical and continuous (``batch``).
2. ``partition`` cuts the batch into one stratum for each level of a categorical z (``strata``).
3. ``prepared`` removes a continuous z, and whitens the representation if that is asked for.
4. The subclass scores each stratum. The values are averaged, and what could not be scored is counted.

An s with columns of both kinds is scored by the chain rule: its labels, and then its continuous columns within each
label. A copy of the penalty serves the second term.
"""

import copy
import functools
import inspect
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from depbench.core.devices import full_precision, is_transformed, reads_are_free
from depbench.core.errors import UnsupportedError
from depbench.core.options import check_choice, check_count, check_flag
from depbench.estimators.penalties.batch import Batch, Levels, check_levels, read_batch
from depbench.estimators.penalties.monitor import Monitor
from depbench.estimators.penalties.ops import Flag, known, lasting, outside_graph, while_tracing
from depbench.estimators.penalties.state import Layout, Stateful, changed_shapes_error
from depbench.estimators.penalties.strata import Partition, Strata, masked, repeated_rows, split
from depbench.estimators.strata import WEIGHTINGS
from depbench.estimators.transforms import first_frame, whiten_in_frame, whiten_invariant

SHARED_OPTIONS = ("levels", "whiten", "stack")
COUNTERS = ("batches", "tiny_batches", "incomplete_batches", "stale_batches")
# So many calls without an update are a training loop that has none. Fewer are measurements, which change nothing.
_CALLS_BEFORE_SELF_UPDATES = 16
# Torch 2.11 cannot pass a module to a function that runs while it traces, so such a function gets the id.
_BY_ID: "weakref.WeakValueDictionary[int, Penalty]" = weakref.WeakValueDictionary()


class Stratum(NamedTuple):
    """The rows of a batch at one level of z, as ``Penalty.score`` gets them.

    Attributes:
        code, s: (rows, columns). Floats are continuous, and int64 are categorical.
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


class Score(NamedTuple):
    """The value of a batch, and what there is to count about it. In a stack, each has one element a model."""

    value: Tensor
    is_tiny: Flag = False
    is_incomplete: Flag = False
    is_stale: Flag = False

    def plus(self, other: "Score") -> "Score":
        """With another term on the same rows."""
        is_incomplete = self.is_incomplete | other.is_incomplete
        return Score(self.value + other.value, self.is_tiny, is_incomplete, self.is_stale | other.is_stale)

    def add_to(self, counts: Tensor) -> None:
        """Count this batch, once for each model, in the order of ``COUNTERS``."""
        flags = (True, self.is_tiny, self.is_incomplete, self.is_stale)
        if any(isinstance(flag, Tensor) for flag in flags):
            nothing = torch.zeros_like(self.value, dtype=torch.bool)
            counts.add_(torch.stack([(nothing | flag).sum() for flag in flags]))
            return
        for place, flag in enumerate(flags):
            if flag:
                counts[place].add_(self.value.numel())


class Penalty(Stateful):
    """The dependence between ``code`` and ``s`` in a batch, given ``z``, as a differentiable scalar.

    Each tensor has shape (rows,) or (rows, columns). Unless ``levels`` says otherwise, integers and booleans are
    categorical and floats are continuous. A categorical z splits the batch into strata; a continuous z is regressed
    out.

    A penalty has no parameters, so an optimiser never sees its model. What it learns is in its ``state_dict``.

    A subclass implements ``score``, and ``update`` if it has a model. To compile, and to take weights exactly, it
    sets ``has_fixed_shapes`` and implements ``score_strata`` and ``update_strata`` instead. It keeps its model in
    buffers, or with ``register_state`` if the shapes come from the data.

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

    # Set by a penalty that is weak until it has learned from many batches. A call of ``update`` clears it.
    _updates_itself: bool = False
    _saved_numbers: ClassVar[tuple[str, ...]] = ()  # Attributes in ``state_dict`` that older states may lack.
    _min_visible_variance: ClassVar[float] = 0.0  # It overlooks a direction of the z-scores with less variance.

    _counts: Tensor
    _frame: Tensor  # The white axes in which the model was fitted. Only a model that would see a rotation has them.

    def __init__(self, strata: str = "frequency") -> None:
        super().__init__()
        check_choice("strata", strata, WEIGHTINGS)
        self.strata = strata
        self.register_state("_counts", torch.zeros(len(COUNTERS), dtype=torch.long))
        self._declared: Levels = {}
        self._stack: int | None = None
        self._within_labels: Penalty | None = None
        self._layout: Layout | None = None
        self._whitens = False
        self._monitor = Monitor()
        _BY_ID[id(self)] = self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _BY_ID[id(self)] = self

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        own_update = vars(cls).get("update")
        if own_update is not None and _is_plain_update(own_update):
            cls.update = _taking_weights(own_update)  # type: ignore[method-assign]

    def declare(self, levels: Mapping[str, Any] | None = None, whiten: bool = False, stack: int | None = None) -> Self:
        """Set the options that every penalty has. ``depbench.penalty`` calls this; do so before the first batch.

        Args:
            levels: For ``"s"`` and ``"z"``: the count of its labels, which are numbered from 0; None if it is
                continuous; or a list of those, one a column. A variable that is not named is read by its dtype.
            whiten: Make the value invariant to invertible linear maps of the representation.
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
        if self.has_model and self._whitens and not self.is_isotropic and not self._has_frame:
            self.register_state("_frame", torch.zeros(0))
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

        The arguments are those of the call. A batch that is not finite leaves the model as it was, and so does one
        from a validation loop: in ``eval()`` mode with gradients off. If you never call this, a penalty that trains
        a network learns from its 17th call on, in training mode with gradients on.
        """
        if type(self).update_strata is not Penalty.update_strata and not self._is_validating:
            self._update_checked(self.checked_batch(code, s, z, weight))

    def forward(self, code: Tensor, s: Tensor, z: Tensor | None = None, weight: Tensor | None = None) -> Tensor:
        """Score a batch.

        Args:
            code: What is to become independent of s.
            s: The attribute.
            z: What is given, such as the true label for equalised odds.
            weight: One number a row, at least 0. A row of weight 0 is ignored, and may hold NaN or any label. Whole
                numbers with a mean of at most 16 count as repeated rows, and other weights are relative.

        Returns:
            A scalar, or one number for each model of a stack.
        """
        batch = self.checked_batch(code, s, z, weight)
        if not (self.training and torch.is_grad_enabled()) or is_transformed():
            return self._value_checked(batch)
        if self._updates_itself:
            self._update_in_call(batch)
        value = self._value_checked(batch)
        if self.validate or reads_are_free(code):
            outside_graph(self._review)(batch, value)
        return value

    def checked_batch(self, code: Tensor, s: Tensor, z: Tensor | None = None, weight: Tensor | None = None) -> Batch:
        """The arguments of a call as this penalty reads them: checked, and sorted by kind of column."""
        given: dict[str, object] = {"code": code, "s": s}
        if z is not None:
            given["z"] = z
        if weight is not None:
            given["weight"] = weight
        validate = self.validate and not is_transformed()
        batch = read_batch(given, self._declared, self._stack, validate)
        if validate or reads_are_free(code):
            outside_graph(self._monitor.inspect_kinds)(batch, self._declared)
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
        """Give the model the shapes that declared batches need. This runs outside any compiled graph."""

    def fits_model(self, batch: Batch) -> bool:
        """Whether batches of this kind are scored by what ``update`` has fitted."""
        return self.has_model

    def assess(self, strata: Strata) -> tuple[Tensor, Flag]:
        """``score_strata``, and whether each stratum's model was found stale."""
        return self.score_strata(strata), False

    def prepared(self, strata: Strata) -> Strata:
        """The strata with z's continuous columns regressed out, and whitened if that is asked for and not yet done."""
        strata = strata.regressed()
        if self._whitens and self.is_isotropic and strata.code.is_floating_point():
            return strata._replace(code=whiten_invariant(strata.code, strata.weights))
        return strata

    def score_batch(self, batch: Batch, model: tuple[int, ...]) -> Score:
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
        total = sum(terms[1:], terms[0]) if terms else _zero_for(batch)
        return Score(total, partition.is_tiny, partition.is_incomplete, is_stale)

    def partition(self, batch: Batch, model: tuple[int, ...]) -> Partition:
        """The batch's strata. ``model`` holds the number of the one model of a stack that the batch is cut down to."""
        if not model and self._is_masked(batch):
            return masked(batch, self.strata, self.min_rows)
        return split(batch, self.strata, self.min_rows, model, self.validate or batch.code.is_cpu)

    def unweighted_parts(self, batch: Batch) -> list[tuple["Penalty", Batch]]:
        """For an ``update`` that takes no weights: each of ``_parts``, whitened, with its rows repeated."""
        if batch.weight is not None and not batch.weight.any():
            return []
        with lasting():
            self._fit_frame(batch)
            batch = self._in_frame(batch)
        if batch.weight is not None:
            batch = batch.take(repeated_rows(batch.weight))
        return self._parts(batch)

    def _is_biased(self, batch: Batch) -> bool:
        """Whether such a batch is scored by a fit to itself, whose bias ``debias=True`` would remove."""
        return False

    def _is_fitted(self) -> bool:
        """For a penalty that can update itself: whether it has had any update."""
        return True

    # Updating.

    @property
    def _is_validating(self) -> bool:
        """A step that training and validation share must not fit the model to held-out rows."""
        return not self.training and not torch.is_grad_enabled()

    @property
    def _takes_checked(self) -> bool:
        """Whether ``_update_checked`` and ``_value_checked`` can stand for ``update`` and the call."""
        return type(self).update is Penalty.update and type(self).forward is Penalty.forward

    def _update_checked(self, batch: Batch) -> None:
        self._updates_itself = False
        self._run(self._fit, batch)

    def _update_in_call(self, batch: Batch) -> None:
        self._prepare_state(batch)
        is_due = known(self._counts[0] >= _CALLS_BEFORE_SELF_UPDATES * (self._stack or 1))
        if is_due is False:
            return
        if is_due is not True:  # The count cannot be read, so it masks the rows.
            weight = torch.ones_like(batch.code[..., :1], dtype=batch.dtype) if batch.weight is None else batch.weight
            batch = batch._replace(weight=weight * is_due)
        self._run(self._fit, batch)

    def _fit(self, batch: Batch) -> None:
        if batch.rows < self.min_rows or not self._fitted_parts(batch):
            return
        with lasting(), full_precision(batch.code):
            self._fit_frame(batch)
            for model, piece in self._pieces(self._in_frame(batch)):
                for penalty, part in self._fitted_parts(piece):
                    for strata in penalty.partition(part, model).strata:
                        penalty.update_strata(penalty.prepared(strata))

    # Scoring.

    def _value_checked(self, batch: Batch) -> Tensor:
        return self._run(self._value, batch)

    def _value(self, batch: Batch) -> Tensor:
        if batch.rows < self.min_rows:
            return self._counted(Score(_zero_for(batch), is_tiny=True))
        values = []
        with full_precision(batch.code):
            for model, piece in self._pieces(self._in_frame(batch)):
                scores = [penalty.score_batch(part, model) for penalty, part in self._parts(piece)]
                values.append(self._counted(functools.reduce(Score.plus, scores)))
        return values[0] if self._stack is None or self._is_masked(batch) else torch.stack(values)

    def _counted(self, score: Score) -> Tensor:
        if is_transformed():  # torch.func cannot write to the state.
            return score.value
        if self._counts.device != score.value.device:  # A compiled graph has not moved a penalty without a model.
            self._counts = self._counts.to(score.value.device)
        score.add_to(self._counts)
        return score.value

    def _review(self, batch: Batch, value: Tensor) -> None:
        """Now and then in training, look for a reason why the penalty may be doing less than it should."""
        if not self._monitor.is_review_due():
            return
        self._monitor.review_groups(value, self.counts)
        if self._is_biased(batch):
            self._monitor.review_bias(batch)
        is_vector = batch.code.is_floating_point() and batch.code.shape[-1] > 1
        if self._min_visible_variance and is_vector and not self._whitens and self._stack is None:
            with torch.no_grad(), full_precision(batch.code):
                self._monitor.review_directions(self._split_strata(batch), self._min_visible_variance)

    def _split_strata(self, batch: Batch) -> Iterator[Strata]:
        for _, part in self._parts(batch):
            for strata in split(part, self.strata, self.min_rows, (), checks_spread=True).strata:
                yield strata.regressed()

    # What both share.

    def _run(self, step: Callable[[Batch], Any], batch: Batch) -> Any:
        """Take a step with the state ready: in a compiled graph if the strata are masks, and otherwise outside it."""
        self._prepare_state(batch)
        return step(batch) if self._is_masked(batch) else outside_graph(step)(batch)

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

    def _pieces(self, batch: Batch) -> list[tuple[tuple[int, ...], Batch]]:
        """The batch whole, or each model's own if a stack cannot be scored at once."""
        if self._stack is None or self._is_masked(batch):
            return [((), batch)]
        return [((model,), batch.take(model)) for model in range(self._stack)]

    def _parts(self, batch: Batch) -> list[tuple["Penalty", Batch]]:
        """The terms of the chain rule, each with its penalty. An s of one kind has one term."""
        if self._within_labels is None:
            return [(self, batch)]
        of_labels, of_continuous = batch.chained()
        return [(self, of_labels), (self._within_labels, of_continuous)]

    def _fitted_parts(self, batch: Batch) -> list[tuple["Penalty", Batch]]:
        return [(penalty, part) for penalty, part in self._parts(batch) if penalty.fits_model(part)]

    # ``whiten=True`` for a penalty that would see a rotation. An isotropic one whitens each stratum, in ``prepared``.

    @property
    def _has_frame(self) -> bool:
        return "_frame" in self._state_names

    def _in_frame(self, batch: Batch) -> Batch:
        """The whole batch whitened, in the model's axes if it has some. Whatever is done to it next is invariant."""
        if not self._whitens or self.is_isotropic or not batch.code.is_floating_point():
            return batch
        frame = None
        if self._has_frame and self._frame.numel() and self._fitted_parts(batch):
            frame = self._frame.to(batch.code)
        return batch._replace(code=whiten_in_frame(batch.code, batch.row_weights, frame))

    def _fit_frame(self, batch: Batch) -> None:
        """A batch's own axes change from one to the next, so a model keeps those of its first update."""
        if self._has_frame and batch.code.is_floating_point():
            self._make_frame(batch.code.shape[-1], batch.dtype, batch.code.device)
            self._frame.copy_(first_frame(self._frame.to(batch.code), batch.code, batch.row_weights))

    def _make_frame(self, columns: int, dtype: torch.dtype, device: torch.device) -> None:
        if self._frame.numel() == 0:
            self._frame = torch.zeros(*self._stack_shape, columns, columns, dtype=dtype, device=device)
        elif self._frame.shape[-1] != columns:
            raise changed_shapes_error()

    # The state, whose device and shapes come from the data.

    @property
    def _stack_shape(self) -> tuple[int, ...]:
        return () if self._stack is None else (self._stack,)

    def _prepare_state(self, batch: Batch) -> None:
        """Move the state to the batch's device, and give it the shapes that a declared batch needs."""
        device = batch.code.device
        is_declared = self.has_fixed_shapes and batch.is_declared
        if not (is_declared and torch.compiler.is_compiling()) and self._counts.device != device:
            outside_graph(self.to)(device)
        if not is_declared:
            return
        for penalty, part in self._fitted_parts(batch):
            # Under torch.compile, operator.index makes a size a constant. Fitting a model to a symbolic count of rows
            # takes minutes to compile, so each size of batch gets a graph of its own.
            operator.index(part.rows)
            columns = (operator.index(variable.shape[-1]) for variable in (part.code, part.attribute))
            _adopt(id(penalty), *columns, part.s.counts, self._stack_shape + part.level_counts, part.dtype, device)
            if torch.compiler.is_compiling():
                penalty._fix_state_shapes()
            assert penalty._layout is not None  # A compiled graph guards on this, so it is traced anew after a load.

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._layout = None
        return super()._apply(fn, recurse)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in self._saved_numbers:
            destination[prefix + name] = self._counts.new_tensor(getattr(self, name))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        others = dict(state_dict)
        numbers = {name: others.pop(prefix + name) for name in self._saved_numbers if prefix + name in others}
        # A subclass's buffers take the saved shapes too.
        for name, buffer in list(self.named_buffers(recurse=False)):
            if prefix + name in others:
                setattr(self, name, torch.empty_like(others[prefix + name], device=buffer.device))
        self._layout = None
        super()._load_from_state_dict(others, prefix, *args)
        if "_updates_itself" not in numbers:  # In an older state, only ``update`` can have fitted the model.
            self._updates_itself = not self._is_fitted()
        for name, number in numbers.items():
            setattr(self, name, int(number))


@while_tracing
def _adopt(key: int, *shapes: Any) -> bool:
    """Shape the state before a graph is traced: one that did so itself would be compiled again on its next call."""
    penalty = _BY_ID[key]
    layout = Layout(*shapes)
    if layout != penalty._layout:
        with lasting():
            penalty._apply(lambda tensor: tensor.to(layout.device), recurse=False)
            penalty.make_room(layout)
            if penalty._has_frame:
                penalty._make_frame(layout.code_columns, layout.dtype, layout.device)
        penalty._layout = layout
    return True


def _zero_for(batch: Batch) -> Tensor:
    """A zero that belongs to the inputs' graph, so that ``backward`` works."""
    zero = (batch.code * 0).sum((-2, -1)).to(batch.dtype)
    if batch.s.continuous is None:
        return zero
    return zero + (batch.s.continuous * 0).sum((-2, -1))


# ``levels``, ``weight`` and ``whiten`` for a subclass whose ``update(code, s, z)`` knows none of them.


def _is_plain_update(update: object) -> bool:
    """Whether it takes the penalty, two variables and ``z``, and nothing else."""
    return inspect.isfunction(update) and list(inspect.signature(update).parameters)[3:] == ["z"]


def _taking_weights(own_update: Callable[..., Any]) -> Callable[..., Any]:
    """That ``update``, given its batch as ``score`` will be. Without the options, it gets the user's own tensors."""

    @functools.wraps(own_update)
    def update(self: Any, code: Tensor, s: Tensor, z: Tensor | None = None, weight: Tensor | None = None) -> Any:
        if self._is_validating:
            return None
        is_outermost = type(self).update is update  # Not a parent's, reached through super().
        is_plain = weight is None and not self.is_declared
        if not is_outermost or (is_plain and self.validate):
            return own_update(self, code, s, z=z)
        batch = self.checked_batch(code, s, z, weight)
        if reads_are_free(batch.code) and not batch.is_finite():
            return None
        if is_plain:
            return own_update(self, code, s, z=z)
        for penalty, part in self.unweighted_parts(batch):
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
