# MOVED
from depbench.estimators.models.classifier import class_curvatures  # noqa: F401
