"""The scenarios of the ``tests`` suite.

Those marked ``held_out`` were written before ``auto`` was tuned, and first run when it was finished. To keep that worth
something, develop on the others.
"""

from depbench.tasks.scenarios import given, linked, plain
from depbench.tasks.scenarios.base import Scenario

SCENARIOS = {
    "linear": Scenario("no-z", plain.linear, 0.11),
    "parabola": Scenario("no-z", plain.parabola, 0.15),
    "funnel": Scenario("no-z", plain.funnel, 0.11),
    "shared-scale": Scenario("no-z", plain.shared_scale, 0.2),
    "vectors": Scenario("no-z", plain.vectors, 0.09),
    "rare-flags": Scenario("no-z", plain.rare_flags, 0.45),
    "zeros": Scenario("no-z", plain.zeros, 0.2, held_out=True),
    "long-tail": Scenario("no-z", plain.long_tail, 0.22, held_out=True),
    "crossed": Scenario("no-z", plain.crossed, 0.4, held_out=True),
    "wave": Scenario("oscillation", plain.wave, 0.4),
    "board": Scenario("oscillation", plain.board, 0.6),
    "chirp": Scenario("oscillation", plain.chirp, 0.4, held_out=True),
    "wide-mean": Scenario("wide", plain.wide_mean, 0.22),
    "wide-spread": Scenario("wide", plain.wide_spread, 0.4),
    "wide-factors": Scenario("wide", plain.wide_factors, 0.35, held_out=True),
    "four-levels": Scenario("discrete-z", given.four_levels, 0.12),
    "many-sites": Scenario("discrete-z", given.many_sites, 0.13),
    "three-labels": Scenario("discrete-z", given.three_labels, 0.2, held_out=True),
    "curve-1": Scenario("continuous-z", given.curve_1, 0.13),
    "spread-1": Scenario("continuous-z", given.spread_1, 0.2),
    "bent-2": Scenario("continuous-z", given.bent_2, 0.15),
    "flags-2": Scenario("continuous-z", given.flags_2, 0.7),
    "mixture-3": Scenario("continuous-z", given.mixture_3, 0.2),
    "index-5": Scenario("continuous-z", given.index_5, 0.15),
    "tariff-1": Scenario("continuous-z", given.tariff_1, 0.14, held_out=True),
    "counts-2": Scenario("continuous-z", given.counts_2, 0.15, held_out=True),
    "network-3": Scenario("continuous-z", given.network_3, 0.25, held_out=True),
    "heavy-4": Scenario("continuous-z", given.heavy_4, 0.18, held_out=True),
    "friedman-5": Scenario("continuous-z", given.friedman_5, 0.16, held_out=True),
    "series-80": Scenario("serial", linked.series_80, 0.2),
    "series-98": Scenario("serial", linked.series_98, 0.5),
    "regimes": Scenario("serial", linked.regimes, 0.7, held_out=True),
    "weather": Scenario("serial", linked.weather, 0.2, held_out=True),
    "subjects": Scenario("subjects", linked.subjects, 0.4, rows=900),
    "treatment": Scenario("subjects", linked.treatment, 1.0, rows=900),
    "diaries": Scenario("subjects", linked.diaries, 0.4, rows=900, held_out=True),
}
