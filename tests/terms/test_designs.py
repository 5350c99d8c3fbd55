"""Terms give the fit of the design that other libraries build, in every form, batching and model."""

import pickle
import tracemalloc
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from oracles import assert_fit, batch_fit, feed, make_rows
from streamridge import InputError, KeyedRidge, MergeError, RidgeModel, StreamingRidge, Window
from streamridge.terms import Category, Cross, Cyclic, Filled, Hashed, Spline
from terms.events import design_of, make_events, make_terms, products, splines, waves

EVENTS, Y = make_events()
FORMS = {
    "records": list,
    "records without their nulls": lambda events: [{k: v for k, v in e.items() if v is not None} for e in events],
    "flat records": lambda events: pd.json_normalize(events).to_dict("records"),
    "dict": lambda events: {name: [event[name] for event in events] for name in events[0]},
    "pandas": pd.DataFrame,
    "flat pandas": pd.json_normalize,
    "nullable pandas": lambda events: pd.json_normalize(events).convert_dtypes(),
    "pandas on arrow": lambda events: pa.Table.from_pylist(events).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "arrow": pa.Table.from_pylist,
    "array": lambda events: pd.json_normalize(events)[COLUMNS].to_numpy(object),
}
COLUMNS = ["load", "item.price", "wind", "region", "sku", "temp", "at", "hour", "workingday"]
narrow_and_wide = pytest.mark.parametrize("buckets", [8, 300], ids=["narrow", "wide"])


def fitted(terms, X, y, **options):
    ridge = StreamingRidge(terms=terms, **options)
    ridge.update(X, y)
    return ridge


def assert_design(ridge, X, design, y):
    coef, intercept = batch_fit(design, y)
    assert_fit(ridge.solve(), (coef, intercept), 1e-9)
    np.testing.assert_allclose(ridge.predict(X), design @ coef + intercept, atol=1e-9)


@narrow_and_wide
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_events(form, buckets):
    X = FORMS[form](EVENTS)
    assert_design(fitted(make_terms(buckets), X, Y), X, design_of(EVENTS, buckets), Y)


@narrow_and_wide
@pytest.mark.parametrize("form", ["records", "records without their nulls", "flat records"])
def test_one_event_at_a_time(form, buckets):
    ridge, events = StreamingRidge(terms=make_terms(buckets, "Europe/Paris")), FORMS[form](EVENTS)
    for event, y in zip(events, Y, strict=True):
        ridge.update_one(event, y)
    assert_design(ridge, events, design_of(EVENTS, buckets, "Europe/Paris"), Y)
    np.testing.assert_allclose(list(map(ridge.predict_one, events)), ridge.predict(events), atol=1e-12)


@narrow_and_wide
def test_batches_merges_and_checkpoints_change_nothing(buckets):
    terms = make_terms(buckets)
    first = feed(StreamingRidge(terms=terms), EVENTS[:30], Y[:30], 7)
    second = feed(StreamingRidge(terms=terms[::-1]), EVENTS[30:200], Y[30:200], 50)
    ridge = StreamingRidge.from_bytes(first.merge(pickle.loads(pickle.dumps(second))).to_bytes())
    ridge.update(EVENTS[200:], Y[200:])
    assert ridge.options == first.options == first.blank().options
    assert_design(ridge, EVENTS, design_of(EVENTS, buckets), Y)
    served = RidgeModel.from_bytes(ridge.solve().to_bytes())
    np.testing.assert_array_equal(served.predict(EVENTS), ridge.predict(EVENTS))


def test_models_with_other_terms_do_not_merge():
    ours, theirs = (fitted([Spline("temp", knots)], EVENTS, Y) for knots in ([0, 10], [0, 20]))
    with pytest.raises(MergeError, match="terms="):
        ours.merge(theirs)


@narrow_and_wide
def test_keys_and_intervals(buckets):
    keyed, design = KeyedRidge(StreamingRidge(terms=make_terms(buckets))), design_of(EVENTS, buckets)
    keyed.update(EVENTS, Y, keys=np.arange(400) % 2)
    plain = fitted((), design[1::2], Y[1::2]).solve()
    np.testing.assert_allclose(keyed.predict(EVENTS, keys=1), plain.predict(design), atol=1e-9)
    np.testing.assert_allclose(keyed[1].solve().predict_interval(EVENTS), plain.predict_interval(design), atol=1e-8)


