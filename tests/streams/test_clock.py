"""The one rule for times, expired rows, and a clock that a wrong time has stopped."""

import time as wall
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from oracles import assert_fit, batch_fit, feed, make_rows
from streamridge import ClockError, Decay, InputError, KeyedRidge, Receipt, StreamingRidge, Window
from streams.ledger import START, remembered

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
YEAR_2099, A_LATER_YEAR = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (2099, 2025))
MONDAY = datetime(2024, 1, 1, tzinfo=UTC).timestamp()
X, Y = make_rows(3000, 3)


@pytest.fixture(params=[Decay(HOUR / 10), Window(HOUR, HOUR / 6)], ids=["decay", "window"])
def memory(request):
    """Each has a horizon of an hour."""
    return request.param


def expired_on_arrival(memory, times):
    clocks = np.maximum.accumulate(times)
    if isinstance(memory, Decay):
        return int(np.sum(times < clocks - 3600))
    return sum(remembered(memory, [time], clock)[0] == 0 for time, clock in zip(times, clocks, strict=True))


def test_a_live_source_between_batches_of_a_backfill_loses_no_row():
    memory, now = Decay(DAY), wall.time()
    stream, keyed = StreamingRidge(memory=memory), KeyedRidge(StreamingRidge(memory=memory))
    is_live = np.arange(3000) % 6 == 5
    times = np.where(is_live, now - 1, now - 30 * 86_400) + np.arange(3000) / 3000
    for start in range(0, 3000, 6):
        for rows, key in ((slice(start, start + 5), "old"), (slice(start + 5, start + 6), "live")):
            stream.update(X[rows], Y[rows], time=times[rows])
            keyed.update(X[rows], Y[rows], time=times[rows], keys=key)
    assert (stream.n_rows, keyed.n_rows, stream.n_refused, keyed.n_refused) == (3000, 3000, 0, 0)
    assert_fit(stream.solve(), batch_fit(X, Y, weights=remembered(memory, times)))
    for key, rows in (("live", is_live), ("old", ~is_live)):
        assert_fit(keyed.solve()[key], batch_fit(X[rows], Y[rows], weights=remembered(memory, times[rows])))


