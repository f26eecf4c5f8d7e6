"""The tests that the field expects beside ``auto``.

============ =====================================================================================================
``fisher-z`` Partial correlation: causal-learn's
``gcm``      The generalised covariance measure (Shah and Peters 2020): pgmpy's, with boosted trees
``cmi-knn``  Conditional mutual information from neighbours, under local permutations (Runge 2018)
``kci``      The kernel test of Zhang et al. (2011): causal-learn's, with its defaults
``rcit``     Its approximation by random features (Strobl et al. 2019): likewise
``hyppo``    hyppo's HSIC test, without z
``xi``       Chatterjee's (2021) coefficient of y on x: SciPy's, for two scalars without z
============ =====================================================================================================

Categories become indicators. The first two take scalars, so they test each pair of columns, with Bonferroni's
correction. tigramite's ``CMIknn`` takes twenty times as long for a test on 150 rows, so ``cmi-knn`` computes the same
statistic from distance matrices that its permutations share.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import digamma
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression

from depbench.core.errors import InputError, UnsupportedError
from depbench.core.options import load
from depbench.tasks.scenarios import Draw


@dataclass(frozen=True)
class Question:
    """Matrices of shape (rows, columns), without constant columns. Without a z, its matrix has none."""

    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    seed: int
    permutations: int


@dataclass(frozen=True)
class Baseline:
    """``pvalue`` answers a question. With ``full_rank``, each category's first level gets no indicator."""

    pvalue: Callable[[Question], float]
    full_rank: bool = False

    def test(self, draw: Draw, seed: int, permutations: int = 199) -> float:
        if draw.groups is not None or draw.serial:
            raise UnsupportedError("This test takes only independent rows.")
        x, y = self._matrix(draw.x), self._matrix(draw.y)
        z = x[:, :0] if draw.z is None else self._matrix(draw.z)
        if not (x.size and y.size):
            return 1.0
        # The libraries draw from NumPy's global generator. A cell has its process to itself.
        np.random.seed(seed)  # noqa: NPY002
        pvalue = float(self.pvalue(Question(x, y, z, seed, permutations)))
        return 1.0 if np.isnan(pvalue) else pvalue  # Their approximations can fail.

    def _matrix(self, values: np.ndarray | pd.DataFrame) -> np.ndarray:
        matrix = pd.get_dummies(pd.DataFrame(values), drop_first=self.full_rank).to_numpy(float)
        return matrix[:, np.ptp(matrix, axis=0) > 0]


def from_library(path: str, package: str) -> Any:
    """What ``"module:name"`` points to. Without its package, the cell is skipped."""
    try:
        return load(path)
    except InputError as error:
        raise UnsupportedError(f"{package} is not installed: run pip install '{package}'.") from error


def _hyppo(question: Question) -> float:
    if question.z.size:
        raise UnsupportedError("hyppo's Hsic takes no z.")
    return from_library("hyppo.independence:Hsic", "hyppo")().test(question.x, question.y).pvalue


def _xi(question: Question) -> float:
    if question.z.size or question.x.shape[1] > 1 or question.y.shape[1] > 1:
        raise UnsupportedError("Chatterjee's xi takes two scalars, and no z.")
    return from_library("scipy.stats:chatterjeexi", "scipy>=1.15")(question.x[:, 0], question.y[:, 0]).pvalue


def _causal_learn(question: Question, plain: str, conditional: str) -> float:
    if question.z.size:
        return from_library(conditional, "causal-learn")().compute_pvalue(question.x, question.y, question.z)[0]
    return from_library(plain, "causal-learn")().compute_pvalue(question.x, question.y)[0]


def _kci(question: Question) -> float:
    return _causal_learn(question, "causallearn.utils.KCI.KCI:KCI_UInd", "causallearn.utils.KCI.KCI:KCI_CInd")


def _rcit(question: Question) -> float:
    return _causal_learn(question, "causallearn.utils.RCIT.RCIT:RIT", "causallearn.utils.RCIT.RCIT:RCIT")


def _by_pairs(question: Question, pvalue: Callable[[int, int, list[int]], float]) -> float:
    """Bonferroni's correction over the pairs of a column of x and one of y, which go by their places in (x, y, z)."""
    widths = [part.shape[1] for part in (question.x, question.y, question.z)]
    x, y, z = (part.tolist() for part in np.split(np.arange(sum(widths)), np.cumsum(widths)[:2]))
    return min(1.0, len(x) * len(y) * min(pvalue(first, second, z) for first, second in product(x, y)))


