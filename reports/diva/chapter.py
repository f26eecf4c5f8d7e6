"""The findings and the order of the sections on DIVA."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from depbench.reports.blocks import Chapter, Section, difference, fixed, number, percent
from depbench.reports.diva import figures, summary, tables
from depbench.reports.diva.summary import Arm

Finding = tuple[str, str]


def diva_chapter(cells: pd.DataFrame) -> Chapter:
    chapter = Chapter()
    for arms in summary.arms_by_task(cells):
        blocks = [tables.scores(arms), tables.changes(arms), tables.dependence(arms)]
        pictures = [figures.effects(arms), figures.curves(arms), *figures.swaps(arms)]
        chapter.sections.append(
            Section(f"DIVA on {summary.TITLES[arms[0].task]}", _scale(arms[0]), [*blocks, *pictures])
        )
        if len(arms[0].plain):
            chapter.findings += [_verdict(arms), *_inert(arms), *_separation(arms)]
    return chapter


def _scale(arm: Arm) -> str:
    budget = arm.runs["budget"].iloc[0]
    if budget["style"] == "paper":
        scale = f"The published networks and likelihood, for up to {budget['epochs']} epochs."
    else:
        scale = f"Scaled down: light networks and a Bernoulli likelihood, for {budget['epochs']} epochs."
    return f"{scale} Under one seed, all arms share their data and first weights, and DIVA's their noise too."


def _verdict(arms: Sequence[Arm]) -> Finding:
    task = arms[0].task
    metric, acting = summary.headline_metric(task), [arm for arm in arms if arm.acts]
    named = {word: [arm.name for arm in acting if arm.verdict() == word] for word in (summary.HELPS, summary.HURTS)}
    if all(arm.verdict() == summary.TOO_FEW for arm in acting):
        verdict = "this run has too few seeds to say whether a penalty helps"
    elif named[summary.HELPS]:
        verdict = f"a penalty helps on the unseen domain ({'; '.join(named[summary.HELPS])})"
    else:
        verdict = "no penalty is shown to help on the unseen domain"
    if named[summary.HURTS]:
        verdict += f". These hurt: {'; '.join(named[summary.HURTS])}"
    evidence = f"At λ = 0, {summary.metric_name(task)} is {tables.with_error(arms[0].plain[metric])}"
    if task in summary.PAPER:
        evidence += f" (the paper: {fixed(summary.PAPER[task][0.0][0])}, rising by {fixed(summary.papers_gain(task))})"
    others = [f"{arm.name}: {difference(arm.change(metric))}" for arm in arms if arm.acts or arm.method == "classifier"]
    return (
        f"On {summary.TITLES[task]}, {verdict}.",
        f"{evidence}. The changes from it are {'; '.join(others) or 'none run'}.",
    )


def _inert(arms: Sequence[Arm]) -> Iterator[Finding]:
    published = [arm for arm in arms if 0 < arm.weight <= 1]
    if not published:
        return
    count, metric = sum(arm.is_inert for arm in published), summary.headline_metric(arms[0].task)
    largest = {arm.method: arm for arm in published}
    evidence = "Against the loss's, the gradient norms are " + "; ".join(
        f"{arm.name}: {number(arm.runs['gradient_ratio'].mean(), 2)}" for arm in largest.values()
    )
    printed = largest.get("chi2-eq11")
    if printed and all(printed.change(name).value == 0 for name in (metric, "auc", "dcor")):
        evidence += ". With Eq. 11 as printed, every score equals that of λ = 0 to the last digit"
    yield (
        f"On {summary.TITLES[arms[0].task]}, {count} of the {len(published)} arms at the paper's weights are inert.",
        f"{evidence}.",
    )


def _separation(arms: Sequence[Arm]) -> Iterator[Finding]:
    if acting := [arm for arm in arms if arm.acts and not math.isnan(arm.share("dcor"))]:
        best = min(acting, key=lambda arm: arm.share("dcor"))
        probes = " to ".join(fixed(runs["domain_accuracy"].mean()) for runs in (best.plain, best.runs))
        yield (
            f"On {summary.TITLES[best.task]}, {best.name} leaves the least dependence between z_d and z_y: "
            f"{percent(best.share('dcor'))} of that at λ = 0.",
            f"Between the mean codes it leaves {percent(best.share('dcor_mean_code'))}. A probe of the domain from z_y "
            f"goes from {probes}, where guessing gives {fixed(best.runs['domain_majority'].mean())}.",
        )
