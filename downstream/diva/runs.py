"""The state of one DIVA training, and what its penalty is applied to."""

import copy

import torch
from torch import Tensor, nn

from depbench.downstream.data.images import Images
from depbench.downstream.diva.model import Classifier, Diva, Terms
from depbench.downstream.diva.networks import CODE
from depbench.estimators.penalty import Penalty

# What is noted for each epoch. The first three are means over its steps, and the loss terms are per image.
CURVES = ("reconstruction", "divergence", "penalty", "gradient_ratio", "accuracy", "class_loss")


class Run(nn.Module):
    """All that training changes, so that one ``state_dict`` resumes it.

    Attributes:
        best: The model at the chosen epoch.
        curves: (epochs, CURVES), filled for the epochs that are done.
        progress: The number of epochs done, and the chosen epoch, counted from 1.
        latest: (unlabelled or labelled, z_y or z_d, rows, CODE): the codes of the last batch of each kind.
    """

    curves: Tensor
    progress: Tensor
    latest: Tensor

    def __init__(
        self, model: Diva | Classifier, penalty: nn.Module | None, weight: float, epochs: int, rows: int
    ) -> None:
        super().__init__()
        self.model = model
        self.best = copy.deepcopy(model).eval()
        self.penalty = penalty
        self.weight = weight
        self.register_buffer("curves", torch.zeros(epochs, len(CURVES)))
        self.register_buffer("progress", torch.zeros(2, dtype=torch.long))
        self.register_buffer("latest", torch.zeros(2, 2, rows, CODE))

    def dependence(self, terms: Terms, batch: Images, is_labelled: bool, is_first: bool) -> Tensor:
        """The penalty on this batch, joined by the last batch of the other kind, whose codes are constants.

        Eq. 11 runs over labelled and unlabelled images. A batch holds one kind, and an unlabelled one a single
        domain, so alone it could not show what z_y says about that domain.
        """
        assert isinstance(self.penalty, Penalty)
        own = torch.stack([terms.z_y, terms.z_d])
        other_kind = self.latest[int(not is_labelled)]
        z_y, z_d = own if is_first else torch.cat([own, other_kind], 1)
        self.latest[int(is_labelled)] = own.detach()[:, : self.latest.shape[2]]
        value = self.penalty(z_y, z_d)  # First: a model that has just seen this batch would read its noise.
        self.penalty.update(z_y.detach(), z_d.detach())
        return value


class ErasingRun(Run):
    """Its penalty is a ``PenaltyByClass``, between the mean of z_y and the domain.

    Attributes:
        latest_labels: (unlabelled or labelled, domain or class, rows): those of the rows in ``latest``.
    """

    latest_labels: Tensor

    def __init__(self, model: Diva, penalty: nn.Module, weight: float, epochs: int, rows: int) -> None:
        super().__init__(model, penalty, weight, epochs, rows)
        self.register_buffer("latest_labels", torch.zeros(2, 2, rows, dtype=torch.long))

    def dependence(self, terms: Terms, batch: Images, is_labelled: bool, is_first: bool) -> Tensor:
        """An unlabelled image counts in the class that the model predicts for it."""
        assert self.penalty is not None and isinstance(self.model, Diva)
        code = terms.z_y_mean
        y = batch.y if is_labelled else self.model.classifier.head(code).argmax(1)
        labels = torch.stack([batch.known_s, y])
        rows = self.latest.shape[2]
        self.latest[int(is_labelled), 0] = code.detach()[:rows]
        self.latest_labels[int(is_labelled)] = labels[:, :rows]
        if not is_first:
            code = torch.cat([code, self.latest[int(not is_labelled), 0]])
            labels = torch.cat([labels, self.latest_labels[int(not is_labelled)]], 1)
        return self.penalty(code, *labels)
