"""Awkward kinds of column read as their plain form does, or say why not."""

import datetime

import numpy as np
import pandas as pd
import pyarrow
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import depbench
from depbench import InputError
from depbench.core.inputs import check_samples

ROWS = 200
STEPS = np.random.default_rng(0).permutation(ROWS) * 3
NOISE = np.random.default_rng(1).normal(size=ROWS)
DAYS = pd.Series(pd.Timestamp("2021-03-01 15:05") + pd.to_timedelta(STEPS, unit="D"))
MINUTES = pd.Series(pd.Timestamp("2021-03-01") + pd.to_timedelta(2 * STEPS, unit="min"))


def assert_is_steps(column):
    """Up to a shift and a positive factor, which change no result."""
    data = check_samples(column, NOISE)
    values = data.x.continuous[:, 0].numpy()
    assert (values - values.min()) / np.ptp(values) == pytest.approx(STEPS / STEPS.max(), abs=1e-9)
    assert data.notes == ()


TIMES = {
    "Arrow nanoseconds": DAYS.astype("timestamp[ns][pyarrow]"),
    "Arrow, zoned": DAYS.dt.tz_localize("UTC").astype(pd.ArrowDtype(pyarrow.timestamp("us", "Asia/Tokyo"))),
    "Arrow dates": DAYS.dt.date.astype("date32[pyarrow]"),
    "Arrow durations": (DAYS - DAYS.min()).astype("duration[ns][pyarrow]"),
    "Arrow clock": MINUTES.dt.time.astype("time64[us][pyarrow]"),
    "periods": DAYS.dt.to_period("D"),
    "a list of periods": list(DAYS.dt.to_period("D")),
    "clock times": MINUTES.dt.time,
    "clock times in a zone": [time.replace(tzinfo=datetime.UTC) for time in MINUTES.dt.time],
}


@pytest.mark.parametrize("name", TIMES)
def test_times_of_any_type_are_their_plain_numbers(name):
    assert_is_steps(TIMES[name])


@pytest.mark.parametrize(
    "form",
    [
        "%d-%b-%y",
        "%Y.%m.%d",
        "%b %d, %Y %I:%M %p",
        "%d/%m/%Y",
        "%m/%d/%Y %H:%M",
        "%d.%m.%y",
        "%Y-%m-%dT%H:%M:%SZ",
        "%A, %d %B %Y",
        "%d%b%Y",
    ],
)
def test_dates_in_text_are_times(form):
    assert_is_steps(DAYS.dt.strftime(form))


@pytest.mark.parametrize("form", ["%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S%p"])
def test_clock_times_in_text_are_times(form):
    assert_is_steps(MINUTES.dt.strftime(form))


def test_dates_that_could_swap_or_that_disagree_are_an_error():
    early = DAYS[DAYS.dt.day <= 12].dt.strftime("%d/%m/%Y")
    with pytest.raises(InputError, match=r"either way round.*dayfirst"):
        check_samples(early, NOISE[: len(early)])
    with pytest.raises(InputError, match="'02/17/2024' is not a date with the day first"):
        check_samples(["16/02/2024", "02/17/2024", "18/02/2024"], [1, 2, 3])


@pytest.mark.parametrize(
    "form",
    ["{}", " {:.1f} ", "{:e}", "{} kg", "{}kg", "{} months", "{} USD", "USD {}", "₹{}", "Rs. {}", "{} m²", "{} km/h"],
)
def test_numbers_in_text_are_numbers_whatever_their_one_unit(form):
    assert_is_steps([form.format(step) for step in STEPS])


def test_a_plural_is_the_same_unit_and_another_unit_is_an_error():
    assert_is_steps([f"{step // 3} month{'s' * int(step != 3)}" for step in STEPS])
    weights = pd.Series([f"{step} {'lb' if step == 9 else 'kg'}" for step in STEPS], name="weight")
    with pytest.raises(InputError, match=r"'weight' of x.*'9 lb' are in different units"):
        check_samples(weights, NOISE)


@given(st.lists(st.integers(-(10**9), 10**9), min_size=4, max_size=12, unique=True), st.sampled_from(["$", "€", "₹"]))
def test_amounts_with_thousands_marks_keep_their_value(amounts, sign):
    cents = np.array(amounts) / 100
    found = check_samples([f"{sign}{amount:,.2f}" for amount in cents], range(len(cents))).x.continuous[:, 0]
    assert (found - found[0]).numpy() == pytest.approx(cents - cents[0], abs=1e-6)


