"""A measurement in words, for the terminal and the page."""

import math
import textwrap
from typing import TYPE_CHECKING

from depbench.core.parsing.cells import describe_missing

if TYPE_CHECKING:
    from depbench.measurement.results import Entry, Measurement

LEVEL = 0.05
HEADINGS = ["Estimator", "Measure", "Value", "95% interval", "Shuffled", "p-value", "Reliable"]
COLUMN_HEADINGS = ["Column", "Role", "Taken as", "Distinct", "First value", "Missing"]
KEY = (
    "Each measure is 0 under independence. chi2 is chi-square information, mi is mutual information in nats, and hsic "
    "depends on its kernel, so only its test has a plain meaning. “Shuffled” is what the estimator reads by chance."
)
_LISTED_COLUMNS = 12


def printable(text: str) -> str:
    """Users' text with its control characters spelt out, so that it cannot steer a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def names_of(result: "Measurement", role: str) -> str:
    names = [str(column["name"]) for column in result.columns if column["role"] == role]
    names = [f"column {name}" if name.isdigit() else name for name in names]
    return printable(", ".join(names) if len(names) <= 4 else f"{names[0]} … {names[-1]} ({len(names)} columns)")


def question(result: "Measurement") -> str:
    given = f", given {names}" if (names := names_of(result, "given")) else ""
    return f"{names_of(result, 'x')} against {names_of(result, 'y')}{given}"


def verdict(result: "Measurement") -> str:
    """It rests on one entry, so that running more estimators does not find dependence more often."""
    entry = next((entry for entry in result.estimates if entry.estimator == result.recommended), None)
    tested = entry or next((entry for entry in result.estimates if entry.pvalue is not None), None)
    if tested is not None and tested.pvalue is not None:
        found = "They are dependent" if tested.pvalue <= LEVEL else "No dependence was found"
        found += f" (p = {tested.pvalue:.2g})."
    elif entry is not None and entry.interval is not None:
        found = "They appear dependent" if entry.interval[0] > 0 else "No dependence was found"
        found += ", going by the interval: there is no valid test."
    else:
        found = "There is no valid test."
    if entry is None:
        return f"{found} No estimate of the strength is reliable here: see the warnings."
    found += f" {entry.estimator} reads {entry.measure} = {entry.value:.3g}"
    found += f" ({_interval(entry)})" if entry.interval else ""
    if entry.measure in ("chi2", "mi") and entry.interval is not None and entry.interval[0] > 0:
        squared = entry.value / (1 + entry.value) if entry.measure == "chi2" else -math.expm1(-2 * entry.value)
        found += f", as strong as a correlation of {math.sqrt(squared):.2f} between two Gaussian variables"
    return f"{found}."


def _interval(entry: "Entry") -> str:
    return f"{entry.interval[0]:.3g} to {entry.interval[1]:.3g}" if entry.interval else "–"


def estimate_rows(result: "Measurement") -> list[list[str]]:
    return [
        [entry.estimator, entry.measure, f"{entry.value:.3g}", _interval(entry)]
        + ["–" if number is None else f"{number:.2g}" for number in (entry.shuffled, entry.pvalue)]
        + ["yes" if entry.reliable else "NO"]
        for entry in result.estimates
    ]


def column_rows(result: "Measurement") -> list[list[str]]:
    """A wide side is summed up by how its columns were taken."""
    rows = []
    for role in ("x", "y", "given"):
        for kind in ("discrete", "continuous"):
            own = [c for c in result.columns if c["role"] == role and c["discrete"] == (kind == "discrete")]
            if len(own) > _LISTED_COLUMNS:
                rows.append([f"{own[0]['name']} … {own[-1]['name']} ({len(own)})", role, kind, "", "", ""])
            else:
                rows += [
                    [
                        c["name"],
                        role,
                        kind,
                        f"{c['distinct']:,}",
                        c["first"][:24],
                        describe_missing(c["missing"]) or "0",
                    ]
                    for c in own
                ]
    return [[printable(cell) for cell in row] for row in rows]


def remarks(result: "Measurement") -> dict[str, list[str]]:
    """By heading. What several estimators say alike is said once."""

    def merged(pairs: list[tuple[str, str]]) -> list[str]:
        texts = dict.fromkeys(text for _, text in pairs)
        return [f"{', '.join(name for name, own in pairs if own == text)}: {text}" for text in texts]

    said = [(entry.estimator, warning) for entry in result.estimates for warning in entry.warnings]
    found = {
        "Warnings": [*result.warnings, *merged(said)],
        "Tests": merged([(entry.estimator, entry.test) for entry in result.estimates]),
        "Not run": merged(list(result.skipped.items())),
    }
    return {heading: [printable(line) for line in lines] for heading, lines in found.items() if lines}


def recommendation(result: "Measurement") -> str:
    return (f"Use {result.recommended}. " if result.recommended else "") + result.evidence


def as_text(result: "Measurement") -> str:
    def table(rows: list[list[str]]) -> str:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    parts = [f"{question(result)}: {result.rows:,} rows", textwrap.fill(verdict(result), 100)]
    parts += [
        table([HEADINGS, *estimate_rows(result)]),
        textwrap.fill(KEY, 100),
        textwrap.fill(recommendation(result), 100),
    ]
    parts.append(
        table([COLUMN_HEADINGS, *column_rows(result)]) + "\n--discrete and --continuous change how a column is taken."
    )
    for heading, lines in remarks(result).items():
        listed = (textwrap.fill(line, 100, initial_indent="- ", subsequent_indent="  ") for line in lines)
        parts.append("\n".join([f"{heading}:", *listed]))
    return "\n\n".join(parts)
