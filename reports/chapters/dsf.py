"""The DSF pipeline: a representation z_p that predicts a label y and hides a nuisance s.

Each method is shown at the setting of its weights that validation chose. Its *selection score* is its y-accuracy, less
the accuracy of the strongest probe of s beyond a limit, so methods meet at equal leakage. Noise alone can hide s, and
whoever has the encoder can leave the noise out. So the pick goes by the mean of z_p, and not by a sample of it.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from depbench.core.leakage import ALLOWED_LEAK, selection_score
from depbench.harness.cells import NO_PENALTY, best_setting
from depbench.harness.store import Record, Run
from depbench.reports.blocks import (
    Chapter,
    Finding,
    Picture,
    Section,
    Table,
    counted,
    duration,
    fixed,
    listed,
    setting,
    signed,
    slug,
)
from depbench.reports.chapters import dsf_paper
from depbench.reports.chapters.dsf_paper import ANGLES, FIGURES, KERNELS, has_shifted_tests, leak_limit
from depbench.reports.frames import Columns, cell_frame, known_first, matching
from depbench.reports.leaderboard import SEEDS, Metric, Ranking, leaderboard, rank, with_deviation, with_interval
from depbench.reports.margins import change_from, common_ground
from depbench.reports.style import GUIDE, by_label, look, panels, plain, shared_legend

NEEDS = {"dsf": ("y_accuracy", "s_accuracy", "s_majority", "validation_merit")}

_LABEL = "label"  # Not in the paper: the method whose representation is the predicted class.
_WEIGHT_LETTERS = {"vfae": "β", "cai": "γ", "cvib": "βλ", "uai": "w"}  # As in each baseline's own paper.
_TITLES = {
    "mnist-rot": "MNIST-ROT",
    "yaleb": "Extended Yale B (a stand-in for Multi-PIE's lighting)",
    "coil20": "COIL-20 (a stand-in for Chairs)",
    "multipie-light": "Multi-PIE, lighting",
    "multipie-pose": "Multi-PIE, pose",
    "chairs": "Chairs",
    "digits-rot": "scikit-learn's digits, rotated (a stand-in for MNIST-ROT)",
    "images": "your own images",
}
_STAND_INS = ("yaleb", "coil20", "digits-rot")  # They cannot bear on the paper's figures.
_TRIAL_TASKS = {"digits-rot", "images"}  # A run of only these does not set out to repeat the paper.
_LEVEL_COLOURS = ("#0072B2", "#56B4E9", "#000000", "#E69F00", "#D55E00", "#009E73", "#CC79A7")
_LEVEL_MARKERS = "os^Dv"

_COLUMNS = Columns(
    params=("lambda", "gamma", "budget"),
    metrics=(
        *("y_accuracy", "y_accuracy_mean_code", *ANGLES, *KERNELS, "y_chance", "y_majority"),
        *("s_accuracy", "s_accuracy_mean_code", "s_accuracy_nuisance_code", "s_chance", "s_majority"),
        *("leak", "leak_accuracy", "leak_chance", "leak_mean_code", "leak_accuracy_mean_code"),
        *("rate_p", "rate_n", "audit_dcor", "audit_dcor_mean_code"),
        *("validation_merit", "test_rows", "seconds_per_step"),
    ),
)
_score = partial(Metric, show=fixed, summary=with_deviation)
_Y = _score("y_accuracy", "y, sampled z_p", "higher")
_S = _score("s_accuracy", "s, sampled z_p", "lower")
_S_OF_MEAN = _score("s_accuracy_mean_code", "s, mean of z_p", "lower")
_SCORES = (
    _Y,
    _score("y_accuracy_mean_code", "y, mean of z_p", "higher"),
    _S,
    _S_OF_MEAN,
    _score("s_accuracy_nuisance_code", "s, from z_n"),
    Metric("rate_p", "Rate of z_p", unit="nats"),
    Metric("rate_n", "Rate of z_n", unit="nats"),
    Metric("audit_dcor", "dCor², sampled", "lower", show=fixed),
    Metric("audit_dcor_mean_code", "dCor², means", "lower", show=fixed),
)
_LEAKS = (
    _score("leak", "Leak, sampled z_p", "lower", "nats"),
    _score("leak_mean_code", "Leak, mean of z_p", "lower", "nats"),
    _score("leak_accuracy", "Audit's s, sampled z_p", "lower"),
    _score("leak_accuracy_mean_code", "Audit's s, mean of z_p", "lower"),
)
_SELECTION = Metric("score", "Accuracy on y less excess leak", "higher", show=fixed)
_SCALED_DOWN = (
    "This is a scaled-down run of the paper's protocol: light networks, short training, and a few settings a "
    "method on one seed, then more seeds for the chosen one."
)


class _View(NamedTuple):
    """A form of z_p, with the columns of its y-accuracy and of the highest s-accuracy of any probe."""

    title: str
    y: str
    s: str


_SAMPLED = _View("the sampled z_p", "y_accuracy", "strongest")
_MEAN = _View("the mean of z_p", "y_accuracy_mean_code", "strongest_of_mean")


def _runs(records: Sequence[Record]) -> pd.DataFrame:
    """One row a run. ``chosen`` marks the runs of each method's best setting, as the suite chose it."""
    runs = cell_frame(records, "dsf", _COLUMNS)
    weights = zip(runs["method"], runs["lambda"], runs["gamma"], strict=True)
    runs["setting"] = [_setting(method, first, second) for method, first, second in weights]
    runs[_SAMPLED.s] = runs[["s_accuracy", "leak_accuracy"]].max(axis=1)
    runs[_MEAN.s] = runs[["s_accuracy_mean_code", "leak_accuracy_mean_code"]].max(axis=1)
    runs["chosen"] = False
    for _, own in runs.groupby(["task", "method"]):
        best = best_setting(zip(own["setting"], own["seed"], own["validation_merit"], strict=True))
        runs.loc[own.index, "chosen"] = own["setting"] == best
    return runs


