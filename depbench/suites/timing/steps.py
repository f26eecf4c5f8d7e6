"""Timing a training step of each pipeline, on made-up data of the real shape."""

from collections.abc import Callable

from depbench.downstream.data.digits import ANGLES
from depbench.downstream.data.images import Benchmark
from depbench.downstream.data.tabular import load
from depbench.downstream.diva.trainer import Budget as DivaBudget
from depbench.downstream.dsf import trainer as dsf
from depbench.downstream.fairness import training as fairness
from depbench.downstream.fairness.splits import make_split
from depbench.downstream.training import fit
from depbench.estimators import registry
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import extra_megabytes, host_waits
from depbench.suites.diva.runners import noise_domains, trainer_of

DSF_PENALTIES = {"dsf-h": "hsic", "dsf-chi2": "chi2-mc"}
Train = Callable[[int], float]  # From a number of steps to the seconds that they took.


def _fairness(method: str, _style: str, device: str) -> tuple[Train, int]:
    split = make_split(load("generated"), "generated", 0, 0.2)

    def train(steps: int) -> float:
        penalty = None if method == "none" else registry.penalty(method).to(device)
        schedule = fairness.Schedule("odds", 1.0, 1000, max(1, steps // fairness.PREDICTOR_STEPS))
        return steps * fairness.train(split, penalty, schedule, 0, device).seconds_per_step

    return train, 1000


def _dsf(method: str, style: str, device: str) -> tuple[Train, int]:
    batch, images = 100 if style == "paper" else 256, noise_domains("rotated-mnist", style, 12_000).labelled
    data = Benchmark(images, images, images, 10, [str(angle) for angle in ANGLES], "", angles=ANGLES)
    settings: dict[str, object] = {} if method == "none" else {"weight": 0.1}
    if name := DSF_PENALTIES.get(method):
        settings |= {"gamma": 0.1, "penalty": registry.penalty(name)}
    model = dsf.build(method, settings, data, dsf.Budget(style, 1, batch, 1e-4, 0.0), 0)
    return lambda steps: dsf.train(model, data, dsf.Budget(style, steps, batch, 1e-4, 0.0), 0, device), batch


def _diva(task: str, method: str, style: str, device: str) -> tuple[Train, int]:
    budget = DivaBudget(style, 1, 1, 1, 2000.0, 4200.0)
    trainer = trainer_of(method, 1.0, noise_domains(task, style, 25 * budget.batch), budget, 0, device)
    return lambda steps: fit(trainer.run, [], trainer.step, steps, 0, device), budget.batch


def time_step(cell: Cell) -> Outcome:
    """``host_waits`` counts those that each further step adds."""
    style, device = cell.params["style"], cell.device
    if cell.task in ("fairness", "dsf"):
        train, batch = (_fairness if cell.task == "fairness" else _dsf)(cell.method, style, device)
    else:
        train, batch = _diva(cell.task, cell.method, style, device)
    steps = 2 if cell.params.get("seconds_each") == 0 or (style == "paper" and device == "cpu") else 40
    memory = extra_megabytes(lambda: train(max(1, steps // 8)), device)
    metrics = {"seconds": train(steps) / steps, "batch": batch} | ({} if memory is None else {"extra_mb": memory})
    if device != "cpu":
        metrics["host_waits"] = (host_waits(lambda: train(40)) - host_waits(lambda: train(20))) / 20
    return Outcome(metrics)
