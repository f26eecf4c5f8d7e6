"""The order of the sections on time, with each machine's section and figure."""

from collections.abc import Iterator, Mapping
from typing import Any

from depbench.harness.store import Run
from depbench.reports.blocks import Chapter, Finding, Picture, Section, Table, listed
from depbench.reports.style import by_label, log_axes, look, panels, plain, shared_legend
from depbench.reports.timing.comparisons import gpu_findings, gpu_tables, step_table
from depbench.reports.timing.machine_tables import tables_of
from depbench.reports.timing.measurements import LADDERS, Machine, duels, host_of, rungs, timed_machines
from depbench.reports.timing.units import times

_METHOD = (
    "Cells ran one at a time, on one thread, after a warm-up. A time is the median of several calls, or one call if "
    "that is slow. On a virtual machine a time can vary by half, so compare only large differences."
)
_NO_GPU = Table("GPU", ["Time on a GPU"], [["not measured"]], "To measure it, run the suite with --device cuda.")
_CLOCKS = {"process_time": "the process's own", "perf_counter": "by the wall clock"}
_MILLION = 1e6


def timing_chapter(run: Run) -> Chapter:
    machines = timed_machines(run.records)
    chapter = Chapter()
    for place, machine in enumerate(machines, 1):
        blocks: list[Table | Picture] = [*tables_of(machine), *_growth(machine, f"timing-growth-{place}")]
        chapter.sections.append(Section(f"On {machine.name}", _conditions(machine), blocks))
        chapter.findings += _against_peers(machine)
    chapter.sections.append(Section("Pipelines", "", step_table(machines)))
    gpus = [machine for machine in machines if machine.is_gpu]
    comparisons: list[Table] = []
    for gpu in gpus:
        cpu = host_of(gpu, machines)
        comparisons += gpu_tables(gpu, cpu)
        chapter.findings += gpu_findings(gpu, cpu)
    if not gpus:
        comparisons.append(_NO_GPU)
        chapter.findings.append(("GPU: not measured.", "These records are all from a CPU."))
    chapter.sections.append(Section("CPU against GPU", "", comparisons))
    return chapter


def _conditions(machine: Machine) -> str:
    sentences = [_METHOD]
    if machine.is_gpu:
        sentences.append("Time is by CUDA events, and includes the host's share.")
        # A GPU is seldom at hand, so its records stay after the code has moved on.
        sentences.append(f"The records are of the code at {listed(machine.commits) or 'an unknown commit'}.")
    else:
        sentences.append(f"Time is {listed([_CLOCKS.get(clock, clock) for clock in machine.clocks])}.")
    sentences += [_arithmetic(precision, machine.is_gpu) for precision in machine.precisions]
    return " ".join(sentences)


def _arithmetic(precision: Mapping[str, Any], is_gpu: bool) -> str:
    sentence = f"The float32 matmul precision was “{precision['matmul']}”"
    if not is_gpu:
        return f"{sentence}."
    products, convolutions = ("on" if precision[name] else "off" for name in ("matmul_tf32", "convolution_tf32"))
    return (
        f"{sentence}; TF32 was {products} for matrix products and {convolutions} for convolutions. That bears on the "
        "networks: estimates turn it off."
    )


def _against_peers(machine: Machine) -> Iterator[Finding]:
    held = duels(machine).dropna(subset="target")
    if held.empty:
        return
    met = int((held["ratio"] >= held["target"]).sum())
    ratios = "; ".join(f"{duel.title}: {times(duel.ratio, 3)} against {duel.peer}" for duel in held.itertuples())
    yield f"On one thread of {machine.where}, {met} of {len(held)} speed targets against peers are met.", f"{ratios}."


def _growth(machine: Machine, name: str) -> list[Picture]:
    climbs = {}
    for ladder in LADDERS:
        for dim, runs in rungs(machine.runs, ladder).groupby("dim"):
            if runs["size"].nunique() > 1:
                climbs[f"{ladder.name}, d = {dim:.0f}"] = runs
    if not climbs:
        return []
    figure, grid = panels(1, len(climbs), width=2.9, height=3.6)
    for axes, (title, runs) in zip(grid[0], climbs.items(), strict=True):
        for label, own in by_label(runs):
            axes.plot(own["size"], own["seconds"], label=plain(label), **look(label))
        axes.set(title=title, xlabel="rows")
        log_axes(axes)
        sizes = sorted(set(runs["size"]))
        axes.set_xticks(sizes, [_short(size) for size in sizes])
    grid[0, 0].set_ylabel("seconds")
    shared_legend(figure, columns=7)
    return [Picture(name, figure, f"Time against size on {machine.where}.")]


def _short(size: float) -> str:
    return f"{size:,.0f}" if size < _MILLION else f"{size / _MILLION:g}M"
