"""The timing cells, by kind of work and by machine."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd

from depbench.harness.store import Record
from depbench.reports.frames import Columns, cell_frame, machine_name, matching
from depbench.reports.statistics import log_slope
from depbench.reports.style import by_label

ESTIMATE = "timing-estimate"
PENALTY = "timing-penalty"
LOOP = "timing-loop"
DUEL = "timing-duel"
STEP = "timing-step"
STACK = "timing-stack"
FLOOR = "timing-floor"
TIMING_KINDS = (ESTIMATE, PENALTY, LOOP, DUEL, STEP, STACK, FLOOR)


class Ladder(NamedTuple):
    """A kind of work that is timed at several sizes, with its usual size and its default precision."""

    kind: str
    name: str
    size: int
    dtype: str


ESTIMATES = Ladder(ESTIMATE, "estimate", 5000, "float64")
PENALTIES = Ladder(PENALTY, "penalty", 512, "float32")
LADDERS = (ESTIMATES, PENALTIES)

# The least speed-up that each duel is held to.
TARGETS = {
    "hsic-hyppo": 40,
    "hsic-dense": 6,
    "hsic-scalars": 500,
    "hsic-test": 100,
    "hsic-penalty": 2,
    "kde": 30,
    "echo": 15,
    "dcor-scalars": 1,
    "dcor": 1,
    "ksg": 1,
}
# Records of format 1 have these peers, which built whole Gram matrices. Beating them proves little.
_WEAK_PEERS = ("dense PyTorch", "dense PyTorch, median of 1,000 rows")
_LEAST_MEGABYTES = 1  # Under it, the gauge reads mostly noise.

_TIMES = ("seconds", "fit_seconds", "forward_seconds", "backward_seconds", "compile_seconds", "peer_seconds")
_OF_FLOORS = ("exp_seconds", "product_seconds", "exps_per_second", "natural_exps_per_second", "flops_per_second")
_OF_GPUS = ("device_seconds", "host_seconds", "host_waits", "host_waits_unvalidated", "error_against_cpu")
_TIMING = Columns(
    params=("access", "dim", "size", "dtype", "style", "mode", "seconds_each"),
    labels=("title", "peer", "size_unit"),
    metrics=(*_TIMES, *_OF_FLOORS, *_OF_GPUS, "extra_mb", "difference", "batch"),
    fields=("hardware", "commit", "clock", "precision"),
)
_KEYS = ["kind", "task", "label", "access", "dim", "size", "dtype", "style", "mode"]


@dataclass(frozen=True)
class Machine:
    """One CPU or GPU, and what was timed on it.

    Attributes:
        name: Its whole name, which for a GPU starts with that of its host.
        where: The short name: of a GPU, that alone.
        host: The name of its CPU.
        precisions: Each setting of torch's float32 arithmetic that its records name.
        runs: One row for each measurement, as the median over repeats.
    """

    name: str
    where: str
    host: str
    is_gpu: bool
    commits: Sequence[str]
    clocks: Sequence[str]
    precisions: Sequence[Mapping[str, Any]]
    runs: pd.DataFrame


def timed_machines(records: Sequence[Record]) -> list[Machine]:
    """The CPUs first."""
    cells = cell_frame(records, TIMING_KINDS, _TIMING)
    cells["is_gpu"] = ~cells["device"].str.startswith("cpu")
    machines = [_machine(name, is_gpu, own) for (is_gpu, name), own in cells.groupby(["is_gpu", "machine"])]
    return _told_apart(machines)


def _machine(name: str, is_gpu: bool, cells: pd.DataFrame) -> Machine:
    hardware = cells["hardware"].iloc[0]
    precisions = []
    for precision in cells["precision"].dropna():
        if precision not in precisions:
            precisions.append(precision)
    return Machine(
        name=name,
        where=hardware.get("gpu", name),
        host=machine_name(hardware | {"gpu": None}),
        is_gpu=is_gpu,
        commits=sorted(set(cells["commit"].dropna())),
        clocks=sorted(set(cells["clock"].dropna())) or ["process_time"],  # The only one before records named it.
        precisions=precisions,
        runs=_medians(cells),
    )


def _told_apart(machines: Sequence[Machine]) -> list[Machine]:
    """GPUs of one make in two hosts go by their whole names."""
    counts = Counter(machine.where for machine in machines)
    return [replace(machine, where=machine.name) if counts[machine.where] > 1 else machine for machine in machines]


def _medians(cells: pd.DataFrame) -> pd.DataFrame:
    # Only an estimate has an access: the other kinds all work on samples.
    cells = cells.astype({"access": object}).fillna({"access": "samples"})
    groups = cells.groupby(_KEYS, dropna=False, sort=False)
    numbers = groups[[*_TIMING.metrics, "seconds_each"]].median()
    words = groups[list(_TIMING.labels)].first()
    return pd.concat([numbers, words], axis=1).reset_index()


def host_of(gpu: Machine, machines: Sequence[Machine]) -> Machine | None:
    """The CPU to compare a GPU with: its own host if that was timed, and otherwise any."""
    cpus = [machine for machine in machines if not machine.is_gpu]
    own = [machine for machine in cpus if machine.host == gpu.host]
    return next(iter(own or cpus), None)


def of_kind(runs: pd.DataFrame, kind: str) -> pd.DataFrame:
    return matching(runs, kind=kind, access="samples")


def duels(machine: Machine) -> pd.DataFrame:
    """With ``ratio``, the speed-up, and its ``target``.

    Targets hold for one CPU thread at full size, which the smoke preset does not run, and against a peer that is
    not ``weak``. Elsewhere they are NaN.
    """
    own = of_kind(machine.runs, DUEL)
    weak = own["task"].str.startswith("hsic-dense") & own["peer"].isin(_WEAK_PEERS)
    has_target = own["seconds_each"].isna() & ~weak & (not machine.is_gpu)
    targets = own["task"].map(TARGETS).astype(float).where(has_target)
    return own.assign(ratio=own["peer_seconds"] / own["seconds"], target=targets, weak=weak)


def rungs(runs: pd.DataFrame, ladder: Ladder) -> pd.DataFrame:
    """Those in the default precision, by size."""
    return matching(of_kind(runs, ladder.kind), dtype=ladder.dtype).sort_values("size", kind="stable")


def by_method(runs: pd.DataFrame) -> Iterator[tuple[str, float, pd.DataFrame]]:
    """Each label at each number of columns, and its runs."""
    for dim, part in runs.groupby("dim"):
        for label, own in by_label(part):
            yield label, dim, own


def value_at(runs: pd.DataFrame, metric: str, **wanted: object) -> float:
    """Of the one run that has these values. NaN if there is none."""
    found = matching(runs, **wanted)
    return float(found[metric].iloc[0]) if len(found) else math.nan


def time_growth(runs: pd.DataFrame, ladder: Ladder) -> float:
    """The exponent in size, fitted from the usual size up: below it, overheads hide it."""
    large = runs[runs["size"] >= ladder.size]
    return log_slope(large["size"], large["seconds"])


def memory_growth(runs: pd.DataFrame, ladder: Ladder) -> float:
    large = runs[runs["size"] >= ladder.size]
    if not (large["extra_mb"] > _LEAST_MEGABYTES).any():
        return math.nan
    return log_slope(large["size"], large["extra_mb"].clip(lower=_LEAST_MEGABYTES))
