"""`robust=True`: absurd rows leave the fit alone, clean ones keep their weight, and a true shift is followed."""

from datetime import timedelta

import numpy as np
import pytest
from scipy.sparse import csr_array

from oracles import batch_fit
from streamridge import Decay, InputError, KeyedRidge, Receipt, StreamingRidge, Window
from streams.ledger import remembered

STUCK = 65535.0
START = 1_700_000_000.0


def clean_rows(n, p, seed):
    rng = np.random.default_rng(seed)
    X, truth = rng.normal(size=(n, p)), rng.normal(size=p)
    return X, X @ truth + 10 + rng.normal(size=n), np.append(truth, 10)


def spoiled(X, y, fault, seed):
    """A hundredth of the rows, and which they are."""
    rng, X, y = np.random.default_rng(seed + 1000), X.copy(), y.copy()
    rows = np.flatnonzero(rng.random(len(y)) < 0.01)
    columns = rng.integers(X.shape[1], size=len(rows))
    if fault == "stuck labels":
        y[rows] = STUCK
    elif fault == "labels fifty SDs out":
        y[rows] += 50
    else:
        X[rows, columns] = {"stuck features": STUCK, "features a hundred SDs out": -100.0}[fault]
    return X, y, rows


def learn(model, X, y, size, **keywords):
    """Returns how many rows were downweighted."""
    if size == 1:
        single = {"key" if name == "keys" else name: values.tolist() for name, values in keywords.items()}
        receipts = [
            model.update_one(X[i], y[i], **{name: each[i] for name, each in single.items()}) for i in range(len(y))
        ]
    else:
        parts = [slice(start, start + size) for start in range(0, len(y), size)]
        receipts = [
            model.update(X[part], y[part], **{name: each[part] for name, each in keywords.items()}) for part in parts
        ]
    assert sum(receipt.learned for receipt in receipts) == len(y)
    return sum(receipt.downweighted for receipt in receipts)


def squared_error(fit, truth):
    return np.sum((np.append(*fit) - truth) ** 2)


def error_against_clean_fit(fault, size, seeds, n=2000, p=8):
    ours = clean = 0.0
    for seed in range(seeds):
        X, y, truth = clean_rows(n, p, seed)
        dirty_X, dirty_y, bad = spoiled(X, y, fault, seed) if fault else (X, y, [])
        learn(ridge := StreamingRidge(robust=True), dirty_X, dirty_y, size)
        model = ridge.solve()
        ours += squared_error((model.coef, model.intercept), truth)
        clean += squared_error(batch_fit(np.delete(X, bad, 0), np.delete(y, bad)), truth)
    return np.sqrt(ours / clean)


@pytest.mark.parametrize("size", [1, 40, 2000], ids=["events", "polls", "one batch"])
@pytest.mark.parametrize(
    "fault", ["stuck labels", "labels fifty SDs out", "stuck features", "features a hundred SDs out"]
)
def test_a_hundredth_of_absurd_rows_barely_moves_the_fit(fault, size):
    assert error_against_clean_fit(fault, size, seeds=12) < 1.5


@pytest.mark.parametrize("size", [1, 40, 2000], ids=["events", "polls", "one batch"])
def test_clean_rows_lose_under_a_twentieth_of_their_efficiency(size):
    assert error_against_clean_fit(None, size, seeds=30) ** -2 > 0.95


@pytest.mark.parametrize("column", [0, 3, "label"])
@pytest.mark.parametrize("row", [0, 1, 2, 3])
@pytest.mark.parametrize("options", [{}, {"folds": 3}, {"memory": Window(1000, 10)}], ids=str)
def test_an_absurd_row_among_the_very_first_is_given_up(options, row, column):
    X, y, truth = clean_rows(400, 4, 0)
    (y[row:] if column == "label" else X[row:, column])[0] = STUCK
    ridge = StreamingRidge(robust=True, **options)
    for x, label in zip(X, y, strict=True):
        ridge.update_one(x, label)
        ridge = ridge.from_bytes(ridge.to_bytes()) if ridge.n_rows == 2 else ridge
    np.testing.assert_allclose(np.append(ridge.solve().coef, ridge.solve().intercept), truth, atol=0.2)
    assert ridge.n_rows == 400


@pytest.mark.parametrize("size", [1, 40, 3000])
def test_a_sensor_that_drops_to_zero(size):
    X, y, truth = clean_rows(3000, 4, 0)
    X[:, 0] += 1000
    X[50::100, 0] = 0
    ridge = StreamingRidge(robust=True)
    assert 30 <= learn(ridge, X, y, size) < 40
    np.testing.assert_allclose(ridge.solve().coef, truth[:-1], atol=0.08)


