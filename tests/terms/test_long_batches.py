"""Long batches, whose wide terms are summed by level, against exact arithmetic on the whole design."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from oracles import assert_fit, batch_fit, correct_digits, exact_fit, exact_products
from streamridge import Decay, InputError, KeyedRidge, StreamingRidge, Window
from streamridge.terms import Category, Cross, Spline
from streamridge.terms.expansion import Expansion
from terms.events import design_of, make_events, make_terms, products, splines

N = 9000
TERMS = [Category("firm"), "a", Cross(Category("year"), "b"), "c", Category("shop")]


@pytest.fixture(autouse=True)
def _summed_by_level(monkeypatch):
    """Each test would prove nothing here if its rows took another path."""
    calls, original = [], Expansion.coded
    monkeypatch.setattr(Expansion, "coded", lambda *arguments: calls.append(1) or original(*arguments))
    yield
    assert calls


def make_panel(n=N, firms=24, offset=0.0):
    """`c` is all but a sum of the firms' indicators, so any rounding between the two kinds of sums shows."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"firm": rng.integers(firms, size=n), "year": rng.integers(5, size=n)})
    frame = frame.assign(shop=rng.integers(6, size=n), a=rng.normal(size=n) + offset, b=rng.normal(size=n) + offset)
    frame["c"] = np.cos(frame["firm"]) + 1e-7 * rng.normal(size=n)
    return frame, (frame["a"] + np.sin(frame["firm"]) + frame["shop"] + rng.normal(size=n)).to_numpy()


def panel_design(frame):
    firm, year, shop = (pd.get_dummies(frame[name]).to_numpy(float) for name in ("firm", "year", "shop"))
    return np.column_stack([firm, frame["a"], products(year, frame["b"]), frame["c"], shop])


def assert_exact(model, design, y, alpha, weights=None):
    coef, intercept = exact_fit(design, y, alpha, weights)
    assert correct_digits(model.coef, coef, design) > 8
    assert model.intercept == pytest.approx(intercept, rel=1e-7)


WEIGHTS = {
    "none": lambda rng: None,
    "some zero": lambda rng: rng.uniform(0, 3, N) * (rng.random(N) < 0.8),
    "one outweighs all": lambda rng: np.where(np.arange(N) == 77, 1e25, rng.uniform(1, 2, N)),
}


@pytest.mark.parametrize("precision", ["double", "extended"])
@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("steady", [False, True], ids=["varied", "all but constant"])
def test_each_product_is_within_the_noise(steady, weighting, precision):
    frame, y = make_panel(offset=1e6 * steady)
    if steady:
        frame.loc[frame.index % 1000 != 500, ["shop", "year"]] = 2
        frame.loc[1:6, "shop"], frame.loc[1:5, "year"] = range(6), range(5)
    weights, ridge = WEIGHTS[weighting](np.random.default_rng(1)), StreamingRidge(terms=TERMS, precision=precision)
    ridge.update(frame, y, weights=weights)
    records, design = ridge._state.store.complete.records, panel_design(frame)
    p, (exact, *sums) = design.shape[1], exact_products([np.ones(N), *design.T, y], weights)
    noise, found, squares = records.moments(0).noise, records.field("products")[0], records.field("squares")[0]
    for i, column in enumerate([*range(p), p + 1]):
        for j in range(min(i + 1, p)):
            pair = squares[:, column] if i == j else found[:, column, j]
            error = sum(map(Fraction, pair)) - (sums[i][j + 1] - exact[i + 1] * exact[j + 1] / exact[0])
            assert abs(error) <= np.sqrt(noise[i] * noise[j]), (i, j)
    if precision == "extended":
        assert (noise <= 1e-24 * records.moments(0).squares).all()


@pytest.mark.parametrize("weighting", ["none", "some zero"])
@pytest.mark.parametrize("alpha", [1e-9, 1.0])
def test_the_promised_digits(alpha, weighting):
    (frame, y), ridge = make_panel(offset=1e3), StreamingRidge(alpha, terms=TERMS)
    weights = WEIGHTS[weighting](np.random.default_rng(1))
    ridge.update(frame, y, weights=weights)
    assert_exact(ridge.solve(), panel_design(frame), y, alpha, weights)


def test_decay_weighs_a_row_alike_in_all_its_products():
    """Only then does `c` keep what little sets it apart from the firms."""
    (frame, y), weights = make_panel(200_000), 0.5 ** (np.arange(200_000)[::-1] / 70_001)
    ridge = StreamingRidge(0, fit_intercept=False, terms=["c", Category("firm")], memory=Decay(70_001))
    ridge.update(frame, y)
    firm = frame["firm"].to_numpy()
    c, y = (
        values - (np.bincount(firm, weights * values) / np.bincount(firm, weights))[firm]
        for values in (frame["c"].to_numpy() - np.cos(firm), y)
    )
    assert ridge.solve().coef[0] == pytest.approx((weights * c) @ y / ((weights * c) @ c), rel=1e-9)


