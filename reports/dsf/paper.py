"""Tables 1 to 4 of "Discovery and Separation of Features" (Jaiswal et al. 2019). These figures are the paper's."""

import math

BASELINES = ("vfae", "cai", "cvib", "uai")
ONE_CODE = ("dsf-e",)
TWO_CODES = ("dsf-c", "dsf-h")
DSF = (*ONE_CODE, *TWO_CODES)
LABEL = "label"  # Not in the paper: the method whose code is the predicted class.
BEST = "dsf-h"  # By the paper's account.
# What each baseline's own paper calls its weights.
WEIGHT_LETTERS = {"vfae": "β", "cai": "γ", "cvib": "βλ", "uai": "w"}
# The estimator that a DSF model puts to the test.
RESTS_ON = {"dsf-e": "echo", "dsf-h": "hsic", "dsf-chi2": "chi2-mc", "auto": "auto"}


def _row(*figures: float) -> dict[str, float]:
    return dict(zip((*BASELINES, *DSF), figures, strict=True))


# By task, metric and method. On Multi-PIE, a baseline that needs s is the one trained against that task's s.
FIGURES = {
    "mnist-rot": {
        "y_accuracy": _row(0.953, 0.958, 0.960, 0.977, 0.980, 0.981, 0.981),
        "y_accuracy_angle_55": _row(math.nan, 0.826, 0.819, 0.856, 0.865, 0.869, 0.873),
        "y_accuracy_angle_65": _row(math.nan, 0.662, 0.674, 0.696, 0.707, 0.724, 0.732),
        "s_accuracy": _row(0.389, 0.384, 0.382, 0.338, 0.200, 0.200, 0.200),
        "y_accuracy_kernel_-2": _row(0.807, 0.816, 0.844, 0.880, 0.891, 0.899, 0.907),
        "y_accuracy_kernel_2": _row(0.916, 0.933, 0.933, 0.958, 0.964, 0.966, 0.970),
        "y_accuracy_kernel_3": _row(0.818, 0.795, 0.846, 0.874, 0.887, 0.889, 0.892),
        "y_accuracy_kernel_4": _row(0.548, 0.519, 0.586, 0.606, 0.608, 0.608, 0.610),
    },
    "multipie-light": {
        "y_accuracy": _row(0.67, 0.76, 0.51, 0.82, 0.83, 0.85, 0.87),
        "s_accuracy": _row(0.41, 0.99, 0.44, 0.61, 0.25, 0.25, 0.25),
    },
    "multipie-pose": {
        "y_accuracy": _row(0.62, 0.77, 0.46, 0.82, 0.83, 0.85, 0.87),
        "s_accuracy": _row(0.29, 0.98, 0.28, 0.32, 0.20, 0.20, 0.20),
    },
    "chairs": {
        "y_accuracy": _row(0.72, 0.68, 0.67, 0.74, 0.84, 0.86, 0.88),
        "s_accuracy": _row(0.37, 0.69, 0.52, 0.34, 0.25, 0.25, 0.25),
    },
}
