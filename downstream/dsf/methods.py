"""The methods that learn an embedding z_p which predicts the label y and hides a nuisance s.

DSF never sees s. It limits the rate I(z_p : x), which an echo channel gives exactly, and offers a second embedding z_n
in which the decoder can find the nuisance. With CE the cross-entropy of y and R the reconstruction loss, it minimises

    CE + R + λ I(z_p : x) + γ dependence(z_p, z_n).

The baselines are variational (VFAE, CVIB), adversarial (CAI, UAI), or penalise the embedding given y. The adversarial
ones come as published and strengthened. As published, both leave s nearly as predictable as a plain network does: the
encoder shrinks the directions that hold s, and an adversary on the raw embedding loses sight of them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, mse_loss

from depbench.downstream.data.images import as_input
from depbench.downstream.dsf.networks import HIDDEN, STYLES, Networks
from depbench.downstream.stacked_penalties import PenaltyByClass
from depbench.downstream.training import descend
from depbench.estimators.echo.channel import EchoChannel
from depbench.estimators.penalty import Penalty
from depbench.estimators.transforms import standardize, whiten


class Batch(NamedTuple):
    """``x`` is what the encoder reads: the images, or a frozen stem's features of the ``pixels`` (uint8)."""

    x: Tensor
    y: Tensor
    s: Tensor
    pixels: Tensor | None = None

    @property
    def image(self) -> Tensor:
        """What a decoder rebuilds: in [0, 1], of shape (rows, channels, height, width)."""
        return self.x if self.pixels is None else as_input(self.pixels)


@dataclass(frozen=True)
class Embedding:
    """One embedding of a batch. A deterministic one has the same tensor in its first three fields.

    Attributes:
        sample: The embedding with its noise, as the predictor meets it in training.
        mean: The embedding without noise, f(x).
        expected: The embedding with its noise replaced by the noise's mean. Only echo noise has a mean other than 0.
        rate: An echo embedding's information about x, in nats for each row.
    """

    sample: Tensor
    mean: Tensor
    expected: Tensor
    rate: Tensor | None = None

    @staticmethod
    def exact(values: Tensor) -> "Embedding":
        return Embedding(values, values, values)


class Model(nn.Module):
    """An encoder and a predictor of y. Subclasses add the rest, after these two.

    That order gives every method the same initial trunk and predictor under one seed.
    """

    encodes_s: ClassVar[bool] = False
    adversary_speed: ClassVar[float] = 10.0  # Its learning rate over the main one.

    def __init__(self, networks: Networks) -> None:
        super().__init__()
        self.networks = networks
        self.trunk, self.features = networks.trunk()
        self.predictor = networks.predictor()

    def encode(self, x: Tensor, s: Tensor | None) -> tuple[Embedding, Embedding | None]:
        """z_p, and z_n if the method has one. ``s`` is given only where ``encodes_s``."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def adversary_parameters(self) -> list[nn.Parameter]:
        """Those that ``train_adversary`` moves, and the main optimiser does not."""
        return []

    def train_adversary(self, optimizer: torch.optim.Optimizer, draw: Callable[[], Batch]) -> None:
        """Called after each main step, if there is an adversary. ``draw`` gives a fresh batch."""

    def predict(self, embedding: Tensor) -> Tensor:
        """Scores of the classes, from a z_p that ``encode`` gave."""
        return self.predictor(embedding)

    def prediction_loss(self, embedding: Tensor, y: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self.predictor(embedding), y)

    def one_hot_s(self, s: Tensor | None, like: Tensor) -> Tensor:
        assert s is not None
        return nn.functional.one_hot(s, self.networks.levels).to(like)


def reconstruction_loss(logits: Tensor, x: Tensor) -> Tensor:
    """−log p(x | embedding) of Bernoulli pixels, in nats for each pixel."""
    return nn.functional.binary_cross_entropy_with_logits(logits, x)


class Plain(Model):
    """The predictor's loss alone."""

    def __init__(self, networks: Networks) -> None:
        super().__init__(networks)
        self.head = nn.Linear(self.features, networks.predictive)

    def embed(self, x: Tensor) -> Tensor:
        return self.networks.squash(self.head(self.trunk(x)))

    def encode(self, x: Tensor, s: Tensor | None) -> tuple[Embedding, None]:
        return Embedding.exact(self.embed(x)), None

    def loss(self, batch: Batch) -> Tensor:
        return self.prediction_loss(self.embed(batch.x), batch.y)


