"""What a suite asks of the harness: a ``Plan`` of ``Cell``s, each of which a runner turns into an ``Outcome``.

Example:
    >>> cell = Cell("rounding", "gaussian", "ksg", {"rows": 300}, 0, "my_suite:shift", kind="rounding")
    >>> plan = Plan("rounding", "cpu", cell.repeated(3))
    >>> [cell.seed for cell in plan.cells]
    [0, 1, 2]
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, TypeVar

Setting = TypeVar("Setting", bound=Hashable)

# The kind of a record that no chapter reads. It is still in results.csv.
UNKNOWN_KIND = "other"

# The method of a cell that trains without a penalty.
NO_PENALTY = "none"


@dataclass(frozen=True)
class Cell:
    """One method on one task with one seed.

    Attributes:
        params: Everything else that decides the result. It must be JSON.
        seed: The number of the repeat. The runner derives real seeds from it and the task, not the method.
        runner: ``"module:function"`` that turns the cell into an ``Outcome``.
        code: The ``module:name`` of all that the runner loads by name. A change there makes a record stale.
        checkpoint: A file for the runner to resume from and save to. The harness names it, and removes it once
            the cell's result is stored. It is None on a machine that cannot see the result folder.
        kind: What its record holds, and so which chapter of the report reads it. It is no part of the key.
        files: The absolute paths of the user's files that the runner reads, by role. They are in neither the key nor
            the record, so ``params`` must hold each file's name and a checksum of what is read from it.
    """

    suite: str
    task: str
    method: str
    params: Mapping[str, Any]
    seed: int
    runner: str
    device: str = "cpu"
    code: tuple[str, ...] = ()
    checkpoint: str | None = None
    kind: str = UNKNOWN_KIND
    files: Mapping[str, str] = field(default_factory=dict, kw_only=True)

    @property
    def loaded(self) -> tuple[str, ...]:
        """All that is loaded by name to run the cell. Its fingerprint starts from these."""
        return (self.runner, *self.code)

    @property
    def key(self) -> str:
        """What tells this cell from any other, on every machine and in every release."""
        identity = [self.suite, self.task, self.method, self.params, self.seed, self.device]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]

    def repeated(self, seeds: int) -> list["Cell"]:
        """This cell with each of the first so many seeds."""
        return [replace(self, seed=seed) for seed in range(seeds)]


@dataclass(frozen=True)
class Outcome:
    """What a cell found.

    Attributes:
        metrics: It leaves out what is undefined. A NaN fails the cell, as does an infinity outside a truth or an
            interval.
        data: The data's checksum.
        labels: Results that are text.
        arrays: Short lists that a figure needs. They stay out of results.csv.
    """

    metrics: Mapping[str, float]
    notes: Sequence[str] = ()
    data: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    arrays: Mapping[str, Sequence[Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Sequel:
    """A second stage of up to ``count`` cells, which ``choose`` picks from the first stage's finished records."""

    count: int
    choose: Callable[[Sequence[Mapping[str, Any]]], Sequence[Cell]]


def best_setting(trials: Iterable[tuple[Setting, int, float]]) -> Setting:
    """The setting with the highest mean score, and of equals the first.

    Settings are compared on the seeds that all of them have, if there are any, so that the extra seeds which the
    winner is given afterwards cannot change the choice. A suite and its report both choose by this function.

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


@dataclass(frozen=True)
class Alias:
    """The label under which a report shows a user's own method. It is no part of a cell, so a new one costs no rerun.

    Attributes:
        options: Only cells with exactly these options get the label. None means all of the method's cells.
        swept: Those of the options that are still shown beside the label.
    """

    method: str
    label: str
    options: Mapping[str, Any] | None = None
    swept: Sequence[str] = ()


@dataclass(frozen=True)
class Plan:
    """The cells of one suite and preset.

    Attributes:
        timeout: Seconds after which a cell counts as hung.
        alone: Run one cell at a time, as timing needs.
        check: Raises an ``InputError`` before any work starts if something that the cells need is missing.
        sequel: A second stage, which depends on the results of these cells.
        ordered: Run the cells in this order, for a run that may be cut off. Otherwise they go seed by seed.
        cost: Measures a cell for a moment, and returns the seconds that all of it should take. ``--dry-run`` asks.
        aliases: What the report calls the user's own methods.
    """

    suite: str
    preset: str
    cells: Sequence[Cell]
    timeout: float = 600.0
    alone: bool = False
    check: Callable[[], object] = field(default=lambda: None)
    sequel: Sequel | None = None
    cost: Callable[[Cell], float] | None = None
    ordered: bool = False
    aliases: Sequence[Alias] = ()