@pytest.mark.parametrize(
    "labels", [["1st", "2nd", "3rd"], ["1", "2", "3+"], ["site 1", "site 2"], ["18-24", "25-34"], ["NA", "EU"]]
)
def test_labels_with_digits_stay_labels(labels):
    data = check_samples(labels * 20, NOISE[: 20 * len(labels)])
    assert data.x.is_discrete and data.x.codes().unique().numel() == len(labels)


def test_repeated_whole_numbers_in_text_stay_labels_and_say_so():
    data = check_samples((np.arange(ROWS) % 50).astype(str), NOISE)
    assert data.x.is_discrete and "whole numbers as text" in data.notes[0]


@pytest.mark.parametrize("twin", ["new york", "New\u00a0York", "\uff2e\uff45\uff57 York", "New York.", "New York "])
def test_labels_that_differ_only_in_spelling_draw_a_warning(twin):
    labels = ["New York", "Oslo", twin, "Oslo"] * 50
    for column in (labels, pd.Categorical(labels)):
        (note,) = check_samples(column, NOISE).notes
        assert repr(twin) in note and "taken as different labels" in note


MATRIX = np.c_[STEPS * (STEPS > 300), NOISE * (NOISE > 0)]


class OnlyArrow:
    """A data frame of another library, which offers nothing but the Arrow interface."""

    def __arrow_c_stream__(self, requested_schema=None):
        return pyarrow.table({"a": MATRIX[:, 0], "b": MATRIX[:, 1]}).__arrow_c_stream__(requested_schema)


