"""``check``: the conformance suite for estimators and penalties, which ``depbench check`` runs.

It asks of a method what scikit-learn's ``check_estimator`` asks of a model: that it behaves, whatever its accuracy. A
seed must repeat, inputs must stay as they are, independent data must score near 0, awkward data must give no NaN, and a
penalty's gradient must be that of its value. The data are small Gaussian samples, of the simplest kind that the method
takes. A method that refuses a check's data with ``UnsupportedError`` skips that check.

To add a check, add a method to ``_EstimatorChecks`` or ``_PenaltyChecks``.
"""

import copy
import io
import math
import random as python_random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from depbench.core.devices import check_device
from depbench.core.errors import InputError, UnsupportedError
from depbench.core.inputs import check_samples
from depbench.core.randomness import Random
from depbench.estimators import registry
from depbench.estimators.api import estimate, estimate_checked
from depbench.estimators.base import Estimator
from depbench.estimators.calls import configured
from depbench.estimators.penalty import Penalty

ROWS = 160


@dataclass(frozen=True)
class CheckResult:
    """One check of ``depbench.check``.

    Attributes:
        name: The check, such as ``"seeding"``.
        role: ``"estimator"`` or ``"penalty"``.
        status: ``"passed"``, ``"failed"``, or ``"skipped"`` where the method refused the check's data.
        message: Why it did not pass.

    Example:
        >>> import depbench
        >>> depbench.check("cca")[0]
        CheckResult(name='result', role='estimator', status='passed', message='')
    """

    name: str
    role: str
    status: str
    message: str = ""


def check(method: Any, /, *, device: str | torch.device = "cpu", **options: Any) -> list[CheckResult]:
    """Run the conformance suite on a method: as an estimator, as a penalty, or as both, whichever it is.

    Passing shows that a method behaves, not that it is accurate.

    Args:
        method: A name, a ``module:name``, a function, a class, or an ``Estimator`` or ``Penalty`` object.
        device: Where the checks' data lies.
        **options: The method's own.

    Returns:
        One result for each check, in each role.

    Raises:
        InputError: The method cannot be loaded or made, or is neither an estimator nor a penalty.

    Example:
        >>> import depbench
        >>> def always_one(x, y):
        ...     return 1.0
        >>> [result.name for result in depbench.check(always_one) if result.status == "failed"]
        ['independence', 'conditioning']
    """
    place = check_device(device)
    results = []
    with _kept_generators(), torch.enable_grad():
        roles = _roles(method, options)
        if Estimator in roles:
            estimator = configured(method, options, registry.estimator)
            data = _suitable_data(place, lambda data: estimate(estimator, *data.draw()))
            results += _run(_EstimatorChecks(estimator, data), "estimator")
        if Penalty in roles:
            make = partial(_fresh_penalty, method, options, place)
            make()  # A bad option is bad input, and not a failure of every check.
            data = _suitable_data(place, lambda data: _scored(make(), *data.draw()))
            results += _run(_PenaltyChecks(make, data), "penalty")
    return results


def _roles(method: Any, options: dict[str, Any]) -> list[type]:
    if isinstance(method, Estimator | Penalty):
        if options:
            raise InputError(f"Options {sorted(options)} go to the constructor when you pass an object.")
        return [base for base in (Estimator, Penalty) if isinstance(method, base)]
    roles = registry.roles(method, **options)
    if not roles:
        raise InputError(f"{method} is only a test, and the checks are of estimators and penalties.")
    return roles


def _fresh_penalty(method: Any, options: dict[str, Any], place: torch.device) -> Penalty:
    if isinstance(method, Penalty):
        return copy.deepcopy(method).to(place)
    return registry.penalty(method, **options).to(place)


def _run(checks: object, role: str) -> list[CheckResult]:
    """Each public method of ``checks`` is one check. They run in the order in which they are written."""
    names = [name for name in vars(type(checks)) if not name.startswith("_")]
    return [CheckResult(name.replace("_", "-"), role, *_outcome(getattr(checks, name))) for name in names]


def _outcome(run: Callable[[], None]) -> tuple[str, str]:
    """The status and the message."""
    try:
        run()
    except UnsupportedError as error:
        return "skipped", str(error)
    except CheckError as error:
        return "failed", str(error)[:1].upper() + str(error)[1:]
    except Exception as error:
        return "failed", f"{type(error).__name__}: {error}"
    return "passed", ""


