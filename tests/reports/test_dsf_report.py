"""The choice of settings and the verdicts, on made-up records whose answers are known."""

import numpy as np
import pytest

from depbench.harness.store import Run
from depbench.reports.dsf import claims, equal_leakage
from depbench.reports.dsf.chapter import dsf_chapter
from depbench.reports.dsf.findings import findings
from depbench.reports.dsf.paper import FIGURES
from depbench.reports.dsf.settings import dsf_runs
from depbench.suites.registry import plan
from depbench.suites.selection import Request

SHARED = {"s_majority": 0.2, "test_rows": 10_000, "validation_margin": 0.5}


def record(method, seed, metrics, params=None):
    identity = {"kind": "dsf", "task": "mnist-rot", "method": method, "seed": seed, "params": params or {}}
    return identity | {"status": "ok", "labels": {}, "metrics": SHARED | metrics}


def verdicts(noise, change=lambda method, metrics: metrics, methods=tuple(FIGURES["mnist-rot"]["y_accuracy"])):
    """Runs that scatter about the paper's own figures."""
    rng, records = np.random.default_rng(0), []
    for method in methods:
        figures = {name: row[method] for name, row in FIGURES["mnist-rot"].items()}
        figures |= {"s_accuracy_mean_code": figures["s_accuracy"], "s_accuracy_nuisance_code": 0.9}
        for seed in range(3):
            metrics = {name: value + noise * rng.normal() for name, value in change(method, figures).items()}
            records.append(record(method, seed, metrics))
    return {claim: verdict for claim, verdict, _ in claims.claims(dsf_runs(records))}


def test_the_papers_own_figures_bear_out_its_claims():
    found = verdicts(1e-5)
    assert found.pop("DSF-H predicts y best of all") == "not shown"  # It ties with DSF-C there.
    assert set(found.values()) == {"holds"} and len(found) == 9


@pytest.mark.parametrize(
    ("method", "change", "failing"),
    [
        ("dsf-c", {"s_accuracy_mean_code": 0.4}, ["mean code"]),
        ("cai", {"y_accuracy_angle_65": 0.72, "s_accuracy": 0.24}, ["unseen angles"]),
        ("cai", {"y_accuracy_angle_65": 0.72}, []),  # It leaks far more, so its lead refutes nothing.
        ("dsf-c", {"s_accuracy": 0.24}, []),  # Validation is content with that.
        ("cvib", {"s_accuracy": 0.19}, ["hides s"]),
        ("vfae", {"y_accuracy": 0.97, "s_accuracy": 0.24}, ["rank on y"]),
        ("dsf-h", {"s_accuracy_nuisance_code": 0.205}, ["moves to z_n"]),
        ("dsf-e", {"y_accuracy": 0.99}, ["second code", "best of all", "rank on y"]),
    ],
)
def test_a_planted_contradiction_fails_only_its_claims(method, change, failing):
    found = verdicts(1e-5, lambda name, metrics: metrics | change if name == method else metrics)
    failed = [claim for claim, verdict in found.items() if verdict == "fails"]
    assert len(failed) == len(failing) and all(part in claim for part, claim in zip(failing, failed, strict=True))


def test_no_claim_holds_outright_on_methods_that_did_not_run():
    found = verdicts(1e-5, methods=("dsf-h", "cai"))
    assert found.pop("A second code helps: DSF-C and DSF-H beat DSF-E on y") == "not shown"
    assert set(found.values()) == {"holds for those run"} and not verdicts(1e-5, methods=("dsf-h",))


def test_noise_shows_no_winner():
    assert verdicts(0.05)["Every DSF model predicts y better than every baseline"] == "not shown"


def test_the_report_marks_the_setting_that_the_run_repeated(r):
    work = plan(Request("dsf", tasks=("mnist-rot",)))

    def finished(cell, margin):
        metrics = {"validation_merit": margin, "y_accuracy": r.random()}
        return record(cell.method, cell.seed, metrics, cell.params) | {"key": cell.key}

    first = [finished(cell, r.integers(3)) for cell in work.cells]  # With ties.
    repeats = work.sequel.choose(first)
    runs = dsf_runs(first + [finished(cell, -9) for cell in repeats])
    assert len(repeats) == work.sequel.count == 44
    assert runs[runs["chosen"]].groupby("method")["seed"].apply(list).tolist() == [[0, 1, 2, 3, 4]] * 11
    best = runs[runs["seed"] == 0].groupby("method")["validation_merit"].max()
    assert runs[runs["chosen"] & (runs["seed"] == 0)].set_index("method")["validation_merit"].sort_index().equals(best)


def test_methods_meet_at_the_leakage_of_the_strongest_probe():
    """cai is the most accurate, and only the audit sees its leak. dsf-e hides s with noise alone."""
    names = ("y_accuracy", "y_accuracy_mean_code", "s_accuracy", "leak_accuracy", "s_accuracy_mean_code")
    figures = {
        "label": (0.99, 0.99, 0.2, 0.2, 0.2),
        "cai": (0.985, 0.985, 0.22, 0.3, 0.22),
        "dsf-e": (0.98, 0.99, 0.19, 0.2, 0.45),
        "auto": (0.97, 0.97, 0.24, 0.23, 0.24),
    }
    records = []
    for method, values in figures.items():
        metrics = dict(zip(names, values, strict=True))
        metrics["leak_accuracy_mean_code"] = metrics["leak_accuracy"]
        records += [record(method, seed, metrics) for seed in range(2)]
    runs = dsf_runs(records)
    sampled, mean = equal_leakage.tables(runs)
    assert {row[0] for row in sampled.rows if row[1] == "yes"} == {"label", "dsf-e", "auto"}
    assert {row[0] for row in mean.rows if row[1] == "yes"} == {"label", "auto"}
    assert (sampled.columns[-1], mean.columns[-1]) == ("y, less dsf-e's", "y, less auto's")
    (pick,) = equal_leakage.picks(runs, "mnist-rot")
    assert list(pick.scores) == ["auto", "cai", "dsf-e"] and pick.scores["cai"].value == pytest.approx(0.935)
    assert "beats 2 of 3 methods" in list(findings(runs, "mnist-rot"))[1][0]


def test_a_task_that_the_report_does_not_know_is_shown_with_its_leak():
    budget = {"budget": {"style": "paper-chairs", "steps": 10, "batch": 8}}
    metrics = {"y_accuracy": 0.9, "s_accuracy": 0.3, "s_accuracy_mean_code": 0.4, "rate_p": 2, "leak": 0.125}
    records = [record("dsf-e", 0, metrics, budget | {"lambda": 0.1}) | {"task": "../Birds"}]
    chapter = dsf_chapter(Run("dsf", "paper", records))
    section = chapter.sections[0]
    assert section.title == "DSF on ../Birds" and "on the published networks" in section.text
    assert chapter.findings[0][0].startswith(
        "On ../Birds, over 1 seed, the DSF model that validates best is dsf-e (λ=0.1)"
    )
    _, _, leaks, frontier, _ = section.blocks
    assert leaks.rows[0][:2] == ["dsf-e", "0.125"] and "/" not in frontier.name
