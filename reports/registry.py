"""Which chapter reads which kinds of record. A new chapter is one line here, and the report follows this order."""

from collections.abc import Callable
from dataclasses import dataclass

from depbench.harness.store import Run
from depbench.reports.blocks import Chapter
from depbench.reports.diva.chapter import diva_chapter
from depbench.reports.dsf.chapter import dsf_chapter
from depbench.reports.erasure.chapter import erasure_chapter
from depbench.reports.fairness.chapter import fairness_chapter
from depbench.reports.hard.chapter import hard_chapter
from depbench.reports.penalties.chapter import penalties_chapter
from depbench.reports.tasks.chapter import tasks_chapter
from depbench.reports.tests.chapter import tests_chapter
from depbench.reports.tests.rates import COST_KIND, RATE_KIND
from depbench.reports.timing.chapter import timing_chapter
from depbench.reports.timing.measurements import TIMING_KINDS
from depbench.reports.truth.chapter import truth_chapter


@dataclass(frozen=True)
class Reader:
    """``write`` gets the run with only its finished records of these ``kinds``, and is called only if there are any.

    Where a report has several chapters, ``title`` heads this one in the contents.
    """

    kinds: tuple[str, ...]
    write: Callable[[Run], Chapter]
    title: str


READERS = (
    Reader(("accuracy", "rejections"), tasks_chapter, "Estimates on named tasks"),
    Reader(("hard",), hard_chapter, "Estimates on hard tasks"),
    Reader(("truth", "truncation"), truth_chapter, "Convergence to a known truth"),
    Reader((RATE_KIND, COST_KIND), tests_chapter, "Tests of independence"),
    Reader(("gradient", "gaming"), penalties_chapter, "Losses on a linear code"),
    Reader(("erasure",), erasure_chapter, "Losses against an encoder"),
    Reader(("fairness",), fairness_chapter, "The fairness pipeline"),
    Reader(("dsf",), dsf_chapter, "The DSF pipeline"),
    Reader(("diva",), diva_chapter, "The DIVA pipeline"),
    Reader(TIMING_KINDS, timing_chapter, "Speed"),
)
