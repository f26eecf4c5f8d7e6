"""Clocks, memory meters and provenance on machines unlike this one."""

import platform
import time
from unittest import mock

import pytest
import torch

from depbench.harness import commits, provenance, timing


@pytest.fixture(autouse=True)
def _fresh_caches():
    timing.cpu_clock.cache_clear()
    yield
    timing.cpu_clock.cache_clear()


@pytest.fixture
def cuda(monkeypatch):
    """A stand-in for torch.cuda that notes its calls."""
    stand_in = mock.Mock()
    stand_in.Event.return_value.elapsed_time.return_value = 250.0
    stand_in.memory_allocated.return_value = 1e6
    stand_in.max_memory_allocated.return_value = 4e6
    stand_in.get_device_name.side_effect = {"cuda:0": "First", "cuda:1": "Second"}.get
    monkeypatch.setattr(torch, "cuda", stand_in)
    return stand_in


def test_a_coarse_process_clock_gives_way_to_the_wall_clock(monkeypatch):
    fine = time.process_time
    monkeypatch.setattr(time, "process_time", lambda: fine() // 0.015625 * 0.015625)
    assert provenance.settings("cpu")["clock"] == "perf_counter"
    assert timing.timed(lambda: sum(range(100)), "cpu")[1] > 0


@pytest.mark.parametrize("files", [{}, {"clear_refs": "", "status": "VmRSS:\t100 kB\n"}])
def test_memory_is_left_out_where_the_system_keeps_no_peak(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(timing, "_PROCESS", tmp_path)
    work = mock.Mock()
    assert timing.extra_megabytes(work, "cpu:0") is None
    work.assert_called_once()


def test_a_mac_names_its_processor(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(provenance, "output_of", lambda *command: {"sysctl": "Apple M2"}[command[0]])
    assert provenance.hardware("cpu:0")["cpu"] == "Apple M2"


def test_a_numbered_cpu_never_touches_cuda(cuda):
    timing.timed(list, "cpu:0")
    timing.extra_megabytes(list, "cpu:0")
    assert "gpu" not in provenance.provenance("cpu:0")["hardware"]
    assert not cuda.mock_calls


def test_the_second_gpu_is_the_one_waited_for_weighed_and_named(cuda):
    assert timing.timed(lambda: "done", "cuda:1") == ("done", 0.25)
    assert timing.extra_megabytes(list, "cuda:1") == 3
    assert provenance.hardware("cuda:1")["gpu"] == "Second"
    about_a_device = [call for call in cuda.mock_calls if not call[0].startswith("Event")]
    assert {call.args for call in about_a_device} == {("cuda:1",)}
    assert cuda.Event.return_value.record.call_args_list == [mock.call(cuda.current_stream.return_value)] * 2


def test_a_copy_without_git_takes_its_commit_from_the_environment(tmp_path, monkeypatch):
    assert commits.commit_of(tmp_path) is None
    monkeypatch.setenv(commits.COMMIT_VARIABLE, "abc123")
    assert provenance.provenance("cpu")["commit"] == "abc123"


def test_only_the_operators_count_as_busy():
    assert timing.busy_seconds(lambda: sum(range(100_000)), "cpu") == 0
    assert timing.busy_seconds(lambda: torch.ones(8, 8).matrix_exp(), "cpu") > 0


def test_spans_that_overlap_or_nest_count_once():
    assert timing._covered([(20, 30), (0, 10), (2, 4), (8, 12)]) == 22
