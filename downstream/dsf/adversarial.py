"""The two adversarial baselines: CAI, which needs s in training, and UAI, which does not.

Each comes as published and strengthened. As published, both leave s nearly as readable as a plain network does: the
encoder shrinks the directions that hold s, and an adversary that reads the raw code loses sight of them.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, mse_loss

from depbench.downstream.dsf.model import Batch, Code, Model, Plain
from depbench.downstream.dsf.networks import HIDDEN, Networks
from depbench.downstream.training import descend
from depbench.estimators.auto.loss.white import divided

# UAI's published loss is 100 CE + 0.1 MSE, and its decoder sees z_p through this dropout.
_UAI_RECONSTRUCTION_WEIGHT = 0.1 / 100
_UAI_DROPOUT = 0.5
# Strengthened, the reconstruction must outweigh the adversaries, or z_n never takes up the nuisance.
_STRONG_RECONSTRUCTION_WEIGHT = 10.0
_DISENTANGLER_HIDDEN = 64
_LEAST_VARIANCE = 1e-5  # Added before whitening, since a saturated column of a code has none.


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
        self.weight = weight
        self.adversary_steps = adversary_steps
        self.discriminator = networks.discriminator()

    def loss(self, batch: Batch) -> Tensor:
        code = self.embed(batch.x)
        shown = self.shown(code)
        self._seen = shown.detach(), batch.s
        predicting = self.prediction_loss(code, batch.y)
        guessing = cross_entropy(self.discriminator(shown), batch.s)
        return predicting - self.weight * guessing

    def shown(self, code: Tensor) -> Tensor:
        """What the discriminator reads."""
        return code

    def adversary_parameters(self) -> list[nn.Parameter]:
        return list(self.discriminator.parameters())

    def train_adversary(self, optimizer: torch.optim.Optimizer, draw: Callable[[], Batch]) -> None:
        code, s = self._seen
        for _ in range(self.adversary_steps):
            descend(optimizer, cross_entropy(self.discriminator(code), s))


class Uai(Model):
    """Unsupervised adversarial invariance (Jaiswal et al. 2018), with the published loss divided by 100.

    The decoder sees z_p through dropout. Two disentanglers learn to predict each code from the other, and the
    encoder pushes their guesses towards uniform noise. The published ``weight`` of that push is 0.01.

    Args:
        adversary_steps: The disentanglers' steps after each main step.
        fresh_batches: Encode a new batch for each of those, as published. Otherwise they reuse the main step's codes.
    """

    reconstruction_weight = _UAI_RECONSTRUCTION_WEIGHT

    def __init__(self, networks: Networks, weight: float, adversary_steps: int, fresh_batches: bool) -> None:
        super().__init__(networks)
        self.weight = weight
        self.adversary_steps = adversary_steps
        self.fresh_batches = fresh_batches
        self.head = nn.Linear(self.features, networks.predictive)
        self.nuisance_head = nn.Linear(self.features, networks.nuisance)
        self.decoder = networks.decoder(networks.predictive + networks.nuisance)
        from_p = nn.Linear(networks.predictive, networks.nuisance)
        from_n = nn.Linear(networks.nuisance, networks.predictive)
        self.disentanglers = nn.ModuleList([from_p, from_n])

    def encode(self, x: Tensor, s: Tensor | None) -> tuple[Code, Code]:
        z_p, z_n = self._embed(x)
        return Code.exact(z_p), Code.exact(z_n)

    def _embed(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.trunk(x)
        return self.networks.squash(self.head(features)), self.networks.squash(self.nuisance_head(features))

    def _guessing_loss(self, z_p: Tensor, z_n: Tensor, target_p: Tensor, target_n: Tensor) -> Tensor:
        from_p, from_n = self.disentanglers
        return mse_loss(from_p(z_p).tanh(), target_n) + mse_loss(from_n(z_n).tanh(), target_p)

    def _confusion(self, z_p: Tensor, z_n: Tensor) -> Tensor:
        """The encoder's side of the game. It also notes the codes that the disentanglers train on next."""
        self._seen = z_p.detach(), z_n.detach()
        return self._guessing_loss(z_p, z_n, _uniform_like(z_p), _uniform_like(z_n))

    def loss(self, batch: Batch) -> Tensor:
        z_p, z_n = self._embed(batch.x)
        noisy_p = dropout(z_p, _UAI_DROPOUT, self.training)
        rebuilt = self.decoder(torch.cat([noisy_p, z_n], 1)).sigmoid()
        confusion = self._confusion(z_p, z_n)
        predicting = self.prediction_loss(z_p, batch.y)
        return predicting + self.reconstruction_weight * mse_loss(rebuilt, batch.image) + self.weight * confusion

    def adversary_parameters(self) -> list[nn.Parameter]:
        return list(self.disentanglers.parameters())

    def train_adversary(self, optimizer: torch.optim.Optimizer, draw: Callable[[], Batch]) -> None:
        z_p, z_n = self._seen
        for _ in range(self.adversary_steps):
            if self.fresh_batches:
                with torch.no_grad():
                    z_p, z_n = self._embed(draw().x)
            descend(optimizer, self._guessing_loss(z_p, z_n, z_p, z_n))


class StrongCai(Cai):
    """CAI whose discriminator reads the whitened code, and so needs no batch norm."""

    adversary_speed = 2.0

    def __init__(self, networks: Networks, weight: float, adversary_steps: int) -> None:
        super().__init__(networks, weight, adversary_steps)
        self.discriminator = _two_layers(networks.predictive, HIDDEN, networks.levels)

    def shown(self, code: Tensor) -> Tensor:
        return _whitened(code)


class StrongUai(Uai):
    """UAI whose disentanglers have a hidden layer, and work between whitened codes.

    The encoder maximises their error. Pushing their guesses towards noise, as published, leaves s readable even then.
    """

    adversary_speed = 2.0
    reconstruction_weight = _STRONG_RECONSTRUCTION_WEIGHT

    def __init__(self, networks: Networks, weight: float, adversary_steps: int) -> None:
        super().__init__(networks, weight, adversary_steps, fresh_batches=False)
        from_p = _two_layers(networks.predictive, _DISENTANGLER_HIDDEN, networks.nuisance)
        from_n = _two_layers(networks.nuisance, _DISENTANGLER_HIDDEN, networks.predictive)
        self.disentanglers = nn.ModuleList([from_p, from_n])

    def _guessing_loss(self, z_p: Tensor, z_n: Tensor, target_p: Tensor, target_n: Tensor) -> Tensor:
        from_p, from_n = self.disentanglers
        return mse_loss(from_p(z_p), target_n) + mse_loss(from_n(z_n), target_p)

    def _confusion(self, z_p: Tensor, z_n: Tensor) -> Tensor:
        white_p = _whitened(z_p)
        white_n = _whitened(z_n)
        self._seen = white_p.detach(), white_n.detach()
        return -self._guessing_loss(white_p, white_n, white_p, white_n)


def _two_layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def _whitened(code: Tensor) -> Tensor:
    centred = code - code.mean(0)
    return divided(centred, centred.T @ centred / len(code), _LEAST_VARIANCE)


def _uniform_like(code: Tensor) -> Tensor:
    """Noise over the range of tanh."""
    return 2 * torch.rand_like(code) - 1
