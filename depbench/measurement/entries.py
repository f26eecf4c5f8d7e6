"""Running one estimator for ``measure``: its estimate, its reading on shuffled rows, and its own test."""

from dataclasses import dataclass, replace

import torch

from depbench.core.doubts import Doubt
from depbench.core.errors import InputError
from depbench.core.randomness import Random
from depbench.core.samples import Samples, Variable
from depbench.estimators.api import estimate_checked
from depbench.estimators.base import Estimator
from depbench.estimators.calls import check_suited
from depbench.estimators.diagnostics.repeats import REPEATED_ROWS
from depbench.estimators.testing.permutation import permutation_test
from depbench.estimators.testing.shuffles import shuffle_within
from depbench.measurement.chosen import random_rows
from depbench.measurement.findings import Entry

DEPENDENT_ROWS = Doubt(
    "dependent-rows",
    "It takes the rows for independent, which they are not, so its value may be too high and its interval too narrow.",
)


@dataclass(frozen=True)
class Bench:
    """The rows that every estimator is run on.

    Attributes:
        thinned: All of ``samples``, or as many as can be copied freely.
        is_counted: The rows were expanded from counts, so their repeats are real.
        rows_are_independent: False with groups or a time order.
    """

    samples: Samples
    thinned: Samples
    seed: int
    permutations: int
    is_counted: bool
    rows_are_independent: bool

    def random(self, part: Samples) -> Random:
        """The same stream for each use, so that a result does not depend on what else was run."""
        return Random(self.seed, part.x.continuous.device, part.x.continuous.dtype)

    def at_most(self, rows: int) -> Samples:
        """A random subset of the thinned rows, in float64."""
        part = self.thinned
        if len(part) > rows:
            part = part.take(random_rows(part, rows, self.seed))
        return Samples(_in_float64(part.x), _in_float64(part.y), _in_float64(part.z))

    def entry(self, name: str, method: Estimator, on_all_rows: bool) -> Entry:
        """The estimator's answer, with a p-value only if it has a test of its own that is valid here.

        Raises:
            InputError: The estimator does not suit these rows.
        """
        total = len(self.samples)
        check_suited(method, self.thinned)
        part = replace(self.samples, notes=())
        if not on_all_rows:
            part = self.at_most(method.traits.cost.estimate_rows(self.thinned))
        found = estimate_checked(method, part, self.random(part))
        if self.is_counted:
            found = found.without(REPEATED_ROWS.code)
        found = found.doubted(DEPENDENT_ROWS.when(not self.rows_are_independent))
        if len(part) < total:
            found = found.noted(f"To save time it used {len(part):,} random rows. Name it with --estimator to use all.")
        pvalue, test = self._own_test(method)
        return Entry(
            estimator=name,
            measure=found.measure,
            value=found.value,
            interval=found.interval,
            reliable=found.reliable,
            warnings=found.warnings,
            shuffled=self._shuffled(method, part),
            pvalue=pvalue,
            test=test,
            rows=len(part),
        )

    def _shuffled(self, method: Estimator, part: Samples) -> float | None:
        if not part.z.is_discrete:
            return None
        order = shuffle_within(list(part.strata()), len(part), self.random(part))
        return estimate_checked(method, replace(part, y=part.y.take(order)), self.random(part)).value

    def _own_test(self, method: Estimator) -> tuple[float | None, str]:
        if not (method.traits.has_own_test and self.rows_are_independent):
            return None, ""
        part = self.at_most(method.traits.cost.test_rows(self.thinned))
        try:
            pvalue = permutation_test(method, part, self.permutations, self.random(part)).pvalue
        except InputError:
            return None, ""
        test = f"Its own statistic, against {self.permutations} permutations"
        if part.z.width:
            test += " within the levels of what is given"
        if len(part) < len(self.samples):
            test += f", on {len(part):,} random rows"
        return pvalue, f"{test}."


def _in_float64(side: Variable) -> Variable:
    return Variable(side.continuous.to(torch.float64), side.discrete, side.discrete_values.to(torch.float64))
