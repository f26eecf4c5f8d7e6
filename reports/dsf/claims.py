"""Each claim of the DSF paper, judged on one task's chosen runs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations, product
from typing import NamedTuple

import pandas as pd
from scipy import stats

from depbench.reports.blocks import fixed, listed
from depbench.reports.dsf.equal_leakage import leaks_more, limit
from depbench.reports.dsf.paper import BASELINES, BEST, DSF, FIGURES, ONE_CODE, TWO_CODES
from depbench.reports.dsf.settings import ANGLES, KERNELS, has_shifted_tests, is_at_chance, paired
from depbench.reports.frames import matching
from depbench.reports.statistics import Mean

HOLDS = "holds"
FAILS = "fails"
PARTLY = "holds for those run"
OPEN = "not shown"
VERDICTS = (HOLDS, PARTLY, FAILS, OPEN)
RULE = (
    "A comparison is won or lost when the 95% interval of its seed-by-seed difference excludes 0. A lead in y counts "
    "for nothing if the leader shows more of s than both its rival and the limit on leakage. A claim holds if "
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
    unequal: int

    @property
    def aside(self) -> str:
        return f" In {self.unequal} more, the leader also leaks more." if self.unequal else ""

    @property
    def verdict(self) -> str:
        if self.lost:
            return FAILS
        return HOLDS if self.won == self.total else OPEN


def _tally(runs: pd.DataFrame, leads: Mapping[tuple[str, str, str], Mean]) -> _Tally:
    """``leads`` are by method, rival and metric."""
    outcomes: Counter[str] = Counter()
    for (method, rival, metric), lead in leads.items():
        if not (lead.low > 0 or lead.high < 0):
            continue
        ranked = (method, rival) if lead.low > 0 else (rival, method)
        if metric != "s_accuracy" and leaks_more(runs, *ranked):
            outcomes["unequal"] += 1
        else:
            outcomes["won" if lead.low > 0 else "lost"] += 1
    return _Tally(len(leads), outcomes["won"], outcomes["lost"], outcomes["unequal"])


def claims(runs: pd.DataFrame) -> Iterator[Claim]:
    """Nothing unless one of the paper's models and one of its baselines ran."""
    if not (_ran(runs, DSF) and _ran(runs, BASELINES)):
        return
    task = runs["task"].iloc[0]
    everyone = (*BASELINES, *DSF)
    all_but_best = [method for method in everyone if method != BEST]
    yield _beats("Every DSF model predicts y better than every baseline", runs, DSF, BASELINES, ["y_accuracy"])
    if has_shifted_tests(runs):
        yield _beats("They do so at unseen angles", runs, DSF, BASELINES, list(ANGLES))
        yield _beats("They do so at unseen stroke widths", runs, DSF, BASELINES, list(KERNELS))
    yield _beats("A second code helps: DSF-C and DSF-H beat DSF-E on y", runs, TWO_CODES, ONE_CODE, ["y_accuracy"])
    yield _beats("DSF-H predicts y best of all", runs, [BEST], all_but_best, ["y_accuracy"])
    if task in FIGURES:
        yield _limited(_ranking(runs, task), runs, everyone)
    yield _beats("Every DSF model hides s better than every baseline", runs, DSF, BASELINES, ["s_accuracy"])
    yield _at_chance("DSF's s-accuracy is at chance, from the sampled code", runs, "s_accuracy")
    yield _at_chance("z_p is invariant to s: so is the mean code f(x)", runs, "s_accuracy_mean_code")
    if _ran(runs, TWO_CODES):
        yield _limited(_migrates(runs), runs, TWO_CODES)


def _ran(runs: pd.DataFrame, methods: Sequence[str]) -> list[str]:
    return [method for method in methods if method in set(runs["method"])]


def _limited(claim: Claim, runs: pd.DataFrame, needed: Sequence[str]) -> Claim:
    """The claim as judged, with a word on the methods that it speaks of and that did not run."""
    absent = [method for method in needed if method not in set(runs["method"])]
    if not absent:
        return claim
    verdict = PARTLY if claim.verdict == HOLDS else claim.verdict
    return Claim(claim.text, verdict, f"{claim.evidence} Not run: {listed(absent)}.")


