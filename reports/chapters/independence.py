"""The level and power of tests of independence, for the suites ``tests`` and ``tasks`` and for a user's own.

A test *breaks its level* in a scenario if a test at 5% would reject as many true nulls with a probability under 0.001.
Over three dozen scenarios, a valid test is then blamed in under one run of twenty. Power is only compared where the
level holds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter
from scipy.stats import binom

from depbench.harness.store import Record, Run
from depbench.reports.blocks import (
    Chapter,
    Finding,
    Pick,
    Picture,
    Section,
    Table,
    a_few,
    counted,
    duration,
    interval,
    listed,
    number,
    percent,
    signed,
    span_of,
    whole,
)
from depbench.reports.frames import Columns, cell_frame, known_first, matching, with_settings
from depbench.reports.leaderboard import Metric, as_rate, draw_interval, leaderboard, out_of, rank, with_interval
from depbench.reports.margins import common_ground
from depbench.reports.statistics import mean_interval, share_interval
from depbench.reports.style import (
    GUIDE,
    by_label,
    in_order,
    is_own,
    label_rows,
    log_axes,
    look,
    panels,
    plain,
    shared_legend,
)

NEEDS = {"test-rates": ("rejected",), "rejections": ("rejected", "independent"), "test-cost": ("seconds",)}

_LEVEL = 0.05
_CHANCE_OF_BLAME = 0.001
_FAMILIES = {
    "no-z": "No z",
    "oscillation": "Fine oscillation",
    "wide": "One signal in 200 columns",
    "discrete-z": "Discrete z",
    "continuous-z": "Continuous z",
    "serial": "Serial rows",
    "subjects": "Repeated subjects",
}
_COLUMNS = Columns(
    params=("dependent", "told", "draws", "rows", "repeats", "size"),
    labels=("family", "description"),
    metrics=("rejected", "doubted", "seconds", "held_out", "independent"),
    defaults={"told": True, "held_out": 0, "family": "Named tasks", "description": ""},
)
_TRIAL = ["scenario", "rows", "seed", "trial"]  # Two tests meet the same table in the same one.

_POWER = Metric("rejects", "Power", "higher", show=percent, summary=as_rate, where={"dependent": True})
_FALSE = Metric("rejects", "False rejections", show=percent, summary=as_rate, where={"dependent": False})
_GROUND = (
    Metric("scenario", "Scenarios", show=whole, summary="nunique"),
    Metric("rows", "Rows", summary=lambda sizes, _: span_of(sizes)),
)
_TIME = Metric("seconds", "Median time", "lower", show=duration, summary="median")
_TEXT = (
    "The share of fresh tables on which a test rejects at the 5% level, without a dependence given z and with one. "
    "Every test sees the same tables, but a slow one may see only the first of them. Power counts only where the false "
    "rejections stay near 5%."
)


def _cells(records: Sequence[Record], kinds: Sequence[str]) -> pd.DataFrame:
    """By family, and within one with the held-out scenarios last. The kind ``rejections`` has other names for three."""
    cells = cell_frame(records, kinds, _COLUMNS)
    is_counted = cells["kind"] == "rejections"
    order = known_first(cells["family"], _FAMILIES)
    cells = cells.assign(
        rows=cells["rows"].mask(is_counted, cells["size"]).astype(int),
        draws=cells["draws"].mask(is_counted, cells["repeats"]),
        dependent=cells["dependent"].astype(bool).mask(is_counted, cells["independent"] == 0),
        scenario=[with_settings(cell.task, cell.params.get("parameters", {})) for cell in cells.itertuples()],
        label=[with_settings(cell.method, cell.options) for cell in cells.itertuples()],
        place=cells["family"].map(order.index),
        family=[_FAMILIES.get(family, family) for family in cells["family"]],
    )
    return cells.sort_values(["place", "held_out", "scenario"])


def _draws(cells: pd.DataFrame) -> pd.DataFrame:
    """One row for each table that a test met, with whether it ``rejects`` and ``warns``.

    A cell without p-values does not say which tables it rejected, so all of them are one ``trial`` in a pairing.
    """
    draws = cells.loc[cells.index.repeat(cells["draws"].astype(int))]
    count = draws.groupby(level=0).cumcount().to_numpy()
    stored = [arrays.get("pvalues") for arrays in draws["arrays"]]
    pvalues = np.array([each[place] if each else np.nan for each, place in zip(stored, count, strict=True)], float)
    is_paired = ~np.isnan(pvalues)
    return draws.assign(
        pvalue=pvalues,
        trial=np.where(is_paired, count, 0),
        rejects=np.where(is_paired, pvalues <= _LEVEL, count < draws["rejected"]).astype(float),
        warns=np.where(draws["doubted"].isna(), np.nan, count < draws["doubted"]),
    ).reset_index(drop=True)


def _is_too_many(rejects: pd.Series) -> bool:
    """Whether these tests of true nulls reject more often than a test at the level would by chance."""
    return bool(binom.sf(rejects.sum() - 1, len(rejects), _LEVEL) < _CHANCE_OF_BLAME)


def _broken(draws: pd.DataFrame) -> list[str]:
    """Of one test: the scenarios in which it breaks its level."""
    by_scenario = matching(draws, dependent=False).groupby("scenario", sort=False)["rejects"]
    return [scenario for scenario, rejects in by_scenario if _is_too_many(rejects)]


def _keeps_level(draws: pd.DataFrame) -> bool:
    rejects = _FALSE.values(draws)
    return len(rejects) > 0 and not _broken(draws) and not _is_too_many(rejects)


def _scope(draws: pd.DataFrame) -> str:
    return f"{counted(draws['scenario'].nunique(), 'scenario')} of {span_of(draws['rows'])} rows"


def chapter(run: Run) -> Chapter:
    cells = _cells(run.records, ("test-rates", "rejections"))
    costs = _cells(run.records, ["test-cost"])
    draws = _draws(cells)
    told = matching(draws, told=True)
    found = Chapter(findings=list(_cost_findings(costs)))
    if len(told):
        reference = _widest(told)
        gains = _gains(told, reference)
        levels = list(_level_findings(told, reference))
        found.findings = [
            *levels[:1],
            *_power_finding(told, gains, reference),
            *levels[1:3],
            *found.findings,
            *levels[3:],
        ]
        found.picks += _pick(told)
        pictures = [_rates_figure(told), *_calibration_figure(told)]
        tables = [*_rate_tables(told), _gain_table(gains, reference), _untold_table(draws), _scenario_table(told)]
        found.sections.append(Section("False rejections and power", _TEXT, [*pictures, *tables]))
    by_rows = _TIME.across(costs, "rows", "{} rows")
    note = "On one thread. A dash was not run."
    cost = leaderboard("The time of one test", costs, by_rows, {"scenario": "Scenario", "label": "Test"}, note)
    found.sections.append(Section("The cost of a test", "", [cost]))
    return found


def _widest(runs: pd.DataFrame) -> str:
    """The test that the others are set against: the first of those that ran the most."""
    coverage = runs["label"].value_counts()
    return coverage[in_order(coverage.index)].idxmax()


def _pick(told: pd.DataFrame) -> Iterator[Pick]:
    """The test that finds the most, of those that keep their level."""
    dependent = matching(told, dependent=True)
    if dependent.empty:
        return
    shared = common_ground(dependent, "rejects", _TRIAL)
    scope = _scope(shared.index.to_frame(index=False))
    valid = [label for label in shared if _keeps_level(matching(told, label=label))]
    invalid = [label for label in shared if label not in valid]
    ranking = rank(shared[valid or invalid], _POWER, "independence", scope, "table")
    if not valid:
        pick = ranking.pick("test", "Power means little without a level.", recommended=False)
        yield replace(pick, sure=f"No test was seen to keep its level, on {_scope(told)}.")
        return
    own = matching(told, label=ranking.lead.method)
    nulls = _FALSE.values(own)
    remarks = [f"It rejects {percent(nulls.mean())} of all its {counted(len(nulls), 'true null')}."]
    if invalid:
        remarks.append(f"Left out, since their level was not seen to hold: {a_few(invalid)}.")
    pick = ranking.pick("test", _breaks(own), *remarks)
    users = {label: share_interval(shared[label]) for label in invalid if is_own(label)}
    yield replace(pick, scores={**pick.scores, **users})


def _breaks(own: pd.DataFrame) -> str:
    power = matching(own, dependent=True).groupby("scenario")["rejects"].mean().sort_values(kind="stable")
    weak = list(power.index[power < 0.5])
    if weak:
        return f"Misses most dependences in {len(weak)} of {counted(len(power), 'scenario')}: {a_few(weak)}."
    return f"Nowhere here: it finds the fewest, {percent(power.iloc[0])}, in {power.index[0]}."


def _gains(told: pd.DataFrame, reference: str) -> pd.DataFrame:
    """For each other test and each trial that both met: the reference's ``gain`` in power.

    It is ``fair`` outside the scenarios where the other test breaks its level.
    """
    keys = ["family", "label", *_TRIAL]
    trials = matching(told, dependent=True).groupby(keys, sort=False)["rejects"].mean().reset_index()
    own = matching(trials, label=reference)[[*_TRIAL, "rejects"]]
    pairs = trials[trials["label"] != reference].merge(own, on=_TRIAL, suffixes=("", "_reference"))
    broken = {label: _broken(draws) for label, draws in by_label(told)}
    is_fair = [pair.scenario not in broken[pair.label] for pair in pairs.itertuples()]
    return pairs.assign(gain=pairs["rejects_reference"] - pairs["rejects"], fair=is_fair)


def _level_findings(told: pd.DataFrame, reference: str) -> Iterator[Finding]:
    """One for the reference and for each of a user's own, then one on all tests, and then those that break it."""
    tests = dict(by_label(matching(told, dependent=False)))
    first = [label for label in tests if label == reference or is_own(label)]
    invalid = [label for label, nulls in tests.items() if not _keeps_level(nulls)]
    yield from (_level_finding(label, tests[label]) for label in first)
    if len(tests) > len(first):
        rates = "; ".join(f"{label} {_FALSE.of(nulls)}" for label, nulls in tests.items())
        scope = _scope(matching(told, dependent=False))
        headline = f"In {scope}, {len(invalid)} of {len(tests)} tests reject more true nulls than chance can explain."
        yield headline, f"False rejections at the 5% level: {rates}."
    yield from (_level_finding(label, tests[label]) for label in invalid if label not in first)


