"""What a penalty learns, held so that trainers leave it intact.

A penalty's model takes its shapes from the data, and grows when a new label arrives. Buffers cannot do that:
``AveragedModel`` and ``DistributedDataParallel`` pair the buffers of two copies of a module and assume equal shapes,
and ``.half()`` on a parent module would round a running sum until it stops moving. So the state is kept in plain
tensor attributes, which ``Stateful`` saves, loads and moves as buffers would be.

Under gradient accumulation a schedule must count optimiser steps and not calls. ``StepCounting`` finds their ratio.
"""

import itertools
import operator
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from depbench.core.errors import InputError
from depbench.core.options import refuse_above
from depbench.estimators.penalties.ops import outside_graph

_HALF_PRECISION = (torch.float16, torch.bfloat16)

_MAX_SOLVED_COLUMNS = 4096


class Stateful(nn.Module):
    """A module with tensors that are in its ``state_dict`` and follow ``.to()``, but are not among its ``buffers()``.

    They keep their precision under a cast to half precision, and take the saved shapes in ``load_state_dict``. Weight
    averaging does not touch them, and each process of a distributed run has its own.
    """

    def __init__(self) -> None:
        super().__init__()
        self._state_names: tuple[str, ...] = ()

    def register_state(self, name: str, tensor: Tensor) -> None:
        """As ``register_buffer``. The attribute may later be changed in place, or replaced by one of any shape."""
        self._state_names = (*self._state_names, name)
        setattr(self, name, _at_least_float32(tensor))

    def _fix_state_shapes(self) -> None:
        """Have ``torch.compile`` take the state's sizes as constants, as it does those of buffers."""
        for name in self._state_names:
            for size in getattr(self, name).shape:
                operator.index(size)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for name in self._state_names:
            tensor = getattr(self, name)
            with torch.inference_mode(False):  # An inference tensor could never be updated in training.
                moved = fn(tensor)
                if moved.dtype in _HALF_PRECISION:
                    moved = tensor.to(moved.device)
            setattr(self, name, moved)
        return super()._apply(fn, recurse)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in self._state_names:
            destination[prefix + name] = getattr(self, name).detach()

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        *errors: Any,
    ) -> None:
        others = dict(state_dict)
        for name in self._state_names:
            saved = others.pop(prefix + name, None)
            if saved is None:
                missing_keys.append(prefix + name)
                continue
            is_assigned = local_metadata.get("assign_to_params_buffers", False)
            device = saved.device if is_assigned else getattr(self, name).device
            with torch.inference_mode(False):
                setattr(self, name, _at_least_float32(saved.detach().to(device, copy=True)))
        super()._load_from_state_dict(others, prefix, local_metadata, strict, missing_keys, *errors)


def _at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in _HALF_PRECISION else tensor


class StepCounting(nn.Module):
    """A module that knows how many of its calls make an optimiser step.

    It learns that from torch's global hook on ``Optimizer.step``, so the user passes nothing. A count is believed once
    one optimiser has stepped after it twice in a row, and until then each call is a step. So an epoch's short last
    step, a step that a gradient scaler skips, and a probe's own optimiser all change nothing.
    """

    def __init__(self) -> None:
        super().__init__()
        self.calls_per_step = 1
        # Since the last step. A compiled graph can count in a tensor, and reading one on the host waits for no GPU.
        with torch.inference_mode(False):
            self._calls = torch.zeros((), dtype=torch.long, device="cpu")
        _LAST_STEPS[self] = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _LAST_STEPS[self] = None  # A copy follows the optimiser too.

    def _count_call(self) -> None:
        self._calls.add_(1)

    def _end_step(self, calls: int, is_confirmed: bool) -> None:
        """After an optimiser step that followed so many calls. It ``is_confirmed`` if the step before had as many."""
        if is_confirmed:
            self.calls_per_step = calls


# Every live module, with the optimiser and the number of calls of its last step.
_LAST_STEPS: weakref.WeakKeyDictionary[StepCounting, object] = weakref.WeakKeyDictionary()


def _end_steps(optimizer: Optimizer) -> None:
    for module, last_step in list(_LAST_STEPS.items()):
        calls = int(module._calls)
        if calls:
            module._calls.zero_()
            _LAST_STEPS[module] = (weakref.ref(optimizer), calls)
            module._end_step(calls, _LAST_STEPS[module] == last_step)


register_optimizer_step_post_hook(lambda optimizer, *_: outside_graph(_end_steps)(optimizer))


class Layout(NamedTuple):
    """The shapes of declared batches, from which a penalty can make its state.

    Attributes:
        s_counts: The counts of s's labels. Empty if s is continuous.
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
    """For penalties that solve a system in the columns of their variables."""
    cheaper = "Project the representation to fewer columns, or use hsic."
    refuse_above(columns, _MAX_SOLVED_COLUMNS, f"columns in the {name} penalty", cheaper)


# Tables of labels, (rows, columns): which level of z, or which class of s, each part of a model belongs to.


def all_rows(counts: tuple[int, ...], device: torch.device) -> Tensor:
    """Every combination of declared labels, in sorted order. Without labels, the table is empty."""
    if not counts:
        return torch.zeros(0, 0, dtype=torch.long, device=device)
    return torch.tensor(list(itertools.product(*map(range, counts))), device=device)


def with_rows(table: Tensor, rows: Tensor) -> Tensor:
    """The table with those of the rows appended that it lacks. If it lacks none, the same tensor."""
    if len(table) == 0:
        return rows.unique(dim=0)
    is_known = _matches(rows, table).any(-1)
    if is_known.all():
        return table
    return torch.cat([table, rows[~is_known].unique(dim=0)])


def positions(rows: Tensor, table: Tensor) -> Tensor:
    """Where each row of a new table was in the old ``table``: one past its end if it was not there."""
    if len(table) == 0:
        return rows.new_zeros(len(rows))
    if len(table) > len(rows):
        raise changed_shapes_error()
    return pad(_matches(rows, table).int(), (0, 1), value=1).argmax(1)


def reindexed(tensor: Tensor, axis: int, old_positions: Tensor, initial: Tensor | float = 0.0) -> Tensor:
    """Part of a model, reordered along an axis for a new table. A new row of the table starts as ``initial``."""
    shape = list(tensor.shape)
    shape[axis] = 1
    return torch.cat([tensor, tensor.new_zeros(shape) + initial], axis).index_select(axis, old_positions)


def _matches(rows: Tensor, table: Tensor) -> Tensor:
    if rows.shape[1] != table.shape[1]:
        raise changed_shapes_error()
    return (rows[:, None] == table).all(-1)


class RowFinder:
    """A copy of a table on the host, so that finding a row does not wait for a device.

    A table is replaced whenever it changes, and is read only then.
    """

    def __init__(self) -> None:
        self._table: Tensor | None = None
        self._positions: dict[tuple[int, ...], int] = {}

    def find(self, table: Tensor, row: tuple[int, ...]) -> int | None:
        if self._table is not table:
            self._positions = {tuple(each): position for position, each in enumerate(table.tolist())}
            self._table = table
        return self._positions.get(row)
