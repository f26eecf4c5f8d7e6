"""The held-out families of the ``hard`` suite. Develop no estimator on them: run them to publish.

Each family is a table with its name in capitals, which maps each variant to a function that makes the task. A made-up
table is one fixed population, whose columns a few hidden traits tie together. A variant ``0`` has no dependence.
"""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import stats

from depbench.downstream.data.catalog import checksum
from depbench.downstream.data.frames import load_frame
from depbench.tasks.base import Task
from depbench.tasks.hard.base import POPULATION, HeavyTailed, categories, flags, ratings
from depbench.tasks.hard.images import collection, mnist
from depbench.tasks.kernels import midpoints
from depbench.tasks.populations import Adjusted, Regression, effects, standard
from depbench.tasks.responses import Cells, Choice, Count, Normal, Rating, Response, ZeroInflated

Scores = list[np.ndarray]

# Counts and zeros: visits to a doctor, whom some people never see.


@cache
def _residents() -> pd.DataFrame:
    generator = np.random.default_rng(11)
    illness, wealth = generator.normal(size=(2, POPULATION))
    columns = {
        "age": generator.normal(48 + 9 * illness, 14).clip(18, 92).round(),
        "conditions": generator.poisson(np.exp(0.1 + 0.6 * illness)),
        "health": ratings(generator, 5, -illness),
        "income": generator.lognormal(10.3 + 0.5 * wealth, 0.4).round(-2),
        "distance": generator.exponential(6, POPULATION).round(1),
        "cover": categories(generator, 3, wealth),
    }
    return pd.DataFrame(columns)


def _visit_scores(rows: pd.DataFrame) -> Scores:
    """Need sets the count. Distance and cover decide who never goes, unless they are ill."""
    need = standard(np.sqrt(rows.conditions) - 0.6 * standard(rows.health) + 0.04 * np.maximum(rows.age - 55, 0))
    barriers = standard(standard(np.log1p(rows.distance)) + 0.7 * effects(rows.cover) - 0.5 * need)
    return [1.4 + need, 1.6 * barriers - 1.3]


def _visits() -> Task:
    return Regression(_residents(), _visit_scores, ZeroInflated(Count(shape=5)))


VISITS = {"count": _visits}


# Censoring: the time to a relapse, or to the end of the study.


