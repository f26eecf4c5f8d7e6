# MOVED
from depbench.estimators.models.tables import doubted_by_bins  # noqa: F401
from depbench.estimators.models.tables import doubted_by_bins as checked_against_bins  # noqa: F401
