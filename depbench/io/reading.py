"""What the user says of how to read a file."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from depbench.core.errors import InputError
from depbench.core.options import check_flag
from depbench.core.parsing.spelling import Spelling


@dataclass(frozen=True)
class Reading:
    """The file options of ``measure``, ``audit`` and ``screen``. None leaves one to be worked out."""

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    missing: Any = None
    keep: Any = None
    dayfirst: bool | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be . or , and not {self.decimal!r}.")
        if self.dayfirst is not None:
            check_flag("dayfirst", self.dayfirst)

    def spelling(self, point_is_usual: bool) -> Spelling:
        return Spelling(self.decimal, self.dayfirst, as_words(self.missing), as_words(self.keep), point_is_usual)


def as_words(option: Any) -> tuple[str, ...]:
    """An option that is None, one word or number, or a list of them."""
    if option is None:
        return ()
    if pd.api.types.is_list_like(option):
        return tuple(map(str, option))
    return (str(option),)
