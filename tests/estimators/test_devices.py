"""What a GPU needs of the code, checked without one."""

import pytest
import torch

import depbench
from depbench.estimators import transforms
from depbench.estimators.hsic import kernels
from depbench.estimators.registry import ESTIMATORS, PENALTIES, estimator


def sides(rows, kind):
    code = torch.randn(rows, 1 if kind != "vectors" else 3)
    s = code + torch.randn_like(code)
    return code, s > 0 if kind == "groups" else s


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize(("task", "given"), [("cross", False), ("groups", True), ("table", False)])
def test_estimators_make_every_tensor_on_their_device(name, task, given):
    """Under a default device of meta, a tensor made without a device cannot meet the inputs."""
    x, y = map(torch.tensor, depbench.task(task).sample(120))
    z = torch.arange(120) % 2 if given else None
    options = {"steps": 10} if "steps" in ESTIMATOR_OPTIONS[name] else {}
    expected = depbench.estimate(name, x, y, z, **options).value
    with torch.device("meta"):
        assert depbench.estimate(name, x, y, z, **options).value == expected


ESTIMATOR_OPTIONS = {name: vars(estimator(name)) for name in ESTIMATORS}


@pytest.mark.parametrize("name", ["chi2-mc", "chi2-quad"])
@pytest.mark.parametrize("task", ["gaussian", "cross", "additive", "groups", "table"])
def test_known_conditionals_make_every_tensor_on_their_device(name, task):
    problem = depbench.task(task)
    with torch.device("meta"):
        found = depbench.estimate(name, problem, device="cpu").value
    assert found == pytest.approx(problem.truth("chi2"), rel=0.05)


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("kind", ["scalars", "groups"])
def test_penalties_make_every_tensor_on_their_device(name, kind):
    (code, s), penalty = sides(100, kind), depbench.penalty(name)
    code.requires_grad_()
    for z in (torch.arange(100) % 2, torch.arange(100) % 3):
        with torch.device("meta"):
            penalty.update(code, s, z)
            (gradient,) = torch.autograd.grad(penalty(code, s, z), code)
        assert gradient.is_cpu and gradient.isfinite().all() and gradient.any()


def test_the_echo_channel_and_the_hsic_test_make_every_tensor_on_their_device():
    f, log_s = torch.randn(64, 3), -1 - torch.rand(64, 3)
    with torch.device("meta"):
        assert depbench.EchoChannel()(f, log_s)[0].is_cpu
        assert depbench.independence_test("hsic", f, f, permutations=19).pvalue == 0.05


@pytest.mark.parametrize(
    ("name", "kind"),
    [("hsic", "vectors"), ("hsic", "scalars"), ("echo", "vectors"), ("chi2-kde", "scalars"), ("chi2-quad", "scalars")],
)
def test_an_unvalidated_step_never_reads_a_value(name, kind):
    """A meta tensor has no values, so whatever would wait for a GPU raises."""
    code, s = (side.to("meta") for side in sides(128, kind))
    penalty = depbench.penalty(name).to("meta")
    with pytest.raises(RuntimeError, match="meta"):
        penalty(code, s)
    penalty.validate = False
    penalty.update(code, s)
    assert torch.autograd.grad(penalty(code.requires_grad_(), s), code)[0].shape == code.shape


def test_an_unvalidated_echo_channel_never_reads_a_value():
    channel, f = depbench.EchoChannel(), torch.empty(64, 3, device="meta")
    channel.validate = False
    assert channel(f, f)[0].shape == f.shape


@pytest.mark.parametrize("name", ["hsic", "echo", "chi2-mc"])
@pytest.mark.parametrize("oddity", ["none", "outlier", "ties", "collapsed"])
def test_the_paths_that_read_no_value_give_the_same_numbers(name, oddity, monkeypatch):
    code, s = (side.double() for side in sides(300, "vectors"))
    code = {"ties": code.round(), "collapsed": 0 * code}.get(oddity, code)
    code[0, 0] += 1e12 if oddity == "outlier" else 0

    def scored():
        value = depbench.penalty(name)(code.requires_grad_(), s)
        return value.detach(), torch.autograd.grad(value, code)[0]

    expected = scored()
    for module in (transforms, kernels):
        monkeypatch.setattr(module, "reads_are_free", lambda _: False)
    value, gradient = scored()
    assert torch.allclose(value, expected[0], rtol=1e-7, atol=1e-12)
    # Among tied distances, either path may pick any for the median.
    assert gradient.isfinite().all() if oddity == "ties" else torch.allclose(gradient, expected[1], atol=1e-9)
