"""Verdicts on made-up DIVA records whose answers are known."""

import numpy as np
import pytest
from scipy import stats

from depbench.harness.store import Run
from depbench.reports.diva import arm_tables
from depbench.reports.diva.arms import arms_by_task
from depbench.reports.diva.chapter import diva_chapter
from depbench.reports.diva.findings import picks

SHARED = dict.fromkeys(("auc", "accuracy_fresh", "unlabelled_accuracy", "domain_accuracy", "domain_majority"), 0.5)
LEVELS, NOISE = np.array([0.6, 0.7, 0.8, 0.65, 0.75]), np.array([1, -1, 2, -2, 0]) / 1000


def arm(method, weight, accuracies, dcor=0.1, inert=False):
    params = {"lambda": weight, "budget": {"style": "light", "epochs": 3}}
    metrics = SHARED | {"chosen_epoch": 3, "seconds_per_step": 0.01, "dcor": dcor, "dcor_mean_code": dcor}
    metrics |= {"inert": inert, "gradient_ratio": 1e-9 if inert else 0.5} if weight else {}
    identity = {
        "kind": "diva",
        "task": "rotated-mnist",
        "method": method,
        "params": params,
        "status": "ok",
        "labels": {},
    }
    return [
        identity | {"seed": seed, "metrics": metrics | {"accuracy": value}} for seed, value in enumerate(accuracies)
    ]


@pytest.fixture(scope="module")
def cells():
    records = arm("none", 0, LEVELS) + arm("chi2-eq11", 1, LEVELS[:1], inert=True) + arm("echo", 10, [0.9])
    records += arm("hsic", 1e7, LEVELS + 0.02 + NOISE, 0.04) + arm("hsic", 1e8, LEVELS - 0.02 + NOISE, 0.02)
    return (records + arm("chi2-mc", 1e4, LEVELS + NOISE))[::-1]


def test_verdicts_rest_on_differences_paired_by_seed(cells):
    """The gain of 0.02 is a quarter of the spread between seeds, so only pairing can show it."""
    arms = {arm.name: arm for arm in next(arms_by_task(cells))}
    rows = {name: (verdict, gain) for name, verdict, _, gain in arm_tables.changes(list(arms.values())).rows}
    assert rows == {
        "chi2-eq11, λ = 1": ("inert", ""),
        "chi2-mc, λ = 10000": ("no effect shown", "ruled out"),
        "echo, λ = 10": ("too few seeds", ""),
        "hsic, λ = 10⁷": ("helps", "not ruled out"),
        "hsic, λ = 10⁸": ("hurts", "ruled out"),
    }
    expected = stats.ttest_rel(LEVELS + 0.02 + NOISE, LEVELS).confidence_interval()
    assert arms["hsic, λ = 10⁷"].change("accuracy")[1:] == pytest.approx(tuple(expected))


def test_the_findings_say_what_the_records_do(cells):
    chapter = diva_chapter(Run("diva", "cpu", cells + arm("hsic", 1e9, [0.99])))  # That weight was only tried.
    verdict, leakage, inert = (" ".join(finding) for finding in chapter.findings)
    assert "helps on the unseen domain (hsic, λ = 10⁷)" in verdict and f"0.700 ± {stats.sem(LEVELS):.3f}" in verdict
    assert "1 of the 1 arms" in inert and "to the last digit" in inert
    assert "hsic, λ = 10⁸: 20%" in leakage and "10⁹" not in verdict + leakage
    assert chapter.picks[0].method == "" and next(iter(chapter.picks[0].scores)) == "echo"  # One seed shows nothing.
    without_echo = [each for each in cells if each["method"] != "echo"]
    assert picks(next(arms_by_task(without_echo)))[0].method == "hsic"


def test_a_task_that_the_report_does_not_know_is_shown_with_its_leak(cells):
    renamed = [each | {"task": "../Birds", "metrics": each["metrics"] | {"leak": 0.25}} for each in cells]
    chapter = diva_chapter(Run("diva", "cpu", renamed))
    (section,) = chapter.sections
    assert section.title == "DIVA on ../Birds" and "a penalty helps" in chapter.findings[0][0]
    assert section.blocks[2].rows[0][3] == "0.250 ± 0.000"
    assert all("/" not in picture.name for picture in section.blocks[4:])
