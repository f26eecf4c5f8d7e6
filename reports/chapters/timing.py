"""Time and memory on each machine, the comparisons with other libraries, and a GPU beside its CPU.

A time is the median over a cell's repeats. *Growth* is the exponent of time or memory in the number of rows, fitted
from the usual size up, since below it overheads hide it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from depbench.harness.store import Record, Run
from depbench.reports.blocks import (
    Chapter,
    Finding,
    Picture,
    Section,
    Table,
    View,
    duration,
    fixed,
    listed,
    number,
    percent,
    times,
    whole,
)
from depbench.reports.frames import Columns, cell_frame, matching
from depbench.reports.leaderboard import Metric, leaderboard, opening
from depbench.reports.statistics import log_slope
from depbench.reports.style import by_label, label_rows, log_axes, look, panels, plain, shared_legend

_ESTIMATE = "timing-estimate"
_PENALTY = "timing-penalty"
_LOOP = "timing-loop"
_COMPARISON = "timing-duel"
_STEP = "timing-step"
_STACK = "timing-stack"
# Older runs also measured a machine's arithmetic, as "timing-floor". That is in results.csv alone.
NEEDS = {
    **dict.fromkeys((_ESTIMATE, _PENALTY, _LOOP, _STEP, _STACK), ("seconds",)),
    _COMPARISON: ("seconds", "peer_seconds"),
    "timing-floor": (),
}

# Of the work that is timed at several sizes: its usual size and its default precision.
_USUAL = {_ESTIMATE: (5000, "float64"), _PENALTY: (512, "float32")}
_WORKS = {_ESTIMATE: "estimate", _PENALTY: "penalty", _LOOP: "penalty in a loop", _STEP: "training step"}
_PIPELINES = {"fairness": "Fairness", "dsf": "DSF", "rotated-mnist": "DIVA, rotated MNIST", "malaria": "DIVA, malaria"}
_MODES = {"eager": "As it comes", "declared": "Levels declared", "weighted": "With weights", "compiled": "Compiled"}
_CLOCKS = {"process_time": "the process's own", "perf_counter": "by the wall clock"}

_COLUMNS = Columns(
    params=("access", "dim", "size", "dtype", "style", "mode"),
    labels=("title", "peer", "size_unit"),
    metrics=(
        *("seconds", "fit_seconds", "forward_seconds", "backward_seconds", "compile_seconds", "peer_seconds"),
        *("device_seconds", "host_seconds", "host_waits", "host_waits_unvalidated", "error_against_cpu"),
        *("extra_mb", "difference", "batch"),
    ),
    fields=("hardware", "commit", "clock", "precision"),
    defaults={"access": "samples", "dim": 0, "size": 0, "dtype": "", "style": "", "mode": ""},
)
_SAME_WORK = ["kind", "task", "label", "access", "dim", "size", "dtype", "style", "mode"]

_time = partial(Metric, better="lower", show=duration)
_TIME = _time("seconds", "Time")
_SPEED_UP = Metric("speed_up", "Speed-up", "higher", show=times)
_WAITS = Metric("host_waits", "Host waits", "lower")
_ERROR = Metric("error_against_cpu", "Error", "lower", show=partial(number, digits=1), summary="max")
_MEMORY = Metric("extra_mb", "Peak memory", "lower", "MB", lambda mb: "under 1" if mb < 1 else number(mb, 2), "max")
_METHOD = (
    "Cells ran one at a time, on one thread, after a warm-up. A time is the median of several calls, or one call if "
    "that is slow. On a virtual machine a time can vary by half, so compare only large differences."
)


@dataclass(frozen=True)
class _Machine:
    """One CPU or GPU, and what was timed on it.

    Attributes:
        name: Its whole name, which for a GPU starts with that of its host.
        where: The short name: of a GPU that alone, unless another has it too.
        host: Its hardware, without the GPU.
        conditions: How its times were taken, in words.
        runs: One row for each measurement, as the median over repeats.
    """

    name: str
    where: str
    host: Mapping[str, Any]
    is_gpu: bool
    conditions: str
    runs: pd.DataFrame


def _machines(records: Sequence[Record]) -> list[_Machine]:
    """The CPUs first."""
    cells = cell_frame(records, [*_WORKS, _COMPARISON, _STACK], _COLUMNS)
    cells["is_gpu"] = [not device.startswith("cpu") for device in cells["device"]]
    cells["where"] = [cell.hardware.get("gpu", cell.machine) for cell in cells.itertuples()]
    namesakes = cells.groupby("where")["machine"].nunique()
    machines = []
    for (is_gpu, name), own in cells.groupby(["is_gpu", "machine"]):
        where, hardware = own[["where", "hardware"]].iloc[0]
        host = {part: value for part, value in hardware.items() if part != "gpu"}
        groups = own.groupby(_SAME_WORK, sort=False)
        runs = groups[list(_COLUMNS.metrics)].median().join(groups[list(_COLUMNS.labels)].first()).reset_index()
        conditions = " ".join(_conditions(own, is_gpu))
        machines.append(_Machine(name, name if namesakes[where] > 1 else where, host, is_gpu, conditions, runs))
    return machines


def penalty_steps(records: Sequence[Record]) -> pd.DataFrame:
    """The timings of a penalty's step on a CPU, at the usual size and on one column."""
    size, _ = _USUAL[_PENALTY]
    return matching(_by_size(cell_frame(records, _PENALTY, _COLUMNS), _PENALTY), size=size, dim=1, device="cpu")


