"""The one runner of level and power: how often a test rejects on fresh tables, of a scenario or of a task.

Under independence that share is the test's level, and otherwise its power. A table depends on its scenario or task and
its number alone, so methods are paired.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from statistics import median
from types import ModuleType

import numpy as np
import pandas as pd

from depbench.core.errors import UnsupportedError
from depbench.core.randomness import derive_seed
from depbench.estimators.testing.api import independence_test
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import timed
from depbench.suites.problems import Problem
from depbench.tasks.scenarios import SCENARIOS, Draw

# A test rejects at or below this p-value.
LEVEL = 0.05
# A first test loads libraries, and is not timed. On fewer rows, a scenario's columns might be read as other types.
_WARM_UP_ROWS = 500


def scenario_rates(cell: Cell) -> Outcome:
    """Tests on ``draws`` tables of a scenario, with or without dependence, and their p-values."""
    params = cell.params
    scenario = SCENARIOS[cell.task]
    _trial(cell, scenario.sample(0, params["dependent"], _WARM_UP_ROWS), 0)
    trials = []
    for number in range(params["draws"]):
        seed = derive_seed("tests", cell.task, params["dependent"], params["rows"], cell.seed, number)
        trials.append(_trial(cell, scenario.sample(seed, params["dependent"], params["rows"]), seed))
    labels = {"family": scenario.family, "description": scenario.description}
    pvalues = [float(f"{trial.pvalue:.4g}") for trial in trials]
    return Outcome(_rates(trials) | {"held_out": scenario.held_out}, labels=labels, arrays={"pvalues": pvalues})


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
        trials.append(_trial(cell, draw, problem.seed(cell.seed, "test", repeat), stop_above))
    return Outcome(_rates(trials) | {"independent": is_independent, "seconds": trials[-1].seconds})


@dataclass(frozen=True)
class _Trial:
    pvalue: float
    is_doubted: bool
    seconds: float


def _rates(trials: Sequence[_Trial]) -> dict[str, float]:
    return {
        "rejected": sum(trial.pvalue <= LEVEL for trial in trials),
        "doubted": sum(trial.is_doubted for trial in trials),
        "seconds": median(trial.seconds for trial in trials),
    }


def _trial(cell: Cell, draw: Draw, seed: int, stop_above: float | None = None) -> _Trial:
    if cell.method in BASELINES:
        pvalue, seconds = timed(partial(BASELINES[cell.method].test, draw, seed), cell.device)
        return _Trial(1.0 if math.isnan(pvalue) else pvalue, False, seconds)  # Their approximations can fail.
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
    return _Trial(result.pvalue, not result.reliable, seconds)


# Other libraries' tests, called as their documentation shows, with their own defaults


@dataclass(frozen=True)
class Baseline:
    """A test of another library.

    Attributes:
        package: What to install.
        module: What to import.
        pvalue: From that module and the matrices of x, y and z. Without a z, its matrix has no columns.
    """

    package: str
    module: str
    pvalue: Callable[..., float]

    def test(self, draw: Draw, seed: int) -> float:
        try:
            module = import_module(self.module)
        except ImportError as error:
            raise UnsupportedError(
                f"{self.package} is not installed: run pip install '.[peers]' in the checkout."
            ) from error
        z = np.empty((len(draw.x), 0)) if draw.z is None else _matrix(draw.z)
        # These libraries draw from NumPy's global generator. A cell has its process to itself.
        np.random.seed(seed)  # noqa: NPY002
        return float(self.pvalue(module, _matrix(draw.x), _matrix(draw.y), z))


def _matrix(values: np.ndarray) -> np.ndarray:
    """Numbers as they are, and text as indicators."""
    return pd.get_dummies(pd.DataFrame(values)).to_numpy(float)


def _hyppo(module: ModuleType, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> float:
    if z.shape[1]:
        raise UnsupportedError("hyppo's Hsic takes no z.")
    return module.Hsic().test(x, y).pvalue


def _kci(module: ModuleType, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> float:
    if z.shape[1]:
        return module.KCI_CInd().compute_pvalue(x, y, z)[0]
    return module.KCI_UInd().compute_pvalue(x, y)[0]


def _rcit(module: ModuleType, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> float:
    if z.shape[1]:
        return module.RCIT().compute_pvalue(x, y, z)[0]
    return module.RIT().compute_pvalue(x, y)[0]


BASELINES = {
    "hyppo": Baseline("hyppo", "hyppo.independence", _hyppo),
    "kci": Baseline("causal-learn", "causallearn.utils.KCI.KCI", _kci),
    "rcit": Baseline("causal-learn", "causallearn.utils.RCIT.RCIT", _rcit),
}
