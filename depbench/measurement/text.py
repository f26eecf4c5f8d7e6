"""The results of ``measure`` and ``screen`` as text and as JSON.

A user's column names and labels pass through ``printable``, so that they cannot act on a terminal.
"""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from depbench.core.text import describe_missing
from depbench.reports.escaping import printable

if TYPE_CHECKING:
    from depbench.measurement.estimates import Entry
    from depbench.measurement.measuring import Measurement

WIDTH = 100
ESTIMATE_HEADINGS = ["Estimator", "Measure", "Value", "95% interval", "Shuffled", "p-value", "Reliable"]
COLUMN_HEADINGS = ["Column", "Role", "Taken as", "Distinct", "First value", "Missing"]
ESTIMATE_KEY = (
    "Each measure is 0 under independence. chi2 is chi-square information, mi is mutual information in nats, and hsic "
    "depends on its kernel, so only its test has a plain meaning. “Shuffled” is the estimate that chance alone gives."
)
SCREEN_KEY = (
    "The strength runs from 0 to 1, and is the size of the correlation where two columns are Gaussian. The q-value is "
    "the least false discovery rate at which a row would be selected."
)


# Names, numbers and layout.


def name_list(names: Sequence[str], max_listed: int = 4) -> str:
    """A few column names in full, or the first and the last of many."""
    spelt = [f"column {name}" if name.isdigit() else name for name in names]
    if len(spelt) > max_listed:
        return printable(f"{spelt[0]} … {spelt[-1]} ({len(spelt)} columns)")
    return printable(", ".join(spelt))


def shown_pvalue(pvalue: float | None, floor: float = 1e-12) -> str:
    """The far tail of a p-value is approximate, and its digits below ``floor`` say nothing more."""
    if pvalue is None or math.isnan(pvalue):
        return "–"
    if pvalue < floor:
        return f"< {floor:g}"
    return f"{pvalue:.2g}"


def shown_interval(interval: tuple[float, float] | None) -> str:
    if interval is None:
        return "–"
    low, high = interval
    return f"{low:.3g} or more" if high == math.inf else f"{low:.3g} to {high:.3g}"


def percent(share: float) -> str:
    """With two digits."""
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}"


def _paragraph(text: str) -> str:
    return textwrap.fill(text, WIDTH)


