"""Which chapter reads which kinds of record. A new chapter is one entry here, and the report follows this order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from depbench.harness.store import Run
from depbench.reports.blocks import Chapter, Section, Use, counted
from depbench.reports.chapters import (
    accuracy,
    coefficients,
    diva,
    dsf,
    embeddings,
    erasure,
    fairness,
    gaussian,
    independence,
    penalties,
    timing,
)
from depbench.reports.frames import Columns, cell_frame
from depbench.reports.leaderboard import SEEDS, Metric, interval_plot, leaderboard, panel_of, rank, ranking_table
from depbench.reports.margins import common_ground


@dataclass(frozen=True)
class Reader:
    """``write`` gets the run with only its finished records of these ``kinds``, and is called only if there are any.

    Attributes:
        title: Where a report has several chapters, it heads this one in the contents.
        needs: By kind, the metrics without which a record is reported as a failure. ``"a or b"`` needs either.
        beside: Kinds of other chapters that ``write`` gets too, for comparison.
        takes_unfinished: ``write`` gets the skipped and failed records of its kinds too.
    """

    kinds: tuple[str, ...]
    write: Callable[[Run], Chapter]
    title: str
    needs: Mapping[str, Sequence[str]] = field(default_factory=dict)
    beside: tuple[str, ...] = ()
    takes_unfinished: bool = False


def declared(kind: str, title: str, use: Use, subject: str, metrics: Sequence[Metric]) -> Reader:
    """A whole chapter from its metrics alone: tables, a plot, a finding and a pick. The first metric ranks.

    Example:
        >>> shift = Metric("shift", "Shift", better="lower", unit="nats")
        >>> reader = declared("rounding", "Rounding", "number", "rounded data", [shift])
    """
    main = metrics[0]
    columns = Columns(metrics=list(dict.fromkeys(metric.column for metric in metrics)))

    def write(run: Run) -> Chapter:
        runs = cell_frame(run.records, kind, columns)
        shared = common_ground(runs, main.column, ["task", "seed"])
        tasks, seeds = (shared.index.unique(level) for level in ("task", "seed"))
        unit = "seed" if len(seeds) > 1 else "task"
        scope = f"{counted(len(tasks), 'task')}, {counted(len(seeds), 'seed')}"
        ranking = rank(shared.groupby(unit).mean(), main, subject, scope, unit)

        by_task = leaderboard("By task", runs, [SEEDS, *metrics], {"task": "Task", "label": "Method"})
        shown = [panel_of(own, main, task) for task, own in runs.groupby("task", sort=False)]
        plot = interval_plot(f"{kind}-by-task", shown, "Means over seeds, with 95% intervals.")
        section = Section(title, "", [ranking_table("Ranking", [ranking]), by_task, *plot])
        breaks = f"This run tried only {counted(runs['task'].nunique(), 'task')}."
        return Chapter([ranking.finding()], [section], picks=[ranking.pick(use, breaks)])

    return Reader((kind,), write, title, {kind: [main.column]})


def _reader(title: str, write: Callable[[Run], Chapter], needs: Mapping[str, Sequence[str]], **more: Any) -> Reader:
    return Reader(tuple(needs), write, title, needs, **more)


READERS = (
    Reader(("coefficient",), coefficients.chapter, "Coefficients", coefficients.NEEDS, coefficients.BESIDE),
    _reader("Estimates on named tasks", accuracy.tasks_chapter, {"accuracy": accuracy.NEEDS}, takes_unfinished=True),
    _reader("Estimates on hard tasks", accuracy.hard_chapter, {"hard": accuracy.NEEDS}, takes_unfinished=True),
    _reader("Convergence to a known truth", gaussian.chapter, gaussian.NEEDS),
    _reader("Tests of independence", independence.chapter, independence.NEEDS),
    _reader("Losses on a linear representation", penalties.chapter, penalties.NEEDS),
    _reader("Losses against an encoder", erasure.chapter, erasure.NEEDS),
    _reader("Erasers on pretrained embeddings", embeddings.chapter, embeddings.NEEDS),
    _reader("The fairness pipeline", fairness.chapter, fairness.NEEDS),
    _reader("The DSF pipeline", dsf.chapter, dsf.NEEDS),
    _reader("The DIVA pipeline", diva.chapter, diva.NEEDS),
    _reader("Speed", timing.chapter, timing.NEEDS),
)
