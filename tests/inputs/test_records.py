"""Dicts and lists of dicts."""

from collections import defaultdict, deque
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from oracles import assert_fit, batch_fit, make_rows
from streamridge import InputError, Receipt, StreamingRidge
from streamridge.terms import Category

X, Y = make_rows(30, 3)
RECORDS = [dict(zip(("temp", "load", "wind"), row, strict=True)) for row in X.tolist()]


@pytest.fixture
def ridge():
    ridge = StreamingRidge()
    ridge.update(RECORDS, Y)
    return ridge


def test_the_order_of_keys_is_irrelevant():
    rng = np.random.default_rng(0)
    shuffled = [RECORDS[0], *({key: record[key] for key in rng.permutation(list(record))} for record in RECORDS[1:])]
    ridge = StreamingRidge()
    for record, y in zip(shuffled[:10], Y, strict=False):
        ridge.update_one(record, y)
    ridge.update(shuffled[10:20], Y[10:20])
    ridge.update(deque(shuffled[20:]), Y[20:])
    coef, intercept = batch_fit(X, Y)
    assert ridge.features == ("temp", "load", "wind")
    assert_fit(ridge.solve(), (coef, intercept))
    np.testing.assert_allclose(ridge.predict(shuffled), X @ coef + intercept)
    np.testing.assert_allclose([ridge.predict_one(record) for record in shuffled], X @ coef + intercept)


@pytest.mark.parametrize(
    "empty", [[], (), {}, pd.DataFrame(), np.empty((0, 5))], ids=lambda empty: type(empty).__name__
)
def test_an_empty_poll_does_nothing_even_as_the_first_call(empty, ridge):
    for model in (StreamingRidge(), ridge):
        before = model.to_bytes()
        assert model.update(empty, [], weights=[], source="log", offsets=[]) == Receipt()
        assert model.to_bytes() == before
        assert model.predict(empty).shape == (0,)


BAD = {
    "missing": {"temp": 1.0, "wind": 2.0},
    "missing from a defaultdict": defaultdict(float, temp=1.0, wind=2.0),
    **{repr(value)[:12]: RECORDS[0] | {"load": value} for value in (None, "n/a", "3.5", [1.0], 1j, 10**400, pd.NA)},
}


@pytest.mark.parametrize("kind", BAD)
def test_a_value_that_is_no_number_is_refused_by_name_and_never_read_as_zero(kind, ridge):
    record, before = BAD[kind], ridge.to_bytes()
    with pytest.raises(InputError, match="row 0: column 'load' is"):
        ridge.update_one(record, 1.0)
    with pytest.raises(InputError, match="row 1: column 'load' is"):
        ridge.update([RECORDS[0], record], [1.0, 2.0])
    assert ridge.to_bytes() == before
    with pytest.raises(InputError, match="column 'load' is"):
        ridge.predict_one(record)
    ridge.configure(on_invalid="skip")
    assert ridge.update_one(record, 1.0).learned == 0
    assert np.isnan(ridge.predict_one(record))


def test_other_kinds_of_number_key_and_record():
    ridge = StreamingRidge()
    ridge.update([{0: Decimal("1.5"), 1: True}, {1: np.float32(2), 0: np.int8(3)}], [1, 2])
    ridge.update_one(pd.Series({1: 5, 0: 4}), np.float32(4))
    assert_fit(ridge.solve(), batch_fit([[1.5, 1], [3, 2], [4, 5]], [1, 2, 4]))


def test_targets_may_be_records():
    ridge = StreamingRidge()
    ridge.update(RECORDS[:-1], [{"up": y, "down": -y} for y in Y[:-1]])
    ridge.update_one(RECORDS[-1], {"down": -Y[-1], "up": Y[-1]})
    assert ridge.targets == ("up", "down")
    assert_fit(ridge.solve(), batch_fit(X, np.column_stack([Y, -Y])))


