"""What the two runners of ``penalties`` share: their batches, and the penalty under test."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from depbench.core.devices import is_cpu
from depbench.core.randomness import Random, derive_seed
from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import Cell

# The label of a penalty that does not say what it reads.
UNKNOWN_MEASURE = "unknown"


@contextmanager
def seeded(cell: Cell) -> Iterator[Random]:
    """A stream of batches that all penalties share. A user's penalty may draw from the global generator."""
    seed = derive_seed(cell.task, cell.params["code_dim"], cell.seed)
    gpus = [] if is_cpu(cell.device) else [torch.device(cell.device)]
    with torch.random.fork_rng(gpus):
        torch.manual_seed(seed)
        yield Random(seed, cell.device, torch.float32)


def penalty_of(cell: Cell) -> tuple[Penalty, str]:
    """The penalty, and the measure that it claims to read."""
    penalty = registry.penalty(cell.method, **cell.params["options"]).to(cell.device)
    if Estimator in registry.roles(cell.method):
        return penalty, registry.estimator(cell.method).measure
    return penalty, getattr(penalty, "measure", None) or UNKNOWN_MEASURE


def check_finite(*results: Tensor) -> None:
    if not all(result.isfinite().all() for result in results):
        raise FloatingPointError("The penalty or its gradient was not finite.")
