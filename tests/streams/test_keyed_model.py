"""A keyed model as a whole: single rows, its frozen table, options, tuning, borrowing and its running error."""

import pickle
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import streamridge
from oracles import assert_fit, batch_fit, feed, make_rows
from streamridge import (
    Decay,
    InputError,
    KeyedRidge,
    MergeError,
    NoDataError,
    Receipt,
    SolverError,
    StreamingRidge,
    Window,
)
from streamridge.terms import Category
from streams.ledger import MEMORIES, START, remembered

X, Y = make_rows(330, 3)
KEYS = np.arange(330) % 11
TIME = START + np.arange(330.0)


def fitted(borrow=0, size=330, **options):
    time = TIME if options.get("memory") and options["memory"].timed else None
    return feed(KeyedRidge(StreamingRidge(**options), borrow), X, Y, size, keys=KEYS, time=time)


def weights_of(memory, rows):
    return remembered(memory, TIME[rows] if memory and memory.timed else range(len(TIME[rows])))


@pytest.mark.parametrize("memory", MEMORIES.values(), ids=MEMORIES)
@pytest.mark.parametrize("solver", ["auto", "qr"])
def test_predicting_and_learning_row_by_row(memory, solver):
    keyed = KeyedRidge(StreamingRidge(memory=memory, solver=solver, on_invalid="skip"))
    for row, key in enumerate(KEYS.tolist()):
        event, before = dict(zip("abc", X[row].tolist(), strict=True)), np.arange(key, row, 11)
        predicted = keyed.predict_one(event, key=("shop", key))
        if len(before):
            coef, intercept = batch_fit(X[before], Y[before], weights=weights_of(memory, before))
            assert predicted == pytest.approx(X[row] @ coef + intercept, abs=1e-10)
        assert np.isnan(predicted) == (len(before) == 0)
        time = TIME[row] if memory and memory.timed else None
        assert keyed.update_one(event, Y[row], key=("shop", key), time=time, source="log", offset=row) == Receipt(1)


@pytest.mark.parametrize("k", [None, 3])
def test_the_table_is_frozen_and_serves_without_the_summaries(k, tmp_path):
    (X, Y), days = make_rows(330, 3, k), [datetime(2025, 1, 1 + key) for key in KEYS]
    keyed = feed(KeyedRidge(StreamingRidge()), X, Y, 330, keys=days)
    keyed.solve(alpha=3).save(tmp_path / "table")
    keyed.update(X, -Y, keys=days)
    table = streamridge.load(tmp_path / "table")
    assert table.keys == tuple(days[:11]) and table.coef.shape == (11, *Y.shape[1:], 3)
    assert (tmp_path / "table").stat().st_size < len(keyed.to_bytes()) / 2 + 1000
    for number, key in enumerate(table):
        coef, intercept = batch_fit(X[number == KEYS], Y[number == KEYS], 3)
        assert_fit(table[key], (coef, intercept))
        np.testing.assert_allclose(table.intercept[number], intercept)
        np.testing.assert_allclose(table.predict(X, keys=days)[number], coef @ X[number] + intercept)
        np.testing.assert_allclose(table.predict_one(X[number], key=key), coef @ X[number] + intercept)
    with pytest.raises(NoDataError, match="row 0: no data for key 'new'"):
        table.predict_one(X[0], key="new")
    with pytest.raises(ValueError, match="read-only"):
        table.coef[0] = 0


@pytest.mark.parametrize("threads", [1, 2])
def test_many_keys_give_the_same_bits_as_each_alone(threads):
    (X, y), keys = make_rows(40_000, 9), np.arange(40_000) % 2003
    keyed = feed(KeyedRidge(StreamingRidge(threads=threads)), X, y, 9000, keys=keys)
    table = keyed.solve()
    for key in range(0, 2003, 91):
        assert_fit(table[key], batch_fit(X[keys == key], y[keys == key]))
        assert table[key].coef.tobytes() == keyed[key].solve().coef.tobytes()


