"""The two adversarial baselines: CAI, which needs s in training, and UAI, which does not."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, mse_loss

from depbench.downstream.dsf.model import Batch, Code, Model, Plain
from depbench.downstream.dsf.networks import Networks


class Cai(Plain):
    """Controllable adversarial invariance (Xie et al. 2017).

    A discriminator minimises the cross-entropy of s, and the encoder maximises γ times it.

    Args:
        adversary_steps: The discriminator's steps on each batch's codes. The published one step lags behind an
            encoder that learns fast, which then moves s about and does not remove it.
    """

    adversary_speed = 1.0

    def __init__(self, networks: Networks, weight: float, adversary_steps: int) -> None:
        super().__init__(networks)
        self.weight, self.adversary_steps = weight, adversary_steps
        self.discriminator = networks.classifier(networks.levels)

    def loss(self, batch: Batch) -> Tensor:
        code = self.encode(batch.x, None)[0].sample
        self._seen = code.detach(), batch.s
        return self.prediction_loss(code, batch.y) - self.weight * cross_entropy(self.discriminator(code), batch.s)

    def adversary_parameters(self) -> list[nn.Parameter]:
        return list(self.discriminator.parameters())

    def train_adversary(self, optimizer: torch.optim.Optimizer, draw: Callable[[], Batch]) -> None:
        code, s = self._seen
        for _ in range(self.adversary_steps):
            optimizer.zero_grad()
            cross_entropy(self.discriminator(code), s).backward()
            optimizer.step()


class Uai(Model):
    """Unsupervised adversarial invariance (Jaiswal et al. 2018), with the published loss divided by 100.

    The decoder sees z_p through dropout. Two disentanglers learn to predict each code from the other, and the
    encoder pushes their guesses towards uniform noise. The published ``weight`` of that push is 0.01.

    Args:
        adversary_steps: The disentanglers' steps after each main step.
        fresh_batches: Encode a new batch for each of those, as published. Otherwise they reuse the main step's codes.
    """

    def __init__(self, networks: Networks, weight: float, adversary_steps: int, fresh_batches: bool) -> None:
        super().__init__(networks)
        self.weight, self.adversary_steps, self.fresh_batches = weight, adversary_steps, fresh_batches
        first, second = networks.predictive, networks.nuisance
        self.head, self.nuisance_head = nn.Linear(self.features, first), nn.Linear(self.features, second)
        self.decoder = networks.decoder(first + second)
        self.disentanglers = nn.ModuleList([nn.Linear(first, second), nn.Linear(second, first)])

    def encode(self, x: Tensor, s: Tensor | None) -> tuple[Code, Code]:
        features = self.trunk(x)
        return Code.exact(self.head(features).tanh()), Code.exact(self.nuisance_head(features).tanh())

    def _guessing_loss(self, z_p: Tensor, z_n: Tensor, target_p: Tensor, target_n: Tensor) -> Tensor:
        from_p, from_n = self.disentanglers
        return mse_loss(from_p(z_p).tanh(), target_n) + mse_loss(from_n(z_n).tanh(), target_p)

    def loss(self, batch: Batch) -> Tensor:
        z_p, z_n = (code.sample for code in self.encode(batch.x, None))
        self._codes = z_p.detach(), z_n.detach()
        rebuilt = self.decoder(torch.cat([dropout(z_p, 0.5, self.training), z_n], 1)).sigmoid()
        confusion = self._guessing_loss(z_p, z_n, 2 * torch.rand_like(z_p) - 1, 2 * torch.rand_like(z_n) - 1)
        return self.prediction_loss(z_p, batch.y) + 1e-3 * mse_loss(rebuilt, batch.x) + self.weight * confusion

    def adversary_parameters(self) -> list[nn.Parameter]:
        return list(self.disentanglers.parameters())

    def train_adversary(self, optimizer: torch.optim.Optimizer, draw: Callable[[], Batch]) -> None:
        z_p, z_n = self._codes
        for _ in range(self.adversary_steps):
            if self.fresh_batches:
                with torch.no_grad():
                    z_p, z_n = (code.sample for code in self.encode(draw().x, None))
            optimizer.zero_grad()
            self._guessing_loss(z_p, z_n, z_p, z_n).backward()
            optimizer.step()
