"""How many rows each default estimator and test is given, so that an answer takes seconds.

The bounds are counts, not clocks, so the answer is the same on every machine.
"""

from depbench.core.errors import UnsupportedError
from depbench.core.samples import Samples, level_count
from depbench.estimators.base import Estimator
from depbench.estimators.hsic.estimator import Hsic
from depbench.estimators.models.classifier import with_discrete_y
from depbench.estimators.models.tables import fits_a_table

DEFAULTS = ("chi2-mc", "chi2-kde", "echo", "hsic")

_MAX_ROWS = 1_000_000
_MODEL_ROWS = 100_000
_MODEL_COLUMNS = 64
_CLASSIFIER_WORK = 70_000
_LEAST_USEFUL_ROWS = 2000


def estimate_rows(name: str, data: Samples) -> int:
    """Raises ``UnsupportedError`` where too few rows would be left to be of use."""
    columns = data.x.width + data.y.width + data.z.width
    if name == "hsic":
        return _MAX_ROWS if Hsic().is_low_rank(data) else 10_000 if columns <= _MODEL_COLUMNS else 3000
    if name == "chi2-kde" or data.has_constant_side or fits_a_table(data):
        return _MAX_ROWS
    if columns > _MODEL_COLUMNS:
        raise UnsupportedError(
            f"A model of {columns} columns takes minutes to fit. Name it with --estimator to run it."
        )
    if not (data.x.is_discrete or data.y.is_discrete):
        return max(5000, _MODEL_ROWS // (columns - 1))
    classes = level_count(with_discrete_y(data).y.codes())
    if (rows := _CLASSIFIER_WORK // classes) < min(len(data), _LEAST_USEFUL_ROWS):
        raise UnsupportedError(
            f"A classifier of {classes} labels takes minutes to fit. Name it with --estimator to run it."
        )
    return rows


def has_own_test(name: str, method: Estimator) -> bool:
    """The rest share the score test, which estimators of chi2 and mi reduce to near independence."""
    return name == "dcor" or hasattr(method, "permuted_statistic")


def tested_rows(name: str, data: Samples) -> int:
    if name == "dcor":
        return 2000 if data.x.width + data.y.width == 2 else 1000
    if name == "hsic":
        return 10_000 if Hsic().is_low_rank(data) else 1000
    return 50_000 if data.x.width + data.y.width <= 4 else 5000
