"""Targets that some rows lack, and targets that join later."""

import numpy as np
import pytest

from oracles import batch_fit, feed, make_rows
from streamridge import Decay, InputError, KeyedRidge, StreamingRidge, Window
from streams.ledger import remembered


def assert_fits_each_target(ridge, X, Y):
    weights = remembered(ridge.options.memory, range(len(X)))
    for model in (ridge.solve(), ridge.from_bytes(ridge.to_bytes()).solve()):
        for target, y in enumerate(Y.T):
            known = ~np.isnan(y)
            coef, intercept = batch_fit(X[known], y[known], weights=weights[known])
            np.testing.assert_allclose([*model.coef[target], model.intercept[target]], [*coef, intercept], atol=1e-10)


@pytest.mark.parametrize("size", [1, 400])
def test_one_gap_among_many_targets_costs_one_more_summary(size):
    X, Y = make_rows(400, 200, 300)
    whole = len(feed(StreamingRidge(on_invalid="skip"), X, Y, 400).to_bytes())
    Y[390, 17] = np.nan
    ridge = feed(StreamingRidge(on_invalid="skip"), X, Y, size)
    assert len(ridge.to_bytes()) < 2.01 * whole
    coef = ridge.solve().coef
    np.testing.assert_allclose(coef[17], batch_fit(np.delete(X, 390, 0), np.delete(Y[:, 17], 390))[0], atol=1e-10)
    np.testing.assert_allclose(coef[18:], batch_fit(X, Y[:, 18:])[0], atol=1e-10)


@pytest.mark.parametrize("size", [1, 7, 90, 3000])
@pytest.mark.parametrize("memory", [None, Decay(500), Window(1000, 100)], ids=str)
def test_random_gaps_cost_at_most_a_summary_for_each_target(memory, size):
    X, Y = make_rows(3000, 4, 9)
    whole = len(feed(StreamingRidge(memory=memory), X, Y, 3000).to_bytes())
    rare_at_first = np.linspace(0, 0.4, len(Y))[:, None]
    Y[:, 1:][np.random.default_rng(0).random((len(Y), 8)) < rare_at_first] = np.nan
    ridge = feed(StreamingRidge(memory=memory, on_invalid="skip"), X, Y, size)
    assert len(ridge.to_bytes()) < 10 * whole
    assert_fits_each_target(ridge, X, Y)


def test_models_with_different_gaps_merge():
    X, Y = make_rows(90, 3, 6)
    Y[5, :3] = Y[35, 2:5] = Y[65, ::2] = np.nan
    parts = [feed(StreamingRidge(on_invalid="skip"), X[i : i + 30], Y[i : i + 30], 10) for i in (0, 30, 60)]
    assert_fits_each_target(parts[0].merge(parts[1]).merge(parts[2]), X, Y)


@pytest.mark.parametrize("rows", [40, 2100])
def test_gaps_past_the_limit_are_refused_and_change_nothing(rows):
    X, Y = make_rows(rows, 1000, 2000)
    ridge = StreamingRidge(on_invalid="skip")
    ridge.update(X[:2], Y[:2])
    Y[np.random.default_rng(0).random(Y.shape) < 0.5] = np.nan
    with pytest.raises(InputError, match=r"2,000 targets with gaps are too many.*limit is 16 GiB"):
        ridge.update(X, Y)
    assert ridge.n_rows == ridge.from_bytes(ridge.to_bytes()).n_rows == 2


@pytest.mark.parametrize("options", [{}, {"folds": 3}, {"memory": Decay(40)}, {"memory": Window(80, 10)}], ids=str)
def test_targets_that_were_zero_so_far_share_the_summary(options):
    X, Y = make_rows(120, 3, 4)
    Y[:70, 1:3] = Y[:100, 3] = 0
    ridge = feed(StreamingRidge(**options), X[:70], Y[:70, 0], 9)
    ridge.add_targets(["b", "c"], past=0)
    feed(ridge, X[70:100], Y[70:100, :3], 1)
    ridge.add_targets("d", past=0)
    feed(ridge, X[100:], Y[100:], 20)
    assert_fits_each_target(ridge, X, Y)
    assert len(ridge.to_bytes()) < len(feed(StreamingRidge(**options), X, Y, 9).to_bytes()) + 20


def test_zeros_in_the_past_of_each_key():
    (X, Y), keys = make_rows(60, 2, 2), np.arange(60) % 3
    Y[:30, 1] = 0
    keyed = feed(KeyedRidge(StreamingRidge()), X[:30], Y[:30, 0], 7, keys=keys[:30])
    keyed.add_targets("b", past=0)
    keyed.update(X[30:], Y[30:], keys=keys[30:])
    for key in range(3):
        np.testing.assert_allclose(keyed.solve()[key].coef, batch_fit(X[keys == key], Y[keys == key])[0], atol=1e-12)


def test_zeros_reach_back_past_a_target_that_joined_later():
    X, Y = make_rows(90, 3, 4)
    Y[:30, 1] = Y[:75, 3] = np.nan
    Y[:60, 2] = 0
    ridge = feed(StreamingRidge(), X[:30], Y[:30, 0], 30)
    ridge.add_targets("b")
    ridge.update(X[30:60], Y[30:60, :2])
    ridge.add_targets("c", past=0)
    ridge.update(X[60:75], Y[60:75, :3])
    ridge.add_targets("d")
    ridge.update(X[75:], Y[75:])
    assert_fits_each_target(ridge, X, Y)


def test_zeros_are_refused_where_no_summary_has_all_the_rows():
    X, Y = make_rows(20, 3, 2)
    Y[3, 0] = Y[4, 1] = np.nan
    ridge = feed(StreamingRidge(on_invalid="skip"), X, Y, 20)
    before = ridge.to_bytes()
    with pytest.raises(InputError, match="they lack different targets; leave out past="):
        ridge.add_targets("c", past=0)
    with pytest.raises(InputError, match="past is 1; expected 0"):
        ridge.add_targets("c", past=1)
    assert ridge.to_bytes() == before
