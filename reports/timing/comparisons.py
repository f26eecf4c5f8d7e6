"""Machines side by side: the pipelines' steps on each, and a GPU against a CPU."""

from collections.abc import Iterator, Sequence

import pandas as pd

from depbench.reports.blocks import Finding, Table, fixed, number, percent
from depbench.reports.frames import matching
from depbench.reports.timing.measurements import (
    ESTIMATE,
    ESTIMATES,
    LOOP,
    PENALTIES,
    PENALTY,
    STEP,
    Machine,
    by_method,
    of_kind,
    rungs,
    value_at,
)
from depbench.reports.timing.units import duration, times

_PIPELINES = {"fairness": "Fairness", "dsf": "DSF", "rotated-mnist": "DIVA, rotated MNIST", "malaria": "DIVA, malaria"}
_WORKS = {ESTIMATE: "estimate", PENALTY: "penalty", LOOP: "penalty in a loop", STEP: "training step"}
_SAME_WORK = ["kind", "task", "label", "access", "dim", "size", "dtype"]
_RATIO_NOTE = (
    "One CPU thread's time over the GPU's: under 1×, the CPU is faster. The error is the largest relative "
    "difference from the CPU in float64"
)


def step_table(machines: Sequence[Machine]) -> list[Table]:
    steps = pd.concat([of_kind(machine.runs, STEP).assign(where=machine.where) for machine in machines])
    timed = [machine for machine in machines if machine.where in set(steps["where"])]
    has_gpu = any(machine.is_gpu for machine in timed)
    rows = []
    for (task, style, label), own in steps.groupby(["task", "style", "label"], sort=False):
        row = [_PIPELINES.get(task, task), _networks(task, style), label, f"{own['batch'].iloc[0]:,.0f}"]
        row += [duration(value_at(own, "seconds", where=machine.where)) for machine in timed]
        if has_gpu:
            row.append(fixed(own["host_waits"].max(), 1))
        rows.append(row)
    columns = ["Pipeline", "Networks", "Method", "Batch", *(machine.where for machine in timed)]
    note = "On made-up data of the real shape."
    if has_gpu:
        columns.append("Host waits")
        note += " A host wait is a synchronisation that torch reports, counted for each step."
    return Table("A training step", columns, rows, note, keys=3).unless_empty()


def _networks(task: str, style: str) -> str:
    """The fairness pipeline has only the published network."""
    return "published" if style == "paper" or task == "fairness" else style


def gpu_tables(gpu: Machine, cpu: Machine | None) -> Iterator[Table]:
    """Without a ``cpu``, the ratios are dashes."""
    cpu_runs = gpu.runs.iloc[:0] if cpu is None else cpu.runs
    pair = gpu.where if cpu is None else f"{gpu.where} against {cpu.where}"
    yield from _estimate_ratios(gpu.runs, cpu_runs, pair).unless_empty()
    yield from _penalty_ratios(gpu.runs, cpu_runs, pair).unless_empty()
    yield from _device_shares(gpu).unless_empty()


def _estimate_ratios(gpu: pd.DataFrame, cpu: pd.DataFrame, pair: str) -> Table:
    ladder = rungs(gpu, ESTIMATES)
    sizes = sorted(set(ladder["size"]))
    rows = []
    for label, dim, own in by_method(ladder):
        ratios = _ratios(own, matching(rungs(cpu, ESTIMATES), label=label, dim=dim), sizes)
        errors = _errors(matching(of_kind(gpu, ESTIMATE), label=label, dim=dim))
        rows.append([label, f"{dim:.0f}", *ratios, *errors])
    note = f"{_RATIO_NOTE}, up to 5,000 rows."
    return Table(f"Estimates: {pair}", ["Estimator", *_ratio_columns(sizes)], rows, note, keys=2)


def _penalty_ratios(gpu: pd.DataFrame, cpu: pd.DataFrame, pair: str) -> Table:
    ladder = rungs(gpu, PENALTIES)
    sizes = sorted(set(ladder["size"]))
    rows = []
    for label, dim, own in by_method(ladder):
        ratios = _ratios(own, matching(rungs(cpu, PENALTIES), label=label, dim=dim), sizes)
        errors = _errors(matching(of_kind(gpu, PENALTY), label=label, dim=dim))
        usual = own.loc[(own["size"] - PENALTIES.size).abs().idxmin()]
        waits = f"{number(usual['host_waits'])} / {number(usual['host_waits_unvalidated'])}"
        rows.append([label, f"{dim:.0f}", *ratios, *errors, waits])
    note = f"{_RATIO_NOTE}, of the value or the gradient. Host waits are for a whole step, with validate on and off."
    return Table(f"Penalties: {pair}", ["Penalty", *_ratio_columns(sizes), "Host waits"], rows, note, keys=2)


