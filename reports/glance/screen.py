"""What of its chapters a report shows first."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TypeVar, get_args

from depbench.reports.blocks import Chapter, Finding, Pick, Picture, Table, Use
from depbench.reports.glance.picture import picks_picture
from depbench.reports.style import is_own

Item = TypeVar("Item")

_MOST_PICKS = 3
_MOST_FINDINGS = 5
_USES: tuple[Use, ...] = get_args(Use)
# Where to turn for a use that a run does not cover.
_SUITE_FOR = {"number": "tasks", "test": "tests", "loss": "erasure"}


@dataclass(frozen=True)
class FirstScreen:
    """A report's opening.

    Attributes:
        picks: By use. One that the run does not cover has none.
        picture: Of the picks, or without any the first of the sections.
        upright: The picture of the picks again, for a narrow screen.
        findings: The leading ones.
        further_findings: The rest, which are folded away.
    """

    picks: dict[Use, list[Pick]]
    picture: Picture | None
    upright: Picture | None
    findings: list[Finding]
    further_findings: list[Finding]

    def not_covered(self, use: Use) -> str:
        return f"This run does not say; the “{_SUITE_FOR[use]}” suite does."

    def table(self) -> Table:
        rows = []
        for use, picks in self.picks.items():
            for pick in picks:
                rows.append([f"As a {use}", pick.subject, pick.method or "no pick", pick.sure, pick.breaks])
            if not picks:
                rows.append([f"As a {use}", "–", "–", self.not_covered(use), "–"])
        return Table("Which method to use", ["Use", "For", "Method", "How sure", "Where it breaks"], rows, keys=5)


def first_screen(chapters: Sequence[Chapter]) -> FirstScreen:
    picks = _chosen([pick for chapter in chapters for pick in chapter.picks])
    drawn = [pick for use in _USES for pick in picks[use] if pick.scores]
    picture = _first_picture(chapters)
    upright = None
    if drawn:
        picture = picks_picture(drawn, is_upright=False)
        upright = picks_picture(drawn, is_upright=True)
    findings = _in_turn([chapter.findings for chapter in chapters])
    return FirstScreen(picks, picture, upright, findings[:_MOST_FINDINGS], findings[_MOST_FINDINGS:])


def _chosen(picks: Sequence[Pick]) -> dict[Use, list[Pick]]:
    """Each use in turn, until the screen is full. A contest that a user's own method is in comes first."""
    own_first = sorted(picks, key=lambda pick: not _has_own(pick))
    by_use = [_contested([pick for pick in own_first if pick.use == use]) for use in _USES]
    chosen = _in_turn(by_use)[:_MOST_PICKS]
    return {use: [pick for pick in chosen if pick.use == use] for use in _USES}


def _has_own(pick: Pick) -> bool:
    return any(map(is_own, pick.scores))


def _contested(picks: Sequence[Pick]) -> list[Pick]:
    """A built-in method that met no rival is no recommendation, so it is shown only for want of any other."""
    return [pick for pick in picks if len(pick.scores) != 1 or _has_own(pick)] or list(picks)


def _in_turn(lists: Sequence[Sequence[Item]]) -> list[Item]:
    """The first of each list, then the second of each, and so on."""
    return [item for turn in zip_longest(*lists) for item in turn if item is not None]


def _first_picture(chapters: Sequence[Chapter]) -> Picture | None:
    for chapter in chapters:
        for section in chapter.sections:
            for block in section.blocks:
                if isinstance(block, Picture):
                    return block
    return None
