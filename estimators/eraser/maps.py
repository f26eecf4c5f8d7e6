"""The map that an eraser applies: from a row to a short noisy code, and back to the columns of x.

    u = (x − mean) / scale
    z = [u, predictions of the label to keep] @ axes        the leading axes, less any that are projected out
    z = z + strength · (transport(z, p(s | x)) − z)         if it has a transport
    z = z + deviation · ε(u), or the nearest cluster
    output = decoder(z) · scale + mean

The output is a function of z alone. So no column, however thin, and no rounding error can hold more of s than z does,
and the noise lies in just the directions that the signal does: no projection removes it.

**The noise is a function of the row.** Each column of ε is a rapid triangle wave of a random projection of u, turned
into a standard normal. Two different rows get unrelated noise. The same row gets the same noise in any batch, order or
device, and nearly the same after rounding, so asking for it twice gives nothing to average.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from depbench.core.devices import full_precision
from depbench.core.errors import InputError
from depbench.core.randomness import Random
from depbench.estimators.eraser.models import TINY, Bumps, Classifier, Fitted, bump_features, squared_distances
from depbench.estimators.eraser.transport import Transport


class Noise(Fitted):
    """Standard normal noise (n, r) from rows (n, d). ``frequencies`` is (d, r), and ``phases`` (r,)."""

    frequencies: Tensor
    phases: Tensor

    @staticmethod
    def fit(rows: Tensor, width: int, random: Random, waves: float = 20.0) -> "Noise":
        """Noise that goes up or down about ``waves`` times between a row and its nearest neighbour.

        With fewer, a probe with more rows could follow the waves. With more, rounding a row would change its noise.
        """
        distances = squared_distances(rows[random.permutation(len(rows))[:256]].double(), rows.double())
        nearest = distances.where(distances > 1e-12, 1.0).amin(1).median().sqrt()
        directions = random.normal(rows.shape[1], width)
        directions /= directions.square().mean(0).sqrt()
        frequencies = directions * (1 + random.uniform(width)) * waves / nearest.to(rows)
        return Noise(frequencies=frequencies, phases=2 * random.uniform(width))

    def leading(self, width: int) -> "Noise":
        return Noise(frequencies=self.frequencies[:, :width], phases=self.phases[:width])

    def forward(self, rows: Tensor) -> Tensor:
        uniform = ((rows.detach() @ self.frequencies + self.phases) % 2 - 1).abs()
        return torch.special.ndtri(uniform.clamp(1e-4, 1 - 1e-4))


class Label(nn.Module):
    """The prediction (n, k) of one column of ``keep``: the mean of its classes' ``values``, by their probabilities."""

    values: Tensor

    def __init__(self, classifier: Classifier, values: Tensor) -> None:
        super().__init__()
        self.classifier = classifier
        self.register_buffer("values", values)

    def forward(self, rows: Tensor) -> Tensor:
        return self.classifier(rows) @ self.values


def with_labels(rows: Tensor, labels: Sequence[Label] | nn.ModuleList) -> Tensor:
    """The rows, and beside them the predictions of the labels to keep."""
    return torch.cat([rows, *(label(rows) for label in labels)], 1)


def snapped(code: Tensor, centres: Tensor) -> Tensor:
    """Each row of the code (n, r) as the nearest of the centres (m, r), if there are any."""
    return centres[squared_distances(code, centres).argmin(1)] if len(centres) else code


class Correction(Fitted):
    """The curved part of a decoder: a kernel regression from a code (n, r) to the errors (n, d) of the linear part."""

    mean: Tensor
    size: Tensor
    centres: Tensor
    width: Tensor
    weights: Tensor

    @staticmethod
    def fit(code: Tensor, errors: Tensor, random: Random, bumps: int = 256, ridge: float = 1.0) -> "Correction":
        mean = code.mean(0)
        size = code.var(0).sum().sqrt().clamp(min=TINY)
        scaled = (code - mean) / size
        kernel = Bumps.fit(scaled, bumps, random)
        features = kernel(scaled)
        gram = features.double().T @ features.double()
        gram.diagonal().add_(ridge)
        weights = torch.linalg.solve(gram, (features.T @ errors).double()).to(code)
        return Correction(mean=mean, size=size, **kernel.regression(weights))

    def forward(self, code: Tensor) -> Tensor:
        return bump_features((code - self.mean) / self.size, self.centres, self.width) @ self.weights


