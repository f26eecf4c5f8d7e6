"""The order of the sections on the hard tasks: the families set aside first, and apart."""

from collections.abc import Iterator

from depbench.harness.store import Run
from depbench.reports.blocks import Chapter, Section, Table, counted
from depbench.reports.hard.findings import part_findings
from depbench.reports.hard.runs import PEERS, Part, beside_peers, hard_runs, parts
from depbench.reports.hard.tables import accuracy_table, kind_table
from depbench.reports.tasks.figures import leaderboard
from depbench.reports.tasks.picks import accuracy_picks
from depbench.reports.tasks.scores import main_size
from depbench.reports.tasks.trust import trust_table

_PEERS_TEXT = (
    "Every estimator of mi, on the very rows that the other libraries had. Options beside a library's name scale it "
    "down from its defaults, at which it may do better."
)


def hard_chapter(run: Run) -> Chapter:
    runs = hard_runs(run.records)
    chapter = Chapter()
    for part in parts(runs):
        main = part._replace(runs=main_size(part.runs))
        chapter.findings += part_findings(main)
        chapter.sections.append(_section(part))
        chapter.sections += _peers_section(main)
    headline = parts(runs)[0]
    chapter.picks += accuracy_picks(main_size(headline.runs), f"{headline.name} task")
    return chapter


def _section(part: Part) -> Section:
    tables: list[Table] = []
    for size, runs in part.runs.groupby("size"):
        scope = f"{counted(runs['problem'].nunique(), f'{part.name} task')} at {counted(size, 'row')}"
        tables.append(accuracy_table(runs, f"Accuracy on {scope}"))
        tables += trust_table(runs, f"Intervals and verdicts on {scope}").unless_empty()
        tables += kind_table(runs, f"By kind, on {scope}").unless_empty()
    main = main_size(part.runs)
    own = main[~main["method"].isin(PEERS)]
    pictures = leaderboard(own.assign(family=own["difficulty"]), f"hard-{part.name}", f"The {part.name} tasks")
    return Section(part.title, part.text, [*pictures, *tables])


def _peers_section(part: Part) -> Iterator[Section]:
    runs = beside_peers(part.runs)
    if len(runs):
        tasks = counted(runs["problem"].nunique(), f"{part.name} task")
        table = accuracy_table(runs, f"Beside other libraries, on {tasks} at {counted(runs['size'].iloc[0], 'row')}")
        pictures = leaderboard(runs, f"hard-{part.name}-peers", "The tasks that other libraries ran")
        yield Section(f"Other libraries, on {part.name} families", _PEERS_TEXT, [table, *pictures])
