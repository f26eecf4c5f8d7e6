"""The network probe: two hidden layers, stopped on the choosing rows."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from depbench.core.devices import full_precision
from depbench.estimators.probes.lesson import Lesson

CPU = torch.device("cpu")
HIDDEN = (96, 48)
BATCH = 256
LEARNING_RATE = 0.015
WEIGHT_DECAY = 0.6  # Strong enough to prune the columns that tell nothing.
MAX_STEPS = 1500
STEPS_A_CHECK = 20
# An interaction of several columns shows no gain at first, so the patience is long. Few rows are learned by heart
# long before it ends, so it is also bounded in passes over them.
PATIENCE_STEPS = 200
PATIENCE_EPOCHS = 40
LEAST_GAIN = 3e-3  # In nats a row. A smaller gain is kept, but earns no more patience.
AVERAGING = 0.1  # Predictions use a running mean of the weights, which removes the noise of the last steps.


def network(lesson: Lesson) -> np.ndarray:
    """A perceptron trained by AdamW. It leaves the global generators and the caller's autograd modes alone."""
    with torch.inference_mode(False), torch.enable_grad(), full_precision(CPU):
        weights = _trained(lesson)
        return _predict(weights, lesson.asked)


def _trained(lesson: Lesson) -> list[Tensor]:
    generator = torch.Generator().manual_seed(lesson.seed)
    features = torch.from_numpy(lesson.train)
    labels = torch.from_numpy(lesson.train_labels)
    weights = _initial_weights(lesson, generator)
    optimizer = torch.optim.AdamW(weights, lr=LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    averaged = [weight.detach().clone() for weight in weights]
    batch = min(BATCH, len(labels))
    patience = min(PATIENCE_STEPS, PATIENCE_EPOCHS * len(labels) // batch)

    best = averaged
    best_score = -math.inf
    last_gain = 0
    for step in range(1, MAX_STEPS + 1):
        rows = torch.randint(len(labels), (batch,), generator=generator, device=CPU)
        optimizer.zero_grad()
        functional.cross_entropy(_logits(weights, features[rows]), labels[rows]).backward()
        optimizer.step()
        for mean, weight in zip(averaged, weights, strict=True):
            mean.lerp_(weight.detach(), AVERAGING)
        if step % STEPS_A_CHECK:
            continue
        score = lesson.score(_predict(averaged, lesson.choosing))
        if score > best_score + LEAST_GAIN:
            last_gain = step
        if score > best_score:
            best_score = score
            best = [mean.clone() for mean in averaged]
        if step - last_gain >= patience:
            break
    return best


def _initial_weights(lesson: Lesson, generator: torch.Generator) -> list[Tensor]:
    """A matrix and a bias for each layer. The last bias starts at the shares of the classes."""
    weights = []
    for inputs, outputs in pairwise((lesson.width, *HIDDEN, lesson.classes)):
        matrix = torch.randn(outputs, inputs, generator=generator, dtype=torch.float32, device=CPU) / math.sqrt(inputs)
        weights += [matrix, torch.zeros(outputs, dtype=torch.float32, device=CPU)]
    weights[-1] = torch.tensor(np.log(lesson.shares), dtype=torch.float32, device=CPU)
    return [weight.requires_grad_() for weight in weights]


def _logits(weights: list[Tensor], features: Tensor) -> Tensor:
    *hidden, last = zip(weights[::2], weights[1::2], strict=True)
    for matrix, bias in hidden:
        features = functional.linear(features, matrix, bias).relu()
    return functional.linear(features, *last)


def _predict(weights: list[Tensor], features: np.ndarray) -> np.ndarray:
    return _logits(weights, torch.from_numpy(features)).double().log_softmax(1).numpy()
