"""DIVA with a penalty between its representations of the domain (z_d) and the class (z_y), as in the CHI2 paper.

A *configuration* is one method at one weight λ. Each is compared with λ = 0, seed by seed, on a domain that training
never saw. It is *inert* if its penalty's gradient is too small to act.
"""

import base64
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from io import BytesIO

import numpy as np
import pandas as pd
from PIL import Image

from depbench.core.leakage import ALLOWED_LEAK
from depbench.harness.cells import NO_PENALTY
from depbench.harness.store import Run
from depbench.reports.blocks import (
    Chapter,
    Finding,
    Pick,
    Picture,
    Section,
    Table,
    counted,
    duration,
    fixed,
    listed,
    number,
    percent,
    setting,
    signed,
    slug,
)
from depbench.reports.frames import Columns, cell_frame, known_first, matching
from depbench.reports.leaderboard import (
    SEEDS,
    Metric,
    interval_plot,
    leaderboard,
    panel_of,
    rank,
    with_error,
    with_interval,
)
from depbench.reports.margins import BETTER, TOO_FEW, WORSE, change_from, common_ground, verdict
from depbench.reports.statistics import mean_interval
from depbench.reports.style import by_label, log_axes, look, panels, plain, shared_legend

NEEDS = {"diva": ("accuracy", "auc")}

_PRINTED = "chi2-eq11"  # The penalty with Eq. 11 as the paper prints it.
_PAPERS_MAX_WEIGHT = 1.0
_PAPERS_SEEDS = 10

_COLUMNS = Columns(
    params=("lambda", "budget"),
    metrics=(
        *("accuracy", "auc", "balanced_accuracy", "accuracy_fresh", "majority", "unlabelled_accuracy"),
        *("unlabelled_auc", "domain_accuracy", "domain_majority", "dcor", "dcor_mean_code", "leak"),
        *("leak_accuracy", "leak_chance", "validation_merit"),
        *("inert", "gradient_ratio", "largest_gradient_ratio", "seconds_per_step"),
    ),
)
_score = partial(Metric, show=fixed, summary=with_error)
_ACCURACY = _score("accuracy", "Accuracy", "higher")
_AUC = _score("auc", "ROC AUC", "higher")
_BALANCED = _score("balanced_accuracy", "Balanced accuracy", "higher")
_FRESH = _score("accuracy_fresh", "Accuracy, fresh digits", "higher")
_DCOR = _score("dcor", "Squared distance correlation of z_d and z_y", "lower")
_DCOR_LEFT = Metric("dcor_share", "Its share of that at λ = 0", "lower", show=percent)
_DOMAIN = _score("domain_accuracy", "Accuracy of the domain from z_y", "lower")
_GRADIENT_RATIO = Metric("gradient_ratio", "Gradient ratio", show=partial(number, digits=2))
_DEPENDENCE = (
    _GRADIENT_RATIO,
    replace(_GRADIENT_RATIO, column="largest_gradient_ratio", title="At most"),
    _DCOR,
    _DCOR_LEFT,
    _score("dcor_mean_code", "Of their means", "lower"),
    _DOMAIN,
    Metric("seconds_per_step", "Time a step", "lower", show=duration),
)
_LEAKAGE = (
    Metric("leak", "Seeds", summary="count"),
    _score("validation_merit", "Selection score", "higher"),
    _score("leak", "Leak", "lower", "nats"),
    _score("leak_accuracy", "Accuracy of the domain", "lower"),
    Metric("leak_change", "Change in the leak", "lower", show=signed, summary=with_interval),
)
_CURVES = {
    "reconstruction": "−log p(x | z), nats an image",
    "divergence": "k_d + k_x + k_y, nats an image",
    "class_loss": "cross-entropy of the class",
    "gradient_ratio": "‖λ∇penalty‖ / ‖∇loss‖",
}
_BY = {"label": "Configuration"}
_SCALED_DOWN = (
    "This is a scaled-down run of the paper's protocol: light networks, a simpler likelihood and short "
    "training. Its levels cannot be set against the paper's; its paired differences are the finding."
)


