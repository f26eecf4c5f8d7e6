"""What a release wrote must open in every later one. Never regenerate a fixture: add one for each new format."""

import gzip
import shutil

import pandas as pd
import pytest
import torch

import depbench
from depbench.harness.store import Store
from depbench.reports.build import write_report
from depbench.reports.frames import long_frame


def test_result_format_1_opens_whole(root, tmp_path):
    folder = shutil.copytree(root / "tests" / "fixtures" / "results-1", tmp_path / "copy")
    expected, run = pd.read_csv(folder / "results.csv.gz"), Store(folder).load()
    assert (run.missing, run.stale) == (0, 0) and write_report(run, folder).exists()
    pd.testing.assert_frame_equal(pd.read_csv(folder / "results.csv")[expected.columns], expected)


@pytest.mark.parametrize("kind", ["discrete", "continuous"])
def test_penalty_state_1_loads_and_scores_as_it_did(root, kind):
    saved = torch.load(root / "tests" / "fixtures" / "penalty-1.pt", weights_only=True)[kind]
    penalty = depbench.penalty("chi2-mc")
    penalty.load_state_dict(saved["state"])
    assert float(penalty(*saved["batch"])) == pytest.approx(saved["value"], rel=1e-4)
    assert penalty.counts["stale_batches"] == 0


@pytest.mark.parametrize("suite", ["gaussian", "timing"])
def test_published_tables_are_those_of_their_records(root, suite):
    folder = root / "results" / suite
    run = Store(folder).load()
    assert (run.missing, run.stale) == (0, 0) and all(record["status"] != "failed" for record in run.records)
    table = long_frame(run.records).to_csv(index=False, lineterminator="\n")
    assert gzip.decompress((folder / "results.csv.gz").read_bytes()).decode() == table