# What the checks share.


class CheckError(Exception):
    """What a check raises, in place of an assertion that ``python -O`` would drop."""


def _require(holds: object, message: str) -> None:
    if not holds:
        raise CheckError(message)


@contextmanager
def _case(name: str, allowed: type[Exception] = UnsupportedError) -> Iterator[None]:
    """Names the case in a failure. A refusal with a reason is no failure."""
    try:
        yield
    except allowed:
        pass
    except CheckError as error:
        raise CheckError(f"With {name}: {error}") from error
    except Exception as error:
        raise CheckError(f"With {name}: {type(error).__name__}: {error}") from error


@dataclass(frozen=True)
class Data:
    """Gaussian pairs in float64, of a kind that the method takes."""

    device: torch.device
    columns: int = 1
    labels: bool = False

    def draw(self, rho: float = 0.85, seed: int = 0, rows: int = ROWS) -> tuple[Tensor, Tensor]:
        x, noise = Random(seed, self.device).normal(2, rows, self.columns)
        y = rho * x + (1 - rho**2) ** 0.5 * noise
        return x.clone(), self._as_y(y)

    def confounded(self) -> tuple[Tensor, Tensor, Tensor]:
        """x and y that are independent given a binary z, and strongly dependent otherwise."""
        x, noise = Random(1, self.device).normal(2, 2 * ROWS, self.columns)
        z = torch.arange(2 * ROWS, device=self.device) % 2
        y = noise + 3 * z[:, None] - 1.5
        return x + 3 * z[:, None], self._as_y(y), z

    def _as_y(self, y: Tensor) -> Tensor:
        return (y > 0).long() if self.labels else y

    def awkward(self) -> dict[str, tuple[Tensor, Tensor]]:
        x, y = self.draw(rows=64)
        outlier = x.clone()
        outlier[0] = 1e6
        rare = (torch.arange(len(x), device=self.device) < 2).long()
        wide = Random(2, self.device).normal(2, 20, 24)
        return {
            "tied values": (x.round(), y),
            "an outlier": (outlier, y),
            "repeated rows": (x[:32].repeat(2, 1), y[:32].repeat(2, 1)),
            "a group of two rows": (x, rare),
            "more columns than rows": (wide[0], wide[1]),
        }


def _suitable_data(device: torch.device, attempt: Callable[[Data], object]) -> Data:
    """The simplest kind of data that the method does not refuse."""
    for data in (Data(device), Data(device, labels=True), Data(device, 3)):
        try:
            attempt(data)
        except UnsupportedError:
            continue
        except Exception:  # The checks will name it.
            pass
        return data
    return Data(device)


def _require_independence(dependent: float, independent: list[float], max_share: float = 1 / 3) -> None:
    """On independent data a method must give under ``max_share`` of its value at ρ = 0.85."""
    _require(dependent > 0, f"It gives {dependent:.3g} on strongly dependent data.")
    chance = sum(map(abs, independent)) / len(independent)
    _require(
        chance < max_share * dependent,
        f"It gives {chance:.3g} on independent data, against {dependent:.3g} on dependent.",
    )


def _require_seeding(run: Callable[[], Any]) -> None:
    values = []
    for seed in (1, 2):
        with _kept_generators():
            torch.manual_seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            python_random.seed(seed)
            before = _states()
            values.append(run())
            moved = [name for name, state in _states().items() if state != before[name]]
        _require(not moved, f"It uses the global generator of {' and '.join(moved)}. Draw from one of its own.")
    _require(repr(values[0]) == repr(values[1]), f"One seed gave {values[0]}, and then {values[1]}.")


@contextmanager
def _kept_generators() -> Iterator[None]:
    numpy_state = np.random.get_state()  # noqa: NPY002
    python_state = python_random.getstate()
    try:
        with torch.random.fork_rng(_cuda_devices()):
            yield
    finally:
        np.random.set_state(numpy_state)  # noqa: NPY002
        python_random.setstate(python_state)


def _cuda_devices() -> list[int]:
    return [torch.cuda.current_device()] if torch.cuda.is_initialized() else []


def _states() -> dict[str, Any]:
    of_torch = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, _cuda_devices())]
    of_numpy = [np.asarray(part).tolist() for part in np.random.get_state()]  # noqa: NPY002
    return {"torch": [state.tolist() for state in of_torch], "NumPy": of_numpy, "Python": python_random.getstate()}


