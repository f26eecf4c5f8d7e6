"""A fingerprint covers what a cell runs and nothing else, and is the same under every Python."""

import importlib
import json
import re
import sys
from collections import defaultdict
from dataclasses import replace
from inspect import CO_OPTIMIZED
from pathlib import Path

import pytest

from depbench import InputError
from depbench.estimators import registry
from depbench.harness.fingerprint import covered_files, fingerprint
from depbench.harness.workers import execute
from depbench.suites.registry import plan
from depbench.suites.selection import Request

# What ast.unparse, ast.dump or tokenize spell differently somewhere from Python 3.11 to 3.14.
AWKWARD = r'''
"""Prose."""
import os.path as p
class A(dict, metaclass=type):
    async def f(self, a, /, b=(1,), *c, d, e=None, **g) -> "A":
        """More prose."""
        return f"{a!r:>{b}} {{x}} {d['k']:.2f}{e=}\n" "tail" f'{"q"}' f"" f"{a:{b}{d}}" f"{a:}" f"{f'{a}s'}"
for i, (j, k) in {1: u"\U0001fae8\u2ffc é", **{}}.items():
    x = lambda: (yield), -1 ** 2, 1e309, 1j, b"\xff", ..., p[1:2, ::3], not (i if j else k)
match x:
    case [1, *_] | {"a": None} | A(b=2) if (n := 3):
        pass
try:
    del x
except* (OSError, ValueError) as error:
    raise
'''


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Writes a user's files, and gives the fingerprint of their my_method:f."""
    monkeypatch.syspath_prepend(tmp_path)

    def written(path="my_method:f", **sources):
        for name, source in sources.items():
            file = tmp_path / f"{name.replace('SLASH', '/')}.py"
            file.parent.mkdir(exist_ok=True)
            file.write_text(source, encoding="utf-8")
        importlib.invalidate_caches()
        fingerprint.cache_clear()
        return fingerprint((path,))

    monkeypatch.delitem(sys.modules, "my_method", raising=False)
    yield written
    sys.modules.pop("my_helpers", None)


def test_the_fingerprint_is_the_one_that_python_3_11_to_3_14_all_give(own):
    assert own(my_method=AWKWARD) == "5aaf044b094d"


def test_prose_and_layout_do_not_count(own):
    assert own(my_method="value = f'{1}'\n") == own(my_method='"""Prose."""\nvalue  =  (f"{ 1 }")  # More.\n')


def test_every_change_of_meaning_counts(own):
    values = [
        "1",
        "1.0",
        "True",
        "None",
        "'1'",
        "b'1'",
        "[]",
        "()",
        "{}",
        "[None]",
        "['a']",
        "0",
        "''",
        "a[0:]",
        "a[:0]",
    ]
    values += ["f'{a}'", "f'{a!r}'", "f'{a:3}'", "f'{{a}}'", "f'{a}b'", "f'b{a}'", "{**a}", "{None: a}", "a"]
    sources = [f"x = {value}" for value in values] + ["REGISTRY = 1", "REGISTRY = 2", "if a:\n b\nc", "if a:\n b\n c"]
    assert len({own(my_method=source) for source in sources}) == len(sources)
    assert own("my_method:f") != own("my_method:g")


def test_a_users_helpers_and_packages_count_but_are_not_run(own):
    method = "import os, numpy\nraise SystemExit\ndef f():\n    from my_helpers.maths import g\n    import my_other\n"
    files = {"my_helpersSLASH__init__": "", "my_helpersSLASHmaths": "from .deep import g", "my_helpersSLASHdeep": ""}
    found = {own(my_method=method, my_other="", my_unused="", **files)}
    assert own(my_unused="a = 1") in found
    for name in ("my_other", *files):
        now = own(**{name: files.get(name, "") + "\na = 1"})
        assert now not in found
        found.add(now)
    with pytest.raises(InputError, match=r"my_other\.py is not valid Python"):
        own(my_other="def")


@pytest.fixture(scope="module")
def cells():
    """One small cell of each kind, method and runner."""
    small = {"size": 60, "repeats": 1, "draws": 2, "warmup": 1, "steps": 20, "rounds": 1}
    found = {}
    requests = [Request(suite, "smoke") for suite in ("tasks", "penalties", "quick")]
    for request in [*requests, Request("quick", "smoke", tasks=("digits-rot", "rotated-digits"))]:
        for cell in plan(request).cells:
            params = cell.params | {name: value for name, value in small.items() if name in cell.params}
            found.setdefault((cell.kind, cell.method, cell.runner), replace(cell, params=params))
    return list(found.values())


