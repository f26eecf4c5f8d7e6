"""Which loss leaves the least dependence in a linear code."""

import pandas as pd

from depbench.reports.blocks import Pick, counted, number
from depbench.reports.margins import lead
from depbench.reports.penalties.gaming import at_equal_loss

_BREAKS = "Not tried against a nonlinear encoder, which can fool a loss. The suite erasure does that."
_MILLINATS = 1000


def picks(games: pd.DataFrame) -> list[Pick]:
    """One for each width of code, the widest first."""
    found = []
    for dim, part in games.groupby("code_dim"):
        left = _MILLINATS * at_equal_loss(part).pivot_table("true_mi", "seed", "label")
        complete = left.dropna(axis="columns")  # A loss that broke the allowed task loss on some seed is out.
        if complete.empty:
            continue
        best = lead(complete, "seed")
        ground = f"one Gaussian task, batch {part['batch'].iloc[0]:.0f}, {counted(len(complete), 'seed')}"
        sure = f"Leaves {number(best.scores[best.method].value, 2)} millinats on {ground}. {best.margin}"
        subject = f"{dim:.0f}-column linear code"
        axis = "millinats left at equal task loss: one Gaussian task"
        found.append(Pick("loss", subject, best.method, sure, _BREAKS, best.scores, axis))
    return found[::-1]
