"""The neural bounds as penalties: ``update`` trains a critic, and the call scores the batch with it.

The bounds and their critics are those of the estimators (see ``bounds``). The critic maximises the bound while the
encoder minimises it, so this is adversarial training with the critic's optimiser inside the penalty.
"""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from depbench.core.options import check_between, check_count
from depbench.core.randomness import Random
from depbench.estimators.neural import estimator as neural
from depbench.estimators.neural.critics import Critic
from depbench.estimators.neural.fitting import State, adam_step, training
from depbench.estimators.penalties.batch import Batch
from depbench.estimators.penalties.ops import choose, known
from depbench.estimators.penalties.state import RowFinder, changed_shapes_error, with_rows
from depbench.estimators.penalties.strata import Strata
from depbench.estimators.penalty import Penalty, Score
from depbench.estimators.transforms import standardize

_LABEL_FEATURES = 16
# A label is hashed by so many rounds of a Lehmer generator and a square, modulo this prime.
_PRIME = 2**31 - 1
_MULTIPLIER = 48271
_INCREMENT = 12345
_ROUNDS = 3
_MAX_BLOCK = 1024
_STALE_BELOW = -0.1  # No true value is negative, so one that is well below 0 shows a critic that has been left behind.

_DRAW_BLOCK = 16  # Torch makes normal draws in blocks of so many.
_FRACTION_BITS = 53


class NeuralPenalty(Penalty):
    """A bound on the batch's mutual information, from a critic of standardised columns. Each level of z has its own.

    The first ``update`` starts the critic at the Gaussian that fits the batch. A lower bound falls when its critic
    lags, so an encoder can lower it without removing anything: update it at every step, or never, and the training
    calls then do so. Weights repeat rows.

    Args:
        steps: Adam steps in each ``update``.
        rate: Their learning rate.
        seed: Fixes the critic's initial weights.

    Example:
        >>> import torch, depbench
        >>> code = torch.linspace(-1, 1, 64)
        >>> fair = depbench.penalty("infonce")
        >>> fair.update(code, code + 0.3 * torch.sin(40 * code))
        >>> bool(fair(code, code + 0.3 * torch.sin(40 * code)) > 0.5)
        True
    """

    family: ClassVar[type[neural.Neural]]
    _updates_itself = True
    _saved_numbers = ("_updates_itself",)
    _min_visible_variance = 1e-3

    _levels: Tensor
    _form: Tensor
    _states: Tensor

    def __init__(self, steps: int = 2, rate: float = 3e-3, seed: int = 0, strata: str = "frequency") -> None:
        super().__init__(strata)
        check_count("steps", steps)
        check_between("rate", rate)
        check_count("seed", seed, least=0)
        self.steps = steps
        self.rate = rate
        self.seed = seed
        self._method = self.family()
        self.register_state("_levels", torch.zeros(0, 0, dtype=torch.long))
        self.register_state("_form", torch.zeros(0, dtype=torch.long))
        # The bits of float32 numbers, held as integers so that no cast of a parent module touches them.
        self.register_state("_states", torch.zeros(0, 0, dtype=torch.int32))
        self._level_finder = RowFinder()
        self._known_form: list[int] = []  # A copy on the host, so that a step need not wait for the device.

    def update_strata(self, strata: Strata) -> None:
        level = _level(strata)
        critic, x, y = self._critic_and_features(strata, torch.float32)
        is_finite = known((x.sum() + y.sum()).isfinite())
        if self._slot(level) is None:
            if not is_finite:
                return
            self._add(strata, self._initial(critic, x, y))
        before = self._states
        self._states = before.clone()  # The last call's graph may still need the old weights.
        with training():
            for _ in range(self.steps):
                for part in _blocks(x, y):
                    adam_step(critic, self._method.bound(), self._state(level), *part, self.rate)
        self._states = choose(is_finite, self._states, before)

    def score_strata(self, strata: Strata) -> Tensor:
        level = _level(strata)
        critic, x, y = self._critic_and_features(strata, strata.dtype)
        if self._slot(level) is not None:
            weights = self._state(level).weights
        else:
            weights = self._initial(critic, x.detach().nan_to_num(0, 0, 0), y.detach().nan_to_num(0, 0, 0))
        terms = [self._method.bound().terms(critic.scores(weights.to(x), *part))[0] for part in _blocks(x, y)]
        return torch.cat(terms).mean()

    def score_batch(self, batch: Batch, model: tuple[int, ...]) -> Score:
        score = super().score_batch(batch, model)
        return score._replace(is_stale=known(score.value.detach() < _STALE_BELOW))

    def _critic_and_features(self, strata: Strata, dtype: torch.dtype) -> tuple[Critic, Tensor, Tensor]:
        if self._known_form and _form_of(strata) != self._known_form:
            raise changed_shapes_error()
        strata = strata.repeated()
        x = _features(strata.code, dtype)
        y = _features(strata.s, dtype)
        return self._method.critic(x.shape[1], y.shape[1], not strata.s.is_floating_point()), x, y

    def _initial(self, critic: Critic, x: Tensor, y: Tensor) -> Tensor:
        random = _Float32Random(self.seed, x.device, x.dtype)
        return critic.initial(self._method.bound(), x, y, True, random, x.dtype)[None]

    def _add(self, strata: Strata, weights: Tensor) -> None:
        row = torch.cat([part.flatten() for part in State.at(weights)]).view(torch.int32)[None]
        self._states = torch.cat([self._states, row]) if len(self._levels) else row
        self._levels = with_rows(self._levels, self._levels.new_tensor([_level(strata)]))
        self._known_form = _form_of(strata)
        self._form = torch.tensor(self._known_form, device=row.device)

    def _is_fitted(self) -> bool:
        return len(self._levels) > 0

    def _slot(self, level: tuple[int, ...]) -> int | None:
        return self._level_finder.find(self._levels, level)

    def _state(self, level: tuple[int, ...]) -> State:
        row = self._states[self._slot(level), None].view(torch.float32)
        size = (row.shape[1] - 2) // 3
        weights, momentum, power, steps, memory = row.split([size, size, size, 1, 1], 1)
        return State(weights, momentum, power, steps, memory[0])

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._known_form = self._form.tolist()