def test_a_key_that_cannot_be_solved_is_named_or_nan():
    keyed = fitted(alpha=0, solver="cholesky")
    keyed.update([[1, 1, 0], [2, 2, 1], [3, 3, 0], [5, 5, 1]], [1, 2, 4, 3], keys="collinear")
    for call in (keyed.solve, lambda: keyed.predict(X[:2], keys=[0, "collinear"])):
        with pytest.raises(SolverError, match="key 'collinear'"):
            call()
    assert keyed.predict_one(X[0], key=0) == keyed[0].predict_one(X[0])
    assert np.isfinite(keyed.solve(solver="auto").coef).all()
    keyed.configure(on_invalid="skip")
    assert np.isnan(keyed.solve().coef).all(axis=1).tolist() == [False] * 11 + [True]
    assert np.isnan(keyed.predict(X[:2], keys=[0, "collinear"])).tolist() == [False, True]


def test_a_plugin_without_a_stack_method_solves_every_key():
    class Plain:
        name, calls = "plain", 0

        def solve(self, problem):
            self.calls += 1
            return streamridge.plugin.Solution(np.linalg.solve(problem.gram + np.diag(problem.penalty), problem.cross))

    keyed = fitted(solver=Plain())
    assert_fit(keyed.solve()[4], batch_fit(X[KEYS == 4], Y[KEYS == 4]))
    keyed.update_one(X[0], Y[0], key=0)
    keyed.predict(X, keys=KEYS)
    assert keyed.options.solver.calls == 12


def test_options_columns_and_targets_change_mid_stream():
    frame, keyed = pd.DataFrame(X, columns=[*"abc"]), KeyedRidge(StreamingRidge())
    keyed.update(frame[["a", "b"]][:110], pd.Series(Y[:110], name="y"), keys=KEYS[:110])
    keyed.solve()
    keyed.configure(alpha=5).add_columns("c")
    keyed.add_targets(["z"])
    with pytest.raises(NoDataError, match="key 0: no data for target 'z'"):
        keyed.solve()
    assert np.isnan(keyed.configure(on_invalid="skip").solve().intercept).tolist() == [[False, True]] * 11
    keyed.update(frame[110:], {"z": -2 * Y[110:], "y": Y[110:]}, keys=KEYS[110:])
    keyed = keyed.blank().merge(keyed.from_bytes(keyed.to_bytes()))
    rows, late, table = np.arange(3, 330, 11), np.arange(113, 330, 11), keyed.solve()
    with_zeros = X * np.where(np.arange(330)[:, None] < 110, [1, 1, 0], 1)
    fits = batch_fit(with_zeros[rows], Y[rows], 5), batch_fit(X[late], -2 * Y[late], 5)
    for fit in (table[3], keyed[3].solve()):
        assert_fit(fit, tuple(map(np.array, zip(*fits, strict=True))))
    np.testing.assert_allclose(keyed.predict_one(X[0], key=3), [X[0] @ coef + level for coef, level in fits])


def test_tuning_pools_the_errors_of_all_keys():
    alphas, folds, errors = [0.1, 3.0, 100.0], np.arange(330) // 11 % 3, np.zeros(3)
    for key, fold in np.ndindex(11, 3):
        train, test = (key == KEYS) & (folds != fold), (key == KEYS) & (folds == fold)
        for number, alpha in enumerate(alphas):
            coef, intercept = batch_fit(X[train], Y[train], alpha)
            errors[number] += np.sum((Y[test] - X[test] @ coef - intercept) ** 2) / 330
    tuning = fitted(folds=3).tune(alphas)
    np.testing.assert_allclose(tuning.errors, errors)
    assert_fit(tuning.model[2], batch_fit(X[KEYS == 2], Y[KEYS == 2], alphas[errors.argmin()]))
    assert fitted().tune(alphas).best_alpha == tuning.best_alpha


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"fit_intercept": False}], ids=str)
@pytest.mark.parametrize("folds", [None, 2])
def test_many_keys_are_tuned_as_their_own_fits_would_be(options, folds):
    """Key 0 has a constant column, and key 1 a target that its features all but determine."""
    (X, Y), alphas = make_rows(480, 3, 2), [1e-3, 2.0, 50.0]
    X, keys, halves = X * [1, 1e3, 1] + 5, np.arange(480) // 12, np.arange(480) % 2
    X[keys == 0, 2], Y[keys == 1, 0] = 1.0, 1e6 * X[keys == 1, 0]
    errors, used = np.zeros((3, 2)), np.zeros((3, 1))
    for key, half, number in np.ndindex(40, folds or 1, 3):
        train, test = ((keys == key) & ((halves == side) | (not folds)) for side in (1 - half, half))
        coef, intercept = batch_fit(
            X[train], np.column_stack([Y, np.eye(480)[:, train]])[train], alphas[number], **options
        )
        fitted_values = X[test] @ coef.T + intercept
        errors[number] += np.sum((Y[test] - fitted_values[:, :2]) ** 2, axis=0) / 480
        used[number] += 0 if folds else np.trace(fitted_values[:, 2:])
    keyed = KeyedRidge(StreamingRidge(folds=folds, **options))
    keyed.update(X, Y, keys=keys)
    np.testing.assert_allclose(keyed.tune(alphas).errors, errors / (1 - used / 480) ** 2, rtol=1e-8)


