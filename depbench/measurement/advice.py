"""Which estimator to go by, from evidence.csv: a digest of the published records that `make publish` writes."""

import math
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import pandas as pd

from depbench.core.samples import Samples
from depbench.estimators.traits import INFORMATION_MEASURES
from depbench.measurement.findings import Entry
from depbench.measurement.plain_text import percent

# It has chosen among models on the user's own held-out rows, which says more than any record of other data can.
FIRST_CHOICE = "auto"

_KINDS = ("both sides continuous", "one side discrete", "both sides discrete")
# An error grows by about 70% on a third of the rows, which is worth saying.
_FAR_FEWER_ROWS = 3
_FEWER_ROWS = "These data have far fewer rows, so expect a larger error."
# The published dimensions lie about this factor apart, so data further off are beyond all of them.
_FAR_MORE_COLUMNS = 3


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
        return None, "One side is constant, so there is nothing to estimate."
    reliable = [entry.estimator for entry in entries if entry.reliable]
    if not reliable:
        return None, "No estimator trusts its own answer on these data, so none is recommended."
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
    if own["rows"].min() > _FAR_FEWER_ROWS * len(data):
        sentences.append(_FEWER_ROWS)
    return " ".join(sentences)


def _nearest(table: pd.DataFrame, data: Samples) -> pd.DataFrame:
    """The records nearest in column types, conditioning, then dimension; and for each task there, nearest in size."""
    kinds = (table["discrete_sides"] - _discrete_sides(data)).abs()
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


def _discrete_sides(data: Samples) -> int:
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
        f"{_plural('column', first['dim'])} a side, on {'; '.join(tasks)}"
    )


def _plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def _caveats(records: pd.DataFrame, data: Samples) -> list[str]:
    """How the data differ from the records."""
    caveats = []
    if records["rows"].min() > _FAR_FEWER_ROWS * len(data):
        caveats.append(_FEWER_ROWS)
    if _FAR_MORE_COLUMNS * records["dim"].iloc[0] < max(data.x.width, data.y.width):
        caveats.append("These data have far more columns, so expect a larger error.")
    if records["discrete_sides"].iloc[0] != _discrete_sides(data):
        caveats.append(f"It has no published run with {_KINDS[_discrete_sides(data)]}.")
    if data.z.width and not records["conditional"].any():
        caveats.append("None of them conditions on a third variable.")
    return caveats
