import io
import multiprocessing
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from depbench.core import progress
from depbench.core.progress import shown, steps


class Screen(io.StringIO):
    """Standard error as a terminal, on which a test can wait for some text."""

    def __init__(self):
        super().__init__()
        self.changed = threading.Condition()

    def isatty(self):
        return True

    def write(self, text):
        with self.changed:
            self.changed.notify_all()
            return super().write(text)

    def shows(self, text):
        with self.changed:
            return self.changed.wait_for(lambda: text in self.getvalue(), timeout=30)


@pytest.fixture
def terminal(monkeypatch):
    """A function, since pytest puts its own standard error back between a fixture and its test."""

    def attach(quiet_seconds=0.0):
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.delenv("DEPBENCH_PROGRESS", raising=False)
        monkeypatch.setattr(multiprocessing, "parent_process", lambda: None)
        monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
        monkeypatch.setattr(progress, "_FRAME_SECONDS", 0.005)
        monkeypatch.setattr(sys, "stderr", Screen())
        return sys.stderr

    return attach


def is_drawing():
    return any(thread.name == "depbench-progress" for thread in threading.enumerate())


def test_an_inner_loop_fills_the_step_of_the_outer_one(terminal):
    screen = terminal()
    with shown("Working"):
        for outer in steps(range(2), "fitting"):
            for inner in steps(iter("abcde"), total=5):
                assert screen.shows(f" {50 * outer + 10 * 'abcde'.index(inner)}% ")
    assert "Working: fitting" in screen.getvalue()


def test_an_error_erases_the_line_and_ends_the_thread(terminal):
    screen = terminal()
    with pytest.raises(KeyError), shown("Working"):
        assert screen.shows("Working")
        raise KeyError
    assert screen.getvalue().endswith("\x1b[2K")
    assert sys.stderr is screen
    assert not is_drawing()


def test_a_quick_call_writes_nothing(terminal):
    screen = terminal(quiet_seconds=60)
    with shown("Working"):
        assert list(steps("abc")) == ["a", "b", "c"]
    assert screen.getvalue() == ""


@pytest.mark.parametrize("cause", ["pipe", "worker", "switch", "unwanted"])
def test_what_keeps_it_silent(terminal, monkeypatch, cause):
    screen = terminal()
    if cause == "pipe":
        screen.isatty = lambda: False
    if cause == "worker":
        monkeypatch.setattr(multiprocessing, "parent_process", object)
    if cause == "switch":
        monkeypatch.setenv("DEPBENCH_PROGRESS", "0")
    with shown("Outer", cause != "unwanted"), shown("Inner"):
        assert not is_drawing()
        list(steps(range(3)))
    assert screen.getvalue() == ""


def test_inner_calls_and_other_threads_add_no_line(terminal):
    screen = terminal()

    def call(_=None):
        with shown("Inner"):
            for _ in steps(range(2), "hidden"):
                threading.Event().wait(0.02)

    with shown("Outer"), ThreadPoolExecutor(2) as pool:
        assert screen.shows("Outer")
        call()
        list(pool.map(call, range(4)))
    assert "Inner" not in screen.getvalue()
    assert "hidden" not in screen.getvalue()


def test_a_notebook_gets_one_output_that_ends_empty(terminal, monkeypatch):
    screen = terminal()
    output = types.SimpleNamespace(update=lambda data, raw: screen.write(f"[{data['text/plain']}]"))
    ipython = types.SimpleNamespace(
        get_ipython=lambda: types.SimpleNamespace(kernel=None),
        display=types.SimpleNamespace(display=lambda data, raw, display_id: output),
    )
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    with shown("Working"):
        assert screen.shows("[Working 0:")
    assert screen.getvalue().endswith("[]")
