"""The results of ``measure``, ``screen`` and ``audit`` as HTML pages, each one file with its plots inside.

Importing this module imports matplotlib, which takes a second, so callers import it only when a page is asked for.
"""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas.api.types import infer_dtype
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from depbench.core.errors import InputError
from depbench.core.files import write_atomically
from depbench.core.results import Z_95
from depbench.estimators.probes.advantage import ProbeScore
from depbench.estimators.probes.audit import LEVEL, Audit
from depbench.estimators.probes.carriers import Carrier
from depbench.io.selection import Field
from depbench.measurement import text
from depbench.measurement.data import Chosen
from depbench.measurement.estimates import Entry
from depbench.reports.blocks import Picture, Section, Table
from depbench.reports.escaping import printable
from depbench.reports.pages import as_png, render_page
from depbench.reports.style import RC, label_rows, look, panels, plain, shared_legend

if TYPE_CHECKING:
    from depbench.measurement.measuring import Measurement

BLUE = "#0072B2"
DARK = 0.55  # Above this share of the colour scale, a cell is too dark for black marks.
MAX_LEVELS = 12
MAX_POINTS = 3000
MAX_COLUMNS = 40  # More leave their names too small to read.
INCHES_A_COLUMN = 0.2


@contextmanager
def drawing() -> Iterator[None]:
    """The look of the reports. Figures are to be made and saved inside it."""
    with matplotlib.rc_context(RC), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables still show such names whole.
        yield


def axis_label(value: object, max_letters: int = 28) -> str:
    """A user's name or label, short and safe in a figure."""
    label = printable(f"{value:.10g}" if isinstance(value, float) else str(value))
    if len(label) > max_letters:
        label = f"{label[: max_letters - 1]}…"
    return plain(label)


def save_page(
    command: str,
    path: Path,
    intro: str,
    cautions: Sequence[str],
    findings: Sequence[tuple[str, str]],
    sections: Sequence[Section],
) -> Path:
    """Write ``path``, or COMMAND.html in it unless it ends in .html. Only a page of this command is overwritten."""
    if path.suffix.lower() not in (".html", ".htm"):
        path = path / f"{command}.html"
    images: dict[str, bytes] = {}
    for section in sections:
        images |= {block.name: as_png(block) for block in section.blocks if isinstance(block, Picture)}
    title = f"depbench {command}"
    page = render_page(title, intro, list(map(printable, cautions)), findings, sections, images, has_files=False)
    try:
        if path.exists() and f"<title>{title}</title>".encode() not in path.read_bytes()[:1000]:
            raise InputError(f"{path} exists, and `{title}` did not write it. Choose another name.")
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    write_atomically(path, page.encode())
    return path


def headed(summary: str) -> tuple[str, str]:
    """The first sentence, and the rest."""
    headline, stop, explanation = summary.partition(". ")
    return headline + stop.strip(), explanation


# A measurement.


def write_measurement(result: "Measurement", chosen: Chosen, path: Path) -> Path:
    rows = [text.estimate_row(entry) for entry in result.estimates]
    estimates = Table("Each estimator", text.ESTIMATE_HEADINGS, rows, text.ESTIMATE_KEY, keys=2)
    columns = Table("How the columns were read", text.COLUMN_HEADINGS, text.column_rows(result), keys=3)
    lines = []
    for heading, remarks in text.remarks(result).items():
        lines += [[heading, remark] for remark in remarks]
    remarks_table = Table("Remarks", ["Kind", "Remark"], lines, keys=2)
    findings = [headed(result.summary), ("", text.recommendation(result))]
    with drawing():
        sections = [
            Section("Estimates", "", [estimates, _estimates_picture(result), remarks_table]),
            Section("The data", "", [_data_picture(chosen), columns]),
        ]
        return save_page("measure", path, f"{text.measurement_title(result)}.", result.warnings, findings, sections)


def _estimates_picture(result: "Measurement") -> Picture:
    measures = list(dict.fromkeys(entry.measure for entry in result.estimates))
    figure, grid = panels(1, len(measures), height=1.9)
    for axes, measure in zip(grid[0], measures, strict=True):
        entries = [entry for entry in result.estimates if entry.measure == measure]
        edge = 1.2 * max(number for entry in entries for number in _finite_numbers(entry))
        for row, entry in enumerate(entries):
            _draw_entry(axes, row, entry, edge)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_xlabel(plain(measure))
        axes.locator_params("x", nbins=4)
        label_rows(axes, [entry.estimator for entry in entries])
    shared_legend(figure)
    caption = (
        "Each estimate with its 95% interval. An arrow means no upper end. A hollow marker is unreliable or unchecked."
    )
    return Picture("estimates", figure, caption)


