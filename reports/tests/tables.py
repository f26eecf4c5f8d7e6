"""The tables on tests of independence."""

import pandas as pd

from depbench.reports.blocks import Table, difference, number, percent, span_of
from depbench.reports.frames import matching
from depbench.reports.statistics import Mean
from depbench.reports.style import by_label, in_order
from depbench.reports.tests.rates import DEFAULT, FAMILIES, is_invalid, power_gain, rate, valid_tasks, worst


def with_interval(share: Mean) -> str:
    if not share.has_interval:
        return "–"
    return f"{percent(share.value)} ({percent(share.low)} to {percent(share.high)})"


def _ground(cells: pd.DataFrame) -> list[str]:
    """How many scenarios, and of how many rows."""
    return [f"{cells['task'].nunique()}", span_of(cells["rows"])]


def family_table(runs: pd.DataFrame, title: str) -> Table:
    rows = []
    for family, in_family in matching(runs, told=True).groupby("family", sort=False):
        for label, cells in by_label(in_family):
            nulls = matching(cells, dependent=False)
            most = "–"
            if len(nulls):
                cell = worst(nulls)
                most = f"{cell['rejected']:.0f} of {cell['draws']} ({cell['task']})"
            power = with_interval(rate(matching(cells, dependent=True)))
            ground = _ground(cells)
            rows.append([FAMILIES[str(family)], label, *ground, with_interval(rate(nulls)), most, power])
    columns = ["Family", "Test", "Scenarios", "Rows", "False rejections", "Most in one scenario", "Power"]
    note = "At the 5% level, over a family's draws, with 95% intervals."
    return Table(title, columns, rows, note, keys=2)


def gain_table(runs: pd.DataFrame) -> Table:
    rows = []
    for family, in_family in runs.groupby("family", sort=False):
        for label in in_order(in_family["label"]):
            gain = power_gain(in_family, label)
            if label == DEFAULT or not gain.has_interval:
                continue
            valid = valid_tasks(in_family, label)
            fair_gain = power_gain(in_family[in_family["task"].isin(valid)], label)
            share = f"{len(valid)} of {in_family['task'].nunique()}"
            rows.append([FAMILIES[str(family)], label, difference(gain), share, difference(fair_gain)])
    columns = ["Family", "Against", "Gain in power", "Scenarios with no seen break of level", "Gain on those"]
    note = "Paired on the same draws, with 95% intervals. A test that breaks its level has a power that is not its own."
    return Table(f"The power of {DEFAULT}, less that of each other test", columns, rows, note, keys=2)


def untold_table(runs: pd.DataFrame) -> Table:
    rows = []
    for label, untold in by_label(matching(runs, told=False)):
        told = matching(runs[runs["task"].isin(untold["task"])], label=label, told=True, dependent=False)
        shares = (rate(untold), rate(untold, "doubted"), rate(told))
        rows.append([label, *_ground(untold), *map(with_interval, shares)])
    columns = ["Test", "Scenarios", "Rows", "False rejections, untold", "Warned", "With groups= or serial=True"]
    return Table("Dependent rows, tested as if they were independent", columns, rows)


def scenario_table(runs: pd.DataFrame) -> Table:
    labels = in_order(runs["label"])
    rows = []
    for task, cells in matching(runs, told=True).groupby("task", sort=False):
        first = cells.iloc[0]
        counts = [_counts(matching(cells, label=label)) for label in labels]
        held_out = "yes" if first["held_out"] else "no"
        rows.append([str(task), f"{first['rows']:,}", held_out, *counts, first["description"]])
    note = "False rejections, then true ones. A star marks more false ones than chance can explain (p < 0.001)."
    return Table("Every scenario", ["Scenario", "Rows", "Held out", *labels, "What it is"], rows, note, folded=True)


def _counts(cells: pd.DataFrame) -> str:
    if cells.empty:
        return "–"
    nulls = matching(cells, dependent=False)
    false, true = (f"{part['rejected'].sum():.0f}/{part['draws'].sum()}" for part in (nulls, cells.drop(nulls.index)))
    star = "*" if is_invalid(nulls) else ""
    return f"{false}{star}; {true}"


def cost_table(costs: pd.DataFrame) -> Table:
    sizes = sorted(costs["rows"].unique())
    rows = []
    for task, cells in costs.groupby("task", sort=False):
        for label, own in by_label(cells):
            seconds = own.groupby("rows")["seconds"].median().reindex(sizes)
            rows.append([str(task), label, *(number(value, 2) for value in seconds)])
    columns = ["Scenario", "Test", *(f"{size:,} rows" for size in sizes)]
    return Table("Seconds for one test", columns, rows, "On one thread. A dash was not run.", keys=2)
