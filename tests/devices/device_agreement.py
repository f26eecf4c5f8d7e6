"""Checks that a device gives the CPU's numbers on generated data.

Each is a cell whose runner raises ``DisagreementError`` or returns the ``error`` that it found. ``pytest -m cuda`` runs
them, and so does ``scripts/gpu-report``, on machines that may lack pytest: so this module does not import it. They
follow the registries, so a new method or suite is checked without a line here. With the CPU as the device, they still
compare float32 with float64, and one run with another.
"""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode

from depbench import EchoChannel, Estimator, InputError, Penalty, UnsupportedError, estimate, independence_test, task
from depbench.core.devices import is_cpu
from depbench.core.options import load
from depbench.estimators import registry
from depbench.estimators.traits import Role
from depbench.harness.cells import Cell, Outcome, Plan
from depbench.suites.registry import SUITES, plan
from depbench.suites.selection import Request
from depbench.suites.timing.meters import FIT_TOLERANCE, PASS_TOLERANCE, DisagreementError, relative_error
from depbench.suites.timing.methods import (
    LEVELS,
    Batch,
    compile_whole,
    error_against_cpu,
    gaussian_batch,
    loop_batch,
    new_penalty,
)
from depbench.suites.timing.plan import compiles_whole, selected

# Estimates and tests, against the CPU in float64

_SAMPLE_ROWS = 600
# Each has a strong dependence, so that a relative error means something.
_TASKS = {
    "scalars": partial(task, "gaussian", rho=0.7),
    "vectors": partial(task, "gaussian", rho=0.6, dim=3),
    "groups": partial(task, "groups"),
    "table": partial(task, "table"),
}
_GIVEN = {
    "labels": lambda: torch.arange(_SAMPLE_ROWS) % 2,
    "a continuous z": lambda: torch.linspace(-1, 1, _SAMPLE_ROWS, dtype=torch.float64),
}
KNOWN_PROBLEMS = tuple(_TASKS)
PROBLEMS = ("scalars given labels", "vectors", "groups given labels", "table", "scalars given a continuous z")
TEST_PROBLEMS = ("scalars given labels", "vectors")

_PERMUTATIONS = 19


def compare_estimate(cell: Cell) -> Outcome:
    def value_on(device: str, dtype: str) -> float:
        return estimate(cell.method, *_sample(cell.task, device), dtype=dtype).value

    return _compare(value_on, cell.device)


def compare_known(cell: Cell) -> Outcome:
    """From a task's known conditionals."""

    def value_on(device: str, dtype: str) -> float:
        return estimate(cell.method, _TASKS[cell.task](), device=device, dtype=dtype).value

    return _compare(value_on, cell.device)


def compare_test(cell: Cell) -> Outcome:
    expected = independence_test(cell.method, *_sample(cell.task, "cpu"), permutations=_PERMUTATIONS)
    found = independence_test(cell.method, *_sample(cell.task, cell.device), permutations=_PERMUTATIONS)
    relative_error(found.pvalue, expected.pvalue, FIT_TOLERANCE, "The p-value")
    return Outcome({"error": relative_error(found.statistic, expected.statistic, FIT_TOLERANCE, "The statistic")})


def _compare(value_on: Callable[[str, str], float], device: str) -> Outcome:
    expected = value_on("cpu", "float64")
    errors = {}
    for dtype in ("float64", "float32"):
        try:
            found = value_on(device, dtype)
        except UnsupportedError as error:  # Or the cell would count as skipped.
            raise DisagreementError(f"In {dtype} it refuses what the CPU takes: {error}") from error
        errors[f"error_{dtype}"] = relative_error(found, expected, FIT_TOLERANCE, f"The estimate in {dtype}")
    return Outcome(errors)


def _sample(problem: str, device: str) -> list[Tensor]:
    """x and y, and z if the problem's name has a "given"."""
    sides, _, given = problem.partition(" given ")
    columns: list[Any] = list(_TASKS[sides]().sample(_SAMPLE_ROWS, seed=0))
    if given:
        columns.append(_GIVEN[given]())
    return [torch.as_tensor(column, device=device) for column in columns]


# Penalties, against the CPU in float64

_BATCH = 256
_UPDATES = 2  # The first makes a penalty's model, and the second changes it.
# TF32 keeps three digits of each factor. A change beyond this shows it, if it is also well beyond the change from
# one call to the next: a GPU may take a sum in any order.
_TF32_TOLERANCE = 1e-5
_TIMES_THE_SPREAD = 10
_REPEATS = 3


class Setting(NamedTuple):
    """A batch on the CPU in float64, and the options of the penalty. With ``levels``, it does not validate."""

    batch: Callable[[], Batch]
    options: dict[str, Any]


