"""The surface that known and learned conditional distributions share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from depbench.core.randomness import Random


class Conditional(Protocol):
    """A distribution of ``value`` (n, dim) given ``given`` (n, k). A marginal has k = 0.

    A discrete one has ``dim == 1`` and takes the values 0 to ``levels - 1``, held as floats.
    """

    @property
    def dim(self) -> int: ...

    @property
    def levels(self) -> int | None: ...

    def log_prob(self, value: Tensor, given: Tensor) -> Tensor: ...

    def sample(self, given: Tensor, random: Random) -> Tensor: ...


@dataclass(frozen=True)
class _Fixed:
    """A conditional whose last conditioning column is held at one level."""

    inner: Conditional
    level: int

    @property
    def dim(self) -> int:
        return self.inner.dim

    @property
    def levels(self) -> int | None:
        return self.inner.levels

    def _extend(self, given: Tensor) -> Tensor:
        return torch.cat([given, given.new_full((len(given), 1), self.level)], 1)

    def log_prob(self, value: Tensor, given: Tensor) -> Tensor:
        return self.inner.log_prob(value, self._extend(given))

    def sample(self, given: Tensor, random: Random) -> Tensor:
        return self.inner.sample(self._extend(given), random)


@dataclass(frozen=True)
class Conditionals:
    """The distributions of a pair (x, y), perhaps given z. It holds no truth.

    With a z, its columns follow the other conditioning columns: ``x_given_y`` is p(x | y, z) and
    ``y_marginal`` is p(y | z). ``channel`` is set where y is an echo code of x, and maps x to (f, log S).
    """

    x_given_y: Conditional
    y_given_x: Conditional
    x_marginal: Conditional
    y_marginal: Conditional
    z_marginal: Conditional | None = None
    channel: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None

    def swapped(self) -> "Conditionals":
        return Conditionals(self.y_given_x, self.x_given_y, self.y_marginal, self.x_marginal, self.z_marginal)

    def at_level(self, level: int) -> "Conditionals":
        """The pair within one stratum of a discrete z."""
        return Conditionals(
            x_given_y=_Fixed(self.x_given_y, level),
            y_given_x=_Fixed(self.y_given_x, level),
            x_marginal=_Fixed(self.x_marginal, level),
            y_marginal=_Fixed(self.y_marginal, level),
        )

    def sample_z(self, count: int, random: Random) -> Tensor:
        """Draws of z, shape (count, dim z); no columns if there is no z."""
        nothing = random.place(torch.empty(count, 0, device=random.device))
        if self.z_marginal is None:
            return nothing
        return self.z_marginal.sample(nothing, random)

    def sample(self, count: int, random: Random) -> tuple[Tensor, Tensor, Tensor]:
        """Draws of (x, y, z) from the joint distribution."""
        z = self.sample_z(count, random)
        y = self.y_marginal.sample(z, random)
        return self.x_given_y.sample(torch.cat([y, z], 1), random), y, z

    def log_ratio(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        """log p(y | x, z) − log p(y | z), shape (n,)."""
        return self.y_given_x.log_prob(y, torch.cat([x, z], 1)) - self.y_marginal.log_prob(y, z)


@runtime_checkable
class HasConditionals(Protocol):
    """What may stand in place of x and y in ``estimate``. Tasks do."""

    def conditionals(self) -> Conditionals: ...
