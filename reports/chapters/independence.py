"""The level and power of tests of independence, for the suites ``tests`` and ``tasks`` and for a user's own.

Power is compared only where the level holds, by the rule in ``rejections``. ``discovery`` adds the graphs and the light
tunnel.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from depbench.harness.store import Run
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
from depbench.reports.chapters import discovery
from depbench.reports.chapters.rejections import (
    FALSE,
    FAMILIES,
    LEVEL,
    POWER,
    keeps_level,
    rate_cells,
    rejection_draws,
    starred,
)
from depbench.reports.frames import matching
from depbench.reports.leaderboard import Metric, as_rate, each_value, leaderboard, out_of, rank, with_interval
from depbench.reports.margins import without_gaps
from depbench.reports.statistics import UNDEFINED, mean_interval, share_interval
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

NEEDS = {
    "test-rates": ("rejected",),
    "rejections": ("rejected", "independent"),
    "test-cost": ("seconds",),
    **discovery.NEEDS,
}

# A test is picked for each of these purposes. A family that is not listed has no z.
_PURPOSES = {
    "independence given z": ("continuous-z", "real-z", "mixed-types", "few-rows", "wide-z", "beyond-mean"),
    "independence given a discrete z": ("discrete-z",),
    "independence on dependent rows": ("serial", "subjects"),
}
_PURPOSE_OF = {FAMILIES[family]: purpose for purpose, families in _PURPOSES.items() for family in families}
_SPLITS = {1: "Held-out", 0: "Development"}
_TRIAL = ["scenario", "rows", "seed", "trial"]  # Two tests meet the same table in the same one.

_SCENARIOS = Metric("scenario", "Scenarios", show=whole, summary="nunique")
_ROWS = Metric("rows", "Rows", summary=lambda sizes, _: span_of(sizes))
_TIME = Metric("seconds", "Median time", "lower", show=duration, summary="median")
_TEXT = (
    "The share of fresh tables on which a test rejects at the 5% level, without a dependence given z and with one. "
    "Every test sees the same tables, but a slow one may see only the first of them. Power counts only where the false "
    "rejections stay near 5%."
)


def _scope(draws: pd.DataFrame) -> str:
    kind = "held-out scenario" if draws["held_out"].all() else "scenario"
    return f"{counted(draws['scenario'].nunique(), kind)} of {span_of(draws['rows'])} rows"


def chapter(run: Run) -> Chapter:
    rates = _rates_part(rejection_draws(run.records))
    others = [discovery.graphs_part(run.records), discovery.tunnel_part(run.records)]
    costs = _cost_part(rate_cells(run.records, ["test-cost"]))
    found = Chapter(rates.findings[:2], rates.sections, picks=rates.picks[:1])
    for part in (*others, costs):
        found.findings += part.findings
        found.sections += part.sections
        found.picks += part.picks
    found.findings += rates.findings[2:]
    found.picks += rates.picks[1:]
    return found


def _rates_part(draws: pd.DataFrame) -> Chapter:
    told = matching(draws, told=True)
    if told.empty:
        return Chapter()
    reference = _widest(told)
    gains = _gains(told, reference)
    levels = list(_level_findings(told, reference))
    findings = [*levels[:1], *_power_finding(told, gains, reference), *levels[1:]]
    pictures = [*_rates_figures(told), *_calibration_figure(told)]
    tables = [
        *_rate_tables(told),
        _best_baseline_table(told, reference),
        _gain_table(gains, reference),
        _untold_table(draws),
        _scenario_table(told),
    ]
    return Chapter(findings, [Section("False rejections and power", _TEXT, [*pictures, *tables])], picks=_picks(told))


def _cost_part(costs: pd.DataFrame) -> Chapter:
    by_rows = _TIME.across(costs, "rows", "{} rows")
    note = "On one thread. A dash was not run."
    table = leaderboard("The time of one test", costs, by_rows, {"scenario": "Scenario", "label": "Test"}, note)
    return Chapter(list(_cost_findings(costs)), [Section("The cost of a test", "", [table])])


def _widest(runs: pd.DataFrame) -> str:
    """The test that the others are set against: the first of those that ran the most. A user's own comes last."""
    coverage = runs[["label", "scenario", "rows"]].drop_duplicates()["label"].value_counts()
    return max(in_order(coverage.index), key=lambda label: (not is_own(label), coverage[label]))


