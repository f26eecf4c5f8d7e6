"""A user's plain function ``f(x, y)`` as an estimator."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from depbench.core.errors import InputError, UnsupportedError, unknown_name
from depbench.core.options import construct
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples, Variable
from depbench.estimators.base import Estimator, settled
from depbench.estimators.strata import by_strata


@dataclass(frozen=True)
class Function:
    """A callable of two (rows, columns) matrices. It is given ``z`` and ``seed`` only if it names them."""

    label: str
    target: Callable[..., Any]
    options: Mapping[str, Any]

    @classmethod
    def of(cls, label: str, found: Callable[..., Any], options: Mapping[str, Any]) -> "Function":
        """The options go to a class's constructor, or to each call of a function."""
        function = (
            cls(label, construct(found, label, options), {}) if isinstance(found, type) else cls(label, found, options)
        )
        try:
            signature = function.signature
            named = list(signature.parameters.values())[2:]
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in named):
                known = [parameter.name for parameter in named if parameter.name != "z"]
                for name in set(function.options).difference(known):
                    raise unknown_name(f"{label} option", name, known)
            signature.bind(None, None, **function._keywords(None, 0))
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(f"{label} cannot be called as f(x, y): {error}.") from error
        return function

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.target.forward if isinstance(self.target, torch.nn.Module) else self.target)

    @cached_property
    def takes_arrays(self) -> bool:
        """By the annotation of x, or else by which of the two works on a small sample."""
        hint = str(next(iter(self.signature.parameters.values())).annotation)
        if "Tensor" in hint or "ndarray" in hint.lower():
            return "Tensor" not in hint
        if not isinstance(self._tried(lambda side: side.requires_grad_()), Exception):
            return False
        if not isinstance(on_arrays := self._tried(Tensor.numpy), Exception):
            return True
        if not isinstance(on_tensors := self._tried(Tensor.detach), Exception):
            return False
        raise InputError(
            f"{self.label} fails on two columns of 128 rows, as NumPy arrays ({on_arrays!r}) and as tensors "
            f"({on_tensors!r}). If it needs other data, annotate x as np.ndarray or torch.Tensor."
        )

    @cached_property
    def is_differentiable(self) -> bool:
        if self.takes_arrays:
            return False
        # It may need several columns.
        values = (self._tried(lambda side: side.requires_grad_(), columns) for columns in (1, 3))
        value = next((value for value in values if not isinstance(value, Exception)), None)
        return isinstance(value, Tensor) and value.requires_grad

    def __call__(self, x: Any, y: Any, z: Any = None, seed: int = 0) -> Any:
        return self.target(x, y, **self._keywords(z, seed))

    def _keywords(self, z: Any, seed: int) -> dict[str, Any]:
        offered = {
            name: value for name, value in (("z", z), ("seed", seed)) if name in list(self.signature.parameters)[2:]
        }
        return offered | dict(self.options)

    def _tried(self, convert: Callable[[Tensor], Any], columns: int = 1) -> Any:
        """Its value on made-up data, or what it raised."""
        with torch.inference_mode(False), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
            x, noise = Random(0).normal(2, 128, columns)
            try:
                # Times 1, since autograd forbids changing a leaf in place, and a real code is no leaf.
                return self(*(convert(side) * 1 for side in (x.clone(), x + noise)))
            except Exception as error:
                return error


@dataclass(frozen=True)
class FunctionEstimator(Estimator):
    """A function that takes no z is run within each level of a discrete one. Its ``measure`` is ``"mi"`` unless set."""

    function: Function

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.function.label)
        target = self.function.target
        traits = getattr(target, "traits", Estimator.traits)
        measure = getattr(target, "measure", traits.measure)
        object.__setattr__(self, "measure", measure)
        object.__setattr__(self, "traits", replace(traits, measure=measure))
        object.__setattr__(self, "min_rows", getattr(target, "min_rows", Estimator.min_rows))

    def truth_options(self) -> dict[str, Any]:
        return getattr(self.function.target, "truth_options", dict)()

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        if "z" in self.function.signature.parameters:
            return self._called(data.x, data.y, data.z, random)
        if not data.z.is_discrete:
            raise UnsupportedError(f"{self.name} has no argument z, so it conditions on a discrete z only.")
        return by_strata(self, data, "frequency", lambda part: self._called(part.x, part.y, part.z, random))

    def _called(self, x: Variable, y: Variable, z: Variable, random: Random) -> Estimate:
        sides: list[Any] = [_numbers(side) for side in (x, y, z) if side.width]
        if self.function.takes_arrays:
            sides = [side.cpu().numpy() for side in sides]
        with torch.enable_grad():  # It may train a network.
            value = self.function(sides[0], sides[1], sides[2] if z.width else None, random.seed())
        if isinstance(value, Tensor | np.ndarray) and value.reshape(-1).shape == (1,):
            value = value.item()
        if isinstance(value, Real):
            return Estimate(float(value), self.measure, diagnosed=False)
        if not isinstance(value, Estimate):
            raise InputError(f"{self.name} must return one number or a depbench.Estimate, not {described(value)}.")
        return settled(self, value)


def _numbers(side: Variable) -> Tensor:
    """Continuous columns, then discrete ones: in their own units, or as codes if they are text."""
    values = side.discrete_values
    return torch.cat([side.continuous, torch.where(values.isnan(), side.discrete.to(values), values)], 1)


def described(value: object) -> str:
    return f"a {type(value).__name__}" + (f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else "")
