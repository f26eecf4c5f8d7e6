"""Other libraries' estimators, written as a user's plug-in would be. Their options default to the libraries' own."""

import io
import math
from abc import ABC, abstractmethod
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import ClassVar
from unittest.mock import patch

import numpy as np
import torch

from depbench.core.errors import UnsupportedError
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples
from depbench.estimators.base import Estimator
from depbench.estimators.traits import Traits

# The share of rows that the diffusion model does not train on, and is evaluated on.
_HELD_OUT = 0.2


@dataclass(frozen=True)
class _Baseline(Estimator, ABC):
    """``name`` is what to install, and ``module`` what to import."""

    module: ClassVar[str]
    traits = Traits(measure="mi", z="none", roles=("number",))

    @abstractmethod
    def _nats(self, library: ModuleType, x: np.ndarray, y: np.ndarray) -> float: ...

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        try:
            library = import_module(self.module)
        except ImportError as error:
            raise UnsupportedError(f"{self.name} cannot be imported: see results/hard/README.md.") from error
        # Both libraries draw from the global generators. A cell has its process to itself.
        np.random.seed(random.seed())  # noqa: NPY002
        torch.manual_seed(random.seed())
        x = data.x.columns().cpu().numpy()
        y = data.y.columns().cpu().numpy()
        progress = io.StringIO()
        with torch.enable_grad(), redirect_stdout(progress), redirect_stderr(progress):
            return Estimate(float(self._nats(library, x, y)), "mi", diagnosed=False)


@dataclass(frozen=True)
class LatentMi(_Baseline):
    """Cross-predicting autoencoders, fitted on half the rows, and KSG on the other half's embeddings."""

    name = "latentmi"
    module = "latentmi.lmi"

    epochs: int = 300
    batch: int = 512
    rate: float = 1e-4

    def _nats(self, library: ModuleType, x: np.ndarray, y: np.ndarray) -> float:
        with patch.object(np, "NaN", np.nan, create=True):  # It uses this name, which NumPy 2 dropped.
            bits, _, _ = library.estimate(x, y, epochs=self.epochs, batch_size=self.batch, lr=self.rate, device="cpu")
        return np.nanmean(bits) * math.log(2)


@dataclass(frozen=True)
class DiffusionMi(_Baseline):
    """MINDE: the gap between a diffusion model's scores of x with and without y, on rows that it has not seen."""

    name = "diffusion-mi"
    # Not by way of dmi, which silently takes the `estimators` folder of a checkout of depbench for its own.
    module = "estimators.neural.MINDE"

    epochs: int = 1000
    batch: int = 64
    rate: float = 5e-5
    decay: float = 0.999

    def _nats(self, library: ModuleType, x: np.ndarray, y: np.ndarray) -> float:
        held = int(_HELD_OUT * len(x))
        model = library.MINDEEstimator(
            max_epochs=self.epochs, batch_size=self.batch, learning_rate=self.rate, ema_decay=self.decay
        )
        model.fit(x[held:], y[held:], x[:held], y[:held])
        return model.estimate(x[:held], y[:held])
