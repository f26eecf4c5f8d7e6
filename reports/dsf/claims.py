"""Each claim of the DSF paper, judged on one task's chosen runs."""

from collections.abc import Iterator, Sequence
from itertools import permutations, product
from typing import NamedTuple

import pandas as pd
from scipy import stats

from depbench.reports.blocks import fixed
from depbench.reports.dsf.paper import BASELINES, BEST, DSF, FIGURES, ONE_CODE, TWO_CODES
from depbench.reports.dsf.settings import ANGLES, KERNELS, has_shifted_tests, is_at_chance, paired
from depbench.reports.frames import matching
from depbench.reports.statistics import Mean

HOLDS = "holds"
FAILS = "fails"
OPEN = "not shown"
RULE = (
    "A comparison is won or lost when the 95% interval of its seed-by-seed difference excludes 0. A claim holds if "
    "all its comparisons are won, fails if any is lost, and is otherwise not shown. Intervals are not widened for "
    "the number of comparisons, so a lone loss among many is weak evidence. “At chance” is within 0.01, or two "
    "standard errors, of the majority rate."
)


class Claim(NamedTuple):
    text: str
    verdict: str
    evidence: str


class _Tally(NamedTuple):
    """Of comparisons that a claim needs to win."""

    total: int
    won: int
    lost: int

    @property
    def verdict(self) -> str:
        if self.lost:
            return FAILS
        return HOLDS if self.won == self.total else OPEN


def _tally(leads: Sequence[Mean]) -> _Tally:
    return _Tally(len(leads), won=sum(lead.low > 0 for lead in leads), lost=sum(lead.high < 0 for lead in leads))


def claims(runs: pd.DataFrame) -> Iterator[Claim]:
    """Nothing unless the paper's seven methods all ran."""
    if not set(runs["method"]) >= {*BASELINES, *DSF}:
        return
    task = runs["task"].iloc[0]
    all_but_best = [method for method in (*BASELINES, *DSF) if method != BEST]
    yield _beats("Every DSF model predicts y better than every baseline", runs, DSF, BASELINES, ["y_accuracy"])
    if has_shifted_tests(runs):
        yield _beats("They do so at unseen angles", runs, DSF, BASELINES, list(ANGLES))
        yield _beats("They do so at unseen stroke widths", runs, DSF, BASELINES, list(KERNELS))
    yield _beats("A second code helps: DSF-C and DSF-H beat DSF-E on y", runs, TWO_CODES, ONE_CODE, ["y_accuracy"])
    yield _beats("DSF-H predicts y best of all", runs, [BEST], all_but_best, ["y_accuracy"])
    if task in FIGURES:
        yield _ranking(runs, task)
    yield _beats("Every DSF model hides s better than every baseline", runs, DSF, BASELINES, ["s_accuracy"])
    yield _at_chance("DSF's s-accuracy is at chance, from the sampled code", runs, "s_accuracy")
    yield _at_chance("z_p is invariant to s: so is the mean code f(x)", runs, "s_accuracy_mean_code")
    yield _migrates(runs)


def _lead(runs: pd.DataFrame, method: str, rival: str, metric: str) -> Mean:
    """How much better the method does. For s, less is better."""
    if metric == "s_accuracy":
        return paired(runs, rival, method, metric)
    return paired(runs, method, rival, metric)


def _beats(text: str, runs: pd.DataFrame, ours: Sequence[str], theirs: Sequence[str], metrics: Sequence[str]) -> Claim:
    leads = {comparison: _lead(runs, *comparison) for comparison in product(ours, theirs, metrics)}
    leads = {comparison: lead for comparison, lead in leads.items() if not pd.isna(lead.value)}
    if not leads:
        return Claim(text, OPEN, "The methods share no seed.")
    tally = _tally(list(leads.values()))
    method, rival, metric = min(leads, key=lambda comparison: leads[comparison].value)
    means = runs.groupby("method")[metric].mean()
    closest = f"{method} {fixed(means[method])} against {rival} {fixed(means[rival])}"
    shifts = ANGLES | KERNELS
    if metric in shifts:
        closest += f" at {shifts[metric]}"
    evidence = f"Of {tally.total} comparisons, {tally.won} won and {tally.lost} lost. The least favourable: {closest}."
    return Claim(text, tally.verdict, evidence)


def _ranking(runs: pd.DataFrame, task: str) -> Claim:
    theirs = pd.Series(FIGURES[task]["y_accuracy"])
    ours = runs.groupby("method")["y_accuracy"].mean()[theirs.index]
    pairs = [(above, below) for above, below in permutations(theirs.index, 2) if theirs[above] > theirs[below]]
    tally = _tally([paired(runs, above, below, "y_accuracy") for above, below in pairs])
    tau = stats.kendalltau(theirs, ours).statistic
    order = ", ".join(f"{method} {fixed(value, 4)}" for method, value in ours.sort_values(ascending=False).items())
    evidence = (
        f"Of its {tally.total} ordered pairs, {tally.won} are confirmed and {tally.lost} reversed; Kendall's τ is "
        f"{fixed(tau, 2)}. The order here: {order}."
    )
    return Claim("The methods rank on y as in the paper", tally.verdict, evidence)


def _listed(runs: pd.DataFrame, methods: Sequence[str], metric: str) -> str:
    means = runs.groupby("method")[metric].mean()
    figures = ", ".join(f"{method} {fixed(means[method])}" for method in methods)
    return f"{figures}; the majority rate is {fixed(runs['s_majority'].mean())}."


def _at_chance(text: str, runs: pd.DataFrame, metric: str) -> Claim:
    holds = all(is_at_chance(matching(runs, method=method), metric) for method in DSF)
    return Claim(text, HOLDS if holds else FAILS, _listed(runs, DSF, metric))


def _migrates(runs: pd.DataFrame) -> Claim:
    holds = all(_is_in_nuisance_code(matching(runs, method=method)) for method in TWO_CODES)
    evidence = f"From z_n: {_listed(runs, TWO_CODES, 's_accuracy_nuisance_code')}"
    return Claim("The nuisance moves to z_n", HOLDS if holds else FAILS, evidence)


def _is_in_nuisance_code(own: pd.DataFrame) -> bool:
    """Whether z_n shows s above chance, and on every seed more than z_p does."""
    shows_more = (own["s_accuracy_nuisance_code"] > own["s_accuracy"]).all()
    return bool(shows_more) and not is_at_chance(own, "s_accuracy_nuisance_code")
