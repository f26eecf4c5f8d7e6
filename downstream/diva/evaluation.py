"""Scores of a trained run. Nothing here feeds back into training."""

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from depbench.core.leakage import selection_score
from depbench.downstream.data.domains import Domains
from depbench.downstream.data.images import Images, as_input, joined
from depbench.downstream.diva.model import Classifier, Diva, Gaussian
from depbench.downstream.diva.trainer import SCORED_AT_ONCE, class_logits, classifier_of
from depbench.downstream.probes import (
    accuracy,
    balanced_accuracy,
    distance_correlation,
    leak_metrics,
    leak_rows,
    majority,
    probe,
)
from depbench.downstream.training import seeded

_SHOWN = 5  # Images along each side of a sheet of swaps.


def class_scores(model: Diva | Classifier, images: Images) -> dict[str, float]:
    """With more than two classes, the AUC is the mean of each against the rest."""
    log_probs = class_logits(model, images).cpu().double().log_softmax(1)
    y = images.y.cpu()
    classes = range(log_probs.shape[1])
    aucs = [roc_auc_score((y == label).numpy(), _log_odds(log_probs, label).numpy()) for label in classes]
    return {
        "accuracy": accuracy(log_probs, y),
        "balanced_accuracy": balanced_accuracy(log_probs.argmax(1).numpy(), y.numpy()),
        "auc": sum(aucs) / len(classes),
    }


def _log_odds(log_probs: Tensor, label: int) -> Tensor:
    """Of one class against the rest. They keep their order where a probability would round to 1."""
    others = [other for other in range(log_probs.shape[1]) if other != label]
    return log_probs[:, label] - log_probs[:, others].logsumexp(1)


def unseen_scores(model: Diva | Classifier, data: Domains, device: str) -> dict[str, float]:
    """On the unseen domain."""
    scores = class_scores(model, data.test.to(device))
    scores["majority"] = majority(data.test.y)
    for name, images in data.other_tests.items():
        scores |= {f"{metric}_{name}": value for metric, value in class_scores(model, images.to(device)).items()}
    return scores


def audit(
    model: Diva | Classifier, data: Domains, probe_steps: int, seed: int, device: str, with_leak: bool = True
) -> dict[str, float]:
    """On the training domains: how well held-out and unlabelled images are classified, and what the embeddings share.

    Args:
        with_leak: Also run ``depbench.audit``, which takes as long as a light training.
    """
    unlabelled = class_scores(model, data.unlabelled.to(device))
    scores = {f"unlabelled_{name}": value for name, value in unlabelled.items()}
    parts = [part.to(device) for part in data.audit]
    z_y = [_encoded(classifier_of(model).encoder, part) for part in parts]
    train, validation, test = ((embedding.mean, part.known_s) for embedding, part in zip(z_y, parts, strict=True))
    probed = probe(train, validation, test, probe_steps, seed)
    scores["domain_accuracy"] = probed.test
    scores["domain_majority"] = majority(parts[-1].known_s)
    validation_logits = class_logits(model, parts[1])
    scores["validation_accuracy"] = accuracy(validation_logits, parts[1].y)
    predicted = validation_logits.argmax(1).cpu().numpy()
    scores["validation_balanced_accuracy"] = balanced_accuracy(predicted, parts[1].y.cpu().numpy())
    scores["validation_domain_accuracy"] = probed.validation
    scores["validation_merit"] = selection_score(
        scores["validation_balanced_accuracy"], probed.validation, majority(parts[1].known_s)
    )
    # The probe's training images may have trained the model too, so the rest leaves them out.
    held_out = joined(parts[1:])
    held_out_z_y = _joined(z_y[1:])
    if with_leak:
        scores |= leak_metrics(held_out_z_y.mean, held_out.known_s, held_out.y, leak_rows(probe_steps), seed)
    if isinstance(model, Diva):
        held_out_z_d = _joined([_encoded(model.encoder_d, part) for part in parts[1:]])
        with seeded(seed, device):
            scores["dcor"] = distance_correlation(held_out_z_d.sample(), held_out_z_y.sample())
        scores["dcor_mean_code"] = distance_correlation(held_out_z_d.mean, held_out_z_y.mean)
    return scores


@torch.no_grad()
def swaps(model: Diva, data: Domains, device: str) -> list[Tensor]:
    """Two sheets of bytes (channels, height, width), with z_d and then z_y swapped among a few held-out images.

    A row keeps one image's other embeddings, and a column lends its own. The diagonal is the plain reconstruction.
    """
    _, _, images = data.audit
    shown = images.pixels[_varied_rows(images, len(data.prior))]
    z_d, z_x, z_y = (embedding.mean for embedding in model.encode(as_input(shown.to(device))))
    return [
        _sheet(model, _by_column(z_d), _by_row(z_x), _by_row(z_y)),
        _sheet(model, _by_row(z_d), _by_row(z_x), _by_column(z_y)),
    ]


def _varied_rows(images: Images, classes: int) -> list[int]:
    """One image from each of several domains, with classes as varied as there are."""
    domains = images.known_s.unique()
    rows = []
    for place in range(_SHOWN):
        in_domain = images.known_s == domains[place * len(domains) // _SHOWN]
        wanted = in_domain & (images.y == (2 + 3 * place) % classes)
        candidates = wanted if wanted.any() else in_domain
        rows.append(int(candidates.nonzero()[0]))
    return rows


def _by_row(embedding: Tensor) -> Tensor:
    return embedding.repeat_interleave(_SHOWN, 0)


def _by_column(embedding: Tensor) -> Tensor:
    return embedding.repeat(_SHOWN, 1)


def _sheet(model: Diva, z_d: Tensor, z_x: Tensor, z_y: Tensor) -> Tensor:
    pictures = model.likelihood.mean(model.decode(z_d, z_x, z_y))
    tiles = pictures.unflatten(0, (_SHOWN, _SHOWN))  # (row, column, channel, y, x)
    sheet = tiles.permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
    return (255 * sheet).round().byte().cpu()


@torch.no_grad()
def _encoded(encoder: torch.nn.Module, images: Images) -> Gaussian:
    return _joined([encoder(as_input(part)) for part in images.pixels.split(SCORED_AT_ONCE)])


def _joined(parts: list[Gaussian]) -> Gaussian:
    return Gaussian(torch.cat([part.mean for part in parts]), torch.cat([part.deviation for part in parts]))
