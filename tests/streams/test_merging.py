"""Merging models that forget, and the merges that are refused."""

from datetime import timedelta

import numpy as np
import pytest

from oracles import assert_fit, batch_fit, feed, make_rows
from streamridge import Decay, KeyedRidge, MergeError, StreamingRidge
from streams.ledger import MEMORIES, START, remembered

X, Y = make_rows(120, 2)
TIME = START + 2.0 * np.arange(120)
FAR_FUTURE = 9e9


@pytest.fixture(params=["time-decay", "time-window"])
def memory(request):
    return MEMORIES[request.param]


def fitted(memory=None, rows=slice(None), **options):
    time = TIME[rows] if memory in (MEMORIES["time-decay"], MEMORIES["time-window"]) else None
    return feed(StreamingRidge(memory=memory, **options), X[rows], Y[rows], 50, time=time)


@pytest.mark.parametrize("ours", [TIME[10] > TIME, TIME[100] > TIME, TIME[10] < TIME, TIME % 6 == 0])
def test_models_merge_on_their_shared_clock(memory, ours):
    ridge, other = fitted(memory, ours), fitted(memory, ~ours)
    before = other.to_bytes()
    ridge.solve()
    assert_fit(ridge.merge(other).solve(), batch_fit(X, Y, weights=remembered(memory, TIME)))
    ridge.update(X, Y, time=TIME)
    assert other.to_bytes() == before


def test_a_model_with_a_clock_and_no_rows_ages_the_other(memory):
    idle = StreamingRidge(memory=memory)
    idle.advance_clock(TIME[-1] + 45)
    expected = batch_fit(X, Y, weights=remembered(memory, TIME, TIME[-1] + 45))
    assert_fit(fitted(memory).merge(idle).solve(), expected)
    assert_fit(idle.merge(fitted(memory)).solve(), expected)


@pytest.mark.parametrize("memory", ["row-decay", "row-window"])
def test_a_memory_that_counts_rows_merges_only_with_an_empty_model(memory):
    ridge = fitted(MEMORIES[memory], slice(70))
    with pytest.raises(MergeError, match="no common order"):
        ridge.merge(fitted(MEMORIES[memory]))
    copy = ridge.blank().merge(ridge).merge(ridge.blank())
    copy.update(X[70:], Y[70:])
    assert_fit(copy.solve(), batch_fit(X, Y, weights=remembered(MEMORIES[memory], range(120))))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda _: fitted(Decay(5)), r"memory=None and the other memory=Decay\(half_life=5\)"),
        (lambda _: StreamingRidge(memory=Decay(timedelta(1))), "memory=None"),
        (lambda _: fitted(folds=3), "folds=None and the other folds=3"),
        (lambda _: StreamingRidge(categorical=["a"]), "categorical"),
        (lambda _: feed(StreamingRidge(), X[:, :1], Y, 120), "different columns: this one has 2 and the other 1"),
        (lambda _: feed(StreamingRidge(), X, X, 120), "different targets"),
        (lambda _: KeyedRidge(StreamingRidge()), "cannot merge a KeyedRidge"),
        (lambda _: fitted().solve(), "cannot merge a RidgeModel"),
        (lambda ridge: ridge, "merged with itself"),
    ],
)
def test_a_merge_without_meaning_is_refused_and_changes_nothing(other, message):
    ridge = fitted()
    before = ridge.to_bytes()
    with pytest.raises(MergeError, match=message):
        ridge.merge(other(ridge))
    assert ridge.to_bytes() == before


def test_a_clock_far_in_the_future_does_not_wipe_what_it_is_merged_with(memory):
    wrong, right = StreamingRidge(memory=memory), fitted(memory)
    wrong.update_one([9, 9], 9, time=FAR_FUTURE)
    for first, second in ((wrong, right), (right, wrong)):
        with pytest.raises(MergeError, match=r"2255-.*reset_clock"):
            first.merge(second)
    wrong.reset_clock(START)
    assert_fit(right.merge(wrong).solve(), batch_fit(X, Y, weights=remembered(memory, TIME)))
