"""CSV, TSV and their kin."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from depbench.core.errors import InputError
from depbench.core.text import read_text
from depbench.io.grid import Row, from_grid, named_header, sample_of, usual_width
from depbench.io.source import Reading, Source

_SEPARATORS = "\t;|,"  # The comma comes late, because it may be a decimal mark beside any of the others.
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_PADDING = re.compile(r"(?<! ) +(?=[\r\n]*$)")
_MAX_CELL = 10**7


def open_delimited(path: Path, wanted: Sequence[str], reading: Reading) -> Source:
    text = read_text(path)

    def rows(separator: str, strict: bool = True) -> Iterator[Row]:
        lines = (match.group() for match in _LINE.finditer(text))
        # Spaces at a line's ends are no cells, and would upset a closing quote.
        reader = csv.reader(
            (_PADDING.sub("", line) for line in lines), delimiter=separator, skipinitialspace=True, strict=strict
        )
        done, limit = 0, csv.field_size_limit(_MAX_CELL)
        try:
            for cells in reader:
                yield done + 1, cells
                done = reader.line_num
        except csv.Error as error:
            raise InputError(f"{path}, line {done + 1}: a quote is out of place or never closed ({error}).") from error
        finally:
            csv.field_size_limit(limit)

    def fit(separator: str) -> tuple[int, bool]:
        """How many wanted names it finds in one line, and whether it cuts most lines alike."""
        sample = sample_of(rows(separator, strict=False))
        width = usual_width(sample)
        is_regular = width > 1 and sum(len(cells) == width for _, cells in sample) > len(sample) / 2
        return named_header(sample, wanted)[0] if is_regular else 0, is_regular

    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(reading.separator or "", reading.separator)
    if separator is None:
        # Spaces are a last resort, since a title or any text has them too.
        separator = max(_SEPARATORS, key=fit)
        if not fit(separator)[1]:
            separator = " " if fit(" ")[1] else ","
    elif len(separator) != 1 or separator in '"\r\n':
        raise InputError(f"--separator must be one character, tab or space, not {separator!r}.")
    chosen = separator
    source = from_grid(str(path), "line", lambda: rows(chosen), wanted, reading.header)
    return replace(source, point_is_usual=chosen != ";")