def _lead(runs: pd.DataFrame, method: str, rival: str, metric: str) -> Mean:
    """How much better the method does. For s, less is better."""
    if metric == "s_accuracy":
        return paired(runs, rival, method, metric)
    return paired(runs, method, rival, metric)


def _beats(text: str, runs: pd.DataFrame, ours: Sequence[str], theirs: Sequence[str], metrics: Sequence[str]) -> Claim:
    leads = {comparison: _lead(runs, *comparison) for comparison in product(ours, theirs, metrics)}
    leads = {comparison: lead for comparison, lead in leads.items() if not pd.isna(lead.value)}
    if not leads:
        return _limited(Claim(text, OPEN, "There is no seed to compare on."), runs, [*ours, *theirs])
    tally = _tally(runs, leads)
    method, rival, metric = min(leads, key=lambda comparison: leads[comparison].value)
    means = runs.groupby("method")[metric].mean()
    closest = f"{method} {fixed(means[method])} against {rival} {fixed(means[rival])}"
    shifts = ANGLES | KERNELS
    if metric in shifts:
        closest += f" at {shifts[metric]}"
    counts = f"Of {tally.total} comparisons, {tally.won} won and {tally.lost} lost.{tally.aside}"
    claim = Claim(text, tally.verdict, f"{counts} The least favourable: {closest}.")
    return _limited(claim, runs, [*ours, *theirs])


def _ranking(runs: pd.DataFrame, task: str) -> Claim:
    theirs = pd.Series(FIGURES[task]["y_accuracy"])[_ran(runs, (*BASELINES, *DSF))]
    ours = runs.groupby("method")["y_accuracy"].mean()[theirs.index]
    pairs = [(above, below) for above, below in permutations(theirs.index, 2) if theirs[above] > theirs[below]]
    tally = _tally(runs, {(*pair, "y_accuracy"): paired(runs, *pair, "y_accuracy") for pair in pairs})
    tau = stats.kendalltau(theirs, ours).statistic
    order = ", ".join(f"{method} {fixed(value, 4)}" for method, value in ours.sort_values(ascending=False).items())
    evidence = (
        f"Of its {tally.total} ordered pairs, {tally.won} are confirmed and {tally.lost} reversed.{tally.aside} "
        f"Kendall's τ is {fixed(tau, 2)}. The order here: {order}."
    )
    return Claim("The methods rank on y as in the paper", tally.verdict, evidence)


def _listed(runs: pd.DataFrame, methods: Sequence[str], metric: str) -> str:
    means = runs.groupby("method")[metric].mean()
    figures = ", ".join(f"{method} {fixed(means[method])}" for method in _ran(runs, methods))
    return f"{figures}; the majority rate is {fixed(runs['s_majority'].mean())}."


def _at_chance(text: str, runs: pd.DataFrame, metric: str) -> Claim:
    models = [matching(runs, method=method) for method in _ran(runs, DSF)]
    evidence = _listed(runs, DSF, metric)
    if all(is_at_chance(own, metric) for own in models):
        verdict = HOLDS
    elif all(own[metric].mean() <= limit(own) for own in models):
        verdict = OPEN
        evidence += " That is within the limit on leakage, and the choice of a setting asks for no less."
    else:
        verdict = FAILS
    return _limited(Claim(text, verdict, evidence), runs, DSF)


def _migrates(runs: pd.DataFrame) -> Claim:
    holds = all(_is_in_nuisance_code(matching(runs, method=method)) for method in _ran(runs, TWO_CODES))
    evidence = f"From z_n: {_listed(runs, TWO_CODES, 's_accuracy_nuisance_code')}"
    return Claim("The nuisance moves to z_n", HOLDS if holds else FAILS, evidence)


def _is_in_nuisance_code(own: pd.DataFrame) -> bool:
    """Whether z_n shows s above chance, and on every seed more than z_p does."""
    shows_more = (own["s_accuracy_nuisance_code"] > own["s_accuracy"]).all()
    return bool(shows_more) and not is_at_chance(own, "s_accuracy_nuisance_code")