# Without noise: the predicted label as the embedding, and a penalty given y


class Label(Plain):
    """The plain network, whose embedding is its predicted class, one-hot. It is of no use for any other task."""

    def encode(self, x: Tensor, s: Tensor | None) -> tuple[Embedding, None]:
        predicted = self.predictor(self.embed(x)).argmax(1)
        return Embedding.exact(nn.functional.one_hot(predicted, self.networks.classes).to(torch.float32)), None

    def predict(self, embedding: Tensor) -> Tensor:
        return embedding


class Erasing(Plain):
    """CE + λ × a penalty between the embedding and s, given y.

    Args:
        erase: The penalty's name.
        rows: In a batch.
    """

    def __init__(self, networks: Networks, weight: float, erase: str, rows: int) -> None:
        super().__init__(networks)
        self.weight = weight
        self.penalty = PenaltyByClass(erase, networks.levels, networks.classes, rows)

    def loss(self, batch: Batch) -> Tensor:
        embedding = self.embed(batch.x)
        return self.prediction_loss(embedding, batch.y) + self.weight * self.penalty(embedding, batch.s, batch.y)


# DSF. Each loss is the paper's objective negated, at α = 1.

_PUBLISHED_FLATNESS = 16


class EchoHead(nn.Module):
    """f = tanh(a) and log S = log r + logsigmoid(b), for linear a and b, where r is the channel's clip.

    The published networks have tanh(a / 16), as the echo paper does. The light ones let f saturate, which gathers
    each class at a corner of the cube in fewer steps.
    """

    def __init__(self, features: int, width: int, style: str, squash: Callable[[Tensor], Tensor] = torch.tanh) -> None:
        super().__init__()
        self.flatness = _PUBLISHED_FLATNESS if STYLES[style].is_published else 1
        self.squash = squash
        self.linear = nn.Linear(features, 2 * width)
        self.channel = EchoChannel()
        nn.init.zeros_(self.linear.bias)

    def forward(self, features: Tensor) -> Embedding:
        a, b = self.linear(features).chunk(2, 1)
        f = self.squash(a / self.flatness)
        log_s = self.channel.max_log_s(len(a)) + nn.functional.logsigmoid(b)
        sample, rate = self.channel(f, log_s)
        return Embedding(sample, f, _expected_embedding(f.detach(), log_s.detach().exp()), rate)


def _expected_embedding(f: Tensor, scale: Tensor) -> Tensor:
    """f + S m. The noise is distributed as the embedding is, so its mean m solves m = E f + m E S."""
    return f + scale * f.mean(0) / (1 - scale.mean(0))


class DsfE(Model):
    """The exact information bottleneck: CE + λ I(z_p : x)."""

    def __init__(self, networks: Networks, weight: float) -> None:
        super().__init__(networks)
        self.weight = weight
        self.head = EchoHead(self.features, networks.predictive, networks.style, networks.squash)

    def encode(self, x: Tensor, s: Tensor | None) -> tuple[Embedding, None]:
        return self.head(self.trunk(x)), None

    def loss(self, batch: Batch) -> Tensor:
        embedding, _ = self.encode(batch.x, None)
        return self.prediction_loss(embedding.sample, batch.y) + self.weight * _rate(embedding)


class _TwoEmbeddings(Model):
    def __init__(self, networks: Networks, weight: float, gamma: float) -> None:
        super().__init__(networks)
        self.weight = weight
        self.gamma = gamma
        self.head = EchoHead(self.features, networks.predictive, networks.style, networks.squash)
        self.nuisance_head = EchoHead(self.features, networks.nuisance, networks.style, networks.squash)
        self.decoder = networks.decoder(networks.predictive + networks.nuisance)

    def encode(self, x: Tensor, s: Tensor | None) -> tuple[Embedding, Embedding]:
        features = self.trunk(x)
        return self.head(features), self.nuisance_head(features)

    def loss(self, batch: Batch) -> Tensor:
        z_p, z_n = self.encode(batch.x, None)
        logits = self.decoder(torch.cat([z_p.sample, z_n.sample], 1))
        rebuilding = reconstruction_loss(logits, batch.image)
        shared = self.prediction_loss(z_p.sample, batch.y) + rebuilding + self.weight * _rate(z_p)
        return shared + self.gamma * self.dependence(z_p, z_n, rebuilding)

    def dependence(self, z_p: Embedding, z_n: Embedding, rebuilding: Tensor) -> Tensor:
        raise NotImplementedError


