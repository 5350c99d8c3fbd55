"""`robust=True` in a runner."""

import numpy as np
import pytest

from integrations.kafka_support import FIELDS, consume
from integrations.support import make_records
from oracles import batch_fit
from streamridge import KeyedRidge, StreamingRidge
from streamridge.kafka import Fields, load_merged

X, Y, RECORDS = make_records(2000)
CLEAN_COEF, _ = batch_fit(X, Y)


def spoiled(rows, stuck):
    return [RECORDS[row] | ({"y": 65535} if row in stuck else {}) for row in rows]


def downweighted_in(runner):
    return sum(stats.downweighted for stats in runner.stats().values())


def test_stuck_labels_do_no_harm_and_are_counted_through_a_restart(topic, runner_of, tmp_path):
    stuck, counts = range(0, 2000, 101), []
    for stop in (1000, 2000):
        topic.send(spoiled(range(stop - 1000, stop), stuck))
        consume(runner := runner_of(StreamingRidge(robust=True)), stop)
        counts.append(downweighted_in(runner))

    assert 10 <= counts[0] <= counts[1] - 10 < 20
    np.testing.assert_allclose(load_merged(tmp_path).solve().coef, CLEAN_COEF, atol=0.02)


@pytest.mark.parametrize("key", [None, "shop"])
def test_a_seed_judges_even_the_first_row_of_a_partition(topic, runner_of, tmp_path, key):
    seed, keys = StreamingRidge(robust=True, track_error=True), {}
    if key:
        seed, keys = KeyedRidge(seed), {"keys": np.arange(1992) % 2}
    seed.update(dict(zip("abc", X[:1992].T, strict=True)), Y[:1992], **keys)
    topic.send([record | {"shop": 1} for record in spoiled(range(1992, 2000), stuck=[1992, 1997])])

    consume(runner := runner_of(seed, Fields(FIELDS.features, "y", key=key)), 8)

    merged = load_merged(tmp_path)
    assert (merged.n_rows, downweighted_in(runner)) == (2000, 2)
    assert [stats.running_error.n_rows for stats in runner.stats().values()] == [2] * 4
    np.testing.assert_allclose((merged[1] if key else merged).solve().coef, CLEAN_COEF, atol=0.1)


def test_a_restart_may_turn_it_on(topic, runner_of):
    topic.send(RECORDS[:1000])
    consume(runner_of(), 1000)
    topic.send(spoiled(range(1000, 2000), stuck=range(1000, 2000, 101)))
    merged = consume(runner_of(StreamingRidge(robust=True)), 2000)
    np.testing.assert_allclose(merged.solve().coef, CLEAN_COEF, atol=0.02)
