"""Building a method's model, and training it on a benchmark.

With a warm start, one plain network is trained for a seed, and every method continues from it. Its convolutions are
most of a step's cost, so they stay frozen, and each image passes through them once. That makes a method several times
cheaper to try, and pairs the methods closely.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Adam, AdamW, Optimizer

from depbench.downstream.data.digits import rotate
from depbench.downstream.data.images import Benchmark, Images, as_input
from depbench.downstream.dsf.methods import (
    Batch,
    Cai,
    Cvib,
    DsfC,
    DsfE,
    DsfPenalised,
    Erasing,
    Label,
    Model,
    Plain,
    StrongCai,
    StrongUai,
    Uai,
    Vfae,
)
from depbench.downstream.dsf.networks import STYLES, Networks
from depbench.downstream.training import Checkpointing, descend, fit, seeded

_MODELS: dict[str, Callable[..., Model]] = {
    "none": Plain,
    "dsf-e": DsfE,
    "dsf-c": DsfC,
    "vfae": Vfae,
    "cai": Cai,
    "cvib": Cvib,
    "uai": Uai,
    "label": Label,
}
_STRENGTHENED: dict[str, Callable[..., Model]] = {"cai": StrongCai, "uai": StrongUai}
# The light networks' rate rises over the first twentieth of the steps, and falls to 0 over this share at the end.
_WARM_UP_PARTS = 20
_DECAY_SHARE = 0.6


@dataclass(frozen=True)
class Budget:
    """What every method gets on one data set.

    Attributes:
        style: A key of ``networks.STYLES``. The published networks have a constant rate, and the light ones a
            rate that warms up and then falls to 0.
        widths: Those of z_p and z_n.
        shared_steps: If not 0, those of the plain network that ``warm_start`` trains first.
        tail_cut: Of the embeddings' tanh; see ``Networks.squash``.
        audit_rows: Test images for the audit of the sampled embedding. By default they follow ``probe_steps``.
    """

    style: str
    steps: int
    batch: int
    rate: float
    weight_decay: float
    widths: Sequence[int] = (10, 20)
    probe_steps: int = 1000
    shared_steps: int = 0
    tail_cut: float = 0.0
    audit_rows: int | None = None

    def rate_at(self, step: int) -> float:
        if STYLES[self.style].is_published:
            return self.rate
        rising = _WARM_UP_PARTS * (step + 1) / self.steps
        falling = (1 - step / self.steps) / _DECAY_SHARE
        return self.rate * min(rising, falling, 1)


def build(method: str, settings: Mapping[str, Any], data: Benchmark, budget: Budget, seed: int) -> Model:
    """``settings`` are the model's own arguments, and ``strengthened`` for that form of an adversarial baseline.

    Any method with a ``penalty`` among them is DSF's Eq. 15, and any with ``erase`` penalises its embedding given y.
    """
    shape = tuple(data.train.pixels.shape[1:])
    stem_width = None if data.train.features is None else data.train.features.shape[1]
    predictive, nuisance = budget.widths
    networks = Networks(
        budget.style, shape, data.classes, len(data.levels), predictive, nuisance, stem_width, budget.tail_cut
    )
    arguments = dict(settings)
    models = _STRENGTHENED if arguments.pop("strengthened", False) else _MODELS
    with seeded(seed, "cpu"):
        if "penalty" in arguments:
            return DsfPenalised(networks, **arguments)
        if "erase" in arguments:
            return Erasing(networks, rows=min(budget.batch, len(data.train)), **arguments)
        return models[method](networks, **arguments)


def draw(images: Images, rows: Tensor, angles: tuple[float, ...]) -> Images:
    """These rows, each turned by a fresh one of the angles if there are any."""
    chosen = images.take(rows)
    if not angles:
        return chosen
    s = torch.randint(len(angles), rows.shape, device=rows.device)
    return Images(rotate(chosen.pixels, angles, s), chosen.y, s)


class _Batches:
    """Batches of one size from the training images."""

    def __init__(self, data: Benchmark, size: int, seed: int, device: str) -> None:
        self._images = data.train.to(device)
        self._angles = tuple(data.angles)
        self._size = min(size, len(data.train))
        self._seed = seed
        self._device = device
        self._orders: dict[int, Tensor] = {}  # That of the current epoch alone.

    def at_step(self, number: int) -> Batch:
        """Its rows depend on nothing but the seed and the step."""
        epoch, position = divmod(number, len(self._images) // self._size)
        if epoch not in self._orders:
            order = np.random.default_rng([self._seed, epoch]).permutation(len(self._images))
            self._orders = {epoch: torch.from_numpy(order).to(self._device)}
        start = position * self._size
        return self._of_rows(self._orders[epoch][start : start + self._size])

    def at_random(self) -> Batch:
        return self._of_rows(torch.randint(len(self._images), (self._size,), device=self._device))

    def _of_rows(self, rows: Tensor) -> Batch:
        chosen = draw(self._images, rows, self._angles)
        return Batch(chosen.inputs(), chosen.y, chosen.known_s, chosen.pixels)


def _optimizers(model: Model, budget: Budget) -> list[Optimizer]:
    """The main optimiser, and then the adversary's if there is one."""
    opposed = model.adversary_parameters()
    opposed_ids = {id(weights) for weights in opposed}
    own = [weights for weights in model.parameters() if id(weights) not in opposed_ids]
    kind = Adam if STYLES[budget.style].is_published else AdamW
    optimizers: list[Optimizer] = [kind(own, weight_decay=budget.weight_decay, fused=True)]
    if opposed:
        optimizers.append(Adam(opposed, model.adversary_speed * budget.rate, fused=True))
    return optimizers


