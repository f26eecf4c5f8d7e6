"""The timing suite's checks, and its report on made-up records whose answers are known."""

from depbench.core.options import load
from depbench.reports.blocks import Table
from depbench.reports.frames import cell_frame
from depbench.reports.timing.chapter import timing_chapter
from depbench.suites.registry import plan
from depbench.suites.selection import Request

SMOKE = plan(Request("timing", "smoke")).cells
DUELS = {cell.task: cell for cell in SMOKE if cell.params["work"] == "duel"}


def ladder(device, seconds):
    hardware = {"cpu": "Chip", "cores": 2} | ({"gpu": "Card"} if device == "cuda" else {})
    shared = {"task": "gaussian", "method": "hsic", "seed": 0, "status": "ok", "labels": {}, "device": device}
    params = {"work": "estimate", "access": "samples", "dim": 10, "dtype": "float64"}
    return [
        shared
        | {
            "hardware": hardware,
            "params": params | {"size": n},
            "metrics": {"seconds": seconds(n), "extra_mb": n / 100},
        }
        for n in (500, 5000, 50_000)
    ]


def tables_of(records):
    chapter = timing_chapter(cell_frame(records))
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


def test_every_kind_of_cell_runs_and_reaches_the_report():
    kinds = {(cell.params["work"], cell.task): cell for cell in SMOKE if cell.method in ("hsic", "dsf-h", "floor")}
    records = []
    for cell in {**kinds, **{("duel", name): cell for name, cell in DUELS.items() if name[:4] != "dcor"}}.values():
        outcome = load(cell.runner)(cell)
        identity = {name: getattr(cell, name) for name in ("task", "method", "params", "seed", "device")}
        records.append(identity | {"status": "ok", "metrics": outcome.metrics, "labels": outcome.labels})
    assert {"Against peers", "Estimates", "Penalties", "A training step"} <= tables_of(records).keys()
