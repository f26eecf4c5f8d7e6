"""The cell runner of ``erasure``: train at every weight, choose one on validation rows, and test it on fresh ones."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from depbench.core.randomness import derive_seed
from depbench.downstream.training import seeded
from depbench.harness.cells import NO_PENALTY, Cell, Outcome
from depbench.harness.timing import timed
from depbench.suites.erasure.methods import (
    CLOSED_FORMS,
    SETTINGS,
    Loss,
    NoLoss,
    PenaltyLoss,
    Views,
    fitted_closed_form,
    train,
)
from depbench.suites.erasure.problems import (
    FULL,
    QUICK,
    REAL_TASKS,
    Classification,
    Costs,
    Problem,
    RealEmbeddings,
    advantages,
    drawn_problem,
    real_problem,
)
from depbench.tasks.erasure import Rows, erasure_task

Eraser = Callable[[Rows], Views]

_DIGITS = 4  # Of the numbers that only a figure needs.


class Trial(NamedTuple):
    """One model of the stack, on the validation rows."""

    model: int
    costs: Costs
    price: float
    advantage: float


def erase(cell: Cell) -> Outcome:
    seed = derive_seed(cell.task, cell.params["setting"], cell.seed)
    problem = _problem(cell, seed)
    weights = cell.params["weights"]
    with seeded(seed, cell.device):
        eraser, seconds = timed(lambda: _fitted(cell, problem), cell.device)
        with torch.no_grad():
            trials = _trials(eraser, problem, seed)
            if not trials:
                raise FloatingPointError("Training diverged at every weight.")
            model = chosen(trials, cell.params["allowance"]).model
            metrics, probe = _tested(eraser, problem, model, seed)

    tried = [weights[trial.model] for trial in trials]
    notes = [f"Training diverged at the weight {weight:g}." for weight in weights if weight not in tried]
    return Outcome(
        metrics | {"weight": weights[model], "seconds": seconds / len(weights)},
        notes,
        data=problem.checksum if isinstance(problem, RealEmbeddings) else None,
        labels={"probe": probe},
        arrays={"weight": tried, **_curves(trials, problem)},
    )


def chosen(trials: Sequence[Trial], allowance: float) -> Trial:
    """The least advantage among the trials whose price is within the allowance. If none is, the cheapest."""
    affordable = [trial for trial in trials if trial.price <= allowance]
    if not affordable:
        return min(trials, key=lambda trial: trial.price)
    return min(affordable, key=lambda trial: trial.advantage)


def _problem(cell: Cell, seed: int) -> Problem:
    if cell.task in REAL_TASKS:
        return real_problem(cell.task, cell.seed)
    return drawn_problem(erasure_task(cell.task), cell.params["train_rows"], cell.params["probe_rows"], seed)


def _fitted(cell: Cell, problem: Problem) -> Eraser:
    if cell.method in CLOSED_FORMS:
        return fitted_closed_form(cell.method, problem.train, problem.levels)
    weights = cell.params["weights"]
    stack = len(weights)
    setting = SETTINGS[cell.params["setting"]](stack, problem.train.x.shape[1], problem.levels).to(cell.device)
    loss: Loss = NoLoss()
    if cell.method != NO_PENALTY:
        loss = PenaltyLoss(cell.method, cell.params["options"], stack, problem.levels, cell.device)
    train(setting, loss, weights, problem.train.to(cell.device), cell.params["steps"])

    def on_cpu(rows: Rows) -> Views:
        return Views(*[view.cpu() for view in setting(rows.to(cell.device))])

    return on_cpu


def _trials(eraser: Eraser, problem: Problem, seed: int) -> list[Trial]:
    """Of the models that did not diverge, by the quick probes."""
    natural, balanced = problem.validation
    trials = []
    for model, (output, embedding) in enumerate(zip(eraser(natural).output, eraser(balanced).embedding, strict=True)):
        if output.isfinite().all() and embedding.isfinite().all():
            costs = problem.costs(output, natural)
            advantage = max(advantages(embedding, balanced, QUICK, seed).values())
            trials.append(Trial(model, costs, problem.price(costs), advantage))
    return trials


def _tested(eraser: Eraser, problem: Problem, model: int, seed: int) -> tuple[dict[str, float], str]:
    """One model's metrics by all the probes, and the name of the strongest."""
    natural, balanced = problem.test
    embedding, output = (view[model] for view in eraser(balanced))
    on_embedding = advantages(embedding, balanced, FULL, seed)
    on_output = on_embedding if torch.equal(embedding, output) else advantages(output, balanced, FULL, seed)
    strongest = {probe: max(on_embedding[probe], on_output[probe]) for probe in FULL}
    probe = max(strongest, key=strongest.__getitem__)
    metrics = {
        **problem.costs(eraser(natural).output[model], natural),
        "advantage": strongest[probe],
        "code_advantage": max(on_embedding.values()),
        "output_advantage": max(on_output.values()),
        "linear_advantage": strongest["linear"],
    }
    return metrics, probe


def _curves(trials: Sequence[Trial], problem: Problem) -> dict[str, list[float]]:
    curves = {"advantage": [trial.advantage for trial in trials]}
    for name in trials[0].costs:
        curves[name] = [trial.costs[name] for trial in trials]
    if isinstance(problem, Classification):
        gaps, errors = problem.task.frontier
        curves |= {"frontier_gap": gaps.tolist(), "frontier_error": errors.tolist()}
    return {name: _rounded(values) for name, values in curves.items()}


def _rounded(values: Sequence[float]) -> list[float]:
    return [round(value, _DIGITS) for value in values]
