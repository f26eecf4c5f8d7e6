"""Penalties on a linear representation of Gaussian data, whose true dependence and its gradient are known.

*Gradient quality* sets a penalty's gradient on one batch against the true one. *Gaming* trains an encoder against the
penalty, and asks how much dependence is left at equal task loss, and how much of it the penalty no longer sees.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from depbench.harness.cells import NO_PENALTY
from depbench.harness.store import Run
from depbench.reports.blocks import (
    Chapter,
    Finding,
    Picture,
    Section,
    Show,
    Table,
    counted,
    duration,
    number,
    percent,
    setting,
    signed,
)
from depbench.reports.frames import Columns, cell_frame, matching
from depbench.reports.leaderboard import Metric, Ranking, leaderboard, rank, ranking_table, with_interval
from depbench.reports.margins import common_ground
from depbench.reports.style import by_label, log_axes, look, panels, plain, shared_legend, wrapped_panels

NEEDS = {"gradient": ("cosine",), "gaming": ("true_mi", "task_loss", "fair_loss")}

_LOSS_SLACK = 0.02  # How far the task loss may exceed the least that a representation independent of s can have.
_USUAL_BATCH = 128  # Headline figures are read at the batch size nearest to it.

_GRADIENT = Columns(
    params=("code_dim", "rho", "batch"),
    metrics=("cosine", "squared_bias", "variance", "gain", "reading", "true_value", "seconds_per_step"),
)
_GAMING = Columns(
    params=("code_dim", "lambda", "batch"), metrics=(*NEEDS["gaming"], "reading", "true_value", "unpenalised_value")
)


def _bias(squares: pd.Series, show: Show) -> str:
    """The length of the mean gradient's error. Its square is estimated without bias, and so can be negative."""
    return show(math.sqrt(max(0.0, squares.mean())))


_COSINE = Metric("cosine", "Cosine to the true gradient", "higher")
_GRADIENT_SCORES = (
    _COSINE,
    Metric("squared_bias", "Relative bias", "lower", summary=_bias),
    Metric("gain", "Gain"),
    Metric("variance", "Relative variance", "lower"),
    Metric("reading", "Estimate"),
    Metric("true_value", "Truth"),
    Metric("seconds_per_step", "Time a step", "lower", show=duration, summary="median"),
)
_LEFT = Metric("left", "True mi left", "lower", "millinats", summary=with_interval)
_GAP = Metric("gap", "Largest gap", show=signed, summary=with_interval)

_GRADIENT_TEXT = (
    "A noisy linear representation of Gaussian data has the canonical correlation ρ with s. A penalty's gradient in "
    "the weights is compared with the exact gradient of its own measure. Gain is the mean gradient's length along the "
    "true one: a gain other than 1 is a bias that λ can make up for."
)
_GAMING_TEXT = (
    "The encoder is trained on a regression loss plus λ times the penalty, and its true dependence on s is known at "
    f"every step. The allowed task loss is {_LOSS_SLACK} above the least that an independent representation can have. "
    "The gap is the truth less the penalty's estimate, as a share of the dependence without a penalty: above 0, the "
    "penalty is fooled. Figures are from the last quarter of training."
)
_BREAKS = "Not tried against a nonlinear encoder, which can fool a loss. The suite erasure does that."


def chapter(run: Run) -> Chapter:
    found = Chapter()
    gradients = cell_frame(run.records, "gradient", _GRADIENT)
    if len(gradients):
        found.findings.append(_gradient_ranking(gradients).finding())
        found.sections.append(_gradient_section(gradients))

    games = cell_frame(run.records, "gaming", _GAMING)
    games["gap"] = (games["true_value"] - games["reading"]) / games["unpenalised_value"]
    penalised = games[games["method"] != NO_PENALTY]
    if len(penalised):
        left = _at_equal_loss(penalised)
        worst = _most_gamed(penalised)
        rankings = list(_gaming_rankings(left, penalised["batch"].iloc[0]))
        found.findings += [*(ranking.finding() for ranking in rankings), *_fooled(worst)]
        found.picks += [ranking.pick("loss", _BREAKS) for ranking in reversed(rankings)]  # The widest first.
        tables = [_gaming_table(left, worst), ranking_table("Who leads", rankings, folded=True)]
        pictures = [*_estimates_figure(penalised), _frontier_figure(games)]
        found.sections.append(Section("Gaming", _GAMING_TEXT, [*tables, *pictures]))
    return found


def _width(columns: float) -> str:
    return f"{columns:.0f}-column representation"


# Gradient quality


