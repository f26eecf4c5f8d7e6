"""How far two computations of one quantity may differ."""

from typing import Any

import torch

# An iterative fit may stop elsewhere after a difference in rounding.
FIT_TOLERANCE = 0.05
# One pass from the same state, in this precision, against float64.
PASS_TOLERANCE = {"float32": 0.01, "float64": 1e-6}


class DisagreementError(ArithmeticError):
    """Two computations of one quantity differ."""


def relative_error(found: Any, reference: Any, tolerance: float, what: str) -> float:
    """‖found − reference‖ / ‖reference‖, for numbers or tensors on any device.

    Raises:
        DisagreementError: It is beyond the tolerance, or it is NaN.
    """
    found = torch.as_tensor(found, dtype=torch.float64).detach().cpu()
    reference = torch.as_tensor(reference, dtype=torch.float64).detach().cpu()
    scale = reference.norm().clamp(min=torch.finfo(torch.float64).tiny)
    error = float((found - reference).norm() / scale)
    if not error <= tolerance:
        raise DisagreementError(f"{what}: the relative error is {error:.2g}, and at most {tolerance:g} is allowed.")
    return error