def _setting(method: str, *weights: float) -> str:
    letters = zip(_WEIGHT_LETTERS.get(method, "λγ"), weights, strict=False)
    return ", ".join(f"{letter}={setting(value)}" for letter, value in letters if not math.isnan(value)) or "–"


def chapter(run: Run) -> Chapter:
    every_run = _runs(run.records)
    found = Chapter(scale="" if run.preset == "paper" else _SCALED_DOWN)
    for task in known_first(every_run["task"], _TITLES):
        runs = matching(every_run, task=task)
        chosen = matching(runs, chosen=True)
        title = _TITLES.get(task, task)
        claims = list(dsf_paper.claims(chosen))
        found.sections.append(Section(f"DSF on {title}", _protocol(runs), list(_blocks(runs, chosen, claims))))

        ranking = _ranking(chosen, _MEAN)
        if ranking is not None:
            own = matching(chosen, label=ranking.lead.method)
            scores = f"Without noise, its y is {_mean(own, _MEAN.y)} and s {_mean(own, _MEAN.s)}."
            breaks = f"Guessing s gives {_mean(own, 's_majority')}. A stronger probe may find more."
            cost = ranking.cost(chosen, "a training step", "seconds_per_step")
            found.picks.append(ranking.pick("loss", breaks, scores, cost=cost))
            found.findings.append(ranking.finding(f"The leader is {ranking.lead.method}.", scores, breaks))
        found.findings += [*_best_model(chosen, title), *_label_alone(chosen, title)]
        if task not in _STAND_INS:
            found.findings += [*_claims_finding(chosen, claims, title), *_unseen_angles(chosen, title)]
    tasks = set(every_run["task"])
    if tasks - _TRIAL_TASKS:
        found.sections.append(Section("DSF: data sets that were not run", "", [dsf_paper.not_run(tasks)]))
    return found


