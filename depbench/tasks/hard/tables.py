"""The development families of the ``hard`` suite that are tables: made-up ones of mixed types, and real ones.

Each family is a table with its name in capitals, which maps each variant to a function that makes the task. A made-up
table is one fixed population, whose columns a few hidden traits tie together. A variant ``0`` has no dependence.
"""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import stats

from depbench.downstream.data.catalog import checksum
from depbench.downstream.data.frames import load_frame
from depbench.tasks.base import Task
from depbench.tasks.hard.base import POPULATION, HeavyTailed, categories, flags, ratings
from depbench.tasks.parts import side_by_side
from depbench.tasks.populations import Adjusted, Regression, effects, standard
from depbench.tasks.responses import Censored, Choice, Count, Normal, Rating, ZeroInflated

Scores = list[np.ndarray]

# Counts and zeros: an insurer's policies, and the number or the amount of their claims.


@cache
def _policies() -> pd.DataFrame:
    generator = np.random.default_rng(1)
    wealth, care = generator.normal(size=(2, POPULATION))
    columns = {
        "age": 18 + (62 * generator.beta(2, 2.5, POPULATION)).round(),
        "value": generator.lognormal(9 + 0.5 * wealth, 0.4).round(-1),
        "mileage": generator.gamma(3, 4000, POPULATION).round(),
        "earlier_claims": generator.poisson(np.exp(-0.3 - 0.7 * care)),
        "bonus": ratings(generator, 7, care),
        "is_urban": flags(generator, 0.5 * wealth),
        "region": categories(generator, 8, wealth),
    }
    return pd.DataFrame(columns)


def _claim_scores(rows: pd.DataFrame, level: float, strength: float) -> Scores:
    """The young and the old cost more, and other columns decide who claims at all."""
    age = standard(rows.age)
    size = standard(standard(np.log(rows.value)) + 0.6 * age**2 + 0.5 * effects(rows.is_urban))
    caution = standard(standard(rows.bonus) - standard(rows.earlier_claims) - standard(rows.mileage))
    return [level + strength * size, 2 * caution - 0.5]


def _claim_counts() -> Task:
    return Regression(_policies(), partial(_claim_scores, level=1.3, strength=0.9), ZeroInflated(Count(shape=6)))


def _claim_amounts() -> Task:
    return Regression(_policies(), partial(_claim_scores, level=9, strength=1.5), ZeroInflated(Normal(log_scale=0.7)))


CLAIMS = {"count": _claim_counts, "amount": _claim_amounts}


# Censoring: a drug's concentration, a third of which lies below the limit of detection.


@cache
def _specimens() -> pd.DataFrame:
    generator = np.random.default_rng(2)
    columns = {
        "dose": generator.choice([5, 10, 20, 40], POPULATION),
        "hours": generator.uniform(0.5, 12, POPULATION).round(2),
        "weight": generator.lognormal(4.3, 0.2, POPULATION).round(1),
        "smokes": flags(generator, -1.2),
        "batch": categories(generator, 6),
    }
    return pd.DataFrame(columns)


def _concentration(rows: pd.DataFrame, strength: float) -> Scores:
    """It rises with absorption and then decays, faster in smokers."""
    decay = np.where(rows.smokes == 1, 0.35, 0.2)
    curve = np.log(-np.expm1(-rows.hours)) - decay * rows.hours
    return [strength * standard(np.log(rows.dose / rows.weight) + curve + 0.2 * effects(rows.batch))]


def _assay(strength: float) -> Task:
    return Regression(_specimens(), partial(_concentration, strength=strength), Censored(low=-0.9, high=3.5))


ASSAY = {"0": partial(_assay, 0.0), "tobit": partial(_assay, 2.2)}


# Rating scales: a final grade from earlier ones, study and absence.


