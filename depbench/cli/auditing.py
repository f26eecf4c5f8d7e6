"""The ``audit`` command. Importing this module must not import torch."""

import json
from dataclasses import replace
from typing import Annotated

from depbench.cli import table_options as options
from depbench.cli.console import out


def audit(
    file: options.File,
    code: Annotated[list[str], options.columns("Names, positions from 0, 0:64 or emb*, with commas.", "--code")],
    s: Annotated[list[str], options.columns("The attribute that the code should not give away.", "--s")],
    given: options.Given = None,
    discrete: options.Discrete = None,
    continuous: options.Continuous = None,
    counts: options.Counts = None,
    groups: options.Groups = None,
    dropna: options.DropNa = False,
    missing: options.Missing = None,
    keep: options.Keep = None,
    as_json: options.AsJson = False,
    seed: options.Seed = 0,
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    dayfirst: options.DayFirst = None,
) -> None:
    """Measure how much of an attribute fresh probes can read from the columns of a code."""
    from depbench.core.randomness import Random
    from depbench.estimators.probes.leak import audit_checked
    from depbench.io.reading import Reading
    from depbench.measurement.chosen import choose

    reading = Reading(
        header=header, separator=separator, decimal=decimal, sheet=sheet, missing=missing, keep=keep, dayfirst=dayfirst
    )
    roles = {"code": code, "s": s, "given": given}
    chosen = choose(
        file,
        roles,
        reading,
        discrete=discrete,
        continuous=continuous,
        dropna=dropna,
        counts=counts,
        groups=groups,
        seed=seed,
    )
    samples = chosen.samples
    if chosen.is_counted and chosen.groups is None:
        # The cases of one count lie side by side, and would be taken for rows that depend on their neighbours.
        samples = samples.take(Random(seed).permutation(len(samples)))
    found = audit_checked(replace(samples, groups=chosen.groups), seed)
    out.print(json.dumps(found.to_dict(), indent=2) if as_json else str(found))


COMMANDS = [audit]