@pytest.mark.parametrize("size", [1, 40])
@pytest.mark.parametrize("shift", [20, -20, 10_000])
@pytest.mark.parametrize("memory", [Decay(100), Window(400, 50), Decay(timedelta(seconds=100))], ids=str)
def test_a_true_shift_in_level_is_followed(memory, shift, size):
    X, y, truth = clean_rows(4000, 3, 0)
    y[1000:] += shift
    ridge, times = (
        StreamingRidge(robust=True, memory=memory),
        {"time": START + np.arange(4000.0)} if memory.timed else {},
    )
    learn(ridge, X, y, size, **times)
    assert ridge.solve().intercept == pytest.approx(truth[-1] + shift, abs=0.3)
    assert ridge.update_one(X[0], STUCK * 100, **({"time": START + 4000} if times else {})).downweighted == 1


def test_without_a_memory_a_shift_wins_once_it_has_most_of_the_rows():
    X, y, _ = clean_rows(20_000, 3, 0)
    y[500:] += 30
    learn(ridge := StreamingRidge(robust=True), X, y, 40)
    assert ridge.solve().intercept == pytest.approx(40, abs=1.5)


def test_a_new_level_with_a_large_effect_is_learned():
    X, y, _ = clean_rows(3000, 1, 0)
    is_far = (np.arange(3000) > 1000) & (np.arange(3000) % 10 == 0)
    ridge = StreamingRidge(robust=True, categorical=["zone"])
    for x, label, far in zip(X[:, 0], y + 20 * is_far, is_far, strict=True):
        ridge.update_one({"x": x, "zone": "far" if far else "near"}, label)
    near, far = ridge.predict({"x": [0, 0], "zone": ["near", "far"]})
    assert far - near == pytest.approx(20, abs=0.5)


@pytest.mark.parametrize("effect", [200, 1000])
@pytest.mark.parametrize("memory", [Decay(2000), Window(5000, 500)], ids=str)
def test_a_shift_in_one_rare_level_is_followed(memory, effect):
    (X, y, _), row = clean_rows(30_000, 1, 0), np.arange(30_000)
    X, is_stuck = np.column_stack([X, row % 20 == 0]), row % 100 == 7
    y[2000::20] += effect
    learn(ridge := StreamingRidge(robust=True, memory=memory), X, np.where(is_stuck, STUCK, y), 100)
    coef, intercept = batch_fit(X, y, weights=remembered(memory, row) * ~is_stuck)
    np.testing.assert_allclose(ridge.predict([[0, 0], [0, 1]]), [intercept, intercept + coef[1]], rtol=0.01)


@pytest.mark.parametrize("size", [1, 40, 4000])
@pytest.mark.parametrize("labels", ["clicks", "mostly ones", "mostly zeros"])
def test_labels_that_mostly_repeat_keep_their_weight(labels, size):
    rng, X = np.random.default_rng(5), clean_rows(4000, 2, 0)[0]
    is_rare = rng.random(4000) < 1 / (1 + np.exp(3 - X[:, 0]))
    y = {"clicks": 1.0 * is_rare, "mostly ones": 1.0 - is_rare, "mostly zeros": is_rare * rng.uniform(5, 15, 4000)}
    dirty, bad = spoiled(X, y[labels], "stuck labels", 0)[1:]
    learn(ridge := StreamingRidge(robust=True), X, dirty, size)
    coef, _ = batch_fit(np.delete(X, bad, 0), np.delete(y[labels], bad))
    assert ridge.solve().coef[0] == pytest.approx(coef[0], rel=0.1)


@pytest.mark.parametrize(("stuck", "size"), [(4, 5), (12, 1), (30, 40), (50, 10)])
def test_a_start_of_stuck_labels_is_given_up(stuck, size):
    X, y, truth = clean_rows(5000, 2, 0)
    y[:stuck] = STUCK
    learn(ridge := StreamingRidge(robust=True), X, y, size)
    np.testing.assert_allclose(np.append(ridge.solve().coef, ridge.solve().intercept), truth, atol=0.06)


@pytest.mark.parametrize("stuck", [1, 30])
def test_a_stuck_start_is_given_up_for_a_batch_that_outweighs_it(stuck):
    (X, y, truth), ridge = clean_rows(3000, 2, 0), StreamingRidge(robust=True)
    ridge.update(X[:stuck], np.full(stuck, STUCK))
    ridge.update(X, y)
    np.testing.assert_allclose(np.append(ridge.solve().coef, ridge.solve().intercept), truth, atol=0.06)


@pytest.mark.parametrize("size", [1, 40, 3000])
def test_a_small_feature_can_be_absurd_too(size):
    X, y, truth = clean_rows(3000, 2, 0)
    X[:, 0] /= 100
    X[5::100, 0] = -1
    learn(ridge := StreamingRidge(0, robust=True), X, y, size)
    assert ridge.solve().coef[0] / 100 == pytest.approx(truth[0], abs=0.06)


