"""TF32 stays out of a computation, and the user's settings come back whichever of torch's interfaces made them."""

import threading

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import depbench
from depbench import InputError
from depbench.core.devices import check_device, full_precision, is_cpu
from depbench.estimators.registry import PENALTIES
from depbench.harness import provenance
from depbench.suites.registry import plan
from depbench.suites.selection import Request

CPU = torch.device("cpu")
WAYS = {
    "untouched": lambda: None,
    "high": lambda: torch.set_float32_matmul_precision("high"),
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "allow_tf32": lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
    "switch": lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
    "everything": lambda: setattr(torch.backends, "fp32_precision", "tf32"),
}


@pytest.fixture(autouse=True)
def _default_settings():
    yield
    torch.set_float32_matmul_precision("highest")
    for switch in (torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
        switch.fp32_precision = "none"


def settings():
    """Torch refuses to read its older settings after the newer ones were used, and a user would see that too."""
    found = [torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision]
    for read in (torch.get_float32_matmul_precision, lambda: torch.backends.cuda.matmul.allow_tf32):
        try:
            found.append(read())
        except RuntimeError:
            found.append("refused")
    return found


def products_are_exact():
    cuda, cpu, precision, allow_tf32 = settings()
    return {cuda, cpu} <= {"none", "ieee"} and precision == "highest" and allow_tf32 is False


@pytest.mark.parametrize("way", WAYS)
def test_products_are_exact_inside_and_the_settings_come_back_after_an_error(way):
    WAYS[way]()
    before = settings()
    with pytest.raises(ZeroDivisionError), full_precision(CPU):
        with full_precision(torch.zeros(1)):
            assert products_are_exact()
        assert products_are_exact()
        raise ZeroDivisionError
    assert settings() == before


def test_a_switch_that_followed_the_general_setting_still_does():
    WAYS["everything"]()
    with full_precision(CPU):
        pass
    torch.backends.fp32_precision = "ieee"
    assert products_are_exact()


def test_a_thread_that_leaves_first_does_not_restore_the_settings_under_another():
    WAYS["high"]()
    before = settings()
    entered = threading.Event()
    may_leave = threading.Event()

    def hold():
        with full_precision(CPU):
            entered.set()
            may_leave.wait()

    other = threading.Thread(target=hold)
    other.start()
    entered.wait()
    with full_precision(CPU):
        may_leave.set()
        other.join()
        assert products_are_exact()
    assert settings() == before


def test_the_block_compiles_whole_and_still_turns_autocast_off():
    def square(matrix):
        with full_precision(matrix):
            return matrix @ matrix

    WAYS["high"]()
    with torch.autocast("cpu"):
        assert torch.compile(square, fullgraph=True, backend="eager")(torch.eye(3)).dtype == torch.float32


class Products(TorchDispatchMode):
    """Notes, for each product of float32 matrices, whether a GPU would have been allowed TF32."""

    def __init__(self):
        super().__init__()
        self.allowed = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ in ("mm", "bmm", "addmm", "baddbmm") and args[0].dtype == torch.float32:
            self.allowed.add(torch.backends.cuda.matmul.fp32_precision == "tf32")
        return func(*args, **(kwargs or {}))


def test_estimates_and_tests_never_use_tf32():
    x, y = depbench.task("gaussian", dim=2).sample(100)
    WAYS["high"]()
    with Products() as products:
        depbench.estimate("cca", x, y, dtype="float32")
        depbench.estimate("mine", x, y, dtype="float32", steps=2)
        depbench.estimate("chi2-mc", depbench.task("gaussian", dim=2), dtype="float32")
        depbench.independence_test("hsic", x, y, dtype="float32", permutations=19)
    assert products.allowed == {False}


def test_no_penalty_learns_or_scores_with_tf32():
    code = torch.randn(64, 1)
    s = code + torch.randn(64, 1)
    WAYS["high"]()
    with Products() as products:
        for name in PENALTIES:
            penalty = depbench.penalty(name)
            penalty.update(code, s)
            penalty(code, s)
            assert True not in products.allowed, name
    assert products.allowed == {False}


@pytest.mark.parametrize("way", ["high", "allow_tf32", "switch", "everything"])
def test_a_record_says_whether_tf32_was_on(way):
    assert provenance.settings("cuda")["precision"]["matmul"] == "highest"
    WAYS[way]()
    assert provenance.settings("cuda")["precision"] == {"matmul": "high", "matmul_tf32": True, "convolution_tf32": True}


def test_a_numbered_cpu_is_the_cpu():
    assert str(check_device("cpu:0")) == "cpu"
    assert is_cpu("cpu:0") and not is_cpu("cuda:1")


def test_a_numbered_cpu_works_wherever_a_device_is_taken():
    x, y = depbench.task("gaussian").sample(100)
    assert depbench.estimate("hsic", x, y, device="cpu:0") == depbench.estimate("hsic", x, y)
    assert depbench.independence_test("hsic", x, y, device="cpu:0") == depbench.independence_test("hsic", x, y)
    assert {cell.device for cell in plan(Request("timing", "smoke", "cpu:0")).cells} == {"cpu"}


def test_a_gpu_must_exist(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert str(check_device("cuda:1")) == "cuda:1"
    with pytest.raises(InputError, match="no such CUDA device"):
        check_device("cuda:2")