def _protocol(runs: pd.DataFrame) -> str:
    budget = runs["budget"].iloc[0]
    is_light = budget["style"].startswith("light")
    networks = "light networks, not the published ones" if is_light else "the published networks"
    text = (
        f"Every method has the same encoder and {budget['steps']:,} steps of {budget['batch']} images, on {networks}."
    )
    if budget.get("shared_steps"):
        text += (
            f" Under one seed, all continue from one plain network that has had {budget['shared_steps']:,} steps, and "
            "its convolutions stay frozen."
        )
    return (
        f"{text} A method's setting is the one with the best selection score on validation: y-accuracy, less a probe's "
        "accuracy on s from the sampled z_p beyond a limit. The probes are two-layer networks, trained afterwards."
    )


def _learners(runs: pd.DataFrame) -> pd.DataFrame:
    """The methods that learn to hide s."""
    return runs[~runs["method"].isin([NO_PENALTY, _LABEL])]


def _ranking(chosen: pd.DataFrame, view: _View) -> Ranking | None:
    """By the selection score on the test images."""
    runs = _learners(chosen).dropna(subset=[view.y, view.s])
    if runs.empty:
        return None
    scores = [selection_score(*run) for run in runs[[view.y, view.s, "s_majority"]].to_numpy()]
    table = common_ground(runs.assign(score=scores), "score", ["seed"])
    task = runs["task"].iloc[0]
    subject = f"hiding a nuisance in {_TITLES[task].partition(' (')[0] if task in _TITLES else task}"
    scope = f"{counted(len(table), 'seed')} of {counted(runs['test_rows'].mean(), 'test image')}"
    return rank(table, _SELECTION, subject, scope)


def _blocks(runs: pd.DataFrame, chosen: pd.DataFrame, claims: Sequence[dsf_paper.Claim]) -> Iterator[Table | Picture]:
    by_setting = {"label": "Method", "setting": "Setting"}
    note = (
        f"Test accuracy, mean ± standard deviation over seeds. For y, chance is {_mean(chosen, 'y_chance')} and the "
        f"majority rate {_mean(chosen, 'y_majority')}; for s, {_mean(chosen, 's_chance')} and "
        f"{_mean(chosen, 's_majority')}. dCor² is the bias-corrected distance correlation between z_p and z_n, which "
        "no method trains against. It depends on γ more than on the penalty, so compare it under “Every setting”."
    )
    yield leaderboard("Accuracy, invariance and separation", chosen, [SEEDS, *_SCORES], by_setting, note)
    for view in (_SAMPLED, _MEAN):
        ranking = _ranking(chosen, view)
        if ranking is not None:
            yield _at_equal_leakage(chosen, view, ranking.lead.method)
    note = (
        "By depbench.audit on the test images: the leak, and that probe's accuracy, where guessing gives "
        f"{_mean(chosen, 'leak_chance')}. A leak near 0 means that no probe found more, not that nothing is left."
    )
    yield leaderboard("What the strongest probe finds of s", chosen, _LEAKS, note=note)
    yield from dsf_paper.beside_the_paper(chosen)
    yield Table("The paper's claims", ["Claim", "Verdict", "Evidence"], claims, dsf_paper.RULE, keys=3)
    yield _frontier_figure(runs)
    yield from _embeddings_figure(chosen)

    at_angles = [_score(column, f"y at {angle}", "higher") for column, angle in ANGLES.items()]
    changed, changes = _less(chosen, NO_PENALTY, [_Y, _S, _S_OF_MEAN, *at_angles], "{}")
    note = (
        "Differences on shared seeds, with 95% intervals. They cover the seeds, not the test set's own sampling error."
    )
    yield leaderboard("Less the plain network", changed, changes, note=note)

    metrics = [
        Metric("chosen", "Chosen", show=lambda is_chosen: "yes" if is_chosen else "", summary="all"),
        SEEDS,
        Metric("validation_merit", "Selection score", "higher", show=fixed),
        *_SCORES,
        _LEAKS[2],
        Metric("seconds_per_step", "Time a step", "lower", show=duration),
    ]
    yield leaderboard("Every setting", runs.sort_values(["lambda", "gamma"]), metrics, by_setting, folded=True)


