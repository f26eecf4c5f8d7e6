# MOVED
from depbench.estimators.models.validation import or_independence  # noqa: F401
