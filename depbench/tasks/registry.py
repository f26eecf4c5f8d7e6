"""Tasks by name."""

from collections.abc import Callable
from typing import Any

from depbench.core.errors import unknown_name
from depbench.core.options import construct
from depbench.tasks.additive import Additive
from depbench.tasks.base import Task
from depbench.tasks.discrete import Groups, Table
from depbench.tasks.gaussian import Cross, Gaussian

TASKS: dict[str, Callable[..., Task]] = {
    "gaussian": Gaussian,
    "cross": Cross,
    "additive": Additive,
    "groups": Groups,
    "table": Table,
}


def task(name: str, /, **parameters: Any) -> Task:
    """A distribution with known truth, such as ``task("gaussian", dim=10, rho=0.5)``."""
    if name not in TASKS:
        raise unknown_name("task", name, TASKS)
    return construct(TASKS[name], name, parameters)