def _gaussian(dim: int) -> Batch:
    return gaussian_batch(_BATCH, dim, rho=0.7)


def _given_continuous() -> Batch:
    return replace(_gaussian(1), z=torch.linspace(-1, 1, _BATCH, dtype=torch.float64))


SETTINGS = {
    "groups given labels": Setting(lambda: loop_batch(_BATCH), {}),
    "declared and weighted": Setting(lambda: loop_batch(_BATCH, is_weighted=True), {"levels": LEVELS}),
    "scalars": Setting(lambda: _gaussian(1), {}),
    "vectors": Setting(lambda: _gaussian(3), {}),
    "whitened vectors": Setting(lambda: _gaussian(3), {"whiten": True}),
    "scalars given a continuous z": Setting(_given_continuous, {}),
}


def compare_penalty(cell: Cell) -> Outcome:
    """A penalty fitted on the device must agree with one fitted on the CPU, and with itself moved to the CPU."""
    setting = SETTINGS[cell.task]
    reference, exact_batch = _fitted(cell.method, setting, "cpu", torch.float64)
    expected = exact_batch.value(reference)
    errors = {}
    for name in PASS_TOLERANCE:
        penalty, batch = _fitted(cell.method, setting, cell.device, getattr(torch, name))
        relative_error(batch.value(penalty), expected, FIT_TOLERANCE, f"The value after learning in {name}")
        errors[f"error_{name}"] = error_against_cpu(penalty, batch, copy.deepcopy(penalty))
    _check_without_tf32(*_fitted(cell.method, setting, cell.device, torch.float32))
    return Outcome(errors)


def _check_without_tf32(penalty: Penalty, batch: Batch) -> None:
    """A loop that allows TF32 for its network must not change the penalty's value."""
    values = torch.stack([batch.value(copy.deepcopy(penalty)).detach() for _ in range(_REPEATS)])
    spread = float((values.max() - values.min()) / values.abs().max().clamp(min=torch.finfo(values.dtype).tiny))
    with _tf32_allowed():
        found = batch.value(penalty)
    relative_error(found, values[0], _TF32_TOLERANCE + _TIMES_THE_SPREAD * spread, "The value with TF32 allowed")


def compare_compiled(cell: Cell) -> Outcome:
    setting = SETTINGS[cell.task]
    reference, exact_batch = _fitted(cell.method, setting, "cpu", torch.float64)
    penalty = new_penalty(cell.method, cell.device, **setting.options)
    compile_whole(penalty, cell.device)
    batch = setting.batch().to(cell.device, torch.float32)
    for _ in range(_UPDATES):
        batch.update(penalty)
    expected = exact_batch.value(reference)
    found = batch.value(penalty)
    relative_error(batch.gradient(found), exact_batch.gradient(expected), FIT_TOLERANCE, "The compiled gradient")
    return Outcome({"error": relative_error(found, expected, FIT_TOLERANCE, "The compiled value")})


def compare_echo_channel(cell: Cell) -> Outcome:
    def code_on(device: str, dtype: torch.dtype) -> torch.Tensor:
        sides = _gaussian(3).to(device, dtype)
        code, _ = EchoChannel()(sides.code, -1 - sides.s.abs(), torch.Generator().manual_seed(0))
        return code

    found = code_on(cell.device, torch.float32)
    return Outcome(
        {"error": relative_error(found, code_on("cpu", torch.float64), PASS_TOLERANCE["float32"], "The code")}
    )


def _fitted(name: str, setting: Setting, device: str, dtype: torch.dtype) -> tuple[Penalty, Batch]:
    penalty = new_penalty(name, device, **setting.options)
    batch = setting.batch().to(device, dtype)
    for _ in range(_UPDATES):
        batch.update(penalty)
    return penalty, batch


@contextmanager
def _tf32_allowed() -> Iterator[None]:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


# A pipeline's first training steps

_STEP_TOLERANCE = 0.02  # Both runs are in float32, where rounding may put a unit on the other side of its ReLU.

_DRAWS = (torch.rand, torch.randn, torch.randint, torch.randperm)
_DRAWS_LIKE = (torch.rand_like, torch.randn_like, torch.nn.functional.dropout)


