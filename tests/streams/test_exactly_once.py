"""Offsets, replays and positions."""

import numpy as np
import pytest

from oracles import assert_fit, batch_fit, make_rows
from streamridge import InputError, MergeError, Receipt, StreamingRidge

X, Y = make_rows(60, 3)


def learn(ridge, start, stop, source="orders/3"):
    return ridge.update(X[start:stop], Y[start:stop], source=source, offsets=range(start, stop))


def having(start, stop, source="orders/3"):
    ridge = StreamingRidge()
    learn(ridge, start, stop, source)
    return ridge


def test_a_replay_from_inside_a_batch_after_a_restart_counts_every_row_once(tmp_path):
    having(0, 25).save(tmp_path / "state")
    ridge = StreamingRidge.load(tmp_path / "state")
    assert ridge.positions == {"orders/3": 25}
    receipts = [learn(ridge, start, start + 10) for start in (10, 20, 30, 40, 50)]
    assert receipts == [Receipt(replayed=10), Receipt(5, replayed=5), Receipt(10), Receipt(10), Receipt(10)]
    assert (ridge.n_rows, ridge.positions) == (60, {"orders/3": 60})
    assert_fit(ridge.solve(), batch_fit(X, Y))


def test_offsets_may_have_gaps_and_repeat_inside_a_batch():
    ridge, rows = StreamingRidge(), [0, 1, 2, 1, 2, 3]
    assert ridge.update(X[rows], Y[rows], source="a", offsets=2**62 + 7 * np.array(rows)) == Receipt(4, replayed=2)
    assert ridge.update_one(X[3], Y[3], source="a", offset=2**62 + 21) == Receipt(replayed=1)
    assert ridge.update_one(X[4], Y[4], source="b", offset=0) == Receipt(1)
    assert ridge.positions == {"a": 2**62 + 22, "b": 1}
    assert_fit(ridge.solve(), batch_fit(X[:5], Y[:5]))


def test_skipped_rows_advance_the_position_and_are_counted_once():
    ridge = StreamingRidge(on_invalid="skip")
    receipts = [ridge.update(X[:3], [1, 2, np.nan], source="a", offsets=[0, 1, 2]) for _ in range(2)]
    assert receipts[1] == Receipt(replayed=3)
    assert (ridge.n_rows, ridge.n_refused, ridge.positions) == (2, 1, {"a": 3})


def test_a_refused_batch_leaves_the_position_and_advance_moves_past_it():
    ridge, batch = having(0, 5), {"X": X[5:8], "y": [np.nan, 1, 2], "source": "orders/3", "offsets": [5, 6, 7]}
    with pytest.raises(InputError, match="row 0"):
        ridge.update(**batch)
    assert ridge.positions == {"orders/3": 5}
    ridge.advance("orders/3", 6)
    ridge.advance("orders/3", 2)
    assert ridge.update(**batch) == Receipt(2, replayed=1)


@pytest.mark.parametrize(
    ("source", "offsets", "message"),
    [
        ("a", [0, 2, 1], "row 2 has offset 1, after 2"),
        ("a", None, "with one offset per row"),
        (None, [0, 1, 2], "with one offset per row"),
        (3, [0, 1, 2], "source is 3"),
        ("a", 5, "one offset for each of the 3 rows"),
        ("a", [-1, 0, 1], "expected integers"),
        ("a", [0.0, 1.5, 2.0], "expected integers"),
        ("a", [0, 1, 2**63], "expected integers"),
        ("a", np.ma.array([0, 1, 2], mask=[0, 1, 0]), "expected integers"),
    ],
)
def test_offsets_that_could_lose_rows_are_refused(source, offsets, message):
    ridge = StreamingRidge(on_invalid="skip")
    with pytest.raises(InputError, match=message):
        ridge.update(X[:3], Y[:3], source=source, offsets=offsets)
    assert (ridge.n_rows, ridge.positions) == (0, {})


def test_different_sources_and_different_ranges_merge_in_any_order():
    ridge = having(40, 50).merge(having(0, 20)).merge(having(50, 60, "orders/4"))
    ridge = ridge.from_bytes(ridge.to_bytes()).merge(having(20, 40))
    assert ridge.positions == {"orders/3": 50, "orders/4": 60}
    assert_fit(ridge.solve(), batch_fit(X, Y))


@pytest.mark.parametrize(("start", "stop", "shared"), [(0, 60, "10 to 19"), (19, 25, "19 to 19"), (25, 35, "30 to 34")])
def test_models_that_learned_the_same_rows_do_not_merge(start, stop, shared):
    ridge = having(10, 20).merge(having(30, 40))
    before = ridge.to_bytes()
    with pytest.raises(MergeError, match=f"offsets {shared} of source 'orders/3'"):
        ridge.merge(having(start, stop))
    assert ridge.to_bytes() == before