def test_the_later_pieces_of_a_first_batch_are_judged_by_their_errors_too():
    X, y, truth = clean_rows(30_000, 1, 0)
    y[::100] += 50
    ridge = StreamingRidge(robust=True, categorical=["zone"])
    assert ridge.update({"x": X[:, 0], "zone": ["far", "near"] * 15_000}, y).downweighted >= 300
    assert ridge.predict_one({"x": 0, "zone": "far"}) == pytest.approx(truth[-1], abs=0.03)


@pytest.mark.parametrize("size", [1, 40, 6000])
def test_each_key_and_target_has_its_own_scale(size):
    (X, y, truth), keys = clean_rows(6000, 3, 0), np.arange(6000) % 3
    Y = np.column_stack([y, 1e4 * y]) * (1000.0**keys)[:, None]
    Y[600::150, 1] *= 3
    Y[1::7, 0] = np.nan
    keyed = KeyedRidge(StreamingRidge(robust=True, on_invalid="skip"))
    assert 36 <= learn(keyed, X, Y, size, keys=keys) < 60
    for key, (first, second) in zip(keyed.solve().keys, keyed.solve().coef, strict=True):
        np.testing.assert_allclose([first / 1000**key, second / 1e4 / 1000**key], [truth[:-1]] * 2, atol=0.1)


@pytest.mark.parametrize("threads", [1, 3])
def test_interleaved_keys_of_a_long_batch_are_each_weighed_as_if_alone(threads):
    X, y, stuck = spoiled(*clean_rows(40_000, 4, 0)[:2], "stuck labels", 0)
    keys = np.random.default_rng(0).integers(7, size=len(y))
    keyed = KeyedRidge(StreamingRidge(robust=True, threads=threads))
    downweighted = keyed.update(X, y, keys=keys).downweighted

    alone = [StreamingRidge(robust=True) for _ in range(7)]
    receipts = [ridge.update(X[keys == key], y[keys == key]) for key, ridge in enumerate(alone)]
    assert downweighted == sum(receipt.downweighted for receipt in receipts) >= len(stuck)
    table = keyed.solve()
    for key, coef in zip(table.keys, table.coef, strict=True):
        np.testing.assert_allclose(coef, alone[key].solve().coef, rtol=1e-9)


@pytest.mark.parametrize("size", [1, 40, 3000])
@pytest.mark.parametrize("fault", ["a row", "a new key's first row", "a whole key"])
def test_bad_rows_in_one_key_do_not_reach_those_that_borrow(fault, size):
    (X, y, truth), keys = clean_rows(3000, 3, 0), np.arange(3000) % 5
    keys[2000::50] = 5
    y[{"a row": [1501], "a new key's first row": [2000], "a whole key": keys == 5}[fault]] = STUCK
    keyed = KeyedRidge(StreamingRidge(robust=True), borrow=30)
    learn(keyed, X, y, size, keys=keys)
    assert keyed.predict_one([0.0, 0.0, 0.0], key="stranger") == pytest.approx(truth[-1], abs=0.1)


@pytest.mark.parametrize("passed_on", ["saved", "merged", "widened", "one key's"])
def test_the_scale_goes_on_with_the_model(passed_on):
    X, y, _ = clean_rows(500, 2, 0)
    keyed, event = KeyedRidge(StreamingRidge(robust=True)), {"a": 0.0, "b": 0.0, "c": 0.0}
    keyed.update({"a": X[:, 0], "b": X[:, 1]}, y, keys=[7] * 500)
    if passed_on == "widened":
        keyed.add_columns(["c"])
    model = {"saved": keyed.from_bytes(keyed.to_bytes()), "merged": keyed.blank().merge(keyed), "one key's": keyed[7]}
    model, key = model.get(passed_on, keyed), {} if passed_on == "one key's" else {"key": 7}
    assert [model.update_one(event, label, **key).downweighted for label in (10.5, 25.0, 9.0)] == [0, 1, 0]


@pytest.mark.parametrize("merged", [False, True])
def test_turned_on_late_it_gives_up_nothing_and_takes_nothing_on_trust(merged):
    X, y, truth = clean_rows(1000, 3, 0)
    ridge = StreamingRidge()
    ridge.update(X[:900], y[:900])
    y[900] = STUCK
    ridge = StreamingRidge(robust=True).merge(ridge) if merged else ridge.configure(robust=True)
    learn(ridge, X[900:], y[900:], 1)
    assert ridge.solve().n_rows > 990
    assert ridge.solve().intercept == pytest.approx(truth[-1], abs=0.1)