class DsfC(_TwoEmbeddings):
    """Eq. 13, where I(z_p : z_n) = I(z_p : x) + I(z_n : x) − I(x : {z_p, z_n}) and the decoder bounds the last."""

    def dependence(self, z_p: Embedding, z_n: Embedding, rebuilding: Tensor) -> Tensor:
        return _rate(z_p) + _rate(z_n) + rebuilding


class DsfPenalised(_TwoEmbeddings):
    """Eq. 15, with any penalty in the place of HSIC."""

    def __init__(self, networks: Networks, weight: float, gamma: float, penalty: Penalty) -> None:
        super().__init__(networks, weight, gamma)
        self.penalty = penalty

    def dependence(self, z_p: Embedding, z_n: Embedding, rebuilding: Tensor) -> Tensor:
        # Scored first: a model that has just seen this batch would find dependence in its noise.
        value = self.penalty(z_p.sample, z_n.sample)
        self.penalty.update(z_p.sample.detach(), z_n.sample.detach())
        return value


def _rate(embedding: Embedding) -> Tensor:
    assert embedding.rate is not None
    return embedding.rate.mean()


# The variational baselines, which need s in training

_KERNEL_WIDTHS = (2.0, 0.4, 0.08)  # In mean squared z-scores: the whole batch, a few classes, and one class.
_MIN_KERNEL_EXPONENT = -30  # The kernel is as good as 0 there, and a CPU is slow on the subnormal numbers further down.
_MAX_LOG_VARIANCE = 12  # Either way. It keeps the ratio of two variances within float32.


def _gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """A layer's outputs as the means and log variances of a diagonal Gaussian."""
    mean, log_variance = outputs.chunk(2, 1)
    return mean, log_variance.clamp(-_MAX_LOG_VARIANCE, _MAX_LOG_VARIANCE)


def _draw(mean: Tensor, log_variance: Tensor) -> Embedding:
    return Embedding(mean + (log_variance / 2).exp() * torch.randn_like(mean), mean, mean)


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


def group_mmd(embedding: Tensor, members: Tensor) -> Tensor:
    """The sum over the groups of the squared MMD between a group and the whole batch. ``members`` is one-hot.

    It is unbiased, because an encoder can lower the bias in place of the MMD by throwing out one far row. Columns
    are standardised and the kernel has three widths, so s can hide neither in a faint column nor inside a class.
    """
    rows = len(embedding)
    sizes = members.sum(0)
    sums = members.T @ _kernel_between_rows(embedding)  # (groups, rows): each row's kernel with a whole group.
    within = (sums * members.T).sum(1) / (sizes * (sizes - 1)).clamp(min=1)
    across = sums.sum(1) / (sizes * (rows - 1)).clamp(min=1)
    overall = sums.sum() / (rows * (rows - 1))
    squared_mmd = within - 2 * across + overall
    has_a_pair = sizes > 1
    return (squared_mmd * has_a_pair).sum()


def _kernel_between_rows(embedding: Tensor) -> Tensor:
    """The sum of the Gaussian kernels, (rows, rows), with 0 on the diagonal."""
    scores = standardize(embedding, robust=False)
    norms = scores.square().sum(1)
    distances = (norms[:, None] + norms - 2 * scores @ scores.T) / embedding.shape[1]
    off_diagonal = 1 - torch.eye(len(embedding), dtype=embedding.dtype, device=embedding.device)
    kernel = torch.zeros_like(distances)
    for width in _KERNEL_WIDTHS:
        exponent = (-distances / width).clamp(min=_MIN_KERNEL_EXPONENT)
        kernel = kernel + off_diagonal * exponent.exp()
    return kernel


def _given_label(width: int, classes: int) -> nn.Module:
    """From an embedding and a one-hot label to the parameters of a Gaussian of the embedding's width."""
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

    def encode(self, x: Tensor, s: Tensor | None) -> tuple[Embedding, None]:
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

    def encode(self, x: Tensor, s: Tensor | None) -> tuple[Embedding, None]:
        return _draw(*self._posterior(x)), None

    def loss(self, batch: Batch) -> Tensor:
        posterior = self._posterior(batch.x)
        z = _draw(*posterior).sample
        logits = self.decoder(torch.cat([z, self.one_hot_s(batch.s, z)], 1))
        rebuilding = math.prod(self.networks.shape) * reconstruction_loss(logits, batch.image)
        bottleneck = (self.weight + self.gamma) * pairwise_kl(*posterior)
        return self.prediction_loss(z, batch.y) + self.gamma * rebuilding + bottleneck


