"""DSF-E, DSF-C and DSF with a penalty between its two codes. Each loss is the paper's objective negated, at α = 1."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from depbench.downstream.dsf.model import Batch, Code, Model, reconstruction_loss
from depbench.downstream.dsf.networks import STYLES, Networks
from depbench.estimators.echo.channel import EchoChannel
from depbench.estimators.penalty import Penalty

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

    def forward(self, features: Tensor) -> Code:
        a, b = self.linear(features).chunk(2, 1)
        f = self.squash(a / self.flatness)
        log_s = self.channel.max_log_s(len(a)) + nn.functional.logsigmoid(b)
        sample, rate = self.channel(f, log_s)
        return Code(sample, f, _expected_code(f.detach(), log_s.detach().exp()), rate)


def _expected_code(f: Tensor, scale: Tensor) -> Tensor:
    """f + S m. The noise is distributed as the code is, so its mean m solves m = E f + m E S."""
    return f + scale * f.mean(0) / (1 - scale.mean(0))


class DsfE(Model):
    """The exact information bottleneck: CE + λ I(z_p : x)."""

    def __init__(self, networks: Networks, weight: float) -> None:
        super().__init__(networks)
        self.weight = weight
        self.head = EchoHead(self.features, networks.predictive, networks.style, networks.squash)

    def encode(self, x: Tensor, s: Tensor | None) -> tuple[Code, None]:
        return self.head(self.trunk(x)), None

    def loss(self, batch: Batch) -> Tensor:
        code, _ = self.encode(batch.x, None)
        return self.prediction_loss(code.sample, batch.y) + self.weight * _rate(code)


class _TwoCodes(Model):
    def __init__(self, networks: Networks, weight: float, gamma: float) -> None:
        super().__init__(networks)
        self.weight = weight
        self.gamma = gamma
        self.head = EchoHead(self.features, networks.predictive, networks.style, networks.squash)
        self.nuisance_head = EchoHead(self.features, networks.nuisance, networks.style, networks.squash)
        self.decoder = networks.decoder(networks.predictive + networks.nuisance)

    def encode(self, x: Tensor, s: Tensor | None) -> tuple[Code, Code]:
        features = self.trunk(x)
        return self.head(features), self.nuisance_head(features)

    def loss(self, batch: Batch) -> Tensor:
        z_p, z_n = self.encode(batch.x, None)
        logits = self.decoder(torch.cat([z_p.sample, z_n.sample], 1))
        rebuilding = reconstruction_loss(logits, batch.image)
        shared = self.prediction_loss(z_p.sample, batch.y) + rebuilding + self.weight * _rate(z_p)
        return shared + self.gamma * self.dependence(z_p, z_n, rebuilding)

    def dependence(self, z_p: Code, z_n: Code, rebuilding: Tensor) -> Tensor:
        raise NotImplementedError


class DsfC(_TwoCodes):
    """Eq. 13, where I(z_p : z_n) = I(z_p : x) + I(z_n : x) − I(x : {z_p, z_n}) and the decoder bounds the last."""

    def dependence(self, z_p: Code, z_n: Code, rebuilding: Tensor) -> Tensor:
        return _rate(z_p) + _rate(z_n) + rebuilding


class DsfPenalised(_TwoCodes):
    """Eq. 15, with any penalty in the place of HSIC."""

    def __init__(self, networks: Networks, weight: float, gamma: float, penalty: Penalty) -> None:
        super().__init__(networks, weight, gamma)
        self.penalty = penalty

    def dependence(self, z_p: Code, z_n: Code, rebuilding: Tensor) -> Tensor:
        # Scored first: a model that has just seen this batch would read dependence into its noise.
        value = self.penalty(z_p.sample, z_n.sample)
        self.penalty.update(z_p.sample.detach(), z_n.sample.detach())
        return value


def _rate(code: Code) -> Tensor:
    assert code.rate is not None
    return code.rate.mean()
