"""The runners of the networks. A cell is one network: one penalty and weight on one split."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from depbench.downstream.fairness.pipeline import evaluate
from depbench.downstream.fairness.recipes import RECIPES, Schedule
from depbench.downstream.fairness.training import Fold, Stack
from depbench.downstream.training import Checkpointing, DivergedError
from depbench.estimators import registry
from depbench.harness import stacks
from depbench.harness.cells import NO_PENALTY, Cell, Outcome
from depbench.suites.fairness.folds import outcome, seed_of, split_of


def network(cell: Cell) -> Outcome:
    (result,) = _train([cell], cell.checkpoint)
    if isinstance(result, DivergedError):
        raise result
    return result


def networks(stack: stacks.Stack) -> list[Outcome | DivergedError]:
    return _train(stack.members, stack.checkpoint)


def _train(cells: Sequence[Cell], checkpoint: str | None) -> list[Outcome | DivergedError]:
    """The cells differ only in their split, their weight, and whether they are audited."""
    by_seed = {cell.seed: cell for cell in cells}
    weights = sorted({cell.params["lambda"] for cell in cells})
    stack = _stack(list(by_seed.values()), weights)
    seconds = stack.run(None if checkpoint is None else Checkpointing(Path(checkpoint)))
    times = {"seconds": seconds / stack.size, "seconds_per_step": stack.seconds_per_step}
    counts = {} if stack.penalties is None else stack.penalties.mean_counts()
    troubles = {name: count for name, count in counts.items() if count}

    found = {}
    for fold, seed in enumerate(by_seed):
        audited = [cell.params["lambda"] for cell in cells if cell.seed == seed and cell.params.get("audit")]
        by_weight = evaluate(stack, fold, [weights.index(weight) for weight in audited])
        found[seed] = dict(zip(weights, by_weight, strict=True))
    results: list[Outcome | DivergedError] = []
    for cell in cells:
        metrics = found[cell.seed][cell.params["lambda"]]
        results.append(metrics if isinstance(metrics, DivergedError) else outcome(cell, metrics | troubles, times))
    return results


def _stack(cells: Sequence[Cell], weights: Sequence[float]) -> Stack:
    """For these cells' splits."""
    first = cells[0]
    params = first.params
    recipe = RECIPES[params["recipe"]]
    folds = [Fold(split_of(cell, recipe.has_bins), seed_of(cell)) for cell in cells]
    make_penalty = None
    if first.method != NO_PENALTY:
        make_penalty = partial(registry.penalty, first.method, **params["options"])
    schedule = Schedule(params["criterion"], params["batch"], params["rounds"], recipe, params.get("balanced", False))
    return Stack(folds, make_penalty, weights, schedule, params.get("threshold"), first.device)
