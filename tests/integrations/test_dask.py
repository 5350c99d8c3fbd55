"""`streamridge.dask.fit` gives the batch fit, on threads and on a cluster that loses a worker."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from integrations.support import TERMS, decayed_by_the_day, make_events
from oracles import assert_fit, batch_fit, make_rows
from streamridge import Decay, InputError, KeyedRidge, StreamingRidge, Window, warmup
from streamridge.dask import fit

X, Y = make_rows(1000, 4, offset=100.0)
WEIGHTS = np.random.default_rng(1).uniform(size=1000)
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(y=Y)
ROW_CHUNKS = (0, 1, 199, 0, *[40] * 20)


def lazy(frame, partitions=11):
    return dd.from_pandas(frame, npartitions=partitions)


def test_arrays_with_empty_blocks_split_columns_and_unlike_chunks():
    ridge = StreamingRidge(alpha=3, threads=2)

    result = fit(ridge, da.from_array(X, (ROW_CHUNKS, 3)), da.from_array(Y, 333), weights=WEIGHTS)

    assert result is ridge
    assert (ridge.n_rows, ridge.options.threads) == (1000, 2)
    assert_fit(ridge.solve(), batch_fit(X, Y, alpha=3, weights=WEIGHTS))


def test_several_targets_and_unknown_chunk_sizes():
    features, targets = make_rows(1000, 4, k=3)
    lazy_features, kept = da.from_array(features, (100, 4)), features[:, 0] > 0
    lazy_kept = lazy_features[:, 0] > 0

    ridge = fit(StreamingRidge(), lazy_features[lazy_kept], da.from_array(targets, (100, 2))[lazy_kept])

    assert_fit(ridge.solve(), batch_fit(features[kept], targets[kept]))


@pytest.mark.parametrize("unknown", ["X", "y", "both, in unlike blocks"])
def test_arrays_of_unknown_length_go_with_any_others(unknown):
    def filtered(array, rows_per_block):
        return da.from_array(array, rows_per_block)[da.from_array(kept, rows_per_block)]

    kept = X[:, 0] > 100
    features = da.from_array(X[kept], 70) if unknown == "y" else filtered(X, 100)
    targets, shape = Y[kept] if unknown == "X" else filtered(Y, 300), features.shape

    ridge = fit(StreamingRidge(), features, targets, weights=WEIGHTS[kept] if unknown == "X" else None)

    assert_fit(ridge.solve(), batch_fit(X[kept], Y[kept], weights=WEIGHTS[kept] if unknown == "X" else None))
    np.testing.assert_equal(features.shape, shape)


def test_rows_are_added_to_those_the_model_has():
    ridge = StreamingRidge()
    ridge.update(X[:300], Y[:300])
    assert_fit(fit(ridge, da.from_array(X[300:], 100), Y[300:]).solve(), batch_fit(X, Y))


def test_the_result_has_the_same_bits_on_any_scheduler():
    fits = []
    for scheduler in ("synchronous", "threads"):
        with dask.config.set(scheduler=scheduler):
            fits.append(fit(StreamingRidge(), lazy(FRAME, 70), "y").solve().coef)
    np.testing.assert_array_equal(*fits)


def test_tasks_keep_to_one_thread(monkeypatch):
    threads, update = [], StreamingRidge.update

    def watched(ridge, **arguments):
        threads.append(ridge.options.threads)
        return update(ridge, **arguments)

    monkeypatch.setattr(StreamingRidge, "update", watched)
    fit(StreamingRidge(threads=8), lazy(FRAME), "y")
    assert threads == [1] * 11


def test_a_frame_by_column_names_with_levels_that_few_partitions_have():
    regions = np.arange(1000) // 400
    frame = lazy(FRAME.assign(w=WEIGHTS, region=[f"r{region}" for region in regions]))

    ridge = fit(StreamingRidge(categorical=["region"]), frame, "y", weights="w")

    assert (ridge.features, ridge.targets) == ((*"abcd", "region=r0", "region=r1", "region=r2"), ("y",))
    assert_fit(ridge.solve(), batch_fit(np.column_stack([X, np.eye(3)[regions]]), Y, weights=WEIGHTS))


def test_series_and_frames_from_parquet_with_emptied_partitions(tmp_path):
    lazy(FRAME.assign(row=range(1000)), 20).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    frame = frame[frame.row >= 500]

    one = fit(StreamingRidge(), frame[list("abcd")], frame.y)
    two = fit(StreamingRidge(), frame[list("abc")], frame[["d", "y"]])

    assert_fit(one.solve(), batch_fit(X[500:], Y[500:]))
    assert_fit(two.solve(), batch_fit(X[500:, :3], FRAME[["d", "y"]][500:]))


def test_decay_in_event_time_over_shuffled_rows():
    hours = np.random.default_rng(2).permutation(1000) / 10
    frame = FRAME.assign(at=pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h"))

    ridge = fit(StreamingRidge(memory=Decay(timedelta(days=1))), lazy(frame), "y", time="at")

    assert_fit(ridge.solve(), batch_fit(X, Y, weights=0.5 ** ((hours.max() - hours) / 24)))


def test_terms_read_raw_events_and_may_share_the_time_column(tmp_path):
    design, y, events = make_events(200)
    for part in range(2):
        pd.DataFrame(events[part::2]).to_parquet(tmp_path / f"{part}.parquet")
    ridge = StreamingRidge(terms=TERMS, memory=Decay(timedelta(days=1)))

    fit(ridge, dd.read_parquet(tmp_path), "y", time="at")

    assert_fit(ridge.solve(), batch_fit(design, y, weights=decayed_by_the_day(200)))


def test_one_model_per_key():
    keyed = fit(KeyedRidge(StreamingRidge()), lazy(FRAME.assign(shop=np.arange(1000) % 3)), "y", keys="shop")
    for shop in range(3):
        assert_fit(keyed[shop].solve(), batch_fit(X[shop::3], Y[shop::3]))


def test_an_arrays_folds_do_not_depend_on_its_chunks():
    squares = 0.0
    for fold in range(3):
        held_out = np.arange(1000) % 3 == fold
        coef, intercept = batch_fit(X[~held_out], Y[~held_out])
        squares += np.sum((X[held_out] @ coef + intercept - Y[held_out]) ** 2)

    ridge = fit(StreamingRidge(folds=3), da.from_array(X, (ROW_CHUNKS, 4)), Y)

    np.testing.assert_allclose(ridge.tune([1.0]).errors, [squares / 1000], rtol=1e-9)


def test_a_bad_row_is_refused_or_counted():
    frame = lazy(FRAME.assign(b=FRAME.b.mask(FRAME.index == 700)))
    strict = StreamingRidge()

    with pytest.raises(InputError, match=r"partitions, row \d+: column 'b' is nan"):
        fit(strict, frame, "y")
    tolerant = fit(StreamingRidge(on_invalid="skip"), frame, "y")

    assert (strict.n_rows, tolerant.n_refused) == (0, 1)
    assert_fit(tolerant.solve(), batch_fit(np.delete(X, 700, 0), np.delete(Y, 700)))


@pytest.mark.parametrize(
    ("ridge", "features", "targets", "message"),
    [
        (StreamingRidge(), X, Y, "expected a 2-D Dask array or a Dask frame"),
        (StreamingRidge(), da.from_array(X), Y[:1], r"y has shape \(1,\)"),
        (StreamingRidge(), da.from_array(X)[da.from_array(Y) > -1e9], Y[:9], r"y has shape \(9,\).* 1000 rows"),
        (StreamingRidge(), da.from_array(X), None, r"y has shape \(\)"),
        (StreamingRidge(), lazy(FRAME), "z", "y is 'z'"),
        (StreamingRidge(), lazy(FRAME), Y, "expected a Dask series"),
        (StreamingRidge(), lazy(FRAME), lazy(FRAME.y, 3), "differ in their partitions or index"),
        (StreamingRidge(), lazy(FRAME), lazy(FRAME.y).map_partitions(lambda y: y[::-1]), "partitions or index"),
        (StreamingRidge(memory=Window(100, 10)), lazy(FRAME), "y", "counts rows"),
        (KeyedRidge(StreamingRidge()), lazy(FRAME), "y", "expected keys="),
    ],
)
def test_bad_arguments_are_refused(ridge, features, targets, message):
    with pytest.raises(InputError, match=message):
        fit(ridge, features, targets)


def test_a_cluster_that_loses_a_worker_counts_every_row_once(tmp_path):
    def read_or_die(block):
        """The first worker to start its eighth block is killed, with the summaries that it holds."""
        reads = tmp_path / f"reads-{os.getpid()}"
        with reads.open("a") as log:
            log.write(".")
        if reads.stat().st_size == 8 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    features = da.from_array(X, (ROW_CHUNKS, 4)).map_blocks(read_or_die, meta=X[:0])
    frame = lazy(FRAME).map_partitions(lambda rows: rows.loc[200:])
    warmup()  # or else each worker would compile the kernels for itself
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with ThreadPoolExecutor(1) as thread, cluster, Client(cluster):  # the thread gives a stuck cluster a deadline
        from_array = thread.submit(fit, StreamingRidge(), features, Y).result(240)
        from_frame = thread.submit(fit, StreamingRidge(), frame, "y").result(240)

    assert (tmp_path / "killed").exists()
    assert sum(reads.stat().st_size for reads in tmp_path.glob("reads-*")) > len(ROW_CHUNKS) + 1
    assert from_array.n_rows == 1000
    assert_fit(from_array.solve(), batch_fit(X, Y))
    assert_fit(from_frame.solve(), batch_fit(X[200:], Y[200:]))


@pytest.mark.parametrize("row", [499, 500], ids=["ending a partition", "starting one"])
def test_a_time_far_ahead_is_a_bad_row_wherever_it_stands(row):
    times, memory = 1.7e9 + np.arange(1000.0), Decay(timedelta(hours=1))
    times[row], kept = 4.1e9, np.arange(1000) != row
    features = da.from_array(X, (100, 4))

    with pytest.raises(InputError, match=rf"row {row % 100}: .*time"):
        fit(StreamingRidge(memory=memory), features, Y, time=times)
    ridge = fit(StreamingRidge(memory=memory, on_invalid="skip"), features, Y, time=times)

    assert (ridge.n_rows, ridge.n_refused) == (999, 1)
    assert_fit(ridge.solve(), batch_fit(X[kept], Y[kept], weights=0.5 ** ((times[-1] - times[kept]) / 3600)))


def test_a_model_whose_clock_is_in_the_future_takes_such_times():
    times, ridge = 4.1e9 + 360 * np.arange(1000.0), StreamingRidge(memory=Decay(timedelta(hours=1)))
    ridge.advance_clock(times[-1])

    fit(ridge, da.from_array(X, (100, 4)), Y, time=times)

    assert_fit(ridge.solve(), batch_fit(X, Y, weights=0.5 ** ((times[-1] - times) / 3600)))


def test_robust_partitions_weigh_by_their_own_fit_or_by_the_models():
    X, y = make_rows(2000, 3)
    stuck = np.where(np.arange(2000) % 99 == 0, 65535, y)

    ridge = fit(StreamingRidge(robust=True), da.from_array(X[:1970], chunks=(500, 3)), stuck[:1970])
    fit(ridge, da.from_array(X[1970:], chunks=(2, 3)), stuck[1970:])

    assert ridge.n_rows == 2000
    np.testing.assert_allclose(ridge.solve().coef, batch_fit(X, y)[0], atol=0.02)
