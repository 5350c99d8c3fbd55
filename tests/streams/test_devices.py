"""Rows on a device are summed there: on array-api-strict's second device, and in PyTorch as if its CPU were one."""

import copy
from datetime import timedelta

import array_api_strict as strict
import numpy as np
import pytest

from oracles import assert_fit, batch_fit, conditioned_rows, correct_digits, exact_fit, make_rows
from streamridge import Decay, InputError, KeyedRidge, StreamingRidge, Window


class Device:
    """It puts arrays there, and notes the shape of each that comes back to the host."""

    def __init__(self, put):
        self.put, self.fetched = put, []

    def watch(self, monkeypatch, kind, method):
        original = getattr(kind, method)

        def watched(tensor, *arguments, **keywords):
            self.fetched.append(tuple(tensor.shape))
            return original(tensor, *arguments, **keywords)

        monkeypatch.setattr(kind, method, watched)
        return self

    def feed(self, ridge, X, y, size, **per_row):
        for start in range(0, len(y), size):
            rows = slice(start, start + size)
            ridge.update(self.put(X[rows]), self.put(y[rows]), **{name: v[rows] for name, v in per_row.items()})
        return ridge


def on_strict(name):
    return lambda values: strict.asarray(values, device=strict.Device(name))


@pytest.fixture
def second(monkeypatch):
    return Device(on_strict("device1")).watch(monkeypatch, type(strict.ones(1)), "__dlpack__")


