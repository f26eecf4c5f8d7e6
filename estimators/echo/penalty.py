"""The rate of an echo channel fitted to the batch, as a penalty."""

import torch
from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.estimators.penalty import Penalty, Stratum, check_width
from depbench.estimators.transforms import design, one_hot, residuals, standardize

_MIN_VARIANCE = 1e-3


class EchoPenalty(Penalty):
    """−E log |det S| of the channel code = f(s) + S(s) ε, fitted to the batch in closed form.

    It sees what s does to the code's mean and, for a discrete s, to each column's spread. Gradients flow
    through the fit, so there is no model to lag. To bound what a code holds about its own input, use
    ``EchoChannel``, whose rate is exact.
    """

    def score(self, stratum: Stratum) -> Tensor:
        code, s = stratum.code, stratum.s
        if not code.is_floating_point():
            code, s = s, code
        if not code.is_floating_point():
            raise UnsupportedError("echo needs a continuous side, but both are discrete. Use chi2-mc or hsic.")
        check_width("echo", code, s)
        code = standardize(code)
        errors = residuals(code, design(s, code.dtype, 2))
        rate = _log_volume(code) - _log_volume(errors)
        if s.is_floating_point():
            return rate
        members = one_hot(s, code.dtype).T
        sizes, squares = members.sum(1, keepdim=True), errors.square() + _MIN_VARIANCE
        # Four imagined rows at the pooled variance keep a tiny group from looking infinitely sharp.
        relative = (members @ squares / squares.mean(0) + 4) / (sizes + 4)
        return rate + 0.5 * (sizes * (relative - 1 - relative.log())).sum() / len(code)


def _log_volume(centred: Tensor) -> Tensor:
    """½ log det of the covariance, with a floor that keeps it finite when columns outnumber rows."""
    rows, width = centred.shape
    floor = (_MIN_VARIANCE + (width - 1) / rows) * torch.eye(width, dtype=centred.dtype, device=centred.device)
    return torch.linalg.cholesky_ex(centred.T @ centred / rows + floor).L.diagonal().log().sum()
