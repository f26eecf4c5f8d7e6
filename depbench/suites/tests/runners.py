"""The one runner of level and power: how often a test rejects on fresh tables, of a scenario or of a task.

Under independence that share is the test's level, and otherwise its power. A table depends on its scenario or task and
its number alone, so methods are paired.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

import numpy as np

from depbench.core.randomness import derive_seed
from depbench.downstream.data.catalog import checksum
from depbench.estimators.testing.api import independence_test
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import timed
from depbench.suites.problems import Problem
from depbench.suites.tests import tunnel
from depbench.suites.tests.baselines import BASELINES
from depbench.suites.tests.development import DEVELOPMENT
from depbench.suites.tests.held_out import HELD_OUT
from depbench.tasks.scenarios import Draw

ALL_SCENARIOS = HELD_OUT | DEVELOPMENT
# A test rejects at or below this p-value.
LEVEL = 0.05
# A first test loads libraries, and is not timed. On fewer rows, a scenario's columns might be read as other types.
_WARM_UP_ROWS = 500


def scenario_rates(cell: Cell) -> Outcome:
    """Tests on ``draws`` tables of a scenario, with or without dependence, and their p-values."""
    params = cell.params
    scenario = ALL_SCENARIOS[cell.task]
    trial(cell, scenario.sample(0, params["dependent"], _WARM_UP_ROWS), 0)
    trials = []
    for number in range(params["draws"]):
        seed = derive_seed("tests", cell.task, params["dependent"], params["rows"], cell.seed, number)
        trials.append(trial(cell, scenario.sample(seed, params["dependent"], params["rows"]), seed))
    labels = {"family": scenario.family, "description": scenario.description}
    data = checksum(scenario.data_set) if scenario.data_set else None
    metrics = _rates(trials) | {"held_out": scenario.held_out}
    return Outcome(metrics, data=data, labels=labels, arrays={"pvalues": _pvalues(trials)})


def tunnel_rates(cell: Cell) -> Outcome:
    """Tests of ``draws`` of the light tunnel's edges, or of its known independences, in a random order."""
    params = cell.params
    known = tunnel.questions(cell.task, params["dependent"])
    order = np.random.default_rng(derive_seed("tests", cell.task, cell.seed)).permutation(len(known))
    asked = [known[place] for place in order[: params["draws"]]]
    trial(cell, asked[0].sample(0, _WARM_UP_ROWS), 0)
    trials = []
    for question in asked:
        seed = derive_seed("tests", cell.task, question.x, question.y, cell.seed)
        trials.append(trial(cell, question.sample(seed, params["rows"]), seed))
    pairs = [f"{question.x} {question.y}" for question in asked]
    arrays: dict[str, Sequence[object]] = {"pvalues": _pvalues(trials), "pairs": pairs}
    labels = {"description": tunnel.DESCRIPTIONS[cell.task]}
    return Outcome(_rates(trials), data=checksum("chamber"), labels=labels, arrays=arrays)


def task_rates(cell: Cell) -> Outcome:
    """Tests on ``repeats`` samples of a task, whose true mi says whether it is a null.

    The last is run whole, and timed. The others stop once they cannot reject, which is soon under independence.
    """
    problem = Problem.of(cell)
    is_independent = problem.truth("mi") == 0
    task = problem.build()
    repeats = cell.params["repeats"]
    trials = []
    for repeat in range(repeats):
        draw = Draw(*task.sample(cell.params["size"], problem.seed(cell.seed, "test data", repeat)))
        stop_above = None if repeat == repeats - 1 else LEVEL
        trials.append(trial(cell, draw, problem.seed(cell.seed, "test", repeat), stop_above))
    return Outcome(_rates(trials) | {"independent": is_independent, "seconds": trials[-1].seconds})


@dataclass(frozen=True)
class Trial:
    pvalue: float
    is_doubted: bool
    seconds: float


def _rates(trials: Sequence[Trial]) -> dict[str, float]:
    return {
        "rejected": sum(each.pvalue <= LEVEL for each in trials),
        "doubted": sum(each.is_doubted for each in trials),
        "seconds": median(each.seconds for each in trials),
    }


def _pvalues(trials: Sequence[Trial]) -> list[float]:
    return [float(f"{each.pvalue:.4g}") for each in trials]


def trial(cell: Cell, draw: Draw, seed: int, stop_above: float | None = None) -> Trial:
    """The cell's test on one table."""
    if cell.method in BASELINES:
        baseline = partial(BASELINES[cell.method].test, draw, seed, cell.params["permutations"])
        pvalue, seconds = timed(baseline, cell.device)
        return Trial(pvalue, False, seconds)
    settings = {
        "permutations": cell.params["permutations"],
        "seed": seed,
        "device": cell.device,
        "stop_above": stop_above,
    }
    if cell.params.get("told"):
        settings |= {"groups": draw.groups, "serial": draw.serial}
    test = partial(independence_test, cell.method, draw.x, draw.y, draw.z, **settings, **cell.params.get("options", {}))
    result, seconds = timed(test, cell.device)
    if not 0 <= result.pvalue <= 1:  # Counted as no rejection, a NaN would pass for a good level.
        raise FloatingPointError(f"{cell.method} gave the p-value {result.pvalue}.")
    return Trial(result.pvalue, not result.reliable, seconds)
