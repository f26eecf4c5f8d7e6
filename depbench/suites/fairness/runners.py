"""The cell runner of the fairness pipeline: one method on one fold."""

from functools import lru_cache

from depbench.core.randomness import derive_seed
from depbench.downstream.data.tabular import load
from depbench.downstream.fairness.baselines import fairlearn_reduction, naive_svm
from depbench.downstream.fairness.pipeline import evaluate_baseline, evaluate_network
from depbench.downstream.fairness.splits import Split, make_split
from depbench.downstream.fairness.training import Schedule
from depbench.estimators import registry
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import timed


@lru_cache(maxsize=64)
def _split(name: str, number: int, validation_share: float) -> Split:
    return make_split(load(name), name, number, validation_share)


def fold(cell: Cell) -> Outcome:
    params, seed = cell.params, derive_seed(cell.task, cell.seed)
    split, criterion = _split(cell.task, cell.seed, params["validation"]), params["criterion"]

    def work() -> dict[str, float]:
        if cell.method == "svm":
            return evaluate_baseline(split, naive_svm(split, seed=seed, **params["options"]), criterion, seed)
        if cell.method == "fairlearn":
            predict = fairlearn_reduction(split, criterion, seed=seed, **params["options"])
            return evaluate_baseline(split, predict, criterion, seed)
        penalty = None if cell.method == "none" else registry.penalty(cell.method, **params["options"]).to(cell.device)
        schedule = Schedule(criterion, params["lambda"], params["batch"], params["rounds"])
        return evaluate_network(split, penalty, schedule, params["threshold"], seed, cell.device)

    metrics, seconds = timed(work, cell.device)
    return Outcome(metrics | {"seconds": seconds}, data=load(cell.task).checksum)
