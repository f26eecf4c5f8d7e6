"""Tables of one task's DIVA arms."""

from collections.abc import Sequence

import pandas as pd

from depbench.core.leakage import ALLOWED_LEAK
from depbench.reports.blocks import Table, difference, fixed, number, percent
from depbench.reports.diva.arms import Arm
from depbench.reports.diva.paper import PRINTED


def with_error(values: pd.Series) -> str:
    """The mean and its standard error."""
    if values.count() < 2:
        return fixed(values.mean())
    return f"{fixed(values.mean())} ± {fixed(values.sem())}"


def scores(arms: Sequence[Arm]) -> Table:
    task = arms[0].task
    titles = {**task.scores, f"unlabelled_{task.metric}": f"Unlabelled domain, {task.metric_name}"}
    main, *others = titles
    rows = []
    for arm in arms:
        row = [arm.name, f"{len(arm.runs)}", with_error(arm.runs[main]), _published(arm)]
        rows.append(row + [with_error(arm.runs[metric]) for metric in others])
    columns = ["Arm", "Seeds", titles[main], "The paper's", *(titles[metric] for metric in others)]
    on_the_task = task.note.format(majority=fixed(arms[0].runs["majority"].mean()))
    note = f"Mean ± standard error over seeds. Compare an arm that has one seed in the next table. {on_the_task}"
    return Table("On the unseen domain", columns, rows, note)


def _published(arm: Arm) -> str:
    is_papers_arm = arm.is_plain or arm.method == PRINTED
    if not is_papers_arm or arm.weight not in arm.task.published:
        return ""
    mean, error = arm.task.published[arm.weight]
    return f"{fixed(mean)} ± {fixed(error)}"


def changes(arms: Sequence[Arm]) -> Table:
    task = arms[0].task
    others = [arm for arm in arms if not arm.is_plain]
    columns = ["Arm", "Verdict", f"Change in {task.metric_name}"]
    rows = [[arm.name, arm.verdict(), difference(arm.gain)] for arm in others]
    if task.published:
        columns.append(f"The paper's gain of {fixed(task.papers_gain, 3, '+')}")
        for row, arm in zip(rows, others, strict=True):
            row.append(_against_paper(arm))
    note = (
        "Paired by seed, with 95% intervals that are not widened for the number of arms. An inert arm's gradient is "
        "under a thousandth of the loss's in the median epoch. Whatever it changes is a small push that training has "
        "amplified, as it would amplify rounding."
    )
    return Table("Against λ = 0", columns, rows, note, keys=2)


def _against_paper(arm: Arm) -> str:
    if not arm.acts or not arm.gain.has_interval:
        return ""
    if arm.plain[arm.task.metric].mean() + arm.task.papers_gain > 1:
        return "no room for it"
    return "ruled out" if arm.gain.high < arm.task.papers_gain else "not ruled out"


def dependence(arms: Sequence[Arm]) -> Table:
    rows = [_dependence_row(arm) for arm in arms]
    columns = ["Arm", "Gradient ratio", "At most", "dCor², sampled codes", "dCor², mean codes", "Domain from z_y"]
    columns.append("ms a step")
    note = (
        "The ratio is ‖λ∇penalty‖ / ‖∇loss‖ over the encoders of z_d and z_y, in the median epoch and at its largest. "
        "dCor² between z_d and z_y is measured on held-out images of the training domains; no arm here trains on it "
        "unless it is named dcor. In brackets is its share of that at λ = 0. The domain is read from the mean "
        f"of z_y by a two-layer probe; guessing gives {fixed(arms[0].runs['domain_majority'].mean())}. Step times are "
        "from cells that shared their machine."
    )
    return Table("What the penalty did to the codes", columns, rows, note)


def _dependence_row(arm: Arm) -> list[str]:
    return [
        arm.name,
        number(arm.runs["gradient_ratio"].mean(), 2),
        number(arm.runs["largest_gradient_ratio"].mean(), 2),
        _audited(arm, "dcor"),
        _audited(arm, "dcor_mean_code"),
        with_error(arm.runs["domain_accuracy"]),
        number(1000 * arm.runs["seconds_per_step"].mean(), 2),
    ]


def _audited(arm: Arm, metric: str) -> str:
    value = with_error(arm.runs[metric])
    return f"{value} ({percent(arm.share(metric))})" if arm.weight else value


def leakage(arms: Sequence[Arm]) -> list[Table]:
    audited = [arm for arm in arms if arm.runs["leak"].notna().any()]
    rows = []
    for arm in audited:
        row = [arm.name, f"{arm.runs['leak'].count()}"]
        row += [with_error(arm.runs[metric]) for metric in ("validation_merit", "leak", "leak_accuracy")]
        rows.append([*row, "" if arm.is_plain else difference(arm.change("leak"))])
    columns = ["Arm", "Seeds", "Validation merit", "Leak", "Accuracy of the domain", "Change in the leak"]
    note = (
        "What depbench.audit reads of the domain from the mean of z_y, given the class, on held-out images of the "
        f"training domains. The leak is in nats, and guessing gives {fixed(arms[0].runs['leak_chance'].mean())}. A "
        "penalty's weight is the one with the best validation merit on the first seed: accuracy, less what a probe "
        f"reads of the domain beyond the majority rate and an allowance of {ALLOWED_LEAK}. A weight that costs much "
        "validation accuracy is passed over."
    )
    return Table("What z_y keeps of the domain", columns, rows, note).unless_empty()
