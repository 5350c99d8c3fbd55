"""Keys and levels that are dates, bins, tuples or several columns."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from oracles import assert_fit, batch_fit, make_rows
from streamridge import InputError, KeyedRidge, StreamingRidge

X, Y = make_rows(240, 2)
GROUPS = np.arange(240) % 3
DAYS = [date(2025, 5, 13) + timedelta(days=int(group)) for group in GROUPS]
MIDNIGHTS = [datetime(day.year, day.month, day.day) for day in DAYS]
HOURS = [datetime(2025, 5, 13, group) for group in GROUPS]
STORES = [10 * int(group) for group in GROUPS]


def assert_groups(keyed, keys):
    assert keyed.keys() == keys[:3]
    for group, key in enumerate(keys[:3]):
        assert_fit(keyed[key].solve(), batch_fit(X[group == GROUPS], Y[group == GROUPS]))


TIMES = {
    "list": list,
    "numpy": lambda values: np.array(values, "M8[ns]"),
    "pandas": lambda values: pd.Series(pd.to_datetime(values)),
    "pandas with a zone": lambda values: pd.Series(pd.to_datetime(values, utc=True)).dt.tz_convert("Asia/Tokyo"),
    "polars": pl.Series,
    "arrow": pa.array,
    "chunked arrow": lambda values: pa.chunked_array([values]),
}


@pytest.mark.parametrize("form", TIMES)
@pytest.mark.parametrize("keys", [DAYS, HOURS], ids=["days", "hours"])
def test_a_time_is_one_key_whichever_library_it_came_from(keys, form):
    keyed = KeyedRidge(StreamingRidge())
    keyed.update(X[:30], Y[:30], keys=keys[:30])
    keyed.update(X[30:60], Y[30:60], keys=TIMES[form](keys[30:60]))
    keyed.update(X[60:], Y[60:], keys=TIMES[form](keys[60:]))
    assert_groups(KeyedRidge.from_bytes(keyed.to_bytes()), MIDNIGHTS if keys is DAYS else keys)
    assert sorted(keyed) == keyed.keys() and DAYS[0] in keyed


def test_one_moment_in_two_zones_is_one_key():
    moment, keyed = datetime(2025, 5, 13, 9, tzinfo=UTC), KeyedRidge(StreamingRidge())
    keyed.update(X[:2], Y[:2], keys=[moment, moment.astimezone(timezone(timedelta(hours=2)))])
    assert keyed.keys() == [datetime(2025, 5, 13, 9)] and np.datetime64("2025-05-13T09") in keyed


SEVERAL = {
    "tuples": lambda columns: list(zip(*columns.values(), strict=True)),
    "dict": dict,
    "pandas": pd.DataFrame,
    "pandas index": lambda columns: pd.MultiIndex.from_frame(pd.DataFrame(columns)),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "array": lambda columns: np.array(list(columns.values()), object).T,
}


@pytest.mark.parametrize("form", SEVERAL)
def test_several_columns_make_a_tuple(form):
    keys, keyed = SEVERAL[form]({"store": STORES, "day": DAYS}), KeyedRidge(StreamingRidge())
    keyed.update(X, Y, keys=keys)
    tuples = list(zip(STORES, MIDNIGHTS, strict=True))
    assert_groups(KeyedRidge.from_bytes(keyed.to_bytes()), tuples)
    np.testing.assert_allclose(keyed.predict(X, keys=keys)[::3], keyed[tuples[0]].predict(X[::3]))


def test_a_frame_of_one_column_gives_plain_keys():
    keyed = KeyedRidge(StreamingRidge())
    keyed.update(X, Y, keys=pd.DataFrame({"store": STORES}))
    assert_groups(keyed, STORES)


BAD = [(1, None), (), pd.NaT, np.datetime64("NaT", "s"), np.datetime64(1, "ns"), np.timedelta64(1, "ns"), 1j, [1]]


@pytest.mark.parametrize("key", BAD, ids=repr)
def test_a_key_that_is_null_in_part_or_of_another_type_is_refused_by_row(key):
    with pytest.raises(InputError, match=r"row 1: the key is .*a date or a tuple"):
        KeyedRidge(StreamingRidge()).update(X[:2], Y[:2], keys=["a", key])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_dates_are_levels(frame):
    ridge = StreamingRidge(categorical=["day"])
    ridge.update(frame({"day": DAYS}), Y)
    assert ridge.features == ("day=2025-05-13", "day=2025-05-14", "day=2025-05-15")
    assert_fit(ridge.solve(), batch_fit(np.eye(3)[GROUPS], Y))
    assert (
        ridge.predict_one({"day": DAYS[1]})
        == ridge.predict_one({"day": MIDNIGHTS[1]})
        == ridge.predict_one({"day": "2025-05-14"})
    )


def test_bins_are_levels_in_their_own_order_with_or_without_a_null_among_them():
    ages, edges = np.array([3.0, 7.0, 15.0])[GROUPS], [0, 5, 10, 20]
    ridge = StreamingRidge(categorical=["age"], on_invalid="skip")
    ridge.update(pd.DataFrame({"age": pd.cut(ages[:100], edges)}), Y[:100])
    ridge.update(pd.DataFrame({"age": pd.cut([*ages[100:], 99], edges)}), [*Y[100:], 0])
    assert ridge.features == ("age=(0, 5]", "age=(5, 10]", "age=(10, 20]")
    assert_fit(ridge.solve(), batch_fit(np.eye(3)[GROUPS], Y))
    assert ridge.predict_one({"age": pd.Interval(5, 10)}) == ridge.predict_one({"age": "(5, 10]"})


@pytest.mark.parametrize("in_pandas", [False, True])
def test_a_long_column_of_arrow_string_views(in_pandas):
    y, codes = make_rows(10_000, 1)[1], np.arange(10_000) % 3
    table = pa.table({"c": pa.array(np.array(["a", "b", "c"])[codes].tolist(), pa.string_view())})
    ridge = StreamingRidge(categorical=["c"])
    ridge.update(table.to_pandas(types_mapper=pd.ArrowDtype) if in_pandas else table, y)
    assert_fit(ridge.solve(), batch_fit(np.eye(3)[codes], y))
