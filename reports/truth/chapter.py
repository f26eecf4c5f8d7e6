"""The order of the sections on known truth."""

from depbench.harness.store import Run
from depbench.reports.blocks import Chapter, Section
from depbench.reports.truth import error_tables, figures
from depbench.reports.truth.errors import CLEAR_RHO, TOP_RHO, truncation_runs, truth_runs
from depbench.reports.truth.findings import findings
from depbench.reports.truth.picks import picks

_RANKINGS = (
    "Estimators that are given the true densities have an easier job than those that see only samples, "
    "so they rank apart. Each is scored against the truth of its own measure, and measures never compete. "
    f"The sizes are those of the next section, and Gaussian ρ runs from {CLEAR_RHO} to {TOP_RHO}. Ratios are paired "
    "by seed; “level” means that their interval includes 1 and rules out a gap of a half, "
    "and “unsettled” that it is too wide to say."
)
_GAUSSIANS = (
    "On D independent Gaussian pairs with correlation ρ. Spread is the standard deviation over seeds. "
    "The true hsic is for Gaussian kernels of bandwidth 1."
)
_OTHERS = "cross is dependent but uncorrelated, additive has sharp edges, and groups has a discrete side."


def truth_chapter(run: Run) -> Chapter:
    runs = truth_runs(run.records)
    cuts = truncation_runs(run.records)
    truncation = Section("Echo's truncation bias", "", figures.truncation(cuts))
    if runs.empty:
        return Chapter(sections=[truncation])
    everything = error_tables.run_table("Every task, estimator and size", runs, folded=True)
    others = error_tables.run_table("Other tasks", runs[~runs["is_gaussian"]])
    sections = [
        Section("Rankings", _RANKINGS, error_tables.rankings(runs)),
        Section("Bias, spread and RMSE", _GAUSSIANS, [*error_tables.accuracy_tables(runs), everything]),
        Section("Beyond Gaussians", _OTHERS, others.unless_empty()),
        Section("Convergence", "", [*figures.convergence(runs, "samples"), *figures.convergence(runs, "known")]),
        Section("Draws, dimension and proposal", "", figures.proposals(runs)),
        truncation,
        Section("Interval coverage", "", figures.coverage(runs)),
        Section("Error against time", "", figures.error_against_time(runs)),
    ]
    return Chapter(findings(runs, cuts), sections, picks=picks(runs))
