"""Batches too long to stage, whose sums wait to be merged until the model is read."""

import tracemalloc

import numpy as np
import pytest

from oracles import assert_fit, batch_fit, conditioned_rows, correct_digits, exact_fit, feed, make_rows
from streamridge import InputError, KeyedRidge, StreamingRidge


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("p", "sizes"), [(20, [9000, 16_000, 8000, 7]), (100, [700, 5000, 1500]), (210, [1100, 2500])])
def test_batches_of_any_length_in_any_number_of_threads(p, sizes, fit_intercept):
    X, y = make_rows(3 * sum(sizes), p)
    X += np.linspace(0, 5, len(X))[:, None]
    weights, cuts = np.random.default_rng(0).uniform(0, 2, len(X)), np.cumsum(sizes * 3)[:-1].tolist()
    models = [
        feed(StreamingRidge(threads=threads, fit_intercept=fit_intercept), X, y, cuts, weights=weights)
        for threads in (1, 4)
    ]
    saved = models[0].from_bytes(models[0].to_bytes())
    assert_fit(saved.solve(), batch_fit(X, y, weights=weights, fit_intercept=fit_intercept))
    assert saved.solve().n_rows == len(y)
    np.testing.assert_array_equal(models[0].solve().coef, models[1].solve().coef)


def test_a_refused_batch_leaves_those_before_it():
    X, y = make_rows(4000, 100)
    ridge = feed(StreamingRidge(), X[:3000], y[:3000], 1000)
    before = ridge.to_bytes()
    X[3500, 7] = np.nan
    with pytest.raises(InputError):
        ridge.update(X[3000:], y[3000:])
    assert ridge.to_bytes() == before
    assert_fit(ridge.solve(), batch_fit(X[:3000], y[:3000]))


def test_a_new_column_finds_all_the_rows():
    X, y = make_rows(3000, 100)
    ridge = StreamingRidge()
    for rows in np.split(np.arange(3000), 3):
        ridge.update({f"f{j}": column[rows] for j, column in enumerate(X.T)}, y[rows])
    ridge.add_columns("new")
    assert_fit(ridge.solve(), batch_fit(np.column_stack([X, np.zeros(3000)]), y))


def test_a_hard_batch_after_easy_ones_keeps_the_promise():
    easy, hard = make_rows(45_000, 6), conditioned_rows(15_000, 6, 1e9, seed=1)
    X, y = np.vstack([easy[0], hard[0] * 1e7]), np.concatenate([easy[1], hard[1]])
    padded = np.column_stack([X, np.zeros((len(y), 14))])  # too wide for such a batch to be staged
    model = feed(StreamingRidge(1e-3), padded, y, 15_000).solve()
    assert correct_digits(model.coef[:6], exact_fit(X, y, 1e-3)[0], X) >= 8


def test_saving_many_keys_with_a_row_staged_takes_less_memory_than_the_file(tmp_path):
    (X, y), path = make_rows(150_000, 5), tmp_path / "keys.ridge"
    keyed = KeyedRidge(StreamingRidge())
    keyed.update(X, y, keys=np.arange(len(y)))
    keyed.update_one(X[1], y[1], key=0)
    keyed.save(path)  # so that nothing is compiled while memory is counted
    keyed.update_one(X[2], y[2], key=0)
    tracemalloc.start()
    keyed.save(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size
    assert_fit(KeyedRidge.load(path)[0].solve(), batch_fit(X[:3], y[:3]))
