"""The map that an eraser applies: from a row to a short noisy code, and back to the columns of x.

    u = (x − mean) / scale
    z = [u, predictions of the label to keep] @ axes        the leading axes, less any that are projected out
    z = z + strength · (transport(z, p(s | u)) − z)         if it has a transport
    z = z + noise · ε(u),  or z rounded to a grid
    output = (z @ decoder + intercept) · scale + mean

The output is a function of z alone. So no column, however thin, and no rounding error can hold more of s than z does,
and the noise lies in just the directions that the signal does: no projection removes it.

**The noise is a function of the row.** Each column of ε is a rapid triangle wave of a random projection of u, turned
into a standard normal. Two different rows get unrelated noise. The same row gets the same noise in any batch, order or
device, and nearly the same after rounding, so asking for it twice gives nothing to average.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from depbench.core.devices import full_precision
from depbench.core.randomness import Random
from depbench.estimators.eraser.models import Classifier, Fitted, squared_distances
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


def rounded(code: Tensor, step: Tensor | float) -> Tensor:
    """To the nearest multiple of ``step``. A step of 0 changes nothing."""
    step = torch.as_tensor(step).to(code)
    return torch.where(step > 0, (code / step.where(step > 0, 1.0)).round() * step, code)


class Map(Fitted):
    """A fitted eraser as a module, from (..., d) to (..., d). It computes in its own precision, and returns x's."""

    mean: Tensor
    scale: Tensor
    axes: Tensor
    strength: Tensor
    deviation: Tensor
    step: Tensor
    decoder: Tensor
    intercept: Tensor

    def __init__(
        self,
        noise: Noise,
        labels: Sequence[Label] = (),
        router: Classifier | None = None,
        transport: Transport | None = None,
        **tensors: Tensor,
    ) -> None:
        super().__init__(**tensors)
        self.noise = noise
        self.labels = nn.ModuleList(labels)
        self.router = router
        self.transport = transport

    @staticmethod
    def from_state(state: Mapping[str, Tensor]) -> "Map":
        """The map whose ``state_dict`` this is."""

        def part(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}

        prefixes = [name.removesuffix("values") for name in state if name.endswith(".values")]
        labels = [Label(Classifier(**part(f"{prefix}classifier.")), state[f"{prefix}values"]) for prefix in prefixes]
        router = Classifier(**part("router.")) if part("router.") else None
        transport = Transport(**part("transport.")) if part("transport.") else None
        own = {name: tensor for name, tensor in state.items() if "." not in name}
        return Map(Noise(**part("noise.")), labels, router, transport, **own)

    def forward(self, x: Tensor, block_rows: int = 4096) -> Tensor:
        dtype = x.dtype if x.is_floating_point() else self.mean.dtype
        with full_precision(self.mean):
            blocks = [self._erased(block).to(dtype) for block in x.reshape(-1, x.shape[-1]).split(block_rows)]
        return torch.cat(blocks).reshape(x.shape)

    def _erased(self, x: Tensor) -> Tensor:
        rows = (x.to(self.mean.dtype) - self.mean) / self.scale
        code = with_labels(rows, self.labels) @ self.axes
        if self.router is not None and self.transport is not None:
            code = code.lerp(self.transport(code, self.router(rows)), self.strength)
        code = rounded(code + self.deviation * self.noise(rows), self.step)
        return (code @ self.decoder + self.intercept) * self.scale + self.mean
