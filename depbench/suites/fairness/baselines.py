"""The runner of the baselines. A cell is one method and bound on one split, and always runs on the CPU."""

import time
from collections.abc import Sequence

from depbench.downstream.fairness import baselines
from depbench.downstream.fairness.baselines import Predictions, check_labels
from depbench.downstream.fairness.criteria import CRITERIA
from depbench.downstream.fairness.metrics import metrics_on, validation_metrics
from depbench.downstream.fairness.recipes import RECIPES
from depbench.downstream.fairness.trees import Trees
from depbench.harness.cells import Cell, Outcome
from depbench.harness.stacks import Stack
from depbench.suites.fairness.folds import outcome, seed_of, split_of


def baseline(cell: Cell) -> Outcome:
    return _fit([cell])[0]


def on_one_split(stack: Stack) -> list[Outcome]:
    return _fit(stack.members)


def _fit(cells: Sequence[Cell]) -> list[Outcome]:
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
