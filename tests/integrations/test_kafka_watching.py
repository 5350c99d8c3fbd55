"""`stats`, and the hook that receives predictions."""

from datetime import timedelta

import numpy as np
import pytest

from integrations.kafka_support import FIELDS, GOOD, DeadLetters, consume, messages_in, running
from integrations.support import make_records
from oracles import batch_fit
from streamridge import KeyedRidge, StreamingRidge, Window
from streamridge.kafka import Fields

X, Y, RECORDS = make_records(50)


class Predictions(dict):
    """By offset."""

    def __call__(self, messages, records, predictions):
        for message, _, prediction in zip(messages, records, predictions, strict=True):
            assert self.setdefault(message.offset(), prediction) is prediction


def predicted_by(learned, rows, targets=Y):
    coef, intercept = batch_fit(X[learned], targets[learned])
    return X[rows] @ coef.T + intercept


def test_stats_by_partition(topic, runner_of):
    runner = runner_of(StreamingRidge(track_error=True), on_poison=DeadLetters())
    assert runner.stats() == {}
    topic.send(RECORDS[:30], partition=0)
    topic.send([b"{oops", GOOD, None, GOOD | {"a": None}], partition=1)

    with running(runner) as wait_for:
        wait_for(lambda: messages_in(runner.merged()) == 34)
        topic.send(RECORDS[30:31], partition=0)
        wait_for(lambda: runner.stats()[f"{topic.name}/0"].rows == 31)

    first, second, idle, _ = (runner.stats()[f"{topic.name}/{number}"] for number in range(4))
    assert (first.rows, first.refused, first.position, first.lag) == (31, 0, 31, 0)
    assert (second.rows, second.refused, second.position, second.lag) == (1, 2, 4, 0)
    assert (idle.rows, idle.position, idle.running_error.n_rows) == (0, 0, 0)
    assert first.running_error.mae == pytest.approx(abs(predicted_by(np.s_[:30], 30) - Y[30]))


def test_counts_outlast_a_restart(topic, runner_of):
    template = KeyedRidge(StreamingRidge(memory=Window(timedelta(hours=2), timedelta(hours=1)), track_error=True))
    fields, row = Fields(FIELDS.features, "y", time="at", key="shop"), GOOD | {"shop": 1, "at": 1.7e9}

    for runs in (1, 2):
        topic.send([row, b"{oops", row | {"at": 1.6e9}, row, b"{oops"], partition=0)
        runner = runner_of(template, fields, on_poison=DeadLetters())
        consume(runner, 5 * runs)

    stats = runner.stats()[f"{topic.name}/0"]
    assert (stats.rows, stats.refused, stats.expired) == (6, 4, 2)
    assert stats.running_error.n_rows == 2  # the first batch had no model, and expired rows do not count


def test_messages_without_a_row_are_counted_once_through_restarts(topic, runner_of):
    for runs in (1, 2, 3):
        topic.send([None, GOOD, b"null", b"{oops", None, b"{oops", None], partition=0)  # the last four are read again
        runner = runner_of(on_poison=DeadLetters())
        consume(runner, 7 * runs)

        stats = runner.stats()[f"{topic.name}/0"]
        assert (stats.rows, stats.refused, stats.empty) == (runs, 2 * runs, 4 * runs)


def test_lag_is_what_is_left_to_read(topic, runner_of):
    topic.send([GOOD] * 5000, partition=0)
    runner = runner_of(on_predictions=lambda *_: runner.stop())

    runner.run()

    stats = runner.stats()[f"{topic.name}/0"]
    assert 0 < stats.rows < 5000
    assert (stats.lag, stats.running_error) == (5000 - stats.rows, None)


@pytest.mark.parametrize("on_invalid", ["raise", "skip"])
def test_a_batch_is_predicted_before_it_is_learned(topic, runner_of, on_invalid):
    template, seen = StreamingRidge(on_invalid=on_invalid), Predictions()
    topic.send(RECORDS[:30], partition=0)
    consume(runner_of(template, on_predictions=seen), 30)
    topic.send([*RECORDS[30:40], GOOD | {"b": "two"}, b"{oops", *RECORDS[40:50]], partition=0)

    consume(runner_of(template, on_predictions=seen, on_poison=DeadLetters()), 52)

    assert np.isnan([seen[offset] for offset in [*range(30), 40]]).all()
    assert 41 not in seen
    found = [seen[offset] for offset in [*range(30, 40), *range(42, 52)]]
    np.testing.assert_allclose(found, predicted_by(np.s_[:30], np.s_[30:50]))


def test_several_targets_and_a_new_key_are_predicted(topic, runner_of):
    template, fields = KeyedRidge(StreamingRidge()), Fields(FIELDS.features, ["y", "z"], key="shop")
    rows, seen = [record | {"z": -record["y"], "shop": "old"} for record in RECORDS[:33]], Predictions()
    topic.send(rows[:30], partition=0)
    consume(runner_of(template, fields, on_predictions=seen), 30)
    topic.send([rows[30], rows[31] | {"shop": "new"}, rows[32]], partition=0)

    consume(runner_of(template, fields, on_predictions=seen), 33)

    np.testing.assert_array_equal([seen[0], seen[31]], np.full((2, 2), np.nan))
    np.testing.assert_allclose([seen[30], seen[32]], predicted_by(np.s_[:30], [30, 32], np.column_stack([Y, -Y])))


def test_a_batch_comes_again_if_the_hook_failed(topic, runner_of):
    def fail(messages, records, predictions):
        raise ValueError("the dashboard is away")

    topic.send(RECORDS[:10], partition=0)
    with pytest.raises(ValueError, match="dashboard"):
        consume(runner_of(on_predictions=fail, on_poison=DeadLetters()), 10)

    seen = Predictions()
    assert consume(runner_of(on_predictions=seen), 10).n_rows == len(seen) == 10
