"""Tasks by name."""

from collections.abc import Callable, Mapping
from typing import Any

from depbench.core.errors import InputError, unknown_name
from depbench.core.options import construct
from depbench.core.plugins import load_own
from depbench.tasks.base import Task
from depbench.tasks.catalog import FAMILY_OF, NAMED
from depbench.tasks.distributions import Additive, Cross, Gaussian, Groups, Sinusoid, Student, Table
from depbench.tasks.hard.catalog import family_of, hard_tasks
from depbench.tasks.transforms import TRANSFORMS

_KINDS: dict[str, Callable[..., Task]] = {
    "gaussian": Gaussian,
    "cross": Cross,
    "additive": Additive,
    "sinusoid": Sinusoid,
    "student": Student,
    "groups": Groups,
    "table": Table,
}


def task_names() -> list[str]:
    """All that ``depbench list`` shows."""
    return [*_KINDS, *FAMILY_OF, *hard_tasks()]


def task_code(name: str) -> tuple[str, ...]:
    """The ``module:name`` that ``task`` loads for this name, for a cell's fingerprint. Empty if it loads none."""
    if ":" in name:
        return (name,)
    family = family_of(name)
    return (family.path,) if family else ()


def task(name: str, /, **parameters: Any) -> Task:
    """A distribution of (x, y), or of (x, y, z), that knows how dependent they are.

    Args:
        name: A name from ``depbench list``. A transform may prefix it, as in ``"half_cube-cross"``. Or the
            ``module:Class`` of your own task, which has ``sample(n, seed)`` and ``truth(measure, **options)``.
        **parameters: The task's own, such as ``dim`` and ``rho``.

    Returns:
        The task. ``sample(n, seed)`` draws its rows, and ``truth(measure)`` gives the true value.

    Raises:
        InputError: The name or a parameter is unknown, or a parameter is out of range.

    Example:
        >>> import depbench
        >>> pairs = depbench.task("gaussian", dim=10, rho=0.5)
        >>> x, y = pairs.sample(100, seed=0)
        >>> x.shape, round(pairs.truth("mi"), 3)
        ((100, 10), 1.438)
    """
    if not isinstance(name, str):
        raise unknown_name("task", name, task_names())
    if ":" in name:
        return _own_task(name, parameters)
    return _built_in(name, name, parameters)


def _built_in(name: str, whole_name: str, parameters: Mapping[str, Any]) -> Task:
    """``name`` is what is left of ``whole_name`` once some transforms have been taken off its front."""
    prefix, _, rest = name.partition("-")
    if prefix in TRANSFORMS:
        return TRANSFORMS[prefix](_built_in(rest, whole_name, parameters))
    if name in _KINDS:
        return construct(_KINDS[name], whole_name, parameters)
    family = family_of(name)
    named = family.tasks() if family else NAMED
    if name not in named:
        raise unknown_name("task", whole_name, task_names())
    if parameters:
        raise InputError(f"The task {whole_name} is fixed by its id, and takes no {', '.join(parameters)}.")
    return named[name]()


def _own_task(path: str, parameters: Mapping[str, Any]) -> Any:
    prefix, hyphen, _ = path.partition("-")
    if hyphen and prefix in TRANSFORMS:
        raise InputError(f"The transform {prefix} is for built-in tasks. Apply it in your task's sample method.")
    factory = load_own(path)
    if not callable(factory):
        raise InputError(f"{path} is not a task: it must be a class, or a function that makes one.")
    found = construct(factory, path, parameters)
    missing = [method for method in ("sample", "truth") if not callable(getattr(found, method, None))]
    if missing:
        raise InputError(f"{path} is not a task: it has no {' and no '.join(missing)} method.")
    return found
