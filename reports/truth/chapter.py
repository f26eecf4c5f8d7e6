"""The order of the sections on known truth."""

import pandas as pd

from depbench.reports.blocks import Chapter, Section
from depbench.reports.truth import figures, tables
from depbench.reports.truth.findings import findings
from depbench.reports.truth.summary import CLEAR_RHO, truth_runs


def truth_chapter(cells: pd.DataFrame) -> Chapter:
    if (everything := truth_runs(cells)).empty:
        return Chapter()
    runs, cuts = everything[everything["depth"].isna()], everything[everything["depth"].notna()]
    if runs.empty:
        return Chapter([], [Section("Echo's truncation bias", "", figures.truncation(cuts))])
    others = runs[runs["task"] != "gaussian"]
    sections = [
        Section(
            "Rankings",
            "Estimators that are given the true densities have an easier job than those that see only samples, "
            "so they rank apart. Each is scored against the truth of its own measure, and measures never compete. "
            f"The sizes are those of the next section, and Gaussian ρ runs from {CLEAR_RHO} to 0.9. Ratios are paired "
            "by seed; “level” means that their interval includes 1.",
            tables.rankings(runs),
        ),
        Section(
            "Bias, spread and RMSE",
            "On D independent Gaussian pairs with correlation ρ. Spread is the standard deviation over seeds. "
            "The true hsic is for Gaussian kernels of bandwidth 1.",
            [*tables.accuracy_tables(runs), tables.run_table("Every task, estimator and size", runs, folded=True)],
        ),
        Section(
            "Beyond Gaussians",
            "cross is dependent but uncorrelated, additive has sharp edges, and groups has a discrete side.",
            [tables.run_table("Other tasks", others)] if len(others) else [],
        ),
        Section("Convergence", "", [*figures.convergence(runs, "samples"), *figures.convergence(runs, "known")]),
        Section("Draws, dimension and proposal", "", figures.figure_one(runs)),
        Section("Echo's truncation bias", "", figures.truncation(cuts)),
        Section("Interval coverage", "", figures.coverage(runs)),
        Section("Error against time", "", figures.error_against_time(runs)),
    ]
    return Chapter(findings(runs, cuts), sections)