@pytest.fixture
def pytorch(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr("streamridge.learning.devices.is_on_device", lambda tensor: True)
    device = Device(lambda values: torch.tensor(values, requires_grad=values.dtype.kind == "f") * 1)
    return device.watch(monkeypatch, torch.Tensor, "numpy")


@pytest.fixture(params=["second", "pytorch"])
def device(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("p", "k", "dtype"), [(30, None, float), (128, 3, np.float32), (263, 2, np.int16)])
def test_an_update_fetches_neither_rows_nor_a_matrix(device, p, k, dtype, fit_intercept):
    X, y = make_rows(2400, p, k, offset=1)
    X, weights = (X * 3).astype(dtype), np.arange(len(X)) % 3 / 2
    ridge = device.feed(StreamingRidge(100, fit_intercept=fit_intercept), X[:1200], y[:1200], 1200)
    device.fetched.clear()
    device.feed(ridge, X[1200:], y[1200:], 100, weights=weights[1200:])
    of_each_update = [(2 * (p + (k or 1)) + 1,)] if k else [(100,), (2 * p + 3,)]
    assert device.fetched == of_each_update * 12

    weights[:1200] = 1
    for model in (ridge.from_bytes(ridge.to_bytes()), copy.deepcopy(ridge), ridge):
        assert_fit(model.solve(), batch_fit(X, y, 100, weights, fit_intercept))
        assert model.solve().n_rows == np.count_nonzero(weights)


@pytest.mark.parametrize("clock", ["rows", "rising times", "shuffled times"])
def test_decay(device, clock):
    (X, y), times = make_rows(3000, 30), 1.7e9 + np.arange(3000)
    if clock == "shuffled times":
        np.random.default_rng(0).shuffle(times)
    memory, per_row = (Decay(700), {}) if clock == "rows" else (Decay(timedelta(seconds=700)), {"time": times})
    ridge = device.feed(StreamingRidge(memory=memory), X, y, 500, **per_row)
    assert (500, 30) not in device.fetched and device.fetched.count((30, 30)) == 1  # the first batch is checked
    assert_fit(ridge.solve(), batch_fit(X, y, weights=0.5 ** ((times.max() - times) / 700)))

    on_host = StreamingRidge(memory=memory)
    on_host.update(X, y, **per_row)
    np.testing.assert_allclose(ridge.predict_sd(X[:3]), on_host.predict_sd(X[:3]), rtol=1e-9)


@pytest.mark.filterwarnings("ignore:overflow encountered")  # array-api-strict computes with NumPy
@pytest.mark.parametrize("fault", ["feature", "target", "weight", "huge"])
def test_a_refused_batch_changes_nothing_and_a_skipped_row_is_left_out(device, fault):
    (X, Y), weights = make_rows(1500, 30, 2), np.ones(1500)
    spoiled = {"feature": X[:, 7], "target": Y, "weight": weights, "huge": X[:, 0]}[fault]
    spoiled[1234] = 1e200 if fault == "huge" else np.nan
    ridge = device.feed(StreamingRidge(), X[:1000], Y[:1000], 500)
    before = ridge.to_bytes()
    with pytest.raises(InputError, match="row 234"):
        device.feed(ridge, X[1000:], Y[1000:], 500, weights=weights[1000:])
    assert ridge.to_bytes() == before

    tolerant = device.feed(StreamingRidge(on_invalid="skip"), X, Y, 500, weights=weights)
    assert_fit(tolerant.solve(), batch_fit(np.delete(X, 1234, 0), np.delete(Y, 1234, 0)))


def test_replayed_rows_are_left_out(device):
    (X, y), ridge = make_rows(1500, 30), StreamingRidge()
    for rows in (slice(0, 600), slice(400, 1100), slice(900, 1500)):
        ridge.update(device.put(X[rows]), y[rows], source="log", offsets=np.arange(1500)[rows])
    assert all(shape[0] < 500 for shape in device.fetched)
    assert_fit(ridge.solve(), batch_fit(X, y))


def test_hard_rows_keep_the_promise(device):
    easy, hard = make_rows(12_000, 6), conditioned_rows(4000, 6, 1e9, seed=1)
    X, y = np.vstack([easy[0], hard[0] * 1e7]), np.concatenate([easy[1], hard[1]])
    model = device.feed(StreamingRidge(1e-3), X, y, 2000).solve()
    assert correct_digits(model.coef, exact_fit(X, y, 1e-3)[0], X) >= 8


@pytest.mark.parametrize("size", [20, 30_000])
def test_digits_are_not_overstated_and_a_constant_stays_one(second, size):
    X, y = conditioned_rows(30_000, 5, 100, seed=1, offset=3)
    X = np.round(X * 100) / 10  # few distinct values round the same way again and again
    with_constant = np.column_stack([X, np.full(len(y), 0.1)])
    model = second.feed(StreamingRidge(0, precision="double"), with_constant, y, size).solve()
    assert 7 < model.report.digits <= correct_digits(model.coef[:5], exact_fit(X, y)[0], X)
    assert model.coef[5] == 0


def test_batches_from_the_host_and_from_several_devices(second):
    (X, y), ridge = make_rows(8000, 100), StreamingRidge()
    places = [np.asarray, np.asarray, second.put, second.put, on_strict("device2"), np.asarray, second.put, np.asarray]
    for put, rows in zip(places, np.split(np.arange(8000), 8), strict=True):
        ridge.update(put(X[rows]), second.put(y[rows, None]))
    assert_fit(ridge.solve(), batch_fit(X, y[:, None]))


@pytest.mark.parametrize(
    "options", [{"precision": "extended"}, {"folds": 3}, {"memory": Window(1000, step=100)}, {"robust": True}], ids=str
)
def test_rows_that_need_more_are_copied_over(second, options):
    X, y = make_rows(1500, 30)
    there, here = (each.feed(StreamingRidge(**options), X, y, 500) for each in (second, Device(np.asarray)))
    np.testing.assert_allclose(there.solve().coef, here.solve().coef, rtol=1e-12)


def test_keys_and_a_device_without_float64(second):
    X, y = (values.astype(np.float32) for values in make_rows(3000, 30))
    keyed = second.feed(KeyedRidge(StreamingRidge()), X, y, 1000, keys=np.arange(3000) % 2)
    assert_fit(keyed[1].solve(), batch_fit(X[1::2], y[1::2]))
    assert_fit(Device(on_strict("no_float64")).feed(StreamingRidge(), X, y, 1000).solve(), batch_fit(X, y))


def test_bfloat16_in_a_forward_pass(pytorch):
    import torch

    X, y = make_rows(2000, 30)
    rows, ridge = torch.tensor(X).bfloat16(), StreamingRidge()
    for part, context in ((slice(0, 1000), torch.no_grad()), (slice(1000, 1500), torch.inference_mode())):
        with context, torch.autocast("cpu"):
            ridge.update(rows[part], y[part])
    ridge.update(rows[1500:], y[1500:])
    assert all(shape[0] < 500 for shape in pytorch.fetched)
    assert_fit(ridge.solve(), batch_fit(rows.double(), y))


def test_what_is_no_dense_array_of_real_numbers_is_refused_as_on_the_host(pytorch):
    X, y = make_rows(1000, 30)
    for rows, message in ((pytorch.put(X).to_sparse(), "dense array"), (pytorch.put(X * 1j), "real numbers")):
        with pytest.raises(InputError, match=message):
            StreamingRidge().update(rows, y)


def test_a_row_too_old_to_matter_and_a_pause(second):
    (X, y), times = make_rows(4000, 30), 1.7e9 + np.arange(4000)
    times[1500] -= 1e6
    times[3000:] += 1e5
    ridge = second.feed(StreamingRidge(memory=Decay(timedelta(seconds=700))), X, y, 500, time=times)
    assert_fit(ridge.solve(), batch_fit(X, y, weights=0.5 ** ((times.max() - times) / 700)))
