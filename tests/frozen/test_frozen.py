"""Checkpoints that earlier releases wrote must still load, and mean the same."""

import io
import json

import numpy as np
import pytest

import streamridge
from frozen.scenario import ALPHA, HELD_TIME, KEYS, ROW, SHOP, TEMP, TIME, WEIGHTS, WINDOW, Y, models, path_of
from oracles import batch_fit
from streamridge.checkpoint.container import VERSION
from streams.ledger import remembered

FEATURES = ("temp", "shop=lyon", "shop=oslo", "shop=rome")
DESIGN = np.column_stack([TEMP, SHOP[:, None] == np.unique(SHOP)])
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


@every_version
@pytest.mark.parametrize("kind", ["stream", "keyed"])
def test_a_stream(kind, version):
    loaded = streamridge.load(path_of(kind, version))
    assert (loaded.n_rows, loaded.n_refused, loaded.positions) == (30, 1, {"orders/3": 42})
    if kind == "stream":
        assert_fits(loaded.solve(), ROW)
    else:
        for key in ("a", 7):
            assert_fits(loaded[key].solve(), [row for row in ROW if KEYS[row] == key])
    loaded.advance_clock(HELD_TIME)
    assert (loaded if kind == "stream" else loaded["a"]).solve().intercept.tolist() == Y[0].tolist()


def layout(data):
    with np.load(io.BytesIO(data)) as archive:
        arrays = {name: (archive[name].dtype, archive[name].shape) for name in archive if name != "manifest.json"}
        return json.loads(archive["manifest.json"]), arrays


def test_the_layout_has_not_changed_without_a_new_version():
    for kind, model in models().items():
        assert layout(model.to_bytes()) == layout(path_of(kind).read_bytes())