@cache
def _pupils() -> pd.DataFrame:
    generator = np.random.default_rng(3)
    ability, diligence = generator.normal(size=(2, POPULATION))
    columns = {
        **{f"grade_{term}": ratings(generator, 6, ability) for term in range(4)},
        "study": ratings(generator, 4, diligence),
        "absences": generator.poisson(np.exp(1.5 - 0.5 * diligence)) * (generator.random(POPULATION) < 0.6),
        "parents_education": ratings(generator, 5, 0.4 * ability),
        "school": categories(generator, 4),
    }
    return pd.DataFrame(columns)


def _attainment(rows: pd.DataFrame) -> Scores:
    """The latest grade counts most, and study helps the weak more than the strong."""
    record = standard(rows.grade_1 + rows.grade_2 + 2 * rows.grade_3)
    study = standard(rows.study) * (0.5 - 0.2 * record)
    return [3 * standard(record + study - 0.4 * standard(np.log1p(rows.absences)))]


def _grades() -> Task:
    return Regression(_pupils(), _attainment, Rating(cuts=(-4.5, -2.0, 0.0, 2.0, 4.5)))


GRADES = {"6": _grades}


# Rare labels: a disease in one patient of sixteen, from skewed laboratory values.


@cache
def _screenings() -> pd.DataFrame:
    generator = np.random.default_rng(4)
    logs = generator.normal(size=(POPULATION, 3)) @ generator.normal(scale=0.3, size=(3, 8))
    laboratory = pd.DataFrame(generator.lognormal(logs, 0.4).round(3)).add_prefix("marker_")
    return laboratory.assign(
        age=generator.integers(30, 85, POPULATION),
        family_history=flags(generator, -2.0),
        symptoms=generator.poisson(0.8, POPULATION),
    )


def _disease_risk(rows: pd.DataFrame) -> Scores:
    """A ratio of two markers, a third that is bad at both ends, age, and family history."""
    ratio = standard(np.log(rows.marker_0 / rows.marker_1))
    imbalance = np.abs(standard(np.log(rows.marker_2)))
    return [4 * standard(ratio + imbalance + 0.6 * standard(rows.age) + (rows.family_history == 1))]


def _diagnosis() -> Task:
    return Regression(_screenings(), _disease_risk, Rating(cuts=(6.7,)))


DIAGNOSIS = {"rare": _diagnosis}


# Many levels: the sales of 60 stores, and which of 30 stores a household goes to.


@cache
def _store_days() -> pd.DataFrame:
    generator = np.random.default_rng(5)
    columns = {
        "store": categories(generator, 60, skew=0.8),
        "weekday": categories(generator, 7, skew=0),
        "discount": generator.choice([0, 0, 0, 5, 10, 20, 30], POPULATION),
        "temperature": generator.normal(15, 8, POPULATION).round(1),
    }
    return pd.DataFrame(columns)


def _turnover(rows: pd.DataFrame) -> Scores:
    """Stores differ in their size, in what a discount brings, and in how much their sales vary."""
    discount = standard(rows.discount) * (0.4 + 0.2 * effects(rows.store, seed=1))
    size = standard(effects(rows.store) + 0.4 * effects(rows.weekday) + discount)
    return [10 + 1.7 * size, 0.2 * effects(rows.store, seed=2)]


def _sales() -> Task:
    return Regression(_store_days(), _turnover, Normal(log_scale=0.4))


@cache
def _households() -> pd.DataFrame:
    generator = np.random.default_rng(6)
    east, north, wealth = generator.normal(size=(3, POPULATION))
    columns = {
        "east": east.round(3),
        "north": (north + 0.5 * np.sin(2 * east)).round(3),
        "income": generator.lognormal(10 + 0.5 * wealth, 0.3).round(-2),
        "members": 1 + generator.poisson(1.3, POPULATION),
        "has_car": flags(generator, 0.7 + wealth),
    }
    return pd.DataFrame(columns)


def _home(rows: pd.DataFrame) -> Scores:
    """Those with a car drive some way towards the centre."""
    reach = np.where(rows.has_car == 1, 1.4, 2.0)
    return [reach * standard(rows.east), reach * standard(rows.north)]


def _store_choice() -> Task:
    return Regression(_households(), _home, Choice(levels=30, spread=2.0))


