"""One event or a few rows, which a kernel expands, give the fit and the refusals of the general path."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from oracles import assert_fit, batch_fit, feed, make_rows
from streamridge import Decay, InputError, KeyedRidge, StreamingRidge
from streamridge.terms import Category, Cross, Cyclic, Filled, Spline
from terms.events import design_of, make_events, make_terms, splines, waves

X, Y = make_rows(320, 2)
CODES = np.arange(320) % 4
FORMS = {
    "dict": dict,
    "dict of lists": lambda columns: {name: list(values) for name, values in columns.items()},
    "records": lambda columns: pd.DataFrame(columns).to_dict("records"),
    "array": lambda columns: pd.DataFrame(columns).to_numpy(),
    "pandas": pd.DataFrame,
    "polars": lambda columns: pl.DataFrame({name: values.tolist() for name, values in columns.items()}),
    "arrow": pa.table,
}
LEVELS = {
    "text": np.array(["a", "b", "c", "d"], object),
    "integers": np.array([-1, 0, 1, 10]),
    "floats": np.array([1.0, 2.0, 0.5, 2.5]),
    "dates": np.array([date(2025, 5, day) for day in range(1, 5)]),
}


@pytest.mark.parametrize("levels", LEVELS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_with_weights_and_decay(form, levels):
    ridge, weights = StreamingRidge(categorical=[1], memory=Decay(100)), np.linspace(1, 3, 320)
    for rows in np.split(np.arange(320), 10):
        columns = {"a": X[rows, 0], "level": LEVELS[levels][CODES[rows]], "b": X[rows, 1]}
        assert ridge.update(FORMS[form](columns), Y[rows], weights=weights[rows]).learned == 32
    design = np.column_stack([X, np.eye(4)[CODES]])
    assert_fit(ridge.solve(), batch_fit(design, Y, weights=weights * 0.5 ** (np.arange(320)[::-1] / 100)))


def test_every_kind_of_term_by_key():
    (events, y), terms = make_events(), [term for term in make_terms() if not isinstance(term, Cyclic)]
    events = [event | {"wind": event["wind"] or np.nan} for event in events]
    keyed = feed(KeyedRidge(StreamingRidge(terms=terms)), events, y, 16, keys=np.arange(400) % 2)
    design = np.delete(design_of(events), np.s_[-9:-3], axis=1)
    assert_fit(keyed[1].solve(), batch_fit(design[1::2], y[1::2]))


@pytest.mark.parametrize("size", [1, 4])
def test_values_that_are_equal_in_python_keep_their_own_levels(size):
    values, ridge = [1, True, "1", 1.0, "01", "True", 0, "-0"] * 40, StreamingRidge(categorical=["a"])
    for start in range(0, 320, size):
        records = [{"a": value} for value in values[start : start + size]]
        ridge.update_one(records[0], Y[start]) if size == 1 else ridge.update(records, Y[start : start + size])
    names = ["1", "True", "1", "1", "01", "True", "0", "-0"] * 40
    assert_fit(ridge.solve(), batch_fit([[f"a={name}" == feature for feature in ridge.features] for name in names], Y))


BAD = [("x", None), ("x", np.nan), ("x", np.inf), ("x", [1.0]), ("x", 10**400), ("z", 1e130), ("gap", -np.inf)]


@pytest.mark.parametrize(("field", "value"), [*BAD, ("level", None), ("level", [1])], ids=lambda v: repr(v)[:9])
def test_a_bad_value_is_refused_even_where_it_would_not_show(field, value):
    terms = [Spline("x", [0, 1]), Cross("z", "zero"), Filled("gap"), Category("level", nulls=False)]
    good, ridge = {"x": 0.5, "z": 1.0, "zero": 0, "gap": 2.0, "level": 1}, StreamingRidge(terms=terms)
    ridge.update([good, good], [1.0, 2.0])
    with pytest.raises(InputError, match=f"row 1: column '{field}'"):
        ridge.update([good, good | {field: value}], [1.0, 2.0])
    with pytest.raises(InputError, match=f"row 0: column '{field}'"):
        ridge.update_one(good | {field: value}, 1.0)
    assert ridge.n_rows == 2


def test_rows_in_another_order_than_their_targets_are_refused():
    frame, ridge = pd.DataFrame({"level": CODES[:8]}), StreamingRidge(categorical=["level"])
    ridge.update(frame, Y[:8])
    with pytest.raises(InputError, match="index"):
        ridge.update(frame, pd.Series(Y[:8]).iloc[::-1])


def test_a_stream_is_read_only_once():
    table, ridge = pa.table({"level": CODES[:8]}), StreamingRidge(categorical=["level"])
    ridge.update(table[:2], Y[:2])
    assert ridge.update(table.to_reader(), Y[:8]).learned == 8


@pytest.mark.parametrize("rows", [1, 7, 300])
def test_curves_are_right_to_rounding(rows):
    x, terms = np.linspace(-7, 7, 300), [Spline("x", [-3, -1, 0, 0.5, 4]), Cyclic("x", 3.5, 4)]
    ridge = StreamingRidge(terms=terms)
    ridge.update({"x": x}, Y[:300])
    model, design = ridge.solve(), np.column_stack([splines(x, [-3, -1, 0, 0.5, 4]), waves(x / 3.5, 4)])
    expected = design @ model.coef + model.intercept
    np.testing.assert_allclose(model.predict({"x": x[:rows]}), expected[:rows], rtol=0, atol=2e-14)
    assert model.predict_one({"x": x[rows - 1]}) == pytest.approx(expected[rows - 1], abs=2e-14)


@pytest.mark.parametrize("form", [np.array, list, tuple])
@pytest.mark.parametrize(
    "options",
    [{"categorical": [1]}, {"terms": ["a", Category("level"), "b"]}, {"terms": ["x0", "x2", Category("x1")]}],
    ids=str,
)
def test_events_without_names_go_by_position(options, form):
    ridge, rows = StreamingRidge(**options), np.column_stack([X[:, 0], CODES, X[:, 1]])[:40]
    for row, target in zip(rows.tolist(), Y, strict=False):
        ridge.update_one(form(row), target)
    design = np.column_stack([X, np.eye(4)[CODES]])[:40]
    coef, intercept = batch_fit(design, Y[:40])
    np.testing.assert_allclose(ridge.predict_one(form(rows[5])), design[5] @ coef + intercept)
    for bad, message in (([0.5, 1.0], "columns"), ([np.nan, 1.0, 0.5], "row 0: column")):
        with pytest.raises(InputError, match=message):
            ridge.update_one(form(bad), 1.0)
    assert ridge.n_rows == 40