def _level(strata: Strata) -> tuple[int, ...]:
    assert strata.level is not None
    return strata.level


def _form_of(strata: Strata) -> list[int]:
    """The widths of the variables, negative for labels, and that of the level."""
    widths = [
        variable.shape[1] if variable.is_floating_point() else -variable.shape[1]
        for variable in (strata.code, strata.s)
    ]
    return [*widths, len(_level(strata))]


def _features(variable: Tensor, dtype: torch.dtype) -> Tensor:
    """Z-scores, or a fixed random vector for each label. With no list of labels, new ones may come at any time."""
    if variable.is_floating_point():
        return standardize(variable).to(dtype)
    mixed = torch.arange(1, _LABEL_FEATURES + 1, device=variable.device).expand(len(variable), -1)
    for column in variable.T:
        for _ in range(_ROUNDS):
            mixed = (mixed * _MULTIPLIER + column[:, None] % _PRIME + _INCREMENT) % _PRIME
            mixed = mixed * mixed % _PRIME
    return (mixed.to(dtype) / _PRIME - 0.5) * math.sqrt(12)  # Uniform, with a variance of 1.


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
    """It models s given the representation."""

    family = neural.Club


class _Float32Random(Random):
    """The draws of ``Random``, with no float64 tensor on the way to float32 ones: Apple's GPUs have none.

    Torch's float32 draws are another stream, which would change what a seed means. So this takes the generator's
    bits, and does torch's float64 Box-Muller transform in NumPy.
    """

    def normal(self, *shape: int) -> Tensor:
        count = int(np.prod(shape))
        assert count % _DRAW_BLOCK == 0
        bits = torch.empty(count, dtype=torch.long, device="cpu").random_(generator=self._generator).numpy()
        uniform = (bits % 2**_FRACTION_BITS / 2**_FRACTION_BITS).reshape(-1, 2, _DRAW_BLOCK // 2)
        radius = np.sqrt(-2 * np.log(1 - uniform[:, 0]))
        angle = 2 * np.pi * uniform[:, 1]
        draws = np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).reshape(shape)
        return torch.as_tensor(draws.astype(str(self.dtype).removeprefix("torch.")), device=self.device)
