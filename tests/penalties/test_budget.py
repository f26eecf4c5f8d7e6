import copy
import io
import os
import runpy
import socket
import subprocess
import sys
import warnings
from unittest.mock import Mock

import pytest
import torch
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.optim.swa_utils import AveragedModel

import depbench
from depbench import Budget, DepbenchWarning, InputError


def unfair_batch(rows=256):
    s = torch.randint(2, (rows,))
    return (torch.randn(rows) + s).sigmoid(), s


def declared(name="cca", **levels):
    penalty = depbench.penalty(name, levels={"s": 2, **levels})
    penalty.validate = False
    return penalty


@settings(max_examples=5)
@given(st.integers(0, 99), st.integers(2, 4))
def test_the_reading_is_fairlearns_gap(seed, groups):
    torch.manual_seed(seed)
    s, y, weight = torch.randint(groups, (2000,)), torch.randint(2, (2000,)), torch.randint(1, 4, (2000,))
    probability = (torch.randn(2000) + s * (y - 0.2)).sigmoid()
    decided = (probability > 0.5).long().numpy()
    for of, z, peer in (("parity", None, demographic_parity_difference), ("odds", y, equalized_odds_difference)):
        budget = Budget(depbench.penalty("cca"), limit=0.3, of=of)  # So loose that no noise is excused.
        budget(probability, s, z=z, weight=weight)
        expected = peer(y.numpy(), decided, sensitive_features=s.numpy(), sample_weight=weight.numpy())
        assert budget.reading == pytest.approx(expected, abs=1e-5)


def test_the_loss_is_the_weighted_penalty_of_soft_decisions_and_its_model_is_updated():
    budget, alone = Budget(depbench.penalty("chi2-mc"), 0.02), depbench.penalty("chi2-mc")
    for _ in range(5):
        probability, s = unfair_batch()
        soft = ((3 * probability.logit()).sigmoid() + torch.arange(256) * (5**0.5 - 1) / 2 % 1) / 2
        alone.update(soft, s)
        assert float(budget(probability, s)) == pytest.approx(budget.weight * float(alone(soft, s)), rel=1e-3)
    assert budget.weight > 1 and list(budget.parameters()) == []


def test_a_batch_is_checked_once(monkeypatch):
    budget = Budget(depbench.penalty("chi2-mc"), 0.02)
    check = Mock(wraps=budget.penalty.checked_batch)
    monkeypatch.setattr(budget.penalty, "checked_batch", check)
    budget(*unfair_batch())
    assert check.call_count == 1


def test_a_penalty_with_its_own_update_is_given_the_users_shapes():
    class Own(depbench.Penalty):
        def update(self, code, s, z=None):
            self.shapes = (code.shape, s.shape)

        def score(self, stratum):
            return stratum.code.var()

    budget = Budget(Own(), 0.02)
    assert budget(*unfair_batch()) > 0 and budget.penalty.shapes == ((256,), (256,))


@pytest.mark.parametrize("scale", [0.1, 10.0])
def test_the_weight_settles_at_the_lagrange_multiplier(scale):
    """Minimising (a − 1)² + w · scale · a² under scale · a² ≤ scale / 16 gives a = 1/4 at w = 3 / scale."""

    class Square(depbench.Penalty):
        def score(self, stratum):
            return scale * stratum.code.mean().square()

    budget, a = Budget(Square(), limit=scale / 16, of="penalty"), torch.ones((), requires_grad=True)
    for _ in range(700):
        loss = (a - 1).square() + budget(a.expand(8), torch.arange(8) % 2)
        a.data -= 0.02 * torch.autograd.grad(loss, a)[0]
    assert budget.weight == pytest.approx(3 / scale, rel=0.05)
    assert budget.reading == pytest.approx(scale / 16, rel=0.1)


