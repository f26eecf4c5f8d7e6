"""Tables 1 to 4 of "Discovery and Separation of Features" (Jaiswal et al. 2019), and its claims as judged by a run.

The figures here are the paper's. Each function takes one task's runs at the chosen settings.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations, product
from typing import NamedTuple

import pandas as pd
from scipy import stats

from depbench.core.leakage import ALLOWED_LEAK
from depbench.reports.blocks import Table, fixed, listed
from depbench.reports.frames import matching
from depbench.reports.leaderboard import Metric, leaderboard, with_deviation
from depbench.reports.margins import BETTER, WORSE, change_from, verdict
from depbench.reports.statistics import Mean, mean_interval

BASELINES = ("vfae", "cai", "cvib", "uai")
ONE_CODE = ("dsf-e",)
TWO_CODES = ("dsf-c", "dsf-h")
DSF = (*ONE_CODE, *TWO_CODES)
BEST = "dsf-h"  # By the paper's account.
ANGLES = {"y_accuracy_angle_55": "±55°", "y_accuracy_angle_65": "±65°"}
KERNELS = {f"y_accuracy_kernel_{kernel}": f"κ = {kernel}".replace("-", "−") for kernel in (-2, 2, 3, 4)}
_Y_AND_S = {"y_accuracy": "y", "s_accuracy": "s"}


def _row(*figures: float) -> dict[str, float]:
    return dict(zip((*BASELINES, *DSF), figures, strict=True))


# By task, metric and method. On Multi-PIE, a baseline that needs s is the one trained against that task's s.
FIGURES = {
    "mnist-rot": {
        "y_accuracy": _row(0.953, 0.958, 0.960, 0.977, 0.980, 0.981, 0.981),
        "y_accuracy_angle_55": _row(math.nan, 0.826, 0.819, 0.856, 0.865, 0.869, 0.873),
        "y_accuracy_angle_65": _row(math.nan, 0.662, 0.674, 0.696, 0.707, 0.724, 0.732),
        "s_accuracy": _row(0.389, 0.384, 0.382, 0.338, 0.200, 0.200, 0.200),
        "y_accuracy_kernel_-2": _row(0.807, 0.816, 0.844, 0.880, 0.891, 0.899, 0.907),
        "y_accuracy_kernel_2": _row(0.916, 0.933, 0.933, 0.958, 0.964, 0.966, 0.970),
        "y_accuracy_kernel_3": _row(0.818, 0.795, 0.846, 0.874, 0.887, 0.889, 0.892),
        "y_accuracy_kernel_4": _row(0.548, 0.519, 0.586, 0.606, 0.608, 0.608, 0.610),
    },
    "multipie-light": {
        "y_accuracy": _row(0.67, 0.76, 0.51, 0.82, 0.83, 0.85, 0.87),
        "s_accuracy": _row(0.41, 0.99, 0.44, 0.61, 0.25, 0.25, 0.25),
    },
    "multipie-pose": {
        "y_accuracy": _row(0.62, 0.77, 0.46, 0.82, 0.83, 0.85, 0.87),
        "s_accuracy": _row(0.29, 0.98, 0.28, 0.32, 0.20, 0.20, 0.20),
    },
    "chairs": {
        "y_accuracy": _row(0.72, 0.68, 0.67, 0.74, 0.84, 0.86, 0.88),
        "s_accuracy": _row(0.37, 0.69, 0.52, 0.34, 0.25, 0.25, 0.25),
    },
}
_NEED_OWN_COPY = {"multipie-light": "Multi-PIE, lighting", "multipie-pose": "Multi-PIE, pose", "chairs": "Chairs"}

HOLDS = "holds"
FAILS = "fails"
PARTLY = "holds for those run"
OPEN = "not shown"
RULE = (
    "A comparison is won or lost when the 95% interval of its seed-by-seed difference excludes 0. A lead in y counts "
    "for nothing if the leader shows more of s than both the other method and the limit on leakage. A claim holds if "
    "all its comparisons are won, fails if any is lost, and is otherwise not shown. Intervals are not widened for "
    "the number of comparisons, so a lone loss among many is weak evidence. “At chance” is within 0.01, or two "
    "standard errors, of the majority rate."
)


def leak_limit(runs: pd.DataFrame) -> float:
    """The s-accuracy that a representation may show."""
    return float(runs["s_majority"].mean() + ALLOWED_LEAK)


def has_shifted_tests(runs: pd.DataFrame) -> bool:
    return bool(runs[list(ANGLES)].notna().any(axis=None))


def beside_the_paper(runs: pd.DataFrame) -> list[Table]:
    published = FIGURES.get(runs["task"].iloc[0], {})
    if not has_shifted_tests(runs):
        return [_beside("Beside the paper", runs, _Y_AND_S, "The split is this project's.")] if published else []
    angles = "From the sampled z_p. VFAE's encoder needs s, so it cannot be run at an unseen angle."
    strokes = "y-accuracy on upright test digits under a square minimum (κ < 0) or maximum filter of side |κ|."
    if published:
        angles += " The paper's figures are from its Table 1."
        strokes += " The paper's Table 2 does not give its filter, so compare methods, not the two sources."
    return [
        _beside("Seen and unseen angles", runs, _Y_AND_S | ANGLES, angles),
        _beside("Unseen stroke widths", runs, KERNELS, strokes),
    ]


def _beside(title: str, runs: pd.DataFrame, scores: Mapping[str, str], note: str) -> Table:
    published = FIGURES.get(runs["task"].iloc[0], {})
    metrics = []
    for column, name in scores.items():
        runs = runs.assign(**{f"{column}_paper": runs["method"].map(published.get(column, {}))})
        metrics.append(Metric(column, name, "lower" if column == "s_accuracy" else "higher", "", fixed, with_deviation))
        metrics.append(Metric(f"{column}_paper", "paper", show=fixed))
    return leaderboard(title, runs, metrics, note=note)


def not_run(tasks: set[str]) -> Table:
    """The paper's figures on the data sets that are not among these."""
    rows = []
    for task, title in _NEED_OWN_COPY.items():
        if task not in tasks:
            for metric, figures in FIGURES[task].items():
                rows.append([title, _Y_AND_S[metric], "not run", *(f"{figure:.2f}" for figure in figures.values())])
    columns = ["Data", "Accuracy of", "Here", *(f"{method} (paper)" for method in (*BASELINES, *DSF))]
    note = "These need your own copy of the data. Results on the stand-ins cannot be compared with these figures."
    return Table("The paper's Tables 3 and 4", columns, rows, note, keys=2)