# The checks.


class _EstimatorChecks:
    def __init__(self, method: Estimator, data: Data) -> None:
        self.method = method
        self.data = data

    def result(self) -> None:
        found = estimate(self.method, *self.data.draw())
        _require(math.isfinite(found.value), f"It gives {found.value} on ordinary data.")
        declared = self.method.measure
        _require(found.measure == declared, f"It declares {declared!r}, but returns {found.measure!r}.")
        _require(not found.interval or found.interval[0] <= found.interval[1], f"Its interval is {found.interval}.")
        _require(found.reliable or found.warnings, "It marks a result unreliable without a warning that says why.")

    def seeding(self) -> None:
        _require_seeding(lambda: estimate(self.method, *self.data.draw(), seed=7).value)

    def unchanged_inputs(self) -> None:
        # A permutation test hands over the same checked rows again and again.
        given = check_samples(*self.data.draw(), device=self.data.device)
        kept = check_samples(*self.data.draw(), device=self.data.device)
        estimate_checked(self.method, given, Random(0, self.data.device))
        for name, passed, original in (("x", given.x, kept.x), ("y", given.y, kept.y)):
            is_same = all(map(torch.equal, astuple(passed)[:3], astuple(original)[:3]))  # The fourth holds the names.
            _require(is_same, f"It changes {name} in place.")

    def dtypes(self, tolerance: float = 0.1) -> None:
        """Precision may change a model's choices, and so the value by this share."""
        x, y = self.data.draw()
        expected = estimate(self.method, x, y).value
        with _case("dtype=float32"):
            found = estimate(self.method, x, y, dtype="float32").value
            is_close = math.isclose(found, expected, rel_tol=tolerance)
            _require(is_close, f"it gives {found:.3g}, and {expected:.3g} in float64.")

    def independence(self) -> None:
        by_chance = [estimate(self.method, *self.data.draw(0.0, seed)).value for seed in (1, 2, 3)]
        _require_independence(estimate(self.method, *self.data.draw()).value, by_chance)

    def conditioning(self, max_share: float = 0.5) -> None:
        """Given a z that explains everything, the estimate must fall below this share of what it is without z."""
        x, y, z = self.data.confounded()
        given = estimate(self.method, x, y, z).value
        plain = estimate(self.method, x, y).value
        _require(
            abs(given) < max_share * plain,
            f"It gives {given:.3g} given a z that explains everything, and {plain:.3g} without it. "
            "Use z, or raise depbench.UnsupportedError.",
        )

    def awkward_inputs(self) -> None:
        fewest = {f"{self.method.min_rows} rows": self.data.draw(rows=self.method.min_rows)}
        for name, pair in (self.data.awkward() | fewest).items():
            with _case(name, InputError):
                _require(not math.isnan(estimate(self.method, *pair).value), "it returns NaN.")


