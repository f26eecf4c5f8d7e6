"""Gaussian pairs by the information that each holds."""

import numpy as np
from numpy.typing import ArrayLike

from depbench.tasks.gaussian import Gaussian


def pairs_holding(nats: ArrayLike) -> Gaussian:
    """Independent pairs of standard normal columns, one for each of these mutual informations."""
    correlations = np.sqrt(-np.expm1(-2 * np.asarray(nats, dtype=np.float64)))
    cross = np.diag(correlations)
    own = np.eye(len(cross))
    return Gaussian(len(cross), covariance=np.block([[own, cross], [cross, own]]))
