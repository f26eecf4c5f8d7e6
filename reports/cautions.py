"""What a reader must know before the findings."""

from collections.abc import Iterator, Sequence

from depbench.harness.store import Record, Run
from depbench.reports.blocks import Chapter, listed

# Each covers a whole run, and so takes the place of what its chapters say of their own scale.
_PRESET_SCALES = {"smoke": "The smoke preset only shows that everything runs. Its numbers mean little."}
_SUITE_SCALES = {
    "quick": "A first look, on few tasks and seeds. The suites tasks, hard, tests, erasure and fairness go further."
}


def cautions_of(
    run: Run, chapters: Sequence[Chapter], borrowed: Sequence[Record], unread: Sequence[Record]
) -> list[str]:
    """``borrowed`` records come from the published results, and ``unread`` ones have no chapter."""
    cautions = [*_gaps(run), *_scale(run, chapters)]
    for chapter in chapters:
        cautions += chapter.cautions
    if borrowed:
        methods = ", ".join(sorted({record["method"] for record in borrowed}))
        cautions.append(
            f"{methods} did not run here. Their figures are the published records of the same tasks and seeds, "
            "which are not in results.csv, and whose times come from other hardware."
        )
    if unread:
        kinds = listed(sorted({f"“{record['kind']}”" for record in unread}))
        cautions.append(
            f"{len(unread)} cells are of a kind that no chapter reads: {kinds}. They are listed at the end, and are "
            "in results.csv."
        )
    return cautions


def _gaps(run: Run) -> Iterator[str]:
    failed = sum(record["status"] == "failed" for record in run.records)
    if failed:
        yield f"{failed} cells failed and are left out of every figure. They are listed at the end."
    lacks = []
    if run.missing:
        lacks.append(f"{run.missing:,} cells have not run")
    if run.stale:
        lacks.append(f"{run.stale:,} cells have only stale records, made by other code and left out")
    if lacks:
        yield f"This run is unfinished: {', and '.join(lacks)}. The same command resumes it."
    if run.mixed:
        yield f"{run.mixed} cells were timed with different code on different machines: see the last table."


def _scale(run: Run, chapters: Sequence[Chapter]) -> list[str]:
    overall = _PRESET_SCALES.get(run.preset) or _SUITE_SCALES.get(run.suite)
    if overall:
        return [overall]
    return [chapter.scale for chapter in chapters if chapter.scale]
