"""The DSF chapter's choice of settings and its verdicts, on made-up records whose answers are known."""

import pytest

from depbench.reports.chapters.dsf_paper import FIGURES
from depbench.suites.registry import plan
from depbench.suites.selection import Request

PAPER = FIGURES["mnist-rot"]


@pytest.fixture
def trained(record):
    def made(method, seed, metrics, params=None, task="mnist-rot"):
        params = {"budget": {"style": "paper", "steps": 10, "batch": 8}} | (params or {})
        shared = {"s_accuracy": 0.2, "s_majority": 0.2, "test_rows": 10_000, "validation_merit": 0.5}
        return record("dsf", task, method, params, shared | metrics, seed)

    return made


@pytest.fixture
def verdicts(build, trained, r):
    def judged(noise, changes=None, methods=tuple(PAPER["y_accuracy"])):
        """Of runs that scatter about the paper's own figures."""
        records = []
        for method in methods:
            figures = {name: row[method] for name, row in PAPER.items() if row[method] > 0}
            figures |= {"s_accuracy_mean_code": figures["s_accuracy"], "s_accuracy_nuisance_code": 0.9}
            figures |= (changes or {}).get(method, {})
            for seed in range(3):
                records.append(trained(method, seed, {name: r.normal(value, noise) for name, value in figures.items()}))
        report = build(records)
        return report.column("the-paper-s-claims", "Claim", "Verdict") if "paper's claims" in report.text else {}

    return judged


def test_the_papers_own_figures_bear_out_its_claims(verdicts):
    found = verdicts(1e-5)
    assert found.pop("DSF-H predicts y best of all") == "not shown"  # It ties with DSF-C there.
    assert set(found.values()) == {"holds"} and len(found) == 9


@pytest.mark.parametrize(
    ("method", "change", "failing"),
    [
        ("dsf-c", {"s_accuracy_mean_code": 0.4}, ["its mean"]),
        ("cai", {"y_accuracy_angle_65": 0.72, "s_accuracy": 0.24}, ["unseen angles"]),
        ("cai", {"y_accuracy_angle_65": 0.72}, []),  # It leaks far more, so its lead refutes nothing.
        ("dsf-c", {"s_accuracy": 0.24}, []),  # Validation is content with that.
        ("cvib", {"s_accuracy": 0.19}, ["hides s"]),
        ("vfae", {"y_accuracy": 0.97, "s_accuracy": 0.24}, ["rank on y"]),
        ("dsf-h", {"s_accuracy_nuisance_code": 0.205}, ["moves to z_n"]),
        ("dsf-e", {"y_accuracy": 0.99}, ["second code", "best of all", "rank on y"]),
    ],
)
def test_a_planted_contradiction_fails_only_its_claims(verdicts, method, change, failing):
    failed = [claim for claim, verdict in verdicts(1e-5, {method: change}).items() if verdict == "fails"]
    assert len(failed) == len(failing) and all(part in claim for part, claim in zip(failing, failed, strict=True))


def test_no_claim_holds_outright_on_methods_that_did_not_run(verdicts):
    found = verdicts(1e-5, methods=("dsf-h", "cai"))
    assert found.pop("A second code helps: DSF-C and DSF-H beat DSF-E on y") == "not shown"
    assert set(found.values()) == {"holds for those run"} and not verdicts(1e-5, methods=("dsf-h",))


def test_noise_shows_no_winner(verdicts):
    assert verdicts(0.05)["Every DSF model predicts y better than every baseline"] == "not shown"


def test_the_report_marks_the_setting_that_the_run_repeated(build, trained, r):
    work = plan(Request("dsf", tasks=("mnist-rot",)))

    def finished(cell, score):
        metrics = {"validation_merit": float(score), "y_accuracy": r.random()}
        return trained(cell.method, cell.seed, metrics, cell.params) | {"key": cell.key}

    first = [finished(cell, r.integers(3)) for cell in work.cells]  # With ties.
    repeats = work.sequel.choose(first)
    settings = build(first + [finished(cell, -9) for cell in repeats]).table("every-setting")
    assert len(repeats) == work.sequel.count == 44
    assert [row["Seeds"] for row in settings if row["Chosen"] == "yes"] == ["5"] * 11
    assert {row["Seeds"] for row in settings if row["Chosen"] != "yes"} == {"1"}


def test_methods_meet_at_the_leakage_of_the_strongest_probe(build, trained):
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
        records += [trained(method, seed, metrics) for seed in range(2)]
    report = build(records)
    for ending, leader, within in (("sampled-z-p", "dsf-e", {"dsf-e"}), ("mean-of-z-p", "auto", set())):
        rows = report.table(ending)
        assert {row["Method"] for row in rows if row["Within the limit"] == "yes"} == {"label", "auto"} | within
        assert [row["Method"] for row in rows if row["y, less the leader's"] == "–"] == [leader]
    assert report.first_screen_rows() == [["auto", "cai", "dsf-e"]] and "cai 0.935" in report.findings[0]
    assert "beats 2 of 3 methods" in report.findings[1]


def test_a_task_that_the_report_does_not_know_is_shown_with_its_leak(build, trained):
    metrics = {"y_accuracy": 0.9, "s_accuracy": 0.3, "s_accuracy_mean_code": 0.4, "rate_p": 2, "leak": 0.125}
    report = build([trained("dsf-e", 0, metrics, {"lambda": 0.1}, "../Birds")], preset="paper", draw=True)
    assert "DSF on ../Birds" in report.text and "on the published networks" in report.text
    assert "validates best is dsf-e (λ=0.1)" in report.findings[0]
    assert report.column("finds-of-s", "Method", "Leak, sampled z_p, nats") == {"dsf-e": "0.125"}
    assert len(list((report.folder / "figures").glob("dsf-frontier-birds-*.png"))) == 1
