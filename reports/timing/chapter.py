"""The findings, the figure and the order of the sections on time."""

from collections.abc import Iterator

import pandas as pd

from depbench.reports.blocks import Chapter, Picture, Section, Table, number
from depbench.reports.style import in_order, log_axes, look, panels, plain, shared_legend
from depbench.reports.timing import summary, tables

Finding = tuple[str, str]
_METHOD = (
    "Cells ran one at a time, on one thread, after a warm-up. A time is the median of several calls, or one call if "
    "that is slow. On a virtual machine a time can vary by half, so compare only large differences."
)


def timing_chapter(cells: pd.DataFrame) -> Chapter:
    if cells.empty:
        return Chapter()
    runs, chapter = summary.timing_runs(cells), Chapter()
    places = [part for _, part in runs.groupby(["device", "machine"])]
    hosts, gpus = ([part for part in places if (part["device"].iloc[0] == "cpu") == wanted] for wanted in (True, False))
    for index, part in enumerate(places):
        clock = (
            "the process's own" if part["device"].iloc[0] == "cpu" else "by CUDA events, and includes the host's share"
        )
        blocks: list[Table | Picture] = [*tables.duels(part), *tables.estimates(part), *tables.penalties(part)]
        blocks += _growth(part, index)
        chapter.sections.append(Section(f"On {part['machine'].iloc[0]}", f"{_METHOD} Time is {clock}.", blocks))
        chapter.findings += _against_peers(part)
    chapter.sections.append(Section("Pipelines", "", tables.steps(runs)))
    host = hosts[0] if hosts else runs.iloc[:0]
    compared = [table for gpu in gpus for work in summary.USUAL for table in tables.against_gpu(host, gpu, work)]
    absent = Table("GPU", ["Time on a GPU"], [["not measured"]], "To measure it, run the suite with --device cuda.")
    chapter.sections.append(Section("CPU against GPU", "", compared or [absent]))
    chapter.findings += [finding for gpu in gpus for finding in _on_gpu(host, gpu)]
    if not gpus:
        chapter.findings.append(("GPU: not measured.", "These records are all from a CPU."))
    return chapter


def _against_peers(runs: pd.DataFrame) -> Iterator[Finding]:
    duels = summary.of_kind(runs, "duel")
    if (duels := duels[summary.targets(duels).notna()]).empty:
        return
    duels = duels.assign(ratio=duels["peer_seconds"] / duels["seconds"])
    met = int((duels["ratio"] >= summary.targets(duels)).sum())
    yield (
        f"On one thread of {runs['where'].iloc[0]}, {met} of {len(duels)} speed targets against peers are met.",
        "; ".join(f"{duel.title}: {tables.times(duel.ratio, 3)} against {duel.peer}" for duel in duels.itertuples())
        + ".",
    )


def _on_gpu(cpu: pd.DataFrame, gpu: pd.DataFrame) -> Iterator[Finding]:
    name, errors = gpu["where"].iloc[0], gpu.dropna(subset="error_against_cpu")
    if len(errors):
        worst = errors.loc[errors.groupby(["work", "dtype"])["error_against_cpu"].idxmax()]
        yield (
            f"On {name}, {len(errors)} results were checked against the CPU in float64.",
            "The largest relative differences: "
            + "; ".join(
                f"{r.work}, {r.dtype}: {number(r.error_against_cpu, 1)} ({r.label})" for r in worst.itertuples()
            )
            + ".",
        )
    keys = ["work", "task", "label", "access", "dim", "size", "dtype", "style"]
    both = gpu[gpu["work"].isin(["estimate", "penalty"])].merge(cpu[[*keys, "seconds"]], on=keys, suffixes=("", "_cpu"))
    if len(both):
        ratios = both["seconds_cpu"] / both["seconds"]
        best = both.loc[ratios.idxmax()]
        yield (
            f"{name} is faster than one CPU thread in {int((ratios > 1).sum())} of {len(both)} calls.",
            f"It gains most on the {best['label']} {best['work']} at n = {best['size']:,.0f}, d = {best['dim']:.0f}: "
            f"{tables.times(ratios.max())}. Small work is bound by launching kernels, and is better left on the CPU.",
        )


def _growth(runs: pd.DataFrame, index: int) -> list[Picture]:
    ladders = [(work, dim, part) for work in summary.USUAL for dim, part in summary.ladder(runs, work).groupby("dim")]
    if not (ladders := [each for each in ladders if each[2]["size"].nunique() > 1]):
        return []
    figure, grid = panels(1, len(ladders), width=2.9, height=3.6)
    for axes, (work, dim, part) in zip(grid[0], ladders, strict=True):
        for label in in_order(list(part["label"])):
            own = part[part["label"] == label]
            axes.plot(own["size"], own["seconds"], label=plain(label), **look(label))
        axes.set(title=f"{work}, d = {dim:.0f}", xlabel="rows")
        log_axes(axes)
        sizes = sorted(set(part["size"]))
        axes.set_xticks(sizes, [f"{size:,.0f}" if size < 1e6 else f"{size / 1e6:g}M" for size in sizes])
    grid[0, 0].set_ylabel("seconds")
    shared_legend(figure, columns=7)
    return [Picture(f"timing-growth-{index + 1}", figure, f"Time against size on {runs['where'].iloc[0]}.")]
