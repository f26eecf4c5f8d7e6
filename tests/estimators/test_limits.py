"""Work past a limit is refused at once, with a cheaper way."""

import pytest
import torch

import depbench
from depbench.harness.timing import extra_megabytes

IDS = torch.arange(20_000)


def score(name, *shape, s=None, **options):
    code = torch.randn(shape)
    return depbench.penalty(name, **options)(code, code + 1 if s is None else s)


@pytest.mark.parametrize(
    ("work", "cheaper"),
    [
        (lambda: score("hsic", 140_000, 2), "smaller batches"),
        (lambda: depbench.independence_test("hsic", *torch.randn(2, 40_000, 2)), "random subset"),
        (lambda: score("chi2-mc", 16, 50_000), "fewer columns"),
        (lambda: score("echo", 16, 50_000), "fewer columns"),
        (lambda: score("chi2-mc", 20_000, 1, s=IDS), "Merge rare labels"),
        (lambda: depbench.penalty("chi2-mc").update(torch.randn(20_000, 1), IDS), "Merge rare labels"),
        (lambda: score("echo", 20_000, 1, s=IDS), "Merge rare labels"),
        (lambda: score("chi2-kde", 20_000, 1, s=IDS), "Merge rare labels"),
        (lambda: score("chi2-quad", 100_000, 1, nodes=4096), "fewer nodes"),
        (lambda: depbench.estimate("chi2-mc", depbench.task("gaussian"), samples=10**12), "several seeds"),
        (lambda: depbench.estimate("chi2-quad", depbench.task("gaussian"), nodes=10**9), "chi2-mc"),
    ],
)
def test_work_past_a_limit_is_refused_before_it_is_allocated(work, cheaper):
    def refused():
        with pytest.raises(depbench.InputError, match=f"above the limit of .*{cheaper}"):
            work()

    assert (extra_megabytes(refused, "cpu") or 0) < 150  # Each would need gigabytes, or hours.
