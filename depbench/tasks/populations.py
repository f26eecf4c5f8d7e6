"""A table as x or as z, with the other variables drawn from known conditional distributions.

The table's N rows are the whole population, so the truth is a finite sum. With the table as x,

    mi = (1/N) Σᵢ Σ_y p(y | xᵢ) log(p(y | xᵢ) / p(y)),    where p(y) = (1/N) Σᵢ p(y | xᵢ).

A row acts through its scores, which are rounded to a tenth of the noise. Rows with equal scores make one term, so the
sum is short. A sample is drawn without replacement: an estimator meets no row twice, and gains nothing by remembering
one. It can therefore be no larger than the table.

Example:
    >>> import numpy as np, pandas as pd
    >>> from depbench.tasks.responses import Rating
    >>> table = pd.DataFrame({"age": np.arange(1000) % 80, "town": pd.Categorical(["a", "b"] * 500)})
    >>> task = Regression(table, lambda rows: [2 * standard(rows.age) + effects(rows.town)], Rating((0.0,)))
    >>> x, y = task.sample(100)
    >>> x.shape, y.shape, x["town"].dtype.name
    ((100, 2), (100, 1), 'category')
    >>> 0 < task.truth("mi") < 0.693  # The entropy of a fair coin.
    True
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from depbench.core.errors import UnsupportedError
from depbench.core.options import check_count
from depbench.core.randomness import Random, derive_seed
from depbench.tasks.base import Sampled, Variables, as_variable, no_columns
from depbench.tasks.distributions import Table
from depbench.tasks.responses import Response

# From the whole table, the scores of its rows: a few columns (N,).
Scorer = Callable[[pd.DataFrame], Sequence[ArrayLike]]


class Population(Sampled):
    """A task on the rows of a table. Its ``sample`` gives data frames, so that categories keep their type.

    A categorical column has the dtype ``category`` and whole numbers as its values, so ``to_numpy(float)`` works too.
    """

    def __init__(self, table: pd.DataFrame, scorer: Scorer, checksum: str | None) -> None:
        categories = table.select_dtypes("category")
        self.table = table.assign(**{name: column.cat.codes.astype("category") for name, column in categories.items()})
        self.scorer = scorer
        self.checksum = checksum
        self._scores = np.column_stack(scorer(self.table)).round(1)

    @abstractmethod
    def _variables(self, rows: pd.DataFrame, scores: np.ndarray, generator: np.random.Generator) -> list[pd.DataFrame]:
        """x, y and any z, for these rows of the table."""

    @abstractmethod
    def _weights(self, scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The joint table of (x, y) or (x, y, z), from the distinct scores and how many rows have each."""

    def sample(self, n: int, seed: int | None = 0) -> tuple[pd.DataFrame, ...]:
        check_count("n", n)
        return tuple(self._frames(n, Random(Random(seed).seed())))

    def _frames(self, n: int, random: Random) -> list[pd.DataFrame]:
        if n > len(self.table):
            raise UnsupportedError(f"This task has {len(self.table):,} rows to draw from, and {n:,} were asked for.")
        generator = np.random.default_rng(random.seed())
        chosen = generator.choice(len(self.table), n, replace=False)
        rows = self.table.iloc[chosen].reset_index(drop=True)
        return self._variables(rows, self._scores[chosen], generator)

    def _draw(self, n: int, random: Random) -> Variables:
        x, y, *z = (as_variable(frame.to_numpy(float), random) for frame in self._frames(n, random))
        return x, y, z[0] if z else no_columns(n, random)

    @cached_property
    def _joint(self) -> Table:
        return Table(self._weights(*np.unique(self._scores, axis=0, return_counts=True)))

    def _chi2(self) -> float:
        return self._joint.truth("chi2")

    def _mi(self) -> float:
        return self._joint.truth("mi")


class Regression(Population):
    """x is a row of ``table``, and y is the ``response`` to the scores that ``scorer`` gives it."""

    def __init__(self, table: pd.DataFrame, scorer: Scorer, response: Response, checksum: str | None = None) -> None:
        super().__init__(table, scorer, checksum)
        self.response = response

    def _variables(self, rows: pd.DataFrame, scores: np.ndarray, generator: np.random.Generator) -> list[pd.DataFrame]:
        return [rows, _drawn("y", self.response, scores, generator)]

    def _weights(self, scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
        _, masses = self.response.cells(scores)
        return counts[:, None] * masses


class Adjusted(Population):
    """z is a row of ``table``, and confounds a treatment x and its outcome y.

    ``scorer`` gives each row three scores (a, b, c). x is the ``treatment``'s response to a, and y is the ``outcome``'s
    to b + c · x. Where c is 0, x and y are independent given z.
    """

    def __init__(
        self, table: pd.DataFrame, scorer: Scorer, treatment: Response, outcome: Response, checksum: str | None = None
    ) -> None:
        super().__init__(table, scorer, checksum)
        self.treatment = treatment
        self.outcome = outcome

    def _variables(self, rows: pd.DataFrame, scores: np.ndarray, generator: np.random.Generator) -> list[pd.DataFrame]:
        propensity, baseline, effect = np.hsplit(scores, 3)
        x = _drawn("x", self.treatment, propensity, generator)
        y = _drawn("y", self.outcome, baseline + effect * x.to_numpy(float), generator)
        return [x, y, rows]

    def _weights(self, scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
        propensity, baseline, effect = np.hsplit(scores, 3)
        x_values, x_masses = self.treatment.cells(propensity)
        _, y_masses = self.outcome.cells((baseline + effect * x_values).reshape(-1, 1))
        return np.einsum("z,zx,zxy->xyz", counts, x_masses, y_masses.reshape(*x_masses.shape, -1))


def _drawn(name: str, response: Response, scores: np.ndarray, generator: np.random.Generator) -> pd.DataFrame:
    frame = pd.DataFrame(response.draw(scores, generator)).add_prefix(name)
    return frame.astype("category") if response.is_categorical else frame


# Terms for a scorer


def standard(values: ArrayLike, limit: float = 3.0) -> np.ndarray:
    """z-scores, squashed into ±``limit`` by tanh so that a few outlying rows do not decide chi2."""
    numbers = np.asarray(values, dtype=np.float64)
    return limit * np.tanh((numbers - numbers.mean()) / (limit * numbers.std()))


def effects(column: pd.Series, seed: int = 0) -> np.ndarray:
    """A fixed random effect of each level of a categorical column, standardised over the rows."""
    generator = np.random.default_rng(derive_seed(column.name, seed))
    return standard(generator.normal(size=len(column.cat.categories))[column.cat.codes])
