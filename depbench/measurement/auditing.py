"""``audit``: check a user's representation and attribute, and let the probes predict one from the other.

The method is in ``depbench.estimators.probes.audit``. This module makes the rows fit for it: informative missing values
are kept, and copied rows are found, since a probe that is scored on a copy only has to remember it.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import kneighbors_graph

from depbench.core.columns import Column
from depbench.core.containers import as_frame
from depbench.core.doubts import Doubt
from depbench.core.errors import InputError
from depbench.core.inputs import read_variables, samples_from
from depbench.core.options import check_count, check_flag
from depbench.core.progress import shown
from depbench.core.randomness import Random
from depbench.core.samples import Samples
from depbench.core.text import is_identifier
from depbench.estimators.calls import computing
from depbench.estimators.diagnostics.repeats import find_copies, resolve_copies
from depbench.estimators.preprocessing import uniform_scores
from depbench.estimators.probes.audit import FEW_ROWS, LEVEL, Audit, audit_checked
from depbench.estimators.probes.views import standardised
from depbench.io.table import Reading
from depbench.measurement.data import choose, precision, random_rows
from depbench.measurement.missingness import keep_gaps_in_columns

CLUSTERED_ROWS = Doubt(
    "audit-clustered-rows",
    "The representation falls into {clusters} separate clusters, each with its own value of s. If those are subjects, "
    "the probe may only recognise them: pass the subject as groups. If they are real categories, the leak is real.",
)


def audit(
    code: Any,
    s: Any,
    z: Any = None,
    seed: int | None = 0,
    *,
    groups: Any = None,
    independent: bool = False,
    discrete: Mapping[str, Any] | None = None,
    dropna: bool = False,
) -> Audit:
    """Measure how well s can be predicted from a representation, beyond what z tells.

    Linear, quadratic, tree, neighbour and network probes each try, on raw and on whitened columns. They are tuned on a
    fifth of the rows and cross-fitted on the rest. Finding nothing bounds what these probes can predict, and is no
    proof of independence.

    Args:
        code: The representation: an array, tensor or frame of shape (rows,) or (rows, columns), such as an embedding.
        s: Labels, or a continuous variable, which is cut into up to 12 bands of equal size.
        z: What an adversary is taken to know already: categorical, continuous or both.
        seed: Fixes every random choice; None draws a fresh one. Global generators are never touched.
        groups: The subject of each row, where a subject has several. No probe is scored on a subject that it has met.
        independent: Each row is a case of its own. By default, copied and nearly copied rows are looked for.
        discrete: Overrides which columns are labels, as in ``{"s": False, "z": ["site"]}``.
        dropna: Drop rows with missing or infinite values instead of raising. If a missing value in the representation
            depends on s, its rows stay, and it counts as a value.

    Returns:
        An ``Audit``, with the best probe's balanced accuracy above chance (``advantage``), the leak in nats, a
        p-value, each probe's result, and the columns or directions that carry the leak.

    Raises:
        InputError: There are under 40 rows, s is constant or has only rare labels, or the data cannot be used.

    Example:
        >>> import numpy as np, depbench
        >>> random = np.random.default_rng(0)
        >>> s = random.random(500) < 0.5
        >>> code = random.normal(size=(500, 2))
        >>> code[s, 0] *= 20  # The two classes have the same mean, and differ in spread.
        >>> found = depbench.audit(code, s)
        >>> found.advantage > 0.4, found.pvalue < 0.001, found.carriers[0].columns
        (True, True, (0,))
    """
    check_flag("independent", independent)
    if seed is not None:
        check_count("seed", seed, least=0)
    variables, notes = read_variables({"code": code, "s": s}, z, groups, discrete)
    if dropna:
        variables, kept = keep_gaps_in_columns(variables, "code", "s", seed)
        notes = [*kept, *notes]
    _check_no_identifier(variables["code"])
    cells = len(variables["s"][0].values) * len(variables["code"])
    data = samples_from(variables, notes, dropna=dropna, dtype=precision(cells))
    with shown("Auditing"):
        return _audited(data, independent, seed, _labels_of(code))


def audit_table(data: object, code: Any, s: Any, given: Any, reading: Reading, **options: Any) -> Audit:
    """``audit`` of the chosen columns of a table, whose other columns may name the subjects. See ``measure``."""
    roles = {"code": code, "s": s, "given": given}
    chosen = choose(data, roles, reading, gaps_of=["code"], keep_copies=True, **options)
    _check_no_identifier([field.column for field in chosen.selection.fields_of("code")])
    samples = chosen.samples
    if chosen.is_counted:
        # The cases of one count lie side by side, and would be taken for rows that depend on their neighbours.
        shuffled = Random(options["seed"]).permutation(len(samples))
        samples = replace(samples.take(shuffled), notes=samples.notes)
    labels: dict[str, Hashable] = {field.column.name: field.name for field in chosen.selection.fields_of("code")}
    with shown("Auditing", in_logs=True):
        return _audited(samples, options["independent"] or chosen.is_counted, options["seed"], labels)


def _labels_of(code: Any) -> dict[str, Hashable]:
    """From what messages call each column to its label in the frame, or its position in the array."""
    labels = as_frame("code", code).columns.tolist()
    return {f"{label!r} of code": label if isinstance(label, int) else str(label) for label in labels}


def _audited(data: Samples, independent: bool, seed: int | None, labels: Mapping[str, Hashable]) -> Audit:
    with computing(Random(seed)):
        if independent or data.groups is not None:
            return audit_checked(data, seed, labels)
        resolved = resolve_copies(data)
        if len(resolved) < min(len(data), FEW_ROWS.limit):
            resolved = _with_copies_grouped(data) or resolved
        found = audit_checked(resolved, seed, labels)
        if resolved.groups is not None or found.pvalue > LEVEL:
            return found
        return found.doubted(_unrelated_clusters(resolved))


def _with_copies_grouped(data: Samples) -> Samples | None:
    """Where one row of each set would be too few, the sets stay as groups. An interpolated row belongs to two."""
    copies = find_copies(data)
    if copies is None or copies.kind.startswith("interpolated"):
        return None
    note = f"The rows are {copies.kind} of {len(copies.originals)} distinct ones, and each set was kept in one fold."
    return replace(data, groups=copies.groups, notes=(*data.notes, note))


def _unrelated_clusters(data: Samples, min_clusters: int = 15, max_rows: int = 4000) -> Doubt | None:
    """The doubt, if s is much the same within separate clusters of x, and unrelated between neighbouring ones.

    That is what the rows of unnamed subjects look like, and also those of many real categories. A cluster is a
    connected component of the graph that links each row to its three nearest.
    """
    data = random_rows(data, max_rows, seed=0)
    if data.x.continuous.shape[1] < 2 or data.y.width == 0:
        return None
    points = standardised(data.x.continuous.cpu().numpy())
    graph = kneighbors_graph(points, 3)
    count, cluster = connected_components(graph, directed=False)
    if count < min_clusters:
        return None
    values = data.y.codes().numpy() if data.y.is_discrete else uniform_scores(data.y.continuous[:, :1]).numpy()[:, 0]

    def difference(first: np.ndarray, second: np.ndarray) -> float:
        gaps = np.abs(values[first] - values[second])
        return float(np.mean(gaps > 0 if data.y.is_discrete else gaps))

    members = np.unique(cluster, return_index=True)[1]
    within = difference(*graph.nonzero())
    between = difference(*(members[ends] for ends in kneighbors_graph(points[members], 3).nonzero()))
    by_chance = difference(*np.random.default_rng(0).integers(len(values), size=(2, max_rows)))
    return CLUSTERED_ROWS.when(between > max(2 * within, 0.7 * by_chance), clusters=count)


def _check_no_identifier(columns: Sequence[Column]) -> None:
    """No probe can learn from labels that never recur, so finding nothing in them would clear nothing."""
    if all(not column.has_units and is_identifier(column.levels, column.filled) for column in columns):
        raise InputError(
            f"{columns[0].name} is text with {columns[0].levels:,} distinct values in {columns[0].filled:,} rows, "
            "which no probe can learn from. If it encodes vectors, decode them into numbers first."
        )
