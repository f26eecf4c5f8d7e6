"""The ``depbench`` command. Exit status: 0 done, 1 some cell failed, 2 bad input, 130 interrupted.

Each command imports its work when it is called, so that help is instant.
"""

import json
import signal
import sys
from collections.abc import Sequence
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

import typer

import depbench
from depbench.cli.console import err, out
from depbench.core.errors import InputError
from depbench.suites.registry import SUITES
from depbench.suites.selection import Request

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(wanted: bool) -> None:
    if wanted:
        out.print(f"depbench {depbench.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Find out which dependence estimator to trust."""


@app.command()
def run(
    suite: Annotated[str, typer.Argument(help=f"One of: {', '.join(SUITES)}; or the path of a TOML file.")],
    preset: Annotated[str, typer.Option(help="smoke (under a minute), cpu (two cores) or paper (in full).")] = "cpu",
    folder: Annotated[
        Path | None, typer.Option("--out", help="The result folder. [default: runs/SUITE, or runs/STEM for a file]")
    ] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Worker processes. [default: one a core, up to 8]")] = None,
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the cells on this Dask scheduler's workers.")
    ] = None,
    estimator: Annotated[list[str] | None, typer.Option(help="Run only this NAME or module:Class. Repeatable.")] = None,
    task: Annotated[list[str] | None, typer.Option(help="Run only this task or data set. Repeatable.")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="Run only the first N of the preset's seeds.")] = None,
    images: Annotated[Path | None, typer.Option(help="For dsf: a folder of your own images.")] = None,
    labels: Annotated[Path | None, typer.Option(help="Their table of labels. [default: IMAGES/labels.csv]")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds after which a cell counts as hung.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the cells, and run and write nothing.")] = False,
) -> None:
    """Run a suite and write its report. The same command resumes, and retries failures."""
    from depbench.cli.running import run_suite

    _find_own_modules(estimator or ())
    estimators, tasks = (tuple(dict.fromkeys(names or ())) for names in (estimator, task))
    request = Request(suite, preset, device, estimators, tasks, images, labels, seeds)
    name = suite if suite in SUITES else Path(suite).stem
    run_suite(request, folder or Path("runs") / name, jobs, timeout, dry_run, scheduler)


@app.command()
def measure(
    file: Annotated[Path, typer.Argument(help="CSV, TSV, Parquet, xlsx, npy or npz.")],
    x: Annotated[
        list[str], typer.Option("--x", metavar="COLS", help="Names, positions from 0, 0:64 or emb*, with commas.")
    ],
    y: Annotated[list[str], typer.Option("--y", metavar="COLS", help="The columns to set against them.")],
    given: Annotated[list[str] | None, typer.Option(metavar="COLS", help="Columns to condition on.")] = None,
    estimator: Annotated[
        list[str] | None, typer.Option(help="Run this NAME or module:Class, on all rows. Repeatable.")
    ] = None,
    discrete: Annotated[list[str] | None, typer.Option(metavar="COLS", help="Take these as labels.")] = None,
    continuous: Annotated[list[str] | None, typer.Option(metavar="COLS", help="Take these as quantities.")] = None,
    dropna: Annotated[bool, typer.Option("--dropna", help="Leave out rows with a missing value.")] = False,
    missing: Annotated[list[str] | None, typer.Option(help="Another word or number for missing. Repeatable.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    page: Annotated[Path | None, typer.Option("--out", help="Write a page with plots: FILE.html, or a folder.")] = None,
    permutations: Annotated[int, typer.Option(help="For each p-value.")] = 999,
    seed: Annotated[int, typer.Option(help="Fixes every random choice.")] = 0,
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
    header: Annotated[
        bool | None, typer.Option("--header/--no-header", help="Whether the first row holds names.")
    ] = None,
    separator: Annotated[str | None, typer.Option(help="One character, tab or space.")] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark: . or ,")] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook.")] = None,
) -> None:
    """Measure the dependence between columns of your own file, and say which estimate to go by."""
    _find_own_modules(estimator or ())
    result = depbench.measure(
        file,
        x,
        y,
        given,
        estimators=estimator,
        discrete=discrete,
        continuous=continuous,
        dropna=dropna,
        missing=missing,
        permutations=permutations,
        seed=seed,
        device=device,
        header=header,
        separator=separator,
        decimal=decimal,
        sheet=sheet,
    )
    out.print(json.dumps(result.to_dict(), indent=2) if as_json else str(result))
    if page is not None:
        err.print(f"Page: {result.write_page(page)}")


@app.command()
def check(
    names: Annotated[list[str], typer.Argument(metavar="NAME|module:Class...", help="Estimators or penalties.")],
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
) -> None:
    """Run the conformance suite on estimators and penalties. Exit status 1 if a check fails."""
    from depbench.cli.checking import run_checks

    _find_own_modules(names)
    run_checks(names, device)


@app.command()
def report(folder: Annotated[Path, typer.Argument(help="A folder that `depbench run` wrote.")]) -> None:
    """Rebuild the report from a folder's records, without running anything."""
    from depbench.cli.running import rebuild_report

    rebuild_report(folder)


@app.command()
def merge(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Result folders of one suite.")],
    folder: Annotated[Path, typer.Option("--out", help="The folder to add their records to.")],
) -> None:
    """Put the records of several machines into one folder, with one report."""
    from depbench.cli.running import merge_folders

    merge_folders(folders, folder)


@app.command("list")
def list_all() -> None:
    """List the estimators, penalties, tasks, suites and data sets."""
    from depbench.cli.inventory import list_everything

    list_everything()


@app.command()
def data(
    names: Annotated[list[str] | None, typer.Argument(help="Data sets, as `depbench list` names them.")] = None,
) -> None:
    """Download data sets, or check those already in DEPBENCH_DATA or the cache.

    By default, all that have a published checksum. For the others, it checks your copy or says where to put one.
    """
    from depbench.cli.inventory import fetch

    fetch(names)


def _find_own_modules(estimators: Sequence[str]) -> None:
    if any(":" in name for name in estimators):
        sys.path.append(str(Path.cwd()))  # Workers inherit it.


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stop as cleanly as on Ctrl-C.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the terminal's encoding.
    try:
        app(prog_name="depbench")
    except InputError as error:
        err.print(f"error: {error}")
        sys.exit(2)
