"""The checks of a penalty. Each takes a maker of fresh penalties, and the kind of data that they accept."""

import io
import math
from collections.abc import Callable

import torch
from torch import Tensor

from depbench.estimators.conformance.cases import Data, case, check_independence, check_seeding, require
from depbench.estimators.penalty import Penalty

Maker = Callable[[], Penalty]
_UPDATES = 30  # Enough for a critic to find a plain dependence.
_DTYPE_TOLERANCE = 0.1  # bfloat16 rounds a code to two digits.
_NO_DIFFERENCE = 1e-6
_RESTORED_TOLERANCE = 1e-5
_GRADIENT_STEP = 1e-2  # The largest change of one number of the code.
_GRADIENT_FACTOR = 2  # The value may change so many times more, or less, than the gradient says.


def scored(penalty: Penalty, code: Tensor, s: Tensor, z: Tensor | None = None) -> Tensor:
    penalty.update(code, s, z)
    return penalty(code, s, z)


def _trained(make: Maker, data: Data, rho: float = 0.85, updates: int = _UPDATES) -> Penalty:
    penalty = make()
    for seed in range(10, 10 + updates * penalty.has_model):
        penalty.update(*_single(*data.draw(rho, seed)))
    return penalty


def _single(code: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
    """In the precision that training has."""
    return code.float(), s.float() if s.is_floating_point() else s


def _with_gradient(penalty: Penalty, code: Tensor, s: Tensor, z: Tensor | None = None) -> tuple[float, Tensor]:
    leaf = code.clone().requires_grad_()
    value = scored(penalty, leaf * 1, s, z)
    require(isinstance(value, Tensor) and value.ndim == 0, "it must return a tensor with no dimensions.")
    require(value.device == code.device, f"its value is on {value.device}, and the code on {code.device}.")
    require(value.requires_grad, "its value has no gradient, so backward() fails.")
    (gradient,) = torch.autograd.grad(value, leaf, materialize_grads=True)
    require(value.isfinite(), f"its value is {value.item()}.")
    require(gradient.isfinite().all(), "its gradient holds NaN or infinity.")
    return value.item(), gradient


def result(make: Maker, data: Data) -> None:
    _with_gradient(make(), *_single(*data.draw()))


def seeding(make: Maker, data: Data) -> None:
    check_seeding(lambda: scored(make(), *_single(*data.draw())).item())


def unchanged_inputs(make: Maker, data: Data) -> None:
    given, kept = (_single(*data.draw()) for _ in range(2))
    scored(make(), *given)
    for name, side, original in zip(("code", "s"), given, kept, strict=True):
        require(torch.equal(side, original), f"It changes {name} in place.")


def dtypes(make: Maker, data: Data) -> None:
    code, s = _single(*data.draw())
    expected = scored(make(), code, s).item()
    for dtype in (torch.float64, torch.float16, torch.bfloat16):
        with case(f"a code in {dtype}"):
            found, _ = _with_gradient(make(), code.to(dtype), s)
            close = math.isclose(found, expected, rel_tol=_DTYPE_TOLERANCE, abs_tol=_NO_DIFFERENCE)
            require(close, f"it reads {found:.3g}, and {expected:.3g} in float32.")


def independence(make: Maker, data: Data) -> None:
    penalty = _trained(make, data, 0.0)
    by_chance = [penalty(*_single(*data.draw(0.0, seed))).item() for seed in (1, 2, 3)]
    check_independence(_trained(make, data)(*_single(*data.draw())).item(), by_chance)


def awkward_batches(make: Maker, data: Data) -> None:
    code, s = data.draw(rows=64)
    z = torch.arange(64, device=data.device) % 2
    groups = (code[:, 0] > 0).long()
    batches: dict[str, tuple[Tensor, ...]] = {
        **data.awkward(),
        **{f"{rows} rows": (code[:rows], s[:rows]) for rows in (1, 3, 4)},
        "a constant code": (torch.full_like(code, 7.0), s),
        "one group": (code, torch.zeros_like(groups)),
        "a level of z that lacks a group": (code, groups * z, z),
    }
    for name, (first, second, *rest) in batches.items():
        with case(name):
            _with_gradient(make(), *_single(first, second), *rest)


def gradient(make: Maker, data: Data) -> None:
    """A small step against the gradient lowers the value by about as much as the gradient says."""
    penalty = _trained(make, data, updates=3)
    code, s = _single(*data.draw())
    leaf = code.clone().requires_grad_()
    (slope,) = torch.autograd.grad(penalty(leaf, s), leaf, materialize_grads=True)
    require(slope.any(), "Its gradient in the code is zero.")
    step = _GRADIENT_STEP * slope / slope.abs().max()
    with torch.no_grad():
        ratio = float((penalty(code + step, s) - penalty(code - step, s)) / (2 * (slope * step).sum()))
    is_near = 1 / _GRADIENT_FACTOR < ratio < _GRADIENT_FACTOR
    require(is_near, f"A step along its gradient changes its value {ratio:.3g} times as much as it should.")


def gradient_isolation(make: Maker, data: Data) -> None:
    penalty = make()
    code, s = _single(*data.draw())
    penalty.update(code.requires_grad_() * 1, s)
    require(code.grad is None, "update() sends a gradient to the code. Detach the inputs there.")
    exposed = [name for name, parameter in penalty.named_parameters() if parameter.requires_grad]
    require(not exposed, f"A user's optimiser would train {', '.join(exposed)} against the penalty. Use buffers.")
    value = penalty(code * 1, s)
    tied = [name for name, buffer in penalty.named_buffers() if buffer.requires_grad]
    require(not tied, f"The loss's gradient would reach {', '.join(tied)}. Detach what is kept.")
    with case("update() between the call and backward()"):
        penalty.update(code * 1, s)
        value.backward()


def state_dict(make: Maker, data: Data) -> None:
    penalty = _trained(make, data, updates=3)
    restored = make()
    saved = io.BytesIO()
    torch.save(penalty.state_dict(), saved)
    restored.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    first, second = (scored(each, *_single(*data.draw())).item() for each in (penalty, restored))
    require(
        math.isclose(first, second, rel_tol=_RESTORED_TOLERANCE),
        f"It reads {first:.6g}, but {second:.6g} once restored.",
    )


CHECKS = (
    result,
    seeding,
    unchanged_inputs,
    dtypes,
    independence,
    awkward_batches,
    gradient,
    gradient_isolation,
    state_dict,
)
