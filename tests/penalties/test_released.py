"""Every penalty against the values, gradients and saved states of releases 4737c6a and ebe7dd9."""

import pytest
import torch

import depbench

from .released_cases import FORMS, NEURAL, STATES, WIDE_STATES, Case, cases, resumed, resumed_wide, state_batch, summary

pytestmark = pytest.mark.filterwarnings("error::depbench.core.errors.DepbenchWarning")

# Relative to the value, and to the gradient's length.
TOLERANCE = {torch.float64: 1e-6, torch.float32: 5e-3}
FLOOR = {torch.float64: 1e-8, torch.float32: 2e-6}


@pytest.fixture(scope="module")
def released(root):
    return torch.load(root / "tests" / "fixtures" / "penalties-1.pt", weights_only=True)


def assert_same(found, expected, dtype, label):
    sizes = torch.stack([expected[0].abs(), *[expected[1]] * 3])
    assert ((found - expected[:4]).abs() <= TOLERANCE[dtype] * sizes + FLOOR[dtype]).all(), (label, found, expected)


def check_form(form, released, dtype, declared, step=1):
    name, options = FORMS[form]
    for case, expected in list(zip(cases(form), released["results"][form], strict=True))[::step]:
        penalty = depbench.penalty(name, **options, levels=case.levels if declared else None)
        penalty.validate = not declared
        if expected.isnan().all():
            with pytest.raises(depbench.InputError):
                penalty(*case.batch(0, dtype))
            continue
        for number in range(case.updates):
            penalty.update(*case.batch(number + 1, dtype))
        is_table = case.code == "labels" and case.levels["s"] is not None
        if case.z == "quantity" and name != "chi2-kde":
            continue  # That release removed a continuous z from the mean alone.
        # Critics, and two sides of labels, are computed in float32.
        assert_same(
            summary(case, penalty, dtype), expected, torch.float32 if form in NEURAL or is_table else dtype, case
        )
        assert list(penalty.counts.values()) == expected[4:].tolist(), case


@pytest.mark.parametrize("form", FORMS)
def test_released_calls_keep_their_values_gradients_and_counts(released, form):
    check_form(form, released, torch.float64, declared=False)


@pytest.mark.parametrize("form", [form for form in FORMS if form not in NEURAL])
def test_masks_give_the_released_values_gradients_and_counts(released, form, blind):
    check_form(form, released, torch.float64, declared=True, step=2)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("declared", [False, True])
def test_float32_stays_near_them(released, form, declared, request):
    if declared:
        request.getfixturevalue("blind")
    check_form(form, released, torch.float32, declared, step=7)


@pytest.mark.parametrize("declared", [False, True])
def test_released_states_load_whole_and_go_on_as_they_would_have(released, declared, request):
    if declared:
        request.getfixturevalue("blind")
    for saved in released["states"].values():
        case = Case(*saved["case"])
        penalty = depbench.penalty(case.form, levels=case.levels if declared else None)
        penalty.load_state_dict(saved["state"], strict=True)
        assert penalty.counts["batches"] == 2
        assert_same(summary(case, penalty, torch.float32), saved["results"][0], torch.float32, case)
        penalty.update(*case.batch(3, torch.float32))
        assert_same(summary(case, penalty, torch.float32), saved["results"][1], torch.float32, case)


@pytest.fixture(scope="module")
def later_states(root):
    return torch.load(root / "tests" / "fixtures" / "penalties-2.pt", weights_only=True)


@pytest.mark.parametrize("key", STATES)
def test_later_states_load_whole_and_go_on_as_they_would_have(later_states, key):
    name, options, _ = STATES[key]
    penalty = depbench.penalty(name, **options)
    penalty.load_state_dict(later_states[key]["state"], strict=True)
    torch.testing.assert_close(resumed(penalty, options), later_states[key]["values"], rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(("key", "steps"), [("auto", 2), ("auto, never updated", 5)])
def test_an_older_loop_without_update_starts_to_learn_when_it_is_resumed(later_states, key, steps):
    penalty = depbench.penalty("auto")
    penalty.load_state_dict(later_states[key]["state"])
    for number in range(20):
        penalty(*state_batch({}, number))
    assert (penalty.state_dict()["_steps"] == steps).all()


@pytest.fixture(scope="module")
def wide_states(root):
    return torch.load(root / "tests" / "fixtures" / "penalties-3.pt", weights_only=True)


@pytest.mark.parametrize("name", WIDE_STATES)
def test_wide_states_load_whole_and_go_on_as_they_would_have(wide_states, name):
    penalty = depbench.penalty(name, **WIDE_STATES[name])
    penalty.load_state_dict(wide_states[name]["state"], strict=True)
    torch.testing.assert_close(resumed_wide(penalty), wide_states[name]["values"], rtol=1e-3, atol=1e-6)


def test_a_wide_state_of_version_1_keeps_all_that_it_had_inside_a_model(wide_states):
    saved = wide_states["auto, version 1"]
    model = torch.nn.ModuleDict({"erase": depbench.penalty("auto")})
    model.load_state_dict({f"erase.{key}": tensor for key, tensor in saved.items()}, strict=True)
    loaded = model["erase"].state_dict()
    assert all(torch.equal(loaded[key], tensor) for key, tensor in saved.items()) and not loaded["_means"].any()
    assert resumed_wide(model["erase"]).isfinite().all()
