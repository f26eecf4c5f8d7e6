"""The list of timing workloads: which method is timed on what, and at which sizes."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from depbench.core.devices import is_cpu
from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.estimators.penalty import Penalty
from depbench.estimators.traits import LINEAR_ROWS
from depbench.harness.cells import NO_PENALTY, Cell, Plan
from depbench.suites.selection import Request
from depbench.suites.timing.baselines import COMPARISONS
from depbench.suites.timing.methods import MODES
from depbench.suites.timing.pipelines import DSF_PENALTIES

# The usual sizes. Each workload also runs at ten times these.
ROWS = 5000
BATCH = 512
LOOP_BATCH = 256

_DTYPES = ("float32", "float64")
_VECTOR_DIM = 10
_CODE_DIM = 32
_KNOWN_EFFORT = {"samples": 16384, "nodes": 128}  # By the option that sets it.
_SMOKE_COMPARISON_ROWS = 200
_PAPER_REPEATS = 5
# Networks in a stack: one alone, and the most that the fairness suite stacks at this batch on each kind of device.
_CPU_STACKS = (1, 250)
_GPU_STACKS = (*_CPU_STACKS, 5000)
_SMOKE_STACKS = (2,)
_TIMEOUT = 1800.0

_LIGHT_STEPS = {
    "fairness": (NO_PENALTY, "chi2-mc", "hsic"),
    "dsf": (NO_PENALTY, "dsf-e", "dsf-h", "dsf-chi2"),
    "rotated-mnist": (NO_PENALTY, "chi2-mc", "hsic"),
    "malaria": (NO_PENALTY, "chi2-mc", "hsic"),
}
# A few configurations show what the published networks cost. On a core, each step of them takes seconds.
_PAPER_STEPS = {"dsf": (NO_PENALTY, "dsf-h"), "rotated-mnist": (NO_PENALTY,), "malaria": (NO_PENALTY,)}

_RUNNERS = {
    "estimate": "methods:time_estimate",
    "penalty": "methods:time_penalty",
    "loop": "methods:time_loop",
    "duel": "baselines:time_comparison",
    "step": "pipelines:time_step",
    "stack": "pipelines:time_stack",
}


class _Workload(NamedTuple):
    """What differs from cell to cell. ``code`` names the modules that its runner loads by name."""

    work: str
    task: str
    method: str
    params: dict[str, Any]
    code: tuple[str, ...] = ()


def timing_plan(request: Request) -> Plan:
    known = [*registry.ESTIMATORS, *registry.PENALTIES, *_LIGHT_STEPS["dsf"]]
    request.check(known, (Estimator, Penalty))
    workloads: list[_Workload] = []
    for workloads_of in (_estimates, _penalties, _loops, _comparisons, _steps, _stacks):
        workloads += workloads_of(request)
    repeats = _PAPER_REPEATS if request.preset == "paper" else 1
    cells = [_cell(request, workload, seed) for workload, seed in product(workloads, range(repeats))]
    return Plan(request.suite, request.preset, cells, timeout=_TIMEOUT, alone=True)


def _cell(request: Request, workload: _Workload, seed: int) -> Cell:
    params = {"work": workload.work, **workload.params}
    if request.preset == "smoke":
        params["seconds_each"] = 0.0
    runner = f"depbench.suites.timing.{_RUNNERS[workload.work]}"
    kind = f"timing-{workload.work}"
    return Cell(
        request.suite, workload.task, workload.method, params, seed, runner, request.device, workload.code, kind=kind
    )


def _sizes_and_dtypes(preset: str, sizes: Sequence[int], usual_size: int, usual_dtype: str) -> list[tuple[int, str]]:
    """Every size in the usual precision, and the usual size in both. The paper preset has all of them."""
    if preset == "smoke":
        return [(sizes[0], usual_dtype)]
    pairs = list(product(sizes, _DTYPES))
    if preset == "paper":
        return pairs
    return [(size, dtype) for size, dtype in pairs if size == usual_size or dtype == usual_dtype]


def selected(request: Request, names: Sequence[str], base: type | None = None) -> list[str]:
    """Those of the names that were asked for. With a ``base``, also any user's method that can serve as one."""
    return [name for name, _ in request.select([(name, {}) for name in names], base)]


