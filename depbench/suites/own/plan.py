"""The cells of a user's own suite: those of ``tasks``, on the grid that a TOML file gives."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from depbench.core.plugins import search_folder
from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.harness.cells import Alias, Plan
from depbench.suites.own.document import Document, Entry, blamed
from depbench.suites.planning import (
    ACCURACY,
    TIMEOUT,
    check_problem,
    own_problems,
    plan_cells,
    rejections,
    scored_variants,
)
from depbench.suites.problems import Problem
from depbench.suites.selection import Request, Variant


def own_plan(request: Request, document: Document) -> Plan:
    search_folder(document.path.resolve().parent)  # The file's own modules lie beside it.
    with blamed(str(document.path)):
        return _plan(replace(request, suite=document.path.name), document)


def _plan(request: Request, document: Document) -> Plan:
    variants = _built(document.estimators, _check_estimator) or scored_variants()
    request.check([name for name, _ in variants], (Estimator,))
    variants = request.select(variants, Estimator)
    document.check_size(len(variants))
    problems = [Problem(*entry) for entry in _built(document.tasks, partial(_check_task, document.max_rows))]
    problems += own_problems(request, besides=[problem.name for problem in problems])
    cells = plan_cells(request, ACCURACY, problems, variants, document.rows, document.seeds)
    if document.tests is not None:
        kind = rejections(document.tests["repeats"], document.tests["permutations"])
        cells += plan_cells(request, kind, problems, variants, [document.tests["rows"]], document.seeds)
    return Plan(request.suite, "own", cells, TIMEOUT, aliases=_aliases(document.estimators))


def _aliases(entries: Sequence[Entry]) -> list[Alias]:
    """A label stands for an entry's name and fixed options. The options of its grid are shown beside it."""
    aliases = []
    for entry in entries:
        if entry.label is not None:
            aliases += [Alias(entry.name, entry.label, options, tuple(entry.grid)) for options in entry.settings()]
    return aliases


def _built(entries: Sequence[Entry], check: Callable[[Variant], None]) -> list[Variant]:
    """Each entry's name with every point of its grid, once. Each is built here, so that a mistake shows at once."""
    distinct: dict[str, Variant] = {}
    for entry in entries:
        for settings in entry.settings():
            variant = (entry.name, settings)
            with blamed(f"{entry.key}.name", entry.setting_keys):
                check(variant)
            distinct[json.dumps(variant, sort_keys=True)] = variant
    return list(distinct.values())


def _check_estimator(variant: Variant) -> None:
    name, options = variant
    registry.estimator(name, **options)


def _check_task(rows: int, variant: Variant) -> None:
    check_problem(Problem(*variant), rows)