def codes_after(cells, monkeypatch, file, edit):
    """Each cell's fingerprint, had the file been edited."""
    read = Path.read_bytes
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", lambda path: edit(read(path)) if path.samefile(file) else read(path))
        fingerprint.cache_clear()
        codes = [fingerprint(cell.loaded) for cell in cells]
    fingerprint.cache_clear()
    return codes


@pytest.mark.parametrize(
    ("file", "stale"),
    [
        ("estimators/registry.py", None),
        ("estimators/ksg.py", {"ksg"}),
        ("estimators/kde/penalty.py", {"chi2-kde"}),
        ("depbench/suites/registry.py", set()),
        ("depbench/suites/gaussian/plan.py", set()),
        ("depbench/__init__.py", set()),
        ("depbench/cli/main.py", set()),
        ("reports/build.py", set()),
    ],
)
def test_an_edit_makes_only_the_cells_stale_that_run_it(root, cells, monkeypatch, file, stale):
    cells = [cell for cell in cells if cell.method in ("ksg", "chi2-kde", "hsic", "none")]
    before = codes_after(cells, monkeypatch, root / file, bytes)
    after = codes_after(cells, monkeypatch, root / file, lambda source: source + b"\nEDITED = 1\n")
    changed = {cell.method for cell, old, new in zip(cells, before, after, strict=True) if old != new}
    assert changed == ({cell.method for cell in cells} if stale is None else stale)


def test_registering_an_estimator_makes_no_record_stale(root, cells, monkeypatch):
    def register(source):
        edited, count = re.subn(rb"(?m)^(REGISTRY\b.*\{\n)", rb'\1    "new": {"number": "new:New"},\n', source)
        assert count == 1
        return edited

    file = root / "estimators" / "registry.py"
    assert codes_after(cells[::8], monkeypatch, file, register) == codes_after(cells[::8], monkeypatch, file, bytes)


def test_what_all_cells_of_a_kind_share_holds_no_estimator(cells):
    homes = {path.partition(":")[0] for role in ("number", "penalty") for path in registry.paths(role).values()}
    scoring = {cell.runner for cell in cells if cell.kind in ("truth", "accuracy", "rejections", "gradient", "gaming")}
    assert scoring and not homes & covered_files(scoring).keys()


def test_every_file_that_a_cell_runs_is_covered(root, cells):
    """Seen by a tracer, which also sees what is loaded by name. It notes calls of functions, and no imports."""
    missed, ran = defaultdict(set), set()
    # A file that several cells load by name, as the neural bounds do, is tried once. Training takes seconds.
    cheap = [cell for cell in cells if cell.kind in ("accuracy", "rejections", "gradient", "truncation")]
    by_modules = {(cell.kind == "gradient", *(path.split(":")[0] for path in cell.code)): cell for cell in cheap[::-1]}
    for cell in by_modules.values():
        if cell.method == "mine" and cell.kind == "accuracy":
            cell = replace(cell, params=cell.params | {"options": {"steps": 2}})
        ran.clear()
        sys.settrace(
            lambda frame, *_: ran.add(frame.f_code.co_filename) if frame.f_code.co_flags & CO_OPTIMIZED else None
        )
        try:
            result = execute(cell)
        finally:
            sys.settrace(None)
        assert result["status"] != "failed", json.dumps(result["notes"])
        ours = {path for name in ran if (path := Path(name).resolve()).is_relative_to(root) and path.exists()}
        ours = {path for path in ours if path.relative_to(root).parts[0] in ("depbench", "estimators", "downstream")}
        covered = {path.resolve() for path in covered_files(cell.loaded).values()}
        assert len(ours) > 5
        for path in ours - covered - {root / "depbench" / "harness" / "workers.py"}:
            missed[path.relative_to(root).as_posix()].add(cell.method)
    assert not missed


@pytest.mark.parametrize(
    ("source", "covers_built_ins"),
    [
        ("import depbench\ndef f(x, y): return depbench.estimate('ksg', x, y)", True),
        ("import depbench as db\ndef f(x, y): return db.independence_test(NAME, x, y).statistic", True),
        ("from depbench import *", True),
        ("def f(x, y):\n    from depbench import penalty", True),
        ("from depbench.estimators.api import estimate", True),
        ("import depbench\nclass f(depbench.Estimator): measure = depbench.Estimate", False),
        ("from depbench import Penalty", False),
    ],
)
def test_a_plug_in_covers_the_built_ins_that_it_can_call(own, source, covers_built_ins):
    own(my_method=source)
    ksg = registry.paths("number")["ksg"].partition(":")[0]
    assert (ksg in covered_files(["my_method:f"])) == covers_built_ins
