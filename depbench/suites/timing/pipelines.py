"""Timing a training step of each pipeline, and the fairness networks in stacks, on generated data of the real shape."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from depbench.core.devices import is_cpu
from depbench.downstream.data.digits import ANGLES
from depbench.downstream.data.images import Benchmark
from depbench.downstream.data.tabular import load
from depbench.downstream.diva.trainer import Budget as DivaBudget
from depbench.downstream.dsf import trainer as dsf
from depbench.downstream.fairness.recipes import PREDICTOR_STEPS, Schedule
from depbench.downstream.fairness.splits import Part, Split, make_split
from depbench.downstream.fairness.training import Fold, Stack
from depbench.downstream.training import fit
from depbench.estimators import registry
from depbench.harness.cells import NO_PENALTY, Cell, Outcome
from depbench.harness.timing import busy_seconds, host_waits
from depbench.suites.diva.runners import noise_domains, trainer_of
from depbench.suites.timing.meters import memory_of, with_device_share

DSF_PENALTIES = {"dsf-h": "hsic", "dsf-chi2": "chi2-mc"}

_STEPS = 40
_SLOW_STEPS = 2  # On a core, each step of the published networks takes seconds.
_WARM_UP_STEPS = 5
_FAIRNESS_BATCH = 1000
_DSF_BATCH = {"light": 256, "paper": 100}
_DSF_ROWS = 12_000
_DIVA_BATCHES = 25  # Of each kind, so that the timed steps end before the epoch and its scoring do.

_STACK_BATCH = 100
_STACK_ROWS = 500  # So few that the epochs without a penalty, which are not timed, are soon over.
_NETWORKS_PER_FOLD = 10  # As in a sweep of the penalty's weight.


class Training(NamedTuple):
    """``run`` takes a number of steps, and returns the seconds that they took."""

    run: Callable[[int], float]
    batch: int


def _fairness(cell: Cell) -> Training:
    split = make_split(load("generated"), "generated", 0, 0.2)

    def run(steps: int) -> float:
        make_penalty = None if cell.method == NO_PENALTY else partial(registry.penalty, cell.method)
        schedule = Schedule("odds", _FAIRNESS_BATCH, rounds=max(1, steps // PREDICTOR_STEPS))
        stack = Stack([Fold(split, 0)], make_penalty, [1.0], schedule, device=cell.device)
        stack.run()
        return steps * stack.seconds_per_step

    return Training(run, _FAIRNESS_BATCH)


def _dsf(cell: Cell) -> Training:
    style = cell.params["style"]
    images = noise_domains("rotated-mnist", style, _DSF_ROWS).labelled
    data = Benchmark(images, images, images, 10, [str(angle) for angle in ANGLES], "", angles=ANGLES)
    settings: dict[str, object] = {}
    if cell.method != NO_PENALTY:
        settings["weight"] = 0.1
    if cell.method in DSF_PENALTIES:
        settings |= {"gamma": 0.1, "penalty": registry.penalty(DSF_PENALTIES[cell.method])}
    budget = partial(dsf.Budget, style, batch=_DSF_BATCH[style], rate=1e-4, weight_decay=0.0)
    model = dsf.build(cell.method, settings, data, budget(steps=1), 0)
    return Training(lambda steps: dsf.train(model, data, budget(steps=steps), 0, cell.device), _DSF_BATCH[style])


def _diva(cell: Cell) -> Training:
    budget = DivaBudget(cell.params["style"], epochs=1, warm_up=1, patience=1, alpha_d=2000.0, alpha_y=4200.0)
    data = noise_domains(cell.task, budget.style, _DIVA_BATCHES * budget.batch)
    trainer = trainer_of(cell.method, 1.0, data, budget, 0, cell.device)
    return Training(lambda steps: fit(trainer.run, [], trainer.step, steps, 0, cell.device), budget.batch)


_PIPELINES = {"fairness": _fairness, "dsf": _dsf, "rotated-mnist": _diva, "malaria": _diva}


def time_step(cell: Cell) -> Outcome:
    training = _PIPELINES[cell.task](cell)
    is_smoke = cell.params.get("seconds_each") == 0
    is_slow = cell.params["style"] == "paper" and is_cpu(cell.device)
    warm_up, steps = (1, _SLOW_STEPS) if is_smoke or is_slow else (_WARM_UP_STEPS, _STEPS)
    memory = memory_of(partial(training.run, warm_up), cell.device)
    metrics = {"seconds": training.run(steps) / steps, "batch": training.batch, **memory}
    if is_cpu(cell.device):
        return Outcome(metrics)
    metrics["host_waits"] = _per_step(host_waits, training)
    return with_device_share(Outcome(metrics), cell, profile_step)


def profile_step(cell: Cell) -> Outcome:
    training = _PIPELINES[cell.task](cell)
    training.run(_WARM_UP_STEPS)
    return Outcome({"device_seconds": _per_step(partial(busy_seconds, device=cell.device), training)})


def _per_step(meter: Callable[[Callable[[], object]], float], training: Training) -> float:
    """What each further step adds to the meter: the difference of two runs leaves out their setting up."""
    fewer = _STEPS // 2
    return (meter(partial(training.run, _STEPS)) - meter(partial(training.run, fewer))) / (_STEPS - fewer)


def time_stack(cell: Cell) -> Outcome:
    """``seconds`` is one network's share of a step under equalised odds, with the updates of the penalty's model."""
    warm_up = _stack(cell, rounds=1)
    memory = memory_of(warm_up.run, cell.device)
    stack = _stack(cell, rounds=2)
    stack.run()
    return Outcome({"seconds": stack.seconds_per_step, "batch": _STACK_BATCH, **memory})


def _stack(cell: Cell, rounds: int) -> Stack:
    rows = make_split(load("generated"), "generated", 0, 0.2).train
    first = slice(_STACK_ROWS)
    part = Part(rows.features[first], rows.target[first], rows.sensitive[first], rows.rows[first])
    networks = cell.params["size"]
    weights = [1.0] * min(networks, _NETWORKS_PER_FOLD)
    folds = [Fold(Split(part, part, part), seed) for seed in range(networks // len(weights))]
    make_penalty = None if cell.method == NO_PENALTY else partial(registry.penalty, cell.method)
    return Stack(folds, make_penalty, weights, Schedule("odds", _STACK_BATCH, rounds), device=cell.device)
