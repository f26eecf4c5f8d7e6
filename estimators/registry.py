"""Methods by name. A built-in is one line of ``REGISTRY``, and is imported only when it is used."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, get_args

from depbench.core.errors import InputError, unknown_name
from depbench.core.options import construct
from depbench.core.plugins import installed, load_own
from depbench.estimators.base import Estimator
from depbench.estimators.functions import Function, FunctionEstimator, FunctionPenalty
from depbench.estimators.penalty import SHARED_OPTIONS, Penalty
from depbench.estimators.traits import Role, Traits

Method = str | Callable[..., Any]

# For each name, the class that serves each role, as module:Class below this package. A number is also a test, by
# permutation, unless the line names another class for that.
REGISTRY: dict[str, dict[Role, str]] = {
    "chi2-mc": {"number": "chi2.estimators:Chi2MonteCarlo", "penalty": "chi2.penalty:Chi2MonteCarloPenalty"},
    "chi2-quad": {"number": "chi2.estimators:Chi2Quadrature", "penalty": "chi2.penalty:Chi2QuadraturePenalty"},
    "chi2-kde": {"number": "kde.estimator:Chi2Kde", "penalty": "kde.penalty:Chi2KdePenalty"},
    "echo": {"number": "echo.estimator:Echo", "penalty": "echo.penalty:EchoPenalty"},
    "hsic": {"number": "hsic.estimator:Hsic", "penalty": "hsic.penalty:HsicPenalty"},
    "ksg": {"number": "ksg:Ksg"},
    "cca": {"number": "cca.estimator:Cca", "penalty": "cca.penalty:CcaPenalty"},
    "dcor": {"number": "dcor.estimator:Dcor", "penalty": "dcor.penalty:DcorPenalty"},
    "cka": {"number": "cka:Cka"},
    "mine": {"number": "neural.estimator:Mine", "penalty": "neural.penalty:MinePenalty"},
    "nwj": {"number": "neural.estimator:Nwj", "penalty": "neural.penalty:NwjPenalty"},
    "infonce": {"number": "neural.estimator:InfoNce", "penalty": "neural.penalty:InfoNcePenalty"},
    "smile": {"number": "neural.estimator:Smile", "penalty": "neural.penalty:SmilePenalty"},
    "club": {"number": "neural.estimator:Club", "penalty": "neural.penalty:ClubPenalty"},
    "auto": {
        "number": "auto.estimate.estimator:Auto",
        "test": "auto.test:AutoTest",
        "penalty": "auto.penalty:AutoPenalty",
    },
    "adversary": {"penalty": "adversary:AdversaryPenalty"},
    "score": {"test": "testing.score:ScoreTest"},
}

_PACKAGE = "depbench.estimators"
_NOUNS: dict[Role, str] = {"number": "estimator", "test": "test", "penalty": "penalty"}
_LACKS: dict[Role, str] = {
    "number": "gives no number, so it is no estimator",
    "test": "gives no p-value, so it is no test",
    "penalty": "has no gradient, so it is no penalty",
}


def paths(role: Role) -> dict[str, str]:
    """The built-in names that serve this role, each with the ``module:Class`` that does. Nothing is imported."""
    found = {}
    for name, classes in REGISTRY.items():
        path = classes.get(role)
        if path is None and role == "test":
            path = classes.get("number")
        if path is not None:
            found[name] = f"{_PACKAGE}.{path}"
    return found


ESTIMATORS = paths("number")
PENALTIES = paths("penalty")


def modules(name: str, role: Role) -> tuple[str, ...]:
    """The ``module:name`` that serves a name in this role, for a cell's fingerprint. Empty if there is none."""
    table = paths(role) if name in REGISTRY else installed()
    path = table.get(name, name)
    return (path,) if ":" in path else ()


def is_known(name: str) -> bool:
    """Whether a name stands for a method, and not, say, for a suite's own baseline."""
    return ":" in name or name in REGISTRY or name in installed()


def traits(method: Method | Estimator, /, **options: Any) -> Traits:
    """What a method declares, with its label filled in and every role that it can serve."""
    if isinstance(method, Estimator):
        return _declared(method)
    served = _served_roles(method, options)
    if "number" in served:
        declared = _declared(estimator(method, **options))
    elif "test" in served:
        declared = _declared(tester(method, **options))
    else:
        declared = Traits(label=_label(method))
    return replace(declared, roles=served)


def roles(method: Method, /, **options: Any) -> list[type]:
    """Which of ``Estimator`` and ``Penalty`` a method can serve as."""
    bases: dict[Role, type] = {"number": Estimator, "penalty": Penalty}
    return [bases[role] for role in _served_roles(method, options) if role in bases]


def estimator(name: Method, /, **options: Any) -> Estimator:
    """The estimator with this name, or of the class or function at this ``module:name``."""
    return _as_estimator(name, "number", options)


