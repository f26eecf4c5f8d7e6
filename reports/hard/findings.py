"""What a run of ``hard`` finds. Each headline names its tasks and its sample size."""

from collections.abc import Iterator

import pandas as pd

from depbench.reports.blocks import Finding, counted, listed, percent
from depbench.reports.frames import matching
from depbench.reports.hard.runs import CLOSE, PEERS, Part, beside_peers
from depbench.reports.tasks.picks import shared_hits
from depbench.reports.tasks.scores import MEASURE_NAMES, by_estimator
from depbench.reports.tasks.trust import misled_finding, out_of


def part_findings(part: Part) -> Iterator[Finding]:
    scored = part.runs[part.runs["relative"].notna()]
    for measure in ("mi", "chi2"):
        own = matching(scored, measure=measure)
        if len(own):
            yield _most_accurate(part, own)
    yield from misled_finding(part.runs, _scope(part, part.runs))
    yield from _against_peers(part, beside_peers(scored))


def _scope(part: Part, runs: pd.DataFrame) -> str:
    tasks = counted(runs["problem"].nunique(), f"{part.name} task")
    return f"{tasks} at {counted(runs['size'].iloc[0], 'row')}"


def _most_accurate(part: Part, runs: pd.DataFrame) -> Finding:
    leader = shared_hits(runs).mean().idxmax()
    own = matching(runs, label=leader)
    name = MEASURE_NAMES[runs["measure"].iloc[0]]
    close = (own["relative"].abs() <= CLOSE).mean()
    headline = (
        f"On {_scope(part, own)}, {leader} read {name} within 25% in {percent(own['good'].mean())} of its runs, "
        f"and within 10% in {percent(close)}."
    )
    return headline, f"Runs within 25%: {_hits(runs)}."


def _hits(runs: pd.DataFrame) -> str:
    return "; ".join(f"{label} {out_of(own['good'])}" for label, own in by_estimator(runs))


def _against_peers(part: Part, runs: pd.DataFrame) -> Iterator[Finding]:
    if runs.empty:
        return
    is_peer = runs["method"].isin(PEERS)
    compared = list(runs.loc[is_peer, "label"].unique())
    if not is_peer.all():
        compared.insert(0, shared_hits(runs[~is_peer]).mean().idxmax())
    shares = [f"{label} in {percent(matching(runs, label=label)['good'].mean())}" for label in compared]
    yield f"On {_scope(part, runs)}, mutual information was read within 25% by {listed(shares)} of runs.", _hits(runs)