class _PenaltyChecks:
    """A penalty learns, so each check makes a fresh one."""

    def __init__(self, make: Callable[[], Penalty], data: Data) -> None:
        self.make = make
        self.data = data

    def result(self) -> None:
        _with_gradient(self.make(), *_single(*self.data.draw()))

    def seeding(self) -> None:
        _require_seeding(lambda: _scored(self.make(), *_single(*self.data.draw())).item())

    def unchanged_inputs(self) -> None:
        given, kept = (_single(*self.data.draw()) for _ in range(2))
        _scored(self.make(), *given)
        for name, passed, original in zip(("code", "s"), given, kept, strict=True):
            _require(torch.equal(passed, original), f"It changes {name} in place.")

    def dtypes(self, tolerance: float = 0.1) -> None:
        """bfloat16 rounds a representation to two digits, which may change the value by this share."""
        code, s = _single(*self.data.draw())
        expected = _scored(self.make(), code, s).item()
        for dtype in (torch.float64, torch.float16, torch.bfloat16):
            with _case(f"a representation in {dtype}"):
                found, _ = _with_gradient(self.make(), code.to(dtype), s)
                close = math.isclose(found, expected, rel_tol=tolerance, abs_tol=1e-6)
                _require(close, f"it gives {found:.3g}, and {expected:.3g} in float32.")

    def independence(self) -> None:
        penalty = self._trained(0.0)
        by_chance = [penalty(*_single(*self.data.draw(0.0, seed))).item() for seed in (1, 2, 3)]
        _require_independence(self._trained()(*_single(*self.data.draw())).item(), by_chance)

    def awkward_batches(self) -> None:
        code, s = self.data.draw(rows=64)
        z = torch.arange(64, device=self.data.device) % 2
        groups = (code[:, 0] > 0).long()
        batches: dict[str, tuple[Tensor, ...]] = {
            **self.data.awkward(),
            **{f"{rows} rows": (code[:rows], s[:rows]) for rows in (1, 3, 4)},
            "a constant representation": (torch.full_like(code, 7.0), s),
            "one group": (code, torch.zeros_like(groups)),
            "a level of z that lacks a group": (code, groups * z, z),
        }
        for name, (first, second, *rest) in batches.items():
            with _case(name):
                _with_gradient(self.make(), *_single(first, second), *rest)

    def gradient(self, max_step: float = 1e-2, factor: float = 2.0) -> None:
        """A small step against the gradient lowers the value as the gradient says, to within a ``factor``."""
        penalty = self._trained(updates=3)
        code, s = _single(*self.data.draw())
        leaf = code.clone().requires_grad_()
        (slope,) = torch.autograd.grad(penalty(leaf, s), leaf, materialize_grads=True)
        _require(slope.any(), "Its gradient in the representation is zero.")
        step = max_step * slope / slope.abs().max()
        with torch.no_grad():
            ratio = float((penalty(code + step, s) - penalty(code - step, s)) / (2 * (slope * step).sum()))
        is_near = 1 / factor < ratio < factor
        _require(is_near, f"A step along its gradient changes its value {ratio:.3g} times as much as it should.")

    def gradient_isolation(self) -> None:
        penalty = self.make()
        code, s = _single(*self.data.draw())
        penalty.update(code.requires_grad_() * 1, s)
        _require(code.grad is None, "update() sends a gradient to the representation. Detach the inputs there.")
        exposed = [name for name, parameter in penalty.named_parameters() if parameter.requires_grad]
        _require(not exposed, f"A user's optimiser would train {', '.join(exposed)} against the penalty. Use buffers.")
        value = penalty(code * 1, s)
        tied = [name for name, buffer in penalty.named_buffers() if buffer.requires_grad]
        _require(not tied, f"The loss's gradient would reach {', '.join(tied)}. Detach what is kept.")
        with _case("update() between the call and backward()"):
            penalty.update(code * 1, s)
            value.backward()

    def state_dict(self) -> None:
        penalty = self._trained(updates=3)
        restored = self.make()
        saved = io.BytesIO()
        torch.save(penalty.state_dict(), saved)
        restored.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
        first, second = (_scored(each, *_single(*self.data.draw())).item() for each in (penalty, restored))
        _require(
            math.isclose(first, second, rel_tol=1e-5),
            f"It gives {first:.6g}, but {second:.6g} once restored.",
        )

    def _trained(self, rho: float = 0.85, updates: int = 30) -> Penalty:
        """By default after enough updates for a critic to find a plain dependence."""
        penalty = self.make()
        for seed in range(10, 10 + updates * penalty.has_model):
            penalty.update(*_single(*self.data.draw(rho, seed)))
        return penalty


def _scored(penalty: Penalty, code: Tensor, s: Tensor, z: Tensor | None = None) -> Tensor:
    penalty.update(code, s, z)
    return penalty(code, s, z)


def _single(code: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
    """In the precision that training has."""
    return code.float(), s.float() if s.is_floating_point() else s


def _with_gradient(penalty: Penalty, code: Tensor, s: Tensor, z: Tensor | None = None) -> tuple[float, Tensor]:
    leaf = code.clone().requires_grad_()
    value = _scored(penalty, leaf * 1, s, z)
    _require(isinstance(value, Tensor) and value.ndim == 0, "it must return a tensor with no dimensions.")
    _require(value.device == code.device, f"its value is on {value.device}, and the representation on {code.device}.")
    _require(value.requires_grad, "its value has no gradient, so backward() fails.")
    (gradient,) = torch.autograd.grad(value, leaf, materialize_grads=True)
    _require(value.isfinite(), f"its value is {value.item()}.")
    _require(gradient.isfinite().all(), "its gradient holds NaN or infinity.")
    return value.item(), gradient
