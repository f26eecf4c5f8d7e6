"""Training DIVA or the plain classifier: the schedule, the penalty, and the choice of a checkpoint.

An epoch interleaves labelled and unlabelled batches. A ``Run`` holds all the state, and a ``Trainer`` takes the steps.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from depbench.core.randomness import derive_seed
from depbench.downstream.data.domains import Domains
from depbench.downstream.data.images import Images, as_input
from depbench.downstream.diva.model import Classifier, Diva, Terms
from depbench.downstream.diva.networks import LATENT_WIDTH, networks
from depbench.downstream.probes import balanced_accuracy
from depbench.downstream.stacked_penalties import PenaltyByClass
from depbench.downstream.training import Checkpointing, descend, fit, seeded
from depbench.estimators.penalty import Penalty

# What is noted for each epoch. The first three are means over its steps, and the loss terms are per image.
CURVES = ("reconstruction", "divergence", "penalty", "gradient_ratio", "accuracy", "class_loss")


class Run(nn.Module):
    """All that training changes, so that one ``state_dict`` resumes it.

    Attributes:
        best: The model at the chosen epoch.
        curves: (epochs, CURVES), filled for the epochs that are done.
        progress: The number of epochs done, and the chosen epoch, counted from 1.
        latest: (unlabelled or labelled, z_y or z_d, rows, LATENT_WIDTH): the embeddings of the last batch of each kind.
    """

    curves: Tensor
    progress: Tensor
    latest: Tensor

    def __init__(
        self, model: Diva | Classifier, penalty: nn.Module | None, weight: float, epochs: int, rows: int
    ) -> None:
        super().__init__()
        self.model = model
        self.best = copy.deepcopy(model).eval()
        self.penalty = penalty
        self.weight = weight
        self.register_buffer("curves", torch.zeros(epochs, len(CURVES)))
        self.register_buffer("progress", torch.zeros(2, dtype=torch.long))
        self.register_buffer("latest", torch.zeros(2, 2, rows, LATENT_WIDTH))

    def dependence(self, terms: Terms, batch: Images, is_labelled: bool, is_first: bool) -> Tensor:
        """The penalty on this batch, joined by the last batch of the other kind, whose embeddings are constants.

        Eq. 11 runs over labelled and unlabelled images. A batch holds one kind, and an unlabelled one a single
        domain, so alone it could not show what z_y says about that domain.
        """
        assert isinstance(self.penalty, Penalty)
        own = torch.stack([terms.z_y, terms.z_d])
        other_kind = self.latest[int(not is_labelled)]
        z_y, z_d = own if is_first else torch.cat([own, other_kind], 1)
        self.latest[int(is_labelled)] = own.detach()[:, : self.latest.shape[2]]
        value = self.penalty(z_y, z_d)  # First: a model that has just seen this batch would find its noise.
        self.penalty.update(z_y.detach(), z_d.detach())
        return value


class ErasingRun(Run):
    """Its penalty is a ``PenaltyByClass``, between the mean of z_y and the domain.

    Attributes:
        latest_labels: (unlabelled or labelled, domain or class, rows): those of the rows in ``latest``.
    """

    latest_labels: Tensor

    def __init__(self, model: Diva, penalty: nn.Module, weight: float, epochs: int, rows: int) -> None:
        super().__init__(model, penalty, weight, epochs, rows)
        self.register_buffer("latest_labels", torch.zeros(2, 2, rows, dtype=torch.long))

    def dependence(self, terms: Terms, batch: Images, is_labelled: bool, is_first: bool) -> Tensor:
        """An unlabelled image counts in the class that the model predicts for it."""
        assert self.penalty is not None and isinstance(self.model, Diva)
        embedding = terms.z_y_mean
        y = batch.y if is_labelled else self.model.classifier.head(embedding).argmax(1)
        labels = torch.stack([batch.known_s, y])
        rows = self.latest.shape[2]
        self.latest[int(is_labelled), 0] = embedding.detach()[:rows]
        self.latest_labels[int(is_labelled)] = labels[:, :rows]
        if not is_first:
            embedding = torch.cat([embedding, self.latest[int(not is_labelled), 0]])
            labels = torch.cat([labels, self.latest_labels[int(not is_labelled)]], 1)
        return self.penalty(embedding, *labels)


_RECONSTRUCTION, _DIVERGENCE, _PENALTY, _GRADIENT_RATIO, _ACCURACY, _CLASS_LOSS = range(len(CURVES))
_EPOCHS_DONE, _CHOSEN_EPOCH = range(2)  # The places in ``Run.progress``.
_CURVE_ROWS = 500  # Of the validation images, where they choose nothing and only make the curves.

SCORED_AT_ONCE = 250  # Images. It bounds the memory of a pass without gradients.


@dataclass(frozen=True)
class Budget:
    """What every method gets on one data set.

    Attributes:
        style: ``"paper"``, ``"light"`` or ``"lean"`` networks.
        warm_up: β is min(1, epoch / warm_up), counting epochs from 1.
        patience: Training ends after this many epochs without a better checkpoint.
        decay: The share of the steps, at the end, over which the rate falls to 0.
        beta_y: A further weight on k_y. That is the term through which z_y learns from unlabelled images.
        shift: Training images are moved by up to so many pixels.
        shared_epochs: The penalty joins after so many. The result is then the last epoch, since the best might be
            one that the penalty had no part in.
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
    beta_y: float = 1.0
    shift: int = 0
    shared_epochs: int = 0

    @property
    def is_published(self) -> bool:
        return self.style == "paper"


