"""The findings on one task's DIVA arms, in words."""

import math
from collections.abc import Iterator, Sequence

from depbench.reports.blocks import Finding, difference, fixed, number, percent
from depbench.reports.diva.arm_tables import with_error
from depbench.reports.diva.arms import HELPS, HURTS, TOO_FEW, Arm
from depbench.reports.diva.paper import CLASSIFIER, LARGEST_WEIGHT, PRINTED


def findings(arms: Sequence[Arm]) -> list[Finding]:
    """All are comparisons with λ = 0, so there are none without it."""
    if arms[0].plain.empty:
        return []
    return [_effect(arms), *_inert(arms), *_separation(arms)]


def _effect(arms: Sequence[Arm]) -> Finding:
    task = arms[0].task
    evidence = f"At λ = 0, {task.metric_name} is {with_error(arms[0].plain[task.metric])}"
    if task.published:
        their_mean, _ = task.published[0.0]
        evidence += f" (the paper: {fixed(their_mean)}, rising by {fixed(task.papers_gain)})"
    changes = [f"{arm.name}: {difference(arm.gain)}" for arm in arms if arm.acts or arm.method == CLASSIFIER]
    return (
        f"On {task.title}, {_verdict([arm for arm in arms if arm.acts])}.",
        f"{evidence}. The changes from it are {'; '.join(changes) or 'none run'}.",
    )


def _verdict(acting: Sequence[Arm]) -> str:
    if all(arm.verdict() == TOO_FEW for arm in acting):
        return "this run has too few seeds to say whether a penalty helps"
    helping = "; ".join(arm.name for arm in acting if arm.verdict() == HELPS)
    hurting = "; ".join(arm.name for arm in acting if arm.verdict() == HURTS)
    verdict = "no penalty is shown to help on the unseen domain"
    if helping:
        verdict = f"a penalty helps on the unseen domain ({helping})"
    if hurting:
        verdict += f". These hurt: {hurting}"
    return verdict


def _inert(arms: Sequence[Arm]) -> Iterator[Finding]:
    at_papers_weights = [arm for arm in arms if 0 < arm.weight <= LARGEST_WEIGHT]
    if not at_papers_weights:
        return
    task = arms[0].task
    largest = {arm.method: arm for arm in at_papers_weights}  # A method's arms come in the order of their weights.
    ratios = "; ".join(f"{arm.name}: {number(arm.runs['gradient_ratio'].mean(), 2)}" for arm in largest.values())
    evidence = f"Against the loss's, the gradient norms are {ratios}."
    printed = largest.get(PRINTED)
    if printed and all(printed.change(name).value == 0 for name in (task.metric, "auc", "dcor")):
        evidence += " With Eq. 11 as printed, every score equals that of λ = 0 to the last digit."
    inert = sum(arm.is_inert for arm in at_papers_weights)
    yield f"On {task.title}, {inert} of the {len(at_papers_weights)} arms at the paper's weights are inert.", evidence


def _separation(arms: Sequence[Arm]) -> Iterator[Finding]:
    acting = [arm for arm in arms if arm.acts and not math.isnan(arm.share("dcor"))]
    if not acting:
        return
    best = min(acting, key=lambda arm: arm.share("dcor"))
    before = fixed(best.plain["domain_accuracy"].mean())
    after = fixed(best.runs["domain_accuracy"].mean())
    yield (
        f"On {best.task.title}, {best.name} leaves the least dependence between z_d and z_y: "
        f"{percent(best.share('dcor'))} of that at λ = 0.",
        f"Between the mean codes it leaves {percent(best.share('dcor_mean_code'))}. A probe of the domain from z_y "
        f"goes from {before} to {after}, where guessing gives {fixed(best.runs['domain_majority'].mean())}.",
    )
