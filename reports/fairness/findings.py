"""The findings on fairness, in words."""

from collections.abc import Iterator, Sequence

import pandas as pd

from depbench.harness.cells import NO_PENALTY
from depbench.reports.blocks import Finding, Pick, counted, difference, fixed, listed, setting
from depbench.reports.fairness import folds
from depbench.reports.fairness.folds import METRIC_NAMES
from depbench.reports.fairness.frontiers import LEAST_GAIN_OVER_GUESSING, READS_ATTRIBUTE, TREES, Contest
from depbench.reports.fairness.paper import OWN_METHOD, OWN_ROW, TABLE_1, verdict
from depbench.reports.margins import a_few

_TASK_NAMES = {"generated": "made-up data", "table": "your table"}


def findings(runs: pd.DataFrame, contests: Sequence[Contest]) -> list[Finding]:
    """First the frontiers on which a fair model is worth having, then Table 1, and then the other frontiers."""
    useful: list[Finding] = []
    others: list[Finding] = []
    for contest, limit, best in _decided(contests):
        found = useful if _is_useful(contest, limit) else others
        found.append(_at_equal_gap(contest, limit, best))
    return [*useful, *_against_the_paper(runs), *others, *_undecided(contests)]


def _decided(contests: Sequence[Contest]) -> Iterator[tuple[Contest, float, str]]:
    """Each contest in which a penalty reaches the main limit, with that limit and validation's choice of penalty."""
    for contest in contests:
        limit = contest.main_limit
        best = None if limit is None else contest.best_penalty(limit)
        if limit is not None and best is not None:
            yield contest, limit, best


def _ranked(contest: Contest, limit: float) -> list[str]:
    scores = contest.at(limit).drop(columns=READS_ATTRIBUTE, errors="ignore")
    return list(scores.mean().sort_values(ascending=False, kind="stable").index)


def _is_useful(contest: Contest, limit: float) -> bool:
    return contest.beats_guessing(contest.mean(limit, _ranked(contest, limit)[0]).value)


def _close_to(contest: Contest, limit: float, leader: str, others: Sequence[str]) -> list[str]:
    """Those of the others that the leader is not ahead of beyond noise."""
    return [label for label in others if label != leader and not contest.less(limit, leader, label).low > 0]


def _name(contest: Contest) -> str:
    return _TASK_NAMES.get(contest.task, contest.task)


def _where(contest: Contest, limit: float) -> str:
    return f"On {_name(contest)} at {METRIC_NAMES[contest.gap]} {setting(limit)} ({counted(contest.splits, 'split')})"


def _at_equal_gap(contest: Contest, limit: float, best: str) -> Finding:
    scores = contest.at(limit).mean()
    score = METRIC_NAMES[contest.score]
    of_best = f"{best}, the best penalty on validation"
    claim = f"{of_best}, keeps {score} {fixed(scores[best])}"
    evidence = [
        f"Without a penalty, {score} is {fixed(contest.plain['score'].mean())} at {METRIC_NAMES[contest.gap]} "
        f"{fixed(contest.plain['gap'].mean())}; a constant guess has {fixed(contest.guess)}."
    ]
    if TREES in scores:
        change = contest.less(limit, best, TREES)
        evidence.append(f"{best} less trees is {difference(change)}.")
        if change.high < 0:
            claim = f"boosted trees beat {of_best}: {score} {fixed(scores[TREES])} against {fixed(scores[best])}"
        elif change.value < 0:
            claim = f"boosted trees keep {score} {fixed(scores[TREES])}, and {of_best}, {fixed(scores[best])}"
        else:
            claim += f", and boosted trees {fixed(scores[TREES])}"
    if not _is_useful(contest, limit):
        claim = "no method is a point better than a constant guess"
    rivals = [label for label in _ranked(contest, limit) if label in contest.penalties]
    close = _close_to(contest, limit, best, rivals)
    if close:
        evidence.append(f"It is not ahead of {listed(close)} beyond noise.")
    evidence.append(f"In order: {_in_order(contest, limit)}.")
    unreached = [label for label in contest.frontiers if label not in scores]
    if unreached:
        evidence.append(f"The gap is not reached by {listed(unreached)}.")
    if READS_ATTRIBUTE in scores:
        evidence.append(f"Reading the attribute at test time, {READS_ATTRIBUTE} has {fixed(scores[READS_ATTRIBUTE])}.")
    for other in contest.limits[: contest.limits.index(limit)]:
        evidence.append(f"At the tighter gap of {setting(other)}: {_in_order(contest, other)}.")
    return f"{_where(contest, limit)}, {claim}.", " ".join(evidence)


