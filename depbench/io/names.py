"""Finding columns by name, position or pattern."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from depbench.core.errors import InputError

_LISTED_NAMES = 30


def folded(name: object) -> str:
    """A name without its letter case, and with spaces and underscores alike."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("_", " ").casefold().split())


def is_position(token: str) -> bool:
    return re.fullmatch(r"\d+|\d*:\d*", token.strip()) is not None


class Names:
    """The names of a table's columns."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.keys = [folded(name) for name in names]

    def find(self, tokens: Sequence[str]) -> list[int]:
        """The positions of the columns that the tokens stand for, each once."""
        found = []
        for token in tokens:
            found += self._find_one(token)
        return list(dict.fromkeys(found))

    def _find_one(self, token: str) -> list[int]:
        """A token is a name, an array's name, a position or a slice from 0, a list with commas, or a pattern."""
        key = folded(token)
        named = _places(self.names, token) or _places(self.keys, key)
        if len(named) > 1:
            raise InputError(f"The columns at positions {named} are all named {token!r}. Give a position instead.")
        found = named or self._matching(f"{key}[*]")
        if found:
            return found
        if is_position(token):
            return self._at(key)
        if "," in token:
            return self.find([part.strip() for part in token.split(",") if part.strip()])
        if "*" in token and self._matching(key):
            return self._matching(key)
        raise self._unknown(token)

    def _matching(self, pattern: str) -> list[int]:
        literal_brackets = pattern.replace("[", "[[]")
        return [place for place, key in enumerate(self.keys) if fnmatchcase(key, literal_brackets)]

    def _at(self, position: str) -> list[int]:
        start, colon, stop = position.partition(":")
        first = int(start or 0)
        end = int(stop or len(self.names)) if colon else first + 1
        if not first < end <= len(self.names):
            raise InputError(f"There is no column {position}: positions run from 0 to {len(self.names) - 1}.")
        return list(range(first, end))

    def _unknown(self, token: str) -> InputError:
        near = [repr(self.names[self.keys.index(key)]) for key in get_close_matches(folded(token), self.keys, 3, 0.5)]
        hint = f" Did you mean {' or '.join(near)}?" if near else ""
        listed = ", ".join(map(repr, self.names[:_LISTED_NAMES]))
        if len(self.names) > _LISTED_NAMES:
            listed += f" and {len(self.names) - _LISTED_NAMES} more"
        return InputError(f"There is no column {token!r}.{hint} The columns are: {listed}.")


def _places(names: Sequence[str], wanted: str) -> list[int]:
    return [place for place, name in enumerate(names) if name == wanted]
