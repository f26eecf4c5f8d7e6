"""Tables of the DSF methods. Unless it says otherwise, each is for one task's chosen runs."""

import math
from collections.abc import Mapping

import pandas as pd

from depbench.harness.cells import NO_PENALTY
from depbench.reports.blocks import Table, difference, fixed, number, spread
from depbench.reports.dsf import claims
from depbench.reports.dsf.paper import BASELINES, DSF, FIGURES
from depbench.reports.dsf.settings import ANGLES, KERNELS, has_shifted_tests, paired, title_of
from depbench.reports.style import by_label

_ACCURACIES = {
    "y_accuracy": "y, sampled z_p",
    "y_accuracy_mean_code": "y, mean code",
    "s_accuracy": "s, sampled z_p",
    "s_accuracy_mean_code": "s, mean code",
    "s_accuracy_nuisance_code": "s, from z_n",
}
_RATES = {"rate_p": "Rate of z_p", "rate_n": "Rate of z_n"}
_AUDITS = {"audit_dcor": "dCor², sampled", "audit_dcor_mean_code": "dCor², mean codes"}
_LEAKS = {
    "leak": "Leak, sampled z_p",
    "leak_mean_code": "Leak, mean code",
    "leak_accuracy": "s, sampled z_p",
    "leak_accuracy_mean_code": "s, mean code",
}
_Y_AND_S = {"y_accuracy": "y", "s_accuracy": "s"}
_NEED_OWN_COPY = ("multipie-light", "multipie-pose", "chairs")


def main_table(runs: pd.DataFrame) -> Table:
    rows = []
    for method, own in by_label(runs):
        row = [method, own["setting"].iloc[0], f"{len(own)}"]
        row += [spread(own[name]) for name in _ACCURACIES]
        row += [fixed(own[name].mean(), 2) for name in _RATES]
        row += [fixed(own[name].mean()) for name in _AUDITS]
        rows.append(row)
    columns = ["Method", "Setting", "Seeds", *_ACCURACIES.values(), *_RATES.values(), *_AUDITS.values()]
    rates = {name: fixed(runs[name].mean()) for name in ("y_chance", "y_majority", "s_chance", "s_majority")}
    note = (
        f"Test accuracy, mean ± standard deviation over seeds. For y, chance is {rates['y_chance']} and the majority "
        f"rate {rates['y_majority']}; for s, {rates['s_chance']} and {rates['s_majority']}. Rates are in nats. dCor² "
        "is the bias-corrected distance correlation between z_p and z_n, which no method trains against. It depends "
        "on γ more than on the penalty, so compare it in the table of every setting."
    )
    return Table("Accuracy, invariance and separation", columns, rows, note, keys=2)


def leaks(runs: pd.DataFrame) -> list[Table]:
    rows = []
    for method, own in by_label(runs[runs["leak"].notna()]):
        rows.append([method, *(spread(own[name]) for name in _LEAKS)])
    note = (
        "By depbench.audit on the codes of test images: the leak in nats, and that probe's accuracy, where guessing "
        f"gives {fixed(runs['leak_chance'].mean())}. A leak near 0 means that no probe read more, not that nothing is "
        "left."
    )
    return Table("What the strongest probe reads of s", ["Method", *_LEAKS.values()], rows, note).unless_empty()


def beside_the_paper(runs: pd.DataFrame) -> list[Table]:
    published = FIGURES.get(runs["task"].iloc[0])
    if not has_shifted_tests(runs):
        if published is None:
            return []
        return [_beside("Beside the paper", runs, published, _Y_AND_S, "The split is this project's.")]
    angles = "From the sampled code. VFAE's encoder reads s, so it cannot be run at an unseen angle."
    strokes = "y-accuracy on upright test digits under a square minimum (κ < 0) or maximum filter of side |κ|."
    if published is None:
        return [
            _alone("Seen and unseen angles", runs, _Y_AND_S | ANGLES, angles),
            _alone("Unseen stroke widths", runs, KERNELS, strokes),
        ]
    strokes += " The paper does not give its filter, so compare methods, not the two sources."
    return [
        _beside("Seen and unseen angles (the paper's Table 1)", runs, published, _Y_AND_S | ANGLES, angles),
        _beside("Unseen stroke widths (the paper's Table 2)", runs, published, KERNELS, strokes),
    ]


