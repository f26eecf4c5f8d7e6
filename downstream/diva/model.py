"""DIVA (Ilse et al. 2019; CHI2 Eqs. 28 to 31, with Eq. 30's logarithms restored), and the plain classifier."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, softplus

from depbench.downstream.diva.networks import CODE, Networks, dense, initialise


class Gaussian(NamedTuple):
    """Diagonal, with one row for each example."""

    mean: Tensor
    deviation: Tensor

    def sample(self) -> Tensor:
        return torch.addcmul(self.mean, self.deviation, torch.randn_like(self.mean))

    def log_prob(self, code: Tensor) -> Tensor:
        terms = 0.5 * ((code - self.mean) / self.deviation).square() + self.deviation.log()
        return -terms.sum(-1) - 0.5 * CODE * math.log(2 * math.pi)


class _Head(nn.Module):
    def __init__(self, body: nn.Module, width: int) -> None:
        super().__init__()
        self.body, self.mean, self.deviation = body, nn.Linear(width, CODE), nn.Linear(width, CODE)

    def forward(self, inputs: Tensor) -> Gaussian:
        features = self.body(inputs)
        return Gaussian(self.mean(features), softplus(self.deviation(features)) + 1e-7)


class Terms(NamedTuple):
    """The parts of the loss, each summed over the batch, and the codes that were drawn for it.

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


class Classifier(nn.Module):
    """DIVA's path from an image to its class. Alone, it trains on the mean code, and is the plain network."""

    def __init__(self, parts: Networks, classes: int) -> None:
        super().__init__()
        self.encoder = _Head(*parts.class_body())
        self.head = nn.Sequential(parts.activation(), nn.Linear(CODE, classes))
        initialise(self)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(x).mean)


class Diva(nn.Module):
    """Three codes: z_d for the domain, z_y for the class, and z_x for the rest."""

    log_prior: Tensor

    def __init__(self, parts: Networks, domains: int, prior: Sequence[float], alpha_d: float, alpha_y: float) -> None:
        super().__init__()
        self.classifier = Classifier(parts, len(prior))  # First, so that one seed starts it as the plain network.
        self.encoder_d, self.encoder_x = _Head(*parts.other_body()), _Head(*parts.other_body())
        self.prior_d, self.prior_y = (
            _Head(nn.Sequential(dense(levels, CODE), parts.activation()), CODE) for levels in (domains, len(prior))
        )
        self.head_d = nn.Sequential(parts.activation(), nn.Linear(CODE, domains))
        self.decoder, self.likelihood = parts.decoder(), parts.likelihood
        self.domains, self.alpha_d, self.alpha_y = domains, alpha_d, alpha_y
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
        """With one draw of each code, so each k is log q(z | x) − log p(z | ·)."""
        q_d, q_x, q_y = self.encode(x)
        z_d, z_x, z_y = q_d.sample(), q_x.sample(), q_y.sample()
        domains, classes = (torch.eye(n, dtype=x.dtype, device=x.device) for n in (self.domains, len(self.log_prior)))
        k_d = q_d.log_prob(z_d) - self.prior_d(domains[d]).log_prob(z_d)
        k_x = q_x.log_prob(z_x) - Gaussian(z_x.new_zeros(CODE), z_x.new_ones(CODE)).log_prob(z_x)
        logits = self.classifier.head(z_y)
        if y is None:
            log_q = logits.log_softmax(1)
            k_y = q_y.log_prob(z_y) - (log_q.exp() * self.prior_y(classes).log_prob(z_y[:, None])).sum(1)
            label = (log_q.exp() * (log_q - self.log_prior)).sum()
        else:
            k_y = q_y.log_prob(z_y) - self.prior_y(classes[y]).log_prob(z_y)
            label = cross_entropy(logits, y, reduction="sum")
        reconstruction = self.likelihood.loss(self.decode(z_d, z_x, z_y), x)
        domain = cross_entropy(self.head_d(z_d), d, reduction="sum")
        return Terms(reconstruction, k_d.sum(), k_x.sum(), k_y.sum(), domain, label, z_d, z_y)

    def loss(self, terms: Terms, beta: float, is_labelled: bool) -> Tensor:
        bound = terms.reconstruction + beta * (terms.k_d + terms.k_x + terms.k_y)
        return bound + self.alpha_d * terms.domain + (self.alpha_y if is_labelled else 1.0) * terms.label
