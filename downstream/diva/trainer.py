"""Training DIVA or the plain classifier: the schedule, the penalty, and the choice of a checkpoint."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from depbench.downstream.data.domains import Domains
from depbench.downstream.data.images import Images, as_input
from depbench.downstream.diva.model import Classifier, Diva, Terms
from depbench.downstream.diva.networks import CODE, networks
from depbench.downstream.training import Checkpointing, fit, seeded
from depbench.estimators.penalty import Penalty

# What is noted for each epoch. The first three are means over its steps, and the loss terms are per image.
CURVES = ("reconstruction", "divergence", "penalty", "gradient_ratio", "accuracy", "class_loss")


@dataclass(frozen=True)
class Budget:
    """What every arm gets on one data set.

    Attributes:
        style: ``"paper"`` or ``"light"`` networks.
        warm_up: β is min(1, epoch / warm_up), counting epochs from 1.
        patience: Training ends after this many epochs without a better checkpoint.
        decay: The share of the steps, at the end, over which the rate falls to 0.
    """

    style: str
    epochs: int
    warm_up: int
    patience: int
    alpha_d: float
    alpha_y: float
    rate: float = 1e-3
    decay: float = 0.0
    batch: int = 100
    probe_steps: int = 1000


class Run(nn.Module):
    """All that training changes, so that one ``state_dict`` resumes it.

    Attributes:
        best: The model at the chosen epoch.
        curves: (epochs, CURVES), filled up to ``progress[0]``. ``progress[1]`` is the chosen epoch, from 1.
        latest: (unlabelled or labelled, z_y or z_d, rows, CODE): the codes of the last batch of each kind.
    """

    curves: Tensor
    progress: Tensor
    latest: Tensor

    def __init__(
        self, model: Diva | Classifier, penalty: Penalty | None, weight: float, epochs: int, rows: int
    ) -> None:
        super().__init__()
        self.model, self.best, self.penalty, self.weight = model, copy.deepcopy(model).eval(), penalty, weight
        self.register_buffer("curves", torch.zeros(epochs, len(CURVES)))
        self.register_buffer("progress", torch.zeros(2, dtype=torch.long))
        self.register_buffer("latest", torch.zeros(2, 2, rows, CODE))

    def dependence(self, terms: Terms, is_labelled: bool, is_first: bool) -> Tensor:
        """The penalty on this batch, joined by the last batch of the other kind, whose codes are constants.

        Eq. 11 runs over labelled and unlabelled images. A batch holds one kind, and an unlabelled one a single
        domain, so alone it could not show what z_y says about that domain.
        """
        assert self.penalty is not None
        own = torch.stack([terms.z_y, terms.z_d])
        z_y, z_d = own if is_first else torch.cat([own, self.latest[int(not is_labelled)]], 1)
        self.latest[int(is_labelled)] = own.detach()[:, : self.latest.shape[2]]
        value = self.penalty(z_y, z_d)  # First: a model that has just seen this batch would read its noise.
        self.penalty.update(z_y.detach(), z_d.detach())
        return value


def build(
    data: Domains,
    budget: Budget,
    seed: int,
    plain: bool = False,
    penalty: Callable[[], Penalty] | None = None,
    weight: float = 0.0,
) -> Run:
    """Under one seed, every arm starts from the same weights."""
    parts, classes = networks(budget.style, tuple(data.labelled.pixels.shape[1:])), len(data.prior)
    rows = min(len(part) // math.ceil(len(part) / budget.batch) for part in (data.labelled, data.unlabelled))
    with seeded(seed, "cpu"):
        model = (
            Classifier(parts, classes)
            if plain
            else Diva(parts, len(data.names), data.prior, budget.alpha_d, budget.alpha_y)
        )
        return Run(model, penalty() if penalty else None, weight, budget.epochs, rows)


def schedule(labelled: int, unlabelled: int) -> list[tuple[bool, int]]:
    """An epoch's steps from the numbers of batches: whether each is labelled, and which batch of its kind."""
    period, left, steps = max(2, labelled // max(1, unlabelled) + 1), {True: labelled, False: unlabelled}, []
    for step in range(labelled + unlabelled):
        is_labelled = left[True] > 0 and not (step % period == 1 and left[False] > 0)
        steps.append((is_labelled, (labelled if is_labelled else unlabelled) - left[is_labelled]))
        left[is_labelled] -= 1
    return steps


def flip_and_turn(pixels: Tensor) -> Tensor:
    """One of the square's eight symmetries for each image."""
    for change in (lambda p: p.flip(2), lambda p: p.flip(3), lambda p: p.transpose(2, 3)):
        pixels = torch.where(torch.rand(len(pixels), 1, 1, 1, device=pixels.device) < 0.5, change(pixels), pixels)
    return pixels


def classifier_of(model: Diva | Classifier) -> Classifier:
    return model.classifier if isinstance(model, Diva) else model


@torch.no_grad()
def class_logits(model: Diva | Classifier, images: Images) -> Tensor:
    return torch.cat([classifier_of(model)(as_input(part)) for part in images.pixels.split(250)])


class Trainer:
    """``step(number)`` trains on one batch. Under one seed, every DIVA arm meets the same batches and noise."""

    def __init__(self, run: Run, data: Domains, budget: Budget, seed: int, device: str = "cpu") -> None:
        self.run, self.budget, self.seed, self.device = run.to(device), budget, seed, device
        for model in (run.model, run.best):
            model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._turns, self._has_validation = data.turns, data.validation is not None
        self._judged = (data.labelled if data.validation is None else data.validation).to(device)
        self._parts = {True: data.labelled.to(device), False: data.unlabelled.to(device)}
        self._batches = {kind: math.ceil(len(part) / budget.batch) for kind, part in self._parts.items()}
        self.plan = schedule(self._batches[True], self._batches[False] if isinstance(run.model, Diva) else 0)
        self.optimizer = torch.optim.Adam(run.model.parameters(), budget.rate, fused=True)
        self._rows = lru_cache(maxsize=2)(self._shuffled)

    def train(self, checkpointing: Checkpointing | None = None) -> float:
        """Returns the seconds it took. ``run.best`` is the result."""
        steps = self.budget.epochs * len(self.plan)
        return fit(self.run, [self.optimizer], self.step, steps, self.seed, self.device, checkpointing, self._is_over)

    def step(self, number: int) -> Tensor:
        epoch, position = divmod(number, len(self.plan))
        is_labelled, index = self.plan[position]
        batch = self._parts[is_labelled].take(self._rows(epoch, is_labelled)[index])
        x = as_input(flip_and_turn(batch.pixels) if self._turns else batch.pixels)
        if isinstance(self.run.model, Diva):
            assert batch.s is not None
            terms = self.run.model.terms(x, batch.s, batch.y if is_labelled else None)
            loss = self._diva_loss(self.run.model, terms, is_labelled, number)
        else:
            loss = cross_entropy(self.run.model(x), batch.y, reduction="sum")
        left = 1 - number / (self.budget.epochs * len(self.plan))
        self.optimizer.param_groups[0]["lr"] = self.budget.rate * (left / max(left, self.budget.decay))
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        if position == len(self.plan) - 1:
            self._judge(epoch)
        return loss.detach()

    def _shuffled(self, epoch: int, is_labelled: bool) -> tuple[Tensor, ...]:
        order = np.random.default_rng([self.seed, epoch, is_labelled]).permutation(len(self._parts[is_labelled]))
        return torch.from_numpy(order).to(self.device).tensor_split(self._batches[is_labelled])

    def _diva_loss(self, model: Diva, terms: Terms, is_labelled: bool, number: int) -> Tensor:
        epoch, position = divmod(number, len(self.plan))
        loss, noted = (
            model.loss(terms, min(1.0, (epoch + 1) / self.budget.warm_up), is_labelled),
            self.run.curves[epoch],
        )
        per_image = torch.stack([terms.reconstruction, terms.k_d + terms.k_x + terms.k_y]).detach() / len(terms.z_y)
        noted[:2] += per_image / len(self.plan)
        if self.run.penalty is None:
            return loss
        value = self.run.dependence(terms, is_labelled, number == 0)
        noted[2] += value.detach() / len(self.plan)
        if position == len(self.plan) - 1:
            weights = [*model.encoder_d.parameters(), *model.classifier.encoder.parameters()]
            noted[3] = self.run.weight * _gradient_norm(value, weights) / _gradient_norm(loss, weights)
        return loss + self.run.weight * value

    def _judge(self, epoch: int) -> None:
        """Keep the best accuracy. A tie goes to the later epoch on validation, or else to the lower class loss."""
        run = self.run
        logits = class_logits(run.model.eval(), self._judged)
        run.model.train()
        run.curves[epoch, 4] = (logits.argmax(1) == self._judged.y).float().mean()
        run.curves[epoch, 5] = cross_entropy(logits, self._judged.y)
        scores, best = run.curves[:, 4:].tolist(), int(run.progress[1]) - 1
        now, then = ((scores[e][0], e if self._has_validation else -scores[e][1]) for e in (epoch, best))
        run.progress[0] = epoch + 1
        if best < 0 or now > then:
            run.progress[1] = epoch + 1
            run.best.load_state_dict(run.model.state_dict())

    def _is_over(self, number: int) -> bool:
        epoch, position = divmod(number, len(self.plan))
        return position == 0 and epoch - int(self.run.progress[1]) >= self.budget.patience


def _gradient_norm(value: Tensor, weights: list[nn.Parameter]) -> Tensor:
    gradients = torch.autograd.grad(value, weights, retain_graph=True, materialize_grads=True)
    return torch.stack([gradient.double().norm() for gradient in gradients]).norm()