@dataclass(frozen=True)
class _Task:
    """How a task is reported.

    Attributes:
        scores: On the unseen domain. The task is judged by the first.
        note: On those. ``{majority}`` stands for the share of the commonest class.
        published: The mean and standard error in the paper's Table 2, by λ.
    """

    title: str
    scores: tuple[Metric, ...] = (_ACCURACY, _AUC, _BALANCED)
    note: str = "Guessing the commonest class has accuracy {majority}."
    published: Mapping[float, tuple[float, float]] = field(default_factory=dict)

    @property
    def change(self) -> Metric:
        return Metric("change", f"Change in {self.scores[0].name}", "higher", show=signed, summary=with_interval)

    @property
    def papers_gain(self) -> float:
        return self.published[_PAPERS_MAX_WEIGHT][0] - self.published[0.0][0] if self.published else math.nan


_DIGIT_SCORES = (_ACCURACY, _AUC, _FRESH)
_DIGIT_NOTE = "Scores are on the training digits at 75°, as published. Fresh digits were never seen at any angle."
_TASKS = {
    # The paper says AUC for both its rows, but this one can only be accuracy.
    "rotated-mnist": _Task(
        "rotated MNIST", _DIGIT_SCORES, _DIGIT_NOTE, {0.0: (0.769, 0.012), 0.1: (0.771, 0.008), 1.0: (0.784, 0.007)}
    ),
    "malaria": _Task(
        "malaria cells",
        (_AUC, _ACCURACY, _BALANCED),
        "Guessing “parasitised” has accuracy {majority}.",
        {0.0: (0.703, 0.025), 0.1: (0.717, 0.029), 1.0: (0.755, 0.025)},
    ),
    "rotated-digits": _Task(
        "scikit-learn's digits, rotated (a stand-in for rotated MNIST)", _DIGIT_SCORES, _DIGIT_NOTE
    ),
}


def chapter(run: Run) -> Chapter:
    found = Chapter(scale=_scale(run))
    cells = cell_frame(run.records, "diva", _COLUMNS)
    for name in known_first(cells["task"], _TASKS):
        task = _TASKS.get(name, _Task(name))
        runs = _compared(matching(cells, task=name), task)
        chosen = _chosen(runs)
        pictures = [*_effects(chosen, task, name), *_curves(chosen, name), *_swaps(chosen, name)]
        found.sections.append(Section(f"DIVA on {task.title}", _protocol(runs), [*_tables(runs, task), *pictures]))
        if NO_PENALTY in set(runs["label"]):
            found.findings += [_effect(chosen, task), *_leakage(chosen, task), *_inert(runs, task)]
            found.picks += _pick(chosen, task)
    return found


def _compared(runs: pd.DataFrame, task: _Task) -> pd.DataFrame:
    """One task's runs, labelled by configuration, each with its changes from λ = 0 under its seed."""
    labels = [_label(method, weight) for method, weight in zip(runs["method"], runs["lambda"], strict=True)]
    runs = runs.assign(label=labels).sort_values(["lambda", "seed"])
    is_baseline = runs["label"] == NO_PENALTY
    baseline_dcor = runs["dcor"] - change_from(runs, NO_PENALTY, "dcor")
    return runs.assign(
        change=change_from(runs, NO_PENALTY, task.scores[0].column).mask(is_baseline),
        leak_change=change_from(runs, NO_PENALTY, "leak").mask(is_baseline),
        dcor_share=runs["dcor"] / baseline_dcor.groupby(runs["label"]).transform("mean").where(lambda mean: mean > 0),
        is_inert=runs["inert"] == 1,
        acts=(runs["lambda"] > 0) & (runs["inert"] != 1),
    )


def _label(method: str, weight: float) -> str:
    return f"{method} (λ={setting(weight)})" if weight else method


def _chosen(runs: pd.DataFrame) -> pd.DataFrame:
    """Without the inert configurations, and the weights that a search tried on fewer seeds than its chosen one."""
    seeds = runs.groupby("label")["seed"].transform("size")
    is_inert = runs.groupby("label")["is_inert"].transform("first")
    return runs[~is_inert & (seeds == seeds.groupby(runs["method"]).transform("max"))]


