"""Many keys, many levels and many targets, and the limits on them."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from oracles import assert_fit, batch_fit, make_rows
from streamridge import InputError, KeyedRidge, StreamingRidge, Window


def test_keys_that_come_and_go_leave_nothing_to_those_that_take_their_place():
    (X, y), rng, rows_of = make_rows(900, 2), np.random.default_rng(0), {}
    keyed = KeyedRidge(StreamingRidge(memory=Window(6, 2)))
    for row, key in enumerate(rng.integers(40, size=900).tolist()):
        if rng.random() < 0.15:
            keyed.drop(key)
            rows_of.pop(key, None)
            continue
        keyed.update_one(X[row], y[row], key=key)
        own = rows_of[key] = [*rows_of.get(key, []), row]
        kept = own[max(0, (len(own) - 5) // 2 * 2) :]
        coef, intercept = batch_fit(X[kept], y[kept])
        assert keyed.predict_one(X[0], key=key) == pytest.approx(X[0] @ coef + intercept)
    assert (set(keyed), keyed.n_rows) == (set(rows_of), sum(map(len, rows_of.values())))


@pytest.mark.parametrize(("keys", "levels"), [(400, 30), (None, 300)])
def test_levels_that_trickle_into_a_large_store_seldom_move_it(keys, levels):
    (X, y), rng = make_rows(3 * levels + 800, 2), np.random.default_rng(0)
    order = rng.permutation(levels)
    level = np.append(np.full(800, order[0]), order.repeat(3))
    key = np.append(np.arange(800) % (keys or 1), np.zeros(3 * levels, int))
    model = StreamingRidge(categorical=["level"], folds=None if keys else 4)
    model, banks = KeyedRidge(model) if keys else model, []
    for rows in np.split(np.arange(len(y)), range(800, len(y), 3)):
        model.update(
            {"a": X[rows, 0], "level": level[rows], "b": X[rows, 1]}, y[rows], **{"keys": key[rows]} if keys else {}
        )
        banks.append(model._state.store.complete)
    assert len(set(map(id, banks))) < levels / 2
    design = np.column_stack([X, np.eye(levels)[level]])
    for fitted in (model, model.from_bytes(model.to_bytes()), model.blank().merge(model)):
        assert_fit(fitted.solve()[0] if keys else fitted.solve(), batch_fit(design[key == 0], y[key == 0]))


def test_columns_added_to_a_wide_model_take_any_form_of_rows_and_a_merge():
    (X, y), names = make_rows(1200, 303), [f"f{j}" for j in range(303)]
    X[:300, 300:], ridge = 0, StreamingRidge()
    ridge.update(dict(zip(names[:300], X[:300].T, strict=False)), y[:300])
    for name in names[300:]:
        ridge.add_columns(name)
    ridge.update(X[300:500], y[300:500])
    ridge.update(csr_array(X[500:600]), y[500:600])
    ridge.update_one(X[600], y[600])
    other = StreamingRidge()
    other.update(dict(zip(names[::-1], X[601:].T[::-1], strict=True)), y[601:])
    assert_fit(ridge.merge(other).solve(), batch_fit(X, y))


def test_targets_cost_their_number_and_not_its_square():
    X, Y = make_rows(50, 3, 30_000)
    ridge = StreamingRidge()
    ridge.update(X[:49], Y[:49])
    ridge.update_one(X[49], Y[49])
    assert len(ridge.to_bytes()) < 200 * 30_000
    assert_fit(ridge.solve(), batch_fit(X, Y))


@pytest.mark.parametrize(
    ("options", "p", "k", "keys", "culprit"),
    [
        ({}, 300, 1, 20_000, "20,000 keys|300 features"),
        ({"memory": Window(90_000, 1)}, 200, 1, 1, "90,000 window steps"),
        ({"folds": 1000}, 1500, 1, 1, "1,500 features"),
        ({"folds": 20}, 400, 150_000, 1, "150,000 targets"),
    ],
)
def test_a_summary_too_large_is_refused_by_its_factor(options, p, k, keys, culprit):
    keyed = KeyedRidge(StreamingRidge(**options))
    with pytest.raises(InputError, match=f"({culprit}) are too many.*limit is 16 GiB"):
        keyed.update(np.zeros((keys, p)), np.zeros((keys, k)), keys=np.arange(keys))
    assert (len(keyed), keyed.columns) == (0, ())
