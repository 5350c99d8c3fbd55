"""Offsets, replays and positions."""

import tracemalloc
from contextlib import suppress
from copy import deepcopy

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


@pytest.mark.parametrize("first", [True, False], ids=["a new source", "a known source"])
def test_rows_that_share_an_offset_are_one_message(first):
    ridge = StreamingRidge() if first else having(0, 5, "log")
    message = {"X": X[5:8], "y": Y[5:8], "source": "log", "offsets": [7, 7, 7]}
    assert [ridge.update(**message) for _ in range(2)] == [Receipt(3), Receipt(replayed=3)]
    assert_fit(ridge.solve(), batch_fit(X[5 * first : 8], Y[5 * first : 8]))


@pytest.mark.parametrize("size", [1, 7, 30])
@pytest.mark.parametrize("shuffle_rows", [False, True])
def test_batches_in_any_order_count_once_even_across_restarts(size, shuffle_rows):
    rng, ridge = np.random.default_rng(0), StreamingRidge()
    batches = np.split(rng.permutation(60) if shuffle_rows else np.arange(60), range(size, 60, size))
    for number in rng.permutation(2 * len(batches)) % len(batches):
        rows = batches[number]
        ridge.update(X[rows], Y[rows], source="log", offsets=rows)
        ridge = ridge.from_bytes(ridge.to_bytes()) if number % 3 == 0 else ridge
    assert (ridge.n_rows, ridge.positions) == (60, {"log": 60})
    assert_fit(ridge.solve(), batch_fit(X, Y))


