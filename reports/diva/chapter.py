"""The order of the sections on DIVA."""

from collections.abc import Sequence

from depbench.harness.store import Run
from depbench.reports.blocks import Chapter, Section, setting
from depbench.reports.diva import arm_tables, figures
from depbench.reports.diva.arms import Arm, arms_by_task
from depbench.reports.diva.findings import findings, picks
from depbench.reports.diva.paper import SEEDS

_SCALED_DOWN = (
    "This is a scaled-down run of the paper's protocol: light networks, a simpler likelihood and short "
    "training. Its levels cannot be set against the paper's; its paired differences are the finding."
)


def diva_chapter(run: Run) -> Chapter:
    chapter = Chapter(scale=_scale(run))
    for arms in arms_by_task(run.records):
        chapter.sections.append(_section(arms))
        chapter.findings += findings(arms)
        chapter.picks += picks(arms)
    return chapter


def _scale(run: Run) -> str:
    if run.preset != "paper":
        return _SCALED_DOWN
    seeds = len({record["seed"] for record in run.records})
    return f"This run has {seeds} of the paper's {SEEDS} seeds." if seeds < SEEDS else ""


def _section(arms: Sequence[Arm]) -> Section:
    tables = [arm_tables.scores(arms), arm_tables.changes(arms), *arm_tables.leakage(arms), arm_tables.dependence(arms)]
    pictures = [figures.effects(arms), figures.curves(arms), *figures.swaps(arms)]
    return Section(f"DIVA on {arms[0].task.title}", _protocol(arms[0]), [*tables, *pictures])


def _protocol(arm: Arm) -> str:
    budget = arm.runs["budget"].iloc[0]
    if budget["style"] == "paper":
        scale = f"The published networks and likelihood, for up to {budget['epochs']} epochs."
    else:
        scale = f"Scaled down: light networks and a Bernoulli likelihood, for {budget['epochs']} epochs."
    if budget.get("beta_y", 1) != 1:
        scale += f" k_y has a weight of {setting(budget['beta_y'])}, where the paper has 1."
    if budget.get("shared_epochs"):
        scale += f" A penalty joins after {budget['shared_epochs']} epochs."
    return f"{scale} Under one seed, all arms share their data and first weights, and DIVA's their noise too."