def _finite_numbers(entry: Entry) -> list[float]:
    numbers = [0.0, entry.value, entry.shuffled or 0.0, *(entry.interval or ())]
    return [abs(number) for number in numbers if math.isfinite(number)]


def _draw_entry(axes: Axes, row: int, entry: Entry, edge: float) -> None:
    """An interval without an upper end stops at ``edge``, in an arrow."""
    style = look(entry.estimator, markersize=8, linestyle="none")
    if not entry.is_trusted:
        style["mfc"] = "white"
    if entry.interval:
        low, high = entry.interval
        axes.plot([low, min(high, edge)], [row, row], color=style["color"])
        if high > edge:
            axes.plot(edge, row, ">", color=style["color"], markersize=5)
    axes.plot(entry.value, row, **style)
    if entry.shuffled is not None:
        axes.plot(entry.shuffled, row, "x", color="#666666", markersize=7, label="on shuffled data")


@dataclass(frozen=True)
class _Plotted:
    field: Field
    is_discrete: bool

    @property
    def labels(self) -> pd.Series:
        return self.field.values.reset_index(drop=True).astype(object)

    def levels(self, count: int = MAX_LEVELS) -> list[object]:
        """The commonest labels, in their natural order."""
        commonest = list(self.labels.value_counts().index[:count])
        return sorted(commonest, key=str) if not self.field.column.has_units else sorted(commonest)

    def numbers(self) -> np.ndarray:
        """Dates as years; durations, clock times and periods as hours."""
        column = self.field.column
        if infer_dtype(self.field.values).startswith("date"):
            first = pd.to_datetime(self.field.values, utc=True).min()
            return 1970 + (first.timestamp() + column.values) / pd.Timedelta(days=365.2425).total_seconds()
        if column.is_time:
            return column.values / 3600
        return self.field.values.to_numpy(dtype=float).clip(-1e300, 1e300)  # An axis that spans more overflows.


def _data_picture(chosen: Chosen) -> Picture:
    """The first column of each variable: a scatter, boxes or shares, in a panel for each level of what is given."""
    firsts: dict[str, _Plotted] = {}
    for column in chosen.columns:
        if column["role"] not in firsts:
            firsts[column["role"]] = _Plotted(chosen.selection.fields_of(column["role"])[0], column["discrete"])
    across, down = sorted([firsts["x"], firsts["y"]], key=lambda shown: shown.is_discrete)
    draw, caption = _DRAWINGS[across.is_discrete + down.is_discrete]
    parts = _panel_rows(firsts.get("given"), len(chosen.samples))
    figure, grid = panels(1, len(parts), width=max(2.8, 7 / len(parts) + 1), height=3.6, sharex=True, sharey=True)
    for axes, (title, rows) in zip(grid[0], parts.items(), strict=True):
        draw(axes, across, down, rows)
        axes.set(title=title, xlabel=axis_label(across.field.name))
    grid[0, 0].set_ylabel(axis_label(down.field.name))
    if any(shown.is_discrete and shown.field.column.levels > MAX_LEVELS for shown in (across, down)):
        caption += f" Only the {MAX_LEVELS} commonest labels are shown."
    if len(chosen.columns) > len(firsts):
        caption += " Only the first column of each variable is shown."
    return Picture("data", figure, caption)


def _panel_rows(given: _Plotted | None, rows: int) -> dict[str, np.ndarray]:
    """By title, the rows of the commonest labels of what is given, or of its quarters."""
    if given is None:
        return {"": np.full(rows, True)}
    name = axis_label(given.field.name)
    if given.is_discrete:
        return {f"{name}: {axis_label(level)}": (given.labels == level).to_numpy() for level in given.levels(4)}
    quarters = np.ceil(pd.Series(given.field.column.values).rank(pct=True) * 4).to_numpy()
    return {f"{name}: quarter {quarter:g}": quarters == quarter for quarter in np.unique(quarters)}


def _scatter(axes: Axes, across: _Plotted, down: _Plotted, rows: np.ndarray) -> None:
    shown = np.random.default_rng(0).permutation(np.flatnonzero(rows))[:MAX_POINTS]
    axes.plot(across.numbers()[shown], down.numbers()[shown], "o", color=BLUE, markersize=3, mew=0, alpha=0.4)


