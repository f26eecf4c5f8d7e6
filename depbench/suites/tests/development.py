"""Every scenario that a test may be developed on: those of ``depbench.tasks.scenarios``, and the ones below.

These have real, mixed or wide covariates, or few rows. Outside the family ``beyond-mean`` the effect is simple: a shift
of the mean or of the odds. It is sized so that an oracle, which correlates the true residuals, finds it in about 85% of
tables.

Example:
    >>> table = DEVELOPMENT["small-trial"].sample(seed=0, dependent=False)
    >>> table.x.dtype, list(table.z)
    (dtype('bool'), ['age', 'sex', 'site'])
"""

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import ndtr
from scipy.stats import poisson

from depbench.suites.tests.covariates import LINES, additive, confounded, crime_columns, real_rows, standardised
from depbench.tasks.scenarios import SCENARIOS, Draw, Scenario, as_text, correlated, widening


def adult_wages(random: Generator, rows: int, effect: float) -> Draw:
    """Adult's age, education, hours, capital gain and marital status set both means."""
    z = real_rows(random, "adult", rows)[["age", "education_years", "hours", "capital_gain", "marital_status"]]
    x_mean, y_mean = confounded(random, z)
    first, second = correlated(random, rows, effect)
    return Draw(x_mean + 0.7 * first, y_mean + 0.7 * second, z)


def adult_hours(random: Generator, rows: int, effect: float) -> Draw:
    """x is Adult's real hours of work, given age, education, occupation and relationship."""
    table = real_rows(random, "adult", rows)
    z = table[["age", "education_years", "occupation", "relationship"]]
    x = table["hours"].to_numpy()
    return Draw(x, additive(random, z) + effect * standardised(x) + random.normal(size=rows), z)


def drug_rating(random: Generator, rows: int, effect: float) -> Draw:
    """Four personality scores and the age band of the drug survey set a rating and a score."""
    z = real_rows(random, "drug", rows)[["neuroticism", "extraversion", "openness", "impulsiveness", "age"]]
    x_mean, y_mean = confounded(random, z)
    first, second = correlated(random, rows, effect)
    return Draw(np.digitize(x_mean + first, [-1.5, -0.5, 0.5, 1.5]), y_mean + second, z)


def flag_count(random: Generator, rows: int, effect: float) -> Draw:
    """A number, a flag and a category set the odds of a flag and the rate of a count."""
    z = pd.DataFrame(
        {
            "number": random.gamma(3, size=rows),
            "flag": random.uniform(size=rows) < 0.3,
            "category": as_text(random.integers(4, size=rows)),
        }
    )
    x_mean, y_mean = confounded(random, z)
    first, second = correlated(random, rows, effect)
    return Draw(0.7 * x_mean + first > 0.3, poisson.ppf(ndtr(second), np.exp(1 + 0.5 * y_mean)), z)


def rating_label(random: Generator, rows: int, effect: float) -> Draw:
    """Two numbers and a category set a rating from 1 to 5, and one of three unordered classes."""
    z = pd.DataFrame(random.normal(size=(rows, 2)), columns=["first", "second"])
    z["category"] = as_text(random.integers(3, size=rows))
    x_mean, y_mean = confounded(random, z)
    first, second = correlated(random, rows, effect)
    classes = np.where(0.7 * y_mean + second > 0.3, 0, 1 + (additive(random, z) + random.logistic(size=rows) > 0))
    return Draw(1 + np.digitize(x_mean + first, [-1.5, -0.5, 0.5, 1.5]), as_text(classes), z)


def small_curves(random: Generator, rows: int, effect: float) -> Draw:
    """Curves of two columns set both means, under heavy-tailed noise."""
    z = pd.DataFrame(random.normal(size=(rows, 2)))
    x_mean, y_mean = confounded(random, z)
    first, second = np.sinh(0.7 * np.array(correlated(random, rows, effect)))
    return Draw(x_mean + 0.7 * first, y_mean + 0.7 * second, z)


