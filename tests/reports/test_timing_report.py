"""The timing suite's checks, and its report on made-up records whose answers are known."""

from depbench.core.options import load
from depbench.harness.store import Run
from depbench.reports.blocks import Table
from depbench.reports.timing.chapter import timing_chapter
from depbench.suites.registry import plan
from depbench.suites.selection import Request

SMOKE = plan(Request("timing", "smoke")).cells
DUELS = {cell.task: cell for cell in SMOKE if cell.params["work"] == "duel"}


def ladder(device, seconds, cpu="Chip"):
    hardware = {"cpu": cpu, "cores": 2} | ({"gpu": "Card"} if device.startswith("cuda") else {})
    shared = {"task": "gaussian", "method": "hsic", "seed": 0, "status": "ok", "labels": {}, "device": device}
    params = {"work": "estimate", "access": "samples", "dim": 10, "dtype": "float64"}
    return [
        shared
        | {
            "kind": "timing-estimate",
            "hardware": hardware,
            "params": params | {"size": n},
            "metrics": {"seconds": seconds(n), "extra_mb": n / 100},
        }
        for n in (500, 5000, 50_000)
    ]


def tables_of(records):
    chapter = timing_chapter(Run("timing", "cpu", records))
    found = [block for section in chapter.sections for block in section.blocks if isinstance(block, Table)]
    return {table.title: dict(zip(table.columns, table.rows[0], strict=True)) for table in found}


def test_growth_is_the_exponent_and_a_missing_gpu_is_named():
    found = tables_of(ladder("cpu", lambda n: 1e-8 * max(n, 2000) ** 2))
    assert (found["Estimates"]["Time grows"], found["Estimates"]["Memory grows"]) == ("2.0", "1.0")
    assert found["GPU"] == {"Time on a GPU": "not measured"}


def test_records_of_two_machines_are_set_side_by_side():
    found = tables_of(ladder("cuda", lambda n: 0.01) + ladder("cpu", lambda n: 1e-8 * n**2))
    row = found["Estimates: Card against Chip, 2 cores"]
    assert [row[f"n = {n}"] for n in ("500", "5,000", "50,000")] == ["0.25×", "25×", "2,500×"] and "GPU" not in found


def test_a_win_over_whole_matrices_meets_no_target():
    def duel(peer):
        own = {"kind": "timing-duel", "task": "hsic-dense", "labels": {"title": "hsic", "peer": peer}}
        return ladder("cpu", lambda n: 1)[0] | own | {"metrics": {"seconds": 1, "peer_seconds": 30}}

    assert tables_of([duel("dense PyTorch")])["Against peers"]["Target"] == ""
    assert tables_of([duel("dense PyTorch in row blocks")])["Against peers"]["Target"] == "6×, met"


def test_a_gpu_is_set_against_its_own_host():
    records = ladder("cpu", lambda n: 9.0, cpu="Another") + ladder("cpu:0", lambda n: 0.03)
    found = tables_of(records + ladder("cuda:1", lambda n: 0.01)[:1])
    assert found["Estimates: Card against Chip, 2 cores"]["n = 500"] == "3×"


def test_a_gpu_shows_its_own_time_its_arithmetic_and_its_commit():
    precision = {"matmul": "high", "matmul_tf32": True, "convolution_tf32": False}
    estimate = ladder("cuda", lambda n: 0.01)[0] | {"commit": "abc123", "precision": precision}
    estimate["metrics"] |= {"device_seconds": 0.002, "host_seconds": 0.008}

    def loop(mode, **metrics):
        params = {"mode": mode, "size": 256, "dim": 1, "dtype": "float32"}
        return estimate | {"kind": "timing-loop", "params": params, "metrics": metrics}

    records = [estimate, loop("compiled", seconds=1e-4, compile_seconds=8, host_waits=0)]
    records.append(loop("eager", seconds=1e-3, host_waits=2))
    text = timing_chapter(Run("timing", "cpu", records)).sections[0].text
    assert "code at abc123" in text and "“high”; TF32 was on for matrix products and off for convolutions" in text
    found = tables_of(records)
    assert list(found["The device's own time: Card"].values())[3:] == ["10 ms", "2 ms", "8 ms", "20%"]
    assert list(found["A penalty in a training loop"].values()) == ["256", "hsic", "1 ms", "0.1 ms", "8 s", "2 / 0"]


def test_a_stack_gains_by_its_largest_size():
    def stack(size, seconds):
        own = {"kind": "timing-stack", "params": {"size": size}, "metrics": {"seconds": seconds, "extra_mb": size}}
        return ladder("cpu", lambda n: 1)[0] | own

    row = tables_of([stack(1, 4e-3), stack(5000, 1e-5), stack(250, 1e-4)])["Networks trained as one stack"]
    assert list(row.values()) == ["hsic", "4 ms", "0.1 ms", "0.01 ms", "400×", "5,000"]


def test_every_kind_of_cell_runs_and_reaches_the_report():
    cells = [cell for cell in SMOKE if cell.method in ("hsic", "dsf-h", "floor")]
    kinds = {(cell.params["work"], cell.task): cell for cell in cells if cell.params.get("mode") != "compiled"}
    records = []
    for cell in {**kinds, **{("duel", name): cell for name, cell in DUELS.items() if name[:4] != "dcor"}}.values():
        outcome = load(cell.runner)(cell)
        identity = {name: getattr(cell, name) for name in ("kind", "task", "method", "params", "seed", "device")}
        identity["hardware"] = {"cpu": "Chip"}
        records.append(identity | {"status": "ok", "metrics": outcome.metrics, "labels": outcome.labels})
    titles = {"Against peers", "Estimates", "Penalties", "A training step", "Networks trained as one stack"}
    assert titles <= tables_of(records).keys()