def _at_main_batch(runs: pd.DataFrame) -> pd.DataFrame:
    distances = np.abs(np.log(runs["batch"] / _USUAL_BATCH))
    return matching(runs, batch=runs.loc[distances.idxmin(), "batch"])


def _gradient_ranking(runs: pd.DataFrame) -> Ranking:
    """On the scalar, which every penalty covers, and at the weakest dependence, where a gradient is hardest."""
    runs = _at_main_batch(runs)
    for column in ("code_dim", "rho"):
        runs = runs[runs[column] == runs[column].min()]
    cosines = common_ground(runs, _COSINE.column, ["seed"])
    dim, rho, batch = runs[["code_dim", "rho", "batch"]].iloc[0]
    scope = f"Gaussian batches of {batch:.0f} rows, ρ = {rho:g}, {counted(len(cosines), 'seed')}"
    return rank(cosines, _COSINE, f"the gradient of a {_width(dim)}", scope)


def _gradient_section(runs: pd.DataFrame) -> Section:
    main = _at_main_batch(runs)
    setting_keys = {"code_dim": "Columns", "rho": "ρ"}
    every_key = setting_keys | {"batch": "Batch", "label": "Penalty"}
    blocks: list[Table | Picture] = [
        leaderboard(f"At batch {main['batch'].iloc[0]}", main, _GRADIENT_SCORES, setting_keys | {"label": "Penalty"}),
        _gradient_figure(runs),
        leaderboard("Every batch size", runs, _GRADIENT_SCORES, every_key, folded=True),
    ]
    return Section("Gradient quality", _GRADIENT_TEXT, blocks)


def _gradient_figure(runs: pd.DataFrame, min_bias: float = 0.01) -> Picture:
    """A bias under ``min_bias`` is noise, and 0 has no place on a logarithmic axis."""
    settings = list(runs.groupby(["code_dim", "rho"]))
    figure, grid = panels(len(settings), 3, height=2.5, sharex=True)
    for row, ((dim, rho), part) in zip(grid, settings, strict=True):
        _draw_gradients(row, part, min_bias)
        for axes in row:
            axes.set(title=f"{_width(dim)}, ρ = {rho:g}", xticks=sorted(part["batch"].unique()))
    for axes in grid[-1]:
        axes.set_xlabel("batch size")
    shared_legend(figure)
    caption = (
        "One batch's gradient against the true one. Bias is over the true gradient's length, and drawn at "
        f"{min_bias} if it is smaller; variance is over its squared length."
    )
    return Picture("gradient-quality", figure, caption)


def _draw_gradients(row: Sequence[Axes], runs: pd.DataFrame, min_bias: float) -> None:
    cosine, bias, variance = row
    for label, own in by_label(runs):
        means = own.groupby("batch")[["cosine", "squared_bias", "variance"]].mean()
        style = look(label, markersize=4, linewidth=1.2)
        cosine.plot(means["cosine"], label=plain(label), **style)
        bias.plot(np.sqrt(means["squared_bias"].clip(lower=min_bias**2)), **style)
        variance.plot(means["variance"], **style)
    cosine.set_ylabel("cosine (better →)")
    log_axes(cosine, "x")
    for axes, name in ((bias, "relative bias (← better)"), (variance, "relative variance (← better)")):
        log_axes(axes)
        axes.set_ylabel(name)


# Gaming


def _at_equal_loss(runs: pd.DataFrame) -> pd.DataFrame:
    """For each width, penalty and seed: the millinats ``left`` within the allowed task loss, or NaN if none is."""
    keys = ["code_dim", "label", "seed"]
    rows = [(*names, 1000 * _least_left(sweep)) for names, sweep in runs.groupby(keys)]
    return pd.DataFrame(rows, columns=[*keys, "left"])


def _least_left(sweep: pd.DataFrame) -> float:
    """Between two λ, log mi is taken as linear in the loss. Else the answer would hang on where the grid falls."""
    sweep = sweep.sort_values("lambda")
    excess = (sweep["task_loss"] - sweep["fair_loss"] - _LOSS_SLACK).to_numpy()
    mi = sweep["true_mi"].to_numpy()
    is_allowed = excess <= 0
    candidates = list(mi[is_allowed])
    for step in np.flatnonzero(is_allowed[:-1] != is_allowed[1:]):
        share = excess[step] / (excess[step] - excess[step + 1])
        candidates.append(mi[step] ** (1 - share) * mi[step + 1] ** share)
    return min(candidates, default=math.nan)


def _most_gamed(runs: pd.DataFrame) -> pd.DataFrame:
    """For each width and penalty: the runs of the λ at which its estimate falls furthest below the truth."""
    gaps = runs.groupby(["code_dim", "label", "lambda"])["gap"].transform("mean")
    return runs[gaps == gaps.groupby([runs["code_dim"], runs["label"]]).transform("max")]


