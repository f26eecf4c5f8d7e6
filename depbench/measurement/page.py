"""A measurement as one HTML page with plots."""

from pathlib import Path

from matplotlib.axes import Axes

from depbench.measurement import wording
from depbench.measurement.chosen import Chosen
from depbench.measurement.data_plot import data_picture
from depbench.measurement.findings import Entry, Findings
from depbench.measurement.own_pages import drawing, save_page
from depbench.reports.blocks import Picture, Section, Table
from depbench.reports.style import label_rows, look, panels, plain, shared_legend


def write_page(result: Findings, chosen: Chosen, path: Path) -> Path:
    rows = [wording.estimate_row(entry) for entry in result.estimates]
    estimates = Table("Each estimator", wording.HEADINGS, rows, wording.KEY, keys=2)
    columns = Table("How the columns were read", wording.COLUMN_HEADINGS, wording.column_rows(result), keys=3)
    lines = []
    for heading, remarks in wording.remarks(result).items():
        lines += [[heading, remark] for remark in remarks]
    remarks_table = Table("Remarks", ["Kind", "Remark"], lines, keys=2)
    headline, stop, explanation = result.summary.partition(". ")
    findings = [(headline + stop.strip(), explanation), ("", wording.recommendation(result))]
    with drawing():
        sections = [
            Section("Estimates", "", [estimates, _estimates_picture(result), remarks_table]),
            Section("The data", "", [data_picture(chosen), columns]),
        ]
        return save_page("measure", path, f"{wording.question(result)}.", result.warnings, findings, sections)


def _estimates_picture(result: Findings) -> Picture:
    measures = list(dict.fromkeys(entry.measure for entry in result.estimates))
    figure, grid = panels(1, len(measures), height=1.9)
    for axes, measure in zip(grid[0], measures, strict=True):
        entries = [entry for entry in result.estimates if entry.measure == measure]
        for row, entry in enumerate(entries):
            _draw_entry(axes, row, entry)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_xlabel(plain(measure))
        axes.locator_params("x", nbins=4)
        label_rows(axes, [entry.estimator for entry in entries])
    shared_legend(figure)
    caption = "Each estimate with its 95% interval of sampling noise. A hollow marker is unreliable."
    return Picture("estimates", figure, caption)


def _draw_entry(axes: Axes, row: int, entry: Entry) -> None:
    style = look(entry.estimator, markersize=8, linestyle="none")
    if not entry.reliable:
        style["mfc"] = "white"
    if entry.interval:
        axes.plot(entry.interval, [row, row], color=style["color"])
    axes.plot(entry.value, row, **style)
    if entry.shuffled is not None:
        axes.plot(entry.shuffled, row, "x", color="#666666", markersize=7, label="on shuffled data")
