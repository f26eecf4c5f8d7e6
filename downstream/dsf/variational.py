"""The two baselines with Gaussian codes, which need s in training: VFAE and CVIB."""

import math

import torch
from torch import Tensor, nn

from depbench.downstream.dsf.model import Batch, Code, Model, reconstruction_loss
from depbench.downstream.dsf.networks import HIDDEN, Networks
from depbench.estimators.transforms import standardize

_KERNEL_WIDTHS = (2.0, 0.4, 0.08)


def _gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """A layer's outputs as the means and log variances of a diagonal Gaussian."""
    mean, log_variance = outputs.chunk(2, 1)
    return mean, log_variance.clamp(-12, 12)


def _draw(mean: Tensor, log_variance: Tensor) -> Code:
    return Code(mean + (log_variance / 2).exp() * torch.randn_like(mean), mean, mean)


def gaussian_kl(mean: Tensor, log_variance: Tensor, other_mean: Tensor, other_log_variance: Tensor) -> Tensor:
    """KL between diagonal Gaussians, row by row, averaged over the rows."""
    gap = log_variance - other_log_variance
    return (gap.exp() - gap - 1 + (mean - other_mean).square() * (-other_log_variance).exp()).sum(1).mean() / 2


def pairwise_kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    """The mean of KL(q_i ‖ q_j) over all pairs of rows. The log terms cancel, and the rest is moments."""
    centred = mean - mean.mean(0)
    spread = log_variance.exp().mean(0) + centred.square().mean(0) + centred.square()
    return ((spread * (-log_variance).exp()).mean(0) - 1).sum() / 2


def group_mmd(code: Tensor, members: Tensor) -> Tensor:
    """The sum over the groups of the squared MMD between a group and the whole batch. ``members`` is one-hot.

    It is unbiased, because an encoder can lower the bias in place of the MMD by throwing out one far row. Columns
    are standardised and the kernel has three widths, so s can hide neither in a faint column nor inside a class.
    """
    scores = standardize(code, robust=False)
    norms, others = scores.square().sum(1), 1 - torch.eye(len(code), dtype=code.dtype, device=code.device)
    distances = (norms[:, None] + norms - 2 * scores @ scores.T) / code.shape[1]
    kernel = sum(others * (-distances / width).clamp(min=-30).exp() for width in _KERNEL_WIDTHS)
    sizes, sums = members.sum(0), members.T @ kernel
    within = (sums * members.T).sum(1) / (sizes * (sizes - 1)).clamp(min=1)
    across = sums.sum(1) / (sizes * (len(code) - 1)).clamp(min=1)
    return ((within - 2 * across + sums.sum() / (len(code) * (len(code) - 1))) * (sizes > 1)).sum()


class Vfae(Model):
    """The variational fair autoencoder (Louizos et al. 2016): CE + the negative ELBO per pixel + β MMD.

    That is the published loss with α at the number of pixels. Its encoder reads s, so it cannot be run on a
    level that it has not seen.
    """

    encodes_s = True

    def __init__(self, networks: Networks, weight: float) -> None:
        super().__init__(networks)
        self.weight, width = weight, networks.predictive
        self.head = nn.Linear(self.features + networks.levels, 2 * width)
        self.decoder = networks.decoder(width + networks.levels)
        self.second_encoder, self.first_prior = (
            nn.Sequential(nn.Linear(width + networks.classes, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 2 * width))
            for _ in range(2)
        )

    def _posterior(self, x: Tensor, s: Tensor | None) -> tuple[Tensor, Tensor]:
        return _gaussian(self.head(torch.cat([self.trunk(x), self.one_hot_s(s, x)], 1)))

    def encode(self, x: Tensor, s: Tensor | None) -> tuple[Code, None]:
        return _draw(*self._posterior(x, s)), None

    def loss(self, batch: Batch) -> Tensor:
        s, y = self.one_hot_s(batch.s, batch.x), nn.functional.one_hot(batch.y, self.networks.classes).to(batch.x)
        first = self._posterior(batch.x, batch.s)
        z1 = _draw(*first).sample
        second = _gaussian(self.second_encoder(torch.cat([z1, y], 1)))
        prior = _gaussian(self.first_prior(torch.cat([_draw(*second).sample, y], 1)))
        divergence = gaussian_kl(*first, *prior) + gaussian_kl(*second, torch.zeros_like(z1), torch.zeros_like(z1))
        rebuilding = reconstruction_loss(self.decoder(torch.cat([z1, s], 1)), batch.x)
        bound = rebuilding + divergence / math.prod(self.networks.shape)
        return self.prediction_loss(z1, batch.y) + bound + self.weight * group_mmd(z1, s)


class Cvib(Model):
    """The conditional variational bottleneck (Moyer et al. 2018): CE + λ (−log p(x | z, s)) + (β + λ) K.

    K is the mean pairwise KL, which bounds I(z : x). ``weight`` is β, and ``gamma`` is the paper's λ.
    """

    def __init__(self, networks: Networks, weight: float, gamma: float) -> None:
        super().__init__(networks)
        self.weight, self.gamma = weight, gamma
        self.head = nn.Linear(self.features, 2 * networks.predictive)
        self.decoder = networks.decoder(networks.predictive + networks.levels)

    def encode(self, x: Tensor, s: Tensor | None) -> tuple[Code, None]:
        return _draw(*_gaussian(self.head(self.trunk(x)))), None

    def loss(self, batch: Batch) -> Tensor:
        posterior = _gaussian(self.head(self.trunk(batch.x)))
        z = _draw(*posterior).sample
        logits = self.decoder(torch.cat([z, self.one_hot_s(batch.s, z)], 1))
        rebuilding = math.prod(self.networks.shape) * reconstruction_loss(logits, batch.x)
        bottleneck = (self.weight + self.gamma) * pairwise_kl(*posterior)
        return self.prediction_loss(z, batch.y) + self.gamma * rebuilding + bottleneck
