"""From rows of text cells, as in a CSV file or a sheet, to a table: finding the header below any title."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

import pandas as pd

from depbench.core.errors import InputError
from depbench.io.cells import MISSING
from depbench.io.source import MAX_TEXT_CELLS, Source, check_size, folded, is_position

# A row's number in the file, and its cells.
Row = tuple[int, Sequence[str]]

_SAMPLED_ROWS = 200
_MAX_TITLE_ROWS = 50
_NUMBER_LIKE = re.compile(r"[-+−(]?[$€£]? ?[-−]?[.,]?\d[\d.,:/ T-]*([eE][-+]?\d+)?[ %$€£)]*")


def filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(cell.strip() for cell in row[1]))


def sample_of(rows: Iterable[Row]) -> list[Row]:
    return list(islice(filled(rows), _SAMPLED_ROWS))


def usual_width(sample: Sequence[Row]) -> int:
    widths = Counter(len(cells) for _, cells in sample)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def named_header(sample: Sequence[Row], wanted: Sequence[str]) -> tuple[int, int]:
    """How many of the wanted names the best row holds, and that row's place. Of equals, the first full-width one."""
    keys = {folded(part) for token in wanted for part in (token, *token.split(",")) if not is_position(part)} - {""}
    width, rows = usual_width(sample), [cells for _, cells in sample[:_MAX_TITLE_ROWS]]
    scores = [(len(keys & set(map(folded, cells))), len(cells) == width) for cells in rows]
    return (max(scores)[0], scores.index(max(scores))) if scores else (0, 0)


def _is_title(cells: Sequence[str], width: int) -> bool:
    texts = [cell.strip() for cell in cells if cell.strip()]
    is_lone_text = width > 1 and len(texts) == 1 and bool(cells[0].strip()) and not _NUMBER_LIKE.fullmatch(texts[0])
    return len(cells) < width - 1 or is_lone_text or texts[0].startswith(("# ", "##"))


def _starts_with_header(sample: Sequence[Row], label: str) -> bool:
    first, body = [cell.strip() for cell in sample[0][1]], [cells for _, cells in sample[1:]]
    counted = [str(number) for number in range(len(first))]
    if len(first) > 2 and (first == counted or first == ["", *counted[:-1]]):
        return True  # What pandas writes for unnamed columns.
    verdicts, recurs = [], []
    for name, column in zip(first, zip(*body, strict=False), strict=False):
        values = [cell.strip() for cell in column if cell.strip().lower() not in MISSING]
        if name.lower() in MISSING or not values:
            continue
        if sum(bool(_NUMBER_LIKE.fullmatch(value)) for value in values) > 0.9 * len(values):
            verdicts.append(not _NUMBER_LIKE.fullmatch(name))
        elif len(set(values)) < len(values) / 5:
            recurs.append(name in values)
    if evidence := verdicts + [not again for again in recurs]:
        if all(evidence):
            return True
        if not any(verdicts) and (any(recurs) or not recurs):
            return False
    raise InputError(f"Cannot tell whether {label} is a header or data: {first[:8]}. Pass --header or --no-header.")


def from_grid(
    label: str, unit: str, rows: Callable[[], Iterable[Row]], wanted: Sequence[str], header: bool | None
) -> Source:
    """``rows`` starts a fresh pass over the file."""
    if len(sample := sample_of(rows())) < 2:
        raise InputError(f"{label} has no rows of data.")
    width, (hits, start) = usual_width(sample), named_header(sample, wanted)
    if header is False or not hits:
        start = next((place for place, (_, cells) in enumerate(sample[:-1]) if not _is_title(cells, width)), 0)
    if header is None:
        by_name = not all(is_position(part) for token in wanted for part in token.split(","))
        header = by_name or _starts_with_header(sample[start:], f"{unit} {sample[start][0]} of {label}")
    names = [cell.strip() for cell in sample[start][1]] if header else [""] * width
    if len(names) == width - 1 and any(cells[-1].strip() for _, cells in sample[start + 1 :] if len(cells) == width):
        raise InputError(
            f"{label} has {width} cells a {unit} under {len(names)} column names. Add the missing name, or put quotes "
            "round values that hold the separator."
        )
    notes = [f"Skipped {start} {unit}{'s' * (start > 1)} of text above the table."] if start else []
    notes += [] if header else [f"Read without a header: {unit} {sample[start][0]} is data, and columns count from 0."]

    def load(positions: Sequence[int]) -> list[pd.Series]:
        numbers, taken = [], []
        least = max(min(width, len(names)), max(positions) + 1)
        for number, cells in islice(filled(rows()), start + bool(header), None):
            if len(cells) < least or any(cell.strip() for cell in cells[len(names) :]):
                raise InputError(
                    f"{label}, {unit} {number}: {len(cells)} cells, where the table has {len(names)} columns. It "
                    "may be a footer, a cut-off row, or a value that holds the separator and lacks quotes."
                )
            numbers.append(number)
            taken.append([cells[position] for position in positions])
            if len(numbers) * len(positions) > MAX_TEXT_CELLS:
                check_size(label, len(numbers) * len(positions), MAX_TEXT_CELLS, "chosen cells")
        if not numbers:
            raise InputError(f"{label} has no rows of data.")
        index = pd.Index(numbers)
        return [pd.Series(column, index, dtype=object) for column in zip(*taken, strict=True)]

    return Source([name or str(place) for place, name in enumerate(names)], load, unit, notes)
