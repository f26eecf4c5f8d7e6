"""Dependence estimators as fast PyTorch losses, and a benchmark that says which to trust.

The names in ``__all__`` are the public interface. Everything in the subpackages may change.
"""

from depbench.core.errors import DepbenchWarning, InputError
from depbench.core.results import Estimate, TestResult
from depbench.estimators.api import estimate, independence_test
from depbench.estimators.base import Estimator
from depbench.estimators.echo.channel import EchoChannel
from depbench.estimators.penalty import Penalty
from depbench.estimators.registry import penalty
from depbench.tasks.registry import task

__version__ = "0.1.0"

__all__ = [
    "DepbenchWarning",
    "EchoChannel",
    "Estimate",
    "Estimator",
    "InputError",
    "Penalty",
    "TestResult",
    "estimate",
    "independence_test",
    "penalty",
    "task",
]
