"""Arguments that a kernel reads by itself mean just what they do once converted."""

from collections import OrderedDict, UserList, namedtuple
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest

from oracles import make_rows
from streamridge import Decay, InputError, StreamingRidge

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


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_a_short_frame_means_the_same_as_its_columns(library, make):
    frame = make(library, dict(zip(NAMES, X.T, strict=True)))

    def call(ridge, plain):
        y = library.Series(Y) if plain else UserList(Y)
        return ridge.update(frame, y, time=NOW), ridge.predict(frame).tolist()

    assert outcome(call, True) == outcome(call, False)
