"""Times as text: as `time=`, and as levels."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from oracles import assert_fit, batch_fit, make_rows
from streamridge import Decay, InputError, MergeError, StreamingRidge

X, Y = make_rows(30, 2)
START = datetime(2020, 1, 2, 10, tzinfo=UTC)
TEXTS = [(START + timedelta(hours=hour)).strftime("%Y-%m-%dT%H:%MZ") for hour in range(30)]


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pl.Series, pa.array])
def test_time_may_be_iso_text(form):
    ridge = StreamingRidge(memory=Decay(timedelta(hours=5)), time_unit="ms")
    ridge.update(X[:10], Y[:10], time=form(TEXTS[:10]))
    ridge.update(X[10:28], Y[10:28], time=form(TEXTS[10:28]))
    ridge.update(X[28:29], Y[28:29], time=TEXTS[28])
    ridge.update_one(X[29], Y[29], time="2020-01-03T17:00+02:00")
    assert ridge.clock == START + timedelta(hours=29)
    assert_fit(ridge.solve(), batch_fit(X, Y, weights=0.5 ** (np.arange(30)[::-1] / 5)))
    ridge.advance_clock("2020-01-04")
    assert ridge.clock == datetime(2020, 1, 4, tzinfo=UTC)


def test_text_that_is_no_time_is_a_bad_row():
    ridge = StreamingRidge(memory=Decay(timedelta(hours=5)), on_invalid="skip")
    for _ in range(2):
        receipt = ridge.update(X[:5], Y[:5], time=[TEXTS[0], "20200102", START.timestamp(), "2020-13-01", START])
        assert [refusal.row for refusal in receipt.refused] == [1, 3]
        assert "the time is '20200102'; expected a datetime, ISO 8601 text" in receipt.refused[0].reason


SPELLINGS = [START, "2020-01-02T10:00", "2020-01-02 10:00:00", "2020-01-02T11:00:00.000+01:00"]


@pytest.mark.parametrize("learned", SPELLINGS)
def test_a_time_is_one_level_however_it_is_written(learned):
    ridge = StreamingRidge(categorical=["at"])
    ridge.update({"at": [learned, "other"] * 10}, Y[:20])
    expected = ridge.predict_one({"at": learned})
    assert expected != pytest.approx(ridge.predict_one({"at": "unseen"}))
    np.testing.assert_allclose([ridge.predict_one({"at": at}) for at in SPELLINGS], expected)
    np.testing.assert_allclose(ridge.predict({"at": SPELLINGS * 200}), expected)
    ridge.update([{"at": at} for at in SPELLINGS], Y[20:24])
    assert_fit(ridge.solve(), batch_fit([[1, 0], [0, 1]] * 10 + [[1, 0]] * 4, Y[:24]))


def test_spellings_in_one_batch_are_joined_and_look_alikes_are_not():
    ridge, others = StreamingRidge(categorical=["at"]), ["2020-01-02-10", "2020-01-02T10:00:00.000000001"]
    ridge.update({"at": SPELLINGS + others}, Y[:6])
    assert ridge.features == tuple(f"at={level}" for level in ["2020-01-02 10:00:00", *others])


def test_models_that_spell_a_level_differently_do_not_merge():
    first, second = StreamingRidge(categorical=["at"]), StreamingRidge(categorical=["at"])
    first.update_one({"at": SPELLINGS[0]}, 1.0)
    second.update_one({"at": SPELLINGS[1]}, 1.0)
    with pytest.raises(MergeError, match="the same time written another way"):
        first.merge(second)
    with pytest.raises(InputError, match="column 'at'"):
        first.update_one({"at": pd.NaT}, 1.0)
