"""The families of the ``hard`` suite by kind, and their tasks by id. A family is imported only when it is used.

A task's id is ``hard-FAMILY-VARIANT``.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from depbench.core.options import load
from depbench.tasks.base import Task

PREFIX = "hard-"

# The families of each kind, under the module that holds those of them that are not held out.
REGISTRY: dict[str, dict[str, tuple[str, ...]]] = {
    "synthetic": {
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
    },
    "tables": {
        "counts and zeros": ("claims", "visits"),
        "censoring": ("assay", "survival"),
        "rating scales": ("grades", "survey"),
        "rare labels": ("diagnosis", "fraud"),
        "many levels": ("products", "stores"),
        "mixed z": ("dosage", "treatment"),
        "heavy-tailed x": ("exposure", "prices"),
        "real x": ("compas_x", "crime_x", "drug_x", "german_x"),
        "real z": ("adult_z", "chamber_z"),
    },
    "images": {
        "handwritten digits": ("mnist_pcs", "mnist_pixels"),
        "objects and faces": ("coil_pcs", "coil_pixels", "yale_pcs", "yale_pixels"),
    },
}

# Half of each kind of tables and of images, by a seeded draw that was made before any of them was written.
HELD_OUT = (
    *("visits", "survival", "survey", "fraud", "products", "treatment", "exposure"),
    *("compas_x", "crime_x", "adult_z", "mnist_pcs", "yale_pcs", "yale_pixels"),
)

# The sample sizes of the kinds that do not run at 1,000 and 5,000 rows. Some real data sets have no more than 1,000.
_ROWS = {
    "counts and zeros": (300, 1000, 5000),
    "censoring": (300, 1000),
    "rating scales": (300, 1000),
    "heavy-tailed x": (300, 1000, 5000),
    "real x": (300, 1000),
    "objects and faces": (300, 1000),
}

Variants = Mapping[str, Callable[[], Task]]


@dataclass(frozen=True)
class Family:
    """Tasks that are built in one way. No estimator may be developed on a family that is held out."""

    name: str
    kind: str
    module: str

    @property
    def is_held_out(self) -> bool:
        return self.name in HELD_OUT

    @property
    def rows(self) -> tuple[int, ...]:
        """The sample sizes that its tasks are run at."""
        return _ROWS.get(self.kind, (1000, 5000))

    @property
    def path(self) -> str:
        module = "held_out" if self.is_held_out else self.module
        return f"depbench.tasks.hard.{module}:{self.name.upper()}"

    def tasks(self) -> Variants:
        """By id."""
        return {f"{PREFIX}{self.name}-{variant}": make for variant, make in load(self.path).items()}


FAMILIES = {
    name: Family(name, kind, module)
    for module, kinds in REGISTRY.items()
    for kind, names in kinds.items()
    for name in names
}


def family_of(name: str) -> Family | None:
    """The family that an id names, after any transforms' prefixes. None for a task of another suite."""
    rest = name.partition(PREFIX)[2]
    return FAMILIES.get(rest.partition("-")[0])


def hard_tasks() -> list[str]:
    """Every id, kind by kind."""
    return [name for family in FAMILIES.values() for name in family.tasks()]
