"""The doubts of the estimators other than `auto` and chi2."""

import numpy as np

from depbench import estimate

from .samples import cross, groups, normal, pair, unreviewed, with_first

CASES = {
    "absurd-values": (lambda value: estimate("dcor", *with_first(value)), 1e6, 1e3),
    "collinear": (lambda noise: estimate("cca", *pair(noise=noise)), 0, 0.05),
    "dominant-row": (lambda value: estimate("dcor", *with_first(value)), 100, 4),
    "drifting": (lambda noise: unreviewed("ksg", *pair(300, noise, 2)), 0.15, 1),
    "far-neighbours": (lambda columns: unreviewed("ksg", *pair(columns=columns)), 4, 2),
    "fitting-error": (lambda rows: unreviewed("echo", *pair(rows, 2, 8)), 100, 2000),
    "fixed-bandwidth": (lambda noise: estimate("chi2-kde", *pair(1000, noise), variant="mary"), 0.4, 3),
    "leverage": (lambda value: estimate("cka", *with_first(value)), 30, 8),
    "loose-bound": (lambda name: unreviewed(name, *pair(), steps=2), "club", "infonce"),
    "many-columns": (lambda rows: unreviewed("cca", *pair(rows, 3, 10)), 50, 70),
    "narrow-kernel": (lambda width: estimate("hsic", *pair(), bandwidth=width), 1e-3, 0.1),
    "near-ceiling": (lambda noise: unreviewed("infonce", *pair(noise=noise), steps=2), 0.05, 1),
    "not-gaussian": (lambda sides: unreviewed("cca", *sides), cross(400, 0.9), pair(400)),
    "overfitted-critic": (lambda sides: unreviewed("nwj", *sides, steps=10), pair(80, 1, 20), pair(400)),
    "rare-labels": (
        lambda levels: unreviewed("ksg", normal(200), np.arange(200) % levels, discrete={"y": True}),
        80,
        20,
    ),
    "strong-labels": (lambda shift: unreviewed("cca", *groups(shift=shift)), 2, 0.3),
    "thin-tails": (lambda noise: estimate("chi2-kde", *pair(400, noise)), 0.2, 3),
    "unconfirmed": (lambda rows: estimate("cca", *pair(rows, 1, 4)), 79, 300),
    "unfinished-critic": (lambda steps: unreviewed("infonce", *pair(400), steps=steps, warm_start=False), 8, 160),
    "wrong-shape": (lambda sides: unreviewed("echo", *sides), cross(600, 0.95), pair(600)),
}
