"""Scores of a trained run. Nothing here feeds back into training."""

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from depbench.downstream.data.domains import Domains
from depbench.downstream.data.images import Images, as_input
from depbench.downstream.diva.model import Classifier, Diva, Gaussian
from depbench.downstream.diva.trainer import class_logits, classifier_of
from depbench.downstream.probes import distance_correlation, probe
from depbench.downstream.training import seeded

_SHOWN = 5


def class_scores(model: Diva | Classifier, images: Images) -> dict[str, float]:
    """With more than two classes, the AUC is the mean of each against the rest."""
    log_probs, y = class_logits(model, images).double().log_softmax(1).cpu(), images.y.cpu()
    hits = (log_probs.argmax(1) == y).double()
    # Log-odds keep their order where a probability would round to 1.
    classes = range(log_probs.shape[1])
    odds = [log_probs[:, c] - log_probs[:, [other for other in classes if other != c]].logsumexp(1) for c in classes]
    return {
        "accuracy": float(hits.mean()),
        "balanced_accuracy": sum(float(hits[y == c].mean()) for c in classes) / len(classes),
        "auc": sum(roc_auc_score((y == c).numpy(), odds[c].numpy()) for c in classes) / len(classes),
    }


def unseen_scores(model: Diva | Classifier, data: Domains, device: str) -> dict[str, float]:
    """On the unseen domain."""
    scores = class_scores(model, data.test.to(device)) | {"majority": _majority(data.test.y)}
    for name, images in data.other_tests.items():
        scores |= {f"{metric}_{name}": value for metric, value in class_scores(model, images.to(device)).items()}
    return scores


def audit(model: Diva | Classifier, data: Domains, probe_steps: int, seed: int, device: str) -> dict[str, float]:
    """On the training domains: the classes of the unlabelled one, and what the codes of held-out images share."""
    scores = {f"unlabelled_{name}": value for name, value in class_scores(model, data.unlabelled.to(device)).items()}
    parts = [part.to(device) for part in data.audit]
    z_y = [_encoded(classifier_of(model).encoder, part) for part in parts]
    train, validation, test = ((code.mean, _domains(part)) for code, part in zip(z_y, parts, strict=True))
    scores["domain_accuracy"] = probe(train, validation, test, len(data.names), probe_steps, seed).test
    scores["domain_majority"] = _majority(test[1])
    if isinstance(model, Diva):
        z_d = [_encoded(model.encoder_d, part) for part in parts[1:]]
        first, second = _joined(z_d), _joined(z_y[1:])
        with seeded(seed, device):
            scores["dcor"] = distance_correlation(first.sample(), second.sample())
        scores["dcor_mean_code"] = distance_correlation(first.mean, second.mean)
    return scores


@torch.no_grad()
def swaps(model: Diva, data: Domains, device: str) -> list[Tensor]:
    """Two sheets of bytes (channels, height, width), with z_d and then z_y swapped among a few held-out images.

    A row keeps one image's other codes, and a column lends its code. The diagonal is the plain reconstruction.
    """
    images = data.audit[2]
    domains = _domains(images).unique()
    rows = []
    for place in range(_SHOWN):  # One from each of several domains, with classes as varied as there are.
        domain = _domains(images) == domains[place * len(domains) // _SHOWN]
        wanted = domain & (images.y == (2 + 3 * place) % len(data.prior))
        rows.append(int((wanted if wanted.any() else domain).nonzero()[0]))
    codes = [code.mean for code in model.encode(as_input(images.pixels[rows].to(device)))]
    sheets = []
    for lent in (0, 2):
        mixed = [c.repeat(_SHOWN, 1) if i == lent else c.repeat_interleave(_SHOWN, 0) for i, c in enumerate(codes)]
        tiles = model.likelihood.mean(model.decode(*mixed)).unflatten(0, (_SHOWN, _SHOWN))
        sheets.append((255 * tiles.permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)).round().byte().cpu())
    return sheets


def _domains(images: Images) -> Tensor:
    assert images.s is not None
    return images.s


def _majority(labels: Tensor) -> float:
    return int(labels.bincount().max()) / len(labels)


@torch.no_grad()
def _encoded(encoder: torch.nn.Module, images: Images) -> Gaussian:
    return _joined([encoder(as_input(part)) for part in images.pixels.split(250)])


def _joined(parts: list[Gaussian]) -> Gaussian:
    return Gaussian(torch.cat([part.mean for part in parts]), torch.cat([part.deviation for part in parts]))