# Picks.


def _picks(told: pd.DataFrame) -> list[Pick]:
    """One for each purpose. Those with a user's own test come first, then held-out ones, and then the broadest."""
    purposes = told["family"].map(_PURPOSE_OF).fillna("independence")
    grounds = {purpose: _ground(draws) for purpose, draws in told.groupby(purposes, sort=False)}

    def interest(purpose: str) -> tuple[bool, bool, int]:
        ground = grounds[purpose]
        return any(map(is_own, ground["label"].unique())), ground["held_out"].any(), ground["scenario"].nunique()

    return [
        pick for purpose in sorted(grounds, key=interest, reverse=True) for pick in _pick(grounds[purpose], purpose)
    ]


def _ground(draws: pd.DataFrame) -> pd.DataFrame:
    """The draws that a pick rests on: those of the widest test's scenarios, or of its held-out ones if it has any.

    A built-in test that ran only some of them is left out, so that no test changes another's score.
    """
    reference = _widest(draws)
    own = matching(draws, label=reference)
    held_out = own["held_out"].max()
    shared = draws[draws["scenario"].isin(matching(own, held_out=held_out)["scenario"])]
    counts = matching(shared, dependent=True).groupby("label")["scenario"].nunique()
    entrants = [label for label, count in counts.items() if count == counts.get(reference) or is_own(label)]
    return shared[shared["label"].isin(entrants)].assign(held_out=held_out)


def _pick(ground: pd.DataFrame, subject: str) -> Iterator[Pick]:
    """The test that finds the most, of those that keep their level."""
    dependent = matching(ground, dependent=True)
    if dependent.empty:
        return
    shared = without_gaps(dependent.pivot_table("rejects", _TRIAL, "label"))
    valid = [label for label in shared if keeps_level(matching(ground, label=label))]
    invalid = [label for label in shared if label not in valid]
    ranking = rank(shared[valid or invalid], POWER, subject, _scope(dependent), "table")
    if not valid:
        pick = ranking.pick("test", "Power means little without a level.", recommended=False)
        yield replace(pick, sure=f"No test was seen to keep its level, on {_scope(ground)}.")
        return
    own = matching(ground, label=ranking.lead.method)
    nulls = FALSE.values(own)
    remarks = [f"It rejects {percent(nulls.mean())} of {counted(len(nulls), 'true null')}."]
    if invalid:
        remarks.append(f"Left out, since their level was not seen to hold: {a_few(invalid)}.")
    others = {label: share_interval(shared[label]) for label in invalid if is_own(label)}
    if len(valid) == 1 and invalid:  # It did meet baselines, though their power does not count.
        others |= {label: UNDEFINED for label in invalid if not is_own(label)}
        ranking = replace(ranking, lead=ranking.lead._replace(margin="No other test keeps its level."))
    pick = ranking.pick("test", _breaks(own), *remarks, cost=ranking.cost(ground, "a test"))
    yield replace(pick, scores={**pick.scores, **others})


def _breaks(own: pd.DataFrame) -> str:
    power = matching(own, dependent=True).groupby("scenario")["rejects"].mean().sort_values(kind="stable")
    weak = list(power.index[power < 0.5])
    if weak:
        return f"Misses most dependences in {len(weak)} of {counted(len(power), 'scenario')}: {a_few(weak)}."
    return f"Nowhere here: it finds the fewest, {percent(power.iloc[0])}, in {power.index[0]}."


# Findings.


def _gains(told: pd.DataFrame, reference: str) -> pd.DataFrame:
    """For each other test and each trial that both met, where both hold their level: the reference's ``gain``."""
    keys = ["family", "label", *_TRIAL]
    trials = matching(told, dependent=True, holds=True).groupby(keys, sort=False)["rejects"].mean().reset_index()
    own = matching(trials, label=reference)[[*_TRIAL, "rejects"]]
    pairs = trials[trials["label"] != reference].merge(own, on=_TRIAL, suffixes=("", "_reference"))
    return pairs.assign(gain=pairs["rejects_reference"] - pairs["rejects"])


