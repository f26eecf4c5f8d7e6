"""The cell runner of the DIVA pipeline: one method at one weight, trained and scored."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from depbench.core.devices import is_cpu
from depbench.core.randomness import derive_seed
from depbench.downstream.data.domains import Domains, malaria, rotated_digits, rotated_mnist
from depbench.downstream.data.images import Images
from depbench.downstream.diva.evaluation import audit, swaps, unseen_scores
from depbench.downstream.diva.model import Diva, PrintedChi2
from depbench.downstream.diva.networks import LATENT_WIDTH
from depbench.downstream.diva.trainer import CURVES, Budget, Trainer, build
from depbench.downstream.training import Checkpointing, fit
from depbench.estimators import registry
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import NO_PENALTY, Cell, Outcome
from depbench.harness.timing import one_thread, timed

# A penalty cannot act if its gradient norm is below this share of the loss's, in the median epoch.
INERT_BELOW = 1e-3

# The leak varies far less than the accuracy does, and costs as much as a training, so later seeds go without.
_AUDITED_SEEDS = 5

# A dry run times so many steps, after a few that it does not.
_WARM_UP_STEPS = 2
_TIMED_STEPS = 3


@dataclass(frozen=True)
class _Method:
    """What trains.

    Attributes:
        is_classifier: Only the path from an image to its class, and not DIVA.
        penalty: Makes one for z_y and z_d.
        erase: The name of one for z_y and the domain, given the class.
    """

    is_classifier: bool = False
    penalty: Callable[[Domains], Penalty] | None = None
    erase: str | None = None


_METHODS = {
    "classifier": _Method(is_classifier=True),
    NO_PENALTY: _Method(),
    "chi2-eq11": _Method(penalty=lambda data: PrintedChi2(LATENT_WIDTH, len(data.labelled) + len(data.unlabelled))),
    "auto": _Method(erase="auto"),
}


@dataclass(frozen=True)
class _Task:
    """A data set.

    Attributes:
        load: From a seed, the side of an image, and the signature of the user's copy if it needs one.
        side, published_side: Of an image, for the light networks and for the published ones.
    """

    load: Callable[[int, int, str | None], Domains]
    side: int
    published_side: int
    channels: int
    classes: int
    steps_an_epoch: int

    def side_for(self, style: str) -> int:
        return {"paper": self.published_side}.get(style, self.side)


_TASKS = {
    "rotated-mnist": _Task(lambda seed, *_: rotated_mnist(seed), 28, 28, channels=1, classes=10, steps_an_epoch=50),
    "rotated-digits": _Task(lambda seed, *_: rotated_digits(seed), 16, 16, channels=1, classes=10, steps_an_epoch=15),
    "malaria": _Task(malaria, 32, 64, channels=3, classes=2, steps_an_epoch=45),
}


def train_and_score(cell: Cell) -> Outcome:
    seed = derive_seed(cell.task, cell.seed)
    budget = Budget(**cell.params["budget"])
    data = _data(cell.task, budget.style, seed, cell.params.get("copy"))
    trainer = trainer_of(cell.method, cell.params["lambda"], data, budget, seed, cell.device)
    start = None
    if budget.shared_epochs and isinstance(trainer.run.model, Diva):
        start = _shared_start(cell.task, cell.params.get("copy"), budget, seed, cell.device)
    checkpointing = Checkpointing(Path(cell.checkpoint)) if cell.checkpoint else None
    training_seconds = trainer.train(checkpointing, start)
    model = trainer.run.best.eval()

    def score() -> dict[str, float]:
        audited = audit(model, data, budget.probe_steps, seed, cell.device, with_leak=cell.seed < _AUDITED_SEEDS)
        return unseen_scores(model, data, cell.device) | audited

    metrics, scoring_seconds = timed(score, cell.device)
    epochs, chosen_epoch = trainer.run.progress.tolist()
    metrics |= {"epochs": epochs, "chosen_epoch": chosen_epoch, "seconds": training_seconds + scoring_seconds}
    metrics["seconds_per_step"] = training_seconds / ((epochs - budget.shared_epochs) * len(trainer.plan))
    curves = dict(zip(CURVES, trainer.run.curves[:epochs].T.cpu(), strict=True))
    if trainer.run.penalty is not None:
        metrics |= _penalty_strength(curves["gradient_ratio"][budget.shared_epochs :])
    arrays: dict[str, list[Any]] = {name: _rounded(curve) for name, curve in curves.items() if curve.any()}
    if cell.seed == 0 and isinstance(model, Diva) and not metrics.get("inert"):
        arrays["swaps"] = [_as_text(sheet) for sheet in swaps(model, data, cell.device)]
    return Outcome(metrics, data=data.checksum, arrays=arrays)


def trainer_of(method: str, weight: float, data: Domains, budget: Budget, seed: int, device: str) -> Trainer:
    wanted = _method(method)
    penalty = None if wanted.penalty is None else partial(wanted.penalty, data)
    run = build(data, budget, seed, wanted.is_classifier, penalty, weight, wanted.erase)
    return Trainer(run, data, budget, seed, device)


@lru_cache(maxsize=1)
def _shared_start(task: str, copy: str | None, budget: Budget, seed: int, device: str) -> Trainer:
    """A run goes seed by seed, so a worker keeps one seed's. Training it again gives the same weights."""
    trainer = trainer_of(NO_PENALTY, 0.0, _data(task, budget.style, seed, copy), budget, seed, device)
    trainer.train_shared()
    return trainer