def borrowed_fit(memory, own, borrow):
    pool = weights_of(memory, slice(None))
    weights = np.append(weights_of(memory, own) if len(own) else [], pool * borrow / pool.sum())
    return batch_fit(np.vstack([X[own], X]), np.append(Y[own], Y), weights=weights)


@pytest.mark.parametrize("memory", MEMORIES.values(), ids=MEMORIES)
@pytest.mark.parametrize(("size", "options"), [(330, {}), (7, {"folds": 2}), (50, {"solver": "qr"})], ids=str)
def test_a_key_borrows_from_all_the_rows(memory, size, options):
    keyed = fitted(30, size, memory=memory, **options)
    keyed = keyed.blank().merge(keyed.from_bytes(keyed.to_bytes()))
    assert (keyed.n_rows, keyed.borrow, len(keyed)) == (330, 30, 11)
    assert_fit(keyed.solve()[5], borrowed_fit(memory, np.arange(5, 330, 11), 30))
    coef, intercept = borrowed_fit(memory, np.arange(0), 30)
    for model in (keyed, keyed.solve()):
        assert model.predict_one(X[0], key="new") == pytest.approx(X[0] @ coef + intercept)


def test_another_keys_rows_change_what_a_key_borrows_and_merges_keep_the_pool():
    first, second = (KeyedRidge(StreamingRidge(), 30) for _ in range(2))
    first.update(X[KEYS < 3], Y[KEYS < 3], keys=KEYS[KEYS < 3])
    second.update(X[KEYS > 3], Y[KEYS > 3], keys=KEYS[KEYS > 3])
    first.merge(second).predict_one(X[0], key=0)
    first.update(X[KEYS == 3], Y[KEYS == 3], keys=3)
    coef, intercept = borrowed_fit(None, np.arange(0, 330, 11), 30)
    assert first.predict_one(X[0], key=0) == pytest.approx(X[0] @ coef + intercept)
    with pytest.raises(MergeError, match="borrow=30"):
        first.merge(fitted())
    with pytest.raises(InputError, match="borrow is -1"):
        KeyedRidge(StreamingRidge(), -1)


@pytest.mark.parametrize("memory", [None, Decay(9), Window(12, 4), Decay(timedelta(seconds=50))], ids=str)
def test_the_running_error_forgets_as_its_model_does_by_key(memory):
    keyed, errors = fitted(size=11, memory=memory, track_error=True), np.full(330, np.nan)
    for row in range(11, 330):
        before = np.arange(row % 11, row, 11)
        coef, intercept = batch_fit(X[before], Y[before], weights=weights_of(memory, before))
        errors[row] = abs(Y[row] - X[row] @ coef - intercept)
    weights = np.column_stack([weights_of(memory, np.arange(key, 330, 11)) for key in range(11)]).ravel()
    keyed = keyed.from_bytes(keyed.to_bytes())
    for model, rows in ((keyed, np.arange(11, 330)), (keyed[4], np.arange(15, 330, 11))):
        squared, absolute = (np.average(errors[rows] ** power, weights=weights[rows]) for power in (2, 1))
        assert model.running_error == pytest.approx((squared**0.5, absolute, np.count_nonzero(weights[rows])))


PAIRS = pd.DataFrame({"shop": [1, 2], "item": [2, 1]})


def constants(keys, borrow=0, **options):
    """Key number i predicts 10 i."""
    keyed = KeyedRidge(StreamingRidge(**options), borrow)
    keyed.update(np.zeros((len(keys), 1)), 10.0 * np.arange(len(keys)), keys=keys)
    return keyed


