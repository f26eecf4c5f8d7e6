"""A user's plain function ``f(x, y)`` as an estimator or, if it is differentiable, as a penalty."""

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

from depbench.core.batches import working_dtype
from depbench.core.errors import InputError, UnsupportedError, unknown_name
from depbench.core.options import construct
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples, Variable
from depbench.estimators.base import Estimator, settled
from depbench.estimators.penalty import Penalty, Stratum
from depbench.estimators.strata import by_strata

# What a function takes is found by calling it on so many made-up rows, of one column and then of several.
_TRIAL_ROWS = 128
_TRIAL_WIDTHS = (1, 3)


@dataclass(frozen=True)
class Function:
    """A callable of two (rows, columns) matrices. It is given ``z`` and ``seed`` only if it names them."""

    label: str
    target: Callable[..., Any]
    options: Mapping[str, Any]

    @classmethod
    def of(cls, label: str, found: Callable[..., Any], options: Mapping[str, Any]) -> "Function":
        """The options go to a class's constructor, or to each call of a function."""
        if isinstance(found, type):
            found = construct(found, label, options)
            options = {}
        function = cls(label, found, options)
        try:
            function._check_options()
            function.signature.bind(None, None, **function._keywords(None, 0))
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(f"{label} cannot be called as f(x, y): {error}.") from error
        return function

    @cached_property
    def signature(self) -> inspect.Signature:
        if isinstance(self.target, torch.nn.Module):
            return inspect.signature(self.target.forward)
        return inspect.signature(self.target)

    @cached_property
    def takes_arrays(self) -> bool:
        """By the annotation of x, or else by which of the two works on a small sample."""
        hint = str(next(iter(self.signature.parameters.values())).annotation)
        if "Tensor" in hint:
            return False
        if "ndarray" in hint.lower():
            return True
        # NumPy's functions accept a plain tensor, but not one with a gradient, so that is tried first.
        if not isinstance(self._tried(Tensor.requires_grad_), Exception):
            return False
        on_arrays = self._tried(Tensor.numpy)
        if not isinstance(on_arrays, Exception):
            return True
        on_tensors = self._tried(Tensor.detach)
        if not isinstance(on_tensors, Exception):
            return False
        raise InputError(
            f"{self.label} fails on two columns of {_TRIAL_ROWS} rows, as NumPy arrays ({on_arrays!r}) and as tensors "
            f"({on_tensors!r}). If it needs other data, annotate x as np.ndarray or torch.Tensor."
        )

    @cached_property
    def is_differentiable(self) -> bool:
        if self.takes_arrays:
            return False
        for width in _TRIAL_WIDTHS:
            value = self._tried(Tensor.requires_grad_, width)
            if not isinstance(value, Exception):
                return isinstance(value, Tensor) and value.requires_grad
        return False

    def __call__(self, x: Any, y: Any, z: Any = None, seed: int = 0) -> Any:
        return self.target(x, y, **self._keywords(z, seed))

    @property
    def _after_variables(self) -> list[inspect.Parameter]:
        return list(self.signature.parameters.values())[2:]

    def _check_options(self) -> None:
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in self._after_variables):
            return
        known = [parameter.name for parameter in self._after_variables if parameter.name != "z"]
        for name in self.options:
            if name not in known:
                raise unknown_name(f"{self.label} option", name, known)

    def _keywords(self, z: Any, seed: int) -> dict[str, Any]:
        offered = {"z": z, "seed": seed}
        named = [parameter.name for parameter in self._after_variables if parameter.name in offered]
        return {name: offered[name] for name in named} | dict(self.options)

    def _tried(self, convert: Callable[[Tensor], Any], width: int = 1) -> Any:
        """Its value on made-up data, or what it raised."""
        with torch.inference_mode(False), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
            x, noise = Random(0).normal(2, _TRIAL_ROWS, width)
            y = x + noise
            try:
                # Times 1, since autograd forbids changing a leaf in place, and a real representation is no leaf.
                return self(convert(x.clone()) * 1, convert(y) * 1)
            except Exception as error:
                return error


@dataclass(frozen=True)
class FunctionEstimator(Estimator):
    """A function that takes no z is run within each level of a discrete one.

    It may have the attributes of an ``Estimator``: ``measure``, ``traits``, ``min_rows`` and ``truth_options``.
    """

    function: Function

    def __post_init__(self) -> None:
        target = self.function.target
        traits = getattr(target, "traits", Estimator.traits)
        measure = getattr(target, "measure", traits.measure)
        # These are class attributes of any other estimator, and the dataclass is frozen.
        object.__setattr__(self, "name", self.function.label)
        object.__setattr__(self, "measure", measure)
        object.__setattr__(self, "traits", replace(traits, measure=measure))
        object.__setattr__(self, "min_rows", getattr(target, "min_rows", Estimator.min_rows))

    def truth_options(self) -> dict[str, Any]:
        return getattr(self.function.target, "truth_options", dict)()

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        if "z" in self.function.signature.parameters:
            return self._called(data, random)
        if not data.z.is_discrete:
            raise UnsupportedError(f"{self.name} has no argument z, so it conditions on a discrete z only.")
        return by_strata(self, data, "frequency", lambda part: self._called(part, random))

    def _called(self, data: Samples, random: Random) -> Estimate:
        x, y, z = map(self._argument, (data.x, data.y, data.z))
        with torch.enable_grad():  # It may train a network.
            value = self.function(x, y, z, random.seed())
        if isinstance(value, Tensor | np.ndarray) and value.reshape(-1).shape == (1,):
            value = value.item()
        if isinstance(value, Real):
            return Estimate(float(value), self.measure, diagnosed=False)
        if not isinstance(value, Estimate):
            raise InputError(f"{self.name} must return one number or a depbench.Estimate, not {_described(value)}.")
        return settled(self, value)

    def _argument(self, variable: Variable) -> Tensor | np.ndarray | None:
        """Continuous columns, then discrete ones: in their own units, or as codes if they are text."""
        if variable.width == 0:
            return None
        discrete = torch.where(
            variable.is_text, variable.discrete.to(variable.discrete_values), variable.discrete_values
        )
        numbers = torch.cat([variable.continuous, discrete], 1)
        return numbers.cpu().numpy() if self.function.takes_arrays else numbers


def _described(value: object) -> str:
    """Its type, and its shape if it has one."""
    if hasattr(value, "shape"):
        return f"a {type(value).__name__} of shape {tuple(value.shape)}"
    return f"a {type(value).__name__}"


class FunctionPenalty(Penalty):
    """The function of each stratum's representation and s, with labels as floats."""

    def __init__(self, function: Function, strata: str = "frequency") -> None:
        super().__init__(strata)
        self.function = function
        self.min_rows = getattr(function.target, "min_rows", self.min_rows)  # type: ignore[misc]

    def score(self, stratum: Stratum) -> Tensor:
        dtype = working_dtype(stratum.code, stratum.s)
        value = self.function(stratum.code.to(dtype), stratum.s.to(dtype))
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise InputError(f"{self.function.label} must return a tensor of one number, not {_described(value)}.")
        return value.reshape(())
