# MOVED
from depbench.estimators.chi2.penalty import Chi2MonteCarloPenalty  # noqa: F401
