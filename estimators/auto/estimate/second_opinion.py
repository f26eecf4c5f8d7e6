"""The second opinion that ``review`` sets other estimators against: ``auto``'s quicker models, on fewer rows.

It depends on the rows and the seed alone, and not on who asks. So the latest ones are remembered, and several
estimators on the same data share one fit.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from depbench.core.errors import UnsupportedError
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples
from depbench.estimators.api import own_estimate
from depbench.estimators.auto.estimate import base_models
from depbench.estimators.auto.estimate.estimator import Auto
from depbench.estimators.strata import by_strata

# More rows would cost more time than the estimates that ask. They show an error of a quarter in all but small values.
MAX_ROWS = 5000
# With fewer rows for each column the models could confirm nothing, and they would take long to say so.
MIN_ROWS_PER_COLUMN = 10

_MAX_REMEMBERED = 256
_remembered: dict[tuple[bytes, str, str, int], Estimate] = {}


@dataclass(frozen=True)
class _Quick(Auto):
    name: ClassVar[str] = "a second opinion"
    families: ClassVar[Sequence[base_models.Family]] = (
        base_models.gaussians,
        base_models.grids,
        base_models.additive,
        base_models.mixtures,
        base_models.latent_classes,
    )

    strata: str = "frequency"

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        within = super().from_samples
        if self.strata == "frequency":
            return within(data, random)
        return by_strata(self, data, self.strata, lambda level: within(level, random))


def second_opinion(data: Samples, measure: str, strata: str, seed: int) -> Estimate:
    """An estimate of mi or chi2 by quick models of several kinds, with the levels of z weighted as ``strata`` says.

    Raises:
        InputError: The rows or the groups are too few for them.
    """
    random = Random(seed, data.x.continuous.device, data.x.continuous.dtype)
    if len(data) > MAX_ROWS:
        data = data.take(random.permutation(len(data))[:MAX_ROWS])
    if len(data) < MIN_ROWS_PER_COLUMN * data.width:
        raise UnsupportedError(f"other models cannot check {data.width} columns on {len(data):,} rows.")
    key = (_digest(data), measure, strata, seed)
    found = _remembered.get(key) or own_estimate(_Quick(measure, strata), data, random)
    if len(_remembered) >= _MAX_REMEMBERED:
        _remembered.clear()
    _remembered[key] = found
    return found


def _digest(data: Samples) -> bytes:
    tensors = [] if data.groups is None else [data.groups]
    for variable in (data.x, data.y, data.z):
        tensors += [variable.continuous, variable.discrete, variable.discrete_values]
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(f"{tensor.shape} {tensor.dtype} {tensor.device}".encode())
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.digest()
