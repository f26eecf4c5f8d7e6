"""How cells are written, and the error for one that cannot be read."""

from dataclasses import dataclass

import pandas as pd

from depbench.core.parsing.texts import as_texts

MISSING_WORDS = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null"})


@dataclass(frozen=True)
class Spelling:
    """What is known of how a table writes its cells. None leaves it to be worked out.

    Attributes:
        decimal: The decimal mark.
        dayfirst: Whether 01/02/2024 is in February.
        missing: Words and numbers that mean missing, besides ``MISSING_WORDS``.
        keep: Those of ``MISSING_WORDS`` that are real labels here.
        point_is_usual: False where a point in a number is as likely to group thousands, as beside semicolons.
    """

    decimal: str | None = None
    dayfirst: bool | None = None
    missing: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    point_is_usual: bool = True

    @property
    def missing_words(self) -> set[str]:
        """Every word that means missing, in lower case."""
        added = {word.strip().lower() for word in self.missing}
        kept = {word.strip().lower() for word in self.keep}
        return (added | MISSING_WORDS) - kept


class CellError(Exception):
    """A cell that does not fit its column. The caller knows where it stands, and words the ``InputError``.

    Attributes:
        text: The cell.
        problem: The rest of a sentence that begins with the cell.
        remedy: The option of the file reader that settles it, as a sentence.
    """

    def __init__(self, text: str, problem: str, remedy: str = "") -> None:
        super().__init__(f"{text!r} {problem}")
        self.text = text
        self.remedy = remedy

    def row_in(self, cells: pd.Series) -> object:
        """The index of the first of these cells that holds the faulty text."""
        return cells.index[(as_texts(cells) == self.text).argmax()]


class DateOrderError(CellError):
    """A date whose day and month could swap."""
