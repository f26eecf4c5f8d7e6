"""From a grid of text cells, as in a CSV file or a sheet, to a table."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from depbench.core.errors import InputError
from depbench.io.header import SAMPLED_ROWS, Sample, locate_table, usual_width
from depbench.io.stray_rows import without_stray_rows
from depbench.io.table import Table


@dataclass(frozen=True)
class Grid:
    """The rows that are not blank, indexed by the ``unit`` that a user would see, and the ``widths`` that they had."""

    cells: pd.DataFrame
    widths: pd.Series
    label: str
    unit: str

    def sample(self) -> Sample:
        rows = self.cells.head(SAMPLED_ROWS).to_numpy()
        return [list(map(str.strip, row[:width])) for row, width in zip(rows, self.widths, strict=False)]

    def below(self, start: int, names: Sequence[str]) -> pd.DataFrame:
        """The rows from ``start`` on, under these names. None may have a cell beyond them."""
        body = self.cells.iloc[start:]
        for _, beyond in body.iloc[:, len(names) :].items():
            self.refuse(beyond.index[beyond.str.strip() != ""], len(names))
        return body.iloc[:, : len(names)].set_axis(names, axis=1)

    def refuse(self, rows: pd.Index, columns: int) -> None:
        if len(rows):
            raise InputError(
                f"{self.label}, {self.unit} {rows[0]}: {self.widths[rows[0]]} cells under {columns} column names. It "
                "may be a footer, a cut-off row, or a value that holds the separator and lacks quotes."
            )


def as_table(grid: Grid, wanted: Sequence[str], header: bool | None) -> Table:
    """The table in a grid, whose header is the row with most of the ``wanted`` names."""
    sample = grid.sample()
    if len(sample) < 2:
        raise InputError(f"{grid.label} has no rows of data.")
    start, has_header = locate_table(sample, wanted, header, grid.label)
    first = f"{grid.unit} {grid.cells.index[start]}"
    notes = [f"Skipped the text above the table, which starts at {first}."] if start else []
    width = usual_width(sample)
    if has_header:
        frame = grid.below(start + 1, sample[start])
    else:
        frame = grid.below(start, [""] * width)
        notes.append(f"Read without a header: {first} is data, and columns count from 0.")
    frame, strays = without_stray_rows(frame, grid.unit)
    is_short = grid.widths[frame.index] < min(width, frame.shape[1])
    grid.refuse(frame.index[is_short], frame.shape[1])
    return Table.of(frame, grid.unit, [*notes, *strays])