def _ratio_columns(sizes: Sequence[float]) -> list[str]:
    return ["d", *(f"n = {size:,.0f}" for size in sizes), "Error, float64", "Error, float32"]


def _ratios(gpu: pd.DataFrame, cpu: pd.DataFrame, sizes: Sequence[float]) -> list[str]:
    return [times(value_at(cpu, "seconds", size=size) / value_at(gpu, "seconds", size=size)) for size in sizes]


def _errors(runs: pd.DataFrame) -> list[str]:
    return [number(matching(runs, dtype=dtype)["error_against_cpu"].max(), 1) for dtype in ("float64", "float32")]


def _device_shares(gpu: Machine) -> Table:
    rows = []
    for _, run in _profiled(gpu).iterrows():
        durations = [duration(run[name]) for name in ("seconds", "device_seconds", "host_seconds")]
        rows.append([_WORKS[run["kind"]], run["label"], _setting(run), *durations, percent(run["busy"])])
    columns = ["Work", "Method", "Setting", "In all", "On the device", "Host alone", "Device busy"]
    note = (
        "The device's time is that of its kernels, by the profiler. For the rest of a call it is idle while the host "
        "works, and a faster GPU would not shorten that."
    )
    return Table(f"The device's own time: {gpu.where}", columns, rows, note, keys=3)


def _profiled(gpu: Machine) -> pd.DataFrame:
    """The runs that have a device time, with the share ``busy`` that it is of the whole."""
    runs = gpu.runs[gpu.runs["device_seconds"].notna() & gpu.runs["kind"].isin(_WORKS)]
    runs = runs.sort_values(["kind", "label", "task", "dim", "size"], kind="stable")
    return runs.assign(busy=(runs["device_seconds"] / runs["seconds"]).clip(upper=1))


def _setting(run: pd.Series) -> str:
    if run["kind"] == STEP:
        return f"{_PIPELINES.get(run['task'], run['task'])}, {_networks(run['task'], run['style'])}"
    setting = f"n = {run['size']:,.0f}, d = {run['dim']:.0f}, {run['dtype']}"
    if run["kind"] == LOOP:
        return f"{setting}, {run['mode']}"
    if run["access"] == "known":
        return f"{setting}, known conditionals"
    return setting


def gpu_findings(gpu: Machine, cpu: Machine | None) -> Iterator[Finding]:
    yield from _agreement(gpu)
    if cpu is not None:
        yield from _speed_up(gpu, cpu)
    yield from _idleness(gpu)


def _agreement(gpu: Machine) -> Iterator[Finding]:
    checked = gpu.runs.dropna(subset="error_against_cpu")
    if checked.empty:
        return
    worst = checked.loc[checked.groupby(["kind", "dtype"])["error_against_cpu"].idxmax()]
    errors = "; ".join(
        f"{_WORKS[run.kind]}, {run.dtype}: {number(run.error_against_cpu, 1)} ({run.label})"
        for run in worst.itertuples()
    )
    yield (
        f"On {gpu.where}, {len(checked)} results were checked against the CPU in float64.",
        f"The largest relative differences: {errors}.",
    )


def _speed_up(gpu: Machine, cpu: Machine) -> Iterator[Finding]:
    calls = gpu.runs[gpu.runs["kind"].isin([ESTIMATE, PENALTY])]
    cpu_calls = cpu.runs[cpu.runs["kind"].isin([ESTIMATE, PENALTY])]
    if calls.empty or cpu_calls.empty:
        return
    both = calls.merge(cpu_calls[[*_SAME_WORK, "seconds"]], on=_SAME_WORK, suffixes=("", "_cpu"))
    if both.empty:
        return
    ratios = both["seconds_cpu"] / both["seconds"]
    best = both.loc[ratios.idxmax()]
    yield (
        f"{gpu.where} is faster than one thread of {cpu.where} in {int((ratios > 1).sum())} of {len(both)} calls.",
        f"It does best on the {best['label']} {_WORKS[best['kind']]} at n = {best['size']:,.0f}, d = "
        f"{best['dim']:.0f}: {times(ratios.max())}. Small work is bound by launching kernels, and is better left on "
        "the CPU.",
    )


def _idleness(gpu: Machine) -> Iterator[Finding]:
    runs = _profiled(gpu)
    if runs.empty:
        return
    medians = runs.groupby("kind")["busy"].median()
    shares = "; ".join(f"{_WORKS[kind]} {percent(share)}" for kind, share in medians.items())
    yield (
        f"{gpu.where} itself works for {percent(runs['busy'].median())} of the median call, of {len(runs)} profiled.",
        f"The rest is the host's work. By kind: {shares}.",
    )