@dataclass(frozen=True)
class Lifetime(Response):
    """Two columns: a time, and whether an event ended it.

    The event comes at a Weibull time, whose cumulative hazard is exp(score) t². Observation ends at a time that is
    uniform up to ``study``, as when patients enter one by one.
    """

    study: float

    def draw(self, scores: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        event = np.sqrt(generator.exponential(np.exp(-scores[:, 0])))
        end = generator.uniform(0, self.study, len(scores))
        return np.column_stack([np.minimum(event, end), event < end])

    def cells(self, scores: np.ndarray) -> Cells:
        """A censored time is listed as its negative."""
        times = midpoints(0, self.study, 2000)
        survival = np.exp(-np.exp(scores) * times**2)
        events = 2 * np.exp(scores) * times * survival * (1 - times / self.study)
        densities = np.hstack([events, survival / self.study])
        return np.append(times, -times), densities / densities.sum(1, keepdims=True)


@cache
def _tumours() -> pd.DataFrame:
    generator = np.random.default_rng(12)
    advance = generator.normal(size=POPULATION)
    columns = {
        "size": generator.lognormal(3 + 0.35 * advance, 0.35).round(),
        "nodes": generator.negative_binomial(1, 1 / (1 + np.exp(0.7 + 0.8 * advance))),
        "grade": ratings(generator, 3, advance),
        "receptors": (generator.lognormal(4, 1.2, POPULATION) * (generator.random(POPULATION) < 0.75)).round(),
        "age": generator.normal(55, 10, POPULATION).round(),
        "has_therapy": flags(generator, -0.4),
    }
    return pd.DataFrame(columns)


def _relapse_hazard(rows: pd.DataFrame) -> Scores:
    """The therapy works only on tumours that have receptors."""
    spread = standard(np.log1p(rows.nodes)) + 0.6 * standard(np.log(rows["size"])) + 0.4 * standard(rows.grade)
    is_helped = (rows.has_therapy == 1) & (rows.receptors > 10)
    return [2.4 * standard(spread - 0.5 * standard(np.log1p(rows.receptors)) - 1.2 * is_helped)]


def _survival() -> Task:
    return Regression(_tumours(), _relapse_hazard, Lifetime(study=4.0))


SURVIVAL = {"weibull": _survival}


# Rating scales: how likely a customer is to recommend a hotel, from 0 to 10, given eight items from 1 to 5.


@cache
def _questionnaires() -> pd.DataFrame:
    generator = np.random.default_rng(13)
    mood, room, staff = generator.normal(size=(3, POPULATION))
    columns = {
        **{f"room_{item}": ratings(generator, 5, 0.5 + 0.6 * mood + 0.8 * room) for item in range(4)},
        **{f"staff_{item}": ratings(generator, 5, 0.8 + 0.6 * mood + 0.8 * staff) for item in range(4)},
        "purpose": categories(generator, 3),
    }
    return pd.DataFrame(columns)


def _satisfaction(rows: pd.DataFrame) -> Scores:
    """The worse of the two aspects counts more than the better."""
    room = standard(rows.filter(like="room").sum(axis=1))
    staff = standard(rows.filter(like="staff").sum(axis=1))
    return [2.8 * standard(np.minimum(room, staff) + 0.3 * (room + staff) + 0.2 * effects(rows.purpose))]


def _survey() -> Task:
    cuts = (-6.0, -5.3, -4.6, -3.8, -3.1, -1.9, -1.0, 0.3, 1.9, 3.2)
    return Regression(_questionnaires(), _satisfaction, Rating(cuts))


SURVEY = {"11": _survey}


# Rare labels: fraud in three payments of a hundred.


@cache
def _payments() -> pd.DataFrame:
    generator = np.random.default_rng(14)
    spending, remoteness = generator.normal(size=(2, POPULATION))
    columns = {
        "amount": generator.lognormal(3.5 + 0.7 * spending, 0.9).round(2),
        "usual_amount": generator.lognormal(3.5 + 0.7 * spending, 0.2).round(2),
        "hour": ((generator.vonmises(0, 1, POPULATION) * 12 / np.pi + 15) % 24).round(1),
        "distance": generator.lognormal(2 + remoteness, 0.8).round(1),
        "recent_payments": generator.negative_binomial(2, 0.5, POPULATION),
        "account_days": generator.integers(1, 3000, POPULATION),
        "is_online": flags(generator, remoteness - 0.7),
        "merchant": categories(generator, 8, spending),
    }
    return pd.DataFrame(columns)


def _suspicion(rows: pd.DataFrame) -> Scores:
    """A large amount for that card, far from home, and above all online at night."""
    excess = standard(np.log(rows.amount / rows.usual_amount))
    night = np.cos(np.pi * (rows.hour - 3) / 12)
    online = (rows.is_online == 1) * (1 + 0.6 * night)
    return [
        5 * standard(excess + 0.7 * standard(np.log1p(rows.distance)) + online + 0.4 * standard(rows.recent_payments))
    ]


def _fraud() -> Task:
    return Regression(_payments(), _suspicion, Rating(cuts=(9.0,)))


FRAUD = {"rare": _fraud}


# Many levels: which of 40 products a customer buys, given one of 25 occupations and other columns.


@cache
def _customers() -> pd.DataFrame:
    generator = np.random.default_rng(15)
    wealth = generator.normal(size=POPULATION)
    columns = {
        "occupation": categories(generator, 25, wealth, skew=0.9),
        "age": 16 + generator.gamma(4, 6.5, POPULATION).round(),
        "spent": generator.lognormal(5 + 0.8 * wealth, 0.5).round(2),
        "orders": generator.poisson(np.exp(1 + 0.3 * wealth)),
        "channel": categories(generator, 3),
    }
    return pd.DataFrame(columns)


def _taste(rows: pd.DataFrame) -> Scores:
    price = standard(standard(np.log(rows.spent / (1 + rows.orders))) + 0.5 * effects(rows.occupation))
    style = standard(standard(np.log(rows.age)) + 0.7 * effects(rows.occupation, seed=1) + 0.3 * effects(rows.channel))
    return [2 * price, 1.6 * style]


def _products() -> Task:
    return Regression(_customers(), _taste, Choice(levels=40, spread=2.2))


PRODUCTS = {"40": _products}


# A mixed z: whether someone joins a training programme, and what they earn afterwards.


@cache
def _job_seekers() -> pd.DataFrame:
    generator = np.random.default_rng(16)
    prospects = generator.normal(size=POPULATION)
    has_worked = generator.logistic(0.8 + prospects) > 0
    columns = {
        "age": 17 + generator.gamma(2.5, 5, POPULATION).round(),
        "schooling": generator.normal(11 + 1.3 * prospects, 1.7).clip(3, 18).round(),
        "earlier_earnings": (has_worked * generator.lognormal(9 + 0.4 * prospects, 0.7)).round(),
        "children": generator.poisson(0.9, POPULATION),
        "is_married": flags(generator, 0.5 * prospects - 0.5),
        "district": categories(generator, 10, prospects),
    }
    return pd.DataFrame(columns)


def _programme_scores(rows: pd.DataFrame, effect: float) -> Scores:
    """Those who earned least are likeliest to join, and those with less schooling gain most."""
    history = standard(np.sqrt(rows.earlier_earnings))
    schooling = standard(rows.schooling)
    age = standard(rows.age)
    joining = standard(-history - 0.5 * schooling - 0.4 * age + 0.6 * effects(rows.district))
    earning = standard(history + 0.7 * schooling + 0.5 * age - 0.3 * age**2 - 0.3 * effects(rows.district))
    return [1.2 * joining, 15 + 1.3 * earning, effect * np.where(rows.schooling < 12, 1.0, 0.7)]


def _treatment(effect: float) -> Task:
    scorer = partial(_programme_scores, effect=effect)
    return Adjusted(_job_seekers(), scorer, Rating(cuts=(0.3,)), Normal(log_scale=0.6))


TREATMENT = {"0": partial(_treatment, 0.0), "effect": partial(_treatment, 2.0)}


# A heavy-tailed x: the accidents of a firm, in proportion to its size, which has a Pareto tail.

EXPOSURE = {"pareto": partial(HeavyTailed, stats.expon(loc=0.7, scale=0.5), Count(shape=50), np.exp)}


# Real tables as x


def _days_held(rows: pd.DataFrame) -> Scores:
    """Most are released at once. Prior offences count for more in the young."""
    priors = standard(np.log1p(rows.priors_count))
    youth = -standard(np.log(rows.age))
    record = standard(priors * (1 + 0.3 * youth) + 0.6 * youth + 0.6 * effects(rows.c_charge_degree))
    return [3 + 1.8 * record, -1.5 * record - 0.5]


def _compas_x() -> Task:
    table = load_frame("compas").drop(columns=["c_charge_desc", "two_year_recid"])
    return Regression(table, _days_held, ZeroInflated(Normal(log_scale=0.6)), checksum("compas"))


def _deprivation(rows: pd.DataFrame) -> Scores:
    """Columns 17, 22, 33, 35 and 37 are the median income, and the shares on aid, poor, unschooled and unemployed."""
    hardship = sum(standard(rows[f"column_{number}"]) for number in (22, 33, 35, 37)) - standard(rows.column_17)
    urban = standard(rows.column_16)
    return [1.8 * standard(standard(hardship) * (1 + 0.3 * urban) + 0.5 * urban)]


def _crime_x() -> Task:
    """The first forty of its census columns."""
    return Regression(load_frame("crime").iloc[:, :40], _deprivation, Normal(log_scale=0.5), checksum("crime"))


COMPAS_X = {"amount": _compas_x}
CRIME_X = {"40": _crime_x}


# A real table as z: hours of training, and the count of offers that follow, given a census record.


def _census_scores(rows: pd.DataFrame) -> Scores:
    schooling = standard(rows.education_years)
    age = standard(rows.age)
    hours = standard(rows.hours)
    training = standard(schooling - 0.6 * age + 0.7 * effects(rows.occupation) + 0.4 * hours)
    offers = standard(schooling - 0.5 * age**2 + 0.5 * effects(rows.marital_status) + 0.5 * hours)
    return [training, 1.5 * offers, np.full(len(rows), 1.7)]


def _adult_z() -> Task:
    columns = ["age", "education_years", "marital_status", "occupation", "capital_gain", "hours", "female"]
    offers = Rating(cuts=(-3.0, -1.0, 0.5, 2.0, 3.5, 5.0))
    return Adjusted(load_frame("adult")[columns], _census_scores, Normal(), offers, checksum("adult"))


ADULT_Z = {"effect": _adult_z}


# Same-class pairs of real images. A variant is named for its nats.

_DISTINCT_DIGITS = (0, 1, 6, 7)


def _mnist_components(count: int, flip: float, pairs: int) -> Task:
    return mnist(_DISTINCT_DIGITS).components(count).pairs(flip, pairs)


def _yale_people() -> Task:
    """The class is the person. Under a light far to the side or above, a face is too dark to tell."""
    faces = collection("yaleb")
    is_lit = (faces.labels.azimuth.abs() <= 50) & (faces.labels.elevation.abs() <= 45)
    return faces.where(is_lit).components(40).pairs()


def _yale_lights() -> Task:
    """The class is where the light stands: to the left, in front or to the right. Those in between are left out."""
    faces = collection("yaleb")
    azimuth = faces.labels.azimuth
    sides = replace(faces, labels=faces.labels.assign(y=np.sign(azimuth) * (azimuth.abs() > 10)))
    return sides.where((azimuth.abs() <= 10) | azimuth.abs().between(35, 95)).pairs()


MNIST_PCS = {"0.3": partial(_mnist_components, 20, 0.51, 1), "7": partial(_mnist_components, 16, 0.0, 5)}
YALE_PCS = {"3.6": _yale_people}
YALE_PIXELS = {"1.1": _yale_lights}
