"""Estimators and penalties by name. Entries are import paths, so each is loaded only when it is used."""

from collections.abc import Callable
from typing import Any

from depbench.core.errors import InputError, unknown_name
from depbench.core.options import construct
from depbench.core.plugins import installed, load_own
from depbench.estimators.base import Estimator
from depbench.estimators.function_penalty import FunctionPenalty
from depbench.estimators.functions import Function, FunctionEstimator
from depbench.estimators.penalty import Penalty

ESTIMATORS = {
    "chi2-mc": "depbench.estimators.chi2.estimators:Chi2MonteCarlo",
    "chi2-quad": "depbench.estimators.chi2.estimators:Chi2Quadrature",
    "chi2-kde": "depbench.estimators.kde.estimator:Chi2Kde",
    "echo": "depbench.estimators.echo.estimator:Echo",
    "hsic": "depbench.estimators.hsic.estimator:Hsic",
    "ksg": "depbench.estimators.ksg.estimator:Ksg",
    "cca": "depbench.estimators.cca.estimator:Cca",
    "dcor": "depbench.estimators.dcor.estimator:Dcor",
    "mine": "depbench.estimators.neural.estimator:Mine",
    "nwj": "depbench.estimators.neural.estimator:Nwj",
    "infonce": "depbench.estimators.neural.estimator:InfoNce",
    "smile": "depbench.estimators.neural.estimator:Smile",
    "club": "depbench.estimators.neural.estimator:Club",
}

PENALTIES = {
    "chi2-mc": "depbench.estimators.chi2.penalty_mc:Chi2MonteCarloPenalty",
    "chi2-quad": "depbench.estimators.chi2.penalty_quad:Chi2QuadraturePenalty",
    "chi2-kde": "depbench.estimators.kde.penalty:Chi2KdePenalty",
    "echo": "depbench.estimators.echo.penalty:EchoPenalty",
    "hsic": "depbench.estimators.hsic.penalty:HsicPenalty",
    "cca": "depbench.estimators.cca.penalty:CcaPenalty",
    "dcor": "depbench.estimators.dcor.penalty:DcorPenalty",
    "mine": "depbench.estimators.neural.penalty:MinePenalty",
    "nwj": "depbench.estimators.neural.penalty:NwjPenalty",
    "infonce": "depbench.estimators.neural.penalty:InfoNcePenalty",
    "smile": "depbench.estimators.neural.penalty:SmilePenalty",
    "club": "depbench.estimators.neural.penalty:ClubPenalty",
}


def _find(kind: str, table: dict[str, str], method: Any) -> tuple[str, Any]:
    """A method's label, and its class or function. A built-in name is never an entry point's."""
    if callable(method):
        label, found = getattr(method, "__name__", type(method).__name__), method
    elif not isinstance(method, str):
        raise InputError(
            f"The first argument must name the {kind}, such as 'hsic', but its type is {type(method).__name__}."
        )
    elif method in table or ":" in method:
        label, found = method, load_own(table.get(method, method))
    elif method in ESTIMATORS:
        raise InputError(f"{method} has no gradient, so it is no penalty. Choose from: {', '.join(table)}.")
    elif method in installed():
        label, found = method, load_own(installed()[method])
    else:
        raise unknown_name(kind, method, {*table, *installed()})
    is_function = (
        any("__call__" in vars(base) for base in found.__mro__) if isinstance(found, type) else callable(found)
    )
    if isinstance(found, Penalty) or not (is_function or _is(found, Estimator)):
        raise InputError(
            f"{label} is not a function of x and y, a class with __call__, "
            "or a subclass of depbench.Estimator or depbench.Penalty."
        )
    return label, found


def _is(found: Any, base: type) -> bool:
    return isinstance(found, type) and issubclass(found, base)


def roles(method: str | Callable[..., Any], /, **options: Any) -> list[type]:
    """Which of ``Estimator`` and ``Penalty`` a method can serve as."""
    if isinstance(method, str) and method in ESTIMATORS:
        return [Estimator, Penalty] if method in PENALTIES else [Estimator]
    label, found = _find("estimator", ESTIMATORS, method)
    if bases := [base for base in (Estimator, Penalty) if _is(found, base)]:
        return list(bases)
    return [Estimator, Penalty] if Function.of(label, found, options).is_differentiable else [Estimator]


def estimator(name: str | Callable[..., Any], /, **options: Any) -> Estimator:
    """The estimator with this name, or of the class or function at this ``module:name``."""
    label, found = _find("estimator", ESTIMATORS, name)
    if _is(found, Estimator):
        return construct(found, label, options)
    if _is(found, Penalty):
        raise InputError(f"{label} is a depbench.Penalty, not an estimator. A function can be both.")
    return FunctionEstimator(Function.of(label, found, options))


def penalty(name: str | Callable[..., Any], /, **options: Any) -> Penalty:
    """A training penalty: an ``nn.Module`` whose shapes come from its first batch.

    Args:
        name: A name from ``depbench list``, a differentiable function, a subclass of ``Penalty``, or the
            ``module:name`` of either.

    Example:
        >>> fair = penalty("chi2-mc")
        >>> fair.update(code, s, z=y)
        >>> loss = task_loss + fair(code, s, z=y)
    """
    label, found = _find("penalty", PENALTIES, name)
    if _is(found, Penalty):
        return construct(found, label, options)
    if _is(found, Estimator):
        raise InputError(f"{label} is not a subclass of depbench.Penalty. A function can be both.")
    strata = options.pop("strata", "frequency")
    if not (function := Function.of(label, found, options)).is_differentiable:
        raise InputError(f"{label} is no penalty: given torch tensors, it does not return one with a gradient.")
    return FunctionPenalty(function, strata)