STORES = {"sales": _sales, "choice": _store_choice}


# A mixed z: doctors set the dose by the patient, whose blood pressure depends on the same things.


@cache
def _inpatients() -> pd.DataFrame:
    generator = np.random.default_rng(7)
    frailty = generator.normal(size=POPULATION)
    columns = {
        "age": generator.normal(60 + 8 * frailty, 10).clip(18, 95).round(),
        "weight": generator.lognormal(4.3, 0.2, POPULATION).round(1),
        "severity": ratings(generator, 5, frailty),
        "is_female": flags(generator, 0.0),
        "clinic": categories(generator, 6, frailty),
    }
    return pd.DataFrame(columns)


def _dose_scores(rows: pd.DataFrame, effect: float) -> Scores:
    age, weight, severity = (standard(rows[name]) for name in ("age", "weight", "severity"))
    dose = standard(weight + severity - np.maximum(age, 0) + 0.5 * effects(rows.clinic))
    pressure = standard(severity * (1 + 0.3 * age) + 0.7 * weight + 0.4 * effects(rows.is_female))
    return [1.2 * dose, 1.5 * pressure, np.full(len(rows), effect)]


def _dosage(effect: float) -> Task:
    return Adjusted(_inpatients(), partial(_dose_scores, effect=effect), Normal(), Normal())


DOSAGE = {"0": partial(_dosage, 0.0), "effect": partial(_dosage, -0.8)}


# A heavy-tailed x: returns, seen through normal noise. A variant is named for the columns of x.

_RETURNS = HeavyTailed(stats.t(3, scale=1.0), Normal())
PRICES = {"2": partial(side_by_side, _RETURNS, HeavyTailed(stats.laplace(scale=0.8), Normal()))}


# Real tables as x


def _trait_scores(rows: pd.DataFrame) -> Scores:
    """Two traits act together, and the spread grows with a third."""
    risk = standard(rows.sensation_seeking) * (1 + 0.4 * standard(rows.neuroticism))
    mean = standard(risk - 0.7 * standard(rows.conscientiousness) - 0.6 * standard(rows.age))
    return [1.6 * mean, 0.25 * standard(rows.openness)]


def _drug_x() -> Task:
    return Regression(load_frame("drug"), _trait_scores, Normal(), checksum("drug"))


def _late_payments(rows: pd.DataFrame) -> Scores:
    """Attributes 1, 2, 5 and 13 are the account's state, the loan's months and amount, and the applicant's age."""
    burden = standard(np.log(rows.attribute_5)) + standard(rows.attribute_2)
    return [1.2 + standard(0.7 * burden + effects(rows.attribute_1) - 0.5 * standard(np.log(rows.attribute_13)))]


def _german_x() -> Task:
    return Regression(load_frame("german"), _late_payments, Count(shape=8), checksum("german"))


DRUG_X = {"normal": _drug_x}
GERMAN_X = {"count": _german_x}


# A real table as z: the light tunnel's settings and sensors, which are nearly collinear.


def _tunnel_scores(rows: pd.DataFrame, effect: float) -> Scores:
    brightness = standard(np.log(rows.ir_1))
    crossing = standard(np.cos(np.radians(4 * (rows.pol_1 - rows.pol_2))))
    setting = standard(brightness + 0.7 * crossing)
    reading = standard(standard(rows.vis_3) + 0.5 * crossing + 0.4 * standard(rows.red) * standard(rows.blue))
    return [2 * setting, 1.5 * reading, np.full(len(rows), effect)]


def _chamber_z(effect: float) -> Task:
    table = load_frame("chamber")[["red", "green", "blue", "current", "pol_1", "pol_2", "ir_1", "vis_2", "vis_3"]]
    scorer = partial(_tunnel_scores, effect=effect)
    return Adjusted(table, scorer, Rating(cuts=(-2.4, -0.8, 0.8, 2.4)), Normal(), checksum("chamber"))


CHAMBER_Z = {"0": partial(_chamber_z, 0.0), "effect": partial(_chamber_z, 0.9)}
