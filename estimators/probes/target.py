"""The classes that probes predict: the labels of s, or bands of equal size if it is a quantity."""

from dataclasses import dataclass

import numpy as np
import torch

from depbench.core.samples import Variable, joint_codes

MAX_BANDS = 10
ROWS_A_BAND = 100  # With fewer, finer bands cost a probe more than they can tell.
MAX_JOINT_BANDS = 16  # Of several quantities together, though each gets at least two.


@dataclass(frozen=True)
class Target:
    """``labels`` (n,) run from 0 to ``classes - 1``. If ``is_ordered``, they are the bands of one quantity."""

    labels: np.ndarray
    classes: int
    is_ordered: bool

    def residuals(self, log_probs: np.ndarray) -> np.ndarray:
        """The indicators of the labels, less their predicted probabilities: (n, classes)."""
        residuals = -np.exp(log_probs)
        residuals[np.arange(len(residuals)), self.labels] += 1
        return residuals

    def contrasts(self, log_probs: np.ndarray) -> np.ndarray:
        """Centred functions of s (n, classes − 1), the most useful first: slow cosines, or the commonest labels."""
        residuals = self.residuals(log_probs).astype(np.float32)
        if not self.is_ordered:
            commonest = np.argsort(-np.bincount(self.labels), kind="stable")
            return residuals[:, commonest[:-1]]
        centres = (np.arange(self.classes) + 0.5) / self.classes
        cosines = np.cos(np.pi * np.outer(centres, np.arange(1, self.classes)))
        return residuals @ cosines.astype(np.float32)


def class_codes(s: Variable) -> np.ndarray:
    """One code (n,) for each combination of the labels and bands of s's columns."""
    rows, quantities = s.continuous.shape
    columns = [s.discrete.cpu()]
    if quantities:
        joint = min(MAX_BANDS if quantities == 1 else MAX_JOINT_BANDS, rows // ROWS_A_BAND)
        count = max(2, int(joint ** (1 / quantities)))
        columns += [_bands(column, count) for column in s.continuous.cpu().numpy().T]
    return joint_codes(torch.cat(columns, dim=1)).numpy()


def _bands(values: np.ndarray, count: int) -> torch.Tensor:
    """Equal values share a band, and a value that fills a band by itself, such as a common zero, has its own."""
    edges = np.quantile(values, np.linspace(0, 1, count + 1), method="nearest")
    distinct, repeats = np.unique(edges, return_counts=True)
    bands = 2 * np.searchsorted(edges[1:-1], values)
    is_common = np.isin(values, distinct[repeats > 1])
    return torch.from_numpy(bands + is_common)[:, None]
