"""Rows whose values have names are matched by them, and a name is never taken for a value."""

import sqlite3
from collections import namedtuple
from datetime import timedelta
from types import MappingProxyType

import numpy as np
import pandas as pd
import polars as pl
import pytest

from oracles import assert_fit, batch_fit, make_rows
from streamridge import Backtest, Decay, InputError, KeyedRidge, StreamingRidge, Window

X, Y = make_rows(40, 2)
FRAME = pd.DataFrame(X, columns=["temp", "load"])


def database_rows(frame):
    database = sqlite3.connect(":memory:")
    frame.to_sql("rows", database, index=False)
    database.row_factory = sqlite3.Row
    rows = database.execute("SELECT * FROM rows").fetchall()
    database.close()
    return rows


ROWS = {
    "named tuples": lambda frame: list(frame.itertuples(index=False)),
    "series": lambda frame: [row for _, row in frame.iterrows()],
    "structured": lambda frame: list(np.asarray(frame.to_records(index=False))),
    "records": lambda frame: list(frame.to_records(index=False)),
    "mappings": lambda frame: tuple(map(MappingProxyType, frame.to_dict("records"))),
    "sqlite": database_rows,
}


@pytest.mark.parametrize("options", [{}, {"terms": ["temp", "load"]}], ids=["plain", "terms"])
@pytest.mark.parametrize("form", ROWS)
def test_rows_in_another_order_are_matched_by_name(form, options):
    ridge, swapped = StreamingRidge(**options), ROWS[form](FRAME[["load", "temp"]])
    ridge.update(ROWS[form](FRAME)[:20], Y[:20])
    ridge.update(swapped[20:30], Y[20:30])
    for row, y in zip(swapped[30:], Y[30:], strict=True):
        ridge.update_one(row, y)
    coef, intercept = batch_fit(X, Y)
    assert ridge.features == ("temp", "load")
    assert_fit(ridge.solve(), (coef, intercept))
    for model in (ridge, ridge.solve()):
        np.testing.assert_allclose(model.predict(swapped), X @ coef + intercept)
        np.testing.assert_allclose(list(map(model.predict_one, swapped)), X @ coef + intercept)


@pytest.mark.parametrize("form", ROWS)
def test_so_are_targets(form):
    ridge, swapped = StreamingRidge(), ROWS[form](pd.DataFrame({"down": -Y, "up": Y}))
    ridge.update(X[:20], {"up": Y[:20], "down": -Y[:20]})
    ridge.update(X[20:39], swapped[20:39])
    ridge.update_one(X[39], swapped[39])
    assert_fit(ridge.solve(), batch_fit(X, np.column_stack([Y, -Y])))


def test_named_tuples_after_arrays_go_by_position_as_a_frame_does():
    ridge, rows = StreamingRidge(), ROWS["named tuples"](FRAME)
    ridge.update(X[:20], Y[:20])
    assert ridge.predict_one(rows[0]) == pytest.approx(ridge.predict_one(X[0]))
    ridge.update(rows[20:], Y[20:])
    assert ridge.features == ("temp", "load")
    assert_fit(ridge.solve(), batch_fit(X, Y))


def test_a_named_tuple_that_lacks_a_column_is_refused():
    ridge, row = StreamingRidge(), namedtuple("Row", ["temp", "wind"])(1.0, 2.0)
    ridge.update(FRAME, Y)
    for call in (lambda: ridge.update([row], [1.0]), lambda: ridge.update_one(row, 1.0), lambda: ridge.predict([row])):
        with pytest.raises(InputError, match="column 'load' is missing"):
            call()


CITIES = FRAME.assign(city=np.arange(40) % 2)
TABLES = {"pandas": CITIES, "polars": pl.from_pandas(CITIES), "records": CITIES.to_dict("records")}


@pytest.mark.parametrize("form", TABLES)
def test_a_columns_name_as_the_keys_is_refused_with_both_remedies(form):
    keyed, rows = KeyedRidge(StreamingRidge(terms=["temp", "load"], on_invalid="skip")), TABLES[form]
    message = r"keys='city' is ambiguous.*keys=(X\['city'\]|\[row\['city'\] for row in X\]).*keys=\['city'\] \* 40"
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            keyed.update(rows, Y, keys="city")
        keyed.update(rows, Y, keys=["city"] * 40)
    for call in (keyed.predict, keyed.solve().predict):
        with pytest.raises(InputError, match=message):
            call(rows, keys="city")
    with pytest.raises(InputError, match=message):
        Backtest(keyed.blank()).run(rows, Y, keys="city")
    keyed.update(rows, Y, keys="town")
    assert (keyed.keys(), keyed.n_rows) == (["city", "town"], 120)


@pytest.mark.parametrize("form", TABLES)
@pytest.mark.parametrize("argument", ["fold", "weights", "time"])
def test_and_as_any_other_argument(form, argument):
    ridge = StreamingRidge(folds=2, memory=Decay(timedelta(days=1)), on_invalid="skip")
    ridge.update(TABLES[form], Y, time=0)
    with pytest.raises(InputError, match=f"{argument}='city' is ambiguous"):
        ridge.update(TABLES[form], Y, **{"time": 0, argument: "city"})
    assert (ridge.n_rows, ridge.n_refused) == (40, 0)


def test_a_wrong_width_is_told_with_the_models_own_names():
    ridge = StreamingRidge()
    ridge.update(FRAME, {"up": Y})
    ridge.add_targets(["down"])
    ridge.add_columns(["wind"])
    with pytest.raises(InputError, match=r"X has 2 columns; expected 3, .*'temp', 'load', 'wind'. Pass them all"):
        ridge.update(X, np.ones((40, 2)))
    with pytest.raises(InputError, match=r"y has 1 columns; expected 2, .*targets 'up', 'down'. Pass them all"):
        ridge.update(np.ones((40, 3)), Y)
    with pytest.raises(InputError, match=r"y has 3 columns; expected 2, .* Drop the others, or call add_targets"):
        ridge.update(np.ones((40, 3)), np.ones((40, 3)))


@pytest.mark.parametrize("size", [60, timedelta(days=60)])
def test_a_window_without_a_step_is_shown_one_that_works(size):
    with pytest.raises(InputError, match="has no step") as caught:
        Window(size)
    example = str(caught.value).split("as in ")[1].split(". Memory")[0].replace("datetime.", "")
    assert eval(example, {"Window": Window, "timedelta": timedelta}).size == size


@pytest.mark.parametrize("options", [{}, {"categorical": ["shop id"]}, {"on_invalid": "skip"}], ids=str)
def test_fields_that_pandas_renamed_stand_for_their_columns(options):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"unit price": rng.normal(size=30), "load": rng.normal(size=30), "shop id": np.arange(30) % 3})
    y, rows = rng.normal(size=30), list(frame.assign(note="n").itertuples(index=False))
    ridge, whole = StreamingRidge(**options), StreamingRidge(**options)
    whole.update(frame, y)
    ridge.update(frame[:10], y[:10])
    assert ridge.update(rows[10:29], y[10:29]).learned == 19 and ridge.update_one(rows[29], y[29]).learned == 1
    np.testing.assert_allclose(ridge.predict(rows), whole.predict(frame))
    assert ridge.predict_one(rows[0]) == pytest.approx(whole.predict(frame)[0])

    for unclear in (frame.itertuples(), frame[["load", "unit price", "shop id"]].itertuples(index=False)):
        with pytest.raises(InputError, match="lack 'unit price', 'shop id'"):
            ridge.update(list(unclear), y)