class Map(Fitted):
    """A fitted eraser as a module, from (..., d) to (..., d). It computes in its own precision, and returns x's."""

    mean: Tensor
    scale: Tensor
    axes: Tensor
    strength: Tensor
    centres: Tensor
    deviation: Tensor
    decoder: Tensor
    intercept: Tensor

    def __init__(
        self,
        noise: Noise,
        labels: Sequence[Label] = (),
        router: Classifier | None = None,
        transport: Transport | None = None,
        correction: Correction | None = None,
        **tensors: Tensor,
    ) -> None:
        super().__init__(**tensors)
        self.noise = noise
        self.labels = nn.ModuleList(labels)
        self.router = router
        self.transport = transport
        self.correction = correction

    @staticmethod
    def constant(mean: Tensor) -> "Map":
        return Map._projection(mean, torch.zeros_like(mean[:, None]))

    @staticmethod
    def identity(like: Tensor) -> "Map":
        """It changes not even the last digit of a row that is ``like`` (d,)."""
        return Map._projection(torch.zeros_like(like), torch.eye(len(like)).to(like))

    @staticmethod
    def _projection(mean: Tensor, axes: Tensor) -> "Map":
        zero = mean.new_zeros(())
        return Map(
            Noise(frequencies=torch.zeros_like(axes[:, :1]), phases=zero[None]),
            mean=mean,
            scale=torch.ones_like(mean),
            axes=axes,
            strength=zero,
            centres=axes[:0],
            deviation=zero,
            decoder=axes.T,
            intercept=torch.zeros_like(mean),
        )

    @staticmethod
    def from_state(state: Mapping[str, Tensor]) -> "Map":
        """The map whose ``state_dict`` this is."""

        def part(kind: type[Fitted], prefix: str) -> Any:
            tensors = {name.removeprefix(prefix): state[name] for name in state if name.startswith(prefix)}
            return kind(**tensors) if tensors else None

        prefixes = [name.removesuffix("values") for name in state if name.endswith(".values")]
        labels = [Label(part(Classifier, f"{prefix}classifier."), state[f"{prefix}values"]) for prefix in prefixes]
        return Map(
            part(Noise, "noise."),
            labels,
            part(Classifier, "router."),
            part(Transport, "transport."),
            part(Correction, "correction."),
            **{name: tensor for name, tensor in state.items() if "." not in name},
        )

    def forward(self, x: Tensor, block_rows: int = 4096) -> Tensor:
        if x.shape[-1] != len(self.mean):
            raise InputError(f"The eraser takes {len(self.mean):,} columns, but got the shape {tuple(x.shape)}.")
        if self.mean.dtype.itemsize < 4:
            raise InputError(
                "In half precision the eraser's noise would vanish, and it would leak. Keep it in float32."
            )
        dtype = x.dtype if x.is_floating_point() else self.mean.dtype
        with full_precision(self.mean):
            blocks = [self._erased(block).to(dtype) for block in x.reshape(-1, x.shape[-1]).split(block_rows)]
        return torch.cat(blocks).reshape(x.shape)

    def _erased(self, x: Tensor) -> Tensor:
        rows = (x.to(self.mean.dtype) - self.mean) / self.scale
        features = with_labels(rows, self.labels)
        code = features @ self.axes
        if self.router is not None and self.transport is not None:
            code = code.lerp(self.transport(code, self.router(features)), self.strength)
        code = snapped(code, self.centres) + self.deviation * self.noise(rows)
        decoded = code @ self.decoder + self.intercept
        if self.correction is not None:
            decoded = decoded + self.correction(code)
        return decoded * self.scale + self.mean
