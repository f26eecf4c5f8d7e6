# MOVED
from depbench.estimators.auto.estimate.second_opinion import cross_checked as checked_information  # noqa: F401
