"""Arguments that a kernel reads by itself mean just what they do once converted."""

from collections import OrderedDict, UserList, namedtuple
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from oracles import make_rows
from streamridge import Decay, InputError, KeyedRidge, StreamingRidge
from streamridge.terms import Category

X, Y = make_rows(12, 3)
NAMES, NOW = ("a", "b", "c"), 1_700_000_000
VALUES = [
    2.5,
    3,
    -1,
    True,
    np.float64(2),
    np.float32(0.1),
    np.int64(7),
    np.uint8(3),
    np.bool_(1),
    Decimal("1.5"),
    2**70,
]
VALUES += [None, "4", b"4", np.nan, np.inf, 1e200, 10**400, 1j, np.complex128(1), np.datetime64("2020"), [1.0], {}]
VALUES += [np.timedelta64(1, "s"), datetime.fromtimestamp(NOW + 1, UTC), float(NOW), np.array(2.0), range(1)]
VALUES += [False, np.int8(-3), np.int32(NOW), np.uint32(2**32 - 1), np.float32(np.nan), np.float32(-np.inf)]
VALUES += [pd.Timestamp(NOW * 10**9 + 123_456_789), pd.Timestamp(NOW, unit="s", tz="Asia/Tokyo"), pd.NaT]
VALUES += [np.datetime64(NOW * 10**9 + 123_456_789, "ns"), np.datetime64("NaT", "s"), date(2023, 11, 15)]
VALUES += [Decimal(text) for text in ("0.1", "NaN", "sNaN", "1e999", str(NOW))] + [range(12, 13), (12,), ("a", 1)]


def outcome(call, plain):
    """One argument that is not plain has all of them converted."""
    ridge = StreamingRidge(memory=Decay(timedelta(days=9)), folds=2)
    ridge.update([dict(zip(NAMES, row, strict=True)) for row in X], Y, time=NOW, source="log", offsets=range(12))
    try:
        result = call(ridge, plain)
    except InputError as error:
        result = str(error)
    return result, ridge.to_bytes()


@pytest.mark.parametrize("value", VALUES, ids=lambda value: repr(value)[:20])
@pytest.mark.parametrize("place", ["x", "y", "weight", "time", "offset", "fold", "predicted"])
def test_a_value_means_the_same_beside_plain_arguments_and_any_others(place, value):
    def call(ridge, plain):
        x = {"a": 1.0, "b": value if place in ("x", "predicted") else 2.0, "c": 3 if plain else Fraction(3)}
        given = {"y": 1.0, "weight": 2.0, "time": NOW + 5, "offset": 12, "fold": 1}
        if place == "predicted":
            return ridge.predict_one(x)
        return ridge.update_one(
            x, source="log", **{name: value if name == place else usual for name, usual in given.items()}
        )

    assert outcome(call, True) == outcome(call, False)


ROWS = {
    "ordered dict": lambda b: OrderedDict(c=3, b=b, a=1.0),
    "pandas row": lambda b: pd.Series({"c": 3, "b": b, "a": 1.0, "note": "x"}),
    "named tuple": lambda b: namedtuple("Row", NAMES)(1.0, b, 3),
}


@pytest.mark.parametrize("make", ROWS.values(), ids=ROWS)
@pytest.mark.parametrize("b", [2.0, None, "4"])
def test_a_row_of_any_kind_means_the_same_as_a_batch_of_it(make, b):
    def call(ridge, plain):
        row = make(b)
        if plain:
            return ridge.update_one(row, 1.0, time=NOW), ridge.predict_one(row)
        batch = [row if isinstance(row, tuple) else dict(row)]
        return ridge.update(batch, UserList([1.0]), time=NOW), ridge.predict(batch).item()

    assert outcome(call, True) == outcome(call, False)


@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, np.ndarray.tolist, np.float32, lambda X: X[::-1, ::-1]]
)
@pytest.mark.parametrize(
    "offsets", [range(12, 24), range(30, 6, -2), range(20, 80, 5), [12] * 12, np.arange(6, 18)], ids=str
)
def test_a_batch_means_the_same_with_plain_targets_and_any_other(form, offsets):
    def call(ridge, plain):
        y = Y.tolist() if plain else UserList(Y)
        return ridge.update(
            form(X), y, weights=np.arange(12), time=NOW + np.arange(12)[::-1], source="log", offsets=offsets
        )

    assert outcome(call, True) == outcome(call, False)


FRAMES = {
    "floats": lambda library, columns: library.DataFrame(columns),
    "reordered, with more": lambda library, columns: library.DataFrame(
        {"note": ["x"] * 12} | dict(reversed(columns.items()))
    ),
    "mixed numbers": lambda library, columns: library.DataFrame(
        columns | {"a": np.arange(12) + 2**40, "b": np.float32(Y)}
    ),
    "booleans": lambda library, columns: library.DataFrame(columns | {"a": Y > 0}),
    "a null": lambda library, columns: library.DataFrame(columns | {"a": [None, *Y[1:]]}),
    "times": lambda library, columns: library.DataFrame(columns | {"a": np.arange(12).astype("M8[ms]")}),
    "text": lambda library, columns: library.DataFrame(columns | {"a": ["1"] * 12}),
    "one too few": lambda library, columns: library.DataFrame({"a": Y, "b": Y}),
}


