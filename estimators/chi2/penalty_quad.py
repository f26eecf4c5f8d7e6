# MOVED
from depbench.estimators.chi2.penalty import Chi2QuadraturePenalty  # noqa: F401
