"""A user's own suite, from a TOML file. docs/tasks.md describes the format."""

import json
import sys
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from depbench.core.errors import InputError
from depbench.core.options import check_choice, check_count
from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.harness.cells import Plan
from depbench.suites.selection import Request, Variant
from depbench.suites.tasks.plan import ESTIMATES, Problem, Testing, accuracy_cells, rejection_cells
from depbench.suites.tasks.runners import find_task

_LEAST = {"repeats": 1, "rows": 4, "permutations": 19}  # Fewer permutations could never reject at 5%.


def own_plan(request: Request) -> Plan:
    path = Path(request.suite)
    document = _read(path)
    if (folder := str(path.resolve().parent)) not in sys.path:  # The file's own modules lie beside it.
        sys.path.append(folder)
    try:
        return _plan(replace(request, suite=path.name), document)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


def _plan(request: Request, document: Mapping[str, Any]) -> Plan:
    _check_table(document, "", ("seeds", "rows", "tasks", "estimators", "tests"))
    seeds, rows = document.get("seeds", 5), document.get("rows", 5000)
    check_count("seeds", seeds)
    rows = rows if isinstance(rows, list) and rows else [rows]
    for size in rows:
        check_count("rows", size, least=4)
    problems = [Problem(*entry) for entry in _entries(document, "tasks", "parameters", _try_task)]
    variants = ESTIMATES
    if "estimators" in document:
        variants = _entries(document, "estimators", "options", lambda name, given: registry.estimator(name, **given))
    request.check([name for name, _ in variants], (Estimator,))
    variants = _distinct(request.select(variants, Estimator))
    cells = accuracy_cells(request, problems, variants, list(dict.fromkeys(rows)), seeds)
    if "tests" in document:
        _check_table(tests := document["tests"], "tests", tuple(_LEAST))
        for name, value in tests.items():
            check_count(f"tests.{name}", value, _LEAST[name])
        cells += rejection_cells(request, problems, variants, Testing(**{"repeats": 20, **tests}), seeds)
    return Plan(request.suite, "own", cells, timeout=1800.0)


def _try_task(name: str, parameters: Mapping[str, Any]) -> None:
    if len(find_task(name, parameters).sample(8, 0)) not in (2, 3):
        raise InputError("sample(n, seed) must return (x, y) or (x, y, z).")


def _entries(
    document: Mapping[str, Any], section: str, fixed: str, build: Callable[[str, Mapping[str, Any]], object]
) -> list[Variant]:
    """Each entry's name with every point of its grid. Each is built once here, so that a mistake shows at once."""
    if not isinstance(entries := document.get(section), list) or not entries:
        raise InputError(f"{section} must be a list of names, or one or more [[{section}]] tables.")
    found: list[Variant] = []
    for number, entry in enumerate(entries, 1):
        key, entry = f"{section}[{number}]", {"name": entry} if isinstance(entry, str) else entry
        _check_table(entry, key, ("name", fixed, "grid"))
        if not isinstance(entry.get("name"), str):
            raise InputError(f"{key}.name must be given, as text.")
        given, grid = entry.get(fixed, {}), entry.get("grid", {})
        _check_table(given, f"{key}.{fixed}")
        _check_table(grid, f"{key}.grid")
        for name, values in grid.items():
            if not isinstance(values, list) or not values:
                raise InputError(f"{key}.grid.{name} must be a list of one or more values.")
            if name in given:
                raise InputError(f"{key}.grid.{name} is also set in {key}.{fixed}.")
        keys = {name: f"{key}.{part}.{name}" for part in (fixed, "grid") for name in entry.get(part, {})}
        for point in product(*grid.values()):
            settings = given | dict(zip(grid, point, strict=True))
            for name, value in settings.items():
                with _blamed(keys[name], {}):
                    json.dumps(value, allow_nan=False)  # A record holds no dates, and no NaN.
            with _blamed(f"{key}.name", keys):
                build(entry["name"], settings)
            found.append((entry["name"], settings))
    return _distinct(found)


def _distinct(variants: list[Variant]) -> list[Variant]:
    return list({json.dumps(variant, sort_keys=True): variant for variant in variants}.values())


def _check_table(table: object, key: str, known: tuple[str, ...] = ()) -> None:
    if not isinstance(table, dict):
        raise InputError(f"{key} must be a table, not {table!r}.")
    for name in table if known else ():
        with _blamed(f"{key}.{name}".lstrip("."), {}):
            check_choice("key", name, known)


@contextmanager
def _blamed(key: str, settings: Mapping[str, str]) -> Iterator[None]:
    """Put a key before any error: that of the setting which its first sentence names, or else ``key``."""
    try:
        yield
    except Exception as error:  # Whatever a user's value or class raises is bad input, not a fault here.
        text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        words = [word.strip("'.,") for word in text.partition(". ")[0].split()]
        raise InputError(f"{next((settings[word] for word in words if word in settings), key)}: {text}") from error