def _level_finding(label: str, nulls: pd.DataFrame) -> Finding:
    broken = _broken(nulls)
    outcome = f"breaks its level in {len(broken)} of them" if broken else "was not seen to break its level in any"
    evidence = f"That is {_FALSE.of(nulls)} of {counted(len(nulls), 'table')}, and at most {_worst(nulls)}."
    if broken:
        evidence += f" Chance cannot explain its rejections on {listed(broken)}."
    rate = percent(nulls["rejects"].mean())
    return f"At the 5% level, {label} rejects {rate} of true nulls in {_scope(nulls)}, and {outcome}.", evidence


def _worst(nulls: pd.DataFrame) -> str:
    """The scenario with the largest share of rejections."""
    scenario = nulls.groupby("scenario", sort=False)["rejects"].mean().idxmax()
    rejects = matching(nulls, scenario=scenario)["rejects"]
    return f"{rejects.sum():.0f} of {len(rejects)} ({scenario})"


def _power_finding(told: pd.DataFrame, gains: pd.DataFrame, reference: str) -> Iterator[Finding]:
    own = matching(told, label=reference, dependent=True)
    if own.empty:
        return
    fair = matching(gains, fair=True)
    each = [f"{interval(mean_interval(pairs['gain']))} against {label}" for label, pairs in by_label(fair)]
    evidence = f"On the same tables, where the other test was not seen to break its level, the gain is {listed(each)}."
    headline = f"{reference} finds {percent(own['rejects'].mean())} of the dependences in {_scope(own)}."
    yield headline, evidence if each else ""


