"""What the records of ``tests`` say, in sentences."""

import pandas as pd

from depbench.reports.blocks import Finding, difference, listed, number, percent
from depbench.reports.frames import matching
from depbench.reports.style import by_label, in_order
from depbench.reports.tests.rates import DEFAULT, power_gain, rate, valid_tasks, worst
from depbench.reports.tests.tables import with_interval


def level_findings(runs: pd.DataFrame) -> list[Finding]:
    findings = []
    for label, nulls in by_label(matching(runs, told=True, dependent=False)):
        count = nulls["task"].nunique()
        valid = valid_tasks(nulls, label)
        broken = [task for task in nulls["task"].unique() if task not in valid]
        cell = worst(nulls)
        evidence = (
            f"It rejected {with_interval(rate(nulls))} of {nulls['draws'].sum():,} null draws at the 5% level, and at "
            f"most {cell['rejected']:.0f} of {cell['draws']} ({cell['task']})."
        )
        if broken:
            headline = f"{label} breaks its level on {len(broken)} of {count} scenarios."
            evidence += f" Chance cannot explain its rejections on {listed(broken)}."
        else:
            headline = f"{label} was not seen to break its level in any scenario that it ran on ({count})."
        findings.append((headline, evidence))
    return findings


def power_findings(runs: pd.DataFrame) -> list[Finding]:
    gains = []
    for label in in_order(runs["label"]):
        gain = power_gain(runs[runs["task"].isin(valid_tasks(runs, label))], label)
        if label != DEFAULT and gain.has_interval:
            gains.append(f"{difference(gain)} against {label}")
    if not gains:
        return []
    power = rate(matching(runs, label=DEFAULT, dependent=True))
    evidence = f"On the same draws, where the other test was not seen to break its level, the gain is {listed(gains)}."
    return [(f"{DEFAULT} finds {percent(power.value)} of the dependences.", evidence)]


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
