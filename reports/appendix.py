"""What did not run, and where the rest did."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from depbench.harness.store import Record, Run
from depbench.reports.blocks import Section, Table
from depbench.reports.frames import label


def unfinished(run: Run) -> Section:
    tasks = defaultdict(list)
    for r in run.records:
        if r["status"] != "ok":
            method = label(r["method"], r["params"].get("options", {}))
            tasks[r["status"], method, " ".join(r["notes"])].append(r["task"])
    rows = [
        [status, method, ", ".join(sorted(set(names))), reason, f"{len(names)}"]
        for (status, method, reason), names in sorted(tasks.items())
    ]
    table = Table("By reason", ["Status", "Method", "Task", "Reason", "Cells"], rows, keys=4)
    return Section("Skipped and failed cells", "" if rows else "None.", [table] if rows else [])


def origins(run: Run) -> Section:
    counts = Counter(
        (
            ", ".join(f"{name} {value}" for name, value in record["hardware"].items()),
            f"{record['device']}, {record['threads']} thread",
            record["commit"] or "not a checkout",
            ", ".join(f"{name} {version}" for name, version in record["versions"].items()),
        )
        for record in run.records
    )
    rows = [[*key, f"{count}"] for key, count in counts.most_common()]
    table = Table("Where the cells ran", ["Hardware", "Device", "Commit", "Versions", "Cells"], rows, keys=4)
    return Section("Hardware and versions", "", [table] if rows else [])


def borrowed(records: Sequence[Record]) -> list[str]:
    if not (methods := sorted({record["method"] for record in records})):
        return []
    return [
        f"{', '.join(methods)} did not run here. Their figures are the published records of the same tasks and seeds, "
        "which are not in results.csv, and whose times come from other hardware."
    ]


def cautions(run: Run) -> list[str]:
    """What a reader must know before the findings."""
    notes = []
    if failed := sum(record["status"] == "failed" for record in run.records):
        notes.append(f"{failed} cells failed and are left out of every figure. They are listed at the end.")
    if run.missing or run.stale:
        notes.append(
            f"This run is unfinished: {run.missing} cells have not run, and {run.stale} have only stale records, made "
            "by other code and left out. The same command resumes it."
        )
    if run.mixed:
        notes.append(f"{run.mixed} cells were timed with different code on different machines: see the last table.")
    if run.preset == "smoke":
        notes.append("The smoke preset only shows that everything runs. Its numbers mean little.")
    elif run.suite == "quick":
        notes.append(
            "This is a scaled-down run with few seeds. The suites gaussian, fairness, dsf and diva do it in full."
        )
    elif run.suite == "fairness" and run.preset != "paper":
        notes.append("This is a scaled-down run of the paper's protocol: fewer repeats and batch sizes.")
    elif run.suite == "dsf" and run.preset != "paper":
        notes.append(
            "This is a scaled-down run of the paper's protocol: light networks, short training, and four settings a "
            "method on one seed, then two more seeds for the chosen one."
        )
    elif run.suite == "diva" and run.preset != "paper":
        notes.append(
            "This is a scaled-down run of the paper's protocol: light networks, a simpler likelihood, short training "
            "and five seeds. Its levels cannot be set against the paper's; its paired differences are the finding."
        )
    elif run.suite == "diva":
        seeds = len({record["seed"] for record in run.records})
        notes += [f"This run has {seeds} of the paper's 10 seeds."] if seeds < 10 else []
    return notes