def _bullets(heading: str, lines: Sequence[str]) -> str:
    items = [textwrap.fill(line, WIDTH, initial_indent="- ", subsequent_indent="  ") for line in lines]
    return "\n".join([f"{heading}:", *items])


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def as_json_values(value: Any) -> Any:
    """Dicts, lists and plain values, with None for a number that is not finite."""
    if isinstance(value, Mapping):
        return {key: as_json_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json_values(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value


# A measurement.


def names_of(columns: Sequence[Mapping[str, Any]], role: str) -> str:
    return name_list([column["name"] for column in columns if column["role"] == role])


def measurement_title(result: "Measurement") -> str:
    text = f"{names_of(result.columns, 'x')} against {names_of(result.columns, 'y')}"
    given = names_of(result.columns, "given")
    if given:
        text += f", given {given}"
    return f"{text}: {result.rows:,} rows"


def recommendation(result: "Measurement") -> str:
    if result.recommended is None:
        return result.evidence
    return f"Use {result.recommended}. {result.evidence}"


def estimate_row(entry: "Entry") -> list[str]:
    shuffled = "–" if entry.shuffled is None else f"{entry.shuffled:.2g}"
    reliable = "yes" if entry.diagnosed else "unchecked"
    if not entry.reliable:
        reliable = "NO"
    numbers = [f"{entry.value:.3g}", shown_interval(entry.interval), shuffled, shown_pvalue(entry.pvalue)]
    return [entry.estimator, entry.measure, *numbers, reliable]


def column_rows(result: "Measurement", max_listed: int = 12, max_letters: int = 24) -> list[list[str]]:
    """A wide variable is summed up by how its columns were taken."""
    alike: dict[tuple[str, str], list[Mapping[str, Any]]] = {}
    for column in result.columns:
        kind = "discrete" if column["discrete"] else "continuous"
        alike.setdefault((column["role"], kind), []).append(column)
    rows = []
    for (role, kind), columns in alike.items():
        if len(columns) > max_listed:
            rows.append([f"{columns[0]['name']} … {columns[-1]['name']} ({len(columns)})", role, kind, "", "", ""])
            continue
        for column in columns:
            missing = describe_missing(column["missing"]) or "0"
            first = column["first"][:max_letters]
            rows.append([column["name"], role, kind, f"{column['distinct']:,}", first, missing])
    return [list(map(printable, row)) for row in rows]


def remarks(result: "Measurement") -> dict[str, list[str]]:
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


def measurement_text(result: "Measurement") -> str:
    parts = [
        measurement_title(result),
        _paragraph(result.summary),
        _aligned([ESTIMATE_HEADINGS, *map(estimate_row, result.estimates)]),
        _paragraph(ESTIMATE_KEY),
        _paragraph(recommendation(result)),
        _aligned([COLUMN_HEADINGS, *column_rows(result)])
        + "\n--discrete and --continuous change how a column is taken.",
    ]
    parts += [_bullets(heading, lines) for heading, lines in remarks(result).items()]
    return "\n\n".join(parts)


# A screen.


def is_paired(found: pd.DataFrame) -> bool:
    return found.attrs["target"] is None


def screen_title(found: pd.DataFrame) -> str:
    text = "Every pair of columns" if is_paired(found) else f"Each column against {name_list([found.attrs['target']])}"
    if found.attrs["given"]:
        text += f", given {name_list(found.attrs['given'])}"
    return f"{text}: {found.attrs['rows']:,} rows"


def screen_summary(found: pd.DataFrame, max_named: int = 5) -> str:
    tested = "pairs" if is_paired(found) else "columns"
    text = (
        f"Selected {found['selected'].sum():,} of {found['pvalue'].count():,} {tested}, at a false discovery rate of "
        f"{100 * found.attrs['fdr']:g}%."
    )
    if found.attrs["doubts"]:
        text += " That rate may not hold here: see the warnings."
    strongest = found.index[found["selected"]][:max_named]
    names = [" with ".join(map(str, name)) if is_paired(found) else str(name) for name in strongest]
    if names:
        text += printable(f" Strongest first: {', '.join(names)}.")
    return f"{text} {printable(found.attrs['assumption'])}"


def screen_headings(found: pd.DataFrame) -> list[str]:
    names = ["First", "Second"] if is_paired(found) else ["Column"]
    return [*names, "Strength", "p-value", "q-value", "Selected", "Rows", "Missing"]


def screen_rows(found: pd.DataFrame) -> list[list[str]]:
    rows = []
    for row in found.itertuples():
        names = row.Index if is_paired(found) else [row.Index]
        strength = "–" if math.isnan(row.strength) else f"{row.strength:.3f}"
        tests = [shown_pvalue(row.pvalue), shown_pvalue(row.qvalue), "yes" if row.selected else "no"]
        rows.append([*(printable(str(name)) for name in names), strength, *tests, f"{row.rows:,}", f"{row.missing:,}"])
    return rows


def screen_text(found: pd.DataFrame, max_rows: int = 30) -> str:
    table = _aligned([screen_headings(found), *screen_rows(found.head(max_rows))])
    rest = found.iloc[max_rows:]
    if len(rest):
        table += f"\n… and {len(rest):,} more, {rest['selected'].sum():,} of them selected. --json lists all."
    parts = [screen_title(found), _paragraph(screen_summary(found)), table, _paragraph(SCREEN_KEY)]
    if found.attrs["warnings"]:
        parts.append(_bullets("Warnings", list(map(printable, found.attrs["warnings"]))))
    return "\n\n".join(parts)


def screen_dict(found: pd.DataFrame) -> dict[str, Any]:
    results = found.reset_index().to_dict("records")
    return as_json_values({"summary": screen_summary(found), **found.attrs, "results": results})
