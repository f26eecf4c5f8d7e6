"""Questions with known answers about the light tunnel, a physical device whose causal graph is known.

The data are the 10,000 measurements of Gamella, Peters and Bühlmann (2025), in which every input was set at random.
Each pair of the usual 20 variables gives one question, on rows of its own.

Example:
    >>> [len(questions("light-tunnel", dependent)) for dependent in (False, True)]
    [93, 39]
"""

from itertools import combinations
from typing import NamedTuple

from depbench.downstream.data.frames import load_frame
from depbench.tasks.scenarios import Draw

_COLOURS = ("red", "green", "blue")
_POLARISERS = ("pol_1", "pol_2")
_LEDS = {place: (f"l_{place}1", f"l_{place}2") for place in (1, 2, 3)}
# In a causal order. The third pair of sensors lies behind the polarisers.
PARENTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys([*_COLOURS, *_POLARISERS, *_LEDS[1], *_LEDS[2], *_LEDS[3]], ()),
    "current": _COLOURS,
    "angle_1": ("pol_1",),
    "angle_2": ("pol_2",),
    **dict.fromkeys(["ir_1", "vis_1"], (*_COLOURS, *_LEDS[1])),
    **dict.fromkeys(["ir_2", "vis_2"], (*_COLOURS, *_LEDS[2])),
    **dict.fromkeys(["ir_3", "vis_3"], (*_COLOURS, *_LEDS[3], *_POLARISERS)),
}
# The two sensors at one place depend on each other even given their parents, so they are no null.
_SHARED_PLACES = {(f"ir_{place}", f"vis_{place}") for place in _LEDS}

DESCRIPTIONS = {
    "light-tunnel": "A variable against an earlier one, given its other causes.",
    "light-tunnel-pairs": "Two variables that share no cause, or the two ends of an edge, without z.",
}


class TunnelQuestion(NamedTuple):
    x: str
    y: str
    z: tuple[str, ...] = ()

    def sample(self, seed: int, rows: int) -> Draw:
        table = load_frame("chamber").sample(rows, random_state=seed).reset_index(drop=True)
        return Draw(table[self.x].to_numpy(), table[self.y].to_numpy(), table[list(self.z)] if self.z else None)


def questions(task: str, dependent: bool) -> list[TunnelQuestion]:
    """The edges, or the independences that the graph implies."""
    pairs = [pair for pair in combinations(PARENTS, 2) if pair not in _SHARED_PLACES]
    pairs = [(x, y) for x, y in pairs if (x in PARENTS[y]) == dependent]
    if task == "light-tunnel-pairs":
        return [TunnelQuestion(x, y) for x, y in pairs if dependent or not {x, *PARENTS[x]} & {*PARENTS[y]}]
    return [TunnelQuestion(x, y, tuple(each for each in PARENTS[y] if each != x)) for x, y in pairs if PARENTS[y]]