def _conditions(cells: pd.DataFrame, is_gpu: bool) -> Iterator[str]:
    yield _METHOD
    if is_gpu:
        yield "Time is by CUDA events, and includes the host's share."
    else:
        yield f"Time is {listed([_CLOCKS.get(clock, clock) for clock in cells['clock'].dropna().unique()])}."
    yield from dict.fromkeys(_arithmetic(precision, is_gpu) for precision in cells["precision"].dropna())


def _arithmetic(precision: Mapping[str, Any], is_gpu: bool) -> str:
    sentence = f"The float32 matmul precision was “{precision['matmul']}”"
    if not is_gpu:
        return f"{sentence}."
    products, convolutions = ("on" if precision[name] else "off" for name in ("matmul_tf32", "convolution_tf32"))
    return (
        f"{sentence}; TF32 was {products} for matrix products and {convolutions} for convolutions. That bears on the "
        "networks: estimates turn it off."
    )


def chapter(run: Run) -> Chapter:
    machines = _machines(run.records)
    found = Chapter()
    if not machines:
        return found
    found.opening = _opening(machines[0])
    for place, machine in enumerate(machines, 1):
        blocks: list[Table | Picture] = [*_tables(machine.runs), *_growth_figure(machine, f"timing-growth-{place}")]
        found.sections.append(Section(f"On {machine.name}", machine.conditions, blocks))
        found.findings += [*_against_baselines(machine), *_fastest(machine)]
    found.sections.append(Section("Pipelines", "", [_step_table(machines)]))

    tables: list[Table] = []
    for gpu in (machine for machine in machines if machine.is_gpu):
        cpu = _host_of(gpu, machines)
        runs = _beside_cpu(gpu, cpu)
        tables += _gpu_tables(runs, gpu, cpu)
        found.findings += _gpu_findings(runs, gpu, cpu)
    if not any(machine.is_gpu for machine in machines):
        note = "To measure it, run the suite with --device cuda."
        tables.append(Table("GPU", ["Time on a GPU"], [["not measured"]], note))
        found.findings.append(("GPU: not measured.", "These records are all from a CPU."))
    found.sections.append(Section("CPU against GPU", "", tables))
    return found


# One machine


def _by_size(runs: pd.DataFrame, kind: str) -> pd.DataFrame:
    """The runs of one kind from samples, in its default precision."""
    _, dtype = _USUAL[kind]
    return matching(runs, kind=kind, access="samples", dtype=dtype).sort_values("size", kind="stable")