def _in_order(contest: Contest, limit: float) -> str:
    ranked = _ranked(contest, limit) or [READS_ATTRIBUTE]
    return ", ".join(f"{label} {contest.shown(limit, label)}" for label in ranked)


def _undecided(contests: Sequence[Contest]) -> Iterator[Finding]:
    decided = [contest for contest, _, _ in _decided(contests)]
    for contest in contests:
        if contest.penalties and contest not in decided:
            gap = METRIC_NAMES[contest.gap]
            yield (
                f"On {_name(contest)} ({counted(contest.splits, 'split')}), no penalty narrows the test {gap} enough "
                "to be ranked.",
                f"Without a penalty it is {fixed(contest.plain['gap'].mean())}. A gap cannot fall below what chance "
                "gives for the test rows of the smaller group, and a split in which it is undefined is left out.",
            )


def picks(contests: Sequence[Contest]) -> list[Pick]:
    """Those that recommend a method come first."""
    found = [_pick(contest, limit, best) for contest, limit, best in _decided(contests)]
    return sorted(found, key=lambda pick: not pick.method)


def _pick(contest: Contest, limit: float, best: str) -> Pick:
    ranked = _ranked(contest, limit)
    leader = TREES if TREES in ranked and contest.less(limit, TREES, best).value > 0 else best
    scores = {label: contest.mean(limit, label) for label in ranked}
    at_gap = f"at {METRIC_NAMES[contest.gap]} {setting(limit)}, {counted(contest.splits, 'split')}"
    sure = f"Keeps {METRIC_NAMES[contest.score]} {fixed(scores[leader].value)} {at_gap}."
    close = _close_to(contest, limit, leader, ranked)
    if close:
        sure += f" Not told apart from {a_few(close)}."
    elif len(ranked) > 1:
        sure += " Ahead of all others beyond noise."
    breaks = "One small network was tried; the scores may still show the attribute."
    if leader == TREES:
        breaks = f"Trees are no loss. Of the losses, validation picks {best}: {fixed(scores[best].value)}."
    if not _is_useful(contest, limit):
        leader = ""
        breaks = "The features say little of the target at this gap, or the rows are too few."
        sure = f"No method is a point better than a constant guess {at_gap}."
    axis = f"{METRIC_NAMES[contest.score]} {at_gap}"
    return Pick("loss", f"{contest.criterion} on {_name(contest)}", leader, sure, breaks, scores, axis)


def _against_the_paper(runs: pd.DataFrame) -> Iterator[Finding]:
    published = TABLE_1[OWN_ROW]
    for task, _ in folds.by_task(runs):
        own = folds.paper_protocol(runs, task, OWN_METHOD)
        if task in published and len(own):
            yield _beside_figures(own, folds.paper_protocol(runs, task, NO_PENALTY), *published[task])


def _beside_figures(own: pd.DataFrame, plain: pd.DataFrame, their_accuracy: float, their_deo: float) -> Finding:
    task = own["task"].iloc[0]
    accuracy = folds.mean_of(task, own["accuracy"])
    deo = folds.mean_of(task, own["deo"])
    majority = own["majority_rate"].mean()
    evidence = (
        f"The paper reports {their_accuracy:.2f} and {their_deo:.2f}. Accuracy: "
        f"{verdict(accuracy, their_accuracy, higher_is_better=True)}; DEO: "
        f"{verdict(deo, their_deo, higher_is_better=False)}. The majority rate is {fixed(majority)}, and "
        f"balanced accuracy {fixed(own['balanced_accuracy'].mean())}. A perfectly fair classifier would show a DEO "
        f"of {fixed(own['deo_floor'].mean())} on these test rows."
    )
    if len(plain):
        evidence += (
            f" Without a penalty, DEO is {fixed(plain['deo'].mean())} and the odds gap "
            f"{fixed(plain['odds_gap'].mean())} ({counted(len(plain), 'split')})."
        )
    if accuracy.value < majority + LEAST_GAIN_OVER_GUESSING:
        evidence += " The network is no more accurate than always guessing the commoner label."
    undefined = own["deo_undefined"].sum()
    if undefined:
        evidence += f" DEO is undefined in {undefined:.0f} of {len(own)} folds."
    return (
        f"On {task} by the paper's protocol ({counted(len(own), 'split')}), {OWN_METHOD} has accuracy "
        f"{fixed(accuracy.value)} and DEO {fixed(deo.value)}, with an odds gap of {fixed(own['odds_gap'].mean())}.",
        evidence,
    )