def _less(
    runs: pd.DataFrame, baseline: str, metrics: Sequence[Metric], title: str
) -> tuple[pd.DataFrame, list[Metric]]:
    """The runs with each metric's change from the baseline, and the metrics of those changes."""
    changes = []
    for metric in metrics:
        column = f"{metric.column}_change"
        runs = runs.assign(**{column: change_from(runs, baseline, metric.column).mask(runs["label"] == baseline)})
        changes.append(Metric(column, title.format(metric.title), metric.better, show=signed, summary=with_interval))
    return runs, changes


def _at_equal_leakage(chosen: pd.DataFrame, view: _View, leader: str) -> Table:
    limit = leak_limit(chosen)
    within = Metric(view.s, "Within the limit", show=lambda accuracy: "yes" if accuracy <= limit else "no")
    scores = [_score(view.s, "s", "lower"), _score(view.y, "y", "higher")]
    changed, changes = _less(chosen, leader, scores, "{}, less the leader's")
    note = (
        f"The leader is {leader}. s is the higher of two accuracies: the probe's, and depbench.audit's. The limit is "
        f"{fixed(limit)}: the majority rate and {ALLOWED_LEAK}. A difference in y is at equal leakage only between "
        "methods that are both within it. Differences are paired by seed, with 95% intervals."
    )
    return leaderboard(f"At equal leakage, from {view.title}", changed, [within, *scores, *changes], note=note)


# Findings


def _mean(runs: pd.DataFrame, column: str) -> str:
    return fixed(runs[column].mean())


def _on(title: str, runs: pd.DataFrame) -> str:
    return f"On {title}, over {counted(runs['seed'].nunique(), 'seed')}"


def _best_dsf(chosen: pd.DataFrame) -> pd.DataFrame:
    """The runs of the model with echo noise that has the best selection score on validation."""
    own = chosen[chosen["rate_p"].notna()]
    if own.empty:
        return own
    return matching(own, label=own.groupby("label")["validation_merit"].mean().idxmax())


def _best_model(chosen: pd.DataFrame, title: str) -> Iterator[Finding]:
    best = _best_dsf(chosen)
    if best.empty:
        return
    label, weights = best[["label", "setting"]].iloc[0]
    evidence = f"The majority rate of s is {_mean(best, 's_majority')}."
    unpenalised = matching(chosen, method=NO_PENALTY)
    if len(unpenalised):
        change = with_interval(change_from(chosen, NO_PENALTY, "y_accuracy")[best.index], signed)
        evidence += (
            f" The plain network has y {_mean(unpenalised, 'y_accuracy')} and s {_mean(unpenalised, 's_accuracy')};"
            f" the change in y is {change}."
        )
    yield (
        f"{_on(title, best)}, the DSF model that validates best is {label} ({weights}): y-accuracy "
        f"{_mean(best, 'y_accuracy')} with s-accuracy {_mean(best, 's_accuracy')}, which is "
        f"{_mean(best, 's_accuracy_mean_code')} once its noise is left out.",
        evidence,
    )


