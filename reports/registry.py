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
    """``write`` gets the run with only its finished records of these ``kinds``, and is called only if there are any."""

    kinds: tuple[str, ...]
    write: Callable[[Run], Chapter]


READERS = (
    Reader(("accuracy", "rejections"), tasks_chapter),
    Reader(("hard",), hard_chapter),
    Reader(("truth", "truncation"), truth_chapter),
    Reader((RATE_KIND, COST_KIND), tests_chapter),
    Reader(("gradient", "gaming"), penalties_chapter),
    Reader(("erasure",), erasure_chapter),
    Reader(("fairness",), fairness_chapter),
    Reader(("dsf",), dsf_chapter),
    Reader(("diva",), diva_chapter),
    Reader(TIMING_KINDS, timing_chapter),
)
