"""The families of the ``hard`` suite by kind, and their tasks by id. A family is imported only when it is used.

A task's id is ``hard-FAMILY-VARIANT``.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from depbench.core.options import load
from depbench.tasks.base import Task

PREFIX = "hard-"

# For each kind, its families, each with the module below this package that holds it. There, a table with the family's
# name in capitals maps each variant to a function that makes the task.
REGISTRY: dict[str, dict[str, str]] = {
    "high information": {"bent": "development.high", "sheared": "development.high", "uneven": "aside.high"},
    "tails and edges": {"copula": "development.tails", "skewed": "development.tails", "slab": "aside.tails"},
    "patterns": {"board": "development.patterns", "ring": "development.patterns", "fan": "aside.patterns"},
    "blocks": {"parabolas": "development.blocks", "waves": "development.blocks", "crosses": "aside.blocks"},
    "wide": {"factors": "development.wide", "manifold": "development.wide", "haystack": "aside.wide"},
    "images": {"digits": "development.images", "shapes": "development.images", "gratings": "aside.images"},
    "interactions": {
        "gate": "development.interactions",
        "parity": "development.interactions",
        "shell": "aside.interactions",
    },
    "counts": {"overdispersed": "development.counts", "thinned": "development.counts", "amounts": "aside.counts"},
    "confounded": {
        "drift": "development.confounded",
        "turning": "development.confounded",
        "surface": "aside.confounded",
    },
    "independent": {
        "heavy": "development.independent",
        "sparse": "development.independent",
        "many": "aside.independent",
    },
}

Variants = Mapping[str, Callable[[], Task]]


@dataclass(frozen=True)
class Family:
    """Tasks that are built in one way."""

    name: str
    kind: str
    module: str

    @property
    def is_set_aside(self) -> bool:
        """No estimator may be developed on it."""
        return self.module.startswith("aside.")

    @property
    def path(self) -> str:
        return f"depbench.tasks.hard.{self.module}:{self.name.upper()}"

    def tasks(self) -> Variants:
        """By id."""
        return {f"{PREFIX}{self.name}-{variant}": make for variant, make in load(self.path).items()}


FAMILIES = {name: Family(name, kind, module) for kind, own in REGISTRY.items() for name, module in own.items()}


def family_of(name: str) -> Family | None:
    """The family that an id names, after any transforms' prefixes. None for a task of another suite."""
    rest = name.partition(PREFIX)[2]
    return FAMILIES.get(rest.partition("-")[0])


def hard_tasks() -> list[str]:
    """Every id, kind by kind."""
    return [name for family in FAMILIES.values() for name in family.tasks()]