@pytest.mark.filterwarnings("error::depbench.DepbenchWarning")
def test_adult_ends_near_the_limit_with_no_tuning(real_data, root):
    adult_run = runpy.run_path(root / "scripts" / "budget-table")["adult_run"]
    run = adult_run("chi2-mc", fold=10, official=True, steps=800)
    assert run.gap <= 0.035 and run.accuracy >= 0.82  # One run's gap has a standard deviation near 0.01.


def test_a_steady_gap_is_held_inside_the_limit():
    """The groups' rates differ by 0.02 exactly, which noise would take over the limit in half of all runs."""
    s = torch.arange(200) // 100
    probability = torch.where(torch.arange(200) % 100 < 30 + 2 * s, 0.9, 0.1)
    tight, loose = Budget(depbench.penalty("cca"), 0.02), Budget(depbench.penalty("cca"), 0.03)
    for budget in (tight, loose):
        run_on(budget, lambda: (probability, s), 50)
        before = budget.weight
        run_on(budget, lambda: (probability, s), 20)
        assert (budget.weight > before) == (budget is tight)


def run_on(budget, batches, steps):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DepbenchWarning)
        for _ in range(steps):
            budget(*batches())
    return [str(each.message) for each in caught if each.category is DepbenchWarning]


def test_a_limit_that_is_not_met_gives_one_warning():
    budget = Budget(depbench.penalty("cca"), 0.02)
    assert run_on(budget, unfair_batch, 100) == []
    (message,) = run_on(budget, unfair_batch, 250)
    assert "not being met" in message and [doubt.code for doubt in budget.doubts] == ["budget-not-met"]


def test_collapsed_scores_give_one_warning_and_the_weight_backs_off():
    budget = Budget(depbench.penalty("cca"), 0.02)
    (message,) = run_on(budget, lambda: (0.2 + 0.01 * torch.rand(64), torch.randint(2, (64,))), 300)
    assert "collapsed" in message and [doubt.code for doubt in budget.doubts] == ["budget-collapsed"]
    assert budget.weight < 0.1


def test_the_noise_of_small_groups_does_not_drive_the_weight_up():
    shares = torch.tensor([0.9, 0.05, 0.02, 0.01, 0.01, 0.01])
    budget = Budget(depbench.penalty("cca"), 0.02)
    assert run_on(budget, lambda: (torch.rand(128), torch.multinomial(shares, 128, True)), 300) == []
    assert budget.weight < 1


def test_a_restored_budget_goes_on_as_the_original_does():
    original, restored = (Budget(depbench.penalty("chi2-mc"), 0.02) for _ in range(2))
    run_on(original, unfair_batch, 10)
    torch.save(original.state_dict(), file := io.BytesIO())
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    batch = unfair_batch()
    assert torch.equal(restored(*batch), original(*batch))
    assert (restored.weight, restored.reading) == (original.weight, original.reading)


def test_eval_mode_a_nan_batch_and_rows_of_weight_zero_leave_no_trace():
    budget = Budget(declared(), 0.02)
    run_on(budget, unfair_batch, 3)
    twin = copy.deepcopy(budget)
    probability, s = unfair_batch()
    budget.eval()(probability, s)
    budget.train()(probability * torch.nan, s)
    assert (budget.weight, budget.reading) == (twin.weight, twin.reading)
    known = torch.arange(256) < 200
    budget(probability, torch.where(known, s, torch.nan), weight=known.float())
    twin(probability[:200], s[:200])
    assert (budget.weight, budget.reading) == pytest.approx((twin.weight, twin.reading))


def test_it_compiles_whole_and_reads_no_value():
    eager, budget = (Budget(declared(z=2), 0.02, of="odds") for _ in range(2))
    compiled = torch.compile(budget, fullgraph=True, backend="eager")
    for _ in range(3):
        probability, s = unfair_batch()
        y = torch.randint(2, (256,))
        losses = [each(probability.requires_grad_(), s, z=y) for each in (eager, compiled)]
        torch.testing.assert_close(*(torch.autograd.grad(loss, probability)[0] for loss in losses))
    assert budget.weight == pytest.approx(eager.weight)
    on_meta = [tensor.detach().to("meta") for tensor in (probability, s, y)]
    eager.to("meta")(on_meta[0].requires_grad_(), *on_meta[1:]).backward()


