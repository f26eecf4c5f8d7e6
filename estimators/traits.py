"""What an estimator declares about itself, so that no other code needs to know its name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from depbench.core.errors import UnsupportedError
from depbench.core.options import check_choice
from depbench.core.samples import Samples, Variable

Role = Literal["number", "test", "penalty"]
Sides = Literal["any", "one-scalar", "scalars"]
Conditioning = Literal["any", "scalar", "discrete", "none"]
PermutationCost = Literal["reuse", "train-once", "refit", "slow-refit"]

# The measures of information. They share one scale and one test near independence; the others have neither.
INFORMATION_MEASURES = ("chi2", "mi")

# A method whose time is linear in the rows takes seconds on this many.
LINEAR_ROWS = 1_000_000

# A permutation that costs one matrix product: 999 of them take seconds on so many rows, by the width of x and y.
_NARROW_COLUMNS = 4
_NARROW_TESTED_ROWS = 50_000
_WIDE_TESTED_ROWS = 5000


def linear_rows(data: Samples) -> int:
    return LINEAR_ROWS


def linear_test_rows(data: Samples) -> int:
    if data.x.width + data.y.width <= _NARROW_COLUMNS:
        return _NARROW_TESTED_ROWS
    return _WIDE_TESTED_ROWS


@dataclass(frozen=True)
class Cost:
    """How an estimator's time grows with rows and columns. The bounds are counts, so they hold on every machine.

    Attributes:
        estimate_rows: Given the data, the most rows on which an estimate takes seconds. It raises
            ``UnsupportedError`` where too few would be left to be of use.
        test_rows: The same for a test of 999 permutations.
        linear_on_scalars: Whether it takes a million rows of scalar x and y in seconds.
        permutation: What one permutation of a test costs. ``"reuse"``: nothing is fitted. ``"train-once"``: one fit
            serves them all. ``"refit"``: a new estimate. ``"slow-refit"``: a new estimate that searches among models.

    Example:
        >>> from depbench.estimators.traits import Cost
        >>> Cost(estimate_rows=lambda data: 100_000 // data.x.width).permutation
        'refit'
    """

    estimate_rows: Callable[[Samples], int] = linear_rows
    test_rows: Callable[[Samples], int] = linear_test_rows
    linear_on_scalars: bool = False
    permutation: PermutationCost = "refit"

    def __post_init__(self) -> None:
        check_choice("permutation", self.permutation, get_args(PermutationCost))


@dataclass(frozen=True)
class Traits:
    """What an estimator measures, takes and costs. Every field has a default that suits a plain function.

    Data that ``sides`` or ``z`` rule out is refused before the estimator sees it, and a suite records a skip.

    Attributes:
        measure: ``"mi"`` (nats), ``"chi2"``, ``"hsic"``, ``"dcor"``, or a name of its own. Suites score it against
            this truth.
        label: Its name in words. By default, its name.
        sides: ``"any"``; ``"one-scalar"``, if x or y must be discrete or one column; ``"scalars"``, if both must.
        z: ``"any"``; ``"scalar"``, for at most one continuous column; ``"discrete"``; or ``"none"``.
        roles: Which of ``"number"``, ``"test"`` and ``"penalty"`` it serves as. The registry adds those that other
            classes serve under the same name.
        cost: How its time grows.
        draws_option: The option that sets its effort on a task's known conditionals, or None if it needs samples.
        scored_options: The options under which a task can know its truth, such as a fixed bandwidth.
        takes_groups: Whether ``from_samples`` keeps each of ``data.groups`` within one fold, and sizes its interval by
            the groups. Otherwise ``estimate`` averages it over draws of one row a group.
        columnwise: Whether it ranks or scales each column on its own, for a measure that invertible maps leave as it
            is. Then ``estimate`` first replaces nearly collinear columns by their residuals.

    Example:
        >>> import depbench
        >>> traits = depbench.Traits(measure="dcor", z="discrete")
        >>> traits.roles, traits.is_information
        (('number', 'test'), False)
    """

    measure: str = "mi"
    label: str = ""
    sides: Sides = "any"
    z: Conditioning = "any"
    roles: tuple[Role, ...] = ("number", "test")
    cost: Cost = Cost()
    draws_option: str | None = None
    scored_options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    takes_groups: bool = False
    columnwise: bool = False

    def __post_init__(self) -> None:
        check_choice("sides", self.sides, get_args(Sides))
        check_choice("z", self.z, get_args(Conditioning))
        for role in self.roles:
            check_choice("role", role, get_args(Role))

    @property
    def is_information(self) -> bool:
        """Whether the value is chi2 or mi, and so has a scale that compares across methods."""
        return self.measure in INFORMATION_MEASURES

    @property
    def has_own_test(self) -> bool:
        """Whether its own statistic is cheap to permute, and is not what the score test already stands for."""
        return self.cost.permutation == "reuse" and not self.is_information

    def check_takes(self, name: str, data: Samples) -> None:
        """Raise ``UnsupportedError`` if the estimator called ``name`` does not take such variables or such a z."""
        self._check_sides(name, data)
        self._check_z(name, data.z)

    def _check_sides(self, name: str, data: Samples) -> None:
        variables = {"x": data.x, "y": data.y}
        vectors = [key for key, variable in variables.items() if not variable.is_discrete and variable.width > 1]
        if self.sides == "scalars" and vectors:
            width = variables[vectors[0]].width
            raise UnsupportedError(
                f"{name} needs scalar variables, but {vectors[0]} has {width} columns. Use chi2-mc or hsic."
            )
        if self.sides == "one-scalar" and len(vectors) == len(variables):
            raise UnsupportedError(f"{name} needs one scalar variable, but both have several columns. Use chi2-mc.")

    def _check_z(self, name: str, z: Variable) -> None:
        continuous = z.continuous.shape[1]
        if self.z == "none" and z.width:
            raise UnsupportedError(f"{name} takes no z. Use chi2-mc or ksg.")
        if self.z == "discrete" and continuous:
            raise UnsupportedError(f"{name} conditions on a discrete z only. Use chi2-mc or ksg.")
        if self.z == "scalar" and continuous > 1:
            raise UnsupportedError(
                f"{name} needs a scalar z, but z has {continuous} continuous columns. Use chi2-mc or ksg."
            )
