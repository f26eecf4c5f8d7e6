"""The cell runner of ``gaussian`` that cuts an echo channel at a depth, and measures what its output really holds."""

import math
import warnings

import torch

from depbench.core.errors import DepbenchWarning
from depbench.core.randomness import Random
from depbench.estimators.echo.channel import EchoChannel
from depbench.harness.cells import Cell, Outcome
from depbench.suites.problems import Problem


def truncation(cell: Cell) -> Outcome:
    """Run the Gaussian task through the cut channel.

    Per dimension: ``estimate`` is the rate that the channel claims, ``measured`` comes from the correlation
    of input and output, and ``truth`` is the closed form for the cut sum.
    """
    rho = cell.params["rho"]
    options = cell.params["options"]
    random = Random(Problem.of(cell).seed(cell.seed, "data"), cell.device)
    x = random.normal(cell.params["size"], cell.params["dim"])
    log_s = torch.full_like(x, 0.5 * math.log1p(-(rho**2)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DepbenchWarning)  # The clip at work is what this cell shows.
        channel = EchoChannel(**options)
        output, rate = channel(rho * x, log_s, torch.Generator().manual_seed(random.seed()))
    claimed = float(rate.mean()) / x.shape[1]
    correlation = float(torch.corrcoef(torch.stack([x.flatten(), output.flatten()]))[0, 1])
    # The cut noise lacks the share S^(2 depth) of its variance, which raises the signal-to-noise ratio.
    noise_share = -math.expm1(-2 * claimed * options["depth"])
    metrics = {
        "estimate": claimed,
        "measured": -0.5 * math.log1p(-(correlation**2)),
        "truth": 0.5 * math.log1p(math.expm1(2 * claimed) / noise_share),
    }
    return Outcome(metrics, labels={"measure": "mi", "size_unit": "draws"})