def _scale(run: Run) -> str:
    if run.preset != "paper":
        return _SCALED_DOWN
    seeds = len({record["seed"] for record in run.records})
    return f"This run has {seeds} of the paper's {_PAPERS_SEEDS} seeds." if seeds < _PAPERS_SEEDS else ""


def _protocol(runs: pd.DataFrame) -> str:
    budget = runs["budget"].iloc[0]
    if budget["style"] == "paper":
        scale = f"The published networks and likelihood, for up to {budget['epochs']} epochs."
    else:
        scale = f"Scaled down: light networks and a Bernoulli likelihood, for {budget['epochs']} epochs."
    if budget.get("beta_y", 1) != 1:
        scale += f" k_y has a weight of {setting(budget['beta_y'])}, where the paper has 1."
    if budget.get("shared_epochs"):
        scale += f" A penalty joins after {budget['shared_epochs']} epochs."
    return (
        f"{scale} {NO_PENALTY} is DIVA at λ = 0. Under one seed, all configurations share their data and first "
        "weights, and DIVA's their noise too."
    )


def _verdict(own: pd.DataFrame) -> str:
    """Of one configuration against λ = 0."""
    return "inert" if own["is_inert"].iloc[0] else verdict(mean_interval(own["change"]))


def _tables(runs: pd.DataFrame, task: _Task) -> Iterator[Table]:
    main, *others = task.scores
    unlabelled = _score(f"unlabelled_{main.column}", f"Unlabelled domain, {main.name}", "higher")
    published = {_label(_PRINTED if weight else NO_PENALTY, weight): each for weight, each in task.published.items()}
    theirs = Metric("published", "The paper's", show=lambda each: f"{fixed(each[0])} ± {fixed(each[1])}", summary="max")
    on_the_task = task.note.format(majority=fixed(runs["majority"].mean()))
    note = f"Mean ± standard error over seeds. Compare a configuration with one seed in the next table. {on_the_task}"
    metrics = [SEEDS, main, theirs, *others, unlabelled]
    yield leaderboard("On the unseen domain", runs.assign(published=runs["label"].map(published)), metrics, _BY, note)

    yield _changes(runs, task)

    note = (
        "What depbench.audit finds of the domain in the mean of z_y, given the class, on held-out images of the "
        f"training domains. Guessing gives {fixed(runs['leak_chance'].mean())}. A penalty's weight is the one with the "
        "best selection score on the first seed: balanced accuracy, less a probe's accuracy on the domain beyond the "
        f"majority rate and an allowance of {ALLOWED_LEAK}. One that costs much validation accuracy is passed over."
    )
    audited = runs[runs.groupby("label")["leak"].transform("count") > 0]
    yield leaderboard("What z_y keeps of the domain", audited, _LEAKAGE, _BY, note)

    note = (
        "The ratio is ‖λ∇penalty‖ / ‖∇loss‖ over the encoders of z_d and z_y, in the median epoch and at its largest. "
        "The distance correlation is measured on held-out images of the training domains; only a configuration named "
        "dcor trains on it. The domain is predicted from the mean of z_y by a two-layer probe; guessing gives "
        f"{fixed(runs['domain_majority'].mean())}. Step times are from cells that shared their machine."
    )
    yield leaderboard("What the penalty did to the representations", runs, _DEPENDENCE, _BY, note)


def _changes(runs: pd.DataFrame, task: _Task) -> Table:
    baseline = task.scores[0].values(matching(runs, label=NO_PENALTY)).mean()
    columns = ["Configuration", task.change.heading, "Verdict"]
    if task.published:
        columns.append(f"The paper's gain of {signed(task.papers_gain)}")
    rows = []
    for label, own in by_label(runs[runs["label"] != NO_PENALTY]):
        row = [label, task.change.of(own), _verdict(own)]
        if task.published:
            row.append(_against_paper(own, baseline, task.papers_gain))
        rows.append(row)
    note = (
        "Paired by seed, with 95% intervals that are not widened for the number of configurations. An inert one's "
        "gradient is under a thousandth of the loss's in the median epoch. Whatever it changes is a small push that "
        "training has amplified, as it would amplify rounding."
    )
    return Table("Against λ = 0", columns, rows, note)


