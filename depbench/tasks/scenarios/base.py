"""What a scenario is, and the noises through which most of them depend."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator


@dataclass(frozen=True)
class Draw:
    """One table. ``groups`` and ``serial`` say how its rows depend on each other."""

    x: np.ndarray
    y: np.ndarray
    z: np.ndarray | None = None
    groups: np.ndarray | None = None
    serial: bool = False


@dataclass(frozen=True)
class Scenario:
    """A way to draw tables in which x and y are independent given z exactly when the effect is 0.

    Attributes:
        family: The kind of difficulty.
        draw: From a generator, the number of rows and the effect. Its docstring describes the scenario.
        effect: One that a good test finds about half of the time, in ``rows`` rows.
        held_out: Whether it was set aside while ``auto`` was developed.
    """

    family: str
    draw: Callable[[Generator, int, float], Draw]
    effect: float
    rows: int = 500
    held_out: bool = False

    @property
    def description(self) -> str:
        return self.draw.__doc__ or ""

    def sample(self, seed: int, dependent: bool, rows: int | None = None) -> Draw:
        return self.draw(np.random.default_rng(seed), rows or self.rows, self.effect * dependent)


def correlated(random: Generator, rows: int, effect: float) -> tuple[np.ndarray, np.ndarray]:
    """Two standard normal noises whose correlation is the effect."""
    first, other = random.normal(size=(2, rows))
    return first, effect * first + math.sqrt(1 - effect**2) * other


def curved(random: Generator, rows: int, effect: float) -> tuple[np.ndarray, np.ndarray]:
    """The second noise follows the square of the first."""
    first, other = random.normal(size=(2, rows))
    return first, effect * (first**2 - 1) / math.sqrt(2) + other


def widening(random: Generator, rows: int, effect: float) -> tuple[np.ndarray, np.ndarray]:
    """The second noise's spread follows the first."""
    first, other = random.normal(size=(2, rows))
    return first, np.exp(effect * first) * other


def coin(random: Generator, logits: np.ndarray) -> np.ndarray:
    return random.logistic(size=logits.shape) < logits


def as_text(codes: np.ndarray) -> np.ndarray:
    return np.char.add("label ", codes.astype(str))
