"""Each claim of the DSF paper, judged on one task's chosen runs."""

from collections.abc import Iterator, Sequence
from itertools import product

import pandas as pd
from scipy import stats

from depbench.reports.blocks import fixed
from depbench.reports.dsf import summary
from depbench.reports.dsf.paper import BASELINES, DSF, FIGURES
from depbench.reports.statistics import Mean

# The claim, its verdict, and the evidence.
Claim = tuple[str, str, str]

HOLDS, FAILS, OPEN = "holds", "fails", "not shown"
RULE = (
    "A comparison is won or lost when the 95% interval of its seed-by-seed difference excludes 0. A claim holds if "
    "all its comparisons are won, fails if any is lost, and is otherwise not shown. Intervals are not widened for "
    "the number of comparisons, so a lone loss among many is weak evidence. “At chance” is within 0.01, or two "
    "standard errors, of the majority rate."
)


def claims(runs: pd.DataFrame) -> Iterator[Claim]:
    """Nothing unless the paper's seven methods all ran."""
    if not set(runs["method"]) >= {*BASELINES, *DSF}:
        return
    task, has_shifts = runs["task"].iloc[0], runs["y_accuracy_angle_55"].notna().any()
    yield _beats("Every DSF model predicts y better than every baseline", runs, DSF, BASELINES, ["y_accuracy"])
    if has_shifts:
        yield _beats("They do so at unseen angles", runs, DSF, BASELINES, list(summary.ANGLES))
        yield _beats("They do so at unseen stroke widths", runs, DSF, BASELINES, list(summary.KERNELS))
    yield _beats("A second code helps: DSF-C and DSF-H beat DSF-E on y", runs, DSF[1:], DSF[:1], ["y_accuracy"])
    yield _beats("DSF-H predicts y best of all", runs, ["dsf-h"], [*BASELINES, *DSF[:2]], ["y_accuracy"])
    if task in FIGURES:
        yield _ranking(runs, task)
    yield _beats("Every DSF model hides s better than every baseline", runs, DSF, BASELINES, ["s_accuracy"])
    yield _at_chance("DSF's s-accuracy is at chance, from the sampled code", runs, "s_accuracy")
    yield _at_chance("z_p is invariant to s: so is the mean code f(x)", runs, "s_accuracy_mean_code")
    yield _migrates(runs)


def _beats(claim: str, runs: pd.DataFrame, ours: Sequence[str], theirs: Sequence[str], metrics: Sequence[str]) -> Claim:
    def lead(a: str, b: str, metric: str) -> Mean:
        return summary.paired(runs, b, a, metric) if metric == "s_accuracy" else summary.paired(runs, a, b, metric)

    gaps = {key: lead(*key) for key in product(ours, theirs, metrics)}
    gaps = {key: gap for key, gap in gaps.items() if not pd.isna(gap.value)}
    won, lost = sum(gap.low > 0 for gap in gaps.values()), sum(gap.high < 0 for gap in gaps.values())
    a, b, metric = worst = min(gaps, key=lambda key: gaps[key].value)
    means = runs.groupby("method")[metric].mean()
    where = f" at {name}" if (name := (summary.ANGLES | summary.KERNELS).get(worst[2])) else ""
    evidence = (
        f"Of {len(gaps)} comparisons, {won} won and {lost} lost. The least favourable: {a} {fixed(means[a])} against "
        f"{b} {fixed(means[b])}{where}."
    )
    return claim, FAILS if lost else HOLDS if won == len(gaps) else OPEN, evidence


def _ranking(runs: pd.DataFrame, task: str) -> Claim:
    theirs = pd.Series(FIGURES[task]["y_accuracy"])
    ours = runs.groupby("method")["y_accuracy"].mean()[theirs.index]
    pairs = [(a, b) for a, b in product(theirs.index, repeat=2) if theirs[a] > theirs[b]]
    gaps = [summary.paired(runs, a, b, "y_accuracy") for a, b in pairs]
    won, lost = sum(gap.low > 0 for gap in gaps), sum(gap.high < 0 for gap in gaps)
    order = ", ".join(f"{method} {fixed(value, 4)}" for method, value in ours.sort_values(ascending=False).items())
    evidence = (
        f"Of its {len(pairs)} ordered pairs, {won} are confirmed and {lost} reversed; Kendall's τ is "
        f"{fixed(stats.kendalltau(theirs, ours).statistic, 2)}. The order here: {order}."
    )
    return "The methods rank on y as in the paper", FAILS if lost else HOLDS if won == len(pairs) else OPEN, evidence


def _listed(runs: pd.DataFrame, methods: Sequence[str], metric: str) -> str:
    means = runs.groupby("method")[metric].mean()
    figures = ", ".join(f"{method} {fixed(means[method])}" for method in methods)
    return f"{figures}; the majority rate is {fixed(runs['s_majority'].mean())}."


def _at_chance(claim: str, runs: pd.DataFrame, metric: str) -> Claim:
    holds = all(summary.is_at_chance(runs[runs["method"] == method], metric) for method in DSF)
    return claim, HOLDS if holds else FAILS, _listed(runs, DSF, metric)


def _migrates(runs: pd.DataFrame) -> Claim:
    metric, own = "s_accuracy_nuisance_code", [runs[runs["method"] == method] for method in DSF[1:]]
    holds = all(not summary.is_at_chance(part, metric) and (part[metric] > part["s_accuracy"]).all() for part in own)
    return "The nuisance moves to z_n", HOLDS if holds else FAILS, "From z_n: " + _listed(runs, DSF[1:], metric)
