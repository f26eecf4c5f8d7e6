"""Records of tests as one row for each table that a test met, and the one rule for where a test holds its level.

Rejections of true nulls are *too many* if a test at 5% would make as many with a probability under 0.001. Over five
dozen scenarios, a valid test is then blamed in about one run of thirty. A test *breaks its level* in a scenario if its
rejections there are too many. If those in the rest of a family are too many together, it breaks it in all.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import binom

from depbench.harness.store import Record
from depbench.reports.blocks import percent
from depbench.reports.frames import Columns, cell_frame, known_first, matching, with_settings
from depbench.reports.leaderboard import Metric, as_rate, out_of

LEVEL = 0.05
_CHANCE_OF_BLAME = 0.001
FAMILIES = {
    "no-z": "No z",
    "oscillation": "Fine oscillation",
    "wide": "One signal in 200 columns",
    "discrete-z": "Discrete z",
    "continuous-z": "Continuous z",
    "real-z": "Real covariates",
    "mixed-types": "Mixed types",
    "few-rows": "150 rows",
    "wide-z": "20 to 40 columns of z",
    "beyond-mean": "Oscillation and spread, given z",
    "serial": "Serial rows",
    "subjects": "Repeated subjects",
}
_COLUMNS = Columns(
    params=("dependent", "told", "draws", "rows", "repeats", "size"),
    labels=("family", "description"),
    metrics=("rejected", "doubted", "seconds", "held_out", "independent"),
    defaults={"told": True, "held_out": 0, "family": "Named tasks", "description": ""},
)

POWER = Metric("rejects", "Power", "higher", show=percent, summary=as_rate, where={"dependent": True})
FALSE = Metric("rejects", "False rejections", show=percent, summary=as_rate, where={"dependent": False})


def rate_cells(records: Sequence[Record], kinds: Sequence[str]) -> pd.DataFrame:
    """One row a cell. Those of the ``tasks`` suite, which only count their rejections, get the same columns."""
    cells = cell_frame(records, kinds, _COLUMNS)
    is_counted = cells["kind"] == "rejections"
    order = known_first(cells["family"], FAMILIES)
    cells = cells.assign(
        rows=cells["rows"].mask(is_counted, cells["size"]).astype(int),
        draws=cells["draws"].mask(is_counted, cells["repeats"]),
        dependent=cells["dependent"].astype(bool).mask(is_counted, cells["independent"] == 0),
        scenario=[with_settings(cell.task, cell.params.get("parameters", {})) for cell in cells.itertuples()],
        label=[with_settings(cell.method, cell.options) for cell in cells.itertuples()],
        place=cells["family"].map(order.index),
        family=[FAMILIES.get(family, family) for family in cells["family"]],
    )
    return cells.sort_values(["place", "held_out", "scenario"])


def rejection_draws(records: Sequence[Record], kinds: Sequence[str] = ("test-rates", "rejections")) -> pd.DataFrame:
    """One row for each table that a test met: whether it ``rejects`` and ``warns``, and ``holds`` its level there.

    A cell without p-values does not say which tables it rejected, so all of them are one ``trial`` in a pairing.
    """
    cells = rate_cells(records, kinds)
    draws = cells.loc[cells.index.repeat(cells["draws"].astype(int))]
    count = draws.groupby(level=0).cumcount().to_numpy()
    stored = [arrays.get("pvalues") for arrays in draws["arrays"]]
    pvalues = np.array([each[place] if each else np.nan for each, place in zip(stored, count, strict=True)], float)
    is_paired = ~np.isnan(pvalues)
    draws = draws.assign(
        pvalue=pvalues,
        trial=np.where(is_paired, count, 0),
        rejects=np.where(is_paired, pvalues <= LEVEL, count < draws["rejected"]).astype(float),
        warns=np.where(draws["doubted"].isna(), np.nan, count < draws["doubted"]),
        holds=True,
    ).reset_index(drop=True)
    for _, family in draws.groupby(["label", "family", "held_out", "told"]):
        draws.loc[family.index, "holds"] = _holds(family)
    return draws


def is_too_many(rejects: pd.Series) -> bool:
    """Whether these tests of true nulls reject more often than a test at the level would by chance."""
    return bool(binom.sf(rejects.sum() - 1, len(rejects), LEVEL) < _CHANCE_OF_BLAME)


def starred(rejects: pd.Series, _: object) -> str:
    """``20 of 40 (50%)*``, with a star if they are too many."""
    return out_of(rejects) + "*" * is_too_many(rejects)


def keeps_level(draws: pd.DataFrame) -> bool:
    """Of one test: whether it met true nulls, and holds its level in each scenario and in all together."""
    rejects = FALSE.values(draws)
    return len(rejects) > 0 and bool(draws["holds"].all()) and not is_too_many(rejects)


def _holds(family: pd.DataFrame) -> pd.Series:
    """For each draw of one test in one family. A scenario without nulls of its own shares any break in the family."""
    nulls = matching(family, dependent=False)
    broken = [scenario for scenario, own in nulls.groupby("scenario") if is_too_many(own["rejects"])]
    others = nulls[~nulls["scenario"].isin(broken)]
    if is_too_many(others["rejects"]):
        return pd.Series(False, family.index)
    return family["scenario"].isin(others["scenario"]) | (not broken)