class DrawsOnCpu(TorchFunctionMode):
    """Takes torch's global draws from the CPU's generator, since a GPU's gives other numbers for the same seed."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        options = dict(kwargs or {})
        if func in _DRAWS and options.get("generator") is None:
            device = options.pop("device", None)
            return func(*args, **options, device="cpu").to(device)
        if func in _DRAWS_LIKE:
            like, *others = args
            return func(like.cpu(), *others, **options).to(like.device)
        return func(*args, **options)


class _EnoughSteps(BaseException):
    """Ends the cell. It is no ``Exception``, which a training loop might handle."""


def compared(cell: Cell, steps: int) -> Cell:
    """The cell that compares so many of this one's first steps.

    The suite's own cell is run on each device, and the gradients that reach its optimisers are compared. The optimisers
    are given none to apply, since Adam would turn a difference in rounding into a difference in the weights.
    """
    params = {**cell.params, "compared": {"runner": cell.runner, "steps": steps}}
    return replace(cell, params=params, runner=f"{__name__}:compare_steps", code=cell.loaded)


def compare_steps(cell: Cell) -> Outcome:
    params = dict(cell.params)
    how = params.pop("compared")
    training = replace(cell, params=params, runner=how["runner"], checkpoint=None)
    expected = _first_gradients(replace(training, device="cpu"), how["steps"])
    found = _first_gradients(training, how["steps"])
    if len(found) != how["steps"]:
        raise DisagreementError(f"The cell took {len(found)} steps, of the {how['steps']} to be compared.")
    errors = []
    for step, gradients in enumerate(zip(found, expected, strict=True), 1):
        errors.append(relative_error(*gradients, _STEP_TOLERANCE, f"The gradient of step {step}"))
    return Outcome({"error": max(errors)})


def _first_gradients(cell: Cell, steps: int) -> list[Tensor]:
    """For each step of an optimiser, the gradients of all its weights as one vector."""
    gradients = []

    def take_gradients(optimizer: Optimizer, *_: object) -> None:
        parts = []
        for group in optimizer.param_groups:
            parts += [weights.grad.flatten() for weights in group["params"] if weights.grad is not None]
        gradients.append(torch.cat(parts).cpu())
        optimizer.zero_grad()
        if len(gradients) == steps:
            raise _EnoughSteps

    with register_optimizer_step_pre_hook(take_gradients), _exact_convolutions(), DrawsOnCpu(), suppress(_EnoughSteps):
        load(cell.runner)(cell)
    return gradients


@contextmanager
def _exact_convolutions() -> Iterator[None]:
    """cuDNN uses TF32 unless it is told not to."""
    before = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


# Which checks there are

NAME = "agreement"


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


def agreement_rounds(device: str, preset: str = "cpu", methods: Sequence[str] = ()) -> list[list[Cell]]:
    """The checks in three rounds: every method on its first problem, the other problems, and compiling.

    Args:
        preset: ``"smoke"`` has only the first round.
        methods: Names and ``module:name`` paths to keep to. By default every built-in method, and every suite.
    """
    request = Request(NAME, preset, device, methods)
    request.check(list(registry.REGISTRY), (Estimator, Penalty))
    first = [*_methods(request, slice(1)), *_pipeline_steps(request)]
    if not methods:
        first += _whole_cells(request)
    if preset == "smoke":
        return [first, [], []]
    return [first, list(_methods(request, slice(1, None))), list(_compiled(request))]


def _cell(request: Request, check: str, problem: str, method: str, role: Role) -> Cell:
    runner = f"{__name__}:compare_{check}"
    return Cell(NAME, problem, method, {"check": check}, 0, runner, request.device, registry.modules(method, role))


def _methods(request: Request, part: slice) -> Iterator[Cell]:
    """Each method in each of its roles, on this part of the role's problems."""
    numbers = selected(request, list(registry.ESTIMATORS), Estimator)
    for problem, name in product(PROBLEMS[part], numbers):
        yield _cell(request, "estimate", problem, name, "number")
    losses = selected(request, list(registry.PENALTIES), Penalty)
    for setting, name in product(list(SETTINGS)[part], losses):
        yield _cell(request, "penalty", setting, name, "penalty")
    for problem, name in product(TEST_PROBLEMS[part], selected(request, list(registry.paths("test")))):
        if not _only_refits(name):
            yield _cell(request, "test", problem, name, "test")
    for sides, name in product(KNOWN_PROBLEMS[part], numbers):
        if registry.traits(name).draws_option is not None:
            yield _cell(request, "known", sides, name, "number")
    for name in selected(request, ["EchoChannel"][part]):
        yield _cell(request, "echo_channel", "vectors", name, "penalty")


def _only_refits(name: str) -> bool:
    """Such a test makes the estimate afresh for each permutation, and so adds nothing to the estimate's comparisons."""
    is_the_estimate = registry.paths("test")[name] == registry.ESTIMATORS.get(name)
    return is_the_estimate and registry.tester(name).traits.cost.permutation in ("refit", "slow-refit")


def _compiled(request: Request) -> Iterator[Cell]:
    """On a GPU alone: each takes a minute or more, and the tests compile for the CPU."""
    if is_cpu(request.device):
        return
    for name in filter(compiles_whole, selected(request, list(registry.PENALTIES))):
        yield _cell(request, "compiled", "declared and weighted", name, "penalty")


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
