"""The order of the sections on tests of independence."""

import pandas as pd

from depbench.harness.store import Run
from depbench.reports.blocks import Chapter, Section
from depbench.reports.frames import matching
from depbench.reports.tests import figures, findings, tables
from depbench.reports.tests.picks import picks
from depbench.reports.tests.rates import COST_KIND, RATE_KIND, runs_of

_BEFORE_COST = 4  # So many findings on level and power come first.
_RATES = (
    "Each scenario is drawn with no dependence given z, and with some. Every test sees the same tables, but a slow one "
    "may see only the first of the null ones. Power counts only where the false rejections stay near 5%."
)


def tests_chapter(run: Run) -> Chapter:
    runs = runs_of(run.records, RATE_KIND)
    costs = runs_of(run.records, COST_KIND)
    chapter = Chapter()
    if len(runs):
        levels = findings.level_findings(runs)
        chapter.findings += [*levels[:1], *findings.power_findings(runs), *levels[1:]]
        chapter.picks = picks(runs)
        chapter.sections.append(_rates_section(runs))
    if len(costs):
        chapter.findings[_BEFORE_COST:_BEFORE_COST] = findings.cost_findings(costs)
        chapter.sections.append(Section("The cost of a test", "", [tables.cost_table(costs)]))
    return chapter


def _rates_section(runs: pd.DataFrame) -> Section:
    developed = tables.family_table(matching(runs, held_out=0), "Scenarios that auto was developed on")
    held_out = tables.family_table(matching(runs, held_out=1), "Scenarios that were held out")
    shown = [developed, held_out, tables.gain_table(runs), tables.untold_table(runs), tables.scenario_table(runs)]
    pictures = []
    if len(matching(runs, told=True)):
        pictures.append(figures.rates_figure(runs))
    if len(matching(runs, told=True, dependent=False)):
        pictures.append(figures.calibration_figure(runs))
    return Section("False rejections and power", _RATES, [*pictures, *(table for table in shown if table.rows)])