def test_tombstones_and_junk_do_not_spoil_the_first_poll():
    ridge = StreamingRidge(on_invalid="skip")
    assert len(ridge.update([None, {}], [1, 2], source="log", offsets=[0, 1]).refused) == 2
    assert (ridge.columns, ridge.positions) == ((), {"log": 2})
    receipt = ridge.update([None, {"junk": 1}, *RECORDS], [0, 0, *Y])
    assert [refusal.row for refusal in receipt.refused] == [0, 1]
    assert_fit(ridge.solve(), batch_fit(X, Y))


def test_a_model_without_names_does_not_go_by_the_order_of_keys():
    ridge = StreamingRidge()
    ridge.update(X, Y)
    for call in (lambda: ridge.update_one(RECORDS[0], 1.0), lambda: ridge.predict_one(RECORDS[0])):
        with pytest.raises(InputError, match="without names"):
            call()
    assert ridge.predict_one({"x2": X[0, 2], "x0": X[0, 0], "x1": X[0, 1]}) == pytest.approx(ridge.predict_one(X[0]))


def test_later_keys_are_ignored_until_they_are_added_as_columns(ridge):
    ridge.update_one(RECORDS[0] | {"rain": 9.0}, 1.0)
    ridge.add_columns(["rain", "temp"])
    ridge.update_one(RECORDS[1] | {"rain": 2.0}, 5.0)
    rows = np.column_stack([np.vstack([X, X[:2]]), [*[0] * 31, 2]])
    assert_fit(ridge.solve(), batch_fit(rows, [*Y, 1, 5]))


NOT_REAL = [np.complex128(1 + 2j), np.datetime64(5, "ns"), np.timedelta64(5, "ns"), np.timedelta64(5, "D")]


@pytest.mark.parametrize("value", NOT_REAL, ids=repr)
def test_numpy_values_that_are_no_real_numbers_are_refused_by_row(value, ridge):
    ridge.configure(on_invalid="skip")
    record, row = RECORDS[0] | {"load": value}, [1, value, 2]
    for rows, y in [([RECORDS[0], record], [1, 2]), ([[1, 2, 3], row], [1, 2]), (RECORDS[:2], [1, value])]:
        assert [refusal.row for refusal in ridge.update(rows, y).refused] == [1]
    assert np.isnan(ridge.predict([RECORDS[0], record])).tolist() == [False, True]


def test_nested_dicts_get_advice_that_works():
    with pytest.raises(InputError, match=r"dict of dicts.*to_dict\('records'\)"):
        StreamingRidge().update(pd.DataFrame(RECORDS).to_dict(), Y)
    with pytest.raises(InputError, match="column 'item' holds nested records"):
        StreamingRidge(on_invalid="skip").update_one({"temp": 1.0, "item": {"price": 2.0}}, 1.0)


def test_a_masked_cell_in_a_record_is_a_null():
    ridge = StreamingRidge(terms=["a", Category("c")], on_invalid="skip")
    rows = [{"a": np.ma.masked, "c": "x"}, {"a": 1.0, "c": np.ma.masked}]
    for _ in range(2):
        assert [row for row, _ in ridge.update(rows, [1.0, 2.0]).refused] == [0]
    assert ridge.features == ("a", "c=<null>")


def test_events_reach_their_columns_in_a_wide_model_that_has_grown():
    """It is dear to copy, and so has spare columns."""
    X, y = make_rows(30, 402)
    names = [f"c{j}" for j in range(402)]
    X[:10, 400:] = X[:20, 401] = 0
    ridge = StreamingRidge()
    for rows, width in ((slice(0, 10), 400), (slice(10, 20), 401), (slice(20, 30), 402)):
        if ridge.n_rows:
            ridge.add_columns(names[:width])
        first, *records = (dict(zip(names[:width], row, strict=False)) for row in X[rows].tolist())
        ridge.update_one(first, y[rows][0])
        ridge.update(records, y[rows][1:])
    assert_fit(ridge.solve(), batch_fit(X, y))
