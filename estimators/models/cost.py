"""How many rows the learned models take in seconds."""

from depbench.core.errors import UnsupportedError
from depbench.core.samples import Samples, level_count
from depbench.estimators.models.classifier import with_discrete_y
from depbench.estimators.models.tables import fits_a_table
from depbench.estimators.traits import LINEAR_ROWS

# A search among regressions or mixtures takes seconds on this many rows × columns. From 20 columns on the flexible
# models drop out, and it takes this many rows whatever the columns.
_REGRESSION_WORK = 100_000
_PLAIN_REGRESSION_ROWS = 5000
# A search among classifiers takes seconds on this many rows × classes.
_CLASSIFIER_WORK = 70_000
# On wide data the linear fits themselves set the time, at this many rows × columns for each class but one.
_WIDE_WORK = 2_000_000
# From a smaller subset of the rows a model would learn little.
_MIN_USEFUL_ROWS = 2000


def model_rows(data: Samples) -> int:
    """The ``Cost.estimate_rows`` of an estimator that fits a table, a classifier or a regression."""
    if data.has_constant_side or fits_a_table(data):
        return LINEAR_ROWS
    if data.x.is_discrete or data.y.is_discrete:
        classes = level_count(with_discrete_y(data).y.codes())
        rows = min(_CLASSIFIER_WORK // classes, _WIDE_WORK // (data.width * (classes - 1)))
        model = f"A classifier of {classes} labels on {data.width - 1} columns"
    else:
        rows = min(max(_PLAIN_REGRESSION_ROWS, _REGRESSION_WORK // (data.width - 1)), _WIDE_WORK // data.width)
        model = f"A model of {data.width} columns"
    if rows < min(len(data), _MIN_USEFUL_ROWS):
        raise too_slow(model)
    return rows


def too_slow(model: str) -> UnsupportedError:
    return UnsupportedError(f"{model} takes a minute or more on enough rows. Name it with --estimator to run it.")
