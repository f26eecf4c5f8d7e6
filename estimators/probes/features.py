"""A checked side as the matrix that probes read."""

import numpy as np

from depbench.core.samples import Variable
from depbench.estimators.probes.views import standardised

MAX_INDICATORS = 32  # For each column of labels, of its commonest ones.


def features_of(side: Variable, as_labels: bool) -> np.ndarray:
    """Standardised float32 columns (n, d).

    Text becomes indicators. Discrete numbers do too if ``as_labels``; in a code they are usually quantised
    activations, and stay numbers.
    """
    parts = [standardised(side.continuous.cpu().numpy())]
    columns = zip(side.discrete.cpu().numpy().T, side.discrete_values.cpu().numpy().T, strict=True)
    for codes, numbers in columns:
        is_text = np.isnan(numbers).any()
        parts.append(standardised(_indicators(codes) if as_labels or is_text else numbers[:, None]))
    return np.hstack(parts)


def _indicators(codes: np.ndarray) -> np.ndarray:
    """Of all labels but the rarest, which the others imply."""
    labels, counts = np.unique(codes, return_counts=True)
    commonest = labels[np.argsort(-counts, kind="stable")][:-1]
    return codes[:, None] == commonest[:MAX_INDICATORS]