def _cost_findings(costs: pd.DataFrame) -> Iterator[Finding]:
    """At the largest size that the reference shares with each other test."""
    if costs["label"].nunique() < 2:
        return
    reference = _widest(costs)
    own = matching(costs, label=reference)
    pairs = own.merge(costs[costs["label"] != reference], on=["scenario", "rows"], suffixes=("_reference", ""))
    sentences = []
    for label, shared in by_label(pairs):
        rows = shared["rows"].max()
        totals = matching(shared, rows=rows)[["seconds", "seconds_reference"]].sum()
        ratio = totals["seconds"] / totals["seconds_reference"]
        sentences.append(f"{label} takes {number(ratio, 2)} times as long on {rows:,} rows")
    seconds = matching(own, rows=own["rows"].max())["seconds"].mean()
    headline = f"Given a continuous z, {reference} takes {duration(seconds)} on {own['rows'].max():,} rows."
    yield headline, f"Of the others, {listed(sentences)}." if sentences else ""


def _rate_tables(told: pd.DataFrame) -> Iterator[Table]:
    rates = told.groupby(["label", "scenario", "dependent"])["rejects"].transform("mean")
    worst = Metric("rate", "Most in one scenario", show=percent, summary="max", where={"dependent": False})
    metrics = [*_GROUND, _FALSE, worst, _POWER, _TIME]
    note = "At the 5% level, over a family's tables, with 95% Wilson intervals."
    for is_held_out, title in ((0, "Development scenarios"), (1, "Held-out scenarios")):
        own = matching(told.assign(rate=rates), held_out=is_held_out)
        yield leaderboard(title, own, metrics, {"family": "Family", "label": "Test"}, note)