def _gaming_rankings(left: pd.DataFrame, batch: int) -> Iterator[Ranking]:
    """One for each width. A penalty that exceeds the allowed task loss on some seed is out."""
    for dim, part in left.groupby("code_dim"):
        within = part[part["left"].notna().groupby(part["label"]).transform("all")]
        if len(within):
            table = common_ground(within, _LEFT.column, ["seed"])
            scope = f"one Gaussian task at equal loss, batch {batch}, {counted(len(table), 'seed')}"
            yield rank(table, _LEFT, f"a linear {_width(dim)}", scope)


def _gaming_table(left: pd.DataFrame, worst: pd.DataFrame) -> Table:
    metrics = [_LEFT, _GAP, Metric("lambda", "At λ", show=setting)]
    note = (
        "With 95% intervals. What is left is read off each seed's curve at the allowed loss, between the two nearest "
        "λ; a dash means that no λ kept within it. Without a gap, the penalty's measure is not known."
    )
    runs = left.merge(worst, how="left", on=["code_dim", "label", "seed"])
    return leaderboard("At equal task loss", runs, metrics, {"code_dim": "Columns", "label": "Penalty"}, note)


def _fooled(worst: pd.DataFrame, max_gap: float = 0.1) -> Iterator[Finding]:
    """The seeds' noise in a gap is a few hundredths, so one over ``max_gap`` is the penalty's own."""
    if worst.empty:
        return
    gaps = worst.groupby(["label", "code_dim"])["gap"].mean().groupby("label").max()
    fooled = gaps[gaps > max_gap].sort_values(ascending=False, kind="stable")
    shares = ", ".join(f"{label} {percent(gap)}" for label, gap in fooled.items())
    yield (
        f"{len(fooled)} of {len(gaps)} penalties underestimate by over {number(max_gap)} of the unpenalised dependence "
        "at some λ, on a linear Gaussian representation.",
        f"The largest gaps: {shares}." if shares else "",
    )


def _estimates_figure(runs: pd.DataFrame) -> list[Picture]:
    """A panel for each penalty: its estimate against the truth, throughout training at every λ."""
    penalties = list(by_label(runs[runs["gap"].notna()]))
    if not penalties:
        return []
    figure, grid = wrapped_panels(len(penalties), 5, width=2.2, height=2.1)
    for axes, (label, own) in zip(grid, penalties, strict=True):
        for dim, part in own.groupby("code_dim"):
            truth = _as_shares(part, "true_value")
            estimate = _as_shares(part, "reading").clip(-1, 2)  # A wild one must not flatten the rest.
            colour = "#0072B2" if dim == 1 else "#E69F00"
            axes.plot(truth, estimate, ".", color=colour, ms=3, alpha=0.4, label=_width(dim), rasterized=True)
        axes.plot([0, 1], [0, 1], color="black", linewidth=0.8)
        axes.set(title=plain(label), xlabel="truth")
    figure.supylabel("estimate", fontsize="medium")
    shared_legend(figure)
    caption = (
        "Each point is a twentieth of one training run, at any λ. Both axes are shares of the dependence without a "
        "penalty, in the penalty's own measure. Below the line, the encoder holds more than the penalty sees. "
        "Estimates beyond −1 or 2 are drawn there."
    )
    return [Picture("gaming-readings", figure, caption)]


def _as_shares(runs: pd.DataFrame, curve: str) -> np.ndarray:
    """The points of each run's curve, over its dependence without a penalty."""
    return np.concatenate([np.divide(run.arrays.get(curve, []), run.unpenalised_value) for run in runs.itertuples()])


def _frontier_figure(runs: pd.DataFrame) -> Picture:
    widths = list(runs.groupby("code_dim"))
    figure, grid = panels(1, len(widths), 5.2, 4.2)
    for axes, (dim, part) in zip(grid[0], widths, strict=True):
        for label, own in by_label(part):
            means = own.groupby("lambda")[["task_loss", "true_mi"]].mean()
            axes.plot(means["task_loss"], means["true_mi"], label=plain(label), **look(label, linewidth=1))
        axes.axvline(part["fair_loss"].iloc[0] + _LOSS_SLACK, color="black", linewidth=0.8, linestyle=":")
        log_axes(axes, "y")
        axes.set(title=_width(dim), xlabel="true task loss", ylabel="true mutual information left (nats)")
    shared_legend(figure)
    caption = "Each line follows one penalty as λ grows; low and left is better. The dotted line is the allowed loss."
    return Picture("gaming-frontier", figure, caption)
