# MOVED
from depbench.estimators.models.validation import chi2_terms, ratio_cap  # noqa: F401
