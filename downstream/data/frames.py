"""The real tables as typed data frames: numbers are numeric, and categories have the dtype ``category``.

=========== ====== ================================================================================================
Name          Rows What it is
=========== ====== ================================================================================================
``adult``   45,222 The complete rows of the 1994 US census extract
``compas``   4,020 Defendants at their screening, after ProPublica's filters
``german``   1,000 Credit applications
``drug``     1,885 A survey of personality and drug use
``crime``    1,994 US communities
``chamber`` 10,000 The light tunnel's usual 20 variables, in the reference experiment (Gamella et al. 2025)
``cebab``   15,090 Restaurant reviews, and people's edits of them (Abraham et al. 2022)
=========== ====== ================================================================================================

Only ``cebab`` has missing values. ``catalog.checksum`` takes the same names.
"""

import json
import zipfile
from collections.abc import Callable
from functools import cache, partial
from io import BytesIO

import pandas as pd

from depbench.core.errors import unknown_name
from depbench.downstream.data import tabular
from depbench.downstream.data.catalog import files_of, read_checked

CHAMBER_VARIABLES = (
    *("red", "green", "blue", "current"),
    *("pol_1", "pol_2", "angle_1", "angle_2"),
    *("ir_1", "vis_1", "ir_2", "vis_2", "ir_3", "vis_3"),
    *("l_11", "l_12", "l_21", "l_22", "l_31", "l_32"),
)
CEBAB_ASPECTS = ("food", "service", "ambiance", "noise")


def load_frame(name: str) -> pd.DataFrame:
    """A copy of the table, for the caller to change.

    Raises:
        MissingDataError: It has not been fetched.
    """
    if name not in _READERS:
        raise unknown_name("table", name, _READERS)
    return _remembered(name).copy()


@cache
def _remembered(name: str) -> pd.DataFrame:
    return _READERS[name]()


def _fairness_table(name: str, target: str, sensitive: str, coded: tuple[str, ...] = ()) -> pd.DataFrame:
    """The features, and then the two columns that the fairness pipeline keeps apart.

    Args:
        coded: The categories that the file spells as numbers.
    """
    data = tabular.load(name)
    frame = data.features.copy().assign(**{sensitive: data.sensitive, target: data.target})
    flags = () if data.is_regression else (sensitive, target)
    text = frame.select_dtypes(exclude="number").columns
    return frame.astype(dict.fromkeys([*text, *coded, *flags], "category"))


def _archive(name: str) -> zipfile.ZipFile:
    (file,) = files_of(name)
    return zipfile.ZipFile(BytesIO(read_checked(file)))


def _chamber() -> pd.DataFrame:
    content = _archive("chamber").read("lt_interventions_standard_v1/uniform_reference.csv")
    return pd.read_csv(BytesIO(content))[list(CHAMBER_VARIABLES)]


def _cebab() -> pd.DataFrame:
    """A row for each text.

    ``rating`` (1 to 5) and the aspects (``Negative``, ``Positive``, or ``unknown`` where the text does not say) are
    the crowd workers' majority. They are missing where there was none, or where nobody was asked. Edits of one review
    are near copies and share an ``original_id``, so split by that. ``split`` is the publisher's.
    """
    archive = _archive("cebab")
    files = {"train": "train_inclusive", "dev": "dev", "test": "test"}
    parts = [pd.DataFrame(json.loads(archive.read(f"CEBaB-v1.1/{file}.json"))) for file in files.values()]
    reviews = pd.concat(parts, keys=files, names=["split", "row"]).reset_index()
    frame = reviews[["id", "original_id", "is_original"]].assign(text=reviews["description"])
    frame["split"] = reviews["split"].astype("category")
    frame["rating"] = pd.to_numeric(reviews["review_majority"], errors="coerce")
    for aspect in CEBAB_ASPECTS:
        majority = reviews[f"{aspect}_aspect_majority"].astype("category")
        frame[aspect] = majority.cat.set_categories(["Negative", "Positive", "unknown"])
    return frame


_READERS: dict[str, Callable[[], pd.DataFrame]] = {
    "adult": partial(_fairness_table, "adult", "high_income", "female"),
    "compas": partial(_fairness_table, "compas", "two_year_recid", "african_american"),
    "german": partial(_fairness_table, "german", "bad_credit", "foreign_worker"),
    "drug": partial(_fairness_table, "drug", "never_used_heroin", "not_white", coded=("gender", "country")),
    "crime": partial(_fairness_table, "crime", "violent_crime", "black_share"),
    "chamber": _chamber,
    "cebab": _cebab,
}