class Claim(NamedTuple):
    text: str
    verdict: str
    evidence: str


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
        yield _limited(_same_order(runs, task), runs, everyone)
    yield _beats("Every DSF model hides s better than every baseline", runs, DSF, BASELINES, ["s_accuracy"])
    yield _at_chance("DSF's s-accuracy is at chance, from the sampled z_p", runs, "s_accuracy")
    yield _at_chance("z_p is invariant to s: so is its mean f(x)", runs, "s_accuracy_mean_code")
    if _ran(runs, TWO_CODES):
        yield _limited(_migrates(runs), runs, TWO_CODES)


def _ran(runs: pd.DataFrame, methods: Sequence[str]) -> list[str]:
    return [method for method in methods if method in set(runs["method"])]


def _limited(claim: Claim, runs: pd.DataFrame, needed: Sequence[str]) -> Claim:
    """The claim as judged, with a word on the methods that it speaks of and that did not run."""
    absent = [method for method in needed if method not in set(runs["method"])]
    if not absent:
        return claim
    outcome = PARTLY if claim.verdict == HOLDS else claim.verdict
    return Claim(claim.text, outcome, f"{claim.evidence} Not run: {listed(absent)}.")


class _Comparison(NamedTuple):
    """One that a claim needs ``method`` to win."""

    method: str
    other: str
    metric: str

    def gain(self, runs: pd.DataFrame) -> Mean:
        """How much better the method does, seed by seed. For s, less is better."""
        changes = change_from(runs, self.other, self.metric)[runs["method"] == self.method]
        return mean_interval(-changes if self.metric == "s_accuracy" else changes)


def _judged(runs: pd.DataFrame, gains: Mapping[_Comparison, Mean]) -> tuple[str, str]:
    """The verdict on a claim that needs these comparisons, and their count in words."""
    leaks = runs.groupby("method")["strongest"].mean()
    outcomes: Counter[str] = Counter()
    for (method, other, metric), gain in gains.items():
        outcome = verdict(gain)
        leader, follower = (method, other) if outcome == BETTER else (other, method)
        was_bought = metric != "s_accuracy" and leaks[leader] > max(leaks[follower], leak_limit(runs))
        if outcome in (BETTER, WORSE):
            outcomes["bought" if was_bought else outcome] += 1
    counts = f"Of {len(gains)} comparisons, {outcomes[BETTER]} won and {outcomes[WORSE]} lost."
    if outcomes["bought"]:
        counts += f" In {outcomes['bought']} more, the leader also leaks more."
    if outcomes[WORSE]:
        return FAILS, counts
    return HOLDS if outcomes[BETTER] == len(gains) else OPEN, counts


