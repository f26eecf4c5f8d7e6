"""Reading a suite's TOML file, and checking its form and size. Nothing is built, and torch is not imported."""

import json
import math
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from depbench.core.errors import InputError
from depbench.core.options import MAX_CELLS, MAX_PERMUTATIONS, MAX_ROWS, MAX_SEEDS, check_choice, check_count
from depbench.suites.selection import checked_label

_DEFAULT_SEEDS = 5
_DEFAULT_ROWS = 5000
_DEFAULT_TESTS = {"repeats": 20, "rows": 100, "permutations": 19}

# No estimator takes fewer.
_MIN_ROWS = 4

# With fewer, a test could never reject at 5%.
_MIN_PERMUTATIONS = 19

# The least and the most of each key of [tests].
_TEST_RANGES = {
    "repeats": (1, MAX_SEEDS),
    "rows": (_MIN_ROWS, MAX_ROWS),
    "permutations": (_MIN_PERMUTATIONS, MAX_PERMUTATIONS),
}

# The keys of a task and of an estimator, by what each calls its fixed settings.
_ENTRY_KEYS = {"parameters": ("name", "parameters", "grid"), "options": ("name", "label", "options", "grid")}


@dataclass(frozen=True)
class Entry:
    """One task or estimator of the file.

    Attributes:
        key: Where it stands, as in ``tasks[2]``.
        fixed: Its parameters or options.
        grid: Those that take a list of values.
        setting_keys: Where each of these stands, as in ``tasks[2].grid.rho``.
        label: What the report calls an estimator, if not by its name.
    """

    key: str
    name: str
    fixed: Mapping[str, Any]
    grid: Mapping[str, Sequence[Any]]
    setting_keys: Mapping[str, str]
    label: str | None = None

    def count(self) -> int:
        return math.prod(len(values) for values in self.grid.values())

    def settings(self) -> Iterator[dict[str, Any]]:
        """The fixed settings with each point of the grid."""
        for point in product(*self.grid.values()):
            yield {**self.fixed, **dict(zip(self.grid, point, strict=True))}


@dataclass(frozen=True)
class Document:
    """A suite's file. No ``estimators`` means all that are built in, and ``tests`` of None that none is run."""

    path: Path
    seeds: int
    rows: Sequence[int]
    tasks: Sequence[Entry]
    estimators: Sequence[Entry]
    tests: Mapping[str, int] | None

    @property
    def max_rows(self) -> int:
        """Of any one sample."""
        return max(*self.rows, (self.tests or {}).get("rows", 0))

    def check_size(self, variants: int) -> None:
        """Refuse a file that makes too many cells with so many variants of estimators."""
        problems = sum(entry.count() for entry in self.tasks)
        uses = len(self.rows) + (self.tests is not None)
        cells = problems * variants * uses * self.seeds
        if cells > MAX_CELLS:
            raise InputError(
                f"Its grids, rows and seeds make {cells:,} cells, which is above the limit of {MAX_CELLS:,}."
            )


def read_document(path: Path) -> Document:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    with blamed(str(path)):
        return _document(path, table)


@contextmanager
def blamed(key: str, setting_keys: Mapping[str, str] | None = None) -> Iterator[None]:
    """Put a key before any error: that of the setting which its first sentence names, or else ``key``."""
    try:
        yield
    except Exception as error:  # Whatever a user's value or class raises is bad input, not a fault here.
        text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{_named_setting(text, setting_keys or {}) or key}: {text}") from error


def _named_setting(message: str, setting_keys: Mapping[str, str]) -> str | None:
    first_sentence = message.partition(". ")[0]
    for word in first_sentence.split():
        name = word.strip("'.,")
        if name in setting_keys:
            return setting_keys[name]
    return None


def _document(path: Path, table: Mapping[str, Any]) -> Document:
    _check_keys(table, "", ("seeds", "rows", "tasks", "estimators", "tests"))
    seeds = table.get("seeds", _DEFAULT_SEEDS)
    check_count("seeds", seeds, most=MAX_SEEDS)
    rows = _rows(table.get("rows", _DEFAULT_ROWS))
    tests = _tests(table["tests"]) if "tests" in table else None
    tasks = _entries(table.get("tasks"), "tasks", "parameters")
    estimators = _entries(table["estimators"], "estimators", "options") if "estimators" in table else []
    _check_labels(estimators)
    document = Document(path, seeds, rows, tasks, estimators, tests)
    document.check_size(variants=max(1, sum(entry.count() for entry in estimators)))
    return document


def _check_labels(estimators: Sequence[Entry]) -> None:
    first_with: dict[str, str] = {}
    for entry in estimators:
        if entry.label is not None and first_with.setdefault(entry.label, entry.key) != entry.key:
            raise InputError(f"{entry.key}.label: {first_with[entry.label]} has the label {entry.label!r} too.")


def _rows(given: Any) -> list[int]:
    sizes = given if isinstance(given, list) and given else [given]
    for size in sizes:
        check_count("rows", size, _MIN_ROWS, MAX_ROWS)
    return list(dict.fromkeys(sizes))


def _tests(given: Any) -> dict[str, int]:
    _check_table(given, "tests")
    _check_keys(given, "tests.", tuple(_TEST_RANGES))
    for name, value in given.items():
        check_count(f"tests.{name}", value, *_TEST_RANGES[name])
    return _DEFAULT_TESTS | given


def _entries(given: Any, section: str, fixed_key: str) -> list[Entry]:
    if not isinstance(given, list) or not given:
        raise InputError(f"{section} must be a list of names, or one or more [[{section}]] tables.")
    return [_entry(item, f"{section}[{number}]", fixed_key) for number, item in enumerate(given, 1)]


def _entry(item: Any, key: str, fixed_key: str) -> Entry:
    if isinstance(item, str):
        item = {"name": item}
    _check_table(item, key)
    _check_keys(item, f"{key}.", _ENTRY_KEYS[fixed_key])
    if not isinstance(item.get("name"), str):
        raise InputError(f"{key}.name must be given, as text.")
    setting_keys = {}
    for part in (fixed_key, "grid"):
        _check_table(item.get(part, {}), f"{key}.{part}")
        for name, value in item.get(part, {}).items():
            if name in setting_keys:
                raise InputError(f"{key}.grid.{name} is also set in {key}.{fixed_key}.")
            setting_keys[name] = f"{key}.{part}.{name}"
            with blamed(setting_keys[name]):
                json.dumps(value, allow_nan=False)  # A record holds no dates, and no NaN.
    grid = item.get("grid", {})
    for name, values in grid.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{key}.grid.{name} must be a list of one or more values.")
    with blamed(f"{key}.label"):
        label = checked_label(item["label"]) if "label" in item else None
    return Entry(key, item["name"], item.get(fixed_key, {}), grid, setting_keys, label)


def _check_table(table: object, key: str) -> None:
    if not isinstance(table, dict):
        raise InputError(f"{key} must be a table, not {table!r}.")


def _check_keys(table: Mapping[str, Any], prefix: str, known: tuple[str, ...]) -> None:
    for name in table:
        with blamed(prefix + name):
            check_choice("key", name, known)
