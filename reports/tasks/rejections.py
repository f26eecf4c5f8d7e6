"""The level and power of the permutation tests of ``tasks``: their rates, tables and findings."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from depbench.harness.store import Record
from depbench.reports.blocks import Finding, Section, Table, number, percent
from depbench.reports.frames import Columns, cell_frame, matching
from depbench.reports.statistics import UNDEFINED, Mean, share_interval
from depbench.reports.style import by_label
from depbench.reports.tasks.scores import named

# A test at the 5% level is taken to hold that level if it rejects a share of independent samples between these.
_LOWEST_LEVEL = 0.03
_HIGHEST_LEVEL = 0.07
_WITHIN = "within"
_NEARLY = "outside, within noise"

_REJECTIONS = Columns(params=("size", "permutations", "repeats"), metrics=("rejected", "independent", "seconds"))


def rejection_runs(records: Sequence[Record]) -> pd.DataFrame:
    return named(cell_frame(records, "rejections", _REJECTIONS))


def rejection_rate(runs: pd.DataFrame) -> Mean:
    if runs.empty:
        return UNDEFINED
    return share_interval(int(runs["rejected"].sum()), int(runs["repeats"].sum()))


def with_interval(rate: Mean) -> str:
    if not rate.has_interval:
        return "–"
    return f"{percent(rate.value)} ({percent(rate.low)} to {percent(rate.high)})"


def level_verdict(rate: Mean) -> str:
    """A rate outside 3% to 7% is held against a test only if its whole interval is."""
    if math.isnan(rate.value):
        return "–"
    if _LOWEST_LEVEL <= rate.value <= _HIGHEST_LEVEL:
        return _WITHIN
    if rate.low > _HIGHEST_LEVEL:
        return "too high"
    if rate.high < _LOWEST_LEVEL:
        return "too low"
    return _NEARLY


def rejection_section(runs: pd.DataFrame) -> Section:
    text = (
        f"The share of permutation tests that reject at the 5% level, each on {runs['size'].iloc[0]:.0f} fresh "
        f"rows with {runs['permutations'].iloc[0]:.0f} permutations. Tests of all measures compare here. "
        "Intervals are Wilson's."
    )
    levels = _level_table(matching(runs, independent=1))
    powers = _power_table(matching(runs, independent=0))
    return Section("Tests of independence", text, [*levels.unless_empty(), *powers.unless_empty()])


def _level_table(runs: pd.DataFrame) -> Table:
    problems = list(runs["problem"].unique())
    rows = [[label, *_rates(own, problems), level_verdict(rejection_rate(own))] for label, own in by_label(runs)]
    return Table("False positives", ["Test", *problems, "Together (95%)", "Tests run", "3% to 7%"], rows)


def _power_table(runs: pd.DataFrame) -> Table:
    problems = list(runs["problem"].unique())
    rows = [[label, *_rates(own, problems), number(own["seconds"].median(), 2)] for label, own in by_label(runs)]
    return Table("Power", ["Test", *problems, "Together (95%)", "Tests run", "Seconds a test"], rows)


def _rates(runs: pd.DataFrame, problems: Sequence[str]) -> list[str]:
    """Of one test: on each problem and on all, and the number of tests behind that."""
    each = [percent(rejection_rate(matching(runs, problem=problem)).value) for problem in problems]
    return [*each, with_interval(rejection_rate(runs)), f"{runs['repeats'].sum():,.0f}"]


def rejection_findings(runs: pd.DataFrame) -> list[Finding]:
    return [*_levels(matching(runs, independent=1)), *_most_power(matching(runs, independent=0))]


def _levels(nulls: pd.DataFrame) -> Iterator[Finding]:
    if nulls.empty:
        return
    rates = {label: rejection_rate(own) for label, own in by_label(nulls)}
    outside = {label: rate for label, rate in rates.items() if level_verdict(rate) != _WITHIN}
    headline = f"{len(rates) - len(outside)} of {len(rates)} tests rejected 3% to 7% of independent samples."
    if not outside:
        yield headline, ""
        return
    clear = sum(level_verdict(rate) != _NEARLY for rate in outside.values())
    evidence = "; ".join(f"{label} {with_interval(rate)}" for label, rate in outside.items())
    yield (
        f"{headline} Of the others, {clear or 'none'} lay outside that by more than noise.",
        f"The others: {evidence}.",
    )


def _most_power(runs: pd.DataFrame) -> Iterator[Finding]:
    if runs["label"].nunique() < 2:
        return
    leaders = []
    for problem, part in runs.groupby("problem"):
        rates = {label: rejection_rate(own) for label, own in part.groupby("label")}
        # By the interval's lower end: some tests ran far fewer times, and would win by luck.
        leader = pd.Series({label: rate.low for label, rate in rates.items()}).idxmax()
        leaders.append(f"{problem}: {leader} {with_interval(rates[leader])}")
    yield "The test with the most power shown, by task.", f"{'; '.join(leaders)}."