def test_features_have_readable_names():
    terms = ["item.price", Filled("wind"), Category("region"), Hashed("sku", 2), Spline("temp", [0, 9])]
    terms += [Cyclic("at", timedelta(hours=12)), Cyclic("temp", 360), Cross(Category("hour"), "workingday")]
    assert fitted(terms, EVENTS, Y).features == (
        *("item.price", "wind", "missing(wind)", "region=east", "region=north", "region=south", "region=<null>"),
        *("sku#0", "sku#1", "spline0(temp)", "spline1(temp)", "spline2(temp)", "spline3(temp)"),
        *("sin1(at, 12h)", "cos1(at, 12h)", "sin1(temp, 360)", "cos1(temp, 360)"),
        *("hour=0:workingday", "hour=6:workingday", "hour=12:workingday"),
    )


@pytest.mark.parametrize("knots", [[-1, 1], [-2, -1.99, 0, 0.5, 40], np.linspace(-2, 2, 50), 1e9 + np.arange(-2, 3)])
def test_splines_are_scikit_learns_on_at_and_beyond_the_knots(knots):
    x = np.concatenate([knots, np.median(knots) + 1.5 * np.random.default_rng(0).normal(size=200)])
    y, events = np.cos(np.arange(len(x))), [{"x": value} for value in x.tolist()]
    ridge = fitted([Spline("x", knots)], {"x": x}, y)
    assert_design(ridge, events, splines(x, knots), y)
    np.testing.assert_allclose(list(map(ridge.predict_one, events)), ridge.predict(events), atol=1e-12)


@pytest.mark.parametrize("levels", [2, 40])
def test_crosses_of_every_kind_of_term(levels):
    (X, y), codes = make_rows(300, 3), np.arange(300) % levels
    X[::4, 2] = np.nan
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(level=codes, small=(codes + 90).clip(0, 99).astype(np.int8))
    spline, filled = Spline("a", [-1, 0, 1]), np.column_stack([np.nan_to_num(X[:, 2]), np.isnan(X[:, 2])])
    terms = [Cross(Cyclic("b", 3), spline, Filled("c")), Cross(spline, Category("level")), Cross("small", "small")]
    basis, small = splines(X[:, 0], [-1, 0, 1]), frame["small"].to_numpy(float)
    design = np.hstack(
        [products(waves(X[:, 1] / 3, 1), basis, filled), products(basis, np.eye(levels)[codes]), products(small, small)]
    )
    ridge, events = fitted(terms, frame, y), frame.to_dict("records")
    assert_design(ridge, frame, design, y)
    np.testing.assert_allclose(list(map(ridge.predict_one, events)), ridge.predict(frame), atol=1e-10)
    unseen = design[0] * ~np.isin(np.arange(design.shape[1]), 20 + np.arange(5 * levels))
    model = ridge.solve()
    assert model.predict_one(events[0] | {"level": "new"}) == pytest.approx(unseen @ model.coef + model.intercept)


TIMES = {
    "seconds": lambda moment: moment.replace(tzinfo=UTC).timestamp(),
    "text": datetime.isoformat,
    "text with an offset": lambda moment: (moment + timedelta(hours=2)).isoformat() + "+02:00",
    "numpy": np.datetime64,
    "pandas with a zone": lambda moment: pd.Timestamp(moment, tz="UTC").tz_convert("Asia/Kolkata"),
}


@pytest.mark.parametrize("form", TIMES)
@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_every_form_of_time(form, zone):
    events = [event | {"at": TIMES[form](event["at"])} for event in EVENTS]
    ridge = fitted(make_terms(8, zone), pd.DataFrame(events), Y)
    assert_design(ridge, events, design_of(EVENTS, 8, zone), Y)
    assert ridge.predict_one(events[1]) == pytest.approx(ridge.predict(EVENTS)[1])


