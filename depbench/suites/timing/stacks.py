"""Timing the fairness pipeline's networks alone and in stacks, on made-up data."""

from functools import partial

from depbench.downstream.data.tabular import load
from depbench.downstream.fairness.recipes import Schedule
from depbench.downstream.fairness.splits import Part, Split, make_split
from depbench.downstream.fairness.training import Fold, Stack
from depbench.estimators import registry
from depbench.harness.cells import NO_PENALTY, Cell, Outcome
from depbench.suites.timing.gauges import memory_of

_BATCH = 100
_ROWS = 500  # So few that the epochs without a penalty, which are not timed, are soon over.
_MOST_WEIGHTS = 10  # A stack has this many networks for each fold, as a sweep of the penalty's weight has.
_ROUNDS = 2


def time_stack(cell: Cell) -> Outcome:
    """``seconds`` is one network's share of a step under equalised odds, with the updates of the penalty's model."""
    warm_up = _stack(cell, rounds=1)
    memory = memory_of(warm_up.run, cell.device)
    stack = _stack(cell, _ROUNDS)
    stack.run()
    return Outcome({"seconds": stack.seconds_per_step, "batch": _BATCH, **memory})


def _stack(cell: Cell, rounds: int) -> Stack:
    rows = make_split(load("generated"), "generated", 0, 0.2).train
    part = Part(rows.features[:_ROWS], rows.target[:_ROWS], rows.sensitive[:_ROWS], rows.rows[:_ROWS])
    networks = cell.params["size"]
    weights = [1.0] * min(networks, _MOST_WEIGHTS)
    folds = [Fold(Split(part, part, part), seed) for seed in range(networks // len(weights))]
    make_penalty = None if cell.method == NO_PENALTY else partial(registry.penalty, cell.method)
    return Stack(folds, make_penalty, weights, Schedule("odds", _BATCH, rounds), device=cell.device)
