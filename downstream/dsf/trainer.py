"""Building a method's model, and training it on a benchmark."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Adam, AdamW

from depbench.downstream.data.distortions import rotate
from depbench.downstream.data.images import Benchmark, Images, as_input
from depbench.downstream.dsf.adversarial import Cai, Uai
from depbench.downstream.dsf.model import Batch, Model, Plain
from depbench.downstream.dsf.networks import Networks
from depbench.downstream.dsf.separation import DsfC, DsfE, DsfPenalised
from depbench.downstream.dsf.variational import Cvib, Vfae
from depbench.downstream.training import Checkpointing, fit, seeded

_MODELS: dict[str, Callable[..., Model]] = {
    "none": Plain,
    "dsf-e": DsfE,
    "dsf-c": DsfC,
    "vfae": Vfae,
    "cai": Cai,
    "cvib": Cvib,
    "uai": Uai,
}


@dataclass(frozen=True)
class Budget:
    """What every method gets on one data set.

    Attributes:
        style: ``"paper"`` has the published networks and a constant rate; ``"light"`` has the small ones, and a
            rate that warms up and then falls to 0.
        widths: Those of z_p and z_n.
    """

    style: str
    steps: int
    batch: int
    rate: float
    weight_decay: float
    widths: Sequence[int] = (10, 20)
    probe_steps: int = 1000

    def rate_at(self, step: int) -> float:
        if self.style == "paper":
            return self.rate
        return self.rate * min(20 * (step + 1) / self.steps, (1 - step / self.steps) / 0.6, 1)


def build(method: str, settings: Mapping[str, Any], data: Benchmark, budget: Budget, seed: int) -> Model:
    """``settings`` are the model's own arguments. Any method with a ``penalty`` among them is DSF's Eq. 15."""
    networks = Networks(
        budget.style, tuple(data.train.pixels.shape[1:]), data.classes, len(data.levels), *budget.widths
    )
    with seeded(seed, "cpu"):
        return (DsfPenalised if "penalty" in settings else _MODELS[method])(networks, **settings)


def draw(images: Images, rows: Tensor, angles: tuple[float, ...]) -> Images:
    """These rows, each turned by a fresh one of the angles if there are any."""
    chosen = images.take(rows)
    if not angles:
        return chosen
    s = torch.randint(len(angles), rows.shape, device=rows.device)
    return Images(rotate(chosen.pixels, angles, s), chosen.y, s)


def train(
    model: Model,
    data: Benchmark,
    budget: Budget,
    seed: int,
    device: str = "cpu",
    checkpointing: Checkpointing | None = None,
) -> float:
    """Train in place, and return the seconds it took. Under one seed, every method meets the same batches."""
    images, size = data.train.to(device), min(budget.batch, len(data.train))
    model.to(device).trunk.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    opposed = model.adversary_parameters()
    own = [weights for weights in model.parameters() if not any(weights is other for other in opposed)]
    optimizers = [(Adam if budget.style == "paper" else AdamW)(own, weight_decay=budget.weight_decay, fused=True)]
    if opposed:
        optimizers.append(Adam(opposed, model.adversary_speed * budget.rate, fused=True))

    @lru_cache(maxsize=1)
    def order(epoch: int) -> Tensor:
        return torch.from_numpy(np.random.default_rng([seed, epoch]).permutation(len(images))).to(device)

    def batch_of(rows: Tensor) -> Batch:
        chosen = draw(images, rows, tuple(data.angles))
        assert chosen.s is not None
        return Batch(as_input(chosen.pixels), chosen.y, chosen.s)

    def step(number: int) -> Tensor:
        epoch, position = divmod(number, len(images) // size)
        loss = model.loss(batch_of(order(epoch)[position * size : (position + 1) * size]))
        optimizers[0].param_groups[0]["lr"] = budget.rate_at(number)
        optimizers[0].zero_grad()
        loss.backward()
        optimizers[0].step()
        if opposed:
            model.train_adversary(optimizers[1], lambda: batch_of(torch.randint(len(images), (size,), device=device)))
        return loss.detach()

    return fit(model, optimizers, step, budget.steps, seed, device, checkpointing)
