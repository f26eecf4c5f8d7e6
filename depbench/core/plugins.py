"""A user's own methods: at ``module:name``, or under a name that an installed package declares."""

import sys
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from depbench.core.errors import InputError
from depbench.core.options import load

GROUP = "depbench.estimators"


def installed() -> dict[str, str]:
    """The entry points' names, with their paths. Nothing is imported."""
    return _installed(tuple(sys.path))


@cache
def _installed(_search_path: tuple[str, ...]) -> dict[str, str]:
    return {entry.name: entry.value.partition("[")[0].replace(" ", "") for entry in entry_points(group=GROUP)}


def load_own(path: str) -> Any:
    try:
        return load(path)
    except InputError:
        raise
    except (
        Exception,
        SystemExit,
    ) as error:  # Whatever the user's module does on import is bad input, not a fault here.
        raise InputError(f"Cannot load {path!r}: {type(error).__name__}: {error}") from error
