"""Choosing one of a method's settings by a validation score. A suite and its report must choose alike."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from statistics import fmean
from typing import TypeVar

Setting = TypeVar("Setting", bound=Hashable)


def best_setting(trials: Iterable[tuple[Setting, int, float]]) -> Setting:
    """The setting with the highest mean score, and of equals the first.

    Settings are compared on the seeds that all of them have, if there are any, so that the extra seeds which the
    winner is given afterwards cannot change the choice.

    Args:
        trials: A ``(setting, seed, score)`` for each run of one method on one task. There must be at least one.

    Example:
        >>> best_setting([("weak", 0, 0.5), ("strong", 0, 0.6), ("strong", 1, 0.1)])
        'strong'
    """
    scores: dict[Setting, dict[int, float]] = defaultdict(dict)
    for setting, seed, score in trials:
        scores[setting][seed] = score
    shared_seeds = set.intersection(*(set(by_seed) for by_seed in scores.values()))

    def mean_score(setting: Setting) -> float:
        by_seed = scores[setting]
        return fmean(by_seed[seed] for seed in shared_seeds or by_seed)

    return max(scores, key=mean_score)
