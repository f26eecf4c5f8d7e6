"""``check``: every conformance check that applies to a method."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch

from depbench.core.devices import check_device
from depbench.core.errors import InputError, UnsupportedError
from depbench.estimators import registry
from depbench.estimators.api import estimate
from depbench.estimators.base import Estimator
from depbench.estimators.conformance import of_estimators, of_penalties
from depbench.estimators.conformance.cases import CheckError, CheckResult, Data, kept_generators, suitable
from depbench.estimators.penalty import Penalty


def check(method: Any, /, *, device: str | torch.device = "cpu", **options: Any) -> list[CheckResult]:
    """Run the conformance suite on a method: as an estimator, as a penalty, or as both, whichever it is.

    Args:
        method: A name, a ``module:name``, a function, a class, or an ``Estimator`` or ``Penalty`` object.
        **options: The method's own.

    Raises:
        InputError: The method cannot be loaded or made.
    """
    place, results = check_device(device), []
    if isinstance(method, Estimator | Penalty) and options:
        raise InputError(f"Options {sorted(options)} go to the constructor when you pass an object.")
    with kept_generators(), torch.enable_grad():
        if isinstance(method, Estimator | Penalty):
            roles: list[type] = [Estimator if isinstance(method, Estimator) else Penalty]
        else:
            roles = registry.roles(method, **options)
        if Estimator in roles:
            made = method if isinstance(method, Estimator) else registry.estimator(method, **options)
            data = suitable(place, lambda data: estimate(made, *data.draw()))
            results += _run(of_estimators.CHECKS, "estimator", made, data)
        if Penalty in roles:

            def make() -> Penalty:
                fresh = copy.deepcopy(method) if isinstance(method, Penalty) else registry.penalty(method, **options)
                return fresh.to(place)

            make()  # A bad option is bad input, and not nine failures.
            data = suitable(place, lambda data: of_penalties.scored(make(), *data.draw()))
            results += _run(of_penalties.CHECKS, "penalty", make, data)
    return results


def _run(checks: Sequence[Callable[[Any, Data], None]], role: str, subject: Any, data: Data) -> list[CheckResult]:
    def outcome(run: Callable[[Any, Data], None]) -> tuple[str, str]:
        try:
            run(subject, data)
        except UnsupportedError as error:
            return "skipped", str(error)
        except CheckError as error:
            return "failed", str(error)[:1].upper() + str(error)[1:]
        except Exception as error:
            return "failed", f"{type(error).__name__}: {error}"
        return "passed", ""

    return [CheckResult(run.__name__.replace("_", "-"), role, *outcome(run)) for run in checks]