@pytest.mark.parametrize("disorder", [3, 40, 10_000])
def test_single_events_that_come_late_or_again_count_once(disorder):
    rng, ridge, seen = np.random.default_rng(disorder), StreamingRidge(), set()
    offsets = np.abs(np.arange(3000) // 2 + rng.integers(-disorder, disorder, 3000) // 4).tolist()
    for offset in [*offsets, *range(max(offsets) + 1)]:
        receipt = ridge.update_one(X[0], Y[0], source="log", offset=offset)
        assert receipt == (Receipt(replayed=1) if offset in seen else Receipt(1))
        seen.add(offset)
    assert (ridge.n_rows, ridge.positions) == (len(seen), {"log": len(seen)})


def test_beyond_the_limit_the_widest_old_gaps_are_kept():
    n, ridge = 25_000, having(0, 10, "log")
    ridge.update(np.ones((n, 3)), np.ones(n), source="log", offsets=1000 + 2 * np.arange(n))
    for offset in range(60_000, 90_000, 2):
        ridge.update_one(X[0], Y[0], source="log", offset=offset)
    assert len(ridge.to_bytes()) < 400_000
    assert ridge.update_one(X[0], Y[0], source="log", offset=89_998) == Receipt(replayed=1)
    assert learn(ridge, 10, 60, "log") == Receipt(50)


@pytest.mark.parametrize("order", ["evens, then odds", "evens, then odds backwards", "shuffled"])
def test_a_source_with_too_many_gaps_to_fill_is_refused_and_loses_no_row(order):
    evens, ridge, refused = np.arange(0, 60_000, 2), StreamingRidge(), 0
    offsets = {
        "evens, then odds": np.append(evens, evens + 1),
        "evens, then odds backwards": np.append(evens, evens[::-1] + 1),
        "shuffled": np.random.default_rng(0).permutation(200_000)[:40_000],
    }[order]
    for number, batch in enumerate(np.split(offsets, len(offsets) // 50)):
        ridge = ridge.blank().merge(ridge.from_bytes(ridge.to_bytes())) if number % 200 == 0 else ridge
        try:
            assert ridge.update(X[:50], Y[:50], source="log", offsets=batch) == Receipt(50)
        except InputError as error:
            assert "over 10,000 gaps" in str(error)
            refused += 50
    assert 0 < refused == len(offsets) - ridge.n_rows


@pytest.mark.parametrize("size", [1, 1000])
def test_no_row_that_comes_late_into_forgotten_gaps_is_called_a_replay(size):
    (rows, targets), ridge, learned = make_rows(40_000, 3), StreamingRidge(), 0
    ridge.update(rows, targets, source="log", offsets=range(0, 80_000, 2))
    for late in np.split(2 * np.arange(10_000, 11_000) + 1, 1000 // size):
        with pytest.raises(InputError, match=r"may be a replay or a late row.*mark_ordered\('log'\)"):
            learned += ridge.update(rows[:size], targets[:size], source="log", offsets=late).learned
    assert (learned, ridge.n_rows) == (0, 40_000)
    assert ridge.update_one(X[0], Y[0], source="log", offset=79_001) == Receipt(1)


@pytest.mark.parametrize("marked", ["first", "last"])
def test_a_log_that_only_skips_can_be_replayed_from_anywhere(marked):
    (rows, targets), ridge, log = make_rows(40_000, 3), StreamingRidge(), 10 + 2 * np.arange(40_000)
    if marked == "first":
        ridge.mark_ordered("log")
        assert ridge.positions == {}
    ridge = ridge.blank().merge(ridge.from_bytes(ridge.to_bytes()))
    ridge.update(rows[:30_000], targets[:30_000], source="log", offsets=log[:30_000])
    ridge.mark_ordered("log")
    ridge = ridge.from_bytes(ridge.to_bytes())
    assert ridge.update(rows, targets, source="log", offsets=log) == Receipt(10_000, replayed=30_000)
    assert len(ridge.to_bytes()) < 10_000
    assert_fit(ridge.solve(), batch_fit(rows, targets))
    assert [ridge.update_one(X[0], Y[0], source="log", offset=offset).learned for offset in (3, 4, 11)] == [1, 1, 0]
    ridge.reset_source("log")
    assert [ridge.update_one(X[0], Y[0], source="log", offset=offset).learned for offset in (5, 9, 7)] == [1, 1, 0]


def test_a_message_may_straddle_the_pieces_of_a_long_batch():
    n, ridge = (1 << 20) + 5, StreamingRidge(folds=2)
    batch = {"X": np.ones((n, 1)), "y": np.ones(n), "source": "log", "offsets": np.arange(n) // 7}
    assert [ridge.update(**batch) for _ in range(2)] == [Receipt(n), Receipt(replayed=n)]


def test_many_sources_load_and_merge_in_memory_that_follows_their_number():
    ridge = StreamingRidge()
    for number in range(5000):
        ridge.update_one(X[0], Y[0], source=f"device {number}", offset=number)
    saved = ridge.to_bytes()
    ridge.blank().merge(ridge.from_bytes(saved))
    tracemalloc.start()
    try:
        merged = ridge.blank().merge(ridge.from_bytes(saved))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert merged.positions == ridge.positions
    assert peak < 5000 * 4000


@pytest.mark.parametrize("disorder", ["a merge", "a shuffled batch"])
def test_any_disorder_puts_the_offsets_among_closed_gaps_in_doubt(disorder):
    (rows, targets), ridge = make_rows(30_000, 3), StreamingRidge()
    evens = 2 * np.arange(30_000)
    ridge.update(rows, targets, source="log", offsets=evens if disorder == "a merge" else evens[::-1])
    if disorder == "a merge":
        later = StreamingRidge()
        later.update_one(X[0], Y[0], source="log", offset=100_000)
        ridge = later.merge(ridge)
    for offset in range(101, 131, 2):
        with suppress(InputError):
            assert deepcopy(ridge).update_one(X[0], Y[0], source="log", offset=offset) == Receipt(1)


def test_workers_whose_offsets_interleave_past_the_limit_are_told_so():
    (rows, targets), workers = make_rows(25_000, 2), [StreamingRidge(), StreamingRidge()]
    for first, worker in enumerate(workers):
        worker.update(rows, targets, source="log", offsets=range(first, 50_000, 2))
    with pytest.raises(MergeError, match="give each worker a source of its own"):
        workers[0].merge(workers[1])


def test_a_source_can_start_again():
    ridge = having(0, 30)
    ridge.reset_source("orders/3")
    assert ridge.positions == {}
    assert ridge.update(X[30:], Y[30:], source="orders/3", offsets=range(30)) == Receipt(30)
    assert_fit(ridge.solve(), batch_fit(X, Y))
    with pytest.raises(InputError, match="no source is called 'orders/4'"):
        ridge.reset_source("orders/4")


def test_advance_moves_past_a_bad_message_in_a_gap_or_at_the_start():
    ridge = StreamingRidge()
    ridge.advance("orders/3", 1)
    learn(ridge, 20, 30)
    ridge.advance("orders/3", 6)
    assert learn(ridge, 0, 20) == Receipt(18, replayed=2)


def test_rows_that_may_lie_in_forgotten_gaps_are_refused_and_not_passed_over():
    rows, targets = make_rows(25_000, 2)
    ridge, evens = StreamingRidge(), 2 * np.arange(25_000)
    ridge.update(rows, targets, source="log", offsets=evens)
    with pytest.raises(InputError, match="over 10,000 gaps"):
        ridge.update(rows, targets, source="log", offsets=evens + 1)
    assert ridge.n_rows == 25_000
