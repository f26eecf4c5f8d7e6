"""Finding the header among the first rows of a text file or a sheet, below any title."""

import re
from collections import Counter
from collections.abc import Sequence

from depbench.core.errors import InputError
from depbench.core.parsing.spelling import MISSING_WORDS
from depbench.io.names import folded, is_position

# The first rows that are not blank, as cells without the spaces round them.
Sample = Sequence[Sequence[str]]

SAMPLED_ROWS = 200
_MOST_TITLE_ROWS = 50
_NUMBER_LIKE = re.compile(r"[-+−(]?[$€£₹]? ?[-−]?[.,]?\d[\d.,:/ T-]*([eE][-+]?\d+)?[ %$€£)]*")
# A column is one of numbers if this share of its cells are, and one of labels if each occurs this often on average.
_NUMERIC_SHARE = 0.9
_LABEL_REPEATS = 5


def usual_width(sample: Sample) -> int:
    widths = Counter(map(len, sample))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def best_named_row(sample: Sample, wanted: Sequence[str]) -> tuple[int, int]:
    """How many of the wanted names the best row holds, and that row's place. Of equals, the first full-width one."""
    parts = [*wanted, *",".join(wanted).split(",")]
    keys = {folded(part) for part in parts if part.strip() and not is_position(part)}
    width = usual_width(sample)
    scores = [(len(keys & set(map(folded, cells))), len(cells) == width) for cells in sample[:_MOST_TITLE_ROWS]]
    if not scores:
        return 0, 0
    return max(scores)[0], scores.index(max(scores))


def locate_table(sample: Sample, wanted: Sequence[str], header: bool | None, label: str) -> tuple[int, bool]:
    """The place in the sample of the table's first row, and whether that row is a header."""
    hits, start = best_named_row(sample, wanted)
    if header is False or not hits:
        width = usual_width(sample)
        start = next((place for place, cells in enumerate(sample[:-1]) if not _is_title(cells, width)), 0)
    if header is not None:
        return start, header
    by_name = any(part.strip() and not is_position(part) for part in ",".join(wanted).split(","))
    return start, by_name or _starts_with_header(sample[start:], label)


def _is_title(cells: Sequence[str], width: int) -> bool:
    texts = [cell for cell in cells if cell]
    is_lone_text = width > 1 and texts == [cells[0]] and not _NUMBER_LIKE.fullmatch(cells[0])
    return len(cells) < width - 1 or is_lone_text or texts[0].startswith(("# ", "##"))


def _starts_with_header(sample: Sample, label: str) -> bool:
    """A header has words above numbers, and words that do not recur among the labels below them."""
    first = list(sample[0])
    counted = [str(number) for number in range(len(first))]
    if len(first) > 2 and first in (counted, ["", *counted[:-1]]):
        return True  # What pandas writes for unnamed columns.
    word_above_numbers = []
    new_label = []
    for name, *column in zip(*sample, strict=False):
        values = [cell for cell in column if cell.lower() not in MISSING_WORDS]
        if name.lower() in MISSING_WORDS or not values:
            continue
        if sum(bool(_NUMBER_LIKE.fullmatch(value)) for value in values) > _NUMERIC_SHARE * len(values):
            word_above_numbers.append(not _NUMBER_LIKE.fullmatch(name))
        elif _LABEL_REPEATS * len(set(values)) < len(values):
            new_label.append(name not in values)
    signs = word_above_numbers + new_label
    if signs and all(signs):
        return True
    if signs and not any(word_above_numbers) and not (new_label and all(new_label)):
        return False
    raise InputError(f"Cannot tell whether {label} starts with a header: {first[:8]}. Pass --header or --no-header.")