def test_a_column_comes_before_a_nested_field_of_its_name():
    events = [{"a.b": x, "a": {"b": 7.0, "c.d": {"e": -x * x}}} for x in Y]
    for X in (events, pd.DataFrame(events), pl.DataFrame(events)):
        assert_design(fitted(["a.b", "a.c.d.e"], X, Y[::-1]), X, np.column_stack([Y, -Y * Y]), Y[::-1])


def test_a_field_of_a_null_record_is_null():
    events = [{"a": {"b": x} if x > 1 else None} for x in Y]
    design = np.column_stack([Y * (Y > 1), Y <= 1])
    for X in (events, pd.DataFrame(events), pl.DataFrame(events), pa.Table.from_pylist(events)):
        assert_design(fitted([Filled("a.b")], X, Y), X, design, Y)


def test_the_columns_of_an_array_are_named_by_position():
    X, y = make_rows(50, 3)
    assert_design(fitted(["x2", Cross("x0", "x2")], X, y), X, np.column_stack([X[:, 2], X[:, 0] * X[:, 2]]), y)


@pytest.mark.parametrize("nulls", [[None, np.nan, pd.NA], [pd.NaT, np.float32("nan"), np.ma.masked]])
def test_every_null_is_one_level_and_no_text_is_taken_for_it(nulls):
    events = [{}, *({"a": value} for value in [*nulls, "<null>", "None"])]
    assert_design(fitted([Category("a")], events, Y[:6]), events, np.eye(3)[[2, 2, 2, 2, 0, 1]], Y[:6])


def test_hashes_never_change():
    assert [Hashed("sku", 1000).bucket(text) for text in ("", "abc")] == [0xD41D8CD9 % 1000, 0x90015098 % 1000]
    ridge = fitted([Hashed("sku", 1000)], {"sku": [3, 4]}, [0, 1])
    assert ridge.predict_one({"sku": "3"}) == ridge.predict_one({"sku": 3.0}) < ridge.predict_one({"sku": 5})


@pytest.mark.parametrize("start", [{}, {"categorical": ["hour"]}, {"terms": ["load", Category("hour")]}], ids=str)
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False, "folds": 3}, {"memory": Window(300, 50)}], ids=str)
def test_adding_a_filled_term_mid_stream_is_exact(start, options):
    frame, ridge = pd.DataFrame(EVENTS)[["load", "hour", "wind"]], StreamingRidge(**start, **options)
    ridge.update(frame[["load", "hour"]][:230], Y[:230])
    for _ in range(2):
        ridge.add_columns([Filled("wind")])
    ridge = StreamingRidge.from_bytes(ridge.to_bytes())
    ridge.update(frame[230:], Y[230:])
    wind = frame["wind"].where(frame.index >= 230)
    design = np.column_stack([frame["load"], pd.get_dummies(frame["hour"]) if start else frame["hour"]])
    design, kept = np.column_stack([design, wind.fillna(0), wind.isna()]), slice(-ridge.solve().n_rows, None)
    assert_fit(ridge.solve(), batch_fit(design[kept], Y[kept], fit_intercept=options.get("fit_intercept", True)))
    assert ridge.blank().options.terms[-1] == Filled("wind")


@pytest.mark.parametrize("term", [Filled("load"), "temp", Category("region"), Spline("wind", [0, 1])], ids=repr)
def test_a_term_whose_past_is_unknown_cannot_be_added(term):
    ridge = fitted(["load", Spline("temp", [0, 9])], EVENTS, Y)
    with pytest.raises(InputError, match="cannot be added"):
        ridge.add_columns([term])


def test_penalty_factors_by_column_term_feature_or_position():
    cross = Cross(Category("hour"), "load")
    terms, frame = ["load", Spline("temp", [0, 30]), cross], pd.DataFrame(EVENTS)
    crossed = products(pd.get_dummies(frame["hour"]).to_numpy(float), frame["load"])
    design = np.column_stack([frame["load"], splines(frame["temp"], [0, 30]), crossed])
    for given, factors in [
        ({"load": 0, "temp": 2, cross: 30, "hour=6:load": 4, "hour=99:load": 1}, [0, 2, 2, 2, 2, 30, 4, 30]),
        ([0, 2, 30], [0, 2, 2, 2, 2, 30, 30, 30]),
    ]:
        assert_fit(fitted(terms, frame, Y, penalty_factor=given).solve(), batch_fit(design, Y, factors=factors))


