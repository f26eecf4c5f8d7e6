"""What the records of ``tests`` say, in sentences."""

import pandas as pd

from depbench.reports.blocks import Finding, counted, difference, listed, number, percent
from depbench.reports.frames import matching
from depbench.reports.style import by_label, in_order, is_own
from depbench.reports.tests.rates import DEFAULT, broken_tasks, power_gain, rate, sample_sizes, valid_tasks, worst
from depbench.reports.tests.tables import with_interval


def level_findings(runs: pd.DataFrame) -> list[Finding]:
    """The default and a user's own first, then the tests that break their level, and then the rest."""
    tests = list(by_label(matching(runs, told=True, dependent=False)))
    tests.sort(key=lambda test: (test[0] != DEFAULT and not is_own(test[0]), not broken_tasks(test[1])))
    return [_level(label, nulls) for label, nulls in tests]


def _level(label: str, nulls: pd.DataFrame) -> Finding:
    broken = broken_tasks(nulls)
    cell = worst(nulls)
    verdict = f"breaks its level in {len(broken)} of them" if broken else "was not seen to break its level in any"
    headline = (
        f"At the 5% level, {label} rejects {percent(rate(nulls).value)} of true nulls in {_ground(nulls)}, and "
        f"{verdict}."
    )
    evidence = (
        f"That is {with_interval(rate(nulls))} of {counted(nulls['draws'].sum(), 'draw')}, and at most "
        f"{cell['rejected']:.0f} of {cell['draws']} ({cell['task']})."
    )
    if broken:
        evidence += f" Chance cannot explain its rejections on {listed(broken)}."
    return headline, evidence


def _ground(runs: pd.DataFrame) -> str:
    return f"{counted(runs['task'].nunique(), 'scenario')} of {sample_sizes(runs)}"


def power_findings(runs: pd.DataFrame) -> list[Finding]:
    gains = []
    for label in in_order(runs["label"]):
        gain = power_gain(runs[runs["task"].isin(valid_tasks(runs, label))], label)
        if label != DEFAULT and gain.has_interval:
            gains.append(f"{difference(gain)} against {label}")
    if not gains:
        return []
    own = matching(runs, label=DEFAULT, dependent=True)
    evidence = f"On the same draws, where the other test was not seen to break its level, the gain is {listed(gains)}."
    return [(f"{DEFAULT} finds {percent(rate(own).value)} of the dependences in {_ground(own)}.", evidence)]


def cost_findings(costs: pd.DataFrame) -> list[Finding]:
    """At the largest size that the default shares with each other method."""
    pairs = matching(costs, label=DEFAULT).merge(costs, on=["task", "rows"], suffixes=("_own", ""))
    sentences = []
    for label, shared in by_label(pairs[pairs["label"] != DEFAULT]):
        largest = matching(shared, rows=shared["rows"].max())
        ratio = largest["seconds"].sum() / largest["seconds_own"].sum()
        sentences.append(f"{label} takes {number(ratio, 2)} times as long on {largest['rows'].iloc[0]:,} rows")
    if not sentences:
        return []
    own = matching(costs, label=DEFAULT)
    largest = matching(own, rows=own["rows"].max())
    seconds = number(largest["seconds"].mean(), 2)
    headline = f"Given a continuous z, {DEFAULT} takes {seconds} s on {largest['rows'].iloc[0]:,} rows."
    return [(headline, f"Of the others, {listed(sentences)}.")]
