"""What no chapter shows: records without one, cells that did not finish, and where the rest ran."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from depbench.harness.store import Record, Run
from depbench.reports.blocks import Section, Table, number
from depbench.reports.frames import label_of


def unread(records: Sequence[Record]) -> list[Section]:
    """Finished records of a kind that no chapter reads, such as those of a later version."""
    if not records:
        return []
    values = defaultdict(list)
    for record in records:
        metrics = record["metrics"] or {"–": "nan"}
        for metric, value in metrics.items():
            values[record["kind"], record["task"], label_of(record), metric].append(float(value))
    rows = [[*key, number(sum(found) / len(found)), f"{len(found)}"] for key, found in sorted(values.items())]
    table = Table("By metric", ["Kind", "Task", "Method", "Metric", "Mean", "Cells"], rows, keys=4)
    return [Section("Records without a chapter", "Each mean is over all seeds and params.", [table])]


def unfinished(run: Run) -> list[Section]:
    tasks = defaultdict(list)
    for record in run.records:
        if record["status"] != "ok":
            tasks[record["status"], label_of(record), " ".join(record["notes"])].append(record["task"])
    rows = []
    for (status, method, reason), names in sorted(tasks.items()):
        rows.append([status, method, ", ".join(sorted(set(names))), reason, f"{len(names)}"])
    table = Table("By reason", ["Status", "Method", "Task", "Reason", "Cells"], rows, keys=4)
    return [Section("Skipped and failed cells", "", [table])] if rows else []


def origins(run: Run) -> Section:
    counts = Counter(_origin(record) for record in run.records)
    rows = [[*origin, f"{count}"] for origin, count in counts.most_common()]
    table = Table("Where the cells ran", ["Hardware", "Device", "Commit", "Versions", "Cells"], rows, keys=4)
    return Section("Hardware and versions", "", table.unless_empty())


def _origin(record: Record) -> tuple[str, str, str, str]:
    device = f"{record['device']}, {record['threads']} thread"
    return _pairs(record["hardware"]), device, record["commit"] or "not a checkout", _pairs(record["versions"])


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())