def small_trial(random: Generator, rows: int, effect: float) -> Draw:
    """Age, sex and site set who is treated, and the outcome."""
    z = pd.DataFrame(
        {
            "age": random.normal(55, 12, rows).round(),
            "sex": random.choice(["female", "male"], rows),
            "site": as_text(random.integers(3, size=rows)),
        }
    )
    x_mean, y_mean = confounded(random, z)
    first, second = correlated(random, rows, effect)
    return Draw(0.6 * x_mean + first > 0, y_mean + second, z)


def crime_40_sparse(random: Generator, rows: int, effect: float) -> Draw:
    """Of 40 real census columns, curves of four set both means."""
    z = crime_columns(random, rows, 40)
    x_mean, y_mean = confounded(random, z.iloc[:, random.choice(40, 4, replace=False)])
    first, second = correlated(random, rows, effect)
    return Draw(x_mean + first, y_mean + second, z)


def flags_30(random: Generator, rows: int, effect: float) -> Draw:
    """Twenty flags and ten numbers, all correlated, act linearly."""
    latent = random.normal(size=(rows, 30)) + 0.6 * random.normal(size=(rows, 1))
    z = pd.DataFrame(np.column_stack([latent[:, :20] > 0.5, latent[:, 20:]]))
    x_mean, y_mean = confounded(random, z, LINES)
    first, second = correlated(random, rows, effect)
    return Draw(x_mean + first, y_mean + second, z)


def wave_2(random: Generator, rows: int, effect: float) -> Draw:
    """Two columns set both means, and y also follows four periods of a sine of x."""
    z = pd.DataFrame(random.normal(size=(rows, 2)))
    x_mean, y_mean = confounded(random, z)
    x = 0.5 * x_mean + random.uniform(-np.pi, np.pi, rows)
    return Draw(x, y_mean + effect * np.sin(4 * x) + random.normal(size=rows), z)


def turning_1(random: Generator, rows: int, effect: float) -> Draw:
    """z nearly sets x, and y follows |x|: so the slope of y on what is left of x changes its sign along z."""
    z, first, second = random.normal(size=(3, rows))
    x = 2 * z + first
    return Draw(x, np.tanh(z) + effect * np.abs(x) + second, pd.DataFrame({"z": z}))


def spread_real(random: Generator, rows: int, effect: float) -> Draw:
    """Three real census columns set both means; what is left depends in its spread."""
    z = crime_columns(random, rows, 3)
    x_mean, y_mean = confounded(random, z)
    first, second = widening(random, rows, effect)
    return Draw(x_mean + 0.7 * first, y_mean + 0.7 * second, z)


DEVELOPMENT = SCENARIOS | {
    "adult-wages": Scenario("real-z", adult_wages, 0.15, rows=400, data_set="adult"),
    "adult-hours": Scenario("real-z", adult_hours, 0.19, rows=400, data_set="adult"),
    "drug-rating": Scenario("real-z", drug_rating, 0.17, rows=400, data_set="drug"),
    "flag-count": Scenario("mixed-types", flag_count, 0.21, rows=400),
    "rating-label": Scenario("mixed-types", rating_label, 0.23, rows=400),
    "small-curves": Scenario("few-rows", small_curves, 0.25, rows=150),
    "small-trial": Scenario("few-rows", small_trial, 0.32, rows=150),
    "crime-40-sparse": Scenario("wide-z", crime_40_sparse, 0.18, rows=300, data_set="crime"),
    "flags-30": Scenario("wide-z", flags_30, 0.16, rows=400),
    "wave-2": Scenario("beyond-mean", wave_2, 0.45, rows=400),
    "turning-1": Scenario("beyond-mean", turning_1, 0.3, rows=400),
    "spread-real": Scenario("beyond-mean", spread_real, 0.2, rows=400, data_set="crime"),
}
