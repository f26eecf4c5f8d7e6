"""Table 1 of "Chi-square Information for Invariant Learning" (Sattigeri et al. 2020). These are the paper's."""

from depbench.reports.statistics import Mean

# (accuracy, DEO) by the paper's row and data set.
TABLE_1 = {
    "Naive SVM": {"compas": (0.72, 0.14), "adult": (0.80, 0.09), "german": (0.74, 0.12), "drug": (0.81, 0.22)},
    "Mary et al.": {"compas": (0.96, 0.00), "adult": (0.83, 0.03), "german": (0.73, 0.25), "drug": (0.78, 0.00)},
    "NN + KDE": {"compas": (0.83, 0.09), "adult": (0.76, 0.00), "german": (0.73, 0.19), "drug": (0.85, 0.06)},
    "NN + CHI2MC": {"compas": (0.83, 0.10), "adult": (0.84, 0.02), "german": (0.68, 0.24), "drug": (0.84, 0.10)},
}
# The nearest method here. Mary's own networks differ from the paper's, but share the penalty.
COUNTERPARTS = {
    "Naive SVM": "svm",
    "Mary et al.": "chi2-kde (Mary)",
    "NN + KDE": "chi2-kde (Mary)",
    "NN + CHI2MC": "chi2-mc",
}
OWN_ROW = "NN + CHI2MC"  # The method that the paper proposes.
OWN_METHOD = COUNTERPARTS[OWN_ROW]
# Its protocol.
PENALTIES = (OWN_METHOD, COUNTERPARTS["NN + KDE"])
SPLITS = {"adult": 20, "compas": 200, "german": 200, "drug": 200}
BATCHES = (100, 250, 1000)
_ROUNDING = 0.005  # The paper prints two places.


def verdict(ours: Mean, theirs: float, higher_is_better: bool) -> str:
    """How a 95% interval stands to a figure that was printed to two places."""
    if not ours.has_interval:
        return "too few runs"
    if ours.low > theirs + _ROUNDING or ours.high < theirs - _ROUNDING:
        return "better" if (ours.value > theirs) == higher_is_better else "worse"
    return "matches" if abs(ours.value - theirs) <= _ROUNDING else "within noise"