@pytest.mark.filterwarnings("ignore::depbench.DepbenchWarning")
@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda p, s: Budget("hsic", 0.02), "takes a penalty"),
        (lambda p, s: Budget(declared(), 0), "limit"),
        (lambda p, s: Budget(declared(), 2), "limit"),
        (lambda p, s: Budget(declared(), 0.02, of="parety"), "parity"),
        (lambda p, s: Budget(declared(), 0.02, of="odds")(p, s), "z=y"),
        (lambda p, s: Budget(declared(), 0.02, of="odds")(p, s, z=s.float()), "levels="),
        (lambda p, s: Budget(declared(), 0.02)(p[:, None].expand(-1, 3), s), "of='penalty'"),
        (lambda p, s: Budget(depbench.penalty("cca"), 0.02)(p.logit(), s), "sigmoid"),
        (lambda p, s: Budget(depbench.penalty("cca"), 0.02)(p, 128 * s), "Number them from 0"),
    ],
)
def test_bad_input_is_an_error_that_names_the_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call(*unfair_batch())


def test_released_states_load_whole(root):
    for key, saved in torch.load(root / "tests" / "fixtures" / "budgets-1.pt", weights_only=True).items():
        name, of = key.split()
        budget = Budget(depbench.penalty(name), 0.02, of=of)
        budget.load_state_dict(saved["state"], strict=True)
        assert (budget.weight, budget.reading) == pytest.approx((saved["weight"], saved["reading"]), rel=1e-5)
        probability, s, y = saved["next_batch"]
        value = float(budget(probability, s, z=y if of == "odds" else None)) / budget.weight
        assert budget.reading == pytest.approx(saved["next_reading"], rel=1e-3)
        assert value == pytest.approx(saved["next_penalty"], rel=1e-3) or name == "auto"  # It draws random features.


def test_a_compiled_budget_warns():
    budget = torch.compile(Budget(declared(), 0.02), fullgraph=True, backend="aot_eager")
    (message,) = run_on(budget, unfair_batch, 300)
    assert "not being met" in message


# In trainers.


def cast_buffers(budget, dtype):
    """As FSDP does."""
    for buffer in budget.buffers():
        buffer.data = buffer.to(dtype) if buffer.is_floating_point() else buffer
    return budget


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("cast", [lambda budget, dtype: nn.Sequential(budget).to(dtype)[0], cast_buffers])
def test_half_precision_changes_neither_the_reading_nor_the_weight(dtype, cast):
    exact, half = Budget(depbench.penalty("chi2-mc"), 0.02), cast(Budget(depbench.penalty("chi2-mc"), 0.02), dtype)
    s = torch.arange(4096) % 2
    for _ in range(60):
        probability = (torch.randn(4096) + 0.12 * s).sigmoid().to(dtype)
        expected = float(exact(probability.float(), s))
        with torch.autocast("cpu", dtype):
            loss = float(half(probability, s))
    assert half.reading == pytest.approx(0.048, abs=0.008)  # Φ(0.12) − ½
    assert (half.reading, half.weight, loss) == pytest.approx((exact.reading, exact.weight, expected), rel=1e-4)
    assert half.to(dtype).reading == pytest.approx(exact.reading, rel=1e-4)


def trained(budget, calls, steps, between_steps=lambda step: None):
    """The coefficients of a logistic model, one of whose two inputs is a proxy of s. A step has 128 rows."""
    generator = torch.Generator().manual_seed(0)
    coefficients = torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([coefficients], lr=0.05)
    for step in range(steps):
        s = torch.randint(2, (128,), generator=generator)
        x = torch.randn(128, 2, generator=generator) + torch.stack([0 * s, 2 * s - 1], 1)
        optimizer.zero_grad()
        for rows in torch.arange(128).chunk(calls):
            probability = (x[rows] @ coefficients).sigmoid()
            loss = (probability - (x[rows].sum(1) > 0).float()).square().mean() + budget(probability, s[rows])
            (loss / calls).backward()
        optimizer.step()
        between_steps(step)
    return coefficients.detach()


