"""The tables of one CPU or GPU."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from depbench.reports.blocks import Table, fixed, number
from depbench.reports.frames import known_first, matching
from depbench.reports.style import by_label
from depbench.reports.timing.measurements import (
    ESTIMATE,
    ESTIMATES,
    FLOOR,
    LOOP,
    PENALTIES,
    PENALTY,
    STACK,
    Machine,
    by_method,
    duels,
    memory_growth,
    of_kind,
    rungs,
    time_growth,
    value_at,
)
from depbench.reports.timing.units import duration, megabytes, times

_PARTS_OF_A_STEP = ("fit_seconds", "forward_seconds", "backward_seconds", "seconds")
_MODES = {"eager": "As it comes", "declared": "Levels declared", "weighted": "With weights", "compiled": "Compiled"}


def tables_of(machine: Machine) -> Iterator[Table]:
    for table in (_duel_table(machine), *_estimate_tables(machine.runs), *_penalty_tables(machine.runs)):
        yield from table.unless_empty()
    yield from _loop_table(machine).unless_empty()
    yield from _stack_table(machine.runs).unless_empty()


def _duel_table(machine: Machine) -> Table:
    held = duels(machine)
    rows = [_duel_row(duel) for duel in held.itertuples()]
    columns = ["Work", "Peer", "Ours", "Theirs", "Faster by", "Target", "Values differ by", "Over exp"]
    note = (
        "Both sides run in one process, warmed up, on the same data. Values differ by a relative error, which is large "
        "only where the sides take different medians. “Over exp” is our time over that of the exponentials that the "
        "method needs, at the faster of exp and exp2; the floor adds its arithmetic at the rate of a large matrix "
        "product. Small work is far above it, because calls cost more than arithmetic."
    )
    if held["weak"].any():
        note += (
            " A dense peer without a target built whole matrices, which is several times slower than it need be; "
            "docs/speed.md has the ratio against row blocks."
        )
    speeds = [_speed(floor) for floor in of_kind(machine.runs, FLOOR).itertuples()]
    if speeds:
        note += f" This machine does, {'; '.join(speeds)}."
    return Table("Against peers", [*columns, "Over the floor"], rows, note, keys=2)


def _duel_row(duel: Any) -> list[str]:
    over_exp = duel.seconds / duel.exp_seconds if duel.exp_seconds else math.nan
    return [
        f"{duel.title}, n = {duel.size:,.0f}",
        duel.peer,
        duration(duel.seconds),
        duration(duel.peer_seconds),
        times(duel.ratio, 3),
        _against_target(duel.ratio, duel.target),
        number(duel.difference, 1),
        times(over_exp),
        times(duel.seconds / (duel.exp_seconds + duel.product_seconds)),
    ]


def _against_target(ratio: float, target: float) -> str:
    if math.isnan(target):
        return ""
    return f"{target:g}×, {'met' if ratio >= target else 'missed'}"


def _speed(floor: Any) -> str:
    fastest = number(floor.exps_per_second / 1e9, 2)
    natural = number(floor.natural_exps_per_second / 1e9, 2)
    flops = number(floor.flops_per_second / 1e9, 2)
    return f"in {floor.dtype}, {fastest} billion exponentials (with exp itself, {natural}) and {flops} GFLOP a second"


def _durations(runs: pd.DataFrame, sizes: Sequence[float]) -> list[str]:
    return [duration(value_at(runs, "seconds", size=size)) for size in sizes]


def _peaks(runs: pd.DataFrame, least_size: float) -> str:
    return " / ".join(map(megabytes, runs.loc[runs["size"] >= least_size, "extra_mb"]))


def _estimate_tables(runs: pd.DataFrame) -> list[Table]:
    ladder = rungs(runs, ESTIMATES)
    if ladder.empty:
        return []
    sizes = sorted(set(ladder["size"]))
    usual = ESTIMATES.size
    in_float32 = matching(of_kind(runs, ESTIMATE), size=usual, dtype="float32")
    rows = []
    for label, dim, own in by_method(ladder):
        single = duration(value_at(in_float32, "seconds", label=label, dim=dim))
        memory = _peaks(own, min(usual, sizes[-1]))
        growths = [fixed(time_growth(own, ESTIMATES), 1), fixed(memory_growth(own, ESTIMATES), 1)]
        rows.append([label, f"{dim:.0f}", *_durations(own, sizes), single, memory, *growths])
    columns = ["Estimator", "d", *(f"n = {size:,.0f}" for size in sizes)]
    columns += [f"float32, {usual:,}", "Peak MB", "Time grows", "Memory grows"]
    return [Table("Estimates", columns, rows, _estimate_note(runs), keys=2)]


def _estimate_note(runs: pd.DataFrame) -> str:
    note = (
        "A whole call on Gaussian data in float64, with its input checks, fit and diagnostics. Peak memory is what the "
        f"call adds, from {ESTIMATES.size:,} rows up. Growth is the exponent in n, fitted over the same sizes; it is "
        "under 1 where a fit trains on a capped number of rows or steps."
    )
    known = [
        f"{run.label} at d = {run.dim:.0f}, {duration(run.seconds)} for {run.size:,.0f} {run.size_unit}"
        for run in matching(runs, access="known").itertuples()
    ]
    if known:
        note += f" With known conditionals: {'; '.join(known)}."
    return note


def _penalty_tables(runs: pd.DataFrame) -> list[Table]:
    ladder = rungs(runs, PENALTIES)
    if ladder.empty:
        return []
    usual = min(PENALTIES.size, ladder["size"].max())
    other_sizes = sorted(set(ladder["size"]) - {usual})
    in_float64 = matching(of_kind(runs, PENALTY), size=usual, dtype="float64")
    rows = []
    for label, dim, own in by_method(ladder):
        sides = "score, group" if dim == 1 else f"two codes of {dim:.0f}"
        parts = [duration(value_at(own, part, size=usual)) for part in _PARTS_OF_A_STEP]
        double = duration(value_at(in_float64, "seconds", label=label, dim=dim))
        growth = fixed(time_growth(own, PENALTIES), 1)
        rows.append([label, sides, *parts, double, *_durations(own, other_sizes), _peaks(own, usual), growth])
    columns = ["Penalty", "Sides", "Fit", "Forward", "Backward", "In all", "float64"]
    columns += [*(f"Batch {size:,.0f}" for size in other_sizes), "Peak MB", "Time grows"]
    note = (
        f"One step in float32, at batch {usual:,.0f} unless the column says otherwise. “Fit” is update. "
        "Memory and growth are from that batch up."
    )
    return [Table("Penalties", columns, rows, note, keys=2)]


def _loop_table(machine: Machine) -> Table:
    loops = of_kind(machine.runs, LOOP)
    modes = known_first(loops["mode"], _MODES)
    rows = []
    for size, part in loops.groupby("size"):
        for label, own in by_label(part):
            row = [f"{size:,.0f}", label, *(duration(value_at(own, "seconds", mode=mode)) for mode in modes)]
            row.append(duration(own["compile_seconds"].max()))
            if machine.is_gpu:
                row.append(" / ".join(number(value_at(own, "host_waits", mode=mode)) for mode in modes))
            rows.append(row)
    columns = ["Batch", "Penalty", *(_MODES.get(mode, mode) for mode in modes), "Compiling, once"]
    note = "One step of a penalty on a score and a group, given a label. A dash means that it did not run that way."
    if machine.is_gpu:
        columns.append("Host waits")
        note += " Host waits are for a step in each way."
    return Table("A penalty in a training loop", columns, rows, note, keys=2)


def _stack_table(runs: pd.DataFrame) -> Table:
    stacks = of_kind(runs, STACK)
    sizes = sorted(set(stacks["size"]))
    rows = []
    for label, own in by_label(stacks):
        largest = own.loc[own["size"].idxmax()]
        gain = value_at(own, "seconds", size=1) / largest["seconds"]
        rows.append([label, *_durations(own, sizes), times(gain), megabytes(largest["extra_mb"])])
    columns = ["Penalty", *("Alone" if size == 1 else f"Among {size:,.0f}" for size in sizes), "Gain", "Peak MB"]
    note = (
        "One network's share of a step of the fairness pipeline, under equalised odds at batch 100, on made-up data. "
        "The gain over a network alone, and the memory, are those of the largest stack."
    )
    return Table("Networks trained as one stack", columns, rows, note)
