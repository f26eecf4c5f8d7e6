"""The estimates of ``measure``: running each estimator, and recommending one.

The recommendation rests on evidence.csv, a digest of the published records that ``make publish`` writes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

import pandas as pd

from depbench.core.doubts import Doubt
from depbench.core.errors import InputError
from depbench.core.randomness import Random
from depbench.core.samples import Samples, Variable, level_count
from depbench.estimators.api import estimate_checked, own_estimate
from depbench.estimators.base import Estimator
from depbench.estimators.calls import check_suited
from depbench.estimators.testing.permutation import permutation_test, shuffle_within
from depbench.estimators.traits import INFORMATION_MEASURES
from depbench.measurement.data import random_rows
from depbench.measurement.text import percent

# It has chosen among models on the user's own held-out rows, which says more than any record of other data can.
FIRST_CHOICE = "auto"
# An error grows by about 70% on a third of the rows, and the published dimensions lie about this factor apart.
FAR = 3

DEPENDENT_ROWS = Doubt(
    "dependent-rows",
    "It takes the rows for independent, which they are not, so its value may be too high and its interval too narrow.",
)
_KINDS = ("both variables continuous", "one variable discrete", "both variables discrete")
_FEWER_ROWS = "These data have far fewer rows, so expect a larger error."


@dataclass(frozen=True)
class Entry:
    """One estimator's answer. ``value`` to ``warnings``, and ``diagnosed``, are as in an ``Estimate``.

    Attributes:
        shuffled: Its estimate once y is shuffled, within the levels of what is given. None if those are continuous.
        pvalue: Of its own permutation test where that is quick and valid, and otherwise of the ``auto`` test.
        test: Which test that was, or why there is none.
        rows: The rows behind ``value``.
    """

    estimator: str
    measure: str
    value: float
    interval: tuple[float, float] | None
    reliable: bool
    warnings: tuple[str, ...]
    shuffled: float | None
    pvalue: float | None
    test: str
    rows: int
    diagnosed: bool = True

    @property
    def is_trusted(self) -> bool:
        """Whether something checked it, and found no reason for doubt."""
        return self.reliable and self.diagnosed


@dataclass(frozen=True)
class Runner:
    """Runs estimators on the same rows.

    Attributes:
        samples: All the rows.
        thinned: As many of them as can be copied freely.
        serial: Whether they are in time order.
    """

    samples: Samples
    thinned: Samples
    serial: bool
    seed: int
    permutations: int

    def entry(self, name: str, method: Estimator, on_all_rows: bool) -> Entry:
        """The estimator's answer, with a p-value only if it has a test of its own that is valid here.

        Where the groups are too few for it, it takes the rows as independent, and is marked unreliable.

        Raises:
            InputError: The estimator does not suit these rows.
        """
        check_suited(method, replace(self.thinned, groups=None))
        part = self.samples if on_all_rows else self._at_most(method.traits.cost.estimate_rows(self.thinned))
        part = replace(part, notes=())  # They are said once, for all estimators.
        ignores_groups = part.groups is not None and level_count(part.groups) < method.min_rows
        if ignores_groups:
            part = replace(part, groups=None)
        found = estimate_checked(method, part, self._random(part))
        found = found.doubted(DEPENDENT_ROWS.when(self.serial or ignores_groups))
        if len(part) < len(self.samples):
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
            diagnosed=found.diagnosed,
        )

    def _random(self, part: Samples) -> Random:
        """The same stream for each use, so that a result does not depend on what else was run."""
        return Random(self.seed, part.x.continuous.device, part.x.continuous.dtype)

    def _at_most(self, rows: int) -> Samples:
        """A random subset of the thinned rows, in float64."""
        part = random_rows(self.thinned, rows, self.seed)
        return replace(part, x=_in_float64(part.x), y=_in_float64(part.y), z=_in_float64(part.z))

    def _shuffled(self, method: Estimator, part: Samples) -> float | None:
        if not part.z.is_discrete:
            return None
        order = shuffle_within(list(part.strata()), len(part), self._random(part))
        return own_estimate(method, replace(part, y=part.y.take(order)), self._random(part)).value

    def _own_test(self, method: Estimator) -> tuple[float | None, str]:
        if not method.traits.has_own_test or self.serial or self.samples.groups is not None:
            return None, ""
        part = self._at_most(method.traits.cost.test_rows(self.thinned))
        try:
            pvalue = permutation_test(method, part, self.permutations, self._random(part)).pvalue
        except InputError:
            return None, ""
        test = f"Its own statistic, against {self.permutations} permutations"
        if part.z.width:
            test += " within the levels of what is given"
        if len(part) < len(self.samples):
            test += f", on {len(part):,} random rows"
        return pvalue, f"{test}."


def _in_float64(variable: Variable) -> Variable:
    return replace(variable, continuous=variable.continuous.double(), discrete_values=variable.discrete_values.double())


# The recommendation.


@cache
def _evidence() -> pd.DataFrame:
    with files("depbench.measurement").joinpath("evidence.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file)


def recommend(entries: Sequence[Entry], data: Samples) -> tuple[str | None, str]:
    """The estimator to go by, among those that trust their own answer, and the reason.

    That is the first choice, or else the most accurate in the nearest records. A measure without a natural scale wins
    only where nothing else is reliable.
    """
    if data.has_constant_side:
        return None, "One variable is constant, so there is nothing to estimate."
    reliable = [entry.estimator for entry in entries if entry.is_trusted]
    if not reliable:
        return None, "No estimator vouches for its answer on these data, so none is recommended."
    if FIRST_CHOICE in reliable:
        return FIRST_CHOICE, _first_choice_reason(data)
    covered = _evidence()[_evidence()["estimator"].isin(reliable)]
    if covered.empty:
        return None, f"No published run covers {', '.join(reliable)}, so none is recommended."
    records = _comparable(_nearest(_evidence(), data), [entry.estimator for entry in entries])
    if not records["estimator"].isin(reliable).any():
        records = _comparable(_nearest(covered, data), reliable)

    errors = records.groupby("estimator")["error"].mean().sort_values(kind="stable")
    scaled = set(records.loc[records["measure"].isin(INFORMATION_MEASURES), "estimator"])
    candidates = [name for name in errors.index if name in reliable]
    best = next((name for name in candidates if name in scaled), candidates[0])
    others = errors[errors.index.isin(scaled - {best})]
    own = records[records["estimator"] == best]
    reason = f"It was typically off by {percent(errors[best])}{_beside(others, reliable)} in {_runs(own)}."
    return best, " ".join([reason, *_caveats(own, data)])


def _first_choice_reason(data: Samples) -> str:
    """From all of its records, since each kind of data has too few runs to go by."""
    own = _evidence()[_evidence()["estimator"] == FIRST_CHOICE]
    sentences = ["It pools the models that score best on held-out rows of these data."]
    if not own.empty:
        sentences.append(
            f"Over {own['runs'].sum()} published runs of {own['rows'].min():,} rows or more, it was typically off by "
            f"{percent(own['error'].median())}, and by {percent(own['error'].max())} on the hardest kind of task."
        )
    if own["rows"].min() > FAR * len(data):
        sentences.append(_FEWER_ROWS)
    return " ".join(sentences)


def _nearest(table: pd.DataFrame, data: Samples) -> pd.DataFrame:
    """The records nearest in column types, conditioning, then dimension; and for each task there, nearest in size."""
    kinds = (table["discrete_sides"] - _discrete_variables(data)).abs()
    table = table[kinds == kinds.min()]
    alike = table["conditional"] == (data.z.width > 0)
    table = table[alike == alike.max()]
    dims = (table["dim"] / max(data.x.width, data.y.width)).map(math.log).abs()
    table = table[dims == dims.min()]
    sizes = (table["rows"] / len(data)).map(math.log).abs()
    return table[sizes == sizes.groupby(table["task"]).transform("min")]


def _comparable(records: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The named estimators' records, on the tasks that most of them ran: a mean over easier tasks would flatter."""
    records = records[records["estimator"].isin(names)]
    # Those without a scale are a last resort, and have no truth on many tasks, so they do not narrow the choice.
    voters = records["measure"].isin(INFORMATION_MEASURES)
    counts = voters.groupby([records["suite"], records["task"]]).transform("sum")
    return records[counts == counts.max()]


