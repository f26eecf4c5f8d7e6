"""The commands that answer questions about a user's own file. Importing this module must not import torch.

Each parameter has the name of the keyword that it is passed on as.
"""

import json
import warnings
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

import depbench
from depbench.cli import table_options as options
from depbench.cli.console import err, out
from depbench.core.errors import DepbenchWarning
from depbench.core.options import MAX_PERMUTATIONS
from depbench.core.plugins import find_own_modules

_COLUMNS = "Names, positions from 0, 0:64 or emb*, with commas; or a file."
Independent = Annotated[bool, typer.Option("--independent", help="Look for no copied rows and no subject column.")]


def measure(
    file: options.OptionalFile = None,
    *,
    x: Annotated[list[str], options.columns(_COLUMNS, "--x")],
    y: Annotated[list[str], options.columns("The columns to set against them.", "--y")],
    given: options.Given = None,
    estimators: Annotated[
        list[str] | None, typer.Option("--estimator", help="Run this NAME or module:Class, on all rows. Repeatable.")
    ] = None,
    discrete: options.Discrete = None,
    continuous: options.Continuous = None,
    counts: options.Counts = None,
    groups: options.Groups = None,
    serial: options.Serial = False,
    independent: Independent = False,
    dropna: options.DropNa = False,
    missing: options.Missing = None,
    keep: options.Keep = None,
    as_json: options.AsJson = False,
    page: options.Page = None,
    permutations: Annotated[int, typer.Option(max=MAX_PERMUTATIONS, help="For an estimator's own test.")] = 999,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    dayfirst: options.DayFirst = None,
    encoding: options.Encoding = None,
    all_rows: options.AllRows = False,
) -> None:
    """Measure the dependence between columns of your own file, and say which estimate to go by."""
    keywords = _keywords(locals())
    find_own_modules(estimators or ())
    result = depbench.measure(file, **keywords, progress=True)
    out.print(json.dumps(result.to_dict(), indent=2) if as_json else str(result))
    if page is not None:
        err.print(f"Page: {result.write_page(page)}")


def screen(
    file: options.OptionalFile = None,
    y: Annotated[str | None, typer.Option("--y", metavar="COL", help="The target. [default: every pair]")] = None,
    x: Annotated[list[str] | None, options.columns("The columns to screen. [default: all others]", "--x")] = None,
    given: options.Given = None,
    fdr: Annotated[float, typer.Option(help="The false discovery rate.")] = 0.05,
    discrete: options.Discrete = None,
    continuous: options.Continuous = None,
    counts: options.Counts = None,
    groups: options.Groups = None,
    serial: options.Serial = False,
    independent: Independent = False,
    dropna: Annotated[bool, typer.Option("--dropna", help="Test values on the complete rows only.")] = False,
    missing: options.Missing = None,
    keep: options.Keep = None,
    as_json: options.AsJson = False,
    page: options.Page = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    dayfirst: options.DayFirst = None,
    encoding: options.Encoding = None,
    all_rows: options.AllRows = False,
) -> None:
    """Rank the columns of your own file against a target, or every pair, with control of false discoveries."""
    keywords = _keywords(locals())
    from depbench.measurement import text

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DepbenchWarning)  # They are printed with the result.
        found = depbench.screen(file, **keywords)
    out.print(json.dumps(text.screen_dict(found), indent=2) if as_json else text.screen_text(found))
    if page is not None:
        from depbench.measurement.pages import write_screen

        err.print(f"Page: {write_screen(found, page)}")


def audit(
    file: options.OptionalFile = None,
    *,
    code: Annotated[list[str], options.columns(f"The representation. {_COLUMNS}", "--code")],
    s: Annotated[list[str], options.columns("The attribute that it should not give away.", "--s")],
    given: options.Given = None,
    discrete: options.Discrete = None,
    continuous: options.Continuous = None,
    counts: options.Counts = None,
    groups: options.Groups = None,
    independent: Independent = False,
    dropna: options.DropNa = False,
    missing: options.Missing = None,
    keep: options.Keep = None,
    as_json: options.AsJson = False,
    page: options.Page = None,
    seed: options.Seed = 0,
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    dayfirst: options.DayFirst = None,
    encoding: options.Encoding = None,
    all_rows: options.AllRows = False,
) -> None:
    """Measure how well fresh probes can predict an attribute from the columns of a representation."""
    keywords = _keywords(locals())
    from depbench.measurement.auditing import audit_table

    reading = _reading(keywords)
    found = audit_table(file, reading=reading, **keywords)
    out.print(json.dumps(found.to_dict(), indent=2) if as_json else str(found))
    if page is not None:
        from depbench.measurement.pages import write_audit

        err.print(f"Page: {write_audit(found, page)}")


def erase(
    file: options.OptionalFile = None,
    *,
    code: Annotated[list[str] | None, options.columns(f"The representation. {_COLUMNS}", "--code")] = None,
    s: Annotated[list[str] | None, options.columns("The attribute to erase.", "--s")] = None,
    output: Annotated[Path, typer.Option("--out", metavar="FILE", help="Its extension gives its format.")],
    limit: Annotated[
        float | None, typer.Option(help="The best probe's balanced accuracy above chance. [default: 0.05]")
    ] = None,
    labels: Annotated[list[str] | None, options.columns("Labels that should stay predictable.", "--keep")] = None,
    groups: options.Groups = None,
    with_s: Annotated[bool, typer.Option("--with-s", help="Write the attribute's own columns too.")] = False,
    page: Annotated[Path | None, typer.Option(help="The page of plots. [default: --out, ending in .html]")] = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the eraser.")] = None,
    load: Annotated[Path | None, typer.Option(metavar="FILE", help="Apply a saved eraser, and fit nothing.")] = None,
    discrete: options.Discrete = None,
    continuous: options.Continuous = None,
    dropna: Annotated[bool, typer.Option("--dropna", help="Leave out rows with a gap in the representation.")] = False,
    missing: options.Missing = None,
    keep: Annotated[
        list[str] | None, typer.Option("--keep-word", help="A word such as NA that is a real label. Repeatable.")
    ] = None,
    as_json: options.AsJson = False,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    dayfirst: options.DayFirst = None,
    encoding: options.Encoding = None,
    all_rows: options.AllRows = False,
) -> None:
    """Write a copy of your file in which no probe predicts an attribute from the representation beyond a limit."""
    keywords = _keywords(locals())
    from depbench.measurement.erasing import Request, erase_file

    reading = _reading(keywords)
    found = erase_file(Request(file, page=page, reading=reading, **keywords))
    out.print(json.dumps(found.to_dict(), indent=2) if as_json else str(found))


def _reading(keywords: dict[str, Any]) -> Any:
    """The file options, which are taken out of the keywords."""
    from depbench.io.table import Reading

    return Reading(**{option.name: keywords.pop(option.name) for option in fields(Reading)})


def _keywords(parameters: dict[str, Any]) -> dict[str, Any]:
    """A command's parameters, without its file and those that say how to show the result."""
    return {name: value for name, value in parameters.items() if name not in ("file", "as_json", "page")}


# `depbench` offers each of these under the function's name.
COMMANDS: list[Any] = [measure, screen, audit, erase]