def test_the_columns_of_keys_are_matched_by_name():
    keyed, swapped = KeyedRidge.from_bytes(constants(PAIRS).to_bytes()), PAIRS[["item", "shop"]]
    keyed.update(np.zeros((2, 1)), [2.0, 12.0], keys=swapped)
    for model in (keyed, streamridge.KeyedModel.from_bytes(keyed.solve().to_bytes())):
        assert model.predict(np.zeros((2, 1)), keys=swapped).tolist() == [1, 11]
        with pytest.raises(InputError, match="expected 'shop', 'item'"):
            model.predict(np.zeros((2, 1)), keys=PAIRS.rename(columns={"shop": "store"}))
    with pytest.raises(MergeError, match="keys are made of"):
        keyed.merge(constants(swapped))


@pytest.mark.parametrize("first", [(1, 2), [(1, 2)], {(1, 2)}, PAIRS[["item", "shop"]][:1], PAIRS.to_numpy()[:1]])
def test_drop_takes_keys_in_any_form(first):
    keyed = constants(PAIRS)
    keyed.drop(first)
    assert keyed.keys() == [(2, 1)]


def test_a_tuple_is_never_read_as_several_keys():
    keyed = constants(["a", "b", ("a", "b")])
    keyed.drop(("a", "b"))
    with pytest.raises(InputError, match="give a list"):
        keyed.drop(("a", "b"))
    assert keyed.keys() == ["a", "b"]


@pytest.mark.parametrize("no_key", [None, [1, 2], np.nan])
def test_what_is_no_key_borrows_nothing(no_key):
    strict, tolerant = constants(PAIRS, borrow=1), constants(PAIRS, borrow=1, on_invalid="skip")
    for model in (strict, strict.solve()):
        with pytest.raises(InputError, match="the key"):
            model.predict_one([0.0], key=no_key)
    assert np.isnan([model.predict_one([0.0], key=no_key) for model in (tolerant, tolerant.solve())]).all()
    assert len(tolerant.update_one([0.0], 1.0, key=no_key).refused) == 1


def test_tuning_keys_that_borrow_equals_refitting_without_each_fold():
    X, y = make_rows(240, 3)
    keys, folds, alphas = np.append(np.arange(239) % 6, 6), np.arange(240) // 80, [0.1, 10.0]
    y = y + keys * X[:, 0]
    keyed = KeyedRidge(StreamingRidge(folds=3), borrow=30)
    keyed.update(X, y, keys=keys, fold=folds)

    errors = np.empty((2, 240))
    for number, fold, key in np.ndindex(2, 3, 7):
        kept, scored = folds != fold, (folds == fold) & (keys == key)
        coef, intercept = batch_fit(X[kept], y[kept], alphas[number], (keys[kept] == key) + 30 / kept.sum())
        errors[number, scored] = X[scored] @ coef + intercept - y[scored]
    np.testing.assert_allclose(keyed.tune(alphas).errors, np.mean(errors**2, axis=1), rtol=1e-9)
    with pytest.raises(InputError, match="folds=5"):
        constants(PAIRS, borrow=1).tune()


def test_shared_slopes_of_some_features_and_what_keys_cannot_serve():
    X, y = make_rows(200, 3)
    keys, keyed = np.arange(200) % 5, KeyedRidge(StreamingRidge(alpha=0))
    keyed.update(X, y + keys, keys=keys)
    expected = np.linalg.lstsq(np.column_stack([X[:, [0, 2]], np.eye(5)[keys]]), y + keys)[0]
    shared = keyed.solve_shared(features=["x0", "x2"])
    np.testing.assert_allclose([*shared.coef, *shared.intercept], expected, atol=1e-12)
    for solve in (keyed.solve, keyed.solve_shared):
        with pytest.raises(InputError, match=r"l1= is not served here. For one key, keyed\[key\].solve"):
            solve(l1=1.0)


@pytest.mark.parametrize("terms", [(), ["temp", Category("shop")]], ids=["columns", "terms"])
def test_a_copy_of_a_keys_coefficients_takes_no_address_from_the_original(terms):
    keyed = KeyedRidge(StreamingRidge(alpha=0.1, terms=terms))
    keyed.update([{"temp": 1.0 * row, "shop": row % 2} for row in range(9)], np.arange(9.0), keys="a")
    used, unused = keyed.solve()["a"], KeyedRidge.from_bytes(keyed.to_bytes()).solve()["a"]
    expected = used.predict_one({"temp": 2.0, "shop": 1})
    assert b"Reader" not in pickle.dumps(used)
    assert pickle.loads(pickle.dumps(used)).predict_one({"temp": 2.0, "shop": 1}) == expected
    assert unused.predict_one({"temp": 2.0, "shop": 1}) == pytest.approx(expected, rel=1e-12)
