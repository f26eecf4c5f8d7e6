"""The order of the sections on penalties, and what they find."""

import pandas as pd

from depbench.reports.blocks import Chapter, Picture, Section, Table, difference, fixed, number, percent
from depbench.reports.penalties import figures, summary
from depbench.reports.penalties.beside import beside_section
from depbench.reports.penalties.elsewhere import shipped_digest
from depbench.reports.statistics import Mean, mean_interval
from depbench.reports.style import in_order


def penalties_chapter(cells: pd.DataFrame) -> Chapter:
    gradients, games, chapter = summary.gradient_runs(cells), summary.gaming_runs(cells), Chapter()
    if len(gradients):
        main = summary.at_main_batch(gradients)
        text = (
            "A noisy linear code of Gaussian data has the canonical correlation ρ with s. A penalty's gradient in the "
            "weights is compared with the exact gradient of its own measure. Gain is the mean gradient's length along "
            "the true one: a gain other than 1 is a bias that λ can make up for."
        )
        blocks: list[Table | Picture] = [
            _gradient_table(f"At batch {main['batch'].iloc[0]:.0f}", main),
            *figures.gradient_quality(gradients),
        ]
        every = _gradient_table("Every batch size", gradients, folded=True)
        chapter.sections.append(Section("Gradient quality", text, [*blocks, every]))
        chapter.findings += _gradient_findings(main)
    if len(games) and len(penalised := games[games["method"] != "none"]):
        text = (
            "The encoder is trained on a regression loss plus λ times the penalty, and its true dependence on s is "
            f"known at every step. The allowed task loss is {summary.LOSS_SLACK} above the least that an independent "
            "code can have. The gap is the truth less the reading, as a share of the dependence without a penalty: "
            "above 0, the penalty is fooled. Figures are from the last quarter of training."
        )
        pictures = [*figures.readings(penalised), *figures.frontiers(games)]
        chapter.sections.append(Section("Gaming", text, [_gaming_table(penalised), *pictures]))
        chapter.findings += _gaming_findings(penalised)
    if len(gradients) and len(games):
        chapter.sections += beside_section(gradients, games, shipped_digest())
    return chapter


def _gradient_table(title: str, runs: pd.DataFrame, folded: bool = False) -> Table:
    rows = []
    for (dim, rho, batch), part in runs.groupby(["code_dim", "rho", "batch"]):
        for label in in_order(list(part["label"])):
            own = part[part["label"] == label]
            setting = f"{dim:.0f}-column code, ρ = {rho:g}" + (f", batch {batch:.0f}" if folded else "")
            values = [summary.bias(own), own["gain"].mean(), own["variance"].mean()]
            values += [own["reading"].mean(), own["true_value"].mean(), 1000 * own["seconds_per_step"].median()]
            rows.append([setting, label, fixed(own["cosine"].mean(), 2), *(number(value, 2) for value in values)])
    columns = ["Setting", "Penalty", "Cosine", "Relative bias", "Gain", "Relative variance", "Reading", "Truth"]
    return Table(title, [*columns, "ms a step"], rows, keys=2, folded=folded)


def _gaming_table(runs: pd.DataFrame) -> Table:
    rows = []
    for dim, part in runs.groupby("code_dim"):
        for label in in_order(list(part["label"])):
            own = part[part["label"] == label]
            left, worst = summary.over_seeds(summary.at_equal_loss(own), "true_mi"), summary.most_gamed(own)
            gap = [difference(summary.over_seeds(worst, "gap")), number(worst["lambda"].mean())]
            rows.append([f"{dim:.0f}", label, _in_millinats(left), *gap])
    columns = ["Code columns", "Penalty", "True mi left, millinats (95%)", "Largest gap (95%)", "At λ"]
    note = (
        "What is left is read off each seed's curve at the allowed loss, between the two nearest λ; a dash means that "
        "no λ kept within it. Without a gap, the penalty's measure is not known."
    )
    return Table("At equal task loss", columns, rows, note, keys=2)


def _in_millinats(mean: Mean) -> str:
    value, low, high = (fixed(1000 * each, 2) for each in mean)
    return f"{value} ({low} to {high})" if mean.low <= mean.high else value


def _standing(runs: pd.DataFrame, metric: str, lowest_first: bool) -> tuple[str, str]:
    """The leader by its mean, with how many others are within noise of it when paired by seed; and all the means."""
    table = runs.pivot_table(metric, "seed", "label")
    means = table.mean().sort_values(ascending=lowest_first)
    gaps = [mean_interval(table[label] - table[means.index[0]]) for label in means.index[1:]]
    level = sum(not (gap.low > 0 or gap.high < 0) for gap in gaps)
    leader = means.index[0] + (f", with {level} of the {len(gaps)} others within noise of it" if level else "")
    return leader, ", ".join(f"{label} {number(value, 2)}" for label, value in means.items())


def _gradient_findings(runs: pd.DataFrame) -> list[tuple[str, str]]:
    runs = runs[runs["code_dim"] == runs["code_dim"].min()]
    runs = runs[runs["rho"] == runs["rho"].min()]
    leader, means = _standing(runs, "cosine", lowest_first=False)
    rho, batch, dim = runs[["rho", "batch", "code_dim"]].iloc[0]
    headline = f"The gradient closest to the true direction was that of {leader}."
    return [(headline, f"Mean cosine at ρ = {rho:g} and batch {batch:.0f}, with a {dim:.0f}-column code: {means}.")]


def _gaming_findings(runs: pd.DataFrame) -> list[tuple[str, str]]:
    found = []
    for dim, part in runs.groupby("code_dim"):
        if len(best := summary.at_equal_loss(part)):
            leader, means = _standing(best, "true_mi", lowest_first=True)
            headline = f"With a {dim:.0f}-column code, the least dependence at equal task loss was left by {leader}."
            found.append((headline, f"True mi left, in nats: {means}."))
    gaps = {label: summary.over_seeds(summary.most_gamed(own), "gap") for label, own in runs.groupby("label")}
    if scored := [label for label in gaps if not pd.isna(gaps[label].value)]:
        fooled = sorted((label for label in scored if gaps[label].value > 0.1), key=lambda label: -gaps[label].value)
        evidence = ", ".join(f"{label} {percent(gaps[label].value)}" for label in fooled)
        headline = f"{len(fooled)} of {len(scored)} penalties read over a tenth too low at some λ."
        found.append((headline, f"The gap, as a share of the unpenalised dependence: {evidence}." if fooled else ""))
    return found
