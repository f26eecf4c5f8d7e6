"""A plain network that is trained once for a seed, and that every method then continues from.

Its convolutions are most of a step's cost, so they stay frozen, and each image passes through them once. That makes a
method several times cheaper to try, and pairs the methods closely.
"""

from dataclasses import dataclass, replace

import torch
from torch import nn

from depbench.downstream.data.images import Benchmark, Images, as_input
from depbench.downstream.dsf.model import Model
from depbench.downstream.dsf.trainer import Budget, build, draw, train
from depbench.downstream.training import seeded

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