def _beats(text: str, runs: pd.DataFrame, ours: Sequence[str], theirs: Sequence[str], metrics: Sequence[str]) -> Claim:
    comparisons = [_Comparison(*each) for each in product(ours, theirs, metrics)]
    gains = {comparison: comparison.gain(runs) for comparison in comparisons}
    gains = {comparison: gain for comparison, gain in gains.items() if not math.isnan(gain.value)}
    if not gains:
        return _limited(Claim(text, OPEN, "There is no seed to compare on."), runs, [*ours, *theirs])
    outcome, counts = _judged(runs, gains)
    method, other, metric = min(gains, key=lambda comparison: gains[comparison].value)
    means = runs.groupby("method")[metric].mean()
    closest = f"{method} {fixed(means[method])} against {other} {fixed(means[other])}"
    shifts = ANGLES | KERNELS
    if metric in shifts:
        closest += f" at {shifts[metric]}"
    return _limited(Claim(text, outcome, f"{counts} The least favourable: {closest}."), runs, [*ours, *theirs])


def _same_order(runs: pd.DataFrame, task: str) -> Claim:
    theirs = pd.Series(FIGURES[task]["y_accuracy"])[_ran(runs, (*BASELINES, *DSF))]
    ours = runs.groupby("method")["y_accuracy"].mean()[theirs.index]
    pairs = [(above, below) for above, below in permutations(theirs.index, 2) if theirs[above] > theirs[below]]
    comparisons = [_Comparison(above, below, "y_accuracy") for above, below in pairs]
    outcome, counts = _judged(runs, {comparison: comparison.gain(runs) for comparison in comparisons})
    tau = stats.kendalltau(theirs, ours).statistic
    order = ", ".join(f"{method} {fixed(value, 4)}" for method, value in ours.sort_values(ascending=False).items())
    evidence = f"{counts} Kendall's τ is {fixed(tau, 2)}. The order here: {order}."
    return Claim("The methods rank on y as in the paper", outcome, evidence)


def _accuracies(runs: pd.DataFrame, methods: Sequence[str], metric: str) -> str:
    means = runs.groupby("method")[metric].mean()
    figures = ", ".join(f"{method} {fixed(means[method])}" for method in _ran(runs, methods))
    return f"{figures}; the majority rate is {fixed(runs['s_majority'].mean())}."


def _is_at_chance(own: pd.DataFrame, metric: str) -> bool:
    """Within the paper's 0.01 of the majority rate, or within two standard errors of it on a small test set."""
    rate = own["s_majority"].mean()
    standard_error = math.sqrt(rate * (1 - rate) / own["test_rows"].mean())
    return bool(own[metric].mean() <= rate + max(0.01, 2 * standard_error))


def _at_chance(text: str, runs: pd.DataFrame, metric: str) -> Claim:
    models = [matching(runs, method=method) for method in _ran(runs, DSF)]
    evidence = _accuracies(runs, DSF, metric)
    if all(_is_at_chance(own, metric) for own in models):
        outcome = HOLDS
    elif all(own[metric].mean() <= leak_limit(own) for own in models):
        outcome = OPEN
        evidence += " That is within the limit on leakage, and the choice of a setting asks for no less."
    else:
        outcome = FAILS
    return _limited(Claim(text, outcome, evidence), runs, DSF)


def _migrates(runs: pd.DataFrame) -> Claim:
    """Whether z_n shows s above chance, and on every seed more than z_p does."""
    metric = "s_accuracy_nuisance_code"
    models = [matching(runs, method=method) for method in _ran(runs, TWO_CODES)]
    holds = all((own[metric] > own["s_accuracy"]).all() and not _is_at_chance(own, metric) for own in models)
    evidence = f"From z_n: {_accuracies(runs, TWO_CODES, metric)}"
    return Claim("The nuisance moves to z_n", HOLDS if holds else FAILS, evidence)
