"""Mutual information from nearest neighbours."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import digamma
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.errors import InputError
from depbench.core.options import check_choice, check_count
from depbench.core.randomness import Random
from depbench.core.results import Z_95, Estimate
from depbench.core.samples import Samples, Variable
from depbench.estimators.base import Estimator, Statistic
from depbench.estimators.diagnostics.saturation import saturation
from depbench.estimators.ksg.neighbours import Space, counts
from depbench.estimators.models.cost import model_rows
from depbench.estimators.models.margins import MARGINS, standard_scores
from depbench.estimators.traits import Cost, Traits

# Of the share of the rows that have no k-th neighbour with their labels.
RARE_LABELS = Doubt(
    "rare-labels",
    "{share:.0%} of the rows have too few others with the same labels. Merge rare labels.",
    threshold=0.05,
)
# Of the share of each column that a neighbourhood spans. The method takes the density to be flat across it.
FAR_NEIGHBOURS = Doubt(
    "far-neighbours",
    "In {columns} columns a row's neighbours span about {reach:.0%} of each column's values, "
    "so they are not near, and the estimate is biased. It needs far more rows.",
    threshold=0.4,
)

# Noise of this size is added to z-scores, since no two distances may tie.
_JITTER = 1e-10


@dataclass(frozen=True)
class Ksg(Estimator):
    """mean[ψ(k) + ψ(n_z) − ψ(n_xz) − ψ(n_yz)], where n counts the rows closer than the k-th joint neighbour.

    This is the first estimator of Kraskov, Stögbauer and Grassberger (2004). Given z it is Frenzel and Pompe's (2007),
    against labels Ross's (2014), and on labels alone the digamma form of the table's sum. It runs on the CPU.

    Attributes:
        neighbours: k. More have less variance and more bias.
        margins: ``"normal"`` makes each column Gaussian, which keeps mi and removes heavy tails. ``"standard"``
            only divides by the deviation, as scikit-learn does.
    """

    name: ClassVar[str] = "ksg"
    traits: ClassVar[Traits] = Traits(
        "mi", "Nearest neighbours (KSG)", cost=Cost(estimate_rows=model_rows, permutation="reuse")
    )

    neighbours: int = 3
    margins: str = "normal"

    def __post_init__(self) -> None:
        check_count("neighbours", self.neighbours)
        check_choice("margins", self.margins, MARGINS)

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        x, y, z = self._spaces(data, random)
        joint = x.joined(y).joined(z)
        terms = self._terms(x, y, z)
        variance = float(terms.var()) / len(data)
        if joint.width == 0:  # Near independence a table's terms vanish, and its noise does not.
            freedom = (x.levels - 1) * (y.levels - 1) * z.levels
            variance += freedom / (2 * len(data) ** 2)

        value = float(terms.mean())
        margin = Z_95 * math.sqrt(variance)
        result = Estimate(value, "mi", (value - margin, value + margin))
        return result.doubted(self._rare_labels(joint) or self._far_neighbours(joint), saturation(data, random))

    def test_statistic(self, data: Samples, random: Random) -> tuple[Samples, Statistic]:
        x, y, z = self._spaces(data, random)

        def statistic(order: Tensor) -> float:
            return float(self._terms(x, y.take(order.cpu().numpy()), z).mean())

        return data, statistic

    def _terms(self, x: Space, y: Space, z: Space) -> np.ndarray:
        joint, with_x, with_y, in_z = map(digamma, counts(x, y, z, self.neighbours))
        return joint + in_z - with_x - with_y

    def _spaces(self, data: Samples, random: Random) -> list[Space]:
        if len(data) <= self.neighbours:
            raise InputError(f"ksg needs more rows than its {self.neighbours} neighbours, but got {len(data)}.")
        draws = np.random.default_rng(random.seed())
        return [Space(self._points(side, draws), side.codes().cpu().numpy()) for side in (data.x, data.y, data.z)]

    def _points(self, side: Variable, draws: np.random.Generator) -> np.ndarray:
        noise = draws.standard_normal(side.continuous.shape)
        if self.margins == "standard":
            return standard_scores(side.continuous).cpu().numpy() + _JITTER * noise
        # Sorted draws, not quantiles: the digammas assume random spacings, and a regular grid would bias them.
        shuffle = draws.permutation(len(noise))  # It breaks ties.
        order = shuffle[side.continuous.cpu().numpy()[shuffle].argsort(0, kind="stable")]
        points = np.empty_like(noise)
        np.put_along_axis(points, order, np.sort(noise, 0), 0)
        return points

    def _rare_labels(self, joint: Space) -> Doubt | None:
        others_needed = self.neighbours if joint.width else 1
        share = float((joint.sizes() <= others_needed).mean())
        return RARE_LABELS.if_above(share, share=share)

    def _far_neighbours(self, joint: Space) -> Doubt | None:
        if joint.width == 0:
            return None
        reach = float(np.median(self.neighbours / joint.sizes())) ** (1 / joint.width)
        return FAR_NEIGHBOURS.if_above(reach, reach=reach, columns=joint.width)
