"""What the checks share: their result, their made-up data, and watching the global generators."""

import random as python_random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.core.randomness import Random

ROWS = 160
# On independent data a method must read under this share of what it reads at ρ = 0.85.
_CHANCE_SHARE = 1 / 3


@dataclass(frozen=True)
class CheckResult:
    """One check of ``depbench.check``.

    Attributes:
        name: The check, such as ``"seeding"``.
        role: ``"estimator"`` or ``"penalty"``.
        status: ``"passed"``, ``"failed"``, or ``"skipped"`` where the method refused the check's data.
        message: Why it did not pass.

    Example:
        >>> import depbench
        >>> depbench.check("cca")[0]
        CheckResult(name='result', role='estimator', status='passed', message='')
    """

    name: str
    role: str
    status: str
    message: str = ""


class CheckError(Exception):
    """What a check raises, in place of an assertion that ``python -O`` would drop."""


def require(holds: object, message: str) -> None:
    if not holds:
        raise CheckError(message)


@contextmanager
def case(name: str, allowed: type[Exception] = UnsupportedError) -> Iterator[None]:
    """Names the case in a failure. A refusal with a reason is no failure."""
    try:
        yield
    except allowed:
        pass
    except CheckError as error:
        raise CheckError(f"With {name}: {error}") from error
    except Exception as error:
        raise CheckError(f"With {name}: {type(error).__name__}: {error}") from error


@dataclass(frozen=True)
class Data:
    """Gaussian pairs in float64, of a kind that the method takes."""

    device: torch.device
    columns: int = 1
    labels: bool = False

    def draw(self, rho: float = 0.85, seed: int = 0, rows: int = ROWS) -> tuple[Tensor, Tensor]:
        x, noise = Random(seed, self.device).normal(2, rows, self.columns)
        y = rho * x + (1 - rho**2) ** 0.5 * noise
        return x.clone(), self._second_side(y)

    def confounded(self) -> tuple[Tensor, Tensor, Tensor]:
        """x and y that are independent given a binary z, and strongly dependent otherwise."""
        x, noise = Random(1, self.device).normal(2, 2 * ROWS, self.columns)
        z = torch.arange(2 * ROWS, device=self.device) % 2
        y = noise + 3 * z[:, None] - 1.5
        return x + 3 * z[:, None], self._second_side(y), z

    def _second_side(self, y: Tensor) -> Tensor:
        return (y > 0).long() if self.labels else y

    def awkward(self) -> dict[str, tuple[Tensor, Tensor]]:
        x, y = self.draw(rows=64)
        outlier = x.clone()
        outlier[0] = 1e6
        rare = (torch.arange(len(x), device=self.device) < 2).long()
        wide = Random(2, self.device).normal(2, 20, 24)
        return {
            "tied values": (x.round(), y),
            "an outlier": (outlier, y),
            "repeated rows": (x[:32].repeat(2, 1), y[:32].repeat(2, 1)),
            "a group of two rows": (x, rare),
            "more columns than rows": (wide[0], wide[1]),
        }


def suitable(device: torch.device, attempt: Callable[[Data], object]) -> Data:
    """The simplest kind of data that the method does not refuse."""
    for data in (Data(device), Data(device, labels=True), Data(device, 3)):
        try:
            attempt(data)
        except UnsupportedError:
            continue
        except Exception:  # The checks will name it.
            pass
        return data
    return Data(device)


def check_independence(dependent: float, independent: list[float]) -> None:
    require(dependent > 0, f"It reads {dependent:.3g} on strongly dependent data.")
    chance = sum(map(abs, independent)) / len(independent)
    require(
        chance < _CHANCE_SHARE * dependent,
        f"It reads {chance:.3g} on independent data, against {dependent:.3g} on dependent.",
    )


def check_seeding(run: Callable[[], Any]) -> None:
    values = []
    for seed in (1, 2):
        with kept_generators():
            torch.manual_seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            python_random.seed(seed)
            before = _states()
            values.append(run())
            moved = [name for name, state in _states().items() if state != before[name]]
        require(not moved, f"It uses the global generator of {' and '.join(moved)}. Draw from one of its own.")
    require(repr(values[0]) == repr(values[1]), f"One seed gave {values[0]}, and then {values[1]}.")


@contextmanager
def kept_generators() -> Iterator[None]:
    numpy_state = np.random.get_state()  # noqa: NPY002
    python_state = python_random.getstate()
    try:
        with torch.random.fork_rng(_cuda_devices()):
            yield
    finally:
        np.random.set_state(numpy_state)  # noqa: NPY002
        python_random.setstate(python_state)


def _cuda_devices() -> list[int]:
    return [torch.cuda.current_device()] if torch.cuda.is_initialized() else []


def _states() -> dict[str, Any]:
    of_torch = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, _cuda_devices())]
    of_numpy = [np.asarray(part).tolist() for part in np.random.get_state()]  # noqa: NPY002
    return {"torch": [state.tolist() for state in of_torch], "NumPy": of_numpy, "Python": python_random.getstate()}