def _against_paper(own: pd.DataFrame, baseline: float, papers_gain: float) -> str:
    gain = mean_interval(own["change"])
    if not own["acts"].iloc[0] or not gain.has_interval:
        return ""
    if baseline + papers_gain > 1:
        return "no room for it"
    return "ruled out" if gain.high < papers_gain else "not ruled out"


def _on(chosen: pd.DataFrame, task: _Task) -> str:
    return f"On {task.title}, over {counted(len(matching(chosen, label=NO_PENALTY)), 'seed')}"


def _effect(chosen: pd.DataFrame, task: _Task) -> Finding:
    main = task.scores[0]
    verdicts = pd.Series({label: _verdict(own) for label, own in by_label(matching(chosen, acts=True))}, dtype=object)
    helping, hurting = (listed(list(verdicts.index[verdicts == outcome])) for outcome in (BETTER, WORSE))
    claim = "no penalty is shown to help on the unseen domain"
    if (verdicts == TOO_FEW).all():
        claim = "this run has too few seeds to say whether a penalty helps"
    if helping:
        claim = f"a penalty helps on the unseen domain: {helping}"
    if hurting:
        claim += f", and these hurt: {hurting}"

    evidence = f"At λ = 0, {main.name} is {main.of(matching(chosen, label=NO_PENALTY))}"
    if task.published:
        evidence += f" (the paper: {fixed(task.published[0.0][0])}, rising by {fixed(task.papers_gain)})"
    changes = [f"{label}: {task.change.of(own)}" for label, own in by_label(chosen.dropna(subset="change"))]
    return f"{_on(chosen, task)}, {claim}.", f"{evidence}. The changes from it are {'; '.join(changes) or 'none run'}."


def _leakage(chosen: pd.DataFrame, task: _Task) -> Iterator[Finding]:
    changes = change_from(chosen, NO_PENALTY, _DOMAIN.column)[chosen["acts"]].dropna()
    if changes.empty:
        return
    best = changes.groupby(chosen["label"]).mean().idxmin()
    accuracies = chosen.groupby("label")[_DOMAIN.column].mean()
    shares = "; ".join(f"{label}: {_DCOR_LEFT.of(own)}" for label, own in by_label(matching(chosen, acts=True)))
    yield (
        f"{_on(chosen, task)}, a probe predicts the domain from z_y at {fixed(accuracies[NO_PENALTY])} without a "
        f"penalty and {fixed(accuracies[best])} with the one that hides it best, {best}, where guessing gives "
        f"{fixed(chosen['domain_majority'].mean())}.",
        f"What is left of dCor² between z_d and z_y follows a penalty's weight, so it ranks no penalty: {shares}.",
    )


def _inert(runs: pd.DataFrame, task: _Task) -> Iterator[Finding]:
    within = runs[(runs["lambda"] > 0) & (runs["lambda"] <= _PAPERS_MAX_WEIGHT)]
    if within.empty:
        return
    largest = within[within["lambda"] == within.groupby("method")["lambda"].transform("max")]
    ratios = "; ".join(f"{label}: {_GRADIENT_RATIO.of(own)}" for label, own in by_label(largest))
    evidence = f"Against the loss's, the gradient norms are {ratios}."
    printed = matching(largest, method=_PRINTED).index
    if len(printed) and all(
        (change_from(runs, NO_PENALTY, name)[printed] == 0).all() for name in (*NEEDS["diva"], "dcor")
    ):
        evidence += " With Eq. 11 as printed, every score equals that of λ = 0 to the last digit."
    inert = within.groupby("label")["is_inert"].first()
    yield (
        f"On {task.title}, {inert.sum()} of the {len(inert)} configurations at the paper's weights are inert.",
        evidence,
    )


