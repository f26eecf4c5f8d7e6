"""Scores of a frozen embedding, by probes and statistics that its training never saw.

``probe`` is the two-layer network by which the DSF and DIVA papers measure invariance. ``leak_metrics`` adds the
stronger verdict of ``depbench.audit``, and ``distance_correlation`` says how much two embeddings share.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from depbench.core.errors import InputError, UnsupportedError
from depbench.core.inputs import check_samples
from depbench.downstream.training import descend, seeded
from depbench.estimators.dcor.distances import Metric, squared_correlation, tiled_sums
from depbench.estimators.preprocessing import z_scores
from depbench.estimators.probes import driver
from depbench.estimators.probes.audit import FEW_ROWS, audit_checked
from depbench.estimators.probes.classifiers import Problem

Labelled = tuple[Tensor, Tensor]  # Embeddings (n, columns), and their labels (n,).

MAX_LEAK_ROWS = 2000  # Enough to show a leak of 0.01 nats, in seconds.


class Accuracies(NamedTuple):
    validation: float
    test: float


def probe(train: Labelled, validation: Labelled, test: Labelled, steps: int, seed: int) -> Accuracies:
    """The accuracy of a network that learns the labels from the whitened embeddings, in so many steps."""
    embeddings, labels = (torch.cat(parts).cpu().numpy() for parts in zip(train, validation, test, strict=True))
    ends = np.cumsum([len(train[1]), len(validation[1])])
    split = driver.Split(*np.split(np.arange(len(labels)), ends))
    probes = {"network": driver.Probe(partial(_two_layers, steps=steps))}
    found = driver.fit_probes(embeddings, labels, split, probes, seed=seed)["network"]
    return Accuracies(
        driver.accuracy(found.validation, labels[split.validation]), driver.accuracy(found.test, labels[split.test])
    )


def _two_layers(
    problem: Problem, steps: int, hidden: int = 128, batch: int = 256, rate: float = 0.02, check_every: int = 50
) -> np.ndarray:
    """The papers' probe as a classifier for the probe driver, at its most accurate step on the validation set.

    The audit's own network is regularised for wide inputs. On these narrow ones it is up to 0.03 less accurate.
    """
    train, labels, queries = map(torch.from_numpy, (problem.train, problem.train_labels, problem.queries))
    best_accuracy = -1.0
    with seeded(problem.seed, "cpu"), torch.enable_grad():
        network = nn.Sequential(nn.Linear(problem.width, hidden), nn.ReLU(), nn.Linear(hidden, problem.classes))
        optimizer = torch.optim.Adam(network.parameters(), fused=True)
        for steps_left in range(steps, 0, -1):
            optimizer.param_groups[0]["lr"] = rate * steps_left / steps
            rows = torch.randint(len(train), (batch,))
            descend(optimizer, nn.functional.cross_entropy(network(train[rows]), labels[rows]))
            if (steps_left - 1) % check_every:
                continue
            log_probs = network(queries).detach().log_softmax(1).numpy()
            score = driver.accuracy(log_probs[: len(problem.validation_labels)], problem.validation_labels)
            if score > best_accuracy:
                best_accuracy = score
                best = log_probs
    return best


def accuracy(logits: Tensor, labels: Tensor) -> float:
    """The share of rows whose largest logit is their label's."""
    return int((logits.argmax(1) == labels).sum()) / len(labels)


def balanced_accuracy(predicted: np.ndarray, labels: np.ndarray) -> float:
    """The mean recall of the classes that occur. Always answering the commonest class scores no better than chance."""
    return float(np.mean([np.mean(predicted[labels == label] == label) for label in np.unique(labels)]))


def majority(labels: Tensor) -> float:
    """The accuracy of always guessing the commonest label."""
    return int(labels.bincount().max()) / len(labels)


def leak_rows(probe_steps: int) -> int:
    """The rows that ``leak_metrics`` gets. They follow the probes' budget, so that a short run stays short."""
    return min(MAX_LEAK_ROWS, 2 * probe_steps)


def leak_metrics(embedding: Tensor, s: Tensor, z: Tensor | None, rows: int, seed: int) -> dict[str, float]:
    """What ``depbench.audit`` finds of s from the embedding, given z, on at most so many random rows.

    The metrics are absent where the rows are too few for an audit, or s has too many labels.
    """
    if min(rows, len(embedding)) < FEW_ROWS.limit:  # The audit would doubt its own answer, and a metric cannot say so.
        return {}
    kept = torch.randperm(len(embedding), generator=torch.Generator().manual_seed(seed))[:rows]
    given = None if z is None else z.cpu()[kept]
    try:
        with torch.enable_grad():
            found = audit_checked(check_samples(embedding.cpu()[kept], s.cpu()[kept], given), seed)
    except (InputError, UnsupportedError):
        return {}
    return {
        "leak": found.leak,
        "leak_accuracy": found.accuracy,
        "leak_chance": found.chance,
        "leak_pvalue": found.pvalue,
    }


def distance_correlation(first: Tensor, second: Tensor, tile_rows: int = 512) -> float:
    """The bias-corrected squared distance correlation: about 0 for independent embeddings, and 1 for equal ones.

    Columns are standardised. It needs at least four rows. A tile of distances should fit the cache.
    """
    sums = tiled_sums(Metric(z_scores(first.double())), Metric(z_scores(second.double())), tile_rows)
    return float(squared_correlation(sums, unbiased=True))
