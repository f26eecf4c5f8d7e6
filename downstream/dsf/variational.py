"""The two baselines with Gaussian codes, which need s in training: VFAE and CVIB."""

import math

import torch
from torch import Tensor, nn

from depbench.downstream.dsf.model import Batch, Code, Model, reconstruction_loss
from depbench.downstream.dsf.networks import HIDDEN, Networks
from depbench.estimators.transforms import standardize

_KERNEL_WIDTHS = (2.0, 0.4, 0.08)  # In mean squared z-scores: the whole batch, a few classes, and one class.
_MIN_KERNEL_EXPONENT = -30  # The kernel is as good as 0 there, and a CPU is slow on the subnormal numbers further down.
_MAX_LOG_VARIANCE = 12  # Either way. It keeps the ratio of two variances within float32.


def _gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """A layer's outputs as the means and log variances of a diagonal Gaussian."""
    mean, log_variance = outputs.chunk(2, 1)
    return mean, log_variance.clamp(-_MAX_LOG_VARIANCE, _MAX_LOG_VARIANCE)


def _draw(mean: Tensor, log_variance: Tensor) -> Code:
    return Code(mean + (log_variance / 2).exp() * torch.randn_like(mean), mean, mean)


def gaussian_kl(mean: Tensor, log_variance: Tensor, other_mean: Tensor, other_log_variance: Tensor) -> Tensor:
    """KL between diagonal Gaussians, row by row, averaged over the rows."""
    gap = log_variance - other_log_variance
    from_variances = gap.exp() - gap - 1
    from_means = (mean - other_mean).square() * (-other_log_variance).exp()
    return (from_variances + from_means).sum(1).mean() / 2


def pairwise_kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    """The mean of KL(q_i ‖ q_j) over all pairs of rows. The log terms cancel, and the rest is moments."""
    centred = mean - mean.mean(0)
    spread = log_variance.exp().mean(0) + centred.square().mean(0) + centred.square()
    precision = (-log_variance).exp()
    return ((spread * precision).mean(0) - 1).sum() / 2


def group_mmd(code: Tensor, members: Tensor) -> Tensor:
    """The sum over the groups of the squared MMD between a group and the whole batch. ``members`` is one-hot.

    It is unbiased, because an encoder can lower the bias in place of the MMD by throwing out one far row. Columns
    are standardised and the kernel has three widths, so s can hide neither in a faint column nor inside a class.
    """
    rows = len(code)
    sizes = members.sum(0)
    sums = members.T @ _kernel_between_rows(code)  # (groups, rows): each row's kernel with a whole group.
    within = (sums * members.T).sum(1) / (sizes * (sizes - 1)).clamp(min=1)
    across = sums.sum(1) / (sizes * (rows - 1)).clamp(min=1)
    overall = sums.sum() / (rows * (rows - 1))
    squared_mmd = within - 2 * across + overall
    has_a_pair = sizes > 1
    return (squared_mmd * has_a_pair).sum()


def _kernel_between_rows(code: Tensor) -> Tensor:
    """The sum of the Gaussian kernels, (rows, rows), with 0 on the diagonal."""
    scores = standardize(code, robust=False)
    norms = scores.square().sum(1)
    distances = (norms[:, None] + norms - 2 * scores @ scores.T) / code.shape[1]
    off_diagonal = 1 - torch.eye(len(code), dtype=code.dtype, device=code.device)
    kernel = torch.zeros_like(distances)
    for width in _KERNEL_WIDTHS:
        exponent = (-distances / width).clamp(min=_MIN_KERNEL_EXPONENT)
        kernel = kernel + off_diagonal * exponent.exp()
    return kernel


def _given_label(width: int, classes: int) -> nn.Module:
    """From a code and a one-hot label to the parameters of a Gaussian of the code's width."""
    return nn.Sequential(nn.Linear(width + classes, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 2 * width))


class Vfae(Model):
    """The variational fair autoencoder (Louizos et al. 2016): CE + the negative ELBO per pixel + β MMD.

    That is the published loss with α at the number of pixels. Its encoder reads s, so it cannot be run on a
    level that it has not seen.
    """

    encodes_s = True

    def __init__(self, networks: Networks, weight: float) -> None:
        super().__init__(networks)
        self.weight = weight
        width = networks.predictive
        self.head = nn.Linear(self.features + networks.levels, 2 * width)
        self.decoder = networks.decoder(width + networks.levels)
        self.second_encoder = _given_label(width, networks.classes)
        self.first_prior = _given_label(width, networks.classes)

    def _posterior(self, x: Tensor, s: Tensor | None) -> tuple[Tensor, Tensor]:
        return _gaussian(self.head(torch.cat([self.trunk(x), self.one_hot_s(s, x)], 1)))

    def encode(self, x: Tensor, s: Tensor | None) -> tuple[Code, None]:
        return _draw(*self._posterior(x, s)), None

    def loss(self, batch: Batch) -> Tensor:
        s = self.one_hot_s(batch.s, batch.x)
        y = nn.functional.one_hot(batch.y, self.networks.classes).to(batch.x)
        first = self._posterior(batch.x, batch.s)
        z1 = _draw(*first).sample
        second = _gaussian(self.second_encoder(torch.cat([z1, y], 1)))
        z2 = _draw(*second).sample
        prior = _gaussian(self.first_prior(torch.cat([z2, y], 1)))
        zero = torch.zeros_like(z2)
        divergence = gaussian_kl(*first, *prior) + gaussian_kl(*second, zero, zero)
        rebuilding = reconstruction_loss(self.decoder(torch.cat([z1, s], 1)), batch.image)
        bound = rebuilding + divergence / math.prod(self.networks.shape)
        return self.prediction_loss(z1, batch.y) + bound + self.weight * group_mmd(z1, s)


class Cvib(Model):
    """The conditional variational bottleneck (Moyer et al. 2018): CE + λ (−log p(x | z, s)) + (β + λ) K.

    K is the mean pairwise KL, which bounds I(z : x). ``weight`` is β, and ``gamma`` is the paper's λ.
    """

    def __init__(self, networks: Networks, weight: float, gamma: float) -> None:
        super().__init__(networks)
        self.weight = weight
        self.gamma = gamma
        self.head = nn.Linear(self.features, 2 * networks.predictive)
        self.decoder = networks.decoder(networks.predictive + networks.levels)

    def _posterior(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return _gaussian(self.head(self.trunk(x)))

    def encode(self, x: Tensor, s: Tensor | None) -> tuple[Code, None]:
        return _draw(*self._posterior(x)), None

    def loss(self, batch: Batch) -> Tensor:
        posterior = self._posterior(batch.x)
        z = _draw(*posterior).sample
        logits = self.decoder(torch.cat([z, self.one_hot_s(batch.s, z)], 1))
        rebuilding = math.prod(self.networks.shape) * reconstruction_loss(logits, batch.image)
        bottleneck = (self.weight + self.gamma) * pairwise_kl(*posterior)
        return self.prediction_loss(z, batch.y) + self.gamma * rebuilding + bottleneck
