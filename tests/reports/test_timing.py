"""The timing chapter, on made-up records whose answers are known."""

import pytest

from depbench.harness.workers import execute
from depbench.suites.registry import plan
from depbench.suites.selection import Request


@pytest.fixture
def timed(record):
    def made(kind, params, metrics, device="cpu", method="hsic", hardware=None, **fields):
        hardware = {"cpu": "Chip", "cores": 2} | (hardware or {}) | ({"gpu": "Card"} if "cuda" in device else {})
        fields |= {"device": device, "hardware": hardware, "clock": "process_time"}
        return record(f"timing-{kind}", "gaussian", method, params, metrics, **fields)

    return made


@pytest.fixture
def sizes(timed):
    def made(seconds, **where):
        params = {"access": "samples", "dim": 10, "dtype": "float64"}
        return [
            timed("estimate", params | {"size": n}, {"seconds": seconds(n), "extra_mb": n / 100}, **where)
            for n in (500, 5000, 50_000)
        ]

    return made


def test_growth_is_the_exponent_and_a_missing_gpu_is_named(build, sizes):
    report = build([*sizes(lambda n: 1e-8 * max(n, 2000) ** 2), *sizes(lambda n: 1e-6 * n, method="cca")], draw=True)
    row = report.table("cores-estimates")[0]
    assert (row["Time grows"], row["Memory grows"], row["Peak memory, MB"]) == ("2.0", "1.0", "500")
    assert report.table("gpu-gpu") == [{"Time on a GPU": "not measured"}]
    assert "the fastest estimate on 5,000 rows at d = 10 is cca, in 5 ms" in report.findings[0]


def test_a_gpu_is_set_against_its_own_host(build, sizes):
    twins = [*sizes(lambda n: 9.0, hardware={"id": "aaaaaa"}), *sizes(lambda n: 1e-8 * n**2, hardware={"id": "bbbbbb"})]
    report = build([*twins, *sizes(lambda n: 0.01, device="cuda:1", hardware={"id": "bbbbbb"})])
    (row,) = report.table("estimates-card-against-chip-2-cores-bbbbbb")
    assert [row[f"n = {n}"] for n in ("500", "5,000", "50,000")] == ["0.25×", "25×", "2,500×"]
    assert "On Chip, 2 cores, #aaaaaa" in report.text and "not measured" not in report.text


def test_a_gpu_without_a_cpu_shows_its_own_time_and_its_arithmetic(build, timed):
    precision = {"matmul": "high", "matmul_tf32": True, "convolution_tf32": False}

    def on_gpu(kind, params, **metrics):
        return timed(kind, params | {"size": 256, "dim": 1, "dtype": "float32"}, metrics, "cuda", precision=precision)

    report = build(
        [
            on_gpu("estimate", {}, seconds=0.01, device_seconds=0.002, host_seconds=0.008, error_against_cpu=1e-4),
            on_gpu("loop", {"mode": "compiled"}, seconds=1e-4, compile_seconds=8, host_waits=0),
            on_gpu("loop", {"mode": "eager"}, seconds=1e-3, host_waits=2),
        ]
    )
    assert "“high”; TF32 was on for matrix products and off for convolutions" in report.text
    assert list(report.table("own-time-card")[0].values())[3:] == ["10 ms", "2 ms", "8 ms", "20%"]
    assert list(report.table("training-loop")[0].values()) == ["256", "hsic", "1 ms", "0.1 ms", "8 s", "2", "0"]
    assert report.table("gpu-estimates-card")[0]["Error, float32"] == "0.0001"


def test_a_run_of_one_kind_of_gpu_cell_does_not_say_that_no_gpu_was_measured(build, timed):
    assert "not measured" not in build([timed("stack", {"size": 1}, {"seconds": 1}, "cuda")]).text


def test_a_stack_gains_by_its_largest_size(build, timed):
    seconds = {1: 4e-3, 5000: 1e-5, 250: 1e-4}
    report = build(timed("stack", {"size": size}, {"seconds": seconds[size], "extra_mb": size}) for size in seconds)
    assert list(report.table("one-stack")[0].values()) == ["hsic", "4 ms", "0.1 ms", "0.01 ms", "400×", "5,000"]


def test_a_comparison_that_is_lost_is_counted(build, timed):
    def against(peer, seconds):
        metrics = {"seconds": 1, "peer_seconds": seconds}
        return timed("duel", {"size": 100}, metrics, labels={"title": "HSIC", "peer": peer}) | {"task": peer}

    report = build([against("slow", 30), against("fast", 0.5)])
    assert report.column("other-libraries", "Baseline", "Speed-up") == {"slow": "30×", "fast": "0.5×"}
    assert "the faster in 1 of 2 comparisons" in report.findings[0]


def test_every_kind_of_cell_reaches_the_report(build, record):
    cells = [cell for cell in plan(Request("timing", "smoke")).cells if cell.params.get("mode") != "compiled"]
    one_of_each = {cell.kind: cell for cell in reversed(cells) if cell.method == "hsic"}.values()
    report = build(record(cell.kind, cell.task, cell.method, cell.params, **execute(cell)) for cell in one_of_each)
    for ending in ("other-libraries", "estimates", "penalties", "training-loop", "training-step", "one-stack"):
        assert len(report.table(ending)) == 1