def _tables(runs: pd.DataFrame) -> Iterator[Table]:
    comparisons = _comparisons(runs)
    difference = Metric("difference", "Values differ by", show=partial(number, digits=1))
    yield leaderboard(
        "Against other libraries",
        comparisons,
        [_time("seconds", "Ours"), _time("peer_seconds", "Theirs"), _SPEED_UP, difference],
        {"title": "Work", "size": "Rows", "peer": "Baseline"},
        "Both run in one process, warmed up, on the same data. Values differ by a relative error, which is large only "
        "where the two take different medians.",
    )
    yield _size_table(
        runs,
        _ESTIMATE,
        "Estimates",
        [_TIME.at(f"float32, {_USUAL[_ESTIMATE][0]:,}", dtype="float32", size=_USUAL[_ESTIMATE][0])],
        "A whole call on Gaussian data in float64, with its input checks, fit and own diagnostics, but no second "
        "opinion. Growth is under 1 where a fit trains on a capped number of rows or steps.",
    )
    by_draws = {"label": "Estimator", "dim": "d", "size": "Size", "size_unit": "Of"}
    yield leaderboard("Estimates from known conditionals", matching(runs, access="known"), [_TIME], by_draws)

    batch = min(_USUAL[_PENALTY][0], _by_size(runs, _PENALTY)["size"].max())
    parts = [_time(f"{part}_seconds", part.capitalize()) for part in ("fit", "forward", "backward")]
    yield _size_table(
        runs,
        _PENALTY,
        "Penalties",
        [
            *(part.at(part.title, dtype="float32", size=batch) for part in parts),
            _TIME.at("float64", dtype="float64", size=batch),
        ],
        f"One step in float32: at d = 1 on a score and a group, and otherwise on two representations. “Fit” is update; "
        f"the parts of a step and float64 are at batch {batch:,}.",
    )
    yield _loop_table(matching(runs, kind=_LOOP))
    yield _stack_table(matching(runs, kind=_STACK))


def _comparisons(runs: pd.DataFrame) -> pd.DataFrame:
    own = matching(runs, kind=_COMPARISON)
    return own.assign(speed_up=own["peer_seconds"] / own["seconds"])


def _size_table(runs: pd.DataFrame, kind: str, title: str, further: Sequence[Metric], note: str) -> Table:
    """The time at each size, the ``further`` metrics, and memory and growth."""
    usual, dtype = _USUAL[kind]
    own = matching(runs, kind=kind, access="samples").assign(time_growth=math.nan, memory_growth=math.nan)
    for _, large in _by_size(own[own["size"] >= usual], kind).groupby(["label", "dim"]):
        own.loc[large.index, "time_growth"] = log_slope(large["size"], large["seconds"])
        if (large["extra_mb"] > 1).any():  # Under a megabyte, the meter reads mostly noise.
            own.loc[large.index, "memory_growth"] = log_slope(large["size"], large["extra_mb"].clip(lower=1))
    growths = [
        Metric(f"{name}_growth", f"{name.capitalize()} grows", "lower", show=partial(fixed, places=1))
        for name in ("time", "memory")
    ]
    metrics = [*_TIME.at("", dtype=dtype).across(own, "size", "n = {}"), *further]
    metrics += [_MEMORY.at(_MEMORY.title, dtype=dtype), *growths]
    note += f" Peak memory is the most that a call adds. Growth is the exponent in n, from {usual:,} rows up."
    return leaderboard(title, own, metrics, {"dim": "d", "label": "Method"}, note)


def _loop_table(loops: pd.DataFrame) -> Table:
    metrics = [_TIME.at(title, mode=mode) for mode, title in _MODES.items()]
    metrics.append(_time("compile_seconds", "Compiling, once"))
    metrics += [_WAITS.at(f"Host waits, {title.lower()}", mode=mode) for mode, title in _MODES.items()]
    note = "One step of a penalty on a score and a group, given a label. A dash means that it did not run that way."
    return leaderboard("A penalty in a training loop", loops, metrics, {"size": "Batch", "label": "Penalty"}, note)


def _stack_table(stacks: pd.DataFrame) -> Table:
    alone = stacks["seconds"].where(stacks["size"] == 1).groupby(stacks["label"]).transform("median")
    is_largest = stacks["size"] == stacks.groupby("label")["size"].transform("max")
    stacks = stacks.assign(speed_up=(alone / stacks["seconds"]).where(is_largest))
    note = (
        "One network's share of a step of the fairness pipeline, under equalised odds at batch 100, on made-up data. "
        "The speed-up over a network alone, and the memory, are those of the largest stack."
    )
    metrics = [*_TIME.across(stacks, "size", "Stack of {}"), _SPEED_UP, _MEMORY]
    return leaderboard("Networks trained as one stack", stacks, metrics, {"label": "Penalty"}, note)


def _against_baselines(machine: _Machine) -> Iterator[Finding]:
    runs = _comparisons(machine.runs)
    if len(runs):
        faster = f"{(runs['speed_up'] > 1).sum()} of {len(runs)} comparisons with other libraries"
        ratios = "; ".join(f"{run.title}: {times(run.speed_up)} against {run.peer}" for run in runs.itertuples())
        yield f"On {machine.where}, depbench is the faster in {faster}.", f"The speed-ups: {ratios}."