def _fisher_z(question: Question) -> float:
    table = np.hstack([question.x, question.y, question.z])
    return _by_pairs(question, from_library("causallearn.utils.cit:FisherZ", "causal-learn")(table))


def _gcm(question: Question) -> float:
    """The residuals are those of the training rows, as in the paper, so the trees are kept shallow.

    They start from a linear fit. From a constant, they leave enough of a linear z to break the level.
    """
    table = pd.DataFrame(np.hstack([question.x, question.y, question.z])).rename(columns=str)
    trees = GradientBoostingRegressor(
        init=LinearRegression(),
        n_estimators=60,
        learning_rate=0.2,
        max_depth=2,
        min_samples_leaf=5,
        max_features="sqrt",
        random_state=0,
    )
    test = from_library("pgmpy.ci_tests:GCM", "pgmpy>=1.1")(table, trees)
    return _by_pairs(question, lambda x, y, z: test.run_test(str(x), str(y), list(map(str, z)))[1])


def _cmi_knn(question: Question, neighbour_share: float = 0.1, local: int = 5, max_rows: int = 4000) -> float:
    """Runge recommends a tenth to a fifth of the rows as neighbours, and swaps among 5 to 10 ``local`` ones in z.

    Permuting stops at the tenth statistic as large as the observed one, which leaves the p-value valid (Besag and
    Clifford 1991).
    """
    rows = len(question.x)
    if rows > max_rows:
        raise UnsupportedError(f"cmi-knn keeps all distances, so it takes at most {max_rows:,} rows.")
    random = np.random.default_rng(question.seed)
    x, y, z = (rank_distances(part, random) for part in (question.x, question.y, question.z))
    xz = np.maximum(x, z)
    neighbours = max(1, int(neighbour_share * rows))
    observed = conditional_information(xz, y, z, neighbours)
    nearest = np.argpartition(z, local, axis=1)[:, :local]
    as_large = 0
    for drawn in range(1, question.permutations + 1):
        order = _local_permutation(nearest, random) if question.z.size else random.permutation(rows)
        as_large += conditional_information(xz, y[order].take(order, axis=1), z, neighbours) >= observed
        if as_large == 10:
            return as_large / drawn
    return (as_large + 1) / (question.permutations + 1)


def rank_distances(values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """(rows, rows): the largest difference in ranks over the columns, each with its ties broken at random."""
    ranks = np.lexsort((random.uniform(size=values.shape), values), axis=0).argsort(axis=0)
    return cdist(ranks, ranks, "chebyshev").astype(np.int16)


def conditional_information(xz: np.ndarray, y: np.ndarray, z: np.ndarray, neighbours: int) -> float:
    """Frenzel and Pompe's ψ(k) − mean[ψ(n_xz) + ψ(n_yz) − ψ(n_z)], from the distances in (x, z), y and z.

    Each n counts the rows that are closer, in those variables, than the kth neighbour is in all three.
    """
    radius = np.partition(np.maximum(xz, y), neighbours, axis=1)[:, [neighbours]].clip(min=1)
    near_in_z = z < radius
    counts = [np.count_nonzero(near, axis=1) for near in (xz < radius, near_in_z & (y < radius), near_in_z)]
    in_xz, in_yz, in_z = digamma(counts)
    return float(digamma(neighbours) - np.mean(in_xz + in_yz - in_z))


def _local_permutation(nearest: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each row, one of its ``nearest``: one that no other row has taken, as long as there is one."""
    rows = len(nearest)
    candidates = random.permuted(nearest, axis=1).tolist()
    order = np.empty(rows, dtype=int)
    taken: set[int] = set()
    for row in random.permutation(rows).tolist():
        partner = next((other for other in candidates[row] if other not in taken), candidates[row][-1])
        order[row] = partner
        taken.add(partner)
    return order


BASELINES = {
    "fisher-z": Baseline(_fisher_z, full_rank=True),
    "gcm": Baseline(_gcm, full_rank=True),
    "cmi-knn": Baseline(_cmi_knn),
    "kci": Baseline(_kci),
    "rcit": Baseline(_rcit),
    "hyppo": Baseline(_hyppo),
    "xi": Baseline(_xi, full_rank=True),
}
