"""A row with no label is not learned, but its time passes."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from backtest.replays import assert_close, batch_fits, in_chunks, live_loop, rows_of
from streamridge import Backtest, Decay, KeyedRidge, NoDataError, StreamingRidge, Window

DAY = timedelta(days=1)
MEMORIES = [Window(60 * DAY, DAY), Window(60 * DAY, 7 * DAY), Decay(5 * DAY)]


def days_with_a_silence(keys=1):
    """A row for each key on each of 300 days. The first key has no labels from day 100 to day 209."""
    rows, (days, key) = rows_of(300 * keys), np.divmod(np.arange(300 * keys), keys)
    rows["y"][(key == 0) & (days >= 100) & (days < 210)] = np.nan
    return rows | {"time": 86_400.0 * (19_000 + days)} | ({"keys": key} if keys > 1 else {})


def test_no_beta_comes_from_rows_that_have_left_the_window():
    rows, memory = days_with_a_silence(), Window(60 * DAY, DAY)
    betas = Backtest(StreamingRidge(0, memory=memory), min_rows=20).run(**rows, coef=True).coef
    labels_in_window = np.convolve(~np.isnan(rows["y"]), np.append(0, np.ones(60)))[:300]
    np.testing.assert_array_equal(np.isnan(betas[:, 0]), labels_in_window < 20)
    assert_close(betas, batch_fits(memory, 0, **rows, min_rows=20)[1])


@pytest.mark.parametrize("memory", MEMORIES, ids=repr)
@pytest.mark.parametrize("delay", [0, 3, 10 * DAY], ids=str)
@pytest.mark.parametrize("solver", ["auto", "positive"])
def test_a_silent_key_ages_and_the_others_do_not(memory, delay, solver):
    rows = days_with_a_silence(keys=2)
    template = KeyedRidge(StreamingRidge(memory=memory, solver=solver))
    expected = batch_fits(memory, 1.0, **rows, delay=delay)[0] if solver == "auto" else None
    steps = in_chunks(Backtest(template, delay), rows, [250, 251, 252, 400])
    assert_close(
        np.concatenate([chunk.predictions for chunk in steps]),
        live_loop(template, **rows, delay=delay) if expected is None else expected,
    )


@pytest.mark.parametrize("memory", MEMORIES, ids=repr)
def test_what_keys_borrow_ages_too(memory):
    rows = days_with_a_silence(keys=2)
    rows["y"][200:420] = np.nan
    template = KeyedRidge(StreamingRidge(memory=memory), borrow=10)
    predictions = np.concatenate([steps.predictions for steps in in_chunks(Backtest(template), rows, [250, 300])])
    assert_close(predictions, live_loop(template, **rows))
    assert np.isnan(predictions[410:420]).all() == isinstance(memory, Window)


def test_a_memory_of_rows_beside_one_in_time_passes_over_them():
    rows, memories = days_with_a_silence(), [Window(30, 1), *MEMORIES, Decay(9)]
    steps = in_chunks(Backtest(StreamingRidge(), memories=memories), rows, [120, 180])
    expected = np.column_stack([batch_fits(memory, 1.0, **rows)[0] for memory in memories])
    assert_close(np.concatenate([chunk.predictions[:, :, 0] for chunk in steps]), expected)


@pytest.mark.parametrize("memory", MEMORIES, ids=repr)
@pytest.mark.parametrize("delay", [0, 10 * DAY], ids=str)
@pytest.mark.parametrize("days", [130, 200])
def test_the_model_taken_out_stands_at_the_last_time(memory, delay, days):
    rows = {name: values[:days] for name, values in days_with_a_silence().items()}
    test, direct = Backtest(StreamingRidge(memory=memory), delay), StreamingRidge(memory=memory)
    in_chunks(test, rows, [50, 110])
    direct.update(**{name: values[:100] for name, values in rows.items()})
    direct.advance_clock(rows["time"][-1])
    live = StreamingRidge.from_bytes(test.model().to_bytes())
    assert (live.n_rows, live.clock) == (100, datetime.fromtimestamp(rows["time"][-1], UTC))
    if isinstance(memory, Window) and days == 200:
        with pytest.raises(NoDataError):
            live.solve()
    else:
        assert_close(live.solve().coef, direct.solve().coef)