def _label_alone(chosen: pd.DataFrame, title: str) -> Iterator[Finding]:
    own = matching(chosen, method=_LABEL)
    means = _learners(chosen).groupby("label")[["y_accuracy", "s_accuracy"]].mean()
    if own.empty or means.empty:
        return
    is_beaten = (means["y_accuracy"] <= own["y_accuracy"].mean()) & (means["s_accuracy"] >= own["s_accuracy"].mean())
    evidence = (
        "Those two scores do not ask whether z_p holds anything besides y, so they cannot show that it is useful."
    )
    if not is_beaten.all():
        evidence += f" Better on one of them, on average: {listed(list(means.index[~is_beaten]))}."
    yield (
        f"{_on(title, own)}, the predicted class alone has y {_mean(own, 'y_accuracy')} and s "
        f"{_mean(own, 's_accuracy')}, which matches or beats {is_beaten.sum()} of {counted(len(means), 'method')} on "
        "both of the paper's scores.",
        evidence,
    )


def _claims_finding(chosen: pd.DataFrame, claims: Sequence[dsf_paper.Claim], title: str) -> Iterator[Finding]:
    if not claims:
        return
    counts = Counter(claim.verdict for claim in claims)
    tally = "; ".join(f"{outcome}: {count}" for outcome, count in counts.most_common())
    failed = "; ".join(f"“{claim.text}”" for claim in claims if claim.verdict == dsf_paper.FAILS)
    headline = f"{_on(title, chosen)}, the verdicts on {len(claims)} claims of the paper are {tally}."
    yield headline, f"These fail: {failed}." if failed else ""


def _unseen_angles(chosen: pd.DataFrame, title: str) -> Iterator[Finding]:
    best = _best_dsf(chosen)
    unpenalised = matching(chosen, method=NO_PENALTY)
    published = FIGURES.get(chosen["task"].iloc[0])
    if not published or not has_shifted_tests(best) or unpenalised.empty:
        return
    ours = " and ".join(_mean(best, name) for name in ANGLES)
    unaided = " and ".join(_mean(unpenalised, name) for name in ANGLES)
    theirs = " and ".join(fixed(published[name][dsf_paper.BEST]) for name in ANGLES)
    yield (
        f"{_on(title, best)}, {best['label'].iloc[0]} scores {ours} at the unseen angles ±55° and ±65°, and the plain "
        f"network {unaided}.",
        f"The paper's best is {theirs}, with another encoder. Only the difference from the plain network is due to the "
        "method.",
    )


# Figures


def _frontier_figure(runs: pd.DataFrame) -> Picture:
    figure, grid = panels(1, 2, width=5.5, height=4.0, sharey=True)
    for axes, view in zip(grid[0], (_SAMPLED, _MEAN), strict=True):
        for label, own in by_label(runs):
            _draw_path(axes, own, label, view)
        axes.axvline(runs["s_majority"].mean(), label="majority rate of s", **GUIDE)
        axes.axvline(leak_limit(runs), label="the limit on leakage", **GUIDE | {"linestyle": "-."})
        axes.set(title=f"From {view.title}", xlabel="s-accuracy of the strongest probe (← better)")
    grid[0, 0].set_ylabel("y-accuracy (better →)")
    shared_legend(figure)
    caption = (
        "Each path follows a method over its main weight; the large marker is the setting that validation chose. Up "
        "and to the left is better. Settings that were not chosen may rest on one seed."
    )
    low = _zoom(grid[0, 0], runs)
    if low is not None:
        caption += f" Points below {low:.2f} are off the plot, and in the table of every setting."
    return Picture(f"dsf-frontier-{slug(runs['task'].iloc[0])}", figure, caption)


def _draw_path(axes: Axes, runs: pd.DataFrame, label: str, view: _View) -> None:
    columns = [view.s, view.y, "chosen", "validation_merit"]
    points = runs.groupby(["lambda", "gamma"], dropna=False)[columns].mean().reset_index()
    # One point for each λ keeps the path readable: that of its best γ on validation.
    best_last = points.sort_values(["chosen", "validation_merit"])
    path = best_last.drop_duplicates("lambda", keep="last").sort_values("lambda")
    if _learners(runs).empty:
        axes.plot(path[view.s], path[view.y], label=label, **look(label, markersize=13, linestyle="none"))
        return
    axes.plot(path[view.s], path[view.y], label=plain(label), **look(label, markersize=5, linewidth=1.1))
    best = path[path["chosen"] > 0]
    axes.plot(best[view.s], best[view.y], **look(label, markersize=10, mec="black", zorder=3))