CONTAINERS = {
    "CSR matrix": sparse.csr_matrix(MATRIX),
    "COO array": sparse.coo_array(MATRIX),
    "sparse tensor": torch.tensor(MATRIX).to_sparse(),
    "sparse frame": pd.DataFrame(MATRIX).astype(pd.SparseDtype(float, 0.0)),
    "Arrow table": pyarrow.table(OnlyArrow()),
    "Arrow batch": pyarrow.table(OnlyArrow()).to_batches()[0],
    "Arrow table with an index": pyarrow.table(pd.DataFrame(MATRIX, STEPS, ["a", "b"])),
    "Arrow interface": OnlyArrow(),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_sparse_and_arrow_data_equal_the_dense(name):
    found = check_samples(CONTAINERS[name], pyarrow.array(NOISE))
    dense = check_samples(MATRIX, NOISE)
    assert torch.equal(found.x.columns(), dense.x.columns()) and torch.equal(found.y.columns(), dense.y.columns())


def test_a_sparse_matrix_that_is_too_large_is_refused_unexpanded():
    with pytest.raises(InputError, match="10,000,000,000 cells in the dense form of x"):
        check_samples(sparse.coo_array((100_000, 100_000)), np.arange(100_000))


def test_site_numbers_are_labels_as_z_and_as_a_side(r):
    site = r.permutation(np.repeat(np.arange(100), 20))
    a, b = 0.5 * r.normal(size=100)[site] + r.normal(size=(2, 2000))
    given_site = check_samples(a, b, site)
    assert given_site.z.is_discrete and "act as codes" in given_site.notes[0]
    assert depbench.estimate("hsic", site, a).value == depbench.estimate("hsic", site, a, discrete={"x": True}).value
    assert not check_samples(site, a, discrete={"x": False}).x.is_discrete


def test_a_quantity_in_whole_numbers_is_never_taken_for_codes(r):
    for _ in range(10):
        age = r.integers(18, 90, 1500)
        visits = r.geometric(0.03, 1500)
        noise = r.normal(size=1500)
        for whole in (age, visits):
            others = np.c_[whole, np.sin(whole / 5) + 0.1 * noise, whole * noise, noise, noise > 2.3]
            assert not check_samples(whole, others).x.is_discrete


def test_many_ratings_or_flags_are_numbers_and_a_few_stay_one_label(r):
    ratings = r.integers(1, 6, (600, 10))
    flags = r.random((600, 30)) < 0.5
    y = ratings.sum(1) + flags.sum(1) + r.normal(size=600)
    for many in (ratings, flags):
        found = depbench.estimate("dcor", many, y)
        assert found.value == pytest.approx(depbench.estimate("dcor", many, y, discrete={"x": False}).value)
        assert any("read as numbers" in warning for warning in found.warnings)
    assert check_samples(np.array(["no", "yes"])[flags.astype(int)], y).x.continuous.shape == (600, 30)
    assert check_samples(np.array(list("-abcde"))[ratings], y).x.continuous.shape == (600, 40)
    assert check_samples(ratings[:, :2], y).x.is_discrete
    assert check_samples(ratings, y, discrete={"x": True}).x.is_discrete


def test_a_totals_row_is_left_out_and_an_outlier_is_not(r):
    x, y = r.gamma(2, size=(2, ROWS)).round(2)
    found = depbench.estimate("hsic", np.r_[x, x.sum()], np.r_[y, y.sum()])
    assert found.value == depbench.estimate("hsic", x, y).value
    assert any(f"row {ROWS}" in warning and "totals row" in warning for warning in found.warnings)
    assert len(check_samples(np.r_[x, 2 * x.sum()], np.r_[y, 1e9])) == ROWS + 1


def test_one_row_for_each_combination_draws_a_warning_about_counts():
    x, y = np.indices((3, 4)).reshape(2, -1)
    assert "table of counts" in check_samples(np.tile(x, 4), np.tile(y, 4)).notes[0]
    assert check_samples(np.tile(x, 4), np.sort(np.tile(y, 4))[::-1] % 3 + np.tile(x, 4)).notes == ()


def test_groups_follow_the_rows_that_are_dropped():
    data = check_samples([1, np.nan, 3, 4, 5], range(5), groups=["a", "a", None, "b", "a"], dropna=True)
    assert len(data) == 3 and data.groups[0] == data.groups[2] != data.groups[1]


def test_float32_samples_are_centred_before_they_are_rounded():
    found = check_samples(NOISE + 1e9, NOISE, dtype=torch.float32)
    assert found.x.continuous.dtype == torch.float32
    assert found.x.continuous.numpy() == pytest.approx(found.y.continuous.numpy(), abs=1e-6)


def test_several_label_columns_in_z_stay_strata_while_their_rows_repeat(r):
    z = r.integers(0, 3, (120, 3))
    x, y = r.normal(size=(2, 120))
    assert depbench.estimate("hsic", x, y, z).value == depbench.estimate("hsic", x, y, z, discrete={"z": True}).value


def test_counts_with_many_or_rare_levels_are_numbers_except_as_strata(r):
    rate = r.gamma(2, size=5000)
    for counts in (r.poisson(3 * rate), r.poisson(0.9 * rate), r.poisson(4 * rate) * (r.random(5000) < 0.4)):
        data = check_samples(counts, counts + r.poisson(rate), counts)
        assert (data.x.is_discrete, data.y.is_discrete, data.z.is_discrete) == (False, False, True)
    assert check_samples(r.binomial(10, 0.3, 5000), rate).x.is_discrete


def test_many_classes_stay_labels_and_ages_do_not(r):
    noise = r.normal(size=5000)
    for classes in (r.integers(40, size=5000), np.arange(5000) % 30, r.geometric(0.1, 5000).clip(max=40)):
        image = np.c_[np.zeros((5000, 20)), r.normal(size=(41, 20))[classes] + noise[:, None]]
        assert check_samples(classes, image).x.is_discrete
    classes = r.integers(40, size=5000)
    assert check_samples(classes, noise).x.is_discrete and check_samples(classes, classes + 0.2 * noise).x.is_discrete
    assert not check_samples(18 + classes, classes + 20 * noise).x.is_discrete


def test_site_numbers_are_found_among_many_columns(r):
    site = r.permutation(np.repeat(np.arange(100), 20))
    a = r.normal(size=100)[site] + r.normal(size=2000)
    noise = r.normal(size=(2000, 100))
    assert check_samples(np.c_[noise, site], a).x.discrete.shape[1] == 1
    assert check_samples(np.c_[noise[:, :37], a, noise[:, 37:]], noise[:, 0], site).z.is_discrete


VECTORS = {
    "a series of arrays": pd.Series(list(MATRIX)),
    "a series of lists": pd.Series(MATRIX.tolist()),
    "a series of text": pd.Series(map(str, MATRIX.tolist())),
    "a frame": pd.DataFrame({"emb": list(MATRIX)}),
    "an object array": pd.Series(list(MATRIX)).to_numpy(),
    "tensors with gradients": list(torch.tensor(MATRIX, requires_grad=True)),
    "Arrow lists": pyarrow.array(MATRIX.tolist()),
    "Arrow lists in pandas": pd.Series(MATRIX.tolist(), dtype=pd.ArrowDtype(pyarrow.list_(pyarrow.float64(), 2))),
}


@pytest.mark.parametrize("name", VECTORS)
def test_a_column_of_vectors_equals_the_matrix(name):
    assert depbench.estimate("hsic", VECTORS[name], NOISE).value == depbench.estimate("hsic", MATRIX, NOISE).value


def test_values_are_refused_as_the_discrete_columns():
    with pytest.raises(InputError, match="names of columns"):
        depbench.estimate("hsic", MATRIX, NOISE, discrete={"x": list(STEPS % 2)})
