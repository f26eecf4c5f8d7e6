"""The cell runner of the fairness pipeline: one method on one fold."""

from functools import lru_cache

from depbench.core.randomness import derive_seed
from depbench.downstream.data.tabular import load
from depbench.downstream.fairness.baselines import fairlearn_reduction, naive_svm
from depbench.downstream.fairness.pipeline import evaluate_baseline, evaluate_network
from depbench.downstream.fairness.splits import Split, make_split
from depbench.downstream.fairness.training import Schedule
from depbench.estimators import registry
from depbench.harness.cells import NO_PENALTY, Cell, Outcome
from depbench.harness.timing import timed


def fold(cell: Cell) -> Outcome:
    split = _split(cell.task, cell.seed, cell.params["validation"])
    seed = derive_seed(cell.task, cell.seed)
    evaluate = _BASELINES.get(cell.method, _network)
    metrics, seconds = timed(lambda: evaluate(cell, split, seed), cell.device)
    return Outcome(metrics | {"seconds": seconds}, data=load(cell.task).checksum)


@lru_cache(maxsize=64)
def _split(name: str, number: int, validation_share: float) -> Split:
    return make_split(load(name), name, number, validation_share)


def _network(cell: Cell, split: Split, seed: int) -> dict[str, float]:
    params = cell.params
    penalty = None
    if cell.method != NO_PENALTY:
        penalty = registry.penalty(cell.method, **params["options"]).to(cell.device)
    schedule = Schedule(params["criterion"], params["lambda"], params["batch"], params["rounds"])
    return evaluate_network(split, penalty, schedule, params["threshold"], seed, cell.device)


def _svm(cell: Cell, split: Split, seed: int) -> dict[str, float]:
    predict = naive_svm(split, seed=seed, **cell.params["options"])
    return evaluate_baseline(split, predict, cell.params["criterion"], seed)


def _reduction(cell: Cell, split: Split, seed: int) -> dict[str, float]:
    criterion = cell.params["criterion"]
    predict = fairlearn_reduction(split, criterion, seed=seed, **cell.params["options"])
    return evaluate_baseline(split, predict, criterion, seed)


_BASELINES = {"svm": _svm, "fairlearn": _reduction}