@pytest.mark.parametrize(("name", "calls"), [("chi2-mc", 4), ("chi2-kde", 8), ("cca", 16)])
def test_accumulated_gradients_train_as_one_batch_does(name, calls):
    whole, split = (Budget(depbench.penalty(name), 0.02) for _ in range(2))
    torch.testing.assert_close(trained(split, calls, 30), trained(whole, 1, 30), atol=0.04, rtol=0)
    assert (split.weight, split.reading) == pytest.approx((whole.weight, whole.reading), rel=0.05)


def test_a_compiled_budget_follows_accumulation_too():
    torch.compiler.reset()
    eager, budget = Budget(declared(), 0.02), Budget(declared(), 0.02)
    compiled = torch.compile(budget, fullgraph=True, backend="eager")
    torch.testing.assert_close(trained(compiled, 4, 5), trained(eager, 4, 5))
    assert budget.weight == pytest.approx(eager.weight)


def test_another_models_optimiser_does_not_slow_a_loop_that_has_none():
    undisturbed, budget = Budget(depbench.penalty("cca"), 0.02), Budget(depbench.penalty("cca"), 0.02)
    batch = unfair_batch()
    run_on(undisturbed, lambda: batch, 20)
    for _ in range(4):
        run_on(budget, lambda: batch, 5)
        torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()
    assert budget.weight == undisturbed.weight


@pytest.mark.parametrize("name", ["auto", "chi2-mc", "infonce"])
@pytest.mark.parametrize("use_buffers", [False, True])
def test_an_averaged_model_follows_the_weight(name, use_buffers):
    model = nn.ModuleDict({"layer": nn.Linear(1, 1), "budget": Budget(depbench.penalty(name), 0.02)})
    averaged = AveragedModel(model, use_buffers=use_buffers)
    trained(model["budget"], 1, 4, lambda step: averaged.update_parameters(model))
    assert 1 < averaged.module["budget"].weight <= model["budget"].weight
    assert averaged.eval().module["budget"](*unfair_batch()).isfinite()


LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
RANK = """
import sys, torch, depbench
from torch import distributed, nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))
        self.budget = depbench.Budget(depbench.penalty("chi2-mc"), 0.02)

    def forward(self, logits, s):
        return self.budget((self.scale * logits).sigmoid(), s)

rank, port, folder = int(sys.argv[1]), sys.argv[2], sys.argv[3]
distributed.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
model = nn.parallel.DistributedDataParallel(Model())
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
outside, alone = (depbench.Budget(depbench.penalty("cca"), 0.02, sync=sync) for sync in (True, False))
for logits, s in torch.load(f"{folder}/batches.pt"):
    model(logits[rank], s[rank]).backward()
    for budget in (outside, alone):
        budget(logits[rank].sigmoid(), s[rank])
    optimizer.step()
torch.save([(each.weight, each.reading) for each in (model.module.budget, outside, alone)], f"{folder}/{rank}.pt")
distributed.destroy_process_group()
"""


def test_ranks_share_the_weight_that_one_process_finds_on_all_their_rows(tmp_path):
    s = torch.randint(2, (12, 2, 64))
    s[:6, 1] = 0  # The second rank's first batches lack a group.
    logits = torch.randn(12, 2, 64) + s
    torch.save(list(zip(logits, s, strict=True)), tmp_path / "batches.pt")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, str(rank), str(port), tmp_path],
            env=os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK},
        )
        for rank in range(2)
    ]
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    single = Budget(depbench.penalty("cca"), 0.02)
    for step_logits, step_s in zip(logits, s, strict=True):
        single(step_logits.flatten().sigmoid(), step_s.flatten())
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert first[0] == second[0] == first[1] == second[1] == pytest.approx((single.weight, single.reading))
    assert first[2] != second[2]
