"""Which methods are benchmarked, and on which clock."""

import ast
import time
from collections.abc import Container
from importlib import import_module
from pathlib import Path

from depbench.estimators import registry


def enrolled(role: str) -> list[str]:
    """The names that serve this role in the working tree's registry.

    asv passes a parameter by its position, so the list must be the same whichever commit is installed.
    """
    tree = ast.parse((Path(__file__).parents[1] / "estimators" / "registry.py").read_bytes())
    tables = {ast.unparse(node.target): node.value for node in tree.body if isinstance(node, ast.AnnAssign)}
    return [name for name, roles in ast.literal_eval(tables["REGISTRY"]).items() if role in roles]


def require(name: str, installed: Container[str]) -> None:
    if name not in installed:
        raise NotImplementedError(f"This commit has no {name}.")  # asv's way to skip.


class OnCpuTime:
    """Everything runs on one thread, so the process's own time leaves out only the machine's other work."""

    timer = time.process_time


# asv forks each benchmark from one process. What is imported here is imported once, and never inside a timing.
for _path in (*registry.ESTIMATORS.values(), *registry.PENALTIES.values(), "depbench.tasks.registry"):
    import_module(_path.partition(":")[0])
