# MOVED
from depbench.estimators.probes.classifiers import network  # noqa: F401
