"""The usual ways to erase an attribute from frozen embeddings.

Each function takes rows x (n, d) and their labels s (n,), and returns a map from new rows to erased rows of the same
shape. No map gets s. One argument of each function is its dial, which trades what is kept against what leaks. Random
draws come from torch's global generator.

Example:
    >>> import torch
    >>> s = torch.arange(400) % 2
    >>> x = torch.randn(400, 3) + 2.0 * s[:, None]
    >>> erased = leace(x, s)(x)
    >>> torch.allclose(erased[s == 0].mean(0), erased[s == 1].mean(0), atol=1e-4)
    True
"""

import warnings
from collections.abc import Callable
from copy import deepcopy

import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.nn import functional

from depbench.downstream.training import descend
from depbench.estimators.echo.channel import EchoChannel
from depbench.estimators.eraser.leace import Leace
from depbench.estimators.penalty import Penalty

Map = Callable[[Tensor], Tensor]

_BATCH = 256


# Linear maps


def leace(x: Tensor, s: Tensor, variance: float = 1.0) -> Map:
    """LEACE (Belrose et al. 2023), and then the leading principal axes that hold this share of the ``variance``.

    LEACE itself has no dial. Dropping axes gives it one, and keeps the class means equal.
    """
    erase = Leace.fit(x, s)
    if variance == 1:
        return erase
    variances, axes = _principal_axes(erase(x))
    count = int((variances.cumsum(0) < variance * variances.sum()).sum()) + 1
    project = _projection(x.mean(0), axes[:, :count])
    return lambda rows: project(erase(rows))


