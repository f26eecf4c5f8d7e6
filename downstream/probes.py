"""What a frozen code still gives away, measured by things that its training never saw."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from depbench.core.errors import InputError, UnsupportedError
from depbench.core.inputs import check_samples
from depbench.downstream.training import descend, seeded
from depbench.estimators.dcor.distances import Metric, squared_correlation, tiled_sums
from depbench.estimators.probes.leak import FEW_ROWS, audit_checked

Labelled = tuple[Tensor, Tensor]  # Codes (n, columns), and their labels (n,).

_HIDDEN = 128
_BATCH = 256
_FIRST_RATE = 0.02  # It falls to 0 in a straight line.
_CHECK_EVERY = 50
# A direction with less than this share of the largest variance is rounding, which whitening must not blow up.
_LEAST_VARIANCE_SHARE = 1e-10
_TINY = 1e-30  # Keeps a constant code from being divided by 0.
MAX_LEAK_ROWS = 2000  # Enough to show a leak of 0.01 nats, in seconds.
_LEAK_ROWS_A_STEP = 2
_TILE_ROWS = 512  # A tile of distances then fits the cache.


class Probe(NamedTuple):
    validation: float
    test: float


def probe(train: Labelled, validation: Labelled, test: Labelled, levels: int, steps: int, seed: int) -> Probe:
    """The accuracy of a two-layer network that learns the labels from the codes, at its best on validation.

    Codes are whitened first, so that a label kept in a faint direction is found as easily as any other.
    """
    whiten = _whitening(train[0])
    codes, labels = whiten(train)
    validation = whiten(validation)
    test = whiten(test)
    best = Probe(-1.0, math.nan)
    with seeded(seed, str(codes.device)), torch.enable_grad():
        network = nn.Sequential(nn.Linear(codes.shape[1], _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, levels))
        network.to(codes.device)
        optimizer = torch.optim.Adam(network.parameters(), fused=True)
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = _FIRST_RATE * (1 - step / steps)
            rows = torch.randint(len(codes), (_BATCH,), device=codes.device)
            descend(optimizer, nn.functional.cross_entropy(network(codes[rows]), labels[rows]))
            steps_left = steps - 1 - step  # Counted from the end, so that the last step is always judged.
            if steps_left % _CHECK_EVERY == 0:
                score = _accuracy(network, validation)
                if score > best.validation:
                    best = Probe(score, _accuracy(network, test))
    return best


def _whitening(training_codes: Tensor) -> Callable[[Labelled], Labelled]:
    """The map that gives the training codes the mean 0 and the covariance I."""
    exact = training_codes.double()
    centre = exact.mean(0)
    variances, axes = torch.linalg.eigh(torch.atleast_2d(exact.T.cov()))
    whitener = axes / (variances + _LEAST_VARIANCE_SHARE * variances.max() + _TINY).sqrt()

    def whiten(part: Labelled) -> Labelled:
        codes, labels = part
        return ((codes - centre) @ whitener).float(), labels

    return whiten


@torch.no_grad()
def _accuracy(network: nn.Module, part: Labelled) -> float:
    codes, labels = part
    return accuracy(network(codes), labels)


def accuracy(logits: Tensor, labels: Tensor) -> float:
    """The share of rows whose largest logit is their label's."""
    return int((logits.argmax(1) == labels).sum()) / len(labels)


def leak_rows(probe_steps: int) -> int:
    """The rows that ``leak_metrics`` gets. They follow the probes' budget, so that a short run stays short."""
    return min(MAX_LEAK_ROWS, _LEAK_ROWS_A_STEP * probe_steps)


def leak_metrics(code: Tensor, s: Tensor, z: Tensor | None, rows: int, seed: int) -> dict[str, float]:
    """What ``depbench.audit`` reads of s from the code, given z, on at most so many random rows.

    The metrics are absent where the rows are too few for an audit, or s has too many labels.
    """
    if min(rows, len(code)) < FEW_ROWS.limit:  # The audit would doubt its own answer, and a metric cannot say so.
        return {}
    kept = torch.randperm(len(code), generator=torch.Generator().manual_seed(seed))[:rows]
    given = None if z is None else z.cpu()[kept]
    try:
        with torch.enable_grad():
            found = audit_checked(check_samples(code.cpu()[kept], s.cpu()[kept], given), seed)
    except (InputError, UnsupportedError):
        return {}
    return {
        "leak": found.leak,
        "leak_accuracy": found.accuracy,
        "leak_chance": found.chance,
        "leak_pvalue": found.pvalue,
    }


def distance_correlation(first: Tensor, second: Tensor) -> float:
    """The bias-corrected squared distance correlation: about 0 for independent codes, and 1 for equal ones.

    Columns are standardised. It needs at least four rows.
    """
    sums = tiled_sums(Metric(_standardised(first)), Metric(_standardised(second)), _TILE_ROWS)
    return float(squared_correlation(sums, unbiased=True))


def _standardised(codes: Tensor) -> Tensor:
    centred = codes.double() - codes.double().mean(0)
    return centred / centred.std(0).clamp(min=_TINY)