@pytest.mark.parametrize("size", [110, 7, 1])
@pytest.mark.parametrize(("order", "days"), [("shuffled", 7), ("newest first", 2)])
def test_weekday_rows_in_any_order_give_the_same_fit(size, order, days):
    if order == "shuffled":
        hours = 24 * np.random.default_rng(0).permutation(np.flatnonzero(np.arange(154) % 7 < 5))
    else:  # from a Monday evening back
        hours = np.flatnonzero(np.arange(15 * 24) // 24 % 7 < 5)[::-1]
    window, times, n = Window(days * DAY, DAY), MONDAY + 3600.0 * hours, len(hours)
    ridge = feed(StreamingRidge(memory=window), X[:n], Y[:n], size, time=times)
    assert (ridge.n_rows, ridge.n_refused) == (n, 0)
    assert_fit(ridge.solve(), batch_fit(X[:n], Y[:n], weights=remembered(window, times)))


@pytest.mark.parametrize("size", [1, 7, 60])
@pytest.mark.parametrize("ahead", [YEAR_2099, "two hours"])
def test_times_far_ahead_of_a_live_stream_are_invalid_however_they_are_batched(memory, size, ahead):
    times = wall.time() - 60 + np.arange(60.0)
    wrong, right = [20, 21], np.delete(np.arange(60), [20, 21])
    times[wrong] = times[-1] + 7200 if ahead == "two hours" else ahead
    ridge = feed(StreamingRidge(memory=memory, on_invalid="skip"), X[:60], Y[:60], size, time=times)
    assert (ridge.n_rows, ridge.n_refused) == (58, 2)
    assert_fit(ridge.solve(), batch_fit(X[right], Y[right], weights=remembered(memory, times[right])))
    with pytest.raises(InputError, match=r"row \d+: the time .* is far in the future.*call advance_clock"):
        feed(StreamingRidge(memory=memory), X[:60], Y[:60], size, time=times)


def test_a_row_that_is_invalid_otherwise_does_not_move_the_clock(memory):
    ridge = StreamingRidge(memory=memory, on_invalid="skip")
    receipt = ridge.update(X[:3], [np.nan, 1, 2], time=[YEAR_2099, START, YEAR_2099])
    assert ([refusal.row for refusal in receipt.refused], ridge.clock.timestamp()) == ([0, 2], START)


@pytest.mark.parametrize("size", [1, 50])
def test_a_simulation_of_the_future_runs_on_its_own_clock(memory, size):
    times = YEAR_2099 + 1800 * np.arange(50)
    ridge = feed(StreamingRidge(memory=memory), X[:50], Y[:50], size, time=times)
    with pytest.raises(InputError, match="far in the future"):
        ridge.update_one(X[0], Y[0], time=times[-1] + 3601)
    ridge.advance_clock(times[-1] + 3601)
    assert ridge.update_one(X[0], Y[0], time=times[-1] + 3601) == Receipt(1)


def test_dropping_a_key_with_a_wrong_clock_gives_the_others_their_guard_back(memory):
    keyed = KeyedRidge(StreamingRidge(memory=memory))
    keyed.update_one(X[0], Y[0], key="wrong", time=YEAR_2099)
    keyed.update(X[:9], Y[:9], keys="right", time=START)
    keyed.drop("wrong")
    assert keyed.clock.timestamp() == START
    with pytest.raises(InputError, match="far in the future"):
        keyed.update_one(X[0], Y[0], key="right", time=YEAR_2099)
    assert_fit(keyed.solve()["right"], batch_fit(X[:9], Y[:9]))


@pytest.mark.parametrize("size", [1, 40, 3000])
@pytest.mark.parametrize("order", ["jumbled", "rising after a later row"])
def test_receipts_count_the_rows_that_came_too_old(memory, size, order):
    times = START + 3.0 * np.arange(3000)
    if order == "jumbled":
        times -= np.random.default_rng(0).exponential(1500, 3000)
    times[0] += 6000
    ridge = StreamingRidge(memory=memory)
    batches = [slice(0, 1), *(slice(start, start + size) for start in range(1, 3000, size))]
    expired = sum(ridge.update(X[rows], Y[rows], time=times[rows]).expired for rows in batches)
    assert expired == expired_on_arrival(memory, times) > 100
    assert_fit(ridge.solve(), batch_fit(X, Y, weights=remembered(memory, times)))


def stopped(model, size, **keywords):
    times = START + 60.0 * np.arange(3000)
    times[[100, 2000]] = A_LATER_YEAR
    return feed(model, X, Y, size, time=times, **keywords), times


@pytest.mark.parametrize("size", [1, 3000])
def test_a_wrong_year_in_old_data_is_loud_and_can_be_undone(memory, size):
    ridge, times = stopped(StreamingRidge(memory=memory), size)
    ridge = ridge.blank().merge(ridge.from_bytes(ridge.to_bytes()))
    assert ridge.clock == datetime(2025, 1, 1, tzinfo=UTC)
    for call in (ridge.solve, ridge.tune, lambda: ridge.predict(X), lambda: ridge.predict_one(X[0])):
        with pytest.raises(ClockError, match=r"2025-01-01T00:00:00.*only 2 rows.*2,898.*reset_clock"):
            call()
    ridge.reset_clock(times[-51])
    assert ridge.update(X[-50:], Y[-50:], time=times[-50:]) == Receipt(50)
    assert_fit(ridge.solve(), batch_fit(X[-50:], Y[-50:], weights=remembered(memory, times[-50:])))


def test_a_stopped_key_blocks_no_other_and_a_reset_spares_them(memory):
    keyed, times = stopped(KeyedRidge(StreamingRidge(memory=memory)), 3000, keys=np.arange(3000) % 2)
    with pytest.raises(ClockError, match="key 0: the clock stands at 2025"):
        keyed.solve()
    expected = batch_fit(X[1::2], Y[1::2], weights=remembered(memory, times[1::2]))
    table = keyed.configure(on_invalid="skip").solve()
    assert np.isnan(table.intercept).tolist() == [True, False]
    keyed.reset_clock(times[-1])
    for fit in (table[1], keyed.solve()[1]):
        assert_fit(fit, expected)


def test_rows_that_expired_long_ago_do_not_count_against_a_quiet_stream(memory):
    ridge = feed(StreamingRidge(memory=memory), X, Y, 3000, time=START - 60.0 * np.arange(3000))
    ridge.update_one(X[0], 4.0, time=START + 86_400)
    assert ridge.predict_one(X[0]) == pytest.approx(4.0)


def test_a_merge_that_expires_nearly_everything_is_loud(memory):
    good, wrong = StreamingRidge(memory=memory), StreamingRidge(memory=memory)
    good.update(X, Y, time=MONDAY + np.arange(3000))
    wrong.update_one(X[0], Y[0], time=A_LATER_YEAR)
    for first, second in [(good, wrong), (wrong, good)]:
        with pytest.raises(ClockError, match="2025-01-01"):
            first.blank().merge(first).merge(second).solve()


def test_a_wrong_time_in_what_keys_borrow_is_loud(memory):
    keyed = KeyedRidge(StreamingRidge(memory=memory), borrow=30)
    keyed.update_one(X[0], Y[0], key="wrong", time=A_LATER_YEAR)
    keyed.update(X, Y, keys="good", time=MONDAY + np.arange(3000))
    for key in ("good", "unknown"):
        with pytest.raises(ClockError, match="2025-01-01"):
            keyed.predict_one(X[0], key=key)


@pytest.mark.parametrize("start", range(0, 1000, 100))
def test_rows_at_the_very_start_of_short_steps(start):
    ridge = StreamingRidge(memory=Window(timedelta(seconds=1), timedelta(milliseconds=100)), time_unit="ms")
    for row in range(40):
        ridge.update_one(X[row], Y[row], time=1_700_000_000_000 + start + 50 * row)
        first = max(0, row // 2 * 2 - 18)
        assert ridge.solve().n_rows == row + 1 - first


@pytest.mark.parametrize("memory", [Decay(DAY), Window(10 * DAY, DAY)], ids=["decay", "window"])
def test_a_device_that_is_nine_days_fast_is_refused_unless_max_skew_allows_it(memory):
    now, ridge = wall.time(), StreamingRidge(memory=memory, on_invalid="skip")
    ridge.update(X[:500], Y[:500], time=now - 1000 * np.arange(500))
    [refusal] = ridge.update_one(X[0], Y[0], time=now + 9 * 86_400).refused
    assert "max_skew" in refusal.reason
    assert ridge.solve().n_rows == 500
    assert ridge.update_one(X[0], Y[0], time=now + 80_000) == Receipt(1)
    ridge = ridge.from_bytes(ridge.configure(max_skew=9 * DAY).to_bytes())
    assert ridge.update_one(X[0], Y[0], time=now + 9 * 86_400) == Receipt(1)
    assert ridge.configure(max_skew=0 * DAY).update_one(X[0], Y[0], time=now + 9 * 86_400 + 1).refused


@pytest.mark.parametrize("skew", [60, -DAY, "1d"])
def test_max_skew_is_a_timedelta(skew):
    with pytest.raises(InputError, match=r"max_skew is .*timedelta"):
        StreamingRidge(max_skew=skew)


@pytest.mark.parametrize("keyed", [False, True])
def test_three_rows_of_a_wrong_year_are_no_fit(memory, keyed):
    (rows, targets), times = make_rows(5000, 2), START + np.arange(5000.0)
    times[997:1000] = A_LATER_YEAR
    model, keys = StreamingRidge(memory=memory), {"keys": "a"} if keyed else {}
    model = KeyedRidge(model) if keyed else model
    assert model.update(rows, targets, time=times, **keys).expired == 4000
    for call in (model.solve, lambda: model.predict(rows[:2], **keys)):
        with pytest.raises(ClockError, match="only 3 rows"):
            call()


@pytest.mark.parametrize("kind", ["folds", "missing targets"])
def test_after_a_reset_a_replay_counts_each_row_once(memory, kind):
    targets, times = np.column_stack([Y, -Y])[:1000], START + np.arange(1000.0)
    targets[::2, 1] = np.nan if kind == "missing targets" else 0
    ridge = StreamingRidge(memory=memory, folds=5 if kind == "folds" else None, on_invalid="skip")
    ridge.update(X[:1000], targets, time=times, source="log", offsets=range(1000))
    ridge.update_one(X[0], [1.0, 1.0], time=A_LATER_YEAR)
    assert ridge.reset_clock(times[-1]) == 1001
    assert repr(ridge).endswith(" 0 rows>")
    ridge.reset_source("log")
    ridge.update(X[:1000], targets, time=times, source="log", offsets=range(1000))
    assert ridge.n_rows == ridge.solve().n_rows == 1000
    expected = batch_fit(X[:1000], Y[:1000], weights=remembered(memory, times))
    np.testing.assert_allclose(ridge.solve().coef[0], expected[0])


def test_a_reset_within_a_window_gives_up_only_the_later_steps():
    ridge, times = StreamingRidge(memory=Window(HOUR, HOUR / 6), folds=3), MONDAY + np.arange(3000.0)
    ridge.update(X, Y, time=times)
    assert ridge.reset_clock(times[2000]) == 1200
    assert ridge.n_rows == 1800
    assert_fit(ridge.solve(), batch_fit(X[:1800], Y[:1800]))


@pytest.mark.parametrize("passed_on", ["kept", "loaded", "merged"])
def test_a_stale_row_is_as_old_to_a_new_key_as_to_an_old_one(memory, passed_on):
    keyed = KeyedRidge(StreamingRidge(memory=memory))
    keyed.update(X[:9], Y[:9], keys="old", time=START)
    keyed.advance_clock(START + 86_400)
    keyed = {"kept": keyed, "loaded": keyed.from_bytes(keyed.to_bytes()), "merged": keyed.blank().merge(keyed)}[
        passed_on
    ]
    for key in ("old", "new"):
        assert keyed.update_one(X[0], Y[0], key=key, time=START + 5) == Receipt(1, expired=1)
        assert keyed[key].clock.timestamp() == START + 86_400
