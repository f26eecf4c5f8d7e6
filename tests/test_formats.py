"""What a release wrote must open in every later one. Never regenerate a fixture: add one for each new format."""

import gzip
import io
import json
import math
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import depbench
from depbench.downstream.training import Checkpointing, fit, load_checkpoint
from depbench.harness.formats import parse_record
from depbench.harness.merge import merge
from depbench.harness.store import Store
from depbench.reports.build import write_report
from depbench.reports.frames import long_frame
from depbench.suites.registry import SUITES

PUBLISHED = sorted(path.parent.name for path in Path(__file__).parents[1].glob("results/*/run.json"))


def test_result_format_1_opens_whole(root, tmp_path):
    folder = shutil.copytree(root / "tests" / "fixtures" / "results-1", tmp_path / "copy")
    expected, run = pd.read_csv(folder / "results.csv.gz"), Store(folder).load()
    assert (run.missing, run.stale) == (0, 0) and write_report(run, folder).exists()
    pd.testing.assert_frame_equal(pd.read_csv(folder / "results.csv")[expected.columns], expected)


@pytest.mark.parametrize("version", [2, 3])
def test_a_later_result_format_opens_whole(root, version):
    folder = root / "tests" / "fixtures" / f"results-{version}"
    expected, run = pd.read_csv(folder / "results.csv.gz"), Store(folder).load()
    assert (run.missing, run.stale) == (0, 0) and {record["kind"] for record in run.records} >= {"truth", "fairness"}
    found = pd.read_csv(io.StringIO(long_frame(run.records).to_csv(index=False)))
    pd.testing.assert_frame_equal(found[expected.columns], expected)


@pytest.mark.parametrize("name", PUBLISHED)
def test_every_published_folder_opens_whole(root, name):
    folder = root / "results" / name
    run = Store(folder).load()
    before = as_written(folder)
    assert (
        len(run.records) == len(depbench.load(folder)) == len(json.loads((folder / "run.json").read_bytes())["cells"])
    )
    for record in run.records:
        for field in ("params", "metrics", "labels"):
            assert before[record["key"]][field].items() <= record[field].items()


def test_what_older_records_left_unsaid_is_filled_in(root):
    template = next(iter(as_written(root / "tests" / "fixtures" / "results-1").values()))

    def migrated(**fields):
        return parse_record(json.dumps(template | fields).encode(), root)

    assert migrated()["clock"] == "process_time"
    assert migrated(params={"criterion": "odds"})["labels"].items() >= {("recipe", "paper"), ("trained", "alone")}
    assert migrated(params={"settings": {}}, metrics={"validation_margin": 0.3})["metrics"]["validation_merit"] == 0.3
    comparison = migrated(task="hsic-dense", params={"work": "duel"}, labels={"peer": "dense PyTorch"})
    assert comparison["labels"]["peer"] == "dense PyTorch, whole matrices"


def as_written(folder):
    lines = gzip.decompress((folder / "records.jsonl.gz").read_bytes()).splitlines()
    return {record["key"]: record for record in map(json.loads, lines)}


def test_the_migration_gives_what_format_2_wrote_and_changes_nothing_else(root, tmp_path):
    """The two fixtures are of one command: depbench run quick --preset smoke --estimator hsic."""
    old, new = (Store(root / "tests" / "fixtures" / f"results-{version}") for version in (1, 2))
    merge([old], Store(tmp_path))
    before, after = as_written(old.folder), as_written(tmp_path)
    assert before.keys() == after.keys() == new.records().keys()
    for key, record in new.records().items():
        assert after[key] == before[key] | {name: record[name] for name in ("format", "kind", "labels", "clock")}
    assert json.loads((tmp_path / "run.json").read_bytes())["format"] == 3


# A metric that only the records of one kind have, which is independent of the params that the migration goes by.
OWN_METRIC = {"truncation": "measured", "rejections": "rejected", "gradient": "cosine"}
OWN_METRIC |= {
    "gaming": "true_mi",
    "fairness": "validation_parity_gap",
    "dsf": "validation_margin",
    "diva": "chosen_epoch",
}
OWN_METRIC |= {"timing-duel": "peer_seconds", "timing-floor": "flops_per_second", "timing-penalty": "forward_seconds"}


@pytest.mark.parametrize("suite", ["gaussian", "timing", "fairness", "dsf", "diva", "tasks", "penalties"])
def test_each_published_record_has_the_kind_that_its_metrics_show(root, suite):
    records = Store(root / "results" / suite).every()
    assert {record["kind"] for record in records} <= {*SUITES[suite].kinds, *OWN_METRIC}
    for record in filter(lambda record: record["status"] == "ok", records):
        shown = {kind for kind, metric in OWN_METRIC.items() if metric in record["metrics"]}
        assert shown == {record["kind"]} & OWN_METRIC.keys()


@pytest.mark.parametrize("kind", ["discrete", "continuous"])
def test_penalty_state_1_loads_and_scores_as_it_did(root, kind):
    saved = torch.load(root / "tests" / "fixtures" / "penalty-1.pt", weights_only=True)[kind]
    penalty = depbench.penalty("chi2-mc")
    penalty.load_state_dict(saved["state"])
    assert float(penalty(*saved["batch"])) == pytest.approx(saved["value"], rel=1e-4)
    assert penalty.counts["stale_batches"] == 0


def toy_training(steps, checkpointing=None):
    """Never change this: checkpoint-1.pt is its state after 3 steps."""
    model = torch.nn.Linear(2, 1)
    for weights in model.parameters():
        torch.nn.init.ones_(weights)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)

    def step(number):
        optimizer.zero_grad()
        (loss := model(torch.tensor([1.0, number])).square().sum()).backward()
        optimizer.step()
        return loss.detach()

    fit(model, [optimizer], step, steps, 0, checkpointing=checkpointing)
    return model.state_dict()


def test_checkpoint_format_1_resumes(root):
    path = root / "tests" / "fixtures" / "checkpoint-1.pt"
    assert torch.load(path, weights_only=True)["steps"] == 3
    torch.testing.assert_close(toy_training(6, Checkpointing(path, math.inf)), toy_training(6))
    torch.testing.assert_close(toy_training(0, Checkpointing(path, math.inf)), toy_training(3))


@pytest.mark.parametrize(
    ("content", "message"),
    [({"format": 2}, "Upgrade depbench"), ([1], "not a depbench checkpoint"), ({"format": 1, "f": print}, "damaged")],
)
def test_a_foreign_or_cut_checkpoint_is_refused(tmp_path, content, message):
    torch.save(content, path := tmp_path / "run.pt")
    with pytest.raises(depbench.InputError, match=message):
        load_checkpoint(path)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(depbench.InputError, match="damaged"):
        load_checkpoint(path)


@pytest.mark.parametrize("suite", ["gaussian", "timing", "fairness", "dsf", "diva", "tasks", "penalties", "erasure"])
def test_published_tables_are_those_of_their_records(root, suite):
    """This says nothing of which code made the records. `make publish-check` compares that with today's."""
    folder = root / "results" / suite
    run = Store(folder).load()
    assert len(run.records) >= len(Store(folder).manifest().cells)
    assert all(record["status"] != "failed" for record in run.records)
    published = gzip.decompress((folder / "results.csv.gz").read_bytes()).decode()
    columns = published.partition("\n")[0].split(",")  # A later release may add columns at the end.
    assert len(columns) >= 10
    assert published == long_frame(run.records).iloc[:, : len(columns)].to_csv(index=False, lineterminator="\n")
