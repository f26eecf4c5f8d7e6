"""The chapter of the suite embeddings."""

import pytest


@pytest.fixture
def erased(record):
    def made(method, leak, accuracy, task="cebab", origin="development", flawed=None, **options):
        metrics = {"leak": leak, "flawed_leak": leak if flawed is None else flawed, "network_leak": leak}
        metrics |= {"label_accuracy": accuracy, "label_chance": 0.5, "neighbours_kept": accuracy / 2}
        metrics |= {"distortion": 1 - accuracy, "leak_error": 0.01, "seconds": 2.0}
        return record(
            "embeddings", task, method, {"origin": origin, "options": options}, metrics, labels={"probe": "x"}
        )

    return made


@pytest.fixture
def records(erased):
    return [
        erased("none", 0.4, 0.9),
        erased("leace", 0.3, 0.88, variance=1.0),
        erased("leace", 0.0, 0.58, variance=0.5),
        erased("leace", 0.02, 0.5, variance=0.25),
        erased("inlp", 0.2, 0.89, flawed=0.01, rounds=2),
        erased("eraser", 0.08, 0.8, limit=0.1),
        erased("eraser", 0.09, 0.9, limit=0.05, keep=True),
        erased("predicted-label", 0.01, 0.9),
    ]


def test_what_is_kept_is_read_off_the_line_that_is_drawn(build, records):
    report = build(records, draw=True)
    rows = report.table("label-accuracy-at-a-given-leak-on-the-development-tasks")
    assert {(row["Leak"], row["Method"]): row["cebab"] for row in rows} == {
        ("0.05", "leace"): "0.630",
        ("0.1", "leace"): "0.680",
        ("0.1", "eraser"): "0.800",
    }
    (line,) = [line for line in report.figures[0].axes[0].lines if line.get_marker() == ""]
    assert line.get_ydata() == pytest.approx(0.58 + line.get_xdata())


def test_the_findings_rank_only_untold_methods_and_count_the_misses(build, records):
    ranking, limits, protocols = build(records).findings
    assert "75% with eraser" in ranking and "inlp 49%, leace 45%" in ranking and "predicted" not in ranking
    assert "1 of 2" in limits and "0.090 on cebab" in limits
    assert "inlp on cebab: 0.010 against 0.200" in protocols


def test_held_out_tasks_stand_apart_and_a_run_may_be_partial(build, erased, records):
    held_out = [erased("none", 0.5, 0.9, "yaleb", "held-out"), erased("hsic", 0.0, 0.7, "yaleb", "held-out", weight=1)]
    report = build([*records, *held_out])
    assert list(report.table("label-accuracy-at-a-given-leak-on-the-held-out-tasks")[0]) == ["Leak", "Method", "yaleb"]
    for part in (records[:1], records[1:2], records[-1:]):
        assert "cebab" in build(part).text


def test_pairs_stand_between_their_bounds(build, record):
    params = {"parameters": {"dataset": "mnist", "columns": 32, "flip": 0.3}}
    pairs = record("embedding-pairs", "mnist-pairs", "ksg", params, {"estimate": 0.5, "truth": 1.2, "lower_bound": 1})
    (row,) = build([pairs]).table("mutual-information-in-nats")
    assert list(row.values()) == ["mnist-pairs", "32", "0.3", "1.00", "1.20", "0.50"]