def _gain_table(gains: pd.DataFrame, reference: str) -> Table:
    gain = Metric("gain", "Gain in power", show=signed, summary=with_interval)
    scenarios = _GROUND[0]
    metrics = [
        scenarios,
        gain,
        scenarios.at("With no seen break of level", fair=True),
        gain.at("Gain on those", fair=True),
    ]
    note = (
        "Paired on the same tables, with 95% intervals. A test that breaks its level has a power that is not its own."
    )
    title = f"The power of {reference}, less that of each other test"
    return leaderboard(title, gains, metrics, {"family": "Family", "label": "Against"}, note)


def _untold_table(draws: pd.DataFrame) -> Table:
    was_untold = ~draws.groupby(["label", "scenario"])["told"].transform("all")
    warned = Metric("warns", "Warned", show=percent, summary=as_rate, where={"told": False})
    metrics = [*_GROUND, _FALSE.at("False rejections, untold", told=False), warned]
    metrics.append(_FALSE.at("With groups= or serial=True", told=True))
    return leaderboard(
        "Dependent rows, tested as if they were independent", draws[was_untold], metrics, {"label": "Test"}
    )


def _scenario_table(told: pd.DataFrame) -> Table:
    def starred(rejects: pd.Series, _: object) -> str:
        return out_of(rejects) + "*" * _is_too_many(rejects)

    names = (_marked(told) + ": " + told["description"]).str.removesuffix(": ")
    metrics = [_GROUND[1], replace(_FALSE, summary=starred), replace(_POWER, summary=out_of)]
    note = "A star marks more false rejections than chance can explain (p < 0.001), and † a held-out scenario."
    by = {"name": "Scenario", "label": "Test"}
    return leaderboard("Every scenario", told.assign(name=names), metrics, by, note, folded=True)


def _marked(draws: pd.DataFrame) -> pd.Series:
    return draws["scenario"].where(draws["held_out"] == 0, draws["scenario"] + " †")


def _rates_figure(told: pd.DataFrame, row_share: float = 0.6) -> Picture:
    """A row for each scenario. Its tests are spread over ``row_share`` of it."""
    scenarios = told.drop_duplicates("scenario")
    row_inches = max(0.27, 0.05 * told.groupby("scenario")["label"].nunique().max())
    figure, grid = panels(1, 2, width=4.6, height=1 + row_inches * len(scenarios), sharey=True)
    false, power = grid[0]
    for row, (_, draws) in enumerate(told.groupby("scenario", sort=False)):
        tests = list(by_label(draws))
        for place, (label, own) in enumerate(tests):
            height = row + row_share * ((place + 0.5) / len(tests) - 0.5)
            for axes, metric in ((false, _FALSE), (power, _POWER)):
                draw_interval(axes, label, share_interval(metric.values(own)), height, legend=True, markersize=4)
    label_rows(false, list(_marked(scenarios)))
    false.axvline(_LEVEL, **GUIDE)
    false.set_xscale("symlog", linthresh=0.1)
    false.set(title="False rejections (5% or less is right)", xticks=[0, _LEVEL, 0.1, 0.2, 0.5, 1], xlim=(-0.004, 1.1))
    power.set(title="Power (better →)", xlim=(-0.03, 1.03))
    for axes in grid[0]:
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.grid(axis="y", visible=False)
        for last in scenarios.groupby("family", sort=False).size().cumsum().iloc[:-1]:
            axes.axhline(last - 0.5, color="#bbbbbb", linewidth=0.8)
    shared_legend(figure, columns=6)
    caption = (
        f"Rejections at the 5% level on {span_of(told['rows'])} rows, with 95% intervals. Lines part the families; † "
        "marks a held-out scenario."
    )
    return Picture("tests-rates", figure, caption)


def _calibration_figure(told: pd.DataFrame) -> list[Picture]:
    nulls = matching(told, dependent=False).dropna(subset="pvalue")
    if nulls.empty:
        return []
    figure, grid = panels(1, 1, height=3.6)
    axes = grid[0, 0]
    levels = np.geomspace(min(1 / nulls["label"].value_counts().max(), _LEVEL), 1, 40)
    for label, own in by_label(nulls):
        shares = (own["pvalue"].to_numpy()[:, None] <= levels).mean(0)
        axes.plot(levels[shares > 0], shares[shares > 0], label=plain(label), **look(label, markevery=5))
    axes.plot(levels, levels, **GUIDE)
    axes.set(xlabel="Level", ylabel="Share of true nulls rejected")
    log_axes(axes)
    shared_legend(figure)
    caption = "Each test over all the true nulls that it ran on. A valid test stays on or under the dotted line."
    return [Picture("tests-calibration", figure, caption)]