def test_every_form_of_the_rows_gives_the_same_fit():
    X, y, _ = clean_rows(20_000, 3, 0)
    (X, y, bad), weights, fits = spoiled(X, y, "stuck labels", 0), 1.0 + np.arange(20_000) % 3, []
    for form in (np.asarray, np.ndarray.tolist, csr_array, lambda X: dict(zip("abc", X.T, strict=True))):
        ridge = StreamingRidge(robust=True, track_error=True)
        receipts = [ridge.update(form(X[part]), y[part], weights=weights[part]) for part in np.s_[:90, 90:99, 99:]]
        assert len(bad) <= sum(receipt.downweighted for receipt in receipts) < len(bad) + 5
        assert ridge.running_error.rmse == pytest.approx(1, abs=0.15)
        fits.append(ridge.solve().coef)
    np.testing.assert_allclose(fits[1:], [fits[0]] * 3, rtol=1e-9)


def test_invalid_and_replayed_rows_are_not_weighed():
    X, y, _ = clean_rows(300, 2, 0)
    ridge = StreamingRidge(robust=True, on_invalid="skip")
    ridge.update(X, y, source="log", offsets=range(300))
    receipt = ridge.update(X[:4], [STUCK, np.nan, STUCK, y[3]], source="log", offsets=range(299, 303))
    assert receipt == Receipt(2, receipt.refused, replayed=1, downweighted=1)
    before = ridge.configure(on_invalid="raise").to_bytes()
    with pytest.raises(InputError):
        ridge.update(X[:2], [STUCK, np.nan])
    assert ridge.to_bytes() == before


@pytest.mark.parametrize("option", ["robust", "track_error"])
def test_a_prediction_has_the_row_that_was_just_weighed(option):
    (X, y, _), ridge = clean_rows(30, 2, 0), StreamingRidge(**{option: True})
    for x, label in zip(X, y, strict=True):
        ridge.update_one(x, label)
        assert ridge.predict_one(x) == pytest.approx(ridge.from_bytes(ridge.to_bytes()).predict_one(x))


def test_another_model_may_be_the_judge():
    X, y, _ = clean_rows(400, 6, 0)
    guide, ridge = StreamingRidge(), StreamingRidge(robust=True, track_error=True)
    guide.update(X[:390], y[:390])
    y[399] += 15
    assert ridge.update(X[390:], y[390:], judge=guide).downweighted == 1
    assert ridge.running_error.n_rows == 10
    with pytest.raises(InputError, match="judge is"):
        ridge.update(X, y, judge=KeyedRidge(StreamingRidge()))


@pytest.mark.parametrize("borrow", [None, 0, 5])
def test_a_robust_judge_lends_its_scales_for_a_first_row(borrow):
    (X, y, _), guide = clean_rows(400, 1, 0), StreamingRidge(robust=True, categorical=["zone"])
    guide = guide if borrow is None else KeyedRidge(guide, borrow)
    keys, key = ({}, {}) if borrow is None else ({"keys": ["a", "b"] * 200}, {"key": "b"})
    guide.update({"x": X[:, 0], "zone": ["far", "near", "near", "far"] * 100}, y, **keys)
    event = {"x": X[1, 0], "zone": "near"}
    for row, label, lost in [(event, y[1], 0), (event, y[1] + 15, 1), (event | {"x": STUCK}, y[1], 1)]:
        assert guide.blank().update_one(row, label, judge=guide, **key).downweighted == lost


@pytest.mark.parametrize("was_robust", [True, False])
@pytest.mark.parametrize(("stuck", "size"), [(1, 1), (1000, 500)])
def test_a_part_that_starts_stuck_is_held_to_its_judge(stuck, size, was_robust):
    (X, y, truth), guide = clean_rows(12_000, 2, 0), StreamingRidge(robust=was_robust)
    guide.update(X[:10_000], y[:10_000])
    part = guide.configure(robust=True).blank()
    y[10_000 : 10_000 + stuck] = STUCK
    for start in range(10_000, 12_000, size):
        part.update(X[start : start + size], y[start : start + size], judge=guide)
    np.testing.assert_allclose(np.append(part.solve().coef, part.solve().intercept), truth, atol=0.1)


@pytest.mark.parametrize("option", ["robust", "track_error"])
@pytest.mark.parametrize("targets", ["ba", "a", "abc"])
@pytest.mark.parametrize("n", [40, 20_000])
def test_a_judge_with_other_targets_is_refused_from_the_first_batch(option, targets, n):
    X = np.random.default_rng(0).normal(size=(n, 3))
    columns = dict(zip("abc", X.T, strict=True))
    judge = StreamingRidge(**{option: True})
    judge.update(X, {name: columns[name] for name in "ab"})
    part = judge.blank()
    with pytest.raises(InputError, match="the judge has other targets"):
        part.update(X, {name: columns[name] for name in targets}, judge=judge)
    assert (part.n_rows, part.targets) == (0, ())
    assert part.update(X, X[:, :2], judge=judge).learned == n
