"""A user's own suite, from a TOML file. docs/how-to/run-suites.md describes the format."""

from dataclasses import dataclass
from pathlib import Path

from depbench.core.options import load
from depbench.harness.cells import Plan
from depbench.suites import tasks
from depbench.suites.own.document import Document, read_document
from depbench.suites.selection import Request
from depbench.suites.suite import Suite


@dataclass(frozen=True, kw_only=True)
class _FileSuite(Suite):
    document: Document

    def plan(self, request: Request) -> Plan:
        return load(self.planner)(request, self.document)


def file_suite(path: str) -> Suite:
    """The suite that a TOML file describes. Its form and its limits are checked now, before torch is imported."""
    return _FileSuite(
        name=Path(path).name,
        summary="Your own grid and tasks.",
        kinds=tasks.SUITE.kinds,
        planner="depbench.suites.own.plan:own_plan",
        document=read_document(Path(path)),
    )
