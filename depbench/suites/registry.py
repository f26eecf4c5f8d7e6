"""Suites by name."""

from dataclasses import replace

from depbench.core.errors import InputError, unknown_name
from depbench.core.options import check_choice, load
from depbench.harness.cells import Plan, Sequel
from depbench.suites.selection import Request
from depbench.suites.suite import Suite

# One line a suite: its folder here.
_FOLDERS = (
    "quick",
    "gaussian",
    "tasks",
    "penalties",
    "timing",
    "fairness",
    "dsf",
    "diva",
)
SUITES: dict[str, Suite] = {folder: load(f"depbench.suites.{folder}:SUITE") for folder in _FOLDERS}


def find_suite(name: str) -> Suite:
    """A built-in suite, or the one that a TOML file describes."""
    if name.lower().endswith(".toml"):
        return Suite(name, "Your own grid.", SUITES["tasks"].kinds, "depbench.suites.own_suite:own_plan")
    if name not in SUITES:
        raise unknown_name("suite", name, SUITES)
    return SUITES[name]


def plan(request: Request) -> Plan:
    suite = find_suite(request.suite)
    check_choice("preset", request.preset, suite.presets)
    load("depbench.core.devices:check_device")(request.device)  # By name: --help reads this module, without torch.
    if request.labels and not request.images:
        raise InputError("--labels needs --images, the folder that its file names are relative to.")
    if request.images and not suite.takes_images:
        takers = " or ".join(other.name for other in SUITES.values() if other.takes_images)
        raise InputError(f"--images is for the suite {takers}, not {suite.name}.")
    result = suite.plan(request)
    for name in request.tasks:
        check_choice("task", name, sorted({cell.task for cell in result.cells}))
    result = replace(result, cells=[cell for cell in result.cells if request.wants(cell.task)])
    if request.seeds is not None:
        result = _first_seeds(result, request.seeds)
    if not result.cells:
        raise InputError(f"The suite {request.suite} has no cells for {', '.join(request.estimators)}.")
    return result


def _first_seeds(work: Plan, seeds: int) -> Plan:
    cells, sequel = [cell for cell in work.cells if cell.seed < seeds], work.sequel
    if sequel is None or seeds == 1:  # A second stage only adds seeds.
        return replace(work, cells=cells, sequel=None)
    fewer = Sequel(sequel.count, lambda records: [cell for cell in sequel.choose(records) if cell.seed < seeds])
    return replace(work, cells=cells, sequel=fewer)