def _discrete_variables(data: Samples) -> int:
    return data.x.is_discrete + data.y.is_discrete


def _beside(errors: pd.Series, reliable: Sequence[str]) -> str:
    """The errors of the other estimators, in brackets."""
    parts = []
    for name, error in errors.items():
        caveat = "" if name in reliable else ", but unreliable here"
        parts.append(f"{name} {percent(error)}{caveat}")
    return f" ({'; '.join(parts)})" if parts else ""


def _runs(records: pd.DataFrame) -> str:
    suites = records["suite"].unique()
    first = records.iloc[0]
    tasks = [f"{', '.join(part['task'])} tasks at {rows:,} rows" for rows, part in records.groupby("rows")]
    return (
        f"the {records['runs'].sum()} published runs nearest to these data: the {' and '.join(suites)} "
        f"{_plural('suite', len(suites))}, {_KINDS[first['discrete_sides']]}, {first['dim']} "
        f"{_plural('column', first['dim'])} a variable, on {'; '.join(tasks)}"
    )


def _plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def _caveats(records: pd.DataFrame, data: Samples) -> list[str]:
    """How the data differ from the records."""
    caveats = []
    if records["rows"].min() > FAR * len(data):
        caveats.append(_FEWER_ROWS)
    if FAR * records["dim"].iloc[0] < max(data.x.width, data.y.width):
        caveats.append("These data have far more columns, so expect a larger error.")
    if records["discrete_sides"].iloc[0] != _discrete_variables(data):
        caveats.append(f"It has no published run with {_KINDS[_discrete_variables(data)]}.")
    if data.z.width and not records["conditional"].any():
        caveats.append("None of them conditions on a third variable.")
    return caveats