def train(
    model: Model,
    data: Benchmark,
    budget: Budget,
    seed: int,
    device: str = "cpu",
    checkpointing: Checkpointing | None = None,
) -> float:
    """Train in place, and return the seconds it took. Under one seed, every method meets the same batches."""
    model.to(device)
    model.trunk.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    batches = _Batches(data, budget.batch, seed, device)
    optimizers = _optimizers(model, budget)
    main, *adversaries = optimizers

    def step(number: int) -> Tensor:
        loss = model.loss(batches.at_step(number))
        main.param_groups[0]["lr"] = budget.rate_at(number)
        descend(main, loss)
        for adversary in adversaries:
            model.train_adversary(adversary, batches.at_random)
        return loss.detach()

    return fit(model, optimizers, step, budget.steps, seed, device, checkpointing)


# The warm start

_RATE = 0.01
_BATCH = 256
_POOL_PASSES = 2  # Where each draw has a fresh angle, the methods get so many draws of each image.
_ENCODED_AT_ONCE = 256  # Images whose maps still fit a cache.


@dataclass(frozen=True)
class WarmStart:
    """The plain network, and the benchmark with the features that its convolutions give each image."""

    plain: Model
    data: Benchmark

    @torch.no_grad()
    def pass_on(self, model: Model) -> None:
        """Give a model of ``data`` the plain network's later layers. Of its head, only the part that is z_p's mean."""
        dense = list(self.plain.trunk)[_stem_length(self.plain) :]
        for own, trained in zip(model.trunk, dense, strict=True):
            own.load_state_dict(trained.state_dict())
        model.predictor.load_state_dict(self.plain.predictor.state_dict())
        head = _head_layer(model)
        trained_head = _head_layer(self.plain)
        head.weight[: trained_head.out_features, : trained_head.in_features] = trained_head.weight
        head.bias[: trained_head.out_features] = trained_head.bias


def warm_start(data: Benchmark, budget: Budget, seed: int, device: str) -> WarmStart:
    shared = replace(budget, steps=budget.shared_steps, batch=_BATCH, rate=_RATE, tail_cut=0.0)
    plain = build("none", {}, data, shared, seed)
    train(plain, data, shared, seed, device)
    stem = plain.trunk[: _stem_length(plain)]

    @torch.no_grad()
    def encoded(images: Images) -> Images:
        images = images.to(device)
        # They are kept in half the bytes, since the pool has 100 million on MNIST-ROT.
        features = [stem(as_input(part)).bfloat16() for part in images.pixels.split(_ENCODED_AT_ONCE)]
        return replace(images, features=torch.cat(features))

    passes = _POOL_PASSES if data.angles else 1
    with seeded(seed, "cpu"):
        pool = draw(data.train, torch.arange(len(data.train)).repeat(passes), tuple(data.angles))
    with_features = replace(
        data,
        train=encoded(pool),
        validation=encoded(data.validation),
        test=encoded(data.test),
        shifted={name: encoded(images) for name, images in data.shifted.items()},
        angles=(),
    )
    return WarmStart(plain, with_features)


def _stem_length(plain: Model) -> int:
    """The layers of its trunk up to where the maps are flattened."""
    kinds = [type(layer) for layer in plain.trunk]
    return kinds.index(nn.Flatten) + 1


def _head_layer(model: Model) -> nn.Linear:
    """In every method, its first outputs make the mean of z_p."""
    return next(layer for layer in model.get_submodule("head").modules() if isinstance(layer, nn.Linear))
