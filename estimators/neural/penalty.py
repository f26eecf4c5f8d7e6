"""The neural bounds as penalties: ``update`` trains a critic, and the call scores the batch with it."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from depbench.core.batches import check_batch
from depbench.core.errors import InputError
from depbench.core.options import check_between, check_count
from depbench.core.randomness import Random
from depbench.estimators.neural import estimator as neural
from depbench.estimators.neural.critics import Critic
from depbench.estimators.neural.fitting import State, adam_step, training
from depbench.estimators.penalty import _COUNTERS, Penalty, Stratum, work_dtype
from depbench.estimators.transforms import standardize

_LABEL_FEATURES = 16
_PRIME = 2**31 - 1
_MAX_BLOCK = 1024


class NeuralPenalty(Penalty):
    """A bound on the batch's mutual information, from a critic of standardised columns. Each level of z has its own.

    The first ``update`` starts the critic at the Gaussian that fits the batch. A lower bound falls when its critic
    lags, so an encoder can lower it without removing anything: update it at every step.

    Args:
        steps: Adam steps in each ``update``.
        rate: Their learning rate.
        seed: Fixes the critic's initial weights.
    """

    family: ClassVar[type[neural.Neural]]
    _levels: Tensor
    _form: Tensor
    _states: Tensor

    def __init__(self, steps: int = 2, rate: float = 3e-3, seed: int = 0, strata: str = "frequency") -> None:
        super().__init__(strata)
        check_count("steps", steps)
        check_between("rate", rate)
        check_count("seed", seed, least=0)
        self.steps, self.rate, self.seed, self._method = steps, rate, seed, self.family()
        self.register_buffer("_levels", torch.zeros(0, 0, dtype=torch.long))
        self.register_buffer("_form", torch.zeros(0, dtype=torch.long))
        # The bits of float32 numbers, held as integers so that ``.half()`` on a parent module leaves Adam intact.
        self.register_buffer("_states", torch.zeros(0, 0, dtype=torch.int32))
        # Copies of the first two on the host, so that a step need not wait for the device.
        self._places: dict[tuple[int, ...], int] = {}
        self._known_form: list[int] = []

    def update(self, code: Tensor, s: Tensor, z: Tensor | None = None) -> None:
        code, s, z = check_batch(code, s, z, self.validate)
        if len(code) < self.min_rows:
            return
        with training(), torch.autocast(code.device.type, enabled=False):
            code, s, z = (side if side is None else side.detach().clone() for side in (code, s, z))  # type: ignore[assignment]
            # A copy: the last call's graph may still need the old weights.
            self._states = self._states.to(code.device, copy=True)
            for stratum in self.split(code, s, z)[0]:
                critic, x, y = self._prepared(stratum, torch.float32)
                if stratum.level not in self._places:
                    self._add(stratum, self._initial(critic, x, y))
                for _ in range(self.steps):
                    for part in _blocks(x, y):
                        adam_step(critic, self._method.bound(), self._state(stratum), *part, self.rate)

    def score(self, stratum: Stratum) -> Tensor:
        critic, x, y = self._prepared(stratum, work_dtype(stratum.code, stratum.s))
        is_known = stratum.level in self._places
        weights = self._state(stratum).weights if is_known else self._initial(critic, x.detach(), y.detach())
        terms = [self._method.bound().terms(critic.scores(weights.to(x), *part))[0] for part in _blocks(x, y)]
        return torch.cat(terms).mean()

    def score_batch(self, code: Tensor, s: Tensor, z: Tensor | None) -> Tensor:
        value = super().score_batch(code, s, z)
        # No true value is negative, so one that is well below 0 shows a critic that the code has left behind.
        self._counts[_COUNTERS.index("stale_batches")] += (value.detach() < -0.1).to(self._counts)
        return value

    def _prepared(self, stratum: Stratum, dtype: torch.dtype) -> tuple[Critic, Tensor, Tensor]:
        if self._known_form and _form_of(stratum) != self._known_form:
            raise InputError(
                "The columns or kinds of code, s and z differ from those of this penalty's first batch. "
                "Make a new penalty for them."
            )
        x, y = (_features(side, dtype) for side in (stratum.code, stratum.s))
        return self._method.critic(x.shape[1], y.shape[1], not stratum.s.is_floating_point()), x, y

    def _initial(self, critic: Critic, x: Tensor, y: Tensor) -> Tensor:
        return critic.initial(self._method.bound(), x, y, True, Random(self.seed, x.device))[None]

    def _add(self, stratum: Stratum, weights: Tensor) -> None:
        row = torch.cat([part.flatten() for part in State.at(weights)]).view(torch.int32)[None]
        self._states = torch.cat([self._states, row]) if self._places else row
        self._places[stratum.level], self._known_form = len(self._places), _form_of(stratum)
        self._levels = torch.tensor(list(self._places), device=row.device)
        self._form = torch.tensor(self._known_form, device=row.device)

    def _state(self, stratum: Stratum) -> State:
        row = self._states[self._places[stratum.level], None].view(torch.float32)
        weights, momentum, power, steps, memory = row.split([(row.shape[1] - 2) // 3] * 3 + [1, 1], 1)
        return State(weights, momentum, power, steps, memory[0])

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._places = {tuple(level): place for place, level in enumerate(self._levels.tolist())}
        self._known_form = self._form.tolist()


def _form_of(stratum: Stratum) -> list[int]:
    """The widths, negative for labels."""
    return [*(side.shape[1] * (1 if side.is_floating_point() else -1) for side in stratum[:2]), len(stratum.level)]


def _features(side: Tensor, dtype: torch.dtype) -> Tensor:
    """Z-scores, or a fixed random vector for each label. With no list of labels, new ones may come at any time."""
    if side.is_floating_point():
        return standardize(side).to(dtype)
    mixed = torch.arange(1, _LABEL_FEATURES + 1, device=side.device).expand(len(side), -1)
    for column in side.T:
        for _ in range(3):
            mixed = (mixed * 48271 + column[:, None] % _PRIME + 12345) % _PRIME
            mixed = mixed * mixed % _PRIME
    return (mixed.to(dtype) / _PRIME - 0.5) * math.sqrt(12)


def _blocks(x: Tensor, y: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Every k-th row together, so that time and memory grow with the rows, and a sorted batch is still mixed."""
    count = math.ceil(len(x) / _MAX_BLOCK)
    return [(x[None, start::count], y[None, start::count]) for start in range(count)]


class MinePenalty(NeuralPenalty):
    family = neural.Mine


class NwjPenalty(NeuralPenalty):
    family = neural.Nwj


class InfoNcePenalty(NeuralPenalty):
    family = neural.InfoNce


class SmilePenalty(NeuralPenalty):
    family = neural.Smile

    def __init__(
        self, steps: int = 2, rate: float = 3e-3, seed: int = 0, clip: float = 5.0, strata: str = "frequency"
    ) -> None:
        super().__init__(steps, rate, seed, strata)
        self._method = neural.Smile(clip=clip)


class ClubPenalty(NeuralPenalty):
    """It models s given the code."""

    family = neural.Club
