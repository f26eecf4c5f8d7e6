"""The erasure records as a frame, and the standings that several blocks share."""

from collections.abc import Iterator, Sequence

import pandas as pd

from depbench.harness.cells import NO_PENALTY
from depbench.harness.store import Record
from depbench.reports.frames import Columns, cell_frame

PEERS = ("leace", "qleace")  # Closed forms, with no weight and no training.
ADVERSARY = "adversary"  # A baseline that trains as a loss does, but is no penalty of the package.
HOLDS_BELOW = 0.05  # Of advantage. On 9,000 scored rows, chance alone gives the best of six probes about 0.005.
_SHARED_BY = 0.75  # Of the losses in the fullest arena. Some losses do not cover some arenas.

_COSTS = ("error", "error_ratio", "error_share", "gap", "regret", "label_accuracy", "label_loss")
_ADVANTAGES = ("advantage", "code_advantage", "output_advantage", "linear_advantage")
_COLUMNS = Columns(
    params=("setting", "origin", "allowance", "steps", "weights", "probe_rows"),
    labels=("probe",),
    metrics=(*_COSTS, *_ADVANTAGES, "weight", "seconds"),
)
_SETTING_NAMES = {"code": " in a noisy code", "bare-code": " in a bare code"}


def erasure_runs(records: Sequence[Record]) -> pd.DataFrame:
    """One row a cell. ``arena`` names its task and setting, and ``price`` is the cost that its allowance limits."""
    runs = cell_frame(records, "erasure", _COLUMNS)
    suffixes = [_SETTING_NAMES.get(setting, "") for setting in runs["setting"]]
    runs["arena"] = runs["task"] + suffixes
    runs["price"] = runs["error_ratio"].fillna(runs["label_loss"])
    return runs


def by_arena(runs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """The edit setting first, and within a setting by name."""
    ordered = runs.assign(is_coded=runs["setting"] != "edit").sort_values(["is_coded", "arena"])
    for arena, own in ordered.groupby("arena", sort=False):
        yield str(arena), own


def transport(runs: pd.DataFrame) -> pd.DataFrame:
    """The cells whose optimum is a transport cost."""
    return runs[(runs["origin"] != "real") & (runs["setting"] != "classify")]


def losses(runs: pd.DataFrame) -> pd.DataFrame:
    """The cells that trained against a loss."""
    return runs[~runs["method"].isin([NO_PENALTY, *PEERS])]


def holds(cells: pd.DataFrame) -> bool:
    """Whether one method's cells in one arena, on average, leave almost nothing at a price that is allowed."""
    return bool(cells["advantage"].mean() <= HOLDS_BELOW and cells["price"].mean() <= cells["allowance"].max())


def common_ground(runs: pd.DataFrame) -> pd.DataFrame:
    """The cells on which losses are ranked: the arenas and seeds that nearly all have, of those that have them all."""
    contenders = losses(transport(runs))
    entrants = contenders.groupby(["arena", "seed"])["label"].transform("nunique")
    shared = contenders[entrants >= _SHARED_BY * entrants.max()]
    cells = shared.groupby("label")["arena"].transform("size")
    return shared[cells == cells.max()]
