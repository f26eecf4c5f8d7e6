"""The errors and warnings that depbench raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches

# Names are short, so one wrong letter costs much of their likeness: difflib's own cutoff of 0.6 would miss some.
_MIN_LIKENESS = 0.5
_MAX_SUGGESTIONS = 3


class InputError(ValueError):
    """The caller's data, options or files cannot be used. The message names the cause."""


class UnsupportedError(InputError):
    """The input is sound, but this method does not cover it. The harness records a skip."""


class NotFiniteError(InputError):
    """A batch holds NaN or infinity. A training loop takes that for divergence."""


class DepbenchWarning(UserWarning):
    """A layer changed what it was asked to do, and has no result object to say so in."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """An error for a misspelt name, with the near matches and the full list."""
    choices = sorted(known)
    near = get_close_matches(str(name), choices, n=_MAX_SUGGESTIONS, cutoff=_MIN_LIKENESS)
    hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices) or '(none)'}.")
