# MOVED
# Only suites/erasure/probing.py imports this. Delete it once that uses driver.fit_probes.
from depbench.estimators.probes.classifiers import Classifier as Probe  # noqa: F401
from depbench.estimators.probes.classifiers import Problem


def Lesson(train, train_labels, asked, choosing_labels, classes, seed):  # type: ignore[no-untyped-def]
    return Problem(train, train_labels, asked, choosing_labels, classes, seed)
