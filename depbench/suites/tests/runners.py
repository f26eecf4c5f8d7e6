"""The cell runners of ``tests``. Draws depend on the scenario and their number alone, so methods are paired."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median

from depbench.core.randomness import derive_seed
from depbench.estimators.testing.api import independence_test
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import timed
from depbench.suites.tests.peers import PEERS
from depbench.tasks.scenarios.base import Draw
from depbench.tasks.scenarios.catalog import SCENARIOS

# A test rejects at or below this p-value.
LEVEL = 0.05
# A first test loads libraries, and is not timed. On fewer rows, a scenario's columns might be read as other types.
_WARM_UP_ROWS = 500


@dataclass(frozen=True)
class _Trial:
    pvalue: float
    is_doubted: bool
    seconds: float


def rates(cell: Cell) -> Outcome:
    """The p-values of ``draws`` fresh tables, with or without dependence, and the time of a test."""
    params = cell.params
    scenario = SCENARIOS[cell.task]
    _trial(cell, scenario.sample(0, params["dependent"], _WARM_UP_ROWS), 0)
    trials = []
    for number in range(params["draws"]):
        seed = derive_seed("tests", cell.task, params["dependent"], params["rows"], cell.seed, number)
        trials.append(_trial(cell, scenario.sample(seed, params["dependent"], params["rows"]), seed))

    metrics = {
        "rejected": sum(trial.pvalue <= LEVEL for trial in trials),
        "doubted": sum(trial.is_doubted for trial in trials),
        "seconds": median(trial.seconds for trial in trials),
        "held_out": scenario.held_out,
    }
    labels = {"family": scenario.family, "description": scenario.description}
    pvalues = [float(f"{trial.pvalue:.4g}") for trial in trials]
    return Outcome(metrics, labels=labels, arrays={"pvalues": pvalues})


def _trial(cell: Cell, draw: Draw, seed: int) -> _Trial:
    work: Callable[[], tuple[float, bool]] = partial(_own_test, cell, draw, seed)
    if cell.method in PEERS:
        work = partial(_peer_test, cell, draw, seed)
    (pvalue, is_doubted), seconds = timed(work, cell.device)
    return _Trial(pvalue, is_doubted, seconds)


def _peer_test(cell: Cell, draw: Draw, seed: int) -> tuple[float, bool]:
    # A peer's approximation can fail and give NaN, which counts as 1.
    return min(1.0, PEERS[cell.method].test(draw, seed)), False


def _own_test(cell: Cell, draw: Draw, seed: int) -> tuple[float, bool]:
    layout = {"groups": draw.groups, "serial": draw.serial} if cell.params["told"] else {}
    settings = {"permutations": cell.params["permutations"], "seed": seed, "device": cell.device, **layout}
    result = independence_test(cell.method, draw.x, draw.y, draw.z, **settings)
    return result.pvalue, not result.reliable
