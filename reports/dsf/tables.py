"""Tables of the DSF runs."""

import math
from collections.abc import Iterator, Mapping

import pandas as pd

from depbench.reports.blocks import Table, difference, fixed, number, spread
from depbench.reports.dsf import claims, summary
from depbench.reports.dsf.paper import BASELINES, DSF, FIGURES
from depbench.reports.style import in_order


def _by_method(runs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    return ((method, runs[runs["method"] == method]) for method in in_order(runs["method"]))


def main_table(runs: pd.DataFrame) -> Table:
    """For one task's chosen runs, as are the tables below."""
    scores = ["y_accuracy", "y_accuracy_mean_code", "s_accuracy", "s_accuracy_mean_code", "s_accuracy_nuisance_code"]
    rows = [
        [method, own["setting"].iloc[0], f"{len(own)}", *(spread(own[name]) for name in scores)]
        + [fixed(own[name].mean(), 2) for name in ("rate_p", "rate_n")]
        + [fixed(own[name].mean()) for name in ("audit_dcor", "audit_dcor_mean_code")]
        for method, own in _by_method(runs)
    ]
    columns = ["Method", "Setting", "Seeds", "y, sampled z_p", "y, mean code", "s, sampled z_p", "s, mean code"]
    columns += ["s, from z_n", "Rate of z_p", "Rate of z_n", "dCor², sampled", "dCor², mean codes"]
    rates = {name: fixed(runs[name].mean()) for name in ("y_chance", "y_majority", "s_chance", "s_majority")}
    note = (
        f"Test accuracy, mean ± standard deviation over seeds. For y, chance is {rates['y_chance']} and the majority "
        f"rate {rates['y_majority']}; for s, {rates['s_chance']} and {rates['s_majority']}. Rates are in nats. dCor² "
        "is the bias-corrected distance correlation between z_p and z_n, which no method trains against."
    )
    return Table("Accuracy, invariance and separation", columns, rows, note, keys=2)


def _beside(title: str, runs: pd.DataFrame, task: str, metrics: Mapping[str, str], note: str) -> Table:
    theirs, rows = FIGURES.get(task, {}), []
    for method, own in _by_method(runs):
        row = [method]
        for name in metrics:
            row += [spread(own[name]), *([fixed(theirs[name].get(method, math.nan))] if theirs else [])]
        rows.append(row)
    columns = [column for name in metrics.values() for column in ([f"{name}: here", "paper"] if theirs else [name])]
    return Table(title, ["Method", *columns], rows, note)


def beside_the_paper(runs: pd.DataFrame) -> list[Table]:
    task, both = runs["task"].iloc[0], {"y_accuracy": "y", "s_accuracy": "s"}
    if runs["y_accuracy_angle_55"].isna().all():
        return (
            [_beside("Beside the paper", runs, task, both, "The split is this project's.")] if task in FIGURES else []
        )
    first, second = (f" (the paper's Table {number})" if task in FIGURES else "" for number in (1, 2))
    angles = "From the sampled code. VFAE's encoder reads s, so it cannot be run at an unseen angle."
    strokes = "y-accuracy on upright test digits under a square minimum (κ < 0) or maximum filter of side |κ|." + (
        " The paper does not give its filter, so compare methods, not the two sources." if first else ""
    )
    return [
        _beside(f"Seen and unseen angles{first}", runs, task, both | summary.ANGLES, angles),
        _beside(f"Unseen stroke widths{second}", runs, task, summary.KERNELS, strokes),
    ]


def against_plain(runs: pd.DataFrame) -> list[Table]:
    metrics = {"y_accuracy": "y", "s_accuracy": "s, sampled z_p", "s_accuracy_mean_code": "s, mean code"}
    metrics |= {name: f"y at {text}" for name, text in summary.ANGLES.items() if runs[name].notna().any()}
    rows = [
        [method, *(difference(summary.paired(runs, method, "none", name)) for name in metrics)]
        for method in in_order(runs["method"])
        if method != "none" and "none" in set(runs["method"])
    ]
    note = (
        "Differences on shared seeds, with 95% intervals. They cover the seeds, not the test set's own sampling error."
    )
    return [Table("Less the plain network", ["Method", *metrics.values()], rows, note)] if rows else []


def verdicts(runs: pd.DataFrame) -> list[Table]:
    rows = list(claims.claims(runs))
    return [Table("The paper's claims", ["Claim", "Verdict", "Evidence"], rows, claims.RULE, keys=3)] if rows else []


def every_setting(runs: pd.DataFrame) -> Table:
    """For all of one task's runs."""
    names = {"validation_margin": "Validation margin", "y_accuracy": "y", "s_accuracy": "s, sampled z_p"}
    names |= {"s_accuracy_mean_code": "s, mean code", "s_accuracy_nuisance_code": "s, from z_n"}
    names |= {"rate_p": "Rate of z_p", "rate_n": "Rate of z_n", "audit_dcor": "dCor², sampled"}
    rows = [
        [method, str(setting), "yes" if own["chosen"].all() else "", f"{len(own)}"]
        + [fixed(own[name].mean()) for name in names]
        + [number(1000 * own["seconds_per_step"].mean())]
        for method, part in _by_method(runs)
        for setting, own in part.sort_values(["lambda", "gamma"]).groupby("setting", sort=False)
    ]
    columns = ["Method", "Setting", "Chosen", "Seeds", *names.values(), "ms a step"]
    return Table("Every setting", columns, rows, keys=2, folded=True)


def not_run(runs: pd.DataFrame) -> list[Table]:
    rows = [
        [summary.TITLES[task], metric[0], "not run", *(f"{figure:.2f}" for figure in figures.values())]
        for task in ("multipie-light", "multipie-pose", "chairs")
        if task not in set(runs["task"])
        for metric, figures in FIGURES[task].items()
    ]
    columns = ["Data", "Accuracy of", "Here", *(f"{method} (paper)" for method in (*BASELINES, *DSF))]
    note = "These need your own copy of the data. Results on the stand-ins cannot be compared with these figures."
    return [Table("The paper's Tables 3 and 4", columns, rows, note, keys=2)] if rows else []
