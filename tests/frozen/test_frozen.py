"""Checkpoints that earlier releases wrote must still load, and mean the same."""

import io
import json

import numpy as np
import pytest
from scipy.sparse import csr_array

import streamridge
from frozen.scenario import ALPHA, KEYS, LAST_TIME, ROW, SHOP, TEMP, TIME, WEIGHTS, WINDOW, Y, models, path_of
from oracles import assert_fit, batch_fit
from streamridge.formats.checkpoint.container import VERSION
from streamridge.store import ledger
from streams.ledger import remembered

FEATURES = ("temp", "shop=lyon", "shop=oslo", "shop=rome")
DESIGN = np.column_stack([TEMP, SHOP[:, None] == np.unique(SHOP)])
OLD_STREAMS = {
    "sparse": ({}, csr_array),
    "tracked": ({"track_error": True, "solver": "cg"}, np.asarray),
    "row-decay": ({"memory": streamridge.Decay(7)}, np.asarray),
    "row-window": ({"memory": streamridge.Window(42, 4), "folds": 2}, np.asarray),
}
"""The options of streams that 0.1.0 gave DESIGN and the first target in batches of ten, and solved after the second."""
every_version = pytest.mark.parametrize("version", range(1, VERSION + 1))


def assert_fits(model, rows):
    assert (model.features, model.targets) == (FEATURES, ("sales", "returns"))
    weights, predictions = WEIGHTS[rows] * remembered(WINDOW, TIME[rows]), model.predict({"temp": TEMP, "shop": SHOP})
    for target, y in enumerate(Y[rows].T):
        known = ~np.isnan(y)
        coef, intercept = batch_fit(DESIGN[rows][known], y[known], ALPHA[target], weights[known])
        np.testing.assert_allclose(model.coef[target], coef, atol=1e-12)
        np.testing.assert_allclose(predictions[:, target], DESIGN @ coef + intercept, atol=1e-12)


@every_version
def test_a_fitted_model(version):
    assert_fits(streamridge.load(path_of("model", version)), ROW)


def assert_fits_each(loaded, kind):
    if kind == "stream":
        assert_fits(loaded.solve(), ROW)
    for key in ("a", 7) if kind != "stream" else ():
        assert_fits(loaded[key] if kind == "table" else loaded[key].solve(), [row for row in ROW if KEYS[row] == key])


@pytest.mark.parametrize("version", range(2, VERSION + 1))
@pytest.mark.parametrize("kind", ["stream", "keyed", "table"])
def test_a_stream_or_a_table(kind, version):
    loaded = streamridge.load(path_of(kind, version))
    assert kind == "table" or (loaded.n_rows, loaded.n_refused, loaded.positions) == (30, 1, {"orders/3": 41})
    assert_fits_each(loaded, kind)


@pytest.mark.parametrize("kind", ["stream", "keyed"])
def test_a_row_that_format_1_held_is_learned_if_its_time_is_past(kind):
    loaded = streamridge.load(path_of(kind, 1))
    assert (loaded.n_rows, loaded.n_refused, loaded.positions) == (31, 1, {"orders/3": 42})
    assert loaded.clock.timestamp() == LAST_TIME
    assert (loaded if kind == "stream" else loaded["a"]).solve().intercept.tolist() == Y[0].tolist()


@pytest.mark.parametrize("kind", ["stream", "keyed"])
def test_and_refused_if_its_time_is_still_far_ahead(kind, monkeypatch):
    monkeypatch.setattr(ledger, "wall_clock", lambda: TIME[-1])
    loaded = streamridge.load(path_of(kind, 1))
    assert (loaded.n_rows, loaded.n_refused, loaded.positions) == (30, 2, {"orders/3": 42})
    assert_fits_each(loaded.from_bytes(loaded.to_bytes()), kind)


@pytest.mark.parametrize("name", OLD_STREAMS)
def test_a_format_1_stream_goes_on_learning(name):
    options, form = OLD_STREAMS[name]
    loaded = streamridge.load(path_of(name, 1))
    assert loaded.options == streamridge.StreamingRidge(**options).options
    if loaded.options.track_error:
        errors = old_errors()
        assert loaded.running_error == pytest.approx((np.sqrt(np.mean(errors**2)), np.mean(np.abs(errors)), 20))
    loaded.update(form(DESIGN), Y[:, 0])
    weights = remembered(loaded.options.memory, range(60))
    assert_fit(loaded.solve(), batch_fit(np.vstack([DESIGN] * 2), np.tile(Y[:, 0], 2), 1.0, weights))


def old_errors():
    """Those of the second and third batches of ten, by the fit of the rows before each."""
    fits = {stop: batch_fit(DESIGN[:stop], Y[:stop, 0]) for stop in (10, 20)}
    return np.concatenate([(Y[:, 0] - DESIGN @ b - a)[stop : stop + 10] for stop, (b, a) in fits.items()])


def layout(data):
    with np.load(io.BytesIO(data)) as archive:
        arrays = {name: (archive[name].dtype, archive[name].shape) for name in archive if name != "manifest.json"}
        return json.loads(archive["manifest.json"]), arrays


def test_the_layout_has_not_changed_without_a_new_version():
    for kind, model in models().items():
        assert layout(model.to_bytes()) == layout(path_of(kind).read_bytes())


def test_rows_that_rounding_put_in_the_step_before_their_own():
    """0.1.0 learned each row of DESIGN 100 times, at the starts of eight steps of a tenth of a second."""
    ridge = streamridge.load(path_of("short-steps", 1))
    assert_fit(ridge.solve(), batch_fit(DESIGN, SHOP == "oslo", weights=np.full(len(DESIGN), 100)))


def test_shared_slopes():
    stored, made = streamridge.load(path_of("shared", 2)), models()["shared"]
    np.testing.assert_allclose(stored.coef, made.coef, atol=1e-12)
    np.testing.assert_allclose(stored.intercept, made.intercept, atol=1e-12)


@pytest.mark.parametrize(("kind", "version"), [("statistics", 3), ("clustered", 2), ("clustered", 3)])
def test_standard_errors(kind, version):
    stored, made = streamridge.load(path_of(kind, version)), models()[kind]
    assert np.isfinite(stored.std_errors).any()
    np.testing.assert_allclose(stored.std_errors, made.std_errors, rtol=1e-9)


def test_a_robust_model_goes_on_by_its_scales():
    stored = streamridge.load(path_of("robust", 3))
    receipt = stored.update_one({"temp": 1.0, "shop": "oslo"}, {"sales": 65535, "returns": 0}, key="a", time=TIME[-1])
    assert receipt.downweighted == 1


def test_a_model_whose_accounts_stood_still_opens_with_all_its_rows():
    """0.2.0 learned ten rows, was loaded, refused an event for a new key, and learned the rest."""
    row = np.arange(1010)
    x, times = row * 7 % 11 / 4, 1_700_000_000.0 + row
    keyed = streamridge.load(path_of("stale-ledger", 2))
    assert (keyed.n_rows, keyed.clock.timestamp()) == (1010, times[-1])
    weights = remembered(keyed.options.memory, times)
    assert_fit(keyed["a"].solve(), batch_fit(x[:, None], 2 * x + row % 4, weights=weights))
