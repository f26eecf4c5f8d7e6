"""The findings on one DSF task, in words. Each is made from that task's chosen runs."""

from collections import Counter
from collections.abc import Iterator

import pandas as pd

from depbench.harness.cells import NO_PENALTY
from depbench.reports.blocks import Finding, counted, difference, fixed, listed
from depbench.reports.dsf import claims, equal_leakage
from depbench.reports.dsf.paper import BEST, FIGURES, LABEL
from depbench.reports.dsf.settings import ANGLES, MEAN_CODE, best_dsf, has_shifted_tests, paired, title_of
from depbench.reports.frames import matching

_STAND_INS = ("yaleb", "coil20", "digits-rot")  # They cannot bear on the paper's figures.


def findings(runs: pd.DataFrame, task: str) -> Iterator[Finding]:
    yield from _without_noise(runs, task)
    yield from _best_model(runs, task)
    yield from _label(runs, task)
    if task not in _STAND_INS:
        yield from _claims(runs, task)
        yield from _unseen_angles(runs, task)


def _mean(runs: pd.DataFrame, metric: str) -> str:
    return fixed(runs[metric].mean())


def _on(task: str, own: pd.DataFrame) -> str:
    return f"On {title_of(task)}, over {counted(len(own), 'seed')}"


def _without_noise(runs: pd.DataFrame, task: str) -> Iterator[Finding]:
    scores = equal_leakage.merits(equal_leakage.contenders(runs), MEAN_CODE)
    if len(scores.columns) < 2:
        return
    leader, *others = scores.mean().sort_values(ascending=False).index
    own = matching(runs, method=leader)
    rivals = []
    for method in others:
        theirs = matching(runs, method=method)
        rivals.append(f"{method} {_mean(theirs, MEAN_CODE.y)} and {_mean(theirs, MEAN_CODE.read)}")
    yield (
        f"{_on(task, own)}, {leader} does best on a code without noise: y-accuracy {_mean(own, MEAN_CODE.y)}, while "
        f"the strongest probe reads s at {_mean(own, MEAN_CODE.read)} and guessing at {_mean(own, 's_majority')}.",
        f"The others' y and s from the mean code: {'; '.join(rivals)}.",
    )


def _best_model(runs: pd.DataFrame, task: str) -> Iterator[Finding]:
    best = best_dsf(runs)
    if best.empty:
        return
    method, setting = best[["method", "setting"]].iloc[0]
    headline = (
        f"{_on(task, best)}, the DSF model that validates best is {method} ({setting}): y-accuracy "
        f"{_mean(best, 'y_accuracy')} with s-accuracy {_mean(best, 's_accuracy')}, which is "
        f"{_mean(best, 's_accuracy_mean_code')} once its noise is left out."
    )
    evidence = f"The majority rate of s is {_mean(best, 's_majority')}."
    plain = matching(runs, method=NO_PENALTY)
    if len(plain):
        evidence += (
            f" The plain network has y {_mean(plain, 'y_accuracy')} and s {_mean(plain, 's_accuracy')};"
            f" the change in y is {difference(paired(runs, method, NO_PENALTY, 'y_accuracy'))}."
        )
    yield headline, evidence


def _label(runs: pd.DataFrame, task: str) -> Iterator[Finding]:
    own = matching(runs, method=LABEL)
    means = equal_leakage.contenders(runs).groupby("method")[["y_accuracy", "s_accuracy"]].mean()
    if own.empty or means.empty:
        return
    is_beaten = (means["y_accuracy"] <= own["y_accuracy"].mean()) & (means["s_accuracy"] >= own["s_accuracy"].mean())
    evidence = "Those two scores do not ask whether a code holds anything besides y, so they cannot show it is useful."
    if not is_beaten.all():
        evidence += f" Better on one of them, on average: {listed(list(means.index[~is_beaten]))}."
    yield (
        f"{_on(task, own)}, a code that is only the predicted class has y {_mean(own, 'y_accuracy')} and s "
        f"{_mean(own, 's_accuracy')}, which matches or beats {is_beaten.sum()} of {counted(len(means), 'method')} on "
        "both of the paper's scores.",
        evidence,
    )


def _unseen_angles(runs: pd.DataFrame, task: str) -> Iterator[Finding]:
    best = best_dsf(runs)
    plain = matching(runs, method=NO_PENALTY)
    if task not in FIGURES or not has_shifted_tests(best) or plain.empty:
        return
    ours = " and ".join(_mean(best, name) for name in ANGLES)
    unaided = " and ".join(_mean(plain, name) for name in ANGLES)
    theirs = " and ".join(fixed(FIGURES[task][name][BEST]) for name in ANGLES)
    yield (
        f"{_on(task, best)}, {best['method'].iloc[0]} scores {ours} at the unseen angles ±55° and ±65°, and the plain "
        f"network {unaided}.",
        f"The paper's best is {theirs}, with another encoder. Only the difference from the plain network is due to the "
        "method.",
    )


def _claims(runs: pd.DataFrame, task: str) -> Iterator[Finding]:
    judged = list(claims.claims(runs))
    if not judged:
        return
    counts = Counter(claim.verdict for claim in judged)
    failed = "; ".join(f"“{claim.text}”" for claim in judged if claim.verdict == claims.FAILS)
    tally = "; ".join(f"{verdict}: {counts[verdict]}" for verdict in claims.VERDICTS if counts[verdict])
    headline = f"{_on(task, best_dsf(runs))}, the verdicts on {len(judged)} claims of the paper are {tally}."
    yield headline, f"These fail: {failed}." if failed else ""
