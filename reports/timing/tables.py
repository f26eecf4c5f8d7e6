"""Tables of the timing suite."""

import math
from collections.abc import Iterator

import pandas as pd

from depbench.reports.blocks import Table, fixed, number
from depbench.reports.style import in_order
from depbench.reports.timing import summary
from depbench.reports.timing.summary import USUAL

_PIPELINES = {"fairness": "Fairness", "dsf": "DSF", "rotated-mnist": "DIVA, rotated MNIST", "malaria": "DIVA, malaria"}


def duration(seconds: float) -> str:
    if math.isnan(seconds):
        return "–"
    return f"{number(seconds, 2)} s" if seconds >= 0.9995 else f"{number(1000 * seconds, 2)} ms"


def times(ratio: float, digits: int = 2) -> str:
    return "–" if math.isnan(ratio) else f"{number(ratio, digits)}×"


def _megabytes(value: float) -> str:
    return "under 1" if value < 1 else number(value, 2)


def _at(steps: pd.DataFrame, metric: str, **wanted: object) -> float:
    for name, value in wanted.items():
        steps = steps[steps[name] == value]
    return float(steps[metric].iloc[0]) if len(steps) else math.nan


def _by_method(runs: pd.DataFrame) -> Iterator[tuple[str, float, pd.DataFrame]]:
    for dim, part in runs.groupby("dim"):
        yield from ((label, dim, part[part["label"] == label]) for label in in_order(list(part["label"])))


def duels(runs: pd.DataFrame) -> list[Table]:
    """For one machine and device, as are the next three."""
    if (own := summary.of_kind(runs, "duel")).empty:
        return []
    rows = []
    for duel, target in zip(own.itertuples(), summary.targets(own), strict=True):
        ratio = duel.peer_seconds / duel.seconds
        rows.append(
            [
                *(
                    f"{duel.title}, n = {duel.size:,.0f}",
                    duel.peer,
                    duration(duel.seconds),
                    duration(duel.peer_seconds),
                ),
                times(ratio, 3),
                "" if math.isnan(target) else f"{target:g}×, {'met' if ratio >= target else 'missed'}",
                number(duel.difference, 1),
                times(duel.seconds / duel.exp_seconds if duel.exp_seconds else math.nan),
                times(duel.seconds / (duel.exp_seconds + duel.product_seconds)),
            ]
        )
    columns = [
        "Work",
        "Peer",
        "Ours",
        "Theirs",
        "Faster by",
        "Target",
        "Values differ by",
        "Over exp",
        "Over the floor",
    ]
    speeds = "; ".join(
        f"in {row.dtype}, {number(row.exps_per_second / 1e9, 2)} billion exponentials (with exp itself, "
        f"{number(row.natural_exps_per_second / 1e9, 2)}) and {number(row.flops_per_second / 1e9, 2)} GFLOP a second"
        for row in summary.of_kind(runs, "floor").itertuples()
    )
    note = (
        "Both sides run in one process, warmed up, on the same data. Values differ by a relative error, which is large "
        "only where the sides take different medians. “Over exp” is our time over that of the exponentials that the "
        "method needs, at the faster of exp and exp2; the floor adds its arithmetic at the rate of a large matrix "
        "product. Small work is far above it, because calls cost more than arithmetic."
    )
    return [Table("Against peers", columns, rows, note + (f" This machine does, {speeds}." if speeds else ""), keys=2)]


def estimates(runs: pd.DataFrame) -> list[Table]:
    if (own := summary.ladder(runs, "estimate")).empty:
        return []
    sizes, usual, everything = sorted(set(own["size"])), USUAL["estimate"][0], summary.of_kind(runs, "estimate")
    rows = [
        [
            *(label, f"{dim:.0f}", *(duration(_at(steps, "seconds", size=size)) for size in sizes)),
            duration(_at(everything, "seconds", label=label, dim=dim, size=usual, dtype="float32")),
            " / ".join(map(_megabytes, steps.loc[steps["size"] >= min(usual, sizes[-1]), "extra_mb"])),
            *(fixed(summary.growth(steps, metric, "estimate"), 1) for metric in ("seconds", "extra_mb")),
        ]
        for label, dim, steps in _by_method(own)
    ]
    columns = [
        "Estimator",
        "d",
        *(f"n = {size:,.0f}" for size in sizes),
        f"float32, {usual:,}",
        "Peak MB",
        "Time grows",
        "Memory grows",
    ]
    known = "; ".join(
        f"{row.label} at d = {row.dim:.0f}, {duration(row.seconds)} for {row.size:,.0f} "
        f"{'nodes' if row.label == 'chi2-quad' else 'draws'}"
        for row in runs[runs["access"] == "known"].itertuples()
    )
    note = (
        "A whole call on Gaussian data in float64, with its input checks, fit and diagnostics. Peak memory is what the "
        f"call adds, from {usual:,} rows up. Growth is the exponent in n, fitted over the same sizes; it is "
        "under 1 where a fit trains on a capped number of rows or steps."
        + (f" With known conditionals: {known}." if known else "")
    )
    return [Table("Estimates", columns, rows, note, keys=2)]


