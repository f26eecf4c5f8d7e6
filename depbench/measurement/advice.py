"""Which estimator to go by, from evidence.csv: a digest of the published records that `make publish` writes."""

import math
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import pandas as pd

from depbench.core.samples import Samples
from depbench.measurement.results import Entry

_KINDS = ("both sides continuous", "one side discrete", "both sides discrete")
_WITHOUT_SCALE = ("hsic", "dcor")


@cache
def _evidence() -> pd.DataFrame:
    with files("depbench.measurement").joinpath("evidence.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file)


def _nearest(table: pd.DataFrame, data: Samples) -> pd.DataFrame:
    """The records nearest in column types, conditioning, then dimension; and for each task there, nearest in size."""
    kinds = (table["discrete_sides"] - data.x.is_discrete - data.y.is_discrete).abs()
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
    voters = ~records["measure"].isin(_WITHOUT_SCALE)
    counts = voters.groupby([records["suite"], records["task"]]).transform("sum")
    return records[counts == counts.max()]


def recommend(entries: Sequence[Entry], data: Samples) -> tuple[str | None, str]:
    """Of the estimators that trust their own answer, the most accurate in the nearest records.

    HSIC and distance correlation have no natural scale, so they win only where nothing else is reliable.
    """
    if data.has_constant_side:
        return None, "One side is constant, so there is nothing to estimate."
    if not (reliable := [entry.estimator for entry in entries if entry.reliable]):
        return None, "No estimator trusts its own answer on these data, so none is recommended."
    if (covered := _evidence()[_evidence()["estimator"].isin(reliable)]).empty:
        return None, f"No published run covers {', '.join(reliable)}, so none is recommended."
    names = [entry.estimator for entry in entries]
    if not (records := _comparable(_nearest(_evidence(), data), names))["estimator"].isin(reliable).any():
        records = _comparable(_nearest(covered, data), reliable)
    errors = records.groupby("estimator")["error"].mean().sort_values(kind="stable")
    unscaled = set(records.loc[records["measure"].isin(_WITHOUT_SCALE), "estimator"])
    best = min((name for name in errors.index if name in reliable), key=lambda name: name in unscaled)
    others = [
        f"{name} {_percent(error)}{'' if name in reliable else ', but unreliable here'}"
        for name, error in errors.items()
        if name != best and name not in unscaled
    ]
    own = records[records["estimator"] == best]
    suites, sides, dim = own["suite"].unique(), int(own["discrete_sides"].iloc[0]), int(own["dim"].iloc[0])
    tasks = "; ".join(f"{', '.join(part['task'])} tasks at {rows:,} rows" for rows, part in own.groupby("rows"))
    text = (
        f"It was typically off by {_percent(errors[best])}{' (' + '; '.join(others) + ')' if others else ''} in the "
        f"{own['runs'].sum()} published runs nearest to these data: the {' and '.join(suites)} "
        f"suite{'s' * (len(suites) > 1)}, {_KINDS[sides]}, {dim} column{'s' * (dim > 1)} a side, on {tasks}."
    )
    if own["rows"].min() > 3 * len(data):
        text += " These data have far fewer rows, so expect a larger error."
    if sides != (discrete := data.x.is_discrete + data.y.is_discrete):
        text += f" It has no published run with {_KINDS[discrete]}."
    if data.z.width and not own["conditional"].any():
        text += " None of them conditions on a third variable."
    return best, text


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}"