def _at_usual_size(machine: _Machine) -> dict[str, pd.Series]:
    """For estimates and for penalties: each method's time, the fastest first. Every method takes the fewest columns."""
    found = {}
    for kind, (size, _) in _USUAL.items():
        runs = matching(_by_size(machine.runs, kind), size=size)
        runs = matching(runs, dim=runs["dim"].min())
        if len(runs) > 1:
            work = f"{_WORKS[kind]} on {size:,} rows at d = {runs['dim'].iloc[0]}"
            found[work] = runs.set_index("label")["seconds"].sort_values()
    return found


def _fastest(machine: _Machine) -> Iterator[Finding]:
    for work, seconds in _at_usual_size(machine).items():
        first, *others = (f"{label}, in {duration(time)}" for label, time in seconds.items())
        yield f"On {machine.where}, the fastest {work} is {first}.", f"The others: {'; '.join(others)}."


def _opening(machine: _Machine) -> View | None:
    by_work = _at_usual_size(machine)
    if not by_work:
        return None
    leaders = []
    for work, seconds in by_work.items():
        leaders.append(f"The fastest {work} is {seconds.index[0]}, and the slowest {seconds.index[-1]}.")
    text = " ".join(leaders)
    drawings = [partial(_draw_times, work, seconds) for work, seconds in by_work.items()]
    height = 0.8 + 0.16 * max(map(len, by_work.values()))
    return opening("timing-fastest", drawings, f"The fastest is at the top. On {machine.name}.", text, height)


def _draw_times(work: str, seconds: pd.Series, axes: Axes) -> None:
    for row, (label, time) in enumerate(seconds.items()):
        axes.plot(time, row, **look(label, linestyle="none"))
        axes.annotate(duration(time), (time, row), (7, 0), textcoords="offset points", va="center", fontsize=8)
    label_rows(axes, list(seconds.index))
    axes.set(xscale="log", xlabel="time (← better)")
    axes.set_xlim(right=seconds.max() * max(2, (seconds.max() / seconds.min()) ** 0.3))  # Room for the last label.
    axes.xaxis.set_major_formatter(lambda value, _: duration(value))
    axes.xaxis.set_minor_formatter("")
    axes.set_title(f"One {work}", loc="right", fontsize=9, weight="bold")


def _growth_figure(machine: _Machine, name: str) -> list[Picture]:
    shown = {}
    for kind in _USUAL:
        for dim, runs in _by_size(machine.runs, kind).groupby("dim"):
            if runs["size"].nunique() > 1:
                shown[f"{_WORKS[kind]}, d = {dim}"] = runs
    if not shown:
        return []
    figure, grid = panels(1, len(shown), width=2.9, height=3.6)
    for axes, (title, runs) in zip(grid[0], shown.items(), strict=True):
        for label, own in by_label(runs):
            axes.plot(own["size"], own["seconds"], label=plain(label), **look(label))
        axes.set(title=title, xlabel="rows")
        log_axes(axes)
        sizes = sorted(set(runs["size"]))
        axes.set_xticks(sizes, [f"{size:,}" if size < 1e6 else f"{size / 1e6:g}M" for size in sizes])
    grid[0, 0].set_ylabel("seconds (← better)")
    shared_legend(figure, columns=7)
    return [Picture(name, figure, f"Time against size on {machine.where}.")]


# Several machines


def _step_table(machines: Sequence[_Machine]) -> Table:
    steps = pd.concat([matching(machine.runs, kind=_STEP).assign(where=machine.where) for machine in machines])
    steps = steps.assign(pipeline=steps["task"].replace(_PIPELINES), networks=list(map(_networks, steps.itertuples())))
    metrics = [Metric("batch", "Batch", show=whole), *_TIME.across(steps, "where"), _WAITS]
    note = "On made-up data of the real shape. A host wait is a synchronisation with a GPU that torch reports."
    by = {"pipeline": "Pipeline", "networks": "Networks", "label": "Method"}
    return leaderboard("A training step", steps, metrics, by, note)


def _networks(step: Any) -> str:
    """The fairness pipeline has only the published network."""
    return "published" if step.style == "paper" or step.task == "fairness" else step.style


def _host_of(gpu: _Machine, machines: Sequence[_Machine]) -> _Machine | None:
    """The CPU to compare a GPU with: its own host if that was timed, and otherwise any."""
    cpus = [machine for machine in machines if not machine.is_gpu]
    own = [machine for machine in cpus if machine.host == gpu.host]
    return next(iter(own or cpus), None)


