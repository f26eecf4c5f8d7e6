"""Reasons to distrust a result, each defined once beside the check that raises it."""

from dataclasses import dataclass, replace

# The code of a reason that was given as plain text, as a user's own estimator may.
UNCODED = "other"


@dataclass(frozen=True)
class Doubt:
    """One reason to distrust a result.

    Attributes:
        code: A stable name, such as ``"saturated"``, for programs to test.
        message: The reason in words. In a definition it may have ``{fields}``, which ``about`` fills.
        threshold: The level at which the check fires, in the check's own units, if one number decides it.

    Example:
        >>> few_rows = Doubt("few-rows", "{rows} rows are too few: it takes {threshold}.", threshold=50)
        >>> few_rows.if_below(20, rows=20).message
        '20 rows are too few: it takes 50.'
        >>> few_rows.if_below(80, rows=80) is None
        True
    """

    code: str
    message: str
    threshold: float | None = None

    def __str__(self) -> str:
        return self.message

    def about(self, **fields: object) -> "Doubt":
        """This doubt, with the fields of its message filled in. ``{threshold}`` is always known."""
        return replace(self, message=self.message.format(threshold=self.threshold, **fields))

    def when(self, holds: bool, /, **fields: object) -> "Doubt | None":
        """This doubt if ``holds``, and otherwise None."""
        return self.about(**fields) if holds else None

    def if_above(self, reading: float, /, **fields: object) -> "Doubt | None":
        """This doubt if ``reading`` exceeds the threshold, and otherwise None."""
        return self.when(reading > self.limit, **fields)

    def if_below(self, reading: float, /, **fields: object) -> "Doubt | None":
        """This doubt if ``reading`` falls short of the threshold, and otherwise None."""
        return self.when(reading < self.limit, **fields)

    @property
    def limit(self) -> float:
        """The threshold, for a check that needs one."""
        if self.threshold is None:
            raise ValueError(f"The doubt {self.code!r} has no threshold.")
        return self.threshold


def as_doubt(reason: Doubt | str) -> Doubt:
    return reason if isinstance(reason, Doubt) else Doubt(UNCODED, reason)
