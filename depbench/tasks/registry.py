"""Tasks by name."""

from collections.abc import Callable
from typing import Any

from depbench.core.errors import InputError, unknown_name
from depbench.core.options import construct
from depbench.tasks.additive import Additive
from depbench.tasks.base import Task
from depbench.tasks.catalog import FAMILIES, NAMED
from depbench.tasks.discrete import Groups, Table
from depbench.tasks.gaussian import Cross, Gaussian
from depbench.tasks.sinusoid import Sinusoid
from depbench.tasks.student import Student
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
TASKS = (*_KINDS, *(name for names in FAMILIES.values() for name in names))


def task(name: str, /, **parameters: Any) -> Task:
    """A distribution with known truth, such as ``task("gaussian", dim=10, rho=0.5)`` or ``task("1v1-bimodal-0.75")``.

    A transform's name prefixes any task's, as in ``task("half_cube-cross", rho=0.9)``.
    """
    if not isinstance(name, str):
        raise unknown_name("task", name, TASKS)
    base, transforms = name, []
    while (prefix := base.partition("-")[0]) in TRANSFORMS:
        base = base.partition("-")[2]
        transforms.append(TRANSFORMS[prefix])
    if base not in _KINDS and base not in NAMED:
        raise unknown_name("task", name, TASKS)
    if base in NAMED and parameters:
        raise InputError(f"The task {name} is fixed by its id, and takes no {', '.join(parameters)}.")
    result = NAMED[base]() if base in NAMED else construct(_KINDS[base], name, parameters)
    for transform in reversed(transforms):
        result = transform(result)
    return result
