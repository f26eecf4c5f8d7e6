"""Suites by name."""

from dataclasses import replace

from depbench.core.errors import InputError, unknown_name
from depbench.core.options import check_choice, load
from depbench.harness.cells import Plan, Sequel
from depbench.suites.selection import PRESETS, Request

SUITES = {
    "quick": (
        "depbench.suites.quick.plan:quick_plan",
        "A small gaussian run, and one of each pipeline. Nothing to download.",
    ),
    "gaussian": ("depbench.suites.gaussian.plan:gaussian_plan", "Bias, spread and coverage against known truth."),
    "tasks": ("depbench.suites.tasks.plan:tasks_plan", "Every estimator and test on the 40 BMI tasks and 23 more."),
    "penalties": (
        "depbench.suites.penalties.plan:penalties_plan",
        "Gradient quality, and how far an encoder can game each.",
    ),
    "timing": ("depbench.suites.timing.plan:timing_plan", "Time, memory and growth, against peers and the floor."),
    "fairness": (
        "depbench.suites.fairness.plan:fairness_plan",
        "Penalties on five real data sets (CHI2 Table 1).",
    ),
    "dsf": ("depbench.suites.dsf.plan:dsf_plan", "Invariant codes of images, with every baseline (DSF Tables 1 to 4)."),
    "diva": (
        "depbench.suites.diva.plan:diva_plan",
        "Penalties between DIVA's codes, on an unseen domain (CHI2 Table 2).",
    ),
}


def plan(request: Request) -> Plan:
    is_file = request.suite.lower().endswith(".toml")
    if request.suite not in SUITES and not is_file:
        raise unknown_name("suite", request.suite, SUITES)
    check_choice("preset", request.preset, PRESETS)
    load("depbench.core.devices:check_device")(request.device)  # By name: --help reads this module, without torch.
    if request.labels and not request.images:
        raise InputError("--labels needs --images, the folder that its file names are relative to.")
    if request.images and request.suite != "dsf":
        raise InputError(f"--images is for the suite dsf, not {request.suite}.")
    result: Plan = load("depbench.suites.own_suite:own_plan" if is_file else SUITES[request.suite][0])(request)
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