def tester(name: Method, /, **options: Any) -> Estimator:
    """What tests independence under this name: the class registered for that, or else the estimator."""
    return _as_estimator(name, "test", options)


def penalty(name: Method, /, **options: Any) -> Penalty:
    """A training penalty: an ``nn.Module`` whose shapes come from its first batch.

    Args:
        name: A name from ``depbench list``, a differentiable function, a subclass of ``Penalty``, or the
            ``module:name`` of either.
        **options: ``levels``, ``whiten`` and ``stack``, which every penalty takes (see ``Penalty.declare``), and
            the penalty's own.

    Returns:
        The penalty. Call its ``update`` on each batch, then call it for the loss.

    Raises:
        InputError: The name or an option is unknown, or the method has no gradient.

    Example:
        >>> import torch, depbench
        >>> s = torch.arange(64) % 2
        >>> code = torch.linspace(0, 1, 64) + s
        >>> fair = depbench.penalty("hsic")
        >>> _ = fair.update(code, s)
        >>> bool(fair(code, s) > 0)
        True
    """
    label = _label(name)
    found = _load(name, "penalty")
    # A plug-in that has an option of the same name keeps it.
    shared = {key: options.pop(key) for key in SHARED_OPTIONS if key in options and not _takes(found, key)}
    return _as_penalty(found, label, options).declare(**shared)


def _takes(found: Any, option: str) -> bool:
    return option in inspect.signature(found).parameters


def _as_penalty(found: Any, label: str, options: dict[str, Any]) -> Penalty:
    if _is_subclass(found, Penalty):
        return construct(found, label, options)
    if _is_subclass(found, Estimator):
        raise InputError(f"{label} is not a subclass of depbench.Penalty. A function can be both.")
    strata = options.pop("strata", "frequency")
    function = Function.of(label, found, options)
    if not function.is_differentiable:
        raise InputError(f"{label} is no penalty: given torch tensors, it does not return one with a gradient.")
    return FunctionPenalty(function, strata)


def _as_estimator(method: Method, role: Role, options: dict[str, Any]) -> Estimator:
    label = _label(method)
    found = _load(method, role)
    if _is_subclass(found, Estimator):
        return construct(found, label, options)
    if _is_subclass(found, Penalty):
        raise InputError(f"{label} is a depbench.Penalty, not an estimator. A function can be both.")
    return FunctionEstimator(Function.of(label, found, options))


def _declared(method: Estimator) -> Traits:
    """An option may set the measure, so the object's own counts."""
    return replace(method.traits, measure=method.measure, label=method.traits.label or method.name)


def _served_roles(method: Method, options: dict[str, Any]) -> tuple[Role, ...]:
    if isinstance(method, str) and method in REGISTRY:
        return tuple(role for role in get_args(Role) if method in paths(role))
    found = _load(method, "number")
    served: list[Role] = []
    if _is_subclass(found, Estimator):
        served += found.traits.roles
    if _is_subclass(found, Penalty):
        served.append("penalty")
    if served:
        return tuple(served)
    if Function.of(_label(method), found, options).is_differentiable:
        return ("number", "test", "penalty")
    return ("number", "test")


def _label(method: Method) -> str:
    if isinstance(method, str):
        return method
    return getattr(method, "__name__", type(method).__name__)


def _load(method: Method, role: Role) -> Any:
    """The class or function that a method stands for."""
    if callable(method):
        found = method
    elif isinstance(method, str):
        found = load_own(_path(method, role))
    else:
        raise InputError(
            f"The first argument must name the {_NOUNS[role]}, such as 'hsic', but its type is {type(method).__name__}."
        )
    if isinstance(found, Penalty) or not (_is_function(found) or _is_subclass(found, Estimator)):
        raise InputError(
            f"{_label(method)} is not a function of x and y, a class with __call__, "
            "or a subclass of depbench.Estimator or depbench.Penalty."
        )
    return found


def _path(name: str, role: Role) -> str:
    """The ``module:name`` behind a name. A built-in name is never an entry point's."""
    built_in = paths(role)
    if name in built_in:
        return built_in[name]
    if name in REGISTRY:
        served = " and a ".join(_served_roles(name, {}))
        raise InputError(f"{name} {_LACKS[role]}. It serves as a {served}. Choose from: {', '.join(built_in)}.")
    if ":" in name:
        return name
    if name in installed():
        return installed()[name]
    raise unknown_name(_NOUNS[role], name, {*built_in, *installed()})


def _is_function(found: Any) -> bool:
    """A function, or a class whose objects can be called."""
    if isinstance(found, type):
        return any("__call__" in vars(base) for base in found.__mro__)
    return callable(found)


def _is_subclass(found: Any, base: type) -> bool:
    return isinstance(found, type) and issubclass(found, base)