@pytest.mark.parametrize("firms", [24, 200])
def test_keys_weights_decay_and_skipped_rows(firms):
    (frame, y), rng = make_panel(firms=firms), np.random.default_rng(2)
    keys, weights, times = np.arange(N) % 2, rng.uniform(0.5, 2, N), rng.uniform(0, 1000, N)
    design, times[:2] = panel_design(frame), 1000
    frame.loc[10, "a"], frame.loc[11, "b"], frame.loc[12, "firm"] = np.nan, np.inf, np.nan
    terms = [Category("firm", nulls=False), *TERMS[1:]]
    keyed = KeyedRidge(StreamingRidge(terms=terms, memory=Decay(pd.Timedelta(seconds=300)), on_invalid="skip"))
    receipt = keyed.update(frame, y, keys=keys, weights=weights, time=times)
    assert [refusal.row for refusal in receipt.refused] == [10, 11, 12]
    weights = weights * 0.5 ** ((1000 - times) / 300)
    for key in range(2):
        rows, model = (keys == key) & ~np.isin(np.arange(N), [10, 11, 12]), keyed[key].solve()
        assert model.n_rows == rows.sum()
        assert_fit(model, batch_fit(design[rows], y[rows], weights=weights[rows]), 1e-9)
        if firms < 100:
            assert_exact(model, design[rows], y[rows], 1.0, weights[rows])


@pytest.mark.parametrize("column", ["a", "b", "y"])
@pytest.mark.parametrize("value", [np.nan, 1e200])
def test_a_bad_value_is_refused_by_row_and_changes_nothing(column, value):
    (frame, y), ridge = make_panel(), StreamingRidge(terms=TERMS)
    ridge.update(frame, y)
    before, frame["y"] = ridge.to_bytes(), y
    frame.loc[5000, column] = value
    with pytest.raises(InputError, match="row 5000"):
        ridge.update(frame, frame["y"])
    assert ridge.to_bytes() == before


def test_windows_folds_replays_and_targets_with_gaps():
    frame, y = make_panel(20_000)
    Y = np.column_stack([y, np.where(np.arange(20_000) % 3, -y * y, np.nan)])
    ridge = StreamingRidge(terms=TERMS, memory=Window(12_000, 4000), folds=2, on_invalid="skip")
    for stop in (9000, 20_000):
        ridge.update(frame[:stop], Y[:stop], source="log", offsets=np.arange(stop))
    model, design = ridge.solve(), panel_design(frame)
    for target, column in enumerate(Y.T):
        rows = (np.arange(20_000) >= 20_000 - model.n_rows) & ~np.isnan(column)
        np.testing.assert_allclose(model.coef[target], batch_fit(design[rows], column[rows])[0], atol=1e-8)


def test_levels_that_take_spare_columns():
    (frame, y), ridge = make_panel(3 * N, firms=300), StreamingRidge(terms=TERMS)
    frame.loc[[N, 2 * N], "firm"] = -1, -2
    for start in range(0, 3 * N, N):
        ridge.update(frame[start : start + N], y[start : start + N])
    assert_fit(ridge.solve(), batch_fit(panel_design(frame), y), 1e-9)


@pytest.mark.parametrize("buckets", [40, 300])
def test_every_kind_of_term(buckets):
    (events, y), ridge = make_events(5000), StreamingRidge(terms=make_terms(buckets))
    ridge.update(events, y)
    assert_fit(ridge.solve(), batch_fit(design_of(events, buckets), y), 1e-9)


@pytest.mark.parametrize("steady", [False, True], ids=["varied", "mostly one value"])
def test_a_term_with_several_entries_and_no_dense_feature(steady):
    (frame, y), knots = make_panel(), np.linspace(-2, 2, 30)
    if steady:
        frame.loc[frame.index % 10 == 3, "a"], frame.loc[frame.index % 10 != 3, ["a", "shop"]] = frame["b"] / 5, 0
        frame = frame.iloc[np.argsort(frame.index % 10 != 3, kind="stable")]
    ridge, weights = StreamingRidge(terms=[Cross(Spline("a", knots), Category("shop"))]), np.linspace(1, 2, N)
    ridge.update(frame, y, weights=weights)
    design = products(splines(frame["a"], knots), np.eye(6)[frame["shop"]])
    assert_fit(ridge.solve(), batch_fit(design, y, weights=weights), 1e-9)


def test_a_level_that_all_of_a_keys_rows_have_is_constant():
    frame, y = make_panel(firms=200)
    frame["shop"] = np.where(np.arange(N) < 6, np.arange(N), 3)
    keyed, weights = KeyedRidge(StreamingRidge(terms=TERMS, standardize=True)), np.linspace(0.1, 3, N)
    keyed.update(frame, y, keys=np.arange(N) < 6, weights=weights)
    assert not keyed[False].solve().coef[-6:].any()


@pytest.mark.parametrize("options", [{}, {"memory": Decay(50_000), "folds": 2}], ids=["plain", "decay and folds"])
def test_threads_change_no_bit(options):
    (frame, y), fits = make_panel(150_000), []
    for threads in (1, 2, 5):
        ridge = StreamingRidge(terms=TERMS, threads=threads, **options)
        ridge.update(frame, y)
        fits.append(ridge.solve().coef.tobytes())
    assert len(set(fits)) == 1
