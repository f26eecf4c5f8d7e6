"""The order of the sections on penalties."""

import pandas as pd

from depbench.harness.cells import NO_PENALTY
from depbench.harness.store import Run
from depbench.reports.blocks import Chapter, Section
from depbench.reports.penalties import figures
from depbench.reports.penalties.digest import shipped_digest
from depbench.reports.penalties.gaming import LOSS_SLACK, gaming_findings, gaming_runs, gaming_table
from depbench.reports.penalties.gradients import full_table, gradient_finding, gradient_runs, main_table
from depbench.reports.penalties.picks import picks
from depbench.reports.penalties.predictors import predictors_section

_GRADIENTS = (
    "A noisy linear code of Gaussian data has the canonical correlation ρ with s. A penalty's gradient in the "
    "weights is compared with the exact gradient of its own measure. Gain is the mean gradient's length along "
    "the true one: a gain other than 1 is a bias that λ can make up for."
)
_GAMING = (
    "The encoder is trained on a regression loss plus λ times the penalty, and its true dependence on s is "
    f"known at every step. The allowed task loss is {LOSS_SLACK} above the least that an independent "
    "code can have. The gap is the truth less the reading, as a share of the dependence without a penalty: "
    "above 0, the penalty is fooled. Figures are from the last quarter of training."
)


def penalties_chapter(run: Run) -> Chapter:
    gradients = gradient_runs(run.records)
    games = gaming_runs(run.records)
    penalised = games[games["method"] != NO_PENALTY]
    chapter = Chapter()
    if len(gradients):
        chapter.sections.append(_gradient_section(gradients))
        chapter.findings.append(gradient_finding(gradients))
    if len(penalised):
        pictures = [*figures.readings(penalised), figures.frontiers(games)]
        chapter.sections.append(Section("Gaming", _GAMING, [gaming_table(penalised), *pictures]))
        chapter.findings += gaming_findings(penalised)
        chapter.picks = picks(penalised)
    if len(gradients) and len(games):
        chapter.sections.append(predictors_section(gradients, penalised, shipped_digest()))
    return chapter


def _gradient_section(runs: pd.DataFrame) -> Section:
    return Section("Gradient quality", _GRADIENTS, [main_table(runs), figures.gradient_quality(runs), full_table(runs)])
