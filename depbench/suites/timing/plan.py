"""The cells of ``timing``. Each has a ``work``: estimate, penalty, duel, step or floor."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from depbench.estimators.base import Estimator
from depbench.estimators.penalty import Penalty
from depbench.estimators.registry import ESTIMATORS, PENALTIES
from depbench.harness.cells import Cell, Plan
from depbench.suites.selection import Request, Variant, module_of
from depbench.suites.timing.duels import DUELS
from depbench.suites.timing.steps import DSF_PENALTIES

ROWS, BATCH = 5000, 512  # The usual sizes. Each ladder reaches ten times these.
_DTYPES = ("float32", "float64")
_LINEAR = ("chi2-mc", "chi2-quad", "chi2-kde", "echo", "hsic")  # On scalars; these are also timed on a million rows.
_STEPS = {
    "fairness": ("light", ("none", "chi2-mc", "hsic")),
    "dsf": ("light paper", ("none", "dsf-e", "dsf-h", "dsf-chi2")),
    "rotated-mnist": ("light paper", ("none", "chi2-mc", "hsic")),
    "malaria": ("light paper", ("none", "chi2-mc", "hsic")),
}

Job = tuple[str, str, dict[str, Any], tuple[str, ...]]  # Task, method, params, and the modules loaded by name.


def _ladder(preset: str, sizes: Sequence[int], usual: int, dtype: str) -> list[tuple[int, str]]:
    """Every size in the default precision, and the usual size in both. The paper preset has all of them."""
    if preset == "smoke":
        return [(sizes[0], dtype)]
    return [pair for pair in product(sizes, _DTYPES) if preset == "paper" or pair[0] == usual or pair[1] == dtype]


def _estimates(request: Request) -> Iterator[Job]:
    def job(variant: Variant, access: str, dim: int, size: int, dtype: str = "float64") -> Job:
        params = {"work": "estimate", "access": access, "dim": dim, "size": size, "dtype": dtype}
        return "gaussian", variant[0], params | {"options": variant[1]}, module_of(variant[0], ESTIMATORS)

    is_smoke = request.preset == "smoke"
    variants = request.select([(name, {}) for name in ESTIMATORS], Estimator)
    ladder = _ladder(request.preset, (ROWS // 10, ROWS, 10 * ROWS), ROWS, "float64")
    for variant, dim, (size, dtype) in product(variants, (1,) if is_smoke else (1, 10), ladder):
        yield job(variant, "samples", dim, size, dtype)
    if not is_smoke:
        yield from (job(variant, "samples", 1, 10**6) for variant in variants if variant[0] in _LINEAR)
        yield from (job(each, "known", dim, 16384) for each in request.select([("chi2-mc", {})]) for dim in (1, 10))
        yield from (job(each, "known", 1, 128) for each in request.select([("chi2-quad", {})]))


def _penalties(request: Request) -> Iterator[Job]:
    variants = request.select([(name, {}) for name in PENALTIES], Penalty)
    ladder = _ladder(request.preset, (BATCH // 4, BATCH, 10 * BATCH), BATCH, "float32")
    for (name, _), dim, (size, dtype) in product(variants, (1, 32), ladder):
        yield (
            "gaussian",
            name,
            {"work": "penalty", "dim": dim, "size": size, "dtype": dtype},
            module_of(name, PENALTIES),
        )


def _duels(request: Request) -> Iterator[Job]:
    for name, duel in DUELS.items():
        if request.select([(duel.method, {})]) and (request.device == "cpu" or duel.runs_on_cuda):
            size = min(duel.size, 200) if request.preset == "smoke" else duel.size
            code = (*module_of(duel.method, ESTIMATORS), *module_of(duel.method, PENALTIES))
            yield name, duel.method, {"work": "duel", "size": size}, tuple(dict.fromkeys(code))


def _steps(request: Request) -> Iterator[Job]:
    for task, (styles, methods) in _STEPS.items():
        for style, method in product(styles.split(), methods):
            # One arm shows what the published networks cost. On a core, each step of them takes seconds.
            is_kept = style == "light" or (request.preset != "smoke" and method in ("none", "dsf-h"))
            if is_kept and request.select([(method, {})]):
                yield (
                    task,
                    method,
                    {"work": "step", "style": style},
                    module_of(DSF_PENALTIES.get(method, method), PENALTIES),
                )


def timing_plan(request: Request) -> Plan:
    request.check([*ESTIMATORS, *PENALTIES, "none", "dsf-e", "dsf-h", "dsf-chi2"], (Estimator, Penalty))
    floors: list[Job] = [("machine", "floor", {"work": "floor", "dtype": dtype}, ()) for dtype in _DTYPES]
    jobs = [*floors, *_estimates(request), *_penalties(request), *_duels(request), *_steps(request)]
    runners = {"estimate": "calls", "penalty": "calls", "duel": "duels", "step": "steps", "floor": "floors"}
    cells = [
        Cell(
            request.suite,
            task,
            method,
            params | ({"seconds_each": 0.0} if request.preset == "smoke" else {}),
            seed,
            f"depbench.suites.timing.{runners[params['work']]}:time_{params['work']}",
            request.device,
            code,
            kind=f"timing-{params['work']}",
        )
        for task, method, params, code in jobs
        for seed in range(5 if request.preset == "paper" else 1)
    ]
    return Plan(request.suite, request.preset, cells, timeout=1800.0, alone=True)
