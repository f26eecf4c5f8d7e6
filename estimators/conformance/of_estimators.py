"""The checks of an estimator. Each takes the estimator and the kind of data that it accepts."""

import math
from dataclasses import astuple

import torch

from depbench.core.errors import InputError
from depbench.core.inputs import check_samples
from depbench.core.randomness import Random
from depbench.estimators.api import estimate, estimate_checked
from depbench.estimators.base import Estimator
from depbench.estimators.conformance.cases import Data, case, check_independence, check_seeding, require

# Precision may change a model's choices, and so the value by this share.
_DTYPE_TOLERANCE = 0.1
# Given a z that explains everything, a method must read under this share of what it reads without it.
_CONFOUNDED_SHARE = 0.5


def result(method: Estimator, data: Data) -> None:
    found = estimate(method, *data.draw())
    require(math.isfinite(found.value), f"It reads {found.value} on ordinary data.")
    require(found.measure == method.measure, f"It declares {method.measure!r}, but returns {found.measure!r}.")
    require(not found.interval or found.interval[0] <= found.interval[1], f"Its interval is {found.interval}.")
    require(found.reliable or found.warnings, "It marks a result unreliable without a warning that says why.")


def seeding(method: Estimator, data: Data) -> None:
    check_seeding(lambda: estimate(method, *data.draw(), seed=7).value)


def unchanged_inputs(method: Estimator, data: Data) -> None:
    # A permutation test hands over the same checked rows again and again.
    given = check_samples(*data.draw(), device=data.device)
    kept = check_samples(*data.draw(), device=data.device)
    estimate_checked(method, given, Random(0, data.device))
    for name, side, original in (("x", given.x, kept.x), ("y", given.y, kept.y)):
        require(all(map(torch.equal, astuple(side), astuple(original))), f"It changes {name} in place.")


def dtypes(method: Estimator, data: Data) -> None:
    x, y = data.draw()
    expected = estimate(method, x, y).value
    with case("dtype=float32"):
        found = estimate(method, x, y, dtype="float32").value
        is_close = math.isclose(found, expected, rel_tol=_DTYPE_TOLERANCE)
        require(is_close, f"it reads {found:.3g}, and {expected:.3g} in float64.")


def independence(method: Estimator, data: Data) -> None:
    by_chance = [estimate(method, *data.draw(0.0, seed)).value for seed in (1, 2, 3)]
    check_independence(estimate(method, *data.draw()).value, by_chance)


def conditioning(method: Estimator, data: Data) -> None:
    x, y, z = data.confounded()
    given = estimate(method, x, y, z).value
    plain = estimate(method, x, y).value
    require(
        abs(given) < _CONFOUNDED_SHARE * plain,
        f"It reads {given:.3g} given a z that explains everything, and {plain:.3g} without it. "
        "Use z, or raise depbench.UnsupportedError.",
    )


def awkward_inputs(method: Estimator, data: Data) -> None:
    fewest = {f"{method.min_rows} rows": data.draw(rows=method.min_rows)}
    for name, sides in (data.awkward() | fewest).items():
        with case(name, InputError):
            require(not math.isnan(estimate(method, *sides).value), "it returns NaN.")


CHECKS = (result, seeding, unchanged_inputs, dtypes, independence, conditioning, awkward_inputs)
