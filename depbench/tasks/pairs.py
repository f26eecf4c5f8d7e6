"""Same-class pairs: a known mutual information between real rows (Lee and Rhee 2024).

x is a row of a labelled data set, and y is another row of its class. In a share ``flip`` of pairs, y is a row of any
class instead. With p the classes' shares, the two labels then have the joint distribution

    (1 − flip) diag(p) + flip p pᵀ.

Given their labels, x and y are independent. So their mi and chi2 are at most those of this table, and equal to them if
a row determines its class. **Where classes overlap, the truth is an upper bound.** ``lower_bound`` trains a classifier
to say how far below it the real value can lie.

Example:
    >>> import numpy as np
    >>> labels = np.arange(2000) % 4
    >>> rows = 10 * np.eye(4)[labels] + np.random.default_rng(0).normal(size=(2000, 4))
    >>> task = ClassPairs(rows, labels, pairs=2)
    >>> [variable.shape for variable in task.sample(100)]
    [(100, 8), (100, 8)]
    >>> round(task.truth("mi"), 3), round(task.lower_bound(), 3)
    (2.773, 2.773)
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from depbench.core.errors import InputError, UnsupportedError
from depbench.core.options import check_count
from depbench.tasks.base import Simulated
from depbench.tasks.distributions import Table


class ClassPairs(Simulated):
    """Pairs of different rows of one class.

    Rows are drawn without replacement: none is the x of two pairs, or the y of two, so an estimator gains nothing by
    remembering one. A sample can therefore be no larger than the data set.

    Args:
        rows: (n, ...) numbers. Each row is flattened.
        labels: (n,) of any type.
        flip: The share of pairs whose y is drawn from all classes. It lowers mi to any value, and 1 gives 0.
        pairs: So many independent pairs stand side by side, which multiplies mi and the width.
        checksum: That of the data, for the records.
    """

    def __init__(
        self, rows: ArrayLike, labels: ArrayLike, flip: float = 0.0, pairs: int = 1, checksum: str | None = None
    ) -> None:
        check_count("pairs", pairs)
        if not 0 <= flip <= 1:
            raise InputError(f"flip must be a share from 0 to 1, not {flip!r}.")
        values = np.asarray(rows)
        names, self.classes, counts = np.unique(np.asarray(labels), return_inverse=True, return_counts=True)
        if self.classes.shape != values.shape[:1]:
            raise InputError(f"Each of the {len(values):,} rows needs one label, and there are {self.classes.size:,}.")
        if counts.min() < 2:
            raise InputError(f"The class {names[counts.argmin()]} has one row, and a pair needs two.")
        self.rows = values.reshape(len(values), -1)
        self.flip = flip
        self.pairs = pairs
        self.checksum = checksum
        shares = counts / counts.sum()
        self._labels_joint = (1 - flip) * np.diag(shares) + flip * np.outer(shares, shares)

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        if n > len(self.rows):
            raise UnsupportedError(f"This task has {len(self.rows):,} rows to draw from, and {n:,} were asked for.")
        first, second = np.stack([self._row_numbers(n, generator) for _ in range(self.pairs)], -1)
        return self.rows[first], self.rows[second]

    def _row_numbers(self, n: int, generator: np.random.Generator) -> np.ndarray:
        """Of x and of y: (2, n).

        The rows of each class stand in a ring in random order, and each is paired with its neighbour. The flipped rows
        of all classes make one more ring. So does a row that would be left alone in its own.
        """
        count = len(self.rows)
        flipped_ring = self.classes.max() + 1
        rings = np.where(generator.random(count) < self.flip, flipped_ring, self.classes)
        is_alone = np.bincount(rings)[rings] == 1
        rings[is_alone] = flipped_ring
        if np.sum(rings == flipped_ring) == 1:  # It would be its own neighbour.
            rings = self.classes
        partners = np.empty(count, dtype=np.int64)
        for ring in np.unique(rings):
            members = generator.permutation(np.flatnonzero(rings == ring))
            partners[members] = np.roll(members, 1)
        chosen = generator.choice(count, n, replace=False)
        return np.stack([chosen, partners[chosen]])

    def _mi(self) -> float:
        return self.pairs * Table(self._labels_joint).truth("mi")

    def _chi2(self) -> float:
        return (1 + Table(self._labels_joint).truth("chi2")) ** self.pairs - 1

    def lower_bound(self, classifier: Any = None, max_rows: int = 10_000, seed: int = 0) -> float:
        """The mi, in nats, between the classes that a classifier predicts for x and for y.

        A prediction is a function of its row, so the real mi lies between this and ``truth("mi")``, up to the sampling
        error of the held-out confusion matrix.

        Args:
            classifier: One of scikit-learn's. By default the better of a support vector machine and a linear
                discriminant.
            max_rows: At most so many rows are used. Four fifths of them train, and the rest are held out.
            seed: Fixes that split.
        """
        # Here, because a task that is only sampled needs none of them.
        from sklearn.base import clone
        from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
        from sklearn.metrics import confusion_matrix
        from sklearn.model_selection import train_test_split
        from sklearn.svm import SVC

        used = min(max_rows, len(self.rows))
        train_rows, test_rows, train_classes, test_classes = train_test_split(
            self.rows, self.classes, train_size=used * 4 // 5, test_size=used // 5, random_state=seed
        )
        defaults = [SVC(C=10), LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.001)]
        bounds = []
        for model in defaults if classifier is None else [clone(classifier)]:
            predicted = model.fit(train_rows, train_classes).predict(test_rows)
            counts = confusion_matrix(test_classes, predicted, labels=np.unique(self.classes))
            bounds.append(self._mi_of_predictions(counts))
        return max(bounds)

    def _mi_of_predictions(self, counts: np.ndarray) -> float:
        """From a confusion matrix, with the true classes down."""
        counts[counts.sum(1) == 0] = 1  # A class with no held-out row counts as guessed at random.
        confusion = counts / counts.sum(1, keepdims=True)
        return self.pairs * Table(confusion.T @ self._labels_joint @ confusion).truth("mi")
