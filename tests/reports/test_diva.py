"""The DIVA chapter's verdicts, on made-up records whose answers are known."""

import numpy as np
import pytest
from scipy import stats

LEVELS = np.array([0.6, 0.7, 0.8, 0.65, 0.75])
NOISE = np.array([1, -1, 2, -2, 0]) / 1000


@pytest.fixture
def configuration(record):
    def made(method, weight, accuracies, dcor=0.1, inert=False):
        params = {"lambda": weight, "budget": {"style": "light", "epochs": 3}}
        metrics = {"auc": 0.5, "domain_accuracy": 0.5, "domain_majority": 0.5, "dcor": dcor}
        metrics |= {"inert": inert, "gradient_ratio": 1e-9 if inert else 0.5} if weight else {}
        return [
            record("diva", "rotated-mnist", method, params, metrics | {"accuracy": value}, seed)
            for seed, value in enumerate(accuracies)
        ]

    return made


@pytest.fixture
def cells(configuration):
    return [
        *configuration("chi2-mc", 1e4, LEVELS + NOISE),
        *configuration("hsic", 1e8, LEVELS - 0.02 + NOISE, 0.02),
        *configuration("hsic", 1e7, LEVELS + 0.02 + NOISE, 0.04)[::-1],
        *configuration("echo", 10, [0.9]),
        *configuration("chi2-eq11", 1, LEVELS[:1], inert=True),
        *configuration("none", 0, LEVELS),
    ]


def test_verdicts_rest_on_differences_paired_by_seed(build, cells):
    """The gain of 0.02 is a quarter of the spread between seeds, so only pairing can show it."""
    report = build(cells, draw=True)
    rows = {name: rest for name, *rest in (row.values() for row in report.table("against-0"))}
    assert {name: rest[1:] for name, rest in rows.items()} == {
        "chi2-eq11 (λ=1)": ["inert", ""],
        "chi2-mc (λ=10000)": ["no significant difference", "ruled out"],
        "echo (λ=10)": ["too few runs", ""],
        "hsic (λ=10⁷)": ["better", "not ruled out"],
        "hsic (λ=10⁸)": ["worse", "ruled out"],
    }
    expected = stats.ttest_rel(LEVELS + 0.02 + NOISE, LEVELS).confidence_interval()
    assert rows["hsic (λ=10⁷)"][0] == f"+0.020 ({expected.low:+.3f} to {expected.high:+.3f})"
    assert report.column("on-the-unseen-domain", "Configuration", "The paper's")["none"] == "0.769 ± 0.012"


def test_the_findings_say_what_the_records_do(build, cells, configuration):
    report = build(cells + configuration("hsic", 1e9, [0.99]))  # That weight was only tried.
    effect, leakage, inert = report.findings
    assert "helps on the unseen domain: hsic (λ=10⁷)" in effect and f"0.700 ± {stats.sem(LEVELS):.3f}" in effect
    assert "1 of the 1 configurations" in inert and "to the last digit" in inert
    assert "hsic (λ=10⁸): 20%" in leakage and "10⁹" not in effect + leakage
    assert report.picks[0]["Method"] == "hsic (λ=10⁷)"  # echo's one seed shows nothing.
    assert build(each for each in cells if each["method"] != "hsic").picks[0]["Method"] == "no pick"


def test_a_task_that_the_report_does_not_know_is_shown_with_its_leak(build, cells):
    report = build(each | {"task": "../Birds", "metrics": each["metrics"] | {"leak": 0.25}} for each in cells)
    assert "DIVA on ../Birds" in report.text and "a penalty helps" in report.findings[0]
    assert report.table("keeps-of-the-domain")[0]["Leak, nats"] == "0.250 ± 0.000"
    assert len(list((report.folder / "figures").glob("diva-effects-birds-*.png"))) == 1
