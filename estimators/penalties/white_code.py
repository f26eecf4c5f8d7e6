"""``whiten=True``: where in a call the code is whitened, and the axes that a model keeps for it."""

from typing import ClassVar

import torch
from torch import Tensor

from depbench.estimators.penalties import whitening
from depbench.estimators.penalties.batch import Batch
from depbench.estimators.penalties.layout import changed_shapes_error
from depbench.estimators.penalties.state import Stateful
from depbench.estimators.penalties.strata import Strata


class WhiteCode(Stateful):
    """The part of ``Penalty`` that whitens: each stratum if it is isotropic, and otherwise the whole batch."""

    is_isotropic: ClassVar[bool] = False

    _frame: Tensor  # The axes in which the model was fitted. Only a model that would see a rotation has them.

    def __init__(self) -> None:
        super().__init__()
        self._whitens = False

    def _add_frame(self) -> None:
        if self._whitens and not self.is_isotropic and "_frame" not in self._state_names:
            self.register_state("_frame", torch.zeros(0))

    def _whitened_within(self, strata: Strata) -> Strata:
        if not (self._whitens and self.is_isotropic and strata.code.is_floating_point()):
            return strata
        return strata._replace(code=whitening.whitened(strata.code, strata.weights))

    def _whitened_whole(self, batch: Batch, uses_model: bool) -> Batch:
        """For a penalty that would see a rotation. Whatever is done to the result is invariant too."""
        if not self._whitens or self.is_isotropic or not batch.code.is_floating_point():
            return batch
        frame = None
        if uses_model and "_frame" in self._state_names and self._frame.numel():
            frame = self._frame.to(batch.code)
        return batch._replace(code=whitening.in_frame(batch.code, batch.row_weights, frame))

    def _keep_frame(self, batch: Batch) -> None:
        if "_frame" not in self._state_names or not batch.code.is_floating_point():
            return
        self._make_frame(batch.code.shape[:-2], batch.code.shape[-1], batch.dtype, batch.code.device)
        self._frame.copy_(whitening.first_frame(self._frame.to(batch.code), batch.code, batch.row_weights))

    def _make_frame(self, leading: tuple[int, ...], columns: int, dtype: torch.dtype, device: torch.device) -> None:
        if self._frame.numel() == 0:
            self._frame = torch.zeros(*leading, columns, columns, dtype=dtype, device=device)
        elif self._frame.shape[-1] != columns:
            raise changed_shapes_error()
