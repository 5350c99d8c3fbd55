"""Event time: its forms, late rows, and outages."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from oracles import assert_fit, batch_fit, feed, make_rows
from streamridge import Decay, InputError, NoDataError, Receipt, StreamingRidge, Window
from streams.ledger import START, remembered

MINUTE, YEAR = timedelta(minutes=1), 365 * 86_400
X, Y = make_rows(40, 2)
TIME = START + 10.25 * np.arange(40)
MOMENTS = [datetime.fromtimestamp(time, UTC) for time in TIME]


@pytest.fixture(params=[Decay(2 * MINUTE), Window(5 * MINUTE, MINUTE)], ids=["decay", "window"])
def memory(request):
    return request.param


def fitted(memory, time=TIME, size=40, **options):
    return feed(StreamingRidge(memory=memory, **options), X, Y, size, time=time)


def expected(memory, time=TIME, clock=None):
    return batch_fit(X, Y, weights=remembered(memory, time, clock))


FORMS = {
    "aware": [moment.astimezone(timezone(9 * 60 * MINUTE)) for moment in MOMENTS],
    "naive": [moment.replace(tzinfo=None) for moment in MOMENTS],
    "numpy": (TIME * 1000).astype(int).astype("M8[ms]"),
    "pandas": pd.Series(MOMENTS).dt.tz_convert("Asia/Tokyo").dt.as_unit("ns"),
    "pandas index": pd.DatetimeIndex(MOMENTS).tz_convert("Asia/Tokyo"),
    "polars": pl.Series(MOMENTS).dt.convert_time_zone("Asia/Tokyo"),
    "arrow": pa.chunked_array([MOMENTS], pa.timestamp("us", "Asia/Tokyo")),
}


@pytest.mark.parametrize("form", FORMS)
def test_datetimes_are_epoch_seconds(form, memory):
    assert fitted(memory, FORMS[form]).to_bytes() == fitted(memory).to_bytes()


@pytest.mark.parametrize("size", [1, 6, 40])
def test_tied_and_late_rows_are_weighted_by_their_age(memory, size):
    time = START + 60 * (np.arange(40) // 5)
    time[[22, 38, 39]] -= [100, 130, 1000]
    ridge = StreamingRidge(memory=memory)
    for start in range(0, 40, size):
        ridge.update(X[start : start + size], Y[start : start + size], time=time[start : start + size])
        ridge.solve()
    assert ridge.n_rows == 40
    assert_fit(ridge.solve(), expected(memory, time))


def test_an_empty_window_is_an_error_and_later_ones_are_right():
    window = Window(5 * MINUTE, MINUTE)
    ridge = fitted(window)
    ridge.advance_clock(TIME[-1] + 301)
    for call in (ridge.solve, lambda: ridge.predict(X)):
        with pytest.raises(NoDataError, match="no data"):
            call()
    ridge.update(X, Y, time=TIME + 1200)
    assert_fit(ridge.solve(), expected(window))


def test_the_clock_moves_without_rows_and_never_back(memory):
    ridge = fitted(memory)
    ridge.solve()
    ridge.advance_clock(MOMENTS[-1] + 2 * MINUTE)
    ridge.advance_clock(START)
    assert_fit(ridge.solve(), expected(memory, clock=TIME[-1] + 120))


@pytest.mark.parametrize("absurd", [1000 * START, np.nan, "yesterday", pd.NaT, np.datetime64(2**62, "s")], ids=str)
def test_a_timestamp_in_milliseconds_or_none_at_all_is_refused(memory, absurd):
    ridge = fitted(memory)
    before = ridge.to_bytes()
    with pytest.raises(InputError, match="row 0: the time is"):
        ridge.update_one(X[0], 1e6, time=absurd)
    with pytest.raises(InputError, match="time is"):
        ridge.advance_clock(absurd)
    assert ridge.to_bytes() == before
    ridge = StreamingRidge(memory=memory, on_invalid="skip")
    assert ridge.update([X[0], *X], [1e6, *Y], time=[absurd, *TIME]).refused[0].row == 0
    assert_fit(ridge.solve(), expected(memory))


def test_a_time_far_in_the_past_has_no_weight(memory):
    ridge = fitted(memory)
    assert ridge.update_one([9, 9], 9, time=0) == Receipt(1, expired=1)
    assert_fit(ridge.solve(), expected(memory))


@pytest.mark.parametrize("size", [1, 2, 40])
def test_a_real_outage_still_works(memory, size):
    ridge = feed(StreamingRidge(memory=memory), X, -Y, 40, time=TIME - YEAR)
    feed(ridge, X, Y, size, time=TIME)
    assert (ridge.n_rows, ridge.n_refused) == (80, 0)
    assert_fit(ridge.solve(), expected(memory))


def test_a_target_that_is_constant_since_an_outage_in_the_same_batch(memory):
    for row in range(10):
        ridge = StreamingRidge(memory=memory)
        ridge.update(X[row : row + 3], [Y[row], 4.2, 4.2], time=[START, START + YEAR, START + YEAR])
        np.testing.assert_allclose([*ridge.solve().coef, ridge.solve().intercept], [0, 0, 4.2], atol=1e-12)


def test_time_must_suit_the_memory(memory):
    with pytest.raises(InputError, match="time= is missing"):
        StreamingRidge(memory=memory).update(X, Y)
    with pytest.raises(InputError, match="counts rows"):
        fitted(Decay(5))
    with pytest.raises(InputError, match="has no clock"):
        StreamingRidge().advance_clock(START)
    assert_fit(fitted(None).solve(), batch_fit(X, Y))


def test_a_stream_whose_every_step_is_a_jump_is_still_learned(memory):
    ridge = fitted(memory, time=START + 3 * 86_400 * np.arange(40), size=1)
    assert (ridge.n_rows, ridge.n_refused) == (40, 0)


@pytest.mark.parametrize(("unit", "per_second"), [("ms", 10**3), ("us", 10**6), ("ns", 10**9)])
@pytest.mark.parametrize("size", [1, 40])
def test_times_in_other_units(memory, unit, per_second, size):
    ridge = fitted(memory, (4 * TIME).astype(np.int64) * (per_second // 4), size, time_unit=unit)
    ridge = ridge.from_bytes(ridge.to_bytes())
    assert abs(ridge.clock - MOMENTS[-1]) <= timedelta(microseconds=1)
    ridge.update_one([9, 9], 9, weight=0, time=MOMENTS[0])
    ridge.advance_clock(int(TIME[-1] + 60) * per_second)
    assert_fit(ridge.solve(), expected(memory, clock=int(TIME[-1] + 60)), 1e-7 if unit == "ns" else 1e-10)


def test_milliseconds_without_their_unit_get_advice(memory):
    with pytest.raises(InputError, match="time_unit='ms'"):
        fitted(memory, 1000 * TIME)