def _beside_cpu(gpu: _Machine, cpu: _Machine | None) -> pd.DataFrame:
    """The GPU's runs, with their ``speed_up`` where the CPU did the same work, and the share that it was ``busy``."""
    cpu_runs = gpu.runs.iloc[:0] if cpu is None else cpu.runs
    runs = gpu.runs[gpu.runs["kind"].isin(_WORKS)]
    runs = runs.merge(cpu_runs[[*_SAME_WORK, "seconds"]], how="left", on=_SAME_WORK, suffixes=("", "_cpu"))
    return runs.assign(
        speed_up=runs["seconds_cpu"] / runs["seconds"],
        busy=(runs["device_seconds"] / runs["seconds"]).clip(upper=1),
        work=runs["kind"].map(_WORKS),
        setting=list(map(_setting, runs.itertuples())),
    )


def _setting(run: Any) -> str:
    if run.kind == _STEP:
        return f"{_PIPELINES.get(run.task, run.task)}, {_networks(run)}"
    access = "known conditionals" if run.access == "known" else ""
    return ", ".join(filter(None, (f"n = {run.size:,}", f"d = {run.dim}", run.dtype, run.mode, access)))


def _gpu_tables(runs: pd.DataFrame, gpu: _Machine, cpu: _Machine | None) -> Iterator[Table]:
    pair = gpu.where if cpu is None else f"{gpu.where} against {cpu.where}"
    note = (
        "One CPU thread's time over the GPU's: under 1×, the CPU is faster. The error is the largest relative "
        "difference from the CPU in float64, of a value or a gradient. Host waits are for a whole step."
    )
    errors = [_ERROR.at(f"Error, {dtype}", dtype=dtype) for dtype in ("float64", "float32")]
    waits = [_WAITS, Metric("host_waits_unvalidated", "With validate off", "lower")]
    for kind, title in ((_ESTIMATE, "Estimates"), (_PENALTY, "Penalties")):
        own = matching(runs, kind=kind, access="samples")
        ratios = _SPEED_UP.at("", dtype=_USUAL[kind][1]).across(own, "size", "n = {}")
        yield leaderboard(f"{title}: {pair}", own, [*ratios, *errors, *waits], {"dim": "d", "label": "Method"}, note)
    shares = [_time("device_seconds", "On the device"), _time("host_seconds", "Host alone")]
    yield leaderboard(
        f"The device's own time: {gpu.where}",
        runs.dropna(subset="busy").sort_values(["kind", "task", "dim", "size"], kind="stable"),
        [_time("seconds", "In all"), *shares, Metric("busy", "Device busy", show=percent)],
        {"work": "Work", "label": "Method", "setting": "Setting"},
        "The device's time is that of its kernels, by the profiler. For the rest of a call it is idle while the host "
        "works, and a faster GPU would not shorten that.",
    )


def _gpu_findings(runs: pd.DataFrame, gpu: _Machine, cpu: _Machine | None) -> Iterator[Finding]:
    checked = runs.dropna(subset=_ERROR.column)
    if len(checked):
        worst = checked.loc[checked.groupby(["kind", "dtype"])[_ERROR.column].idxmax()]
        errors = [
            f"{run.work}, {run.dtype}: {number(run.error_against_cpu, 1)} ({run.label})" for run in worst.itertuples()
        ]
        yield (
            f"On {gpu.where}, {len(checked)} results were checked against the CPU in float64.",
            f"The largest relative differences: {'; '.join(errors)}.",
        )
    calls = runs[runs["kind"].isin(_USUAL)].dropna(subset="speed_up")
    if cpu is not None and len(calls):
        best = calls.loc[calls["speed_up"].idxmax()]
        faster = f"{(calls['speed_up'] > 1).sum()} of {len(calls)} calls"
        yield (
            f"{gpu.where} is faster than one thread of {cpu.where} in {faster}.",
            f"It does best on the {best['label']} {best['work']} at {best['setting']}: {times(best['speed_up'])}. "
            "Small work is bound by launching kernels, and is better left on the CPU.",
        )
    profiled = runs.dropna(subset="busy")
    if len(profiled):
        medians = profiled.groupby("work")["busy"].median()
        shares = "; ".join(f"{work} {percent(share)}" for work, share in medians.items())
        busy = percent(profiled["busy"].median())
        yield (
            f"{gpu.where} itself works for {busy} of the median call, of {len(profiled)} profiled.",
            f"The rest is the host's work. By kind: {shares}.",
        )
