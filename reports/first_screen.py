"""What a report opens with: one picture, a small table of picks, and at most five findings."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import ClassVar, TypeVar

from matplotlib.figure import Figure

from depbench.reports.blocks import Chapter, Finding, Pick, Picture, Table, Use, View, number, percent
from depbench.reports.escaping import one_line
from depbench.reports.leaderboard import Panel, draw_panel
from depbench.reports.style import is_own, label_rows, method_of, plain

Item = TypeVar("Item")

_MAX_PICKS = 3
_MAX_FINDINGS = 5
_USES: Mapping[Use, str] = {"number": "As an estimate", "test": "As a test", "loss": "As a loss"}
_GLOSSARY = {
    "auto": (
        "auto is depbench's default for each use, and is judged like any other method: an ensemble chosen on held-out "
        "rows as an estimate, a combination of residual tests as a test, and learned features as a loss."
    )
}

_PANEL_INCHES = 3.7
_WIDE_HEIGHT = 2.25
_UPRIGHT_ROW = 0.17
_UPRIGHT_FRAME = 0.92  # Of a panel's title, ticks and a label of two lines.


@dataclass(frozen=True)
class FirstScreen:
    """A report's opening.

    Attributes:
        above, below: The pictures around the table of picks. A chapter's own opening comes first, and then that of the
            picks. Without either, the first picture of the sections stands in.
        picks: In the order of the uses. A use that the run does not cover has none.
        findings: The leading ones.
        further_findings: The rest, which are folded away.
    """

    titles: ClassVar = _USES

    above: list[View]
    picks: list[Pick]
    below: list[View]
    findings: list[Finding]
    further_findings: list[Finding]

    @property
    def views(self) -> list[View]:
        return [*self.above, *self.below]

    @property
    def glossary(self) -> list[str]:
        """What those of the picked methods are whose names do not say so."""
        picked = {method_of(pick.method) for pick in self.picks}
        return [meaning for name, meaning in _GLOSSARY.items() if name in picked]

    def table(self) -> Table:
        rows = []
        for pick in self.picks:
            method = pick.method or "no pick"
            rows.append([_USES[pick.use], pick.subject, method, pick.cost or "–", pick.sure, pick.breaks])
        columns = ["Use", "For", "Method", "Cost", "How sure", "Where it breaks"]
        return Table("Which method to use", columns, rows, keys=3, is_prose=True)


def first_screen(chapters: Sequence[Chapter]) -> FirstScreen:
    picks = _chosen([pick for chapter in chapters for pick in chapter.picks])
    views = [chapter.opening for chapter in chapters if chapter.opening is not None][:1]
    drawn = [pick for pick in picks if pick.scores]
    if drawn:
        views.append(View(_picks_picture(drawn, is_upright=False), _picks_picture(drawn, is_upright=True)))
    views = views or _first_picture(chapters)
    findings = _in_turn([chapter.findings for chapter in chapters])
    return FirstScreen(views[:1], picks, views[1:], findings[:_MAX_FINDINGS], findings[_MAX_FINDINGS:])


def _chosen(picks: Sequence[Pick]) -> list[Pick]:
    """Each use in turn, until the screen is full. A ranking that a user's own method is in comes first."""
    own_first = sorted(picks, key=lambda pick: not _has_own(pick))
    by_use = [_with_baselines([pick for pick in own_first if pick.use == use]) for use in _USES]
    chosen = _in_turn(by_use)[:_MAX_PICKS]
    return [pick for use in _USES for pick in chosen if pick.use == use]


def _has_own(pick: Pick) -> bool:
    return any(map(is_own, pick.scores))


def _with_baselines(picks: Sequence[Pick]) -> list[Pick]:
    """A built-in method that met no other is no recommendation, so it is shown only for want of any other."""
    return [pick for pick in picks if len(pick.scores) != 1 or _has_own(pick)] or list(picks)


def _in_turn(lists: Sequence[Sequence[Item]]) -> list[Item]:
    """The first of each list, then the second of each, and so on."""
    return [item for turn in zip_longest(*lists) for item in turn if item is not None]


def _first_picture(chapters: Sequence[Chapter]) -> list[View]:
    for chapter in chapters:
        for section in chapter.sections:
            for block in section.blocks:
                if isinstance(block, Picture):
                    return [View(block)]
    return []


def _picks_picture(picks: Sequence[Pick], is_upright: bool) -> Picture:
    """A panel for each pick: side by side, or stacked for a phone."""
    shown = [_shown(pick, rows=3 if is_upright else 6) for pick in picks]
    if is_upright:
        heights = [_UPRIGHT_FRAME + _UPRIGHT_ROW * _lines(labels) for labels in shown]
        figure = Figure((_PANEL_INCHES, sum(heights)), layout="constrained")
        frames = figure.subfigures(len(picks), 1, height_ratios=heights, squeeze=False)
    else:
        figure = Figure((_PANEL_INCHES * max(2, len(picks)), _WIDE_HEIGHT), layout="constrained")
        frames = figure.subfigures(1, len(picks), squeeze=False)
    for frame, pick, labels in zip(frames.flat, picks, shown, strict=True):
        panel = Panel(pick.subject, pick.axis, pick.scores, percent if pick.is_share else number, pick.better)
        frame.suptitle(plain(f"{_USES[pick.use]}: {panel.title}"), x=0.01, ha="left", fontsize=9.5, weight="bold")
        frame.supxlabel(plain(textwrap.fill(panel.axis, 60)), fontsize=8, color="#444444")
        axes = frame.subplots()
        draw_panel(axes, panel, labels)
        label_rows(axes, [_fitted(label) for label in labels])
    caption = "The leading methods, the pick at the top, with 95% intervals."
    return Picture("first-screen-upright" if is_upright else "first-screen", figure, caption)


def _shown(pick: Pick, rows: int) -> list[str]:
    """The best few. The picked method and a user's own are shown wherever they rank."""
    finite = [label for label, score in pick.scores.items() if math.isfinite(score.value)]
    kept = {label for label in finite if label == pick.method or is_own(label)}
    others = [label for label in finite if label not in kept]
    kept.update(others[: max(1, rows - len(kept))])
    return [label for label in pick.scores if label in kept][: 2 * rows]


def _fitted(label: str) -> str:
    return textwrap.fill(one_line(label), 24, max_lines=2, placeholder="…")


def _lines(labels: Sequence[str]) -> int:
    """The height that these rows need, in lines of text. Under two, the frame would leave no room."""
    tallest = max((len(_fitted(label).splitlines()) for label in labels), default=1)
    return max(2, tallest * len(labels))
