"""``estimate("auto", x, y, z)``, step by step.

1. Take the mean and spread that z gives out of each continuous column (``residuals.without_z``).
2. Split the rows into four folds, and screen both variables (``screening``).
3. Race the base models on the first folds, and fit those that matter without each fold in turn (``base_models``).
4. Weigh them by their held-out bound (``ensemble``).
5. Turn that bound and its learning curve into the value and its interval (``bounds``, ``chi_square``).
6. Raise any doubts. Those that mean that the rows cannot bound the value lift the interval's upper end.

Given z, I(x; y | z) = I(x, z; y) − I(z; y), so steps 2 to 4 run twice on the same folds. A categorical z of a few large
levels is split into them instead.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.errors import UnsupportedError
from depbench.core.options import check_choice
from depbench.core.progress import steps
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples, Variable, level_count
from depbench.estimators.auto.estimate.base_models import ALL_FAMILIES, MAX_CLASSES, Family, focused_networks
from depbench.estimators.auto.estimate.bounds import Information, mutual_information
from depbench.estimators.auto.estimate.chi_square import chi_square
from depbench.estimators.auto.estimate.ensemble import FOLD_COUNT, BaseModel, Ensemble, RatioFit, fit_ensemble, race
from depbench.estimators.auto.estimate.screening import Screening, screen
from depbench.estimators.auto.estimate.views import MAX_CATEGORIES, with_categories
from depbench.estimators.base import Estimator
from depbench.estimators.diagnostics.saturation import (
    EXTRAPOLATED,
    mostly_extrapolated,
    saturation,
    shared_extremes,
    shared_heavy_tails,
)
from depbench.estimators.groups import effective_rows, group_count, rows_of_each_group
from depbench.estimators.models.features import with_few_indicators
from depbench.estimators.models.tables import upper_limit
from depbench.estimators.models.validation import FEW_ROWS, INDEPENDENCE, make_folds
from depbench.estimators.residuals import without_z
from depbench.estimators.strata import by_strata
from depbench.estimators.traits import Cost, Traits

# The threshold is the share of the value that the learning curve adds to the bound.
STILL_LEARNING = Doubt(
    "still-learning",
    "The models gained {rise:.2g} nats from the last two thirds of the rows, so more rows would show more: "
    "the estimate may be well below the truth.",
    threshold=0.3,
)
# The threshold is the nats between the bound and the most that these rows could show.
NO_HEADROOM = Doubt(
    "no-headroom",
    "The estimate is saturated: it nears the most that so many rows can show, and the truth may be larger.",
    threshold=1.5,
)
# The threshold is the share of the bound on chi2 that rests on rows whose ratio was capped. A tail that is heavier than
# a Gaussian's raises it too.
RARE_PAIRS = Doubt(
    "rare-pairs",
    "Much of the chi-square that was seen rests on a few rows, so the truth may be far larger, or infinite.",
    threshold=0.1,
)
# The threshold is the interval's upper half, over the value of chi2.
IMPRECISE = Doubt(
    "imprecise",
    "The interval reaches far above the value: chi-square takes many more rows to pin down than mi does.",
    threshold=1.5,
)
# The threshold is a share of the rows. A smaller one is only noted.
MERGED_LABELS = Doubt(
    "merged-labels",
    "{rows} rows have labels beyond the {count} commonest. Those were merged, and what they tell is lost.",
    threshold=0.05,
)
# An error of less than this, in either measure, raises no doubt.
_NEGLIGIBLE = 0.05
# With any other doubt, the rows set no upper bound.
_BOUNDED_DOUBTS = {IMPRECISE.code, EXTRAPOLATED.code}

# A variable may have so many columns whatever the rows. With a row for each, it may have more.
_ALWAYS_TAKEN_COLUMNS = 2048
_MAX_COLUMNS = 4096
# Beyond so many cells, memory would pass 2 GB for rows that only lower the noise: the folds train on fewer.
_MAX_CELLS = 2_000_000
_ALWAYS_READ_ROWS = 60_000


def _estimate_rows(data: Samples, work: int = 400_000) -> int:
    """So many rows × columns take seconds."""
    return min(20_000, max(5000, work // data.width))


@dataclass(frozen=True)
class Auto(Estimator):
    """An ensemble of models of p(x, y) / (p(x) p(y)), weighted by the lower bound that they reach on held-out rows.

    ``details`` has ``model``, the one that scored best; ``weights``, of all that the ensemble kept; ``bounds``, what
    each reached alone; and ``confirmed``, the ensemble's own bound. It runs on the CPU. See docs/methods/auto.md.

    Attributes:
        measure: ``"mi"`` or ``"chi2"``.
    """

    name: ClassVar[str] = "auto"
    min_rows: ClassVar[int] = 20  # Each fold needs a few rows to set against each other.
    traits: ClassVar[Traits] = Traits(
        "mi", "Auto", cost=Cost(_estimate_rows, permutation="slow-refit"), takes_groups=True, columnwise=True
    )
    families: ClassVar[Sequence[Family]] = ALL_FAMILIES

    measure: str = "mi"  # type: ignore[misc]  # An option here, and a constant of most estimators.

    def __post_init__(self) -> None:
        check_choice("measure", self.measure, ("mi", "chi2"))

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        _check_width(data)
        rows = _affordable_rows(data)
        if rows < len(data):
            sample = data.take(random.permutation(len(data))[:rows])
            if not sample.has_constant_side:
                note = f"A random {rows:,} of the {len(data):,} rows were used. The interval allows for that."
                return self.from_samples(sample, random).noted(note)
        if _has_large_strata(data):
            return by_strata(self, data, "frequency", lambda level: self._within(level, random))
        return self._within(data, random)

    def _within(self, data: Samples, random: Random) -> Estimate:
        residuals = without_z(data, random)
        limit = upper_limit(data, self.measure)
        with on_the_cpu():
            fit = fit_ratio(data, residuals, self.families, random)
            result = _chi2_estimate(fit, limit, random) if self.measure == "chi2" else _mi_estimate(fit)
        if self.measure == "chi2":
            result = result.doubted(shared_heavy_tails(data, random) or shared_extremes(residuals, random))
        result = _with_merged_labels(result, data)
        result = result.doubted(_too_few_rows(fit), saturation(residuals, random))
        return _within_limit(result, limit)


def _check_width(data: Samples) -> None:
    limit = min(max(len(data), _ALWAYS_TAKEN_COLUMNS), _MAX_COLUMNS)
    for name, variable in (("x", data.x), ("y", data.y), ("z", data.z)):
        if variable.width > limit:
            raise UnsupportedError(
                f"auto takes at most {limit:,} columns a variable on {len(data):,} rows, but {name} has "
                f"{variable.width:,}. Pass its leading principal components, or use independence_test or hsic."
            )


def _affordable_rows(data: Samples, levels_per_cell: int = 10) -> int:
    """The indicators of so many levels of a category take about as much memory as a column does."""
    levels = sum(min(level_count(column), MAX_CATEGORIES) for column in _categorical_columns(data))
    return max(_ALWAYS_READ_ROWS, _MAX_CELLS // (data.width + levels // levels_per_cell))


def _categorical_columns(data: Samples) -> list[Tensor]:
    return [column for variable in (data.x, data.y, data.z) for column in variable.discrete.T]


def _has_large_strata(data: Samples, max_levels: int = 6, min_rows: int = 400, min_groups: int = 20) -> bool:
    """Whether z is categorical, and each of its few levels can bear an ensemble of its own."""
    if data.z.width == 0 or not data.z.is_discrete or level_count(data.z.codes()) > max_levels:
        return False
    return all(len(rows) >= min_rows and group_count(data, rows) >= min_groups for rows in data.strata())


@contextmanager
def on_the_cpu() -> Iterator[None]:
    """New tensors are made on the CPU. That slows every call, so it is set only against another default device."""
    with nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu"):
        yield


def fit_ratio(
    data: Samples, residuals: Samples, families: Sequence[Family], random: Random, max_train: int = 40_000
) -> RatioFit:
    """Fit these families of base model and their ensembles, in float32. Call it ``on_the_cpu``.

    ``residuals`` is ``data`` with z taken out. Each fold trains on at most ``max_train`` rows.
    """
    random = Random(random.seed(), dtype=torch.float32)
    # The measures are symmetric, but the regressions and the trees predict y from x.
    if _as_response(_joined(data.x)) > _as_response(_joined(data.y)):
        data = data.swapped()
        residuals = residuals.swapped()
    groups = None if data.groups is None else data.groups.cpu()
    folds = make_folds(len(data), random, groups=groups, count=FOLD_COUNT, max_train=max_train)
    worth = effective_rows(residuals)
    searched_rows = _rows_to_search(len(data), worth, groups, random)
    y = _joined(residuals.y)

    given = Ensemble()
    if data.z.width:
        z = _joined(data.z)
        given, _ = fit_ensemble(_survivors(screen(z, y, z, folds, searched_rows, random), families, random), folds)
    x = _joined(residuals.x, data.z)
    screening = screen(x, y, _joined(data.x, data.z) if data.z.width else x, folds, searched_rows, random)
    models = _survivors(screening, families, random)
    of_z = [BaseModel("z alone", given.critics)] if given.models else []
    whole, bounds = fit_ensemble(models + of_z, folds)
    if whole.models == of_z:  # x adds nothing to z, so the difference is exactly 0.
        whole = given = Ensemble()

    correlations = screening.gaussian.of_fold(folds[0]).correlations
    if data.x.discrete.shape[1] + data.y.discrete.shape[1]:
        correlations = correlations[:0]
    return RatioFit(folds, whole, given, bounds, correlations, worth, screening.x.width + y.width)


def _as_response(variable: Variable) -> tuple[bool, bool, int]:
    """How well a variable suits the part of y: one column before several, then a few classes, then the narrower."""
    has_few_classes = variable.is_discrete and (variable.width > 1 or level_count(variable.codes()) <= MAX_CLASSES)
    is_long_list = variable.is_discrete and not has_few_classes
    return variable.width == 1, has_few_classes, -variable.width - is_long_list


def _rows_to_search(rows: int, worth: int, groups: Tensor | None, random: Random, max_rows: int = 10_000) -> Tensor:
    """Rows that the screening may take as independent: of each group, about as many as the group is worth."""
    if groups is None:
        return random.permutation(rows)[:max_rows]
    thinned = rows_of_each_group(groups, max(1, round(worth / level_count(groups))), random)
    return thinned[random.permutation(len(thinned))[:max_rows]]


def _survivors(screening: Screening, families: Sequence[Family], random: Random) -> list[BaseModel]:
    models = [model for family in steps(families, "choosing models") for model in family(screening, random)]
    models += list(focused_networks(models, screening, random))
    return race(models, screening.folds)


def _joined(*variables: Variable) -> Variable:
    """Side by side, on the CPU."""
    joined = Variable(
        torch.cat([each.continuous for each in variables], 1).cpu().double(),
        torch.cat([each.discrete for each in variables], 1).cpu(),
        torch.cat([each.discrete_values for each in variables], 1).cpu().double(),
    )
    return with_categories(with_few_indicators(joined))


def _mi_estimate(fit: RatioFit) -> Estimate:
    mi = mutual_information(fit)
    details = _details(fit, mi) | {"confirmed": mi.bound}
    return Estimate(mi.value, "mi", mi.interval, details=details).doubted(*_doubts_of_the_fit(fit, mi))


def _chi2_estimate(fit: RatioFit, limit: float, random: Random) -> Estimate:
    mi = mutual_information(fit)
    chi2 = chi_square(fit, mi, random)
    details = _details(fit, mi) | {"confirmed": chi2.confirmed, "mi": mi.value, "is_gaussian": chi2.is_gaussian}
    result = Estimate(chi2.value, "chi2", chi2.interval, details=details)
    if chi2.is_gaussian:
        result = result.doubted(mostly_extrapolated(chi2.value, chi2.confirmed))
    else:
        may_be_infinite = chi2.is_heavy and math.isinf(limit)
        result = result.doubted(RARE_PAIRS.when(may_be_infinite or chi2.capped_share > RARE_PAIRS.limit))
    is_imprecise = chi2.value > _NEGLIGIBLE and chi2.interval[1] - chi2.value > IMPRECISE.limit * chi2.value
    return result.doubted(IMPRECISE.when(is_imprecise), *_doubts_of_the_fit(fit, mi))


def _details(fit: RatioFit, mi: Information) -> dict[str, Any]:
    names = [model.name for model in fit.whole.models]
    return {
        "model": next(iter(names), INDEPENDENCE),
        "weights": dict(zip(names, fit.whole.weights, strict=True)),
        "bounds": dict(fit.bounds),
        "optimism": mi.optimism,
        "rise": mi.rise,
    }


def _doubts_of_the_fit(fit: RatioFit, mi: Information) -> list[Doubt | None]:
    if not fit.whole.models:
        return []
    is_learning = mi.shortfall > max(_NEGLIGIBLE, STILL_LEARNING.limit * mi.value)
    return [NO_HEADROOM.if_below(mi.headroom), STILL_LEARNING.when(is_learning, rise=mi.rise)]


def _too_few_rows(fit: RatioFit) -> Doubt | None:
    """Where a model found something, its learning curve judges the rows. Finding nothing takes more of them."""
    rows_per_column = 2 if fit.whole.models else 10
    needed = max(int(FEW_ROWS.limit), rows_per_column * fit.width)
    return FEW_ROWS.when(fit.effective_rows < needed, rows=fit.effective_rows, columns=fit.width, needed=needed)


def _within_limit(result: Estimate, limit: float) -> Estimate:
    """Nothing above the ``limit`` of any dependence. The upper end is that limit if the rows set no bound."""
    assert result.interval is not None
    low, high = result.interval
    is_bounded = all(doubt.code in _BOUNDED_DOUBTS for doubt in result.doubts)
    interval = (min(low, limit), min(high, limit) if is_bounded else limit)
    return replace(result, value=min(result.value, limit), interval=interval)


def _with_merged_labels(result: Estimate, data: Samples) -> Estimate:
    """With a doubt or a note, if the views merged the rarer categories of some column."""
    columns = _categorical_columns(data)
    merged = [int(column.bincount().sort(descending=True).values[MAX_CATEGORIES:].sum()) for column in columns]
    rows = max(merged, default=0)
    remark = MERGED_LABELS.about(rows=rows, count=MAX_CATEGORIES)
    if rows > MERGED_LABELS.limit * len(data):
        return result.doubted(remark)
    return result.noted(remark.message) if rows else result
