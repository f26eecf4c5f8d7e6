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
from depbench.estimators.calls import configured
from depbench.estimators.conformance import of_estimators, of_penalties
from depbench.estimators.conformance.cases import CheckError, CheckResult, Data, kept_generators, suitable
from depbench.estimators.penalty import Penalty

Check = Callable[[Any, Data], None]


def check(method: Any, /, *, device: str | torch.device = "cpu", **options: Any) -> list[CheckResult]:
    """Run the conformance suite on a method: as an estimator, as a penalty, or as both, whichever it is.

    Passing shows that a method behaves, not that it is accurate.

    Args:
        method: A name, a ``module:name``, a function, a class, or an ``Estimator`` or ``Penalty`` object.
        device: Where the checks' data lies.
        **options: The method's own.

    Returns:
        One result for each check, in each role.

    Raises:
        InputError: The method cannot be loaded or made, or is neither an estimator nor a penalty.

    Example:
        >>> import depbench
        >>> def always_one(x, y):
        ...     return 1.0
        >>> [result.name for result in depbench.check(always_one) if result.status == "failed"]
        ['independence', 'conditioning']
    """
    place = check_device(device)
    results = []
    with kept_generators(), torch.enable_grad():
        roles = _roles(method, options)
        if Estimator in roles:
            results += _check_estimator(configured(method, options, registry.estimator), place)
        if Penalty in roles:
            results += _check_penalty(method, options, place)
    return results


def _roles(method: Any, options: dict[str, Any]) -> list[type]:
    if isinstance(method, Estimator | Penalty):
        if options:
            raise InputError(f"Options {sorted(options)} go to the constructor when you pass an object.")
        return [base for base in (Estimator, Penalty) if isinstance(method, base)]
    roles = registry.roles(method, **options)
    if not roles:
        raise InputError(f"{method} is only a test, and the checks are of estimators and penalties.")
    return roles


def _check_estimator(method: Estimator, place: torch.device) -> list[CheckResult]:
    data = suitable(place, lambda data: estimate(method, *data.draw()))
    return _run(of_estimators.CHECKS, "estimator", method, data)


def _check_penalty(method: Any, options: dict[str, Any], place: torch.device) -> list[CheckResult]:
    """A penalty learns, so each check makes a fresh one."""

    def make() -> Penalty:
        if isinstance(method, Penalty):
            return copy.deepcopy(method).to(place)
        return registry.penalty(method, **options).to(place)

    make()  # A bad option is bad input, and not a failure of every check.
    data = suitable(place, lambda data: of_penalties.scored(make(), *data.draw()))
    return _run(of_penalties.CHECKS, "penalty", make, data)


def _run(checks: Sequence[Check], role: str, subject: Any, data: Data) -> list[CheckResult]:
    return [CheckResult(run.__name__.replace("_", "-"), role, *_outcome(run, subject, data)) for run in checks]


def _outcome(run: Check, subject: Any, data: Data) -> tuple[str, str]:
    """The status and the message."""
    try:
        run(subject, data)
    except UnsupportedError as error:
        return "skipped", str(error)
    except CheckError as error:
        return "failed", str(error)[:1].upper() + str(error)[1:]
    except Exception as error:
        return "failed", f"{type(error).__name__}: {error}"
    return "passed", ""