PLAIN_PYTHON = SimpleNamespace(DataFrame=dict, Series=list)


@pytest.mark.parametrize("library", [pd, pl, PLAIN_PYTHON], ids=["pandas", "polars", "dict"])
@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_a_short_frame_means_the_same_as_its_columns(library, make):
    frame = make(library, dict(zip(NAMES, X.T, strict=True)))

    def call(ridge, plain):
        y = library.Series(Y) if plain else UserList(Y)
        return ridge.update(frame, y, time=NOW), ridge.predict(frame).tolist()

    assert outcome(call, True) == outcome(call, False)


LABELS = {
    "text": ["p", "q", "p"] * 4,
    "integers": [1, 2**60 + 1, 3] * 4,
    "integers and a null": [1, 2**60 + 1, None] * 4,
    "floats": [0.1, 2.0, np.nan] * 4,
    "booleans": [True, False] * 6,
    "text and a null": ["p", None] * 6,
    "dates": [date(2025, 5, 13), date(2025, 5, 14)] * 6,
    "times": [datetime(2025, 5, 13, hour, tzinfo=UTC) for hour in (1, 2)] * 6,
}
TABLES = {
    "pandas": pd.DataFrame,
    "nullable pandas": lambda columns: pd.DataFrame({name: pd.array(list(values)) for name, values in columns.items()}),
    "categorical pandas": lambda columns: pd.DataFrame(columns).astype({"label": "category"}),
    "polars": pl.DataFrame,
    "dicts": lambda columns: [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
}


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize("terms", [["a", Category("label")], ["a"]], ids=["levels", "keys"])
def test_a_short_poll_with_labels_means_the_same_as_a_long_one(make, labels, terms):
    """The long one is the same rows, over and over, with no weight after the first."""
    moments = [datetime.fromtimestamp(NOW + 3600 * row, UTC) for row in range(12)]
    columns = {"a": X[:, 0].tolist(), "label": labels, "at": moments}

    def poll(keyed, copies):
        table = make({name: values * copies for name, values in columns.items()})
        key, time = ([row[name] for row in table] if type(table) is list else table[name] for name in ("label", "at"))
        key = key if len(terms) == 1 else "all"
        weights = np.append(np.ones(12), np.zeros(12 * copies - 12))
        refused = keyed.update(table, np.tile(Y, copies), keys=key, time=time, weights=weights).refused
        return [row for row, _ in refused if row < 12], keyed.predict(table, keys=key)[:12]

    def outcome(copies):
        keyed = KeyedRidge(StreamingRidge(terms=terms, memory=Decay(timedelta(hours=5)), on_invalid="skip"))
        poll(keyed, 400)  # so that every key and level is known
        return *poll(keyed, copies), keyed.features, keyed.keys()

    (refused, predictions, *names), (long_refused, long_predictions, *long_names) = outcome(1), outcome(400)
    assert (refused, names) == (long_refused, long_names)
    np.testing.assert_allclose(predictions, long_predictions, rtol=1e-9)


@pytest.mark.parametrize("name", ["keys", "weights", "offsets"])
def test_a_short_series_in_another_order_is_refused(name):
    frame, keyed = pd.DataFrame(X, columns=NAMES), KeyedRidge(StreamingRidge())
    given = {"keys": pd.Series(np.arange(12) % 2), "weights": pd.Series(np.ones(12)), "offsets": pd.Series(range(12))}
    keyed.update(frame, Y, source="log", **given)
    with pytest.raises(InputError, match="same labels in another order"):
        keyed.update(frame, Y, source="log", **given | {name: given[name][::-1]})


@pytest.mark.parametrize("categorical", [[], ["b"]])
def test_a_short_dict_of_series_in_another_order_is_refused(categorical):
    columns, ridge = {"a": pd.Series(Y), "b": pd.Series(np.arange(12) % 2)}, StreamingRidge(categorical=categorical)
    ridge.update(columns, pd.Series(Y))
    for call in (
        lambda: ridge.update(columns, pd.Series(Y)[::-1]),
        lambda: ridge.update(columns | {"b": columns["b"][::-1]}, Y),
        lambda: ridge.predict(columns | {"b": columns["b"][::-1]}),
    ):
        with pytest.raises(InputError, match="same labels in another order"):
            call()


def test_keys_that_numpy_has_no_type_for():
    keyed, keys = KeyedRidge(StreamingRidge()), pl.Series([2**70, 1] * 6, dtype=pl.Int128)
    for _ in range(2):
        keyed.update(pl.DataFrame(X, schema=NAMES), Y, keys=keys)
    assert {key: keyed[key].n_rows for key in keyed} == {2**70: 12, 1: 12}


def test_tuples_are_levels_in_a_dict_of_lists_as_in_records():
    labels, fits = [("north", 1), ("south", 2), None] * 4, []
    for rows in ({"a": Y, "c": labels}, [{"a": a, "c": c} for a, c in zip(Y, labels, strict=True)]):
        ridge = StreamingRidge(categorical=["c"], on_invalid="skip")
        fits.append((ridge.update(rows, X[:, 0]).learned, ridge.features, ridge.solve().coef.tolist()))
    assert fits[0] == fits[1]
    assert fits[0][0] == 8