def _pick(chosen: pd.DataFrame, task: _Task) -> Iterator[Pick]:
    """A penalty is recommended only if it is significantly better than none."""
    changes = common_ground(matching(chosen, acts=True), "change", ["seed"], min_coverage=1)
    if changes.empty:
        return
    subject = f"an unseen domain of {task.title.partition(' (')[0]}"
    ranking = rank(changes, task.change, subject, counted(len(changes), "seed"))
    own = matching(chosen, label=ranking.lead.method)
    remark = f"{ranking.lead.method} against λ = 0: {_verdict(own)}."
    breaks = f"A probe still predicts the domain at {fixed(own[_DOMAIN.column].mean())}."
    cost = ranking.cost(chosen, "a training step", "seconds_per_step")
    yield ranking.pick("loss", breaks, remark, recommended=_verdict(own) == BETTER, cost=cost)


def _effects(chosen: pd.DataFrame, task: _Task, name: str) -> list[Picture]:
    gains = {"no change": 0.0} | ({"the paper's gain": task.papers_gain} if task.published else {})
    shown = [
        panel_of(chosen, task.change, guides=gains),
        panel_of(chosen, _DCOR),
        panel_of(chosen, _DOMAIN, guides={"guessing": chosen["domain_majority"].mean()}),
    ]
    caption = (
        "Means over seeds with 95% intervals; the change is paired with λ = 0. Inert configurations, and weights that "
        "were not chosen, are left out."
    )
    return interval_plot(f"diva-effects-{slug(name)}", shown, caption)


def _curves(chosen: pd.DataFrame, name: str) -> list[Picture]:
    if not any(chosen["arrays"]):
        return []
    figure, grid = panels(1, len(_CURVES), width=2.9, height=3.0)
    for axes, (curve, title) in zip(grid[0], _CURVES.items(), strict=True):
        for label, own in by_label(chosen):
            medians = pd.DataFrame([arrays.get(curve, []) for arrays in own["arrays"]]).median()
            axes.plot(medians.index + 1, medians.where(medians != 0), label=plain(label), **look(label, marker=None))
        axes.set(title=title, xlabel="epoch")
        if axes.dataLim.y1 > 10 * axes.dataLim.y0 >= 0:
            log_axes(axes, "y")
    shared_legend(figure, columns=6)
    caption = (
        "Medians over the seeds still training. The cross-entropy is on labelled training images for digits, and on "
        "validation images for cells."
    )
    return [Picture(f"diva-curves-{slug(name)}", figure, caption)]


def _swaps(chosen: pd.DataFrame, name: str) -> list[Picture]:
    """For λ = 0, and for the configuration that leaves the least dependence."""
    sheets = {label: own["arrays"].iloc[0].get("swaps") for label, own in by_label(chosen)}
    by_dependence = matching(chosen, acts=True).groupby("label")["dcor"].mean().sort_values().index
    least = [label for label in by_dependence if sheets[label]][:1]
    shown = [label for label in (NO_PENALTY, *least) if sheets.get(label)]
    if not shown:
        return []
    figure, grid = panels(1, 2 * len(shown), width=2.8, height=2.8)
    for label, pair in zip(shown, grid.reshape(-1, 2), strict=True):
        for axes, swapped, sheet in zip(pair, ("z_d", "z_y"), sheets[label], strict=True):
            axes.imshow(_pixels(sheet), cmap="gray", vmin=0, vmax=255)
            axes.set_title(f"{plain(label)}\n{swapped} swapped")
            axes.set_axis_off()
    caption = (
        "Reconstructions of five held-out images from five domains, for the first seed. A row keeps one image's other "
        "two representations, and a column lends its z_d or z_y. The diagonal is the plain reconstruction."
    )
    return [Picture(f"diva-swaps-{slug(name)}", figure, caption)]


def _pixels(sheet: str) -> np.ndarray:
    """Of a PNG in base64."""
    with Image.open(BytesIO(base64.b64decode(sheet)), formats=("PNG",)) as image:
        return np.asarray(image)
