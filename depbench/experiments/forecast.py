"""How long a plan's cells will take, for ``--dry-run``."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean
from typing import NamedTuple

from depbench.harness.cells import Cell, Plan
from depbench.harness.store import Record


class Forecast(NamedTuple):
    """The ``seconds`` of each cell on one worker, and how many of them are ``guessed`` from other cells."""

    seconds: list[float]
    guessed: int


def forecast(work: Plan, cells: Sequence[Cell], stored: Sequence[Record]) -> Forecast:
    """The time of each cell. At least one of the ``stored`` records must have a time.

    A cell takes what it took in the ``stored`` records, under any seed. Failing that, the suite may measure a few steps
    of it. Failing that too, it takes the mean time of its method, or else of its kind.
    """
    times = defaultdict(list)
    for record in stored:
        elapsed = record.get("elapsed", record["metrics"].get("seconds"))  # Older records time only the method's call.
        if elapsed is not None:
            for likeness in _likenesses(record["kind"], record["method"], record["task"], record["params"]):
                times[likeness].append(elapsed)
    means = {likeness: fmean(found) for likeness, found in times.items()}

    seconds = []
    guessed = 0
    for cell in cells:
        same, *similar = _likenesses(cell.kind, cell.method, cell.task, dict(cell.params))
        if same in means:
            seconds.append(means[same])
        elif work.cost is not None:
            seconds.append(work.cost(cell))
        else:
            seconds.append(next(means[likeness] for likeness in similar if likeness in means))
            guessed += 1
    return Forecast(seconds, guessed)


def _likenesses(kind: str, method: str, task: str, params: dict[str, object]) -> list[Hashable]:
    """Ways to be like a cell, the closest first. The last fits any."""
    return [Cell("", task, method, params, 0, "").key, (kind, method, task), (kind, method), kind, None]


def in_words(seconds: float) -> str:
    """``40 seconds``, ``25 minutes``, ``3 hours``. Decimals would mislead in a forecast."""
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(2, seconds):.0f} seconds"
