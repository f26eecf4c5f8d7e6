"""A measurement's tables and remarks in words, for the terminal and the page."""

from collections.abc import Mapping, Sequence
from typing import Any

from depbench.core.parsing.cells import describe_missing
from depbench.measurement.findings import Entry, Findings
from depbench.measurement.plain_text import (
    aligned,
    bullets,
    name_list,
    paragraph,
    shown_interval,
    shown_pvalue,
)
from depbench.reports.escaping import printable

HEADINGS = ["Estimator", "Measure", "Value", "95% interval", "Shuffled", "p-value", "Reliable"]
COLUMN_HEADINGS = ["Column", "Role", "Taken as", "Distinct", "First value", "Missing"]
KEY = (
    "Each measure is 0 under independence. chi2 is chi-square information, mi is mutual information in nats, and hsic "
    "depends on its kernel, so only its test has a plain meaning. “Shuffled” is what the estimator reads by chance."
)
_TO_OVERRIDE = "\n--discrete and --continuous change how a column is taken."
_LISTED_COLUMNS = 12
_SHOWN_LETTERS = 24


def names_of(columns: Sequence[Mapping[str, Any]], role: str) -> str:
    return name_list([column["name"] for column in columns if column["role"] == role])


def question(result: Findings) -> str:
    text = f"{names_of(result.columns, 'x')} against {names_of(result.columns, 'y')}"
    given = names_of(result.columns, "given")
    if given:
        text += f", given {given}"
    return f"{text}: {result.rows:,} rows"


def recommendation(result: Findings) -> str:
    if result.recommended is None:
        return result.evidence
    return f"Use {result.recommended}. {result.evidence}"


def estimate_row(entry: Entry) -> list[str]:
    shuffled = "–" if entry.shuffled is None else f"{entry.shuffled:.2g}"
    reliable = "yes" if entry.reliable else "NO"
    numbers = [f"{entry.value:.3g}", shown_interval(entry.interval), shuffled, shown_pvalue(entry.pvalue)]
    return [entry.estimator, entry.measure, *numbers, reliable]


def column_rows(result: Findings) -> list[list[str]]:
    """A wide side is summed up by how its columns were taken."""
    alike: dict[tuple[str, str], list[Mapping[str, Any]]] = {}
    for column in result.columns:
        kind = "discrete" if column["discrete"] else "continuous"
        alike.setdefault((column["role"], kind), []).append(column)
    rows = []
    for (role, kind), columns in alike.items():
        if len(columns) > _LISTED_COLUMNS:
            rows.append([f"{columns[0]['name']} … {columns[-1]['name']} ({len(columns)})", role, kind, "", "", ""])
            continue
        for column in columns:
            missing = describe_missing(column["missing"]) or "0"
            first = column["first"][:_SHOWN_LETTERS]
            rows.append([column["name"], role, kind, f"{column['distinct']:,}", first, missing])
    return [list(map(printable, row)) for row in rows]


def remarks(result: Findings) -> dict[str, list[str]]:
    """The lines under each heading that has any."""
    warnings = []
    for entry in result.estimates:
        warnings += [(entry.estimator, warning) for warning in entry.warnings]
    tests = [(entry.estimator, entry.test) for entry in result.estimates]
    if result.audit is not None:
        warnings += [("audit", warning) for warning in result.audit.warnings]
        tests.append(("audit", result.audit.summary))
    found = {
        "Warnings": [*result.warnings, *_merged(warnings)],
        "Tests": _merged(tests),
        "Not run": _merged(list(result.skipped.items())),
    }
    return {heading: list(map(printable, lines)) for heading, lines in found.items() if lines}


def _merged(said: Sequence[tuple[str, str]]) -> list[str]:
    """What several estimators say alike is said once."""
    speakers: dict[str, list[str]] = {}
    for name, text in said:
        speakers.setdefault(text, []).append(name)
    return [f"{', '.join(names)}: {text}" for text, names in speakers.items()]


def as_text(result: Findings) -> str:
    parts = [
        question(result),
        paragraph(result.summary),
        aligned([HEADINGS, *map(estimate_row, result.estimates)]),
        paragraph(KEY),
        paragraph(recommendation(result)),
        aligned([COLUMN_HEADINGS, *column_rows(result)]) + _TO_OVERRIDE,
    ]
    parts += [bullets(heading, lines) for heading, lines in remarks(result).items()]
    return "\n\n".join(parts)
