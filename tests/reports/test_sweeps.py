"""The plots of what a user's own suite sweeps."""

from itertools import product

import pytest

from depbench.harness.store import Run
from depbench.reports.sweeps.plots import sweep_sections


def estimate(rows, neighbours, rho, seed):
    """Its error is the same on either side of the truth, and is known for each point of the grid."""
    count = neighbours if neighbours != "auto" else 1000
    params = {"size": rows, "options": {"neighbours": neighbours}, "parameters": {"dim": 2, "rho": rho}}
    metrics = {"truth": rho, "estimate": rho + (-1) ** seed * count * (1 + rho) / rows}
    identity = {"kind": "accuracy", "task": "gaussian", "method": "ksg", "seed": seed, "status": "ok"}
    return identity | {"params": params, "metrics": metrics, "labels": {"measure": "mi"}}


def test_each_swept_quantity_has_a_plot_in_numerical_order():
    records = [estimate(*point) for point in product((1000, 200), (10, "auto", 3, 100), (0.5, 0.0), (0, 1))]
    sections = sweep_sections(Run("mine.toml", "own", records))
    subjects = [section.title.removeprefix("Error against ") for section in sections]
    assert subjects == ["rows", "neighbours of ksg", "rho of gaussian"]
    rows, neighbours, rho = (section.blocks[0].figure.axes[0] for section in sections)
    assert rows.lines[0].get_xydata().ravel() == pytest.approx([200, 0.015, 1000, 0.003])
    assert [label.get_text() for label in neighbours.get_xticklabels()] == ["3", "10", "100", "auto"]
    assert neighbours.lines[0].get_ydata() == pytest.approx([0.015, 0.05, 0.5, 5])
    assert rho.lines[0].get_xydata().ravel() == pytest.approx([0, 0.015, 0.5, 0.0225])
    assert [line.get_label() for line in rho.lines][:3] == [f"ksg (neighbours={count})" for count in (3, 10, 100)]
    assert len({(line.get_linestyle(), line.get_marker()) for line in rho.lines}) == 4
    assert sections[2].blocks[1].rows[1] == ["gaussian (dim=2), 200 rows", "ksg (neighbours=10)", "0.05", "0.075"]


def test_nothing_swept_has_no_plot():
    assert sweep_sections(Run("mine.toml", "own", [estimate(200, 3, 0.5, seed) for seed in (0, 1)])) == []