def _level_findings(told: pd.DataFrame, reference: str) -> Iterator[Finding]:
    """One for the reference and for each of a user's own, then one on all tests, and then those that break it."""
    tests = dict(by_label(matching(told, dependent=False)))
    first = [label for label in tests if label == reference or is_own(label)]
    invalid = [label for label, nulls in tests.items() if not keeps_level(nulls)]
    yield from (_level_finding(label, tests[label]) for label in first)
    if len(tests) > len(first):
        rates = "; ".join(f"{label} {FALSE.of(nulls)}" for label, nulls in tests.items())
        scope = _scope(matching(told, dependent=False))
        headline = f"In {scope}, {len(invalid)} of {len(tests)} tests reject more true nulls than chance can explain."
        yield headline, f"False rejections at the 5% level: {rates}."
    yield from (_level_finding(label, tests[label]) for label in invalid if label not in first)


def _level_finding(label: str, nulls: pd.DataFrame) -> Finding:
    broken = list(matching(nulls, holds=False)["scenario"].unique())
    outcome = f"breaks its level in {len(broken)} of them" if broken else "was not seen to break its level in any"
    evidence = f"That is {FALSE.of(nulls)} of {counted(len(nulls), 'table')}, and at most {_worst(nulls)}."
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
    each = [f"{interval(mean_interval(pairs['gain']))} against {label}" for label, pairs in by_label(gains)]
    evidence = f"On the same tables, where neither test was seen to break its level, the gain is {listed(each)}."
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


# Tables.


def _rate_tables(told: pd.DataFrame) -> Iterator[Table]:
    rates = told.groupby(["label", "scenario", "dependent"])["rejects"].transform("mean")
    holds_in_family = told.groupby(["label", "family", "held_out"])["holds"].transform("all")
    worst = Metric("rate", "Most in one scenario", show=percent, summary="max", where={"dependent": False})
    metrics = [_SCENARIOS, _ROWS, FALSE, worst, POWER.at("Power", holds=True), _TIME]
    note = (
        "At the 5% level, over a family's tables, with 95% Wilson intervals. A test that breaks its level in any of "
        "them has a dash for its power."
    )
    for held_out, split in _SPLITS.items():
        own = matching(told.assign(rate=rates, holds=holds_in_family), held_out=held_out)
        yield leaderboard(f"{split} scenarios", own, metrics, {"family": "Family", "label": "Test"}, note)


def _best_baseline_table(told: pd.DataFrame, reference: str) -> Table:
    valid = matching(told, dependent=True, holds=True)
    power = valid.groupby(["held_out", "family", "scenario", "label"], sort=False)["rejects"].mean().reset_index()
    own = matching(power, label=reference)
    others = power[power["label"] != reference].sort_values("rejects", kind="stable")
    best = others.drop_duplicates("scenario", keep="last")[["scenario", "label", "rejects"]]
    pairs = own.merge(best, on="scenario", suffixes=("", "_best")).sort_values(
        "held_out", ascending=False, kind="stable"
    )
    metrics = [
        _SCENARIOS,
        Metric("rejects", f"Power of {reference}", "higher", show=percent),
        Metric("rejects_best", "Power of the best other", "higher", show=percent),
        Metric("label_best", "Which is", show=str, summary=each_value),
    ]
    note = (
        "In each scenario, the other test with the most power among those that hold their level there. Choosing it "
        "afterwards flatters it. A scenario in which none holds its level is left out."
    )
    pairs["split"] = pairs["held_out"].map(_SPLITS)
    title = f"The power of {reference}, beside the best valid baseline"
    return leaderboard(title, pairs, metrics, {"split": "On", "family": "Family"}, note)


def _gain_table(gains: pd.DataFrame, reference: str) -> Table:
    metrics = [_SCENARIOS, Metric("gain", "Gain in power", show=signed, summary=with_interval)]
    note = "Paired on the same tables, with 95% intervals, in the scenarios where both tests hold their level."
    title = f"The power of {reference}, less that of each other test"
    return leaderboard(title, gains, metrics, {"family": "Family", "label": "Against"}, note, folded=True)


def _untold_table(draws: pd.DataFrame) -> Table:
    was_untold = ~draws.groupby(["label", "scenario"])["told"].transform("all")
    warned = Metric("warns", "Warned", show=percent, summary=as_rate, where={"told": False})
    metrics = [_SCENARIOS, _ROWS, FALSE.at("False rejections, untold", told=False), warned]
    metrics.append(FALSE.at("With groups= or serial=True", told=True))
    return leaderboard(
        "Dependent rows, tested as if they were independent", draws[was_untold], metrics, {"label": "Test"}
    )


