"""A measurement as one HTML page with plots."""

import warnings
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from depbench.core.errors import InputError
from depbench.core.writing import write_atomically
from depbench.measurement import wording
from depbench.measurement.chosen import Chosen
from depbench.measurement.chosen import Shown as Column
from depbench.measurement.results import Measurement
from depbench.reports.blocks import Picture, Section, Table
from depbench.reports.pages import as_png, render_page
from depbench.reports.style import RC, label_rows, look, panels, plain, shared_legend

_TITLE = "depbench measure"
_LEVELS = 12
_POINTS = 3000
_STRATA = 4


def write_page(result: Measurement, selection: Chosen, path: Path) -> Path:
    path = path if path.suffix.lower() in (".html", ".htm") else path / "measure.html"
    with matplotlib.rc_context(RC), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables still show such names whole.
        pictures = [_estimates(result), _data(selection)]
        images = {picture.name: as_png(picture) for picture in pictures}
    estimates = Table("Each estimator", wording.HEADINGS, wording.estimate_rows(result), wording.KEY, keys=2)
    columns = Table("How the columns were read", wording.COLUMN_HEADINGS, wording.column_rows(result), keys=3)
    remarks = [[heading, line] for heading, lines in wording.remarks(result).items() for line in lines]
    sections = [
        Section("Estimates", "", [estimates, pictures[0], Table("Remarks", ["Kind", "Remark"], remarks, keys=2)]),
        Section("The data", "", [pictures[1], columns]),
    ]
    findings = [(wording.verdict(result), ""), ("", wording.recommendation(result))]
    intro, cautions = (
        f"{wording.question(result)}: {result.rows:,} rows.",
        list(map(wording.printable, result.warnings)),
    )
    page = render_page(_TITLE, intro, cautions, findings, sections, images, has_files=False)
    try:
        if path.exists() and f"<title>{_TITLE}</title>".encode() not in path.read_bytes()[:1000]:
            raise InputError(f"{path} exists, and `depbench measure` did not write it. Choose another name.")
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    write_atomically(path, page.encode())
    return path


def _estimates(result: Measurement) -> Picture:
    measures = list(dict.fromkeys(entry.measure for entry in result.estimates))
    figure, grid = panels(1, len(measures), height=1.9)
    for axes, measure in zip(grid[0], measures, strict=True):
        entries = [entry for entry in result.estimates if entry.measure == measure]
        for row, entry in enumerate(entries):
            style = look(entry.estimator, markersize=8, linestyle="none")
            if entry.interval:
                axes.plot(entry.interval, [row, row], color=style["color"])
            axes.plot(entry.value, row, **style | ({} if entry.reliable else {"mfc": "white"}))
            if entry.shuffled is not None:
                axes.plot(entry.shuffled, row, "x", color="#666666", markersize=7, label="on shuffled data")
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_xlabel(plain(measure))
        axes.locator_params("x", nbins=4)
        label_rows(axes, [entry.estimator for entry in entries])
    shared_legend(figure)
    return Picture("estimates", figure, "Each estimate with its 95% interval. A hollow marker is unreliable.")


def _label(text: object) -> str:
    whole = wording.printable(f"{text:.10g}" if isinstance(text, float) else str(text))
    return plain(whole if len(whole) <= 28 else f"{whole[:27]}…")


def _data(selection: Chosen) -> Picture:
    x, y, given = selection.side("x")[0], selection.side("y")[0], selection.side("given")[:1]
    groups = {"": np.full(len(selection.samples), True)}
    if given:
        values = given[0].values
        bands = values if given[0].discrete else np.ceil(values.rank(pct=True) * _STRATA).map("quarter {:g}".format)
        levels = sorted(bands.value_counts().index[:_STRATA], key=str)
        groups = {f"{_label(given[0].name)}: {_label(level)}": (bands == level).to_numpy() for level in levels}
    figure, grid = panels(1, len(groups), width=max(2.8, 7 / len(groups) + 1), height=3.6, sharex=True, sharey=True)
    x, y = (y, x) if x.discrete and not y.discrete else (x, y)
    for axes, (title, rows) in zip(grid[0], groups.items(), strict=True):
        (_shares if x.discrete else _boxes if y.discrete else _scatter)(axes, x, y, rows)
        axes.set(title=title, xlabel=_label(x.name))
    grid[0, 0].set_ylabel(_label(y.name))
    caption = f"Up to {_POINTS:,} random rows."
    if x.discrete:
        caption = "Each row's shares, in percent. Under independence the rows look alike."
    elif y.discrete:
        caption = "The median, the quartiles and the middle 90% in each group. Under independence they line up."
    caption += f" Only the {_LEVELS} commonest labels are shown." * any(
        c.discrete and c.values.nunique() > _LEVELS for c in (x, y)
    )
    caption += " Only the first column of each side is shown." * (len(selection.columns) > 2 + len(given))
    return Picture("data", figure, caption)


def _levels(column: Column) -> list[object]:
    commonest = column.values.astype(object).value_counts().index[:_LEVELS]
    return sorted(commonest, key=lambda level: level if isinstance(level, int | float) else str(level))


def _numbers(column: Column) -> np.ndarray:
    """Dates as years, and durations as days."""
    values = column.values
    if pd.api.types.infer_dtype(values).startswith("date"):
        return (
            1970
            + (pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy() / 31_556_952
        )
    if pd.api.types.infer_dtype(values).startswith("timedelta"):
        return pd.to_timedelta(values).dt.total_seconds().to_numpy() / 86_400
    return values.to_numpy(dtype=float).clip(-1e300, 1e300)


def _scatter(axes: Axes, x: Column, y: Column, rows: np.ndarray) -> None:
    shown = np.random.default_rng(0).permutation(np.flatnonzero(rows))[:_POINTS]
    axes.plot(_numbers(x)[shown], _numbers(y)[shown], "o", color="#0072B2", markersize=3, mew=0, alpha=0.4)


def _boxes(axes: Axes, x: Column, y: Column, rows: np.ndarray) -> None:
    numbers = _numbers(x)
    for place, level in enumerate(levels := _levels(y)):
        if len(own := numbers[rows & (y.values == level).to_numpy()]):
            low, lower, middle, upper, high = np.quantile(own, [0.05, 0.25, 0.5, 0.75, 0.95])
            axes.plot([low, high], [place] * 2, color="#0072B2", linewidth=1)
            axes.plot([lower, upper], [place] * 2, color="#0072B2", linewidth=7, solid_capstyle="butt")
            axes.plot(middle, place, "o", color="white", mec="black")
    axes.set_yticks(range(len(levels)), [_label(level) for level in levels])
    axes.set_ylim(len(levels) - 0.5, -0.5)


def _shares(axes: Axes, x: Column, y: Column, rows: np.ndarray) -> None:
    across, down = _levels(x), _levels(y)
    table = pd.crosstab(y.values[rows].astype(object), x.values[rows].astype(object), normalize="index")
    shares = 100 * table.reindex(index=down, columns=across).to_numpy()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    for (row, column), share in np.ndenumerate(shares):
        if not np.isnan(share):
            axes.text(
                column, row, f"{share:.0f}", ha="center", va="center", size=8, color="white" if share > 60 else "black"
            )
    axes.set_xticks(range(len(across)), [_label(level) for level in across], rotation=40, ha="right")
    axes.set_yticks(range(len(down)), [_label(level) for level in down])
    axes.grid(visible=False)