def build(
    data: Domains,
    budget: Budget,
    seed: int,
    plain: bool = False,
    penalty: Callable[[], Penalty] | None = None,
    weight: float = 0.0,
    erase: str | None = None,
) -> Run:
    """Under one seed, every method starts from the same weights.

    Args:
        penalty: Makes one for z_y and z_d.
        erase: The name of one for z_y and the domain, given the class.
    """
    parts = networks(budget.style, tuple(data.labelled.pixels.shape[1:]))
    smallest_batch = min(len(part) // _batch_count(part, budget) for part in (data.labelled, data.unlabelled))
    with seeded(seed, "cpu"):
        if plain:
            return Run(Classifier(parts, len(data.prior)), None, 0.0, budget.epochs, smallest_batch)
        model = Diva(parts, len(data.names), data.prior, budget.alpha_d, budget.alpha_y)
        if erase is not None:
            by_class = PenaltyByClass(erase, len(data.names), len(data.prior), 2 * smallest_batch)
            return ErasingRun(model, by_class, weight, budget.epochs, smallest_batch)
        return Run(model, penalty() if penalty else None, weight, budget.epochs, smallest_batch)


def _batch_count(images: Images, budget: Budget) -> int:
    return math.ceil(len(images) / budget.batch)


def schedule(labelled: int, unlabelled: int) -> list[tuple[bool, int]]:
    """An epoch's steps from the numbers of batches: whether each is labelled, and which batch of its kind.

    As published, the second step of each period is unlabelled, while such batches are left.
    """
    period = max(2, labelled // max(1, unlabelled) + 1)
    taken = {True: 0, False: 0}
    steps = []
    for step in range(labelled + unlabelled):
        is_unlabelled_turn = step % period == 1 and taken[False] < unlabelled
        is_labelled = taken[True] < labelled and not is_unlabelled_turn
        steps.append((is_labelled, taken[is_labelled]))
        taken[is_labelled] += 1
    return steps


def classifier_of(model: Diva | Classifier) -> Classifier:
    return model.classifier if isinstance(model, Diva) else model


@torch.no_grad()
def class_logits(model: Diva | Classifier, images: Images) -> Tensor:
    classifier = classifier_of(model)
    return torch.cat([classifier(as_input(part)) for part in images.pixels.split(SCORED_AT_ONCE)])


class Trainer:
    """``step(number)`` trains on one batch. Under one seed, every DIVA method meets the same batches and noise."""

    def __init__(self, run: Run, data: Domains, budget: Budget, seed: int, device: str = "cpu") -> None:
        self.run = run.to(device)
        self.budget = budget
        self.seed = seed
        self.device = device
        for model in (run.model, run.best):
            model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._turns = data.turns
        self._has_validation = data.validation is not None
        self._validation = (data.labelled if data.validation is None else data.validation).to(device)
        if budget.shared_epochs:
            self._validation = self._validation.take(slice(0, None, max(1, len(self._validation) // _CURVE_ROWS)))
        self._parts = {True: data.labelled.to(device), False: data.unlabelled.to(device)}  # By whether labelled.
        self._rows = lru_cache(maxsize=len(self._parts))(self._shuffled)
        unlabelled_batches = _batch_count(data.unlabelled, budget) if isinstance(run.model, Diva) else 0
        self.plan = schedule(_batch_count(data.labelled, budget), unlabelled_batches)
        self.optimizer = torch.optim.Adam(run.model.parameters(), budget.rate, fused=True)
        self._shared_steps = budget.shared_epochs * len(self.plan)

    def train(self, checkpointing: Checkpointing | None = None, start: "Trainer | None" = None) -> float:
        """Returns the seconds that the steps after the shared epochs took. ``run.best`` is the result.

        Args:
            start: Any DIVA method of this seed, after its ``train_shared``. It only saves repeating those epochs.
        """
        if start is None:
            self.train_shared()
        else:
            self._continue_from(start)
        first = self._shared_steps

        def step(number: int) -> Tensor:
            return self.step(first + number)

        def is_over(number: int) -> bool:
            return self._is_over(first + number)

        steps = self.budget.epochs * len(self.plan) - first
        return fit(self.run, [self.optimizer], step, steps, self.seed, self.device, checkpointing, is_over)

    def train_shared(self) -> None:
        """The epochs before the penalty joins."""
        fit(self.run, [self.optimizer], self.step, self._shared_steps, derive_seed(self.seed, "shared"), self.device)

    def _continue_from(self, start: "Trainer") -> None:
        self.run.model.load_state_dict(start.run.model.state_dict())
        self.run.curves.copy_(start.run.curves)
        self.run.progress.copy_(start.run.progress)
        self.optimizer.load_state_dict(copy.deepcopy(start.optimizer.state_dict()))

    def step(self, number: int) -> Tensor:
        epoch, position = divmod(number, len(self.plan))
        is_labelled, index = self.plan[position]
        batch = self._parts[is_labelled].take(self._rows(epoch, is_labelled)[index])
        x = as_input(self._augmented(batch.pixels))
        if isinstance(self.run.model, Diva):
            terms = self.run.model.terms(x, batch.known_s, batch.y if is_labelled else None)
            loss = self._diva_loss(self.run.model, terms, batch, is_labelled, number)
        else:
            loss = cross_entropy(self.run.model(x), batch.y, reduction="sum")
        self.optimizer.param_groups[0]["lr"] = self._rate_at(number)
        descend(self.optimizer, loss)
        if position == len(self.plan) - 1:
            self._validate(epoch)
        return loss.detach()

    def _augmented(self, pixels: Tensor) -> Tensor:
        if self._turns:
            pixels = flip_and_turn(pixels)
        if self.budget.shift:
            pixels = shift(pixels, self.budget.shift)
        return pixels

    def _rate_at(self, number: int) -> float:
        share_left = 1 - number / (self.budget.epochs * len(self.plan))
        return self.budget.rate * (share_left / max(share_left, self.budget.decay))

    def _shuffled(self, epoch: int, is_labelled: bool) -> tuple[Tensor, ...]:
        """The rows of each batch of one kind."""
        images = self._parts[is_labelled]
        order = np.random.default_rng([self.seed, epoch, is_labelled]).permutation(len(images))
        return torch.from_numpy(order).to(self.device).tensor_split(_batch_count(images, self.budget))

    def _diva_loss(self, model: Diva, terms: Terms, batch: Images, is_labelled: bool, number: int) -> Tensor:
        """The loss with its penalty. Their parts are noted in the epoch's curves."""
        steps = len(self.plan)
        epoch, position = divmod(number, steps)
        beta = min(1.0, (epoch + 1) / self.budget.warm_up)
        loss = model.loss(terms, beta, is_labelled, self.budget.beta_y)
        noted = self.run.curves[epoch]
        images = len(terms.z_y)
        noted[_RECONSTRUCTION] += terms.reconstruction.detach() / images / steps
        noted[_DIVERGENCE] += (terms.k_d + terms.k_x + terms.k_y).detach() / images / steps
        if self.run.penalty is None or number < self._shared_steps:
            return loss
        value = self.run.dependence(terms, batch, is_labelled, is_first=number == self._shared_steps)
        noted[_PENALTY] += value.detach() / steps
        if position == steps - 1:
            encoders = [*model.encoder_d.parameters(), *model.classifier.encoder.parameters()]
            ratio = self.run.weight * _gradient_norm(value, encoders) / _gradient_norm(loss, encoders)
            noted[_GRADIENT_RATIO] = float(ratio)
        return loss + self.run.weight * value

    def _validate(self, epoch: int) -> None:
        """Note how well the model classifies, and keep it if it is the best so far."""
        run = self.run
        logits = class_logits(run.model.eval(), self._validation)
        run.model.train()
        predicted = logits.argmax(1).cpu().numpy()
        run.curves[epoch, _ACCURACY] = balanced_accuracy(predicted, self._validation.y.cpu().numpy())
        run.curves[epoch, _CLASS_LOSS] = cross_entropy(logits, self._validation.y)
        run.progress[_EPOCHS_DONE] = epoch + 1
        chosen = int(run.progress[_CHOSEN_EPOCH])
        if chosen == 0 or self.budget.shared_epochs or self._selection_score(epoch) > self._selection_score(chosen - 1):
            run.progress[_CHOSEN_EPOCH] = epoch + 1
            run.best.load_state_dict(run.model.state_dict())

    def _selection_score(self, epoch: int) -> tuple[float, float]:
        """Balanced accuracy first. As published, a tie goes to the later epoch on validation, else the lower loss."""
        noted = self.run.curves[epoch].tolist()
        tie_break = epoch if self._has_validation else -noted[_CLASS_LOSS]
        return noted[_ACCURACY], tie_break

    def _is_over(self, number: int) -> bool:
        epoch, position = divmod(number, len(self.plan))
        return position == 0 and epoch - int(self.run.progress[_CHOSEN_EPOCH]) >= self.budget.patience


def _gradient_norm(value: Tensor, weights: list[nn.Parameter]) -> np.floating:
    """On the host: the squares of an inert penalty's gradient underflow in float32, and a device may have no more."""
    gradients = torch.autograd.grad(value, weights, retain_graph=True, materialize_grads=True)
    flat = torch.cat([gradient.flatten() for gradient in gradients])
    return np.linalg.norm(flat.cpu().numpy().astype(np.float64))


# Random changes to training images that keep their class and their domain


def flip_and_turn(pixels: Tensor) -> Tensor:
    """One of the square's eight symmetries for each image."""
    pixels = _either(pixels.flip(2), pixels)
    pixels = _either(pixels.flip(3), pixels)
    return _either(pixels.transpose(2, 3), pixels)


def _either(first: Tensor, second: Tensor) -> Tensor:
    """For each image, one of the two by a fair coin."""
    heads = torch.rand(len(first), 1, 1, 1, device=first.device) < 0.5
    return torch.where(heads, first, second)


def shift(pixels: Tensor, most: int) -> Tensor:
    """Each image moved by up to so many pixels along each axis, with black filling in."""
    count, _, height, width = pixels.shape
    windows = pad(pixels, (most,) * 4).unfold(2, height, 1).unfold(3, width, 1)
    down, across = torch.randint(2 * most + 1, (2, count), device=pixels.device)
    return windows[torch.arange(count, device=pixels.device), :, down, across]
