"""Dependence estimators as fast PyTorch losses, and a benchmark that says which to trust.

The names in ``__all__`` are the public interface. Everything in the subpackages may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from depbench.core.doubts import Doubt
    from depbench.core.errors import DepbenchWarning, InputError, UnsupportedError
    from depbench.core.randomness import Random
    from depbench.core.results import Estimate, TestResult
    from depbench.core.samples import Samples, Variable
    from depbench.estimators.api import estimate
    from depbench.estimators.base import Estimator
    from depbench.estimators.budget import Budget
    from depbench.estimators.conformance import CheckResult, check
    from depbench.estimators.echo.channel import EchoChannel
    from depbench.estimators.eraser.eraser import Eraser
    from depbench.estimators.penalty import Penalty, Stratum
    from depbench.estimators.probes.audit import Audit
    from depbench.estimators.registry import penalty
    from depbench.estimators.testing.api import independence_test
    from depbench.estimators.traits import Cost, Traits
    from depbench.experiments.loading import load
    from depbench.experiments.running import run
    from depbench.measurement.auditing import audit
    from depbench.measurement.measuring import Measurement, measure
    from depbench.measurement.screening import screen
    from depbench.tasks.parts import bend, confound, embed, mask, rotate, side_by_side
    from depbench.tasks.registry import task

__version__ = "0.1.0"

__all__ = [
    "Audit",
    "Budget",
    "CheckResult",
    "Cost",
    "DepbenchWarning",
    "Doubt",
    "EchoChannel",
    "Eraser",
    "Estimate",
    "Estimator",
    "InputError",
    "Measurement",
    "Penalty",
    "Random",
    "Samples",
    "Stratum",
    "TestResult",
    "Traits",
    "UnsupportedError",
    "Variable",
    "audit",
    "bend",
    "check",
    "confound",
    "embed",
    "estimate",
    "independence_test",
    "load",
    "mask",
    "measure",
    "penalty",
    "rotate",
    "run",
    "screen",
    "side_by_side",
    "task",
]

# Names load on first use, so that `depbench --help` answers without importing torch.
_HOMES = {
    "measurement.measuring": ("Measurement", "measure"),
    "experiments.running": ("run",),
    "experiments.loading": ("load",),
    "core.doubts": ("Doubt",),
    "core.errors": ("DepbenchWarning", "InputError", "UnsupportedError"),
    "core.randomness": ("Random",),
    "core.samples": ("Samples", "Variable"),
    "core.results": ("Estimate", "TestResult"),
    "estimators.api": ("estimate",),
    "estimators.testing.api": ("independence_test",),
    "estimators.base": ("Estimator",),
    "estimators.conformance": ("CheckResult", "check"),
    "estimators.echo.channel": ("EchoChannel",),
    "estimators.eraser.eraser": ("Eraser",),
    "estimators.penalty": ("Penalty", "Stratum"),
    "estimators.registry": ("penalty",),
    "estimators.probes.audit": ("Audit",),
    "measurement.auditing": ("audit",),
    "estimators.traits": ("Cost", "Traits"),
    "measurement.screening": ("screen",),
    "estimators.budget": ("Budget",),
    "tasks.parts": ("bend", "confound", "embed", "mask", "rotate", "side_by_side"),
    "tasks.registry": ("task",),
}

if not TYPE_CHECKING:  # Otherwise type checkers would accept any name.

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = found = getattr(import_module(f"depbench.{module}"), name)
                return found
        raise AttributeError(f"module 'depbench' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
