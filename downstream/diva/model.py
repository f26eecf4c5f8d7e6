"""DIVA (Ilse et al. 2019), the plain classifier, and the penalty as CHI2 prints it.

DIVA is a variational autoencoder with three Gaussian embeddings: z_d for the domain d, z_y for the class y, and z_x for
the rest. With k = log q(z | x) − log p(z | ·) for each, a labelled image has the loss

    −log p(x | z) + β (k_d + k_x + k_y) + α_d CE_d + α_y CE_y.

These are CHI2 Eqs. 28 to 31, with Eq. 30's logarithms restored. CHI2 adds a penalty between z_y and z_d.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear, softplus
from torch.optim.adam import adam

from depbench.downstream.diva.networks import LATENT_WIDTH, Networks, dense, initialise
from depbench.estimators.penalty import Penalty, Stratum

_MIN_DEVIATION = 1e-7  # As published. A softplus can round to 0, whose logarithm the loss would take.


class Gaussian(NamedTuple):
    """Diagonal, with one row for each example."""

    mean: Tensor
    deviation: Tensor

    def sample(self) -> Tensor:
        return torch.addcmul(self.mean, self.deviation, torch.randn_like(self.mean))

    def log_prob(self, embedding: Tensor) -> Tensor:
        terms = 0.5 * ((embedding - self.mean) / self.deviation).square() + self.deviation.log()
        return -terms.sum(-1) - 0.5 * LATENT_WIDTH * math.log(2 * math.pi)


class _Head(nn.Module):
    def __init__(self, body: nn.Module, width: int) -> None:
        super().__init__()
        self.body = body
        self.mean = nn.Linear(width, LATENT_WIDTH)
        self.deviation = nn.Linear(width, LATENT_WIDTH)

    def forward(self, inputs: Tensor) -> Gaussian:
        features = self.body(inputs)
        return Gaussian(self.mean(features), softplus(self.deviation(features)) + _MIN_DEVIATION)


def _conditional_prior(parts: Networks, levels: int) -> _Head:
    """From a one-hot label to a Gaussian."""
    return _Head(nn.Sequential(dense(levels, LATENT_WIDTH), parts.activation()), LATENT_WIDTH)


def _one_hot_rows(levels: int, like: Tensor) -> Tensor:
    return torch.eye(levels, dtype=like.dtype, device=like.device)


class Terms(NamedTuple):
    """The parts of the loss, each summed over the batch, and the embeddings that were drawn for it.

    For unlabelled images, ``k_y`` is Σ_y q(y | z_y) k_y(y), and ``label`` is KL(q(y | z_y) ‖ p(y)). Otherwise
    ``label`` is the cross-entropy of y.
    """

    reconstruction: Tensor
    k_d: Tensor
    k_x: Tensor
    k_y: Tensor
    domain: Tensor
    label: Tensor
    z_d: Tensor
    z_y: Tensor
    z_y_mean: Tensor


class Classifier(nn.Module):
    """DIVA's path from an image to its class. Alone, it trains on the mean embedding, and is the plain network."""

    def __init__(self, parts: Networks, classes: int) -> None:
        super().__init__()
        self.encoder = _Head(*parts.class_body())
        self.head = nn.Sequential(parts.activation(), nn.Linear(LATENT_WIDTH, classes))
        initialise(self)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(x).mean)


