"""The families of the ``hard`` suite by kind, and their tasks by id. A family is imported only when it is used.

A task's id is ``hard-FAMILY-VARIANT``.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from depbench.core.options import load
from depbench.tasks.base import Task

PREFIX = "hard-"

# For each kind of difficulty, two development families and then the one that is held out.
REGISTRY = {
    "high information": ("bent", "sheared", "uneven"),
    "tails and edges": ("copula", "skewed", "slab"),
    "patterns": ("board", "ring", "fan"),
    "blocks": ("parabolas", "waves", "crosses"),
    "wide": ("factors", "manifold", "haystack"),
    "images": ("digits", "shapes", "gratings"),
    "interactions": ("gate", "parity", "shell"),
    "counts": ("overdispersed", "thinned", "amounts"),
    "confounded": ("drift", "turning", "surface"),
    "independent": ("heavy", "sparse", "many"),
}

Variants = Mapping[str, Callable[[], Task]]


@dataclass(frozen=True)
class Family:
    """Tasks that are built in one way. No estimator may be developed on a family that ``is_held_out``: held out."""

    name: str
    kind: str
    is_held_out: bool

    @property
    def path(self) -> str:
        module = "held_out" if self.is_held_out else "development"
        return f"depbench.tasks.hard.{module}:{self.name.upper()}"

    def tasks(self) -> Variants:
        """By id."""
        return {f"{PREFIX}{self.name}-{variant}": make for variant, make in load(self.path).items()}


FAMILIES = {name: Family(name, kind, name == names[-1]) for kind, names in REGISTRY.items() for name in names}


def family_of(name: str) -> Family | None:
    """The family that an id names, after any transforms' prefixes. None for a task of another suite."""
    rest = name.partition(PREFIX)[2]
    return FAMILIES.get(rest.partition("-")[0])


def hard_tasks() -> list[str]:
    """Every id, kind by kind."""
    return [name for family in FAMILIES.values() for name in family.tasks()]
