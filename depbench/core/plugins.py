"""A user's own methods: at ``module:name``, or under a name that an installed package declares."""

import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from depbench.core.errors import InputError
from depbench.core.options import load

GROUP = "depbench.estimators"


def installed() -> dict[str, str]:
    """The entry points' names, with their paths. Nothing is imported."""
    return _installed(tuple(sys.path))


@cache
def _installed(_search_path: tuple[str, ...]) -> dict[str, str]:
    """The search path is only the cache's key: the answer changes with it."""
    return {entry.name: f"{entry.module}:{entry.attr or ''}" for entry in entry_points(group=GROUP)}


def load_own(path: str) -> Any:
    """Import a user's ``module:name``. Whatever their module raises on import is bad input, not a fault here."""
    try:
        return load(path)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot load {path!r}: {type(error).__name__}: {error}") from error


def search_folder(folder: Path) -> None:
    """Let ``module:name`` reach the modules in this folder, here and in the workers that start from now on."""
    entry = str(folder.resolve())
    if entry not in sys.path:
        sys.path.append(entry)


def find_own_modules(names: Iterable[str]) -> None:
    """Search the working folder, if any of the names is a ``module:name``."""
    if any(":" in name for name in names):
        search_folder(Path.cwd())
