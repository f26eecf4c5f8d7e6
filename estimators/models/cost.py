"""How many rows the learned models take in seconds."""

from depbench.core.errors import UnsupportedError
from depbench.core.samples import Samples, level_count
from depbench.estimators.models.classifier import with_discrete_y
from depbench.estimators.models.tables import fits_a_table
from depbench.estimators.traits import LINEAR_ROWS

_MAX_COLUMNS = 64
# A regression or a mixture takes seconds on this many rows × columns, and is given no fewer rows than the floor.
_REGRESSION_WORK = 100_000
_REGRESSION_FLOOR = 5000
# A classifier takes seconds on this many rows × classes. On a subset below the floor it would learn little.
_CLASSIFIER_WORK = 70_000
_CLASSIFIER_FLOOR = 2000


def model_rows(data: Samples) -> int:
    """The ``Cost.estimate_rows`` of an estimator that fits a table, a classifier or a regression."""
    if data.has_constant_side or fits_a_table(data):
        return LINEAR_ROWS
    if data.width > _MAX_COLUMNS:
        raise UnsupportedError(
            f"A model of {data.width} columns takes minutes to fit. Name it with --estimator to run it."
        )
    if data.x.is_discrete or data.y.is_discrete:
        return _classifier_rows(data)
    return max(_REGRESSION_FLOOR, _REGRESSION_WORK // (data.width - 1))


def _classifier_rows(data: Samples) -> int:
    classes = level_count(with_discrete_y(data).y.codes())
    rows = _CLASSIFIER_WORK // classes
    if rows < min(len(data), _CLASSIFIER_FLOOR):
        raise UnsupportedError(
            f"A classifier of {classes} labels takes minutes to fit. Name it with --estimator to run it."
        )
    return rows
