"""The order of the sections on the named tasks."""

from depbench.harness.store import Run
from depbench.reports.blocks import Chapter
from depbench.reports.sweeps.plots import sweep_sections
from depbench.reports.tasks.breakdowns import breakdown_sections
from depbench.reports.tasks.leaderboard import leaderboard_findings, leaderboard_section
from depbench.reports.tasks.picks import accuracy_picks
from depbench.reports.tasks.rejections import rejection_findings, rejection_runs, rejection_section
from depbench.reports.tasks.scores import accuracy_runs, main_size


def tasks_chapter(run: Run) -> Chapter:
    estimates = accuracy_runs(run.records)
    tests = rejection_runs(run.records)
    chapter = Chapter()
    if len(estimates):
        chapter.findings += leaderboard_findings(estimates)
        chapter.picks += accuracy_picks(main_size(estimates), "task")
        chapter.sections += sweep_sections(run)
        chapter.sections.append(leaderboard_section(estimates))
    if len(tests):
        chapter.findings += rejection_findings(tests)
        chapter.sections.append(rejection_section(tests))
    if len(estimates):
        chapter.sections += breakdown_sections(estimates, tests)
    return chapter
