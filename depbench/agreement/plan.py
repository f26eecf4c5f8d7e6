"""Which comparisons there are. They follow the registries, so a new method or suite is among them by itself."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from depbench.agreement import estimates, penalties
from depbench.agreement.pipelines import compared
from depbench.core.devices import is_cpu
from depbench.core.errors import InputError
from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import Cell, Plan
from depbench.suites.registry import SUITES, plan
from depbench.suites.selection import Request
from depbench.suites.timing.plan import compiles_whole

NAME = "agreement"
_TIMEOUT = 300.0  # Compiling a penalty can take minutes.


class _Pipeline(NamedTuple):
    """A kind of cell, the suite that runs it on generated data, and the steps compared. No ``methods``: its own."""

    kind: str
    suite: str
    steps: int
    methods: Sequence[str] = ()


_PIPELINES = (
    # Its network trains for two epochs before the penalty joins in.
    _Pipeline("fairness", "quick", 30, tuple(registry.PENALTIES)),
    _Pipeline("dsf", "dsf", 3),
    _Pipeline("diva", "diva", 3),
)


def agreement_plan(device: str, preset: str = "cpu", methods: Sequence[str] = ()) -> Plan:
    """Every method on its first problem comes before any on its second. The smoke preset has only those.

    Args:
        methods: Names and ``module:name`` paths to keep to. By default every built-in method, and every suite.
    """
    request = Request(NAME, preset, device, methods)
    request.check(list(registry.REGISTRY), (Estimator, Penalty))
    first = [*_methods(request, slice(1)), *_pipeline_steps(request)]
    later = []
    if preset != "smoke":
        later = [*_methods(request, slice(1, None)), *_compiled(request)]
    whole = [] if methods else _whole_cells(request)
    return Plan(NAME, preset, [*first, *whole, *later], _TIMEOUT, ordered=True)


def _cell(request: Request, runner: str, problem: str, method: str) -> Cell:
    check = runner.partition(":compare_")[2]
    return Cell(NAME, problem, method, {"check": check}, 0, f"depbench.agreement.{runner}", request.device)


def _selected(request: Request, names: Sequence[str], base: type | None = None) -> list[str]:
    return [name for name, _ in request.select([(name, {}) for name in names], base)]


def _methods(request: Request, part: slice) -> Iterator[Cell]:
    """Each method in each of its roles, on this part of the role's problems."""
    numbers = _selected(request, list(registry.ESTIMATORS), Estimator)
    for problem, name in product(estimates.PROBLEMS[part], numbers):
        yield _cell(request, "estimates:compare_estimate", problem, name)
    losses = _selected(request, list(registry.PENALTIES), Penalty)
    for setting, name in product(list(penalties.SETTINGS)[part], losses):
        yield _cell(request, "penalties:compare_penalty", setting, name)
    for problem, name in product(estimates.TEST_PROBLEMS[part], _selected(request, list(registry.paths("test")))):
        if not _only_refits(name):
            yield _cell(request, "estimates:compare_test", problem, name)
    for sides, name in product(estimates.SIDES[part], numbers):
        if registry.traits(name).draws_option is not None:
            yield _cell(request, "estimates:compare_known", sides, name)
    for name in _selected(request, ["EchoChannel"][part]):
        yield _cell(request, "penalties:compare_echo_channel", "vectors", name)


def _only_refits(name: str) -> bool:
    """Such a test makes the estimate afresh for each permutation, and so adds nothing to the estimate's comparisons."""
    is_the_estimate = registry.paths("test")[name] == registry.ESTIMATORS.get(name)
    return is_the_estimate and registry.tester(name).traits.cost.permutation in ("refit", "slow-refit")


def _compiled(request: Request) -> Iterator[Cell]:
    """On a GPU alone: each takes a minute or more, and the tests compile for the CPU."""
    if is_cpu(request.device):
        return
    for name in filter(compiles_whole, _selected(request, list(registry.PENALTIES))):
        yield _cell(request, "penalties:compare_compiled", "declared and weighted", name)


def _pipeline_steps(request: Request) -> Iterator[Cell]:
    """The last cell of each of a pipeline's methods."""
    named = [name for name in request.estimators if name in registry.PENALTIES]
    if request.estimators and not named:
        return
    for pipeline in _PIPELINES:
        cells = plan(Request(pipeline.suite, "smoke", request.device, named or pipeline.methods, seeds=1)).cells
        by_method = {cell.method: cell for cell in cells if cell.kind == pipeline.kind}
        for cell in by_method.values():
            yield compared(cell, pipeline.steps)


def _whole_cells(request: Request) -> list[Cell]:
    """A smoke cell of each kind, from start to end. It fails only on an error or a NaN."""
    by_kind: dict[str, Cell] = {}
    for suite in SUITES:
        smoke = plan(Request(suite, "smoke", request.device, seeds=1))
        if smoke.alone or not _has_its_data(smoke):  # A suite that runs alone is timed by the other part.
            continue
        for cell in reversed(smoke.cells):  # Baselines come first, and use less of the code.
            by_kind.setdefault(cell.kind, cell)
    return list(by_kind.values())


def _has_its_data(work: Plan) -> bool:
    try:
        work.check()
    except InputError:
        return False
    return True