def _method(name: str) -> _Method:
    """Any other name is that of a penalty."""
    return _METHODS.get(name, _Method(penalty=lambda _: registry.penalty(name)))


def _data(task: str, style: str, seed: int, copy: str | None) -> Domains:
    return _TASKS[task].load(seed, _TASKS[task].side_for(style), copy)


def _penalty_strength(gradient_ratios: Tensor) -> dict[str, float]:
    """From the penalty's gradient norm over the loss's, in each epoch."""
    median = float(gradient_ratios.median())
    largest = float(gradient_ratios.max())
    return {"gradient_ratio": median, "inert": median < INERT_BELOW, "largest_gradient_ratio": largest}


def _rounded(curve: Tensor) -> list[float]:
    return [float(f"{value:.4g}") for value in curve.tolist()]


def _as_text(sheet: Tensor) -> str:
    """An image (channels, height, width) as a PNG in base64."""
    content = BytesIO()
    Image.fromarray(sheet.permute(1, 2, 0).squeeze(2).numpy()).save(content, "PNG", optimize=True)
    return base64.b64encode(content.getvalue()).decode()


def noise_domains(task: str, style: str, rows: int) -> Domains:
    """Random pixels in a task's shape, for timing it without its data."""
    side = _TASKS[task].side_for(style)
    shape = (_TASKS[task].channels, side, side)
    classes = _TASKS[task].classes
    is_colour = shape[0] > 1
    pixels = torch.randint(256, (rows, *shape), generator=torch.Generator().manual_seed(0))
    images = Images(pixels.byte(), torch.arange(rows) % classes, torch.arange(rows) % 4)
    return Domains(images, images, None, images, (images,) * 3, "abcde", [1 / classes] * classes, "", is_colour)


def seconds_needed(cell: Cell) -> float:
    """The time of a run that never stops early, from a few steps on noise."""
    budget = Budget(**cell.params["budget"])
    method = _method(cell.method)
    is_penalised = method.penalty is not None or method.erase is not None
    epochs = budget.epochs - budget.shared_epochs if is_penalised else budget.epochs
    # Beside the published networks, no penalty's time counts, and each step is slow to try.
    timed_method = NO_PENALTY if is_penalised and budget.is_published else cell.method
    return epochs * _TASKS[cell.task].steps_an_epoch * _step_seconds(cell.task, timed_method, budget, cell.device)


@cache
def _step_seconds(task: str, method: str, budget: Budget, device: str) -> float:
    batch = budget.batch
    if budget.is_published and is_cpu(device):
        batch //= 10  # There time goes by the image, so a tenth of a batch will do.
    small = Budget(budget.style, 1, 1, 1, budget.alpha_d, budget.alpha_y, batch=batch)
    trainer = trainer_of(method, 1.0, noise_domains(task, budget.style, 4 * batch), small, 0, device)
    with one_thread():
        fit(trainer.run, [], trainer.step, _WARM_UP_STEPS, 0, device)
        seconds = fit(trainer.run, [], trainer.step, _TIMED_STEPS, 0, device)
    return seconds / _TIMED_STEPS * budget.batch / batch
