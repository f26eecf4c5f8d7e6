"""The fairness data sets, parsed from their publishers' formats. See results/fairness/README.md."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd

from depbench.downstream.data.catalog import checksum, files_of, read_checked

_COMPAS_MAX_DAYS = 30  # ProPublica's filter: a screening further from the arrest may be for another offence.
_DRUG_WHITE = -0.31685  # How the file quantifies that ethnicity.
_DRUG_HEROIN_COLUMN = 23
_CRIME_NAME_COLUMNS = [0, 1, 2, 3, 4]
_CRIME_BLACK_SHARE_COLUMN = 7  # racepctblack
_CRIME_TARGET_COLUMN = 127  # ViolentCrimesPerPop


@dataclass(frozen=True)
class Dataset:
    """Raw ``features``, which hold neither the target nor the sensitive attribute.

    ``target`` and ``sensitive`` are labels from 0, or floats where they are continuous. ``official_test``
    marks the publisher's test rows, if there are any. ``notes`` say how a user's table was read.
    """

    features: pd.DataFrame
    target: np.ndarray
    sensitive: np.ndarray
    checksum: str
    official_test: np.ndarray | None = None
    notes: tuple[str, ...] = ()

    @property
    def is_regression(self) -> bool:
        return self.target.dtype.kind == "f"


def _read(name: str, index: int = 0, **options: Any) -> pd.DataFrame:
    return pd.read_csv(BytesIO(read_checked(files_of(name)[index])), keep_default_na=False, **options)


def _flags(condition: pd.Series) -> np.ndarray:
    return condition.to_numpy(dtype=np.int64)


def _adult() -> Dataset:
    names = ["age", "workclass", "fnlwgt", "education", "education_years", "marital_status", "occupation"]
    names += ["relationship", "race", "sex", "capital_gain", "capital_loss", "hours", "country", "income"]
    # The test file opens with one line of comment, and ends its labels with a full stop.
    train = _read("adult", 0, names=names, skipinitialspace=True, na_values="?")
    test = _read("adult", 1, names=names, skipinitialspace=True, na_values="?", skiprows=1)
    table = pd.concat([train, test], keys=[False, True]).dropna()
    return Dataset(
        table.drop(columns=["sex", "income"]).reset_index(drop=True),
        _flags(table["income"].str.startswith(">50K")),
        _flags(table["sex"] == "Female"),
        checksum("adult"),
        table.index.get_level_values(0).to_numpy(dtype=bool),
    )


def _compas() -> Dataset:
    table = _read("compas", na_values={"days_b_screening_arrest": [""]})
    table = table[
        (table["days_b_screening_arrest"].abs() <= _COMPAS_MAX_DAYS)
        & (table["is_recid"] != -1)
        & (table["c_charge_degree"] != "O")
        & (table["v_score_text"] != "N/A")
    ].reset_index(drop=True)
    # Only what was known at screening: most other columns, such as is_recid, restate the outcome.
    inputs = ["sex", "age", "age_cat", "juv_fel_count", "juv_misd_count", "juv_other_count", "priors_count"]
    inputs += ["c_charge_degree", "c_charge_desc"]
    sensitive = _flags(table["race"] == "African-American")
    return Dataset(table[inputs], _flags(table["two_year_recid"] == 1), sensitive, checksum("compas"))


def _german() -> Dataset:
    table = _read("german", sep=" ", names=[f"attribute_{number}" for number in range(1, 22)])
    bad_credit = _flags(table["attribute_21"] == 2)
    # UCI's code table calls these 37 people not foreign, but it swaps the two codes (Grömping 2019).
    foreign_worker = _flags(table["attribute_20"] == "A202")
    features = table.drop(columns=["attribute_20", "attribute_21"])
    return Dataset(features, bad_credit, foreign_worker, checksum("german"))


def _drug() -> Dataset:
    inputs = ["age", "gender", "education", "country", "ethnicity", "neuroticism", "extraversion", "openness"]
    inputs += ["agreeableness", "conscientiousness", "impulsiveness", "sensation_seeking"]
    table = _read("drug", header=None)
    features = table.iloc[:, 1:13].set_axis(inputs, axis=1)
    never_used_heroin = _flags(table[_DRUG_HEROIN_COLUMN] == "CL0")
    not_white = _flags(features["ethnicity"].round(5) != _DRUG_WHITE)
    return Dataset(features.drop(columns="ethnicity"), never_used_heroin, not_white, checksum("drug"))


def _crime() -> Dataset:
    table = _read("crime", header=None, na_values="?")
    violent_crime = table[_CRIME_TARGET_COLUMN].to_numpy(dtype=float)
    black_share = table[_CRIME_BLACK_SHARE_COLUMN].to_numpy(dtype=float)
    features = table.drop(columns=[*_CRIME_NAME_COLUMNS, _CRIME_BLACK_SHARE_COLUMN, _CRIME_TARGET_COLUMN])
    return Dataset(features.fillna(0.0).add_prefix("column_"), violent_crime, black_share, checksum("crime"))


def _generated() -> Dataset:
    """Made-up data for runs without downloads. A proxy of the group leaks into the best predictor."""
    rng = np.random.default_rng(0)
    rows = 8000
    group = (rng.random(rows) < 0.35).astype(np.int64)
    merit = rng.normal(size=(rows, 4))
    log_odds = merit @ [1.6, 1.0, -0.7, 0.0] - 1.6 * group + 0.3
    target = log_odds + rng.logistic(size=rows) > 0
    proxy = group + 0.4 * rng.normal(size=rows)
    features = pd.DataFrame(merit).add_prefix("merit_").assign(proxy=proxy)
    is_test = np.arange(rows) >= rows // 2
    return Dataset(features, target.astype(np.int64), group, "generated", is_test)


LOADERS: dict[str, Callable[[], Dataset]] = {
    "adult": _adult,
    "compas": _compas,
    "german": _german,
    "drug": _drug,
    "crime": _crime,
    "generated": _generated,
}


@cache
def load(name: str) -> Dataset:
    return LOADERS[name]()
