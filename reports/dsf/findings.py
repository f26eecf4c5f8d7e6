"""The findings on one DSF task, in words. Each is made from that task's chosen runs."""

from collections import Counter
from collections.abc import Iterator

import pandas as pd

from depbench.harness.cells import NO_PENALTY
from depbench.reports.blocks import Finding, difference, fixed
from depbench.reports.dsf import claims
from depbench.reports.dsf.paper import BEST, FIGURES
from depbench.reports.dsf.settings import ANGLES, best_dsf, has_shifted_tests, paired, title_of
from depbench.reports.frames import matching
from depbench.reports.style import by_label

_STAND_INS = ("yaleb", "coil20", "digits-rot")  # One finding each is enough: they cannot bear on the paper's figures.


def findings(runs: pd.DataFrame, task: str) -> Iterator[Finding]:
    yield from _best_model(runs, task)
    if task not in _STAND_INS:
        yield from _unseen_angles(runs, task)
        yield from _claims(runs, task)
        yield from _separation(runs, task)


def _mean(runs: pd.DataFrame, metric: str) -> str:
    return fixed(runs[metric].mean())


def _best_model(runs: pd.DataFrame, task: str) -> Iterator[Finding]:
    best = best_dsf(runs)
    if best.empty:
        return
    method, setting = best[["method", "setting"]].iloc[0]
    headline = (
        f"On {title_of(task)}, the DSF model that validates best is {method} ({setting}): y-accuracy "
        f"{_mean(best, 'y_accuracy')}, with s-accuracy {_mean(best, 's_accuracy')} against a majority rate of "
        f"{_mean(best, 's_majority')}."
    )
    evidence = f"Without its noise, the code gives s away at {_mean(best, 's_accuracy_mean_code')}."
    plain = matching(runs, method=NO_PENALTY)
    if len(plain):
        evidence += (
            f" The plain network has y {_mean(plain, 'y_accuracy')} and s {_mean(plain, 's_accuracy')};"
            f" the change in y is {difference(paired(runs, method, NO_PENALTY, 'y_accuracy'))}."
        )
    yield headline, evidence + _better_still(runs, method)


def _better_still(runs: pd.DataFrame, method: str) -> str:
    """A sentence on the method that validates best of all, unless it is this one."""
    winner = runs.groupby("method")["validation_margin"].mean().idxmax()
    if winner == method:
        return ""
    if winner == NO_PENALTY:
        return " No method validates better than it."
    own = matching(runs, method=winner)
    return (
        f" {winner} validates better still, with y {_mean(own, 'y_accuracy')} and s {_mean(own, 's_accuracy')} "
        f"({_mean(own, 's_accuracy_mean_code')} without noise)."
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
        f"At the unseen angles ±55° and ±65° it scores {ours}.",
        f"The paper's best is {theirs}. The plain network with the same encoder scores {unaided}: only the "
        "difference from that is due to the method.",
    )


def _claims(runs: pd.DataFrame, task: str) -> Iterator[Finding]:
    judged = list(claims.claims(runs))
    if not judged:
        return
    counts = Counter(claim.verdict for claim in judged)
    tally = ", ".join(f"{verdict}: {counts[verdict]}" for verdict in (claims.HOLDS, claims.FAILS, claims.OPEN))
    failed = "; ".join(f"“{claim.text}”" for claim in judged if claim.verdict == claims.FAILS)
    headline = f"The paper's {len(judged)} claims on {title_of(task)}. {tally.capitalize()}."
    yield headline, f"These fail: {failed}." if failed else ""


def _separation(runs: pd.DataFrame, task: str) -> Iterator[Finding]:
    separated = runs[runs["audit_dcor"].notna()]
    if separated.empty:
        return
    least = separated.groupby("method")["audit_dcor"].mean().idxmin()
    figures = ", ".join(
        f"{method} {_mean(own, 'audit_dcor')} ({_mean(own, 's_accuracy_nuisance_code')})"
        for method, own in by_label(separated)
    )
    yield (
        f"On {title_of(task)}, {least} leaves the least dependence between its two sampled codes.",
        f"dCor², and in brackets the s-accuracy from z_n, which shows whether z_n holds anything: {figures}.",
    )