def _boxes(axes: Axes, across: _Plotted, down: _Plotted, rows: np.ndarray) -> None:
    numbers = across.numbers()
    labels = down.labels
    levels = down.levels()
    for place, level in enumerate(levels):
        own = numbers[rows & (labels == level).to_numpy()]
        if len(own):
            low, lower, middle, upper, high = np.quantile(own, [0.05, 0.25, 0.5, 0.75, 0.95])
            axes.plot([low, high], [place] * 2, color=BLUE, linewidth=1)
            axes.plot([lower, upper], [place] * 2, color=BLUE, linewidth=7, solid_capstyle="butt")
            axes.plot(middle, place, "o", color="white", mec="black")
    axes.set_yticks(range(len(levels)), [axis_label(level) for level in levels])
    axes.set_ylim(len(levels) - 0.5, -0.5)


def _shares(axes: Axes, across: _Plotted, down: _Plotted, rows: np.ndarray) -> None:
    table = pd.crosstab(down.labels[rows], across.labels[rows], normalize="index")
    shares = 100 * table.reindex(index=down.levels(), columns=across.levels())
    axes.imshow(shares.to_numpy(), cmap="Blues", vmin=0, vmax=100, aspect="auto")
    for (row, column), share in np.ndenumerate(shares.to_numpy()):
        if not np.isnan(share):
            colour = "white" if share > 100 * DARK else "black"
            axes.text(column, row, f"{share:.0f}", ha="center", va="center", size=8, color=colour)
    axes.set_xticks(range(shares.shape[1]), map(axis_label, shares.columns), rotation=40, ha="right")
    axes.set_yticks(range(shares.shape[0]), map(axis_label, shares.index))
    axes.grid(visible=False)


# By the number of discrete variables.
_DRAWINGS = (
    (_scatter, f"Up to {MAX_POINTS:,} random rows."),
    (_boxes, "The median, the quartiles and the middle 90% in each group. Under independence they line up."),
    (_shares, "Each row's shares, in percent. Under independence the rows look alike."),
)


# A screen.


def write_screen(found: pd.DataFrame, path: Path, max_rows: int = 1000) -> Path:
    listed = found.head(max_rows)
    title = "Strongest first" if len(listed) == len(found) else f"The strongest {len(listed):,} of {len(found):,}"
    rows = text.screen_rows(listed)
    keys = found.index.nlevels
    table = Table(title, text.screen_headings(found), rows, text.SCREEN_KEY, keys, folded=len(rows) > MAX_COLUMNS)
    tested = found.dropna(subset="strength")
    draw = _heat_map if text.is_paired(found) else _sorted_chart
    with drawing():
        blocks: list[Table | Picture] = [draw(tested), table] if len(tested) else [table]
        intro = f"{text.screen_title(found)}."
        findings = [headed(text.screen_summary(found))]
        return save_page("screen", path, intro, found.attrs["warnings"], findings, [Section("Strength", "", blocks)])


def _sorted_chart(tested: pd.DataFrame) -> Picture:
    drawn = tested.head(MAX_COLUMNS)
    figure, grid = panels(1, 1, width=7, height=0.8 + INCHES_A_COLUMN * len(drawn))
    axes = grid[0, 0]
    for label, is_selected, colour in (("selected", True, BLUE), ("not selected", False, "#BBBBBB")):
        places = np.flatnonzero(drawn["selected"] == is_selected)
        if len(places):
            axes.barh(places, drawn["strength"].iloc[places], color=colour, label=label)
    axes.set_yticks(range(len(drawn)), map(axis_label, drawn.index))
    axes.set(ylim=(len(drawn) - 0.4, -0.6), xlabel=f"Strength of dependence on {axis_label(tested.attrs['target'])}")
    axes.set_xlim(left=0)
    axes.grid(axis="y", visible=False)
    shared_legend(figure)
    caption = "Each column, strongest first."
    if len(drawn) < len(tested):
        caption = f"The strongest {len(drawn)} of {len(tested):,} columns."
    return Picture("ranking", figure, caption)