def penalties(runs: pd.DataFrame) -> list[Table]:
    if (own := summary.ladder(runs, "penalty")).empty:
        return []
    sizes, everything = sorted(set(own["size"])), summary.of_kind(runs, "penalty")
    usual = min(USUAL["penalty"][0], sizes[-1])
    others = [size for size in sizes if size != usual]
    rows = [
        [
            *(label, "score, group" if dim == 1 else f"two codes of {dim:.0f}"),
            *(duration(_at(steps, f"{part}seconds", size=usual)) for part in ("fit_", "forward_", "backward_", "")),
            duration(_at(everything, "seconds", label=label, dim=dim, size=usual, dtype="float64")),
            *(duration(_at(steps, "seconds", size=size)) for size in others),
            " / ".join(map(_megabytes, steps.loc[steps["size"] >= usual, "extra_mb"])),
            fixed(summary.growth(steps, "seconds", "penalty"), 1),
        ]
        for label, dim, steps in _by_method(own)
    ]
    columns = [
        "Penalty",
        "Sides",
        "Fit",
        "Forward",
        "Backward",
        "In all",
        "float64",
        *(f"Batch {size:,.0f}" for size in others),
        "Peak MB",
        "Time grows",
    ]
    note = (
        f"One step in float32, at batch {usual:,.0f} unless the column says otherwise. “Fit” is update. "
        "Memory and growth are from that batch up."
    )
    return [Table("Penalties", columns, rows, note, keys=2)]


def steps(runs: pd.DataFrame) -> list[Table]:
    """For all machines side by side, as is the next."""
    if (own := summary.of_kind(runs, "step")).empty:
        return []
    places, has_gpu = own[["machine", "where"]].drop_duplicates(), bool((own["device"] != "cpu").any())
    rows = [
        [
            *(
                _PIPELINES[task],
                "published" if style == "paper" or task == "fairness" else style,
                label,
                f"{part['batch'].iloc[0]:,.0f}",
            ),
            *(duration(_at(part, "seconds", machine=machine)) for machine in places["machine"]),
            *([fixed(part["host_waits"].max(), 1)] if has_gpu else []),
        ]
        for (task, style, label), part in own.groupby(["task", "style", "label"], sort=False)
    ]
    columns = ["Pipeline", "Networks", "Method", "Batch", *places["where"], *(["Host waits"] if has_gpu else [])]
    note = "On made-up data of the real shape."
    note += " A host wait is a synchronisation that torch reports, counted for each step." if has_gpu else ""
    return [Table("A training step", columns, rows, note, keys=3)]


def against_gpu(cpu: pd.DataFrame, gpu: pd.DataFrame, work: str) -> list[Table]:
    host, device = summary.ladder(cpu, work), summary.ladder(gpu, work)
    if device.empty:
        return []
    sizes, checked, rows = sorted(set(device["size"])), summary.of_kind(gpu, work), []
    for label, dim, part in _by_method(device):
        ratios = [_at(host, "seconds", label=label, dim=dim, size=n) / _at(part, "seconds", size=n) for n in sizes]
        own = checked[(checked["label"] == label) & (checked["dim"] == dim)]
        errors = [
            number(own.loc[own["dtype"] == dtype, "error_against_cpu"].max(), 1) for dtype in ("float64", "float32")
        ]
        waits = [
            " / ".join(
                number(part[name].iloc[min(1, len(part) - 1)]) for name in ("host_waits", "host_waits_unvalidated")
            )
        ]
        rows.append([label, f"{dim:.0f}", *map(times, ratios), *errors, *(waits if work == "penalty" else [])])
    columns = [
        work.replace("estimate", "estimator").title(),
        "d",
        *(f"n = {size:,.0f}" for size in sizes),
        "Error, float64",
        "Error, float32",
    ]
    note = (
        "One CPU thread's time over the GPU's: under 1×, the CPU is faster. The error is the largest relative "
        "difference from the CPU in float64"
        + (
            ", of the value or the gradient. Host waits are for a whole step, with validate on and off."
            if work == "penalty"
            else ", up to 5,000 rows."
        )
    )
    title = f"{'Penalties' if work == 'penalty' else 'Estimates'}: {gpu['where'].iloc[0]}"
    title += f" against {cpu['where'].iloc[0]}" if len(cpu) else ""
    return [Table(title, columns + (["Host waits"] if work == "penalty" else []), rows, note, keys=2)]
