"""What the command line asks of a suite, and which methods that selects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from depbench.core.errors import InputError, unknown_name
from depbench.core.plugins import installed

PRESETS = ("smoke", "cpu", "paper")

# A method's name, and its options.
Variant = tuple[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Request:
    """``estimators`` holds names and ``module:name`` paths. Empty, like empty ``tasks``, means the preset's own.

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
        """The variants that were asked for. With a ``base``, also any other named method that can serve as one."""
        listed = {name for name, _ in variants}
        others: list[Variant] = [
            (name, {}) for name in self.estimators if base and name not in listed and base in _roles(name)
        ]
        return [*(variant for variant in variants if not self.estimators or variant[0] in self.estimators), *others]

    def check(self, known: Sequence[str], bases: tuple[type, ...]) -> None:
        """Each name must be ``known``, or a method that can serve as one of ``bases``."""
        for name in self.estimators:
            if name in known:
                continue
            if not (roles := _roles(name)):
                raise unknown_name("estimator", name, {*known, *installed()})
            if not set(roles) & set(bases):
                needed = "an estimator" if bases[0].__name__ == "Estimator" else "a penalty"
                raise InputError(
                    f"The suite {self.suite} runs {name} as {needed}, and it is not one. That takes a subclass of "
                    f"depbench.{bases[0].__name__}, or a {'differentiable ' * (needed == 'a penalty')}function."
                )


def _roles(name: str) -> list[type]:
    """None for a name that only a suite knows, such as a baseline's."""
    from depbench.estimators import registry  # Here, because --help reads this module, without torch.

    return registry.roles(name) if ":" in name or name in registry.ESTIMATORS or name in installed() else []


def module_of(method: str, table: Mapping[str, str]) -> tuple[str, ...]:
    """The module that a method's name stands for, if it stands for one."""
    path = table.get(method) or installed().get(method, method)
    return (path.partition(":")[0],) if ":" in path else ()
