"""Scoring a trained model: accuracy, probes for the nuisance, rates, and the dependence between its codes."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from depbench.downstream.data.images import Benchmark, Images, as_input
from depbench.downstream.dsf.model import Code, Model
from depbench.downstream.dsf.trainer import draw
from depbench.downstream.probes import distance_correlation, probe
from depbench.downstream.training import seeded

_PROBE_ROWS = 20_000
_AUDIT_ROWS = 1500


@dataclass(frozen=True)
class Encoded:
    """The codes of a set of images, in a random order, with their labels."""

    z_p: Code
    z_n: Code | None
    y: Tensor
    s: Tensor | None


def encode(model: Model, images: Images, batch: int) -> Encoded:
    """Echo noise comes from the rest of a batch. So batches are shuffled, and all of the size used in training."""
    order = torch.randperm(len(images), device=images.y.device)
    filled = order.repeat(math.ceil(batch / len(order)) + 1)[: batch * math.ceil(len(order) / batch)]
    parts = [images.take(rows) for rows in filled.split(batch)]
    codes = [model.encode(as_input(part.pixels), part.s if model.encodes_s else None) for part in parts]
    z_p, z_n = _joined([pair[0] for pair in codes], len(order)), [pair[1] for pair in codes if pair[1] is not None]
    labels = images.take(order)
    return Encoded(z_p, _joined(z_n, len(order)) if z_n else None, labels.y, labels.s)


def _joined(codes: list[Code], rows: int) -> Code:
    names = [name for name, value in vars(codes[0]).items() if value is not None]
    return Code(**{name: torch.cat([getattr(code, name) for code in codes])[:rows] for name in names})


@torch.no_grad()
def evaluate(
    model: Model, data: Benchmark, batch: int, probe_steps: int, seed: int, device: str = "cpu"
) -> tuple[dict[str, float], Encoded]:
    """The metrics that docs/dsf.md lists, and the codes of the test images."""
    batch = min(batch, len(data.train))
    model.eval()
    with seeded(seed, device):
        # A small training set is encoded several times, so that the probe cannot learn one draw of the noise.
        rows = torch.randperm(len(data.train), device=device).repeat(4)[:_PROBE_ROWS]
        sets = (draw(data.train.to(device), rows, tuple(data.angles)), data.validation.to(device), data.test.to(device))
        _, validation, test = parts = [encode(model, images, batch) for images in sets]
        metrics = _accuracies(model, test, "y_accuracy") | _accuracies(model, validation, "validation_y_accuracy")
        for name, images in data.shifted.items():
            if images.s is not None or not model.encodes_s:
                metrics |= _accuracies(model, encode(model, images.to(device), batch), f"y_accuracy_{name}")
    metrics |= _probed(parts, len(data.levels), probe_steps, seed)
    for prefix, part in (("", test), ("validation_", validation)):
        metrics[f"{prefix}s_majority"] = _majority(part.s)
    # What settings are chosen by: accuracy, less what the probe reads of s beyond always guessing its commonest level.
    leak = max(0.0, metrics["validation_s_accuracy"] - metrics["validation_s_majority"])
    metrics["validation_margin"] = metrics["validation_y_accuracy"] - leak
    metrics |= {"y_majority": _majority(test.y), "y_chance": 1 / data.classes, "s_chance": 1 / len(data.levels)}
    for name, code in (("rate_p", test.z_p), ("rate_n", test.z_n)):
        if code is not None and code.rate is not None:
            metrics[name] = float(code.rate.mean())
    if test.z_n is not None:
        for name, field in (("audit_dcor", "sample"), ("audit_dcor_mean_code", "mean")):
            metrics[name] = distance_correlation(*(getattr(code, field)[:_AUDIT_ROWS] for code in (test.z_p, test.z_n)))
    return metrics | {"test_rows": len(test.y)}, test


def _accuracies(model: Model, part: Encoded, name: str) -> dict[str, float]:
    codes = {name: part.z_p.sample, f"{name}_mean_code": part.z_p.expected}
    return {key: float((model.predictor(code).argmax(1) == part.y).double().mean()) for key, code in codes.items()}


def _probed(parts: list[Encoded], levels: int, steps: int, seed: int) -> dict[str, float]:
    views = {"s_accuracy": [part.z_p.sample for part in parts]}
    views["s_accuracy_mean_code"] = [part.z_p.mean for part in parts]
    if nuisance := [part.z_n.sample for part in parts if part.z_n is not None]:
        views["s_accuracy_nuisance_code"] = nuisance
    labels = [part.s for part in parts if part.s is not None]
    metrics: dict[str, float] = {}
    found = None
    for name, codes in views.items():
        if found is None or not torch.equal(codes[0], views["s_accuracy"][0]):  # Without noise the two are one.
            train, validation, test = zip(codes, labels, strict=True)
            found = probe(train, validation, test, levels, steps, seed)
        metrics |= {name: found.test, f"validation_{name}": found.validation}
    return metrics


def _majority(labels: Tensor | None) -> float:
    assert labels is not None
    return float(labels.bincount().max() / len(labels))