def _heat_map(tested: pd.DataFrame) -> Picture:
    in_order_of_strength = pd.Index(tested.index.to_frame().to_numpy().ravel()).unique()
    names = in_order_of_strength[:MAX_COLUMNS]
    distances = 1 - _square(tested["strength"], names).fillna(0).to_numpy()
    if len(names) > 2:
        names = names[leaves_list(linkage(squareform(distances, checks=False), "average"))]
    strength = _square(tested["strength"], names).to_numpy()
    side = 2.8 + INCHES_A_COLUMN * len(names)
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(strength, cmap=matplotlib.colormaps["Blues"].with_extremes(bad="#DDDDDD"), vmin=0, vmax=1)
    down, across = np.nonzero(_square(tested["selected"].astype(float), names).to_numpy() == 1)
    axes.scatter(across, down, s=9, c=np.where(strength[down, across] > DARK, "white", "black"), linewidths=0)
    axes.set_xticks(range(len(names)), map(axis_label, names), rotation=90)
    axes.set_yticks(range(len(names)), map(axis_label, names))
    axes.grid(visible=False)
    figure.colorbar(image, label="Strength", shrink=0.6)
    caption = "Columns that depend on each other stand together. A dot marks a selected pair; grey was not tested."
    if len(names) < len(in_order_of_strength):
        caption += f" Of {len(in_order_of_strength):,} columns, the {len(names)} in the strongest pairs are shown."
    return Picture("pairs", figure, caption)


def _square(values: pd.Series, names: pd.Index) -> pd.DataFrame:
    """A value for each pair as a symmetric table of the named columns, with NaN where there is none."""
    rows = names.get_indexer(values.index.get_level_values(0))
    columns = names.get_indexer(values.index.get_level_values(1))
    is_drawn = (rows >= 0) & (columns >= 0)
    square = np.full((len(names), len(names)), np.nan)
    square[rows[is_drawn], columns[is_drawn]] = values.to_numpy()[is_drawn]
    return pd.DataFrame(np.fmax(square, square.T))


# An audit.

_ADVANTAGE = "Advantage is balanced accuracy above chance, on held-out rows."
_CARRIERS = (
    "Each was found on some rows, and then probed by itself on others. Removing them need not remove the leak: only "
    "the strongest few are listed."
)
_NO_CARRIER = "No single column or direction was confirmed to give s away. The leak may lie in how several combine."


def write_audit(found: Audit, path: str | PathLike[str]) -> Path:
    """Write ``path`` if it ends in .html, and otherwise audit.html in that folder. Returns the file."""
    headings = ["Advantage", "Standard error"]
    rows = [[name, score.view, *_cells(score), f"{score.accuracy:.1%}"] for name, score in found.probes.items()]
    note = f"{_ADVANTAGE} Plain accuracy is {found.chance:.1%} by chance."
    probes = Table("Each probe", ["Probe", "Best view", *headings, "Accuracy"], rows, note, keys=2)
    headline = f"The best probe's advantage is {found.advantage:z.3f}."
    with drawing():
        sections = [Section("Probes", "", [_advantages_picture("probes", found.probes), probes])]
        if found.carriers:
            numbered = {f"{place}. {each}": each for place, each in enumerate(found.carriers, start=1)}
            rows = [[printable(name), *_cells(each)] for name, each in numbered.items()]
            table = Table("Columns and directions", ["Carrier", *headings], rows)
            sections.append(
                Section("What carries the leak", _CARRIERS, [_advantages_picture("carriers", numbered), table])
            )
        elif found.pvalue <= LEVEL:
            sections.append(Section("What carries the leak", _NO_CARRIER, []))
        intro = f"How well fresh probes predict s from the representation, on {found.rows:,} rows."
        return save_page("audit", Path(path), intro, found.warnings, [(headline, found.summary)], sections)


def _cells(score: ProbeScore | Carrier) -> list[str]:
    return [f"{score.advantage:z.3f}", f"{score.error:.3f}"]


def _advantages_picture(name: str, scores: Mapping[str, ProbeScore | Carrier]) -> Picture:
    figure, grid = panels(1, 1, width=7, height=0.5 + 1.5 * INCHES_A_COLUMN * len(scores))
    axes = grid[0, 0]
    margins = [Z_95 * score.error for score in scores.values()]
    axes.barh(range(len(scores)), [score.advantage for score in scores.values()], 0.6, xerr=margins, color=BLUE)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(scores)), [axis_label(label, max_letters=44) for label in scores])
    axes.set(ylim=(len(scores) - 0.5, -0.5), xlabel="Advantage")
    axes.grid(axis="y", visible=False)
    return Picture(name, figure, f"{_ADVANTAGE} The lines are 95% intervals.")