# The adversarial baselines: CAI needs s in training, and UAI does not

# UAI's published loss is 100 CE + 0.1 MSE, and its decoder sees z_p through this dropout.
_UAI_RECONSTRUCTION_WEIGHT = 0.1 / 100
_UAI_DROPOUT = 0.5
# Strengthened, the reconstruction must outweigh the adversaries, or z_n never takes up the nuisance.
_STRONG_RECONSTRUCTION_WEIGHT = 10.0
_DISENTANGLER_HIDDEN = 64
_WHITENING_RIDGE = 1e-5  # A saturated column has no variance.


class Cai(Plain):
    """Controllable adversarial invariance (Xie et al. 2017).

    A discriminator minimises the cross-entropy of s, and the encoder maximises γ times it.

    Args:
        adversary_steps: The discriminator's steps on each batch's embeddings. The published one step lags behind an
            encoder that learns fast, which then moves s about and does not remove it.
    """

    adversary_speed = 1.0

    def __init__(self, networks: Networks, weight: float, adversary_steps: int) -> None:
        super().__init__(networks)
        self.weight = weight
        self.adversary_steps = adversary_steps
        self.discriminator = networks.discriminator()

    def loss(self, batch: Batch) -> Tensor:
        embedding = self.embed(batch.x)
        shown = self.shown(embedding)
        self._seen = shown.detach(), batch.s
        predicting = self.prediction_loss(embedding, batch.y)
        guessing = cross_entropy(self.discriminator(shown), batch.s)
        return predicting - self.weight * guessing

    def shown(self, embedding: Tensor) -> Tensor:
        """What the discriminator reads."""
        return embedding

    def adversary_parameters(self) -> list[nn.Parameter]:
        return list(self.discriminator.parameters())

    def train_adversary(self, optimizer: torch.optim.Optimizer, draw: Callable[[], Batch]) -> None:
        embedding, s = self._seen
        for _ in range(self.adversary_steps):
            descend(optimizer, cross_entropy(self.discriminator(embedding), s))


class Uai(Model):
    """Unsupervised adversarial invariance (Jaiswal et al. 2018), with the published loss divided by 100.

    The decoder sees z_p through dropout. Two disentanglers learn to predict each embedding from the other, and the
    encoder pushes their guesses towards uniform noise. The published ``weight`` of that push is 0.01.

    Args:
        adversary_steps: The disentanglers' steps after each main step.
        fresh_batches: Encode a new batch for each of those, as published. Otherwise they reuse the main step's.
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

    def encode(self, x: Tensor, s: Tensor | None) -> tuple[Embedding, Embedding]:
        z_p, z_n = self._embed(x)
        return Embedding.exact(z_p), Embedding.exact(z_n)

    def _embed(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.trunk(x)
        return self.networks.squash(self.head(features)), self.networks.squash(self.nuisance_head(features))

    def _guessing_loss(self, z_p: Tensor, z_n: Tensor, target_p: Tensor, target_n: Tensor) -> Tensor:
        from_p, from_n = self.disentanglers
        return mse_loss(from_p(z_p).tanh(), target_n) + mse_loss(from_n(z_n).tanh(), target_p)

    def _confusion(self, z_p: Tensor, z_n: Tensor) -> Tensor:
        """The encoder's side of the game. It also notes the embeddings that the disentanglers train on next."""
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
    """CAI whose discriminator reads the whitened embedding, and so needs no batch norm."""

    adversary_speed = 2.0

    def __init__(self, networks: Networks, weight: float, adversary_steps: int) -> None:
        super().__init__(networks, weight, adversary_steps)
        self.discriminator = _two_layers(networks.predictive, HIDDEN, networks.levels)

    def shown(self, embedding: Tensor) -> Tensor:
        return whiten(embedding, ridge=_WHITENING_RIDGE)


class StrongUai(Uai):
    """UAI whose disentanglers have a hidden layer, and work between whitened embeddings.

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
        white_p = whiten(z_p, ridge=_WHITENING_RIDGE)
        white_n = whiten(z_n, ridge=_WHITENING_RIDGE)
        self._seen = white_p.detach(), white_n.detach()
        return -self._guessing_loss(white_p, white_n, white_p, white_n)


def _two_layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def _uniform_like(embedding: Tensor) -> Tensor:
    """Noise over the range of tanh."""
    return 2 * torch.rand_like(embedding) - 1
