"""Suites by name, and the plan that a request makes of one. ``--help`` reads this module, so it imports no torch."""

import re
from dataclasses import replace

from depbench.core.errors import InputError, unknown_name
from depbench.core.options import MAX_CELLS, MAX_SEEDS, check_between, check_choice, check_count, load, refuse_above
from depbench.harness.cells import Plan
from depbench.harness.stacks import Stackable
from depbench.suites.own import file_suite
from depbench.suites.selection import Request, aliases_of
from depbench.suites.suite import Suite

# One line a suite: its folder here.
_FOLDERS = (
    "quick",
    "gaussian",
    "tasks",
    "hard",
    "tests",
    "penalties",
    "erasure",
    "embeddings",
    "timing",
    "fairness",
    "dsf",
    "diva",
)
SUITES: dict[str, Suite] = {folder: load(f"depbench.suites.{folder}:SUITE") for folder in _FOLDERS}


def find_suite(name: str) -> Suite:
    """A built-in suite, or the one that a TOML file describes."""
    if name.lower().endswith(".toml"):
        return file_suite(name)
    if name not in SUITES:
        raise unknown_name("suite", name, SUITES)
    return SUITES[name]


def plan(request: Request) -> Plan:
    """The cells that a request asks for. Whatever can be refused without importing torch is refused first."""
    suite = find_suite(request.suite)
    _check_request(request, suite)
    request = replace(request, device=_device_name(request))
    work = _only_tasks(suite.plan(request), request)
    if request.seeds is not None:
        work = _with_seeds(work, request.seeds)
    if not work.cells:
        raise InputError(f"The suite {suite.name} has no cells for {', '.join(request.estimators)}.")
    if request.timeout is not None:
        work = replace(work, timeout=request.timeout)
    if request.on_cluster and request.device != "cpu":
        work = replace(work, cost=None)  # It would be measured on this machine, which may have no GPU.
    return replace(work, aliases=aliases_of(request, work))


def _check_request(request: Request, suite: Suite) -> None:
    check_choice("preset", request.preset, suite.presets)
    if request.seeds is not None:
        check_count("--seeds", request.seeds, most=MAX_SEEDS)
    if request.timeout is not None:
        check_between("--timeout", request.timeout)
    if request.labels and not request.images:
        raise InputError("--labels needs --images, the folder that its file names are relative to.")
    if request.images and not suite.takes_images:
        takers = " or ".join(other.name for other in SUITES.values() if other.takes_images)
        raise InputError(f"--images is for the suite {takers}, not {suite.name}.")
    if request.table and not suite.takes_table:
        takers = " or ".join(other.name for other in SUITES.values() if other.takes_table)
        raise InputError(f"--table is for the suite {takers}, not {suite.name}.")


def _device_name(request: Request) -> str:
    """The device as cells' keys spell it, so that ``cpu:0`` is ``cpu``."""
    if request.on_cluster and re.fullmatch(r"cuda(:\d+)?", request.device):
        return request.device  # The workers check it.
    return str(load("depbench.core.devices:check_device")(request.device))


def _only_tasks(work: Plan, request: Request) -> Plan:
    offered = sorted({cell.task for cell in work.cells})
    for name in request.tasks:
        if ":" in name and name not in offered:
            raise InputError(f"The suite {work.suite} cannot run your task {name}. Use `depbench run tasks`.")
        check_choice("task", name, offered)
    return replace(work, cells=[cell for cell in work.cells if request.wants(cell.task)])


def _with_seeds(work: Plan, seeds: int) -> Plan:
    """The plan with so many seeds, whether its preset has more or fewer.

    Two kinds of cell are only cut, since their planners count the seeds themselves: those that are stacked by seed,
    and a search whose winners get their further seeds in a second stage.
    """
    cells = [cell for cell in work.cells if cell.seed < seeds]
    if work.sequel is not None:
        return replace(work, cells=cells, sequel=work.sequel if seeds > 1 else None)
    first = [cell for cell in cells if cell.seed == 0 and not isinstance(cell, Stackable)]
    refuse_above(len(first) * seeds, MAX_CELLS, "cells", "Use fewer seeds, methods or tasks.")
    planned = {cell.key for cell in cells}
    further = [replace(cell, seed=seed) for seed in range(1, seeds) for cell in first]
    return replace(work, cells=[*cells, *(cell for cell in further if cell.key not in planned)])