class Diva(nn.Module):
    """Three embeddings: z_d for the domain, z_y for the class, and z_x for the rest."""

    log_prior: Tensor

    def __init__(self, parts: Networks, domains: int, prior: Sequence[float], alpha_d: float, alpha_y: float) -> None:
        super().__init__()
        self.classifier = Classifier(parts, len(prior))  # First, so that one seed starts it as the plain network.
        self.encoder_d = _Head(*parts.other_body())
        self.encoder_x = _Head(*parts.other_body())
        self.prior_d = _conditional_prior(parts, domains)
        self.prior_y = _conditional_prior(parts, len(prior))
        self.head_d = nn.Sequential(parts.activation(), nn.Linear(LATENT_WIDTH, domains))
        self.decoder = parts.decoder()
        self.likelihood = parts.likelihood
        self.domains = domains
        self.alpha_d = alpha_d
        self.alpha_y = alpha_y
        self.register_buffer("log_prior", torch.tensor(prior).log())
        for part in self.children():
            if part is not self.classifier:
                initialise(part)

    def encode(self, x: Tensor) -> tuple[Gaussian, Gaussian, Gaussian]:
        """q(z_d | x), q(z_x | x) and q(z_y | x)."""
        return self.encoder_d(x), self.encoder_x(x), self.classifier.encoder(x)

    def decode(self, z_d: Tensor, z_x: Tensor, z_y: Tensor) -> Tensor:
        return self.decoder(torch.cat([z_d, z_x, z_y], 1))

    def terms(self, x: Tensor, d: Tensor, y: Tensor | None) -> Terms:
        """With one draw of each embedding, so each k is log q(z | x) − log p(z | ·)."""
        q_d, q_x, q_y = self.encode(x)
        z_d = q_d.sample()
        z_x = q_x.sample()
        z_y = q_y.sample()
        k_d = q_d.log_prob(z_d) - self.prior_d(_one_hot_rows(self.domains, x)[d]).log_prob(z_d)
        standard = Gaussian(z_x.new_zeros(LATENT_WIDTH), z_x.new_ones(LATENT_WIDTH))
        k_x = q_x.log_prob(z_x) - standard.log_prob(z_x)
        if y is None:
            k_y, label = self._unlabelled_terms(q_y, z_y)
        else:
            k_y, label = self._labelled_terms(q_y, z_y, y)
        reconstruction = self.likelihood.loss(self.decode(z_d, z_x, z_y), x)
        domain = cross_entropy(self.head_d(z_d), d, reduction="sum")
        return Terms(reconstruction, k_d.sum(), k_x.sum(), k_y.sum(), domain, label, z_d, z_y, q_y.mean)

    def _labelled_terms(self, q_y: Gaussian, z_y: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.classifier.head(z_y)
        classes = _one_hot_rows(len(self.log_prior), z_y)
        k_y = q_y.log_prob(z_y) - self.prior_y(classes[y]).log_prob(z_y)
        return k_y, cross_entropy(logits, y, reduction="sum")

    def _unlabelled_terms(self, q_y: Gaussian, z_y: Tensor) -> tuple[Tensor, Tensor]:
        """Each class counts by the classifier's belief in it."""
        log_beliefs = self.classifier.head(z_y).log_softmax(1)
        classes = _one_hot_rows(len(self.log_prior), z_y)
        log_posterior = q_y.log_prob(z_y)
        expected_log_prior = (log_beliefs.exp() * self.prior_y(classes).log_prob(z_y[:, None])).sum(1)
        k_y = log_posterior - expected_log_prior
        divergence = (log_beliefs.exp() * (log_beliefs - self.log_prior)).sum()
        return k_y, divergence

    def loss(self, terms: Terms, beta: float, is_labelled: bool, beta_y: float = 1.0) -> Tensor:
        bound = terms.reconstruction + beta * (terms.k_d + terms.k_x + beta_y * terms.k_y)
        label_weight = self.alpha_y if is_labelled else 1.0
        return bound + self.alpha_d * terms.domain + label_weight * terms.label


# CHI2 Eq. 11 exactly as printed, with the paper's model of z_d given z_y (its appendix H)

_PRINTED_HIDDEN = 20


class PrintedChi2(Penalty):
    """T · mean_i p(s_i | embedding_i) − 1, where p = N(a(embedding), I) and a has one hidden layer.

    In 64 dimensions that density is at most 2.9e-26, so this is −1 with no gradient to speak of. It is here to
    show that. Each ``update`` is one step of Adam, at its defaults, on the likelihood.

    Args:
        width: That of both embeddings.
        rows: T, the number of training images.
    """

    weights: Tensor  # Both layers, flat. A penalty has no parameters, so they are buffers, as is Adam's state.
    moments: Tensor
    steps: Tensor

    def __init__(self, width: int, rows: int) -> None:
        super().__init__()
        start = [*nn.Linear(width, _PRINTED_HIDDEN).parameters(), *nn.Linear(_PRINTED_HIDDEN, width).parameters()]
        self.rows = rows
        self._shapes = [part.shape for part in start]
        self.register_buffer("weights", torch.cat([part.detach().flatten() for part in start]))
        self.register_buffer("moments", self.weights.new_zeros(2, len(self.weights)))
        self.register_buffer("steps", self.weights.new_zeros(()))

    def _squared_errors(self, weights: Tensor, embedding: Tensor, s: Tensor) -> Tensor:
        parts = weights.split([shape.numel() for shape in self._shapes])
        first, first_bias, second, second_bias = map(Tensor.view, parts, self._shapes)
        hidden = linear(embedding, first, first_bias).relu()
        predicted = linear(hidden, second, second_bias)
        return (s - predicted).square().sum(1)

    # The base class gives this method its ``weight``, by repeating rows.
    def update(self, code: Tensor, s: Tensor, z: Tensor | None = None) -> None:  # type: ignore[override]
        with torch.enable_grad():
            weights = self.weights.detach().requires_grad_()
            loss = 0.5 * self._squared_errors(weights, code.detach(), s.detach()).mean()
        adam(
            params=[self.weights],
            grads=list(torch.autograd.grad(loss, weights)),
            exp_avgs=[self.moments[0]],
            exp_avg_sqs=[self.moments[1]],
            max_exp_avg_sqs=[],
            state_steps=[self.steps],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=1e-3,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )

    def score(self, stratum: Stratum) -> Tensor:
        errors = self._squared_errors(self.weights.clone(), stratum.code, stratum.s)
        log_densities = -0.5 * errors - 0.5 * stratum.s.shape[1] * math.log(2 * math.pi)
        # In logarithms, so that what makes this term vanish is the formula, and not an underflow on the way.
        log_term = log_densities.logsumexp(0) + math.log(self.rows / len(errors))
        return log_term.exp() - 1