def _alone(title: str, runs: pd.DataFrame, metrics: Mapping[str, str], note: str) -> Table:
    rows = []
    for method, own in by_label(runs):
        rows.append([method, *(spread(own[name]) for name in metrics)])
    return Table(title, ["Method", *metrics.values()], rows, note)


def _beside(
    title: str, runs: pd.DataFrame, published: Mapping[str, Mapping[str, float]], metrics: Mapping[str, str], note: str
) -> Table:
    columns = ["Method"]
    for name in metrics.values():
        columns += [f"{name}: here", "paper"]
    rows = []
    for method, own in by_label(runs):
        row = [method]
        for metric in metrics:
            row += [spread(own[metric]), fixed(published[metric].get(method, math.nan))]
        rows.append(row)
    return Table(title, columns, rows, note)


def against_plain(runs: pd.DataFrame) -> list[Table]:
    if NO_PENALTY not in set(runs["method"]):
        return []
    metrics = {"y_accuracy": "y", "s_accuracy": "s, sampled z_p", "s_accuracy_mean_code": "s, mean code"}
    if has_shifted_tests(runs):
        metrics |= {name: f"y at {angle}" for name, angle in ANGLES.items()}
    rows = []
    for method, _ in by_label(runs[runs["method"] != NO_PENALTY]):
        rows.append([method, *(difference(paired(runs, method, NO_PENALTY, name)) for name in metrics)])
    note = (
        "Differences on shared seeds, with 95% intervals. They cover the seeds, not the test set's own sampling error."
    )
    return Table("Less the plain network", ["Method", *metrics.values()], rows, note).unless_empty()


def verdicts(runs: pd.DataFrame) -> list[Table]:
    rows = list(claims.claims(runs))
    return Table("The paper's claims", ["Claim", "Verdict", "Evidence"], rows, claims.RULE, keys=3).unless_empty()


def every_setting(runs: pd.DataFrame) -> Table:
    """For all of one task's runs."""
    names = {"merit": "Validation merit", "y_accuracy": "y"}
    names |= {name: title for name, title in _ACCURACIES.items() if name.startswith("s_")}
    names["leak_accuracy"] = "s, by the audit"
    names |= _RATES | {"audit_dcor": _AUDITS["audit_dcor"]}
    rows = []
    for method, part in by_label(runs):
        for setting, own in part.sort_values(["lambda", "gamma"]).groupby("setting", sort=False):
            row = [method, str(setting), "yes" if own["chosen"].all() else "", f"{len(own)}"]
            row += [fixed(own[name].mean()) for name in names]
            row.append(number(1000 * own["seconds_per_step"].mean()))
            rows.append(row)
    columns = ["Method", "Setting", "Chosen", "Seeds", *names.values(), "ms a step"]
    return Table("Every setting", columns, rows, keys=2, folded=True)


def not_run(runs: pd.DataFrame) -> list[Table]:
    """For the runs of all tasks."""
    absent = [task for task in _NEED_OWN_COPY if task not in set(runs["task"])]
    rows = []
    for task in absent:
        for metric, figures in FIGURES[task].items():
            theirs = [f"{figure:.2f}" for figure in figures.values()]
            rows.append([title_of(task), _Y_AND_S[metric], "not run", *theirs])
    columns = ["Data", "Accuracy of", "Here", *(f"{method} (paper)" for method in (*BASELINES, *DSF))]
    note = "These need your own copy of the data. Results on the stand-ins cannot be compared with these figures."
    return Table("The paper's Tables 3 and 4", columns, rows, note, keys=2).unless_empty()
