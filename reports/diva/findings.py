"""The findings on one task's DIVA arms, in words."""

from collections.abc import Iterator, Sequence

from depbench.reports.blocks import Finding, Pick, counted, difference, fixed, number, percent
from depbench.reports.diva.arm_tables import with_error
from depbench.reports.diva.arms import HELPS, HURTS, TOO_FEW, Arm, repeated
from depbench.reports.diva.paper import CLASSIFIER, LARGEST_WEIGHT, PRINTED


def findings(arms: Sequence[Arm]) -> list[Finding]:
    """All are comparisons with λ = 0, so there are none without it."""
    if arms[0].plain.empty:
        return []
    return [_effect(repeated(arms)), *_leakage(repeated(arms)), *_inert(arms)]


def _on(arm: Arm) -> str:
    return f"On {arm.task.title}, over {counted(len(arm.plain), 'seed')}"


def _effect(arms: Sequence[Arm]) -> Finding:
    task = arms[0].task
    evidence = f"At λ = 0, {task.metric_name} is {with_error(arms[0].plain[task.metric])}"
    if task.published:
        their_mean, _ = task.published[0.0]
        evidence += f" (the paper: {fixed(their_mean)}, rising by {fixed(task.papers_gain)})"
    changes = [f"{arm.name}: {difference(arm.gain)}" for arm in arms if arm.acts or arm.method == CLASSIFIER]
    return (
        f"{_on(arms[0])}, {_verdict([arm for arm in arms if arm.acts])}.",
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
        verdict += f", and these hurt: {hurting}"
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


def _leakage(arms: Sequence[Arm]) -> Iterator[Finding]:
    acting = [arm for arm in arms if arm.acts]
    if not acting:
        return
    best = min(acting, key=lambda arm: arm.change("domain_accuracy").value)
    before = fixed(best.plain["domain_accuracy"].mean())
    after = fixed(best.runs["domain_accuracy"].mean())
    shares = "; ".join(f"{arm.name}: {percent(arm.share('dcor'))}" for arm in acting)
    yield (
        f"{_on(best)}, a probe reads the domain from z_y at {before} without a penalty and {after} with the one that "
        f"hides it best ({best.name}), where guessing gives {fixed(best.runs['domain_majority'].mean())}.",
        f"What is left of dCor² between z_d and z_y follows a penalty's weight, so it ranks no penalty: {shares}.",
    )


def picks(arms: Sequence[Arm]) -> list[Pick]:
    """A penalty is recommended only if it is shown to help."""
    acting = [arm for arm in repeated(arms) if arm.acts]
    if not acting or arms[0].plain.empty:
        return []
    best = max(acting, key=lambda arm: arm.gain.value)
    task = best.task
    seeds = counted(len(best.runs), "seed")
    best_of_each = {arm.method: arm.gain for arm in sorted(acting, key=lambda arm: arm.gain.value)}
    scores = dict(sorted(best_of_each.items(), key=lambda pair: -pair[1].value))
    sure = f"The best change in {task.metric_name} is {difference(best.gain)}, by {best.method}, on {seeds}."
    method = best.method if best.verdict() == HELPS else ""
    breaks = f"A probe still reads the domain at {fixed(best.runs['domain_accuracy'].mean())}."
    axis = f"Change in {task.metric_name} from no penalty, {seeds}"
    return [Pick("loss", f"an unseen domain of {task.title.partition(' (')[0]}", method, sure, breaks, scores, axis)]
