import copy
import io
import runpy
import warnings
from unittest.mock import Mock

import pytest
import torch
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference
from hypothesis import given, settings
from hypothesis import strategies as st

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
    adult_run = runpy.run_path(root / "scripts" / "penalty-tables")["adult_run"]
    gap, accuracy, _ = adult_run("chi2-kde", seed=0)
    # One split's gap has a standard error near 0.007, around a mean of 0.026.
    assert gap <= 0.04 and accuracy >= 0.825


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