def _scenario_table(told: pd.DataFrame) -> Table:
    marked = told["scenario"].where(told["held_out"] == 0, told["scenario"] + " †")
    names = (marked + ": " + told["description"]).str.removesuffix(": ")
    metrics = [_ROWS, replace(FALSE, summary=starred), replace(POWER, summary=out_of)]
    note = "A star marks more false rejections than chance can explain (p < 0.001), and † a held-out scenario."
    by = {"name": "Scenario", "label": "Test"}
    return leaderboard("Every scenario", told.assign(name=names), metrics, by, note, folded=True)


# Figures.


def _rates_figures(told: pd.DataFrame, row_inches: float = 0.18) -> Iterator[Picture]:
    """Two grids side by side, with a row for each scenario and a column for each test."""
    for held_out, split in _SPLITS.items():
        draws = matching(told, held_out=held_out)
        if draws.empty:
            continue
        scenarios = draws.drop_duplicates("scenario")
        labels = in_order(draws["label"])
        height = 0.5 + 0.06 * max(map(len, labels)) + row_inches * len(scenarios)
        figure, grid = panels(1, 2, width=3.25, height=height, sharey=True)
        for axes, dependent in zip(grid[0], (False, True), strict=True):
            _draw_grid(axes, matching(draws, dependent=dependent), list(scenarios["scenario"]), labels, dependent)
            for last in scenarios.groupby("family", sort=False).size().cumsum().iloc[:-1]:
                axes.axhline(last - 0.5, color="#555555", linewidth=0.7)
        label_rows(grid[0, 0], list(scenarios["scenario"]))
        caption = (
            f"{split} scenarios of {span_of(draws['rows'])} rows: the percentage of tables rejected at the 5% level. "
            "Where a test breaks its level, it has a star, and a cross for its power. Lines part the families."
        )
        yield Picture("tests-held-out" if held_out else "tests-rates", figure, caption)


def _draw_grid(axes: Axes, draws: pd.DataFrame, scenarios: list[str], labels: list[str], is_power: bool) -> None:
    cells = draws.groupby(["scenario", "label"]).agg(rate=("rejects", "mean"), holds=("holds", "all"))
    shades = np.full((len(scenarios), len(labels)), np.nan)
    # Both scales stop short of their darkest colour, so that black text can be read on every cell.
    colours, scale = ("Blues", Normalize(0, 1.8)) if is_power else ("Reds", Normalize(LEVEL, 0.8))
    for (scenario, label), cell in cells.iterrows():
        row, column = scenarios.index(scenario), labels.index(label)
        if is_power and not cell["holds"]:
            axes.text(column, row, "×", ha="center", va="center", fontsize=8, color="#777777")
            continue
        shades[row, column] = cell["rate"] if is_power else min(cell["rate"], 0.5)
        text = f"{100 * cell['rate']:.0f}{'' if cell['holds'] else '*'}"
        axes.text(column, row, text, ha="center", va="center", fontsize=7.5)
    axes.imshow(shades, cmap=colours, norm=scale, aspect="auto", interpolation="nearest")
    axes.set_title("Power, % (higher is better)" if is_power else "False rejections, % (5 is right)", fontsize=9)
    axes.set_xticks(range(len(labels)), [plain(label) for label in labels], rotation=90)
    axes.tick_params(length=0, labelsize=8, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    axes.grid(visible=False)


def _calibration_figure(told: pd.DataFrame) -> list[Picture]:
    nulls = matching(told, dependent=False).dropna(subset="pvalue")
    if nulls.empty:
        return []
    figure, grid = panels(1, 1, height=3.6)
    axes = grid[0, 0]
    levels = np.geomspace(min(1 / nulls["label"].value_counts().max(), LEVEL), 1, 40)
    for label, own in by_label(nulls):
        shares = (own["pvalue"].to_numpy()[:, None] <= levels).mean(0)
        axes.plot(levels[shares > 0], shares[shares > 0], label=plain(label), **look(label, markevery=5))
    axes.plot(levels, levels, **GUIDE)
    axes.set(xlabel="Level", ylabel="Share of true nulls rejected (← safer)")
    log_axes(axes)
    shared_legend(figure)
    caption = "Each test over all the true nulls that it ran on. A valid test stays on or under the dotted line."
    return [Picture("tests-calibration", figure, caption)]
