"""Other libraries' tests, called as their documentation shows, with their own defaults."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

import numpy as np
import pandas as pd

from depbench.core.errors import UnsupportedError
from depbench.tasks.scenarios.base import Draw


@dataclass(frozen=True)
class Peer:
    """A test of another library.

    Attributes:
        package: What to install.
        module: What to import.
        pvalue: From that module and the matrices of x, y and z. Without a z, its matrix has no columns.
    """

    package: str
    module: str
    pvalue: Callable[..., float]

    def test(self, draw: Draw, seed: int) -> float:
        try:
            module = import_module(self.module)
        except ImportError as error:
            raise UnsupportedError(
                f"{self.package} is not installed: run pip install '.[peers]' in the checkout."
            ) from error
        z = np.empty((len(draw.x), 0)) if draw.z is None else _matrix(draw.z)
        # These libraries draw from NumPy's global generator. A cell has its process to itself.
        np.random.seed(seed)  # noqa: NPY002
        return float(self.pvalue(module, _matrix(draw.x), _matrix(draw.y), z))


def _matrix(values: np.ndarray) -> np.ndarray:
    """Numbers as they are, and text as indicators."""
    return pd.get_dummies(pd.DataFrame(values)).to_numpy(float)


def _hyppo(module: ModuleType, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> float:
    if z.shape[1]:
        raise UnsupportedError("hyppo's Hsic takes no z.")
    return module.Hsic().test(x, y).pvalue


def _kci(module: ModuleType, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> float:
    if z.shape[1]:
        return module.KCI_CInd().compute_pvalue(x, y, z)[0]
    return module.KCI_UInd().compute_pvalue(x, y)[0]


def _rcit(module: ModuleType, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> float:
    if z.shape[1]:
        return module.RCIT().compute_pvalue(x, y, z)[0]
    return module.RIT().compute_pvalue(x, y)[0]


PEERS = {
    "hyppo": Peer("hyppo", "hyppo.independence", _hyppo),
    "kci": Peer("causal-learn", "causallearn.utils.KCI.KCI", _kci),
    "rcit": Peer("causal-learn", "causallearn.utils.RCIT.RCIT", _rcit),
}