@pytest.mark.parametrize("knots", [20, 200], ids=["narrow", "wide"])
def test_a_long_batch_is_never_expanded_whole(knots):
    n, terms = 1_000_000, [Cross(Spline("x", np.linspace(-2, 2, knots)), Cyclic("x", 5, 2))]
    x = np.random.default_rng(0).normal(size=n)
    y, ridge = np.cos(x), fitted(terms, {"x": x[:5000]}, np.cos(x[:5000]), alpha=1e-6)
    ridge.predict({"x": x[:5000]})
    tracemalloc.start()
    try:
        ridge.update({"x": x}, y)
        predictions = ridge.predict({"x": x})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < n * 16 * 8  # what the nonzeros alone would take
    np.testing.assert_allclose(predictions[np.abs(x) < 2], y[np.abs(x) < 2], atol=1e-2)


def test_many_levels_that_arrive_piece_by_piece():
    n, rng = 700_000, np.random.default_rng(0)
    firm, x = np.sort(rng.integers(300, size=n)), rng.normal(size=(n, 2))
    y = x @ [2, -1] + np.sin(firm) + rng.normal(size=n)
    ridge = StreamingRidge(0, fit_intercept=False, categorical=["firm"])
    ridge.update({"a": x[:, 0], "firm": firm, "b": x[:, 1]}, y)
    means = pd.DataFrame(np.column_stack([x, y])).groupby(firm).mean().to_numpy()
    slopes = np.linalg.lstsq(x - means[firm, :2], y - means[firm, 2])[0]
    np.testing.assert_allclose(ridge.solve().coef, [*slopes, *(means[:, 2] - means[:, :2] @ slopes)], atol=1e-10)


def test_a_new_time_unit_reaches_the_terms():
    seconds, terms = np.arange(400) * 1000.0 + 1.7e9, [Cyclic("at", timedelta(days=1))]
    ridge = fitted(terms, {"at": seconds[:200]}, Y[:200]).configure(time_unit="ms")
    ridge.update({"at": 1000 * seconds[200:]}, Y[200:])
    assert_design(ridge, {"at": 1000 * seconds}, waves(seconds % 86_400 / 86_400, 1), Y)
    in_seconds = StreamingRidge(terms=terms).merge(ridge)
    np.testing.assert_allclose(in_seconds.predict({"at": seconds}), ridge.predict({"at": 1000 * seconds}))


def test_adding_a_filled_term_to_every_key():
    frame, keys = pd.DataFrame(EVENTS)[["load", "wind"]], np.arange(400) % 2 + 2 * (np.arange(400) > 300)
    keyed = KeyedRidge(StreamingRidge(terms=["load"]))
    keyed.update(frame[:200], Y[:200], keys=keys[:200])
    keyed.add_columns([Filled("wind")])
    keyed.update(frame[200:], Y[200:], keys=keys[200:])
    wind = frame["wind"].where(frame.index >= 200)
    design = np.column_stack([frame["load"], wind.fillna(0), wind.isna()])
    for key in range(4):
        assert_fit(keyed[key].solve(), batch_fit(design[keys == key], Y[keys == key]))


def test_levels_that_arrive_event_by_event_in_a_wide_model():
    rng = np.random.default_rng(0)
    firms, x = np.concatenate([np.arange(0, 800, 2), rng.integers(60, size=400)]), rng.normal(size=800)
    ridge, y = StreamingRidge(categorical=["firm"]), np.column_stack([x + np.sin(firms), x * x])
    ridge.update({"x": x[:400], "firm": firms[:400]}, {"up": y[:400, 0], "down": y[:400, 1]})
    for row in range(400, 800):
        ridge.update_one({"firm": int(firms[row]), "x": x[row]}, {"down": y[row, 1], "up": y[row, 0]})
    assert_fit(ridge.solve(), batch_fit(np.column_stack([x, firms[:, None] == np.unique(firms)]), y))
