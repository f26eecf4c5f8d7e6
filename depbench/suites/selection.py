"""What the command line asks of a suite, and which methods that selects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from depbench.core.errors import InputError, unknown_name
from depbench.core.options import load

PRESETS = ("smoke", "cpu", "paper")

# A method's name, and its options.
Variant = tuple[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Request:
    """``estimators`` holds names and ``module:Class`` paths. Empty, like empty ``tasks``, means the preset's own.

    ``images`` and ``labels`` are a user's own data for ``dsf``. ``seeds`` keeps only the first so many repeats.
    """

    suite: str
    preset: str = "cpu"
    device: str = "cpu"
    estimators: Sequence[str] = ()
    tasks: Sequence[str] = ()
    images: Path | None = None
    labels: Path | None = None
    seeds: int | None = None

    def wants(self, task: str) -> bool:
        return not self.tasks or task in self.tasks

    def select(self, variants: Sequence[Variant], base: type | None = None) -> list[Variant]:
        """The built-in variants that were asked for, and the user's own subclasses of ``base``."""
        own: list[Variant] = [
            (path, {}) for path in self.estimators if ":" in path and base and issubclass(load(path), base)
        ]
        return [
            *(variant for variant in variants if not self.estimators or variant[0] in self.estimators),
            *own,
        ]

    def check(self, known: Sequence[str], bases: tuple[type, ...]) -> None:
        for name in self.estimators:
            if ":" not in name:
                if name not in known:
                    raise unknown_name("estimator", name, known)
            elif not (isinstance(found := _load_own(name), type) and issubclass(found, bases)):
                kinds = " or ".join(f"depbench.{base.__name__}" for base in bases)
                raise InputError(f"The suite {self.suite} runs subclasses of {kinds}, and {name} is not one.")


def _load_own(path: str) -> object:
    try:
        return load(path)
    except InputError:
        raise
    except Exception as error:  # Whatever the user's module does on import is bad input, not a fault here.
        raise InputError(f"Cannot load {path!r}: {type(error).__name__}: {error}") from error


def module_of(method: str, table: Mapping[str, str]) -> tuple[str, ...]:
    """The module that a method's name stands for, if it stands for one."""
    path = table.get(method, method)
    return (path.partition(":")[0],) if ":" in path else ()