def _zoom(axes: Axes, runs: pd.DataFrame, min_room: float = 0.02) -> float | None:
    """Keep a collapsed setting from flattening the rest. Returns the lower limit if it hides any."""
    means = runs.groupby(["method", "setting"])[["y_accuracy", "chosen"]].mean()
    top = runs[[_SAMPLED.y, _MEAN.y]].max(axis=None)
    worst_chosen = means.loc[means["chosen"] > 0, "y_accuracy"].min()
    low = worst_chosen - max(min_room, top - worst_chosen)
    if means["y_accuracy"].min() >= low:
        return None
    axes.set_ylim(low, top + 0.05 * (top - low))
    return float(low)


def _embeddings_figure(chosen: pd.DataFrame) -> Iterator[Picture]:
    """Of the plain network, and of the model with a z_n that validates best."""
    stored = chosen[chosen["arrays"].map(bool)]
    best = _best_dsf(stored)
    if best.empty:
        return
    own = best.iloc[0]
    # Each panel's run, stored array, title, and the metric of its probe.
    shown = [(run, "z_p", "plain network", "s_accuracy") for _, run in matching(stored, method=NO_PENALTY).iterrows()]
    shown += [
        (own, "z_p", f"{own['label']}: sampled z_p", "s_accuracy"),
        (own, "z_p_mean", f"{own['label']}: mean of z_p", "s_accuracy_mean_code"),
        (own, "z_n", f"{own['label']}: sampled z_n", "s_accuracy_nuisance_code"),
    ]
    figure, grid = panels(1, len(shown), width=2.8, height=3.0)
    for axes, (run, array, title, metric) in zip(grid[0], shown, strict=True):
        arrays = run["arrays"]
        _scatter(axes, _on_a_plane(arrays[array]), np.asarray(arrays["s"]), arrays["levels"])
        axes.set(title=f"{plain(title)}\nprobe {fixed(run[metric])}", xticks=[], yticks=[])
        axes.spines[:].set_visible(False)
    shared_legend(figure, columns=7)
    caption = (
        f"t-SNE of {len(own['arrays']['s'])} test images, coloured by s, for the first seed at {own['setting']}. t-SNE "
        "shows a representation's largest structure, so colours can look mixed where the probe still predicts s."
    )
    yield Picture(f"dsf-tsne-{slug(own['task'])}", figure, caption)


def _on_a_plane(points: Sequence[Sequence[int]]) -> np.ndarray:
    from sklearn.manifold import TSNE  # Here, because it is slow to import, and no other chapter needs it.

    # The jitter undoes the rounding of stored points, and keeps a collapsed representation from being one point.
    jitter = np.random.default_rng(0).uniform(-0.5, 0.5, np.shape(points))
    perplexity = min(30, (len(points) - 1) / 3)  # t-SNE looks at three times as many neighbours.
    return TSNE(perplexity=perplexity, random_state=0).fit_transform(np.asarray(points, dtype=float) + jitter)


def _scatter(axes: Axes, points: np.ndarray, s: np.ndarray, levels: Sequence[str], max_named: int = 20) -> None:
    """A legend of more than ``max_named`` levels would dwarf the plots."""
    has_own_colours = len(levels) <= len(_LEVEL_COLOURS)
    for index, level in enumerate(levels):
        x, y = points[s == index].T
        marker = _LEVEL_MARKERS[index % len(_LEVEL_MARKERS)]
        colour = _LEVEL_COLOURS[index] if has_own_colours else matplotlib.colormaps["viridis"](index / len(levels))
        label = plain(level) if len(levels) <= max_named else None
        axes.plot(x, y, marker, color=colour, markersize=3, mew=0, alpha=0.8, label=label)