def _estimates(request: Request) -> Iterator[_Workload]:
    names = selected(request, list(registry.ESTIMATORS), Estimator)
    grid = _sizes_and_dtypes(request.preset, (ROWS // 10, ROWS, 10 * ROWS), ROWS, "float64")
    dims = (1,) if request.preset == "smoke" else (1, _VECTOR_DIM)
    for name, dim, (size, dtype) in product(names, dims, grid):
        yield _estimate(name, "samples", dim, size, dtype)
    if request.preset == "smoke":
        return
    for name in names:
        traits = registry.traits(name)
        if traits.cost.linear_on_scalars:
            yield _estimate(name, "samples", 1, LINEAR_ROWS)
        if traits.draws_option in _KNOWN_EFFORT:
            yield _estimate(name, "known", 1, _KNOWN_EFFORT[traits.draws_option])
            if traits.sides == "any":
                yield _estimate(name, "known", _VECTOR_DIM, _KNOWN_EFFORT[traits.draws_option])


def _estimate(name: str, access: str, dim: int, size: int, dtype: str = "float64") -> _Workload:
    params = {"access": access, "dim": dim, "size": size, "dtype": dtype, "options": {}}
    return _Workload("estimate", "gaussian", name, params, registry.modules(name, "number"))


def _penalties(request: Request) -> Iterator[_Workload]:
    names = selected(request, list(registry.PENALTIES), Penalty)
    grid = _sizes_and_dtypes(request.preset, (BATCH // 4, BATCH, 10 * BATCH), BATCH, "float32")
    for name, dim, (size, dtype) in product(names, (1, _CODE_DIM), grid):
        params = {"dim": dim, "size": size, "dtype": dtype}
        yield _Workload("penalty", "gaussian", name, params, registry.modules(name, "penalty"))


def _loops(request: Request) -> Iterator[_Workload]:
    """Of the built-in penalties alone, since a user's need not take ``levels`` or weights."""
    for name, mode in product(selected(request, list(registry.PENALTIES)), MODES):
        # Compiling takes longer than all of the smoke preset.
        if mode == "compiled" and (request.preset == "smoke" or not compiles_whole(name)):
            continue
        params = {"mode": mode, "dim": 1, "size": LOOP_BATCH, "dtype": "float32"}
        yield _Workload("loop", "odds", name, params, registry.modules(name, "penalty"))


def compiles_whole(name: str) -> bool:
    return registry.penalty(name).has_fixed_shapes


def _comparisons(request: Request) -> Iterator[_Workload]:
    for task, comparison in COMPARISONS.items():
        if not (selected(request, [comparison.method]) and (is_cpu(request.device) or comparison.runs_on_cuda)):
            continue
        size = min(comparison.size, _SMOKE_COMPARISON_ROWS) if request.preset == "smoke" else comparison.size
        code = (*registry.modules(comparison.method, "number"), *registry.modules(comparison.method, "penalty"))
        yield _Workload("duel", task, comparison.method, {"size": size}, code)


def _steps(request: Request) -> Iterator[_Workload]:
    for task, light_methods in _LIGHT_STEPS.items():
        by_style = {"light": light_methods}
        if request.preset != "smoke":
            by_style["paper"] = _PAPER_STEPS.get(task, ())
        for style, methods in by_style.items():
            for method in selected(request, methods):
                code = registry.modules(DSF_PENALTIES.get(method, method), "penalty")
                yield _Workload("step", task, method, {"style": style}, code)


def _stacks(request: Request) -> Iterator[_Workload]:
    """Of the penalties that score a whole stack at once."""
    sizes: Sequence[int] = _CPU_STACKS if is_cpu(request.device) else _GPU_STACKS
    if request.preset == "smoke":
        sizes = _SMOKE_STACKS
    names = selected(request, [NO_PENALTY, *filter(compiles_whole, registry.PENALTIES)])
    for name, size in product(names, sizes):
        yield _Workload("stack", "stack", name, {"size": size}, registry.modules(name, "penalty"))
