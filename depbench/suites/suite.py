"""What a suite is. ``depbench --help`` reads every suite's, so neither this module nor theirs may import torch."""

from dataclasses import dataclass

from depbench.core.options import load
from depbench.harness.cells import Plan
from depbench.suites.selection import PRESETS, Request


@dataclass(frozen=True)
class Suite:
    """A named set of experiments. Each folder of ``depbench/suites`` has one, as ``SUITE`` in its ``__init__.py``.

    Attributes:
        name: What ``depbench run`` calls it.
        summary: Its line in ``depbench list``.
        kinds: The kinds of record that its cells make. A record's kind says which chapter of the report reads it.
        planner: The ``"module:function"`` that turns a ``Request`` into the ``Plan`` of its cells. It is imported
            only when the suite is run.
        presets: The sizes that it comes in.
        takes_images: Whether it can run on a user's own images.
        takes_table: Whether it can run on a user's own table.
    """

    name: str
    summary: str
    kinds: tuple[str, ...]
    planner: str
    presets: tuple[str, ...] = PRESETS
    takes_images: bool = False
    takes_table: bool = False

    def plan(self, request: Request) -> Plan:
        """The cells of the request's preset and methods."""
        return load(self.planner)(request)
