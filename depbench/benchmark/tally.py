"""How a run went, in words."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from depbench.harness.manifest import Record, Run

# Enough places to show whether the damage is in one file.
_PLACES_NAMED = 5


def counts(run: Run) -> str:
    statuses = Counter(record["status"] for record in run.records)
    text = f"{statuses['ok']} cells ok, {statuses['skipped']} skipped, {statuses['failed']} failed"
    pending = run.missing + run.stale
    if pending:
        text += f", {pending} not run yet"
    return f"{text}."


def shortfall(run: Run) -> str | None:
    """Why the run cannot count as done: a cell failed, or none gave a result. None if it can."""
    failed = [record for record in run.records if record["status"] == "failed"]
    if failed:
        return f"{len(failed)} of {len(run.records)} cells failed. Most often: {_commonest_reason(failed)}"
    if run.records and all(record["status"] == "skipped" for record in run.records):
        return f"Every cell was skipped, so nothing was measured. Most often: {_commonest_reason(run.records)}"
    return None


def damage(folder: Path, places: Sequence[str]) -> str:
    return (
        f"damaged records in {folder}: {len(places)} ({', '.join(places[:_PLACES_NAMED])}). "
        "The rest are whole. `depbench run` moves damaged ones to damaged.txt, and runs their cells again."
    )


def _commonest_reason(records: Sequence[Record]) -> str:
    reasons = Counter(" ".join(record["notes"]) for record in records)
    return reasons.most_common(1)[0][0]