def iterated_projection(x: Tensor, s: Tensor, rounds: float) -> Map:
    """INLP (Ravfogel et al. 2020): fit a logistic regression, project its weights out, and repeat.

    It stops early where one more round would leave no direction.
    """
    directions_a_round = int(s.max())
    scaled = (x - x.mean(0)) / x.var(0).mean().sqrt()
    axes = torch.eye(x.shape[1]).to(x)
    for _ in range(min(round(rounds), (x.shape[1] - 1) // directions_a_round)):
        weights = torch.from_numpy(_logistic_regression(scaled @ axes, s).coef_).to(x)
        right_vectors = torch.linalg.svd(weights).Vh
        axes = axes @ right_vectors[directions_a_round:].T
    return _projection(x.mean(0), axes)


def predicted_label(x: Tensor, y: Tensor) -> Map:
    """The mean row of the class of y that a logistic regression predicts. It keeps nothing else."""
    centre = x.mean(0)
    scale = x.var(0).sum().sqrt()
    model = _logistic_regression((x - centre) / scale, y)
    means = torch.stack([x[y == label].mean(0) for label in model.classes_])

    def erase(rows: Tensor) -> Tensor:
        probabilities = model.predict_proba(((rows - centre) / scale).cpu().numpy())
        return means[torch.from_numpy(probabilities.argmax(1))]

    return erase


def _logistic_regression(x: Tensor, labels: Tensor) -> LogisticRegression:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # An unfinished fit serves as well here.
        return LogisticRegression(max_iter=30).fit(x.cpu().numpy(), labels.cpu().numpy())


def _principal_axes(x: Tensor) -> tuple[Tensor, Tensor]:
    """The variances (d,) and the axes (d, d) as columns, the largest first."""
    variances, axes = torch.linalg.eigh(torch.atleast_2d(x.T.cov()).double())
    return variances.flip(0).to(x), axes.flip(1).to(x)


def _projection(centre: Tensor, axes: Tensor) -> Map:
    return lambda rows: centre + (rows - centre) @ axes @ axes.T


# Steps against a probe's gradient


def probe_gradient(x: Tensor, s: Tensor, rounds: float, rounds_a_probe: int = 8) -> Map:
    """In the manner of MANCE++ (Avitan, Goldberg and Elazar 2026).

    LEACE comes first, and the two directions in which the classes' covariances differ most are projected out. Then in
    each round every row takes a short step that makes a network less sure of s, within the span of its nearest
    unedited rows. The network is trained further every few rounds, and new rows repeat the same steps.
    """
    centre = x.mean(0)
    scale = x.var(0).mean().sqrt()
    erase_means = Leace.fit(x, s)
    project = _projection(centre, _axes_of_equal_spread(erase_means(x), s))

    def start(rows: Tensor) -> Tensor:
        return (project(erase_means(rows)) - centre) / scale

    natural = start(x)
    edited = natural
    probe = _perceptron(x.shape[1], 256, int(s.max()) + 1).to(x.device)
    stages = []
    for rounds_left in range(round(rounds), 0, -rounds_a_probe):
        probe = _trained_further(probe, edited, s)
        stages.append((probe, min(rounds_left, rounds_a_probe)))
        edited = _descended(edited, natural, *stages[-1])

    def erase(rows: Tensor) -> Tensor:
        moved = start(rows)
        for stage in stages:
            moved = _descended(moved, natural, *stage)
        return centre + scale * moved

    return erase


def _axes_of_equal_spread(x: Tensor, s: Tensor, dropped: int = 2) -> Tensor:
    """All axes but those along which the classes' covariances lie furthest from the pooled one."""
    pooled = torch.atleast_2d(x.T.cov())
    gaps = torch.cat([x[s == label].T.cov(correction=0) - pooled for label in s.unique()]).double()
    axes = torch.linalg.eigh(gaps.T @ gaps).eigenvectors
    return axes[:, : max(1, x.shape[1] - dropped)].to(x)


def _trained_further(probe: nn.Module, x: Tensor, s: Tensor, steps: int = 150) -> nn.Module:
    """A copy. Its classes count equally, so it is least sure of s where its logits are equal."""
    probe = deepcopy(probe).requires_grad_()
    optimizer = torch.optim.AdamW(probe.parameters(), 2e-3, fused=True)
    class_weights = 1 / s.bincount().to(x)
    for rows in _batches(x, steps):
        descend(optimizer, functional.cross_entropy(probe(x[rows]), s[rows], class_weights))
    return probe.requires_grad_(False)


def _descended(
    x: Tensor, natural: Tensor, probe: nn.Module, rounds: int, neighbours: int = 16, max_step: float = 0.1
) -> Tensor:
    """Steps along the gradient times the neighbours' covariance, of at most ``max_step`` of their mean distance."""
    moved = []
    for rows in x.split(_BATCH):
        distances, nearest = torch.cdist(rows, natural).topk(min(neighbours + 1, len(natural)), largest=False)
        radius = distances[:, 1:].mean(1, keepdim=True)  # The nearest may be the row itself.
        local = natural[nearest[:, 1:]]
        local -= local.mean(1, keepdim=True)
        for _ in range(rounds):
            sureness, gradient = _sureness(probe, rows)
            direction = functional.normalize(((gradient[:, None] @ local.mT) @ local)[:, 0])
            to_equal_logits = sureness / (gradient * direction).sum(1, keepdim=True).clamp(min=1e-9)
            rows = rows - torch.minimum(to_equal_logits, max_step * radius) * direction
        moved.append(rows)
    return torch.cat(moved)


def _sureness(probe: nn.Module, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The length of each row's centred logits (n, 1), and its gradient (n, d)."""
    with torch.enable_grad():
        rows = rows.detach().requires_grad_()
        logits = probe(rows)
        lengths = (logits - logits.mean(1, keepdim=True)).norm(dim=1, keepdim=True)
        return lengths.detach(), torch.autograd.grad(lengths.sum(), rows)[0]


def _perceptron(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def _batches(x: Tensor, steps: int) -> list[Tensor]:
    return [torch.randperm(len(x), device=x.device)[:_BATCH] for _ in range(steps)]


# Autoencoders


def penalised_autoencoder(x: Tensor, s: Tensor, weight: float, penalty: Penalty, steps: int) -> Map:
    """An autoencoder whose noisy code pays ``weight`` × any penalty of its dependence on s."""
    return _trained_autoencoder(x, s, _PenalisedChannel(penalty), weight, steps)


def echo_autoencoder(x: Tensor, s: Tensor, weight: float, steps: int) -> Map:
    """An autoencoder whose code passes through the echo channel, and pays ``weight`` × its rate.

    No penalty sees s. The decoder is told it, so a code that is short of bits spends none on it (Moyer et al. 2018).
    """
    return _trained_autoencoder(x, s, _EchoChannel(), weight, steps)


class _Channel(nn.Module):
    """From the encoder's ``inputs_a_column`` outputs for each column of the code, to the code and its cost."""

    inputs_a_column = 1


class _PenalisedChannel(_Channel):
    """Standardises the code and adds noise. Without noise, an encoder hides s in folds too fine for any penalty."""

    def __init__(self, penalty: Penalty, noise: float = 0.4) -> None:
        super().__init__()
        self.standardise = nn.LazyBatchNorm1d(affine=False)
        self.penalty = penalty
        self.noise = noise

    def forward(self, outputs: Tensor, s: Tensor | None) -> tuple[Tensor, Tensor | None]:
        code = self.standardise(outputs) + self.noise * torch.randn_like(outputs)
        if s is None:
            return code, None
        self.penalty.update(code, s)
        return code, self.penalty(code, s)


class _EchoChannel(_Channel):
    """The clip sets the least rate of a column. With the whole batch and this tolerance, that is 0.04 nats."""

    inputs_a_column = 2

    def __init__(self, tolerance: float = 1e-3) -> None:
        super().__init__()
        self.channel = EchoChannel(_BATCH - 1, tolerance)

    def forward(self, outputs: Tensor, s: Tensor | None) -> tuple[Tensor, Tensor | None]:
        location, scale = outputs.chunk(2, dim=1)
        log_scale = self.channel.max_log_s(len(outputs)) + functional.logsigmoid(scale)
        code, rates = self.channel(location.tanh(), log_scale)
        return code, rates.mean()


class _Residual(nn.Module):
    """A linear map, plus a perceptron."""

    def __init__(self, inputs: int, outputs: int, hidden: int = 64) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        self.perceptron = _perceptron(inputs, hidden, outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.linear(inputs) + self.perceptron(inputs)


def _trained_autoencoder(
    x: Tensor,
    s: Tensor,
    channel: _Channel,
    weight: float,
    steps: int,
    max_axes: int = 64,
    max_code: int = 16,
    rate: float = 5e-3,
) -> Map:
    """Minimises the share of the variance that is lost + ``weight`` × the channel's cost.

    The networks read and rebuild the leading principal components. The decoder is told s, and the map returns its mean
    over s. The weight is warmed up over the first quarter of the steps, and the rate falls to 0 over the second half.
    """
    centre = x.mean(0)
    variances, axes = (leading[..., :max_axes] for leading in _principal_axes(x))
    scale = variances.mean().sqrt()
    components = (x - centre) @ axes / scale
    indicators = functional.one_hot(s).to(x)
    code_width = min(max_code, x.shape[1])
    encoder = _Residual(len(variances), channel.inputs_a_column * code_width)
    decoder = _Residual(code_width + indicators.shape[1], len(variances))
    model = nn.ModuleList([encoder, decoder, channel]).to(x.device)

    optimizer = torch.optim.Adam(model.parameters(), rate, betas=(0.5, 0.99), fused=True)
    for step, rows in enumerate(_batches(x, steps)):
        optimizer.param_groups[0]["lr"] = rate * min(1.0, 2 * (1 - step / steps))
        code, cost = channel(encoder(components[rows]), s[rows])
        error = functional.mse_loss(decoder(torch.cat([code, indicators[rows]], 1)), components[rows])
        descend(optimizer, error + weight * min(1.0, 4 * step / steps) * cost)
    model.eval().requires_grad_(False)

    def erase(rows: Tensor) -> Tensor:
        code, _ = channel(encoder((rows - centre) @ axes / scale), None)
        levels = torch.eye(indicators.shape[1]).to(x)
        rebuilt = torch.stack([decoder(torch.cat([code, level.expand(len(rows), -1)], 1)) for level in levels], -1)
        return centre + scale * (rebuilt @ indicators.mean(0)) @ axes.T

    return erase
