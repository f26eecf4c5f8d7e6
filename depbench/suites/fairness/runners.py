"""The cell runners of ``fairness``.

A network's cell is one penalty and weight on one split. A baseline's cell is one method and bound on one split, and
always runs on the CPU. Each kind has a second runner for a stack of cells.
"""

import json
import time
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

from depbench.core.options import load
from depbench.core.randomness import derive_seed
from depbench.downstream.data import tabular
from depbench.downstream.fairness import baselines
from depbench.downstream.fairness.baselines import Predictions, Trees, check_labels
from depbench.downstream.fairness.metrics import metrics_on, validation_metrics
from depbench.downstream.fairness.pipeline import evaluate
from depbench.downstream.fairness.recipes import CRITERIA, RECIPES, Schedule
from depbench.downstream.fairness.splits import Split, make_split, with_bins
from depbench.downstream.fairness.training import Fold, Stack
from depbench.downstream.training import Checkpointing, DivergedError
from depbench.estimators import registry
from depbench.harness import stacks
from depbench.harness.cells import NO_PENALTY, Cell, Outcome

# A cell's data and record

# Loaded by name, so that a change to the readers of files makes only the records of a user's table stale.
TABLE_LOADER = "depbench.downstream.data.own_table:load_table"

_PLACES = 4  # Finer than any test set here can resolve. Further digits would be most of a result folder's size.
_TIME_DIGITS = 3
_KEPT_SPLITS = 200  # The most that one data set has.


def seed_of(cell: Cell) -> int:
    """The same for every method and setting on a split."""
    return derive_seed(cell.task, cell.seed)


def data_of(cell: Cell) -> tabular.Dataset:
    return _data(cell.task, _table_of(cell))


def split_of(cell: Cell, has_bins: bool) -> Split:
    return _split(cell.task, _table_of(cell), cell.seed, cell.params["validation"], has_bins)


def _table_of(cell: Cell) -> str:
    """The arguments of ``load_table`` as JSON, which a cache can take for a key."""
    if "table" not in cell.params:
        return json.dumps(None)
    options = {name: value for name, value in cell.params["table"].items() if name != "name"}
    return json.dumps(options | {"path": cell.files["table"]})


@lru_cache(maxsize=1)
def _data(task: str, table: str) -> tabular.Dataset:
    source = json.loads(table)
    return tabular.load(task) if source is None else load(TABLE_LOADER)(**source)


@lru_cache(maxsize=_KEPT_SPLITS)
def _split(task: str, table: str, number: int, validation_share: float, has_bins: bool) -> Split:
    if has_bins:
        return with_bins(_split(task, table, number, validation_share, False))
    return make_split(_data(task, table), task, number, validation_share)


def outcome(cell: Cell, metrics: dict[str, float], times: dict[str, float]) -> Outcome:
    rounded = {name: round(float(value), _PLACES) for name, value in metrics.items()}
    rounded |= {name: float(f"{value:.{_TIME_DIGITS}g}") for name, value in times.items()}
    data = data_of(cell)
    return Outcome(rounded, notes=data.notes if cell.seed == 0 else (), data=data.checksum)


# Networks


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


# Baselines


def baseline(cell: Cell) -> Outcome:
    return _fit_baselines([cell])[0]


def on_one_split(stack: stacks.Stack) -> list[Outcome]:
    return _fit_baselines(stack.members)


def _fit_baselines(cells: Sequence[Cell]) -> list[Outcome]:
    """The cells share a split, and so its trees. Each is charged an equal share of the time."""
    first = cells[0]
    trees = Trees(split_of(first, has_bins=False), seed_of(first), first.params.get("balanced", False))
    split = trees.split
    start = time.process_time()
    predictions = [_BASELINES[cell.method](cell, trees) for cell in cells]
    times = {"seconds": (time.process_time() - start) / len(cells)}
    outcomes = []
    for cell, (validation, test) in zip(cells, predictions, strict=True):
        metrics = metrics_on(test, split.test) | validation_metrics(validation, split.validation)
        outcomes.append(outcome(cell, metrics, times))
    return outcomes


def _svm(cell: Cell, trees: Trees) -> Predictions:
    return baselines.naive_svm(trees.split, seed=seed_of(cell), **cell.params["options"])


def _reduction(cell: Cell, trees: Trees) -> Predictions:
    """Its linear model gets the same columns as the networks."""
    check_labels(trees.split, "fairlearn's reduction")
    split = split_of(cell, RECIPES[cell.params["recipe"]].has_bins)
    criterion = CRITERIA[cell.params["criterion"]]
    return baselines.fairlearn_reduction(
        split, criterion, cell.params["options"]["bound"], seed_of(cell), trees.is_balanced
    )


def _thresholds(cell: Cell, trees: Trees) -> Predictions:
    check_labels(trees.split, "fairlearn's threshold optimiser")
    return baselines.fairlearn_thresholds(trees, CRITERIA[cell.params["criterion"]], seed_of(cell))


def _trees(cell: Cell, trees: Trees) -> Predictions:
    check_labels(trees.split, "The baseline trees")
    return trees.decisions(CRITERIA[cell.params["criterion"]], **cell.params["options"])


_BASELINES = {"svm": _svm, "fairlearn": _reduction, "fairlearn-thresholds": _thresholds, "trees": _trees}
