"""`make bench` times asv's workloads with pytest-benchmark. An ordinary test run calls each once, and checks it."""

import pytest

from benchmarks.estimates import FromSamples
from benchmarks.training import Penalties, WidePenalties


@pytest.mark.parametrize("name", FromSamples.params[0])
def test_estimate(benchmark, name):
    workload = FromSamples()
    workload.setup(name, "gaussian")
    assert benchmark(workload.time_estimate, name, "gaussian").value > 0


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind in (Penalties, WidePenalties) for name in kind.params[0]]
)
def test_penalty_step(benchmark, kind, name):
    workload = kind()
    workload.setup(name, 512)
    benchmark(workload.time_step, name, 512)
    assert workload.representation.grad.abs().sum() > 0
