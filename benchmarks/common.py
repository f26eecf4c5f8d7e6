"""Which methods are benchmarked, and on which clock."""

import ast
import time
from importlib import import_module
from pathlib import Path

from depbench.estimators import registry


def enrolled(table: str) -> list[str]:
    """The names in the working tree's registry.

    asv passes a parameter by its position, so the list must be the same whichever commit is installed.
    """
    tree = ast.parse((Path(__file__).parents[1] / "estimators" / "registry.py").read_bytes())
    node = next(node for node in tree.body if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == table)
    return list(ast.literal_eval(node.value))


def require(name: str, table: str) -> None:
    if name not in getattr(registry, table):
        raise NotImplementedError(f"This commit has no {name}.")  # asv's way to skip.


class OnCpuTime:
    """Everything runs on one thread, so the process's own time leaves out only the machine's other work."""

    timer = time.process_time


# asv forks each benchmark from one process. What is imported here is imported once, and never inside a timing.
for _path in (*registry.ESTIMATORS.values(), *registry.PENALTIES.values(), "depbench.tasks.registry"):
    import_module(_path.partition(":")[0])
