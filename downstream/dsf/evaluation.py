"""Scoring a trained model: accuracy, probes for the nuisance, rates, and the dependence between its embeddings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from depbench.core.leakage import selection_score
from depbench.downstream.data.images import Benchmark, Images
from depbench.downstream.dsf.methods import Embedding, Model
from depbench.downstream.dsf.trainer import draw
from depbench.downstream.probes import (
    Accuracies,
    accuracy,
    distance_correlation,
    leak_metrics,
    leak_rows,
    majority,
    probe,
)
from depbench.downstream.training import seeded

_PROBE_ROWS = 20_000  # A probe of 128 units learns no more from further rows.
_PROBE_PASSES = 4  # A small training set is encoded several times, so that a probe cannot learn one draw of the noise.
_AUDIT_ROWS = 1500  # The audit's time grows with their square.


@dataclass(frozen=True)
class Encoded:
    """The embeddings of a set of images, in a random order, with their labels."""

    z_p: Embedding
    z_n: Embedding | None
    y: Tensor
    s: Tensor | None


def encode(model: Model, images: Images, batch: int) -> Encoded:
    """Echo noise comes from the rest of a batch. So batches are shuffled, and all of the size used in training."""
    order = torch.randperm(len(images), device=images.y.device)
    predictive = []
    nuisance = []
    for rows in _full_batches(order, batch):
        part = images.take(rows)
        z_p, z_n = model.encode(part.inputs(), part.s if model.encodes_s else None)
        predictive.append(z_p)
        if z_n is not None:
            nuisance.append(z_n)
    shuffled = images.take(order)
    all_nuisance = _joined(nuisance, len(order)) if nuisance else None
    return Encoded(_joined(predictive, len(order)), all_nuisance, shuffled.y, shuffled.s)


def _full_batches(order: Tensor, batch: int) -> Sequence[Tensor]:
    """The rows in batches. The last is filled up by starting again."""
    length = batch * math.ceil(len(order) / batch)
    repeated = order.repeat(math.ceil(length / len(order)))
    return repeated[:length].split(batch)


def _joined(embeddings: list[Embedding], rows: int) -> Embedding:
    """The first so many rows of these batches."""
    fields = {}
    for name, value in vars(embeddings[0]).items():
        if value is not None:
            fields[name] = torch.cat([getattr(embedding, name) for embedding in embeddings])[:rows]
    return Embedding(**fields)


@torch.no_grad()
def evaluate(
    model: Model,
    data: Benchmark,
    batch: int,
    probe_steps: int,
    seed: int,
    device: str = "cpu",
    audit_rows: int | None = None,
) -> tuple[dict[str, float], Encoded]:
    """The metrics that results/dsf/README.md lists, and the embeddings of the test images."""
    batch = min(batch, len(data.train))
    model.eval()
    with seeded(seed, device):
        train = encode(model, _probe_images(data, device), batch)
        validation = encode(model, data.validation.to(device), batch)
        test = encode(model, data.test.to(device), batch)
        metrics = _accuracies(model, test, "y_accuracy")
        metrics |= _accuracies(model, validation, "validation_y_accuracy")
        metrics |= _shifted_accuracies(model, data, batch, device)
    metrics |= _probed([train, validation, test], probe_steps, seed)
    metrics["s_majority"] = majority(_nuisance_labels(test))
    metrics["validation_s_majority"] = majority(_nuisance_labels(validation))
    metrics["validation_margin"] = _validation_margin(metrics)
    metrics["validation_merit"] = selection_score(
        metrics["validation_y_accuracy"], metrics["validation_s_accuracy"], metrics["validation_s_majority"]
    )
    metrics["y_majority"] = majority(test.y)
    metrics["y_chance"] = 1 / data.classes
    metrics["s_chance"] = 1 / len(data.levels)
    metrics |= _rates(test)
    metrics |= _audit(test)
    metrics |= _leaks(test, audit_rows or leak_rows(probe_steps), leak_rows(probe_steps), seed)
    metrics["test_rows"] = len(test.y)
    return metrics, test


def _probe_images(data: Benchmark, device: str) -> Images:
    rows = torch.randperm(len(data.train), device=device).repeat(_PROBE_PASSES)[:_PROBE_ROWS]
    return draw(data.train.to(device), rows, tuple(data.angles))


def _accuracies(model: Model, part: Encoded, name: str) -> dict[str, float]:
    return {
        name: accuracy(model.predict(part.z_p.sample), part.y),
        f"{name}_mean_code": accuracy(model.predict(part.z_p.expected), part.y),
    }


def _shifted_accuracies(model: Model, data: Benchmark, batch: int, device: str) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for name, images in data.shifted.items():
        if model.encodes_s and images.s is None:
            continue
        metrics |= _accuracies(model, encode(model, images.to(device), batch), f"y_accuracy_{name}")
    return metrics


def _probed(parts: list[Encoded], steps: int, seed: int) -> dict[str, float]:
    """How well s is predicted from each view of the training, validation and test embeddings."""
    labels = [_nuisance_labels(part) for part in parts]

    def probed(embeddings: list[Tensor]) -> Accuracies:
        train, validation, test = zip(embeddings, labels, strict=True)
        return probe(train, validation, test, steps, seed)

    found = {"s_accuracy": probed([part.z_p.sample for part in parts])}
    if torch.equal(parts[0].z_p.sample, parts[0].z_p.mean):  # Without noise the two are one.
        found["s_accuracy_mean_code"] = found["s_accuracy"]
    else:
        found["s_accuracy_mean_code"] = probed([part.z_p.mean for part in parts])
    nuisance = [part.z_n.sample for part in parts if part.z_n is not None]
    if nuisance:
        found["s_accuracy_nuisance_code"] = probed(nuisance)
    metrics = {}
    for name, scores in found.items():
        metrics[name] = scores.test
        metrics[f"validation_{name}"] = scores.validation
    return metrics


def _validation_margin(metrics: dict[str, float]) -> float:
    """Accuracy, less the probe's accuracy on s beyond that of guessing its commonest level."""
    leak = max(0.0, metrics["validation_s_accuracy"] - metrics["validation_s_majority"])
    return metrics["validation_y_accuracy"] - leak


def _rates(test: Encoded) -> dict[str, float]:
    metrics = {}
    for name, embedding in (("rate_p", test.z_p), ("rate_n", test.z_n)):
        if embedding is not None and embedding.rate is not None:
            metrics[name] = float(embedding.rate.mean())
    return metrics


def _audit(test: Encoded) -> dict[str, float]:
    if test.z_n is None:
        return {}
    return {
        "audit_dcor": distance_correlation(test.z_p.sample[:_AUDIT_ROWS], test.z_n.sample[:_AUDIT_ROWS]),
        "audit_dcor_mean_code": distance_correlation(test.z_p.mean[:_AUDIT_ROWS], test.z_n.mean[:_AUDIT_ROWS]),
    }


def _leaks(test: Encoded, rows: int, mean_rows: int, seed: int) -> dict[str, float]:
    """The mean of a noisy embedding leaks plainly, so fewer rows show it."""
    sampled = leak_metrics(test.z_p.sample, _nuisance_labels(test), None, rows, seed)
    of_mean = sampled
    if not torch.equal(test.z_p.sample, test.z_p.mean):
        of_mean = leak_metrics(test.z_p.mean, _nuisance_labels(test), None, mean_rows, seed)
    return sampled | {f"{name}_mean_code": value for name, value in of_mean.items()}


def _nuisance_labels(part: Encoded) -> Tensor:
    assert part.s is not None
    return part.s
