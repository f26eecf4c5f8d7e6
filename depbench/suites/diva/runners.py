"""The cell runner of the DIVA pipeline: one arm, trained and scored."""

import base64
from collections.abc import Callable
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from depbench.core.randomness import derive_seed
from depbench.downstream.data.domains import Domains, malaria, rotated_digits, rotated_mnist
from depbench.downstream.data.images import Images
from depbench.downstream.diva.evaluation import audit, swaps, unseen_scores
from depbench.downstream.diva.model import Diva
from depbench.downstream.diva.networks import CODE
from depbench.downstream.diva.penalties import PrintedChi2
from depbench.downstream.diva.trainer import CURVES, Budget, Trainer, build
from depbench.downstream.training import Checkpointing, fit
from depbench.estimators import registry
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import one_thread, timed

PRINTED = "chi2-eq11"
INERT_BELOW = 1e-3  # The penalty's gradient norm against the loss's, in the median epoch.
_LIGHT_SIDE = 32


def _data(task: str, style: str, seed: int) -> Domains:
    if task == "malaria":
        return malaria(seed) if style == "paper" else malaria(seed, _LIGHT_SIDE)
    return (rotated_mnist if task == "rotated-mnist" else rotated_digits)(seed)


def trainer_of(method: str, weight: float, data: Domains, budget: Budget, seed: int, device: str) -> Trainer:
    def penalty() -> Penalty:
        rows = len(data.labelled) + len(data.unlabelled)
        return PrintedChi2(CODE, rows) if method == PRINTED else registry.penalty(method)

    make: Callable[[], Penalty] | None = None if method in ("classifier", "none") else penalty
    return Trainer(build(data, budget, seed, method == "classifier", make, weight), data, budget, seed, device)


def train_and_score(cell: Cell) -> Outcome:
    seed, budget = derive_seed(cell.task, cell.seed), Budget(**cell.params["budget"])
    data = _data(cell.task, budget.style, seed)
    trainer = trainer_of(cell.method, cell.params["lambda"], data, budget, seed, cell.device)
    training = trainer.train(Checkpointing(Path(cell.checkpoint)) if cell.checkpoint else None)
    run, model = trainer.run, trainer.run.best.eval()
    metrics, scoring = timed(
        lambda: unseen_scores(model, data, cell.device) | audit(model, data, budget.probe_steps, seed, cell.device),
        cell.device,
    )
    epochs, chosen = run.progress.tolist()
    curves = dict(zip(CURVES, run.curves[:epochs].T.cpu(), strict=True))
    metrics |= {"epochs": epochs, "chosen_epoch": chosen, "seconds": training + scoring}
    metrics["seconds_per_step"] = training / (epochs * len(trainer.plan))
    if run.penalty is not None:
        ratio = float(curves["gradient_ratio"].median())
        metrics |= {"gradient_ratio": ratio, "inert": ratio < INERT_BELOW}
        metrics["largest_gradient_ratio"] = float(curves["gradient_ratio"].max())
    arrays: dict[str, list[Any]] = {
        name: [float(f"{value:.4g}") for value in curve.tolist()] for name, curve in curves.items() if curve.any()
    }
    if cell.seed == 0 and isinstance(model, Diva) and not metrics.get("inert"):
        arrays["swaps"] = [_as_text(sheet) for sheet in swaps(model, data, cell.device)]
    return Outcome(metrics, data=data.checksum, arrays=arrays)


def _as_text(sheet: Tensor) -> str:
    """A PNG in base64."""
    Image.fromarray(sheet.permute(1, 2, 0).squeeze(2).numpy()).save(content := BytesIO(), "PNG", optimize=True)
    return base64.b64encode(content.getvalue()).decode()


def noise_domains(task: str, style: str, rows: int) -> Domains:
    """Random pixels in a task's shape, for timing it without its data."""
    side = {"rotated-mnist": 28, "rotated-digits": 16}.get(task, 64 if style == "paper" else _LIGHT_SIDE)
    channels, classes = (3, 2) if task == "malaria" else (1, 10)
    pixels = torch.randint(256, (rows, channels, side, side), generator=torch.Generator().manual_seed(0))
    images = Images(pixels.byte(), torch.arange(rows) % classes, torch.arange(rows) % 4)
    return Domains(images, images, None, images, (images,) * 3, "abcde", [1 / classes] * classes, "", channels == 3)


def seconds_needed(cell: Cell) -> float:
    """The time of a run that never stops early, from a few steps on noise."""
    budget = Budget(**cell.params["budget"])
    steps = {"rotated-mnist": 50, "malaria": 45, "rotated-digits": 15}[cell.task]
    # Beside the published networks, no penalty's time counts, and each step is slow to try.
    arm = "none" if budget.style == "paper" and cell.method != "classifier" else cell.method
    return budget.epochs * steps * _step_seconds(cell.task, arm, budget, cell.device)


@cache
def _step_seconds(task: str, method: str, budget: Budget, device: str) -> float:
    is_slow = (
        budget.style == "paper" and device == "cpu"
    )  # Then time goes by the image, and a tenth of a batch will do.
    batch = budget.batch // 10 if is_slow else budget.batch
    small = Budget(budget.style, 1, 1, 1, budget.alpha_d, budget.alpha_y, batch=batch)
    trainer = trainer_of(method, 1.0, noise_domains(task, budget.style, 4 * batch), small, 0, device)
    with one_thread():
        fit(trainer.run, [], trainer.step, 2, 0, device)
        return fit(trainer.run, [], trainer.step, 3, 0, device) / 3 * budget.batch / batch
