"""A value that bias or chance would give without any dependence."""

from collections.abc import Callable

from depbench.core.doubts import Doubt

# The threshold is the share of the value that the unbiased form does not confirm.
MOSTLY_BIAS = Doubt(
    "mostly-bias",
    "Most of this value is the 1/n bias of the biased form; unbiased, it is {unbiased:.3g}.",
    threshold=0.5,
)
# The threshold is a correlation from 0 to 1 that the rows cannot tell from 0. A smaller one would mislead nobody.
WITHIN_CHANCE = Doubt("within-chance", "With so few rows, chance alone gives {what} of this size.", threshold=0.05)


def mostly_bias(value: float, unbiased: float, reported: Callable[[float], float] = float) -> Doubt | None:
    """``reported`` takes a value to the scale on which the caller reports it."""
    return MOSTLY_BIAS.when(value - unbiased > MOSTLY_BIAS.limit * value > 0, unbiased=reported(unbiased))


def within_chance(value: float, could_be_zero: bool, what: str) -> Doubt | None:
    """``what`` names the value, as in "a distance correlation"."""
    return WITHIN_CHANCE.when(could_be_zero and abs(value) > WITHIN_CHANCE.limit, what=what)
