"""`streamridge.spark` on a real PySpark, in local mode on loopback."""

import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark import RDD
from pyspark.errors import StreamingQueryException

from benchmarks.workloads.spark import session
from integrations.support import TERMS, blocks_tested_in, decayed_by_the_day, make_events
from oracles import assert_fit, batch_fit, make_rows
from streamridge import Decay, InputError, KeyedRidge, StreamingRidge, Window, load, warmup
from streamridge import spark as extra
from streamridge.spark import Sink, fit, predict

pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas")

X, Y = make_rows(300, 3, offset=100.0)
ROWS = pd.DataFrame(X, columns=list("abc")).assign(minutes=Y)


@pytest.fixture(scope="module")
def spark(java):
    warmup()  # or else each worker would compile the kernels for itself
    spark = session()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(extra, "FAN_IN", 2)  # so that a few partitions make a tree
        spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 40)
        spark.conf.set("spark.sql.shuffle.partitions", 1)
        yield spark
    spark.conf.unset("spark.sql.execution.arrow.maxRecordsPerBatch")
    spark.conf.unset("spark.sql.shuffle.partitions")


@pytest.fixture
def frame_of(spark):
    return lambda rows, partitions=2: spark.createDataFrame(pa.table(rows)).coalesce(partitions)


def test_a_tree_of_partitions_with_weights_and_levels_that_few_have(frame_of):
    weights, regions = np.random.default_rng(1).uniform(size=300), np.arange(300) // 100
    frame = frame_of(ROWS.assign(w=weights, region=[f"r{region}" for region in regions]))
    ridge = StreamingRidge(alpha=3, categorical=["region"], threads=2)

    assert fit(ridge, frame.repartition(5, "region"), "minutes", weights="w") is ridge  # so some are empty

    assert (ridge.n_rows, ridge.targets, ridge.options.threads) == (300, ("minutes",), 2)
    assert_fit(ridge.solve(), batch_fit(np.column_stack([X, np.eye(3)[regions]]), Y, alpha=3, weights=weights))


def test_keys_and_several_targets_are_fitted_and_predicted(frame_of):
    rows = ROWS.assign(shop=np.arange(300) % 2, row=range(300))
    template = KeyedRidge(StreamingRidge(on_invalid="skip"))

    keyed = fit(template, frame_of(rows).drop("row"), ["c", "minutes"], keys="shop")
    rows.loc[7, "shop"] = 5
    found = predict(keyed, frame_of(rows), keys="shop", column="guess").orderBy("row").collect()

    coef, intercept = batch_fit(X[::2, :2], ROWS[["c", "minutes"]][::2])
    np.testing.assert_allclose([row.guess for row in found[::2]], X[::2, :2] @ coef.T + intercept)
    assert found[7].guess == [None, None]
    assert predict(keyed.solve(), frame_of(rows[:1]), keys="shop").first().prediction == pytest.approx(found[0].guess)


def test_a_partition_is_predicted_by_a_key_of_several_columns(frame_of):
    rows, keys = ROWS.assign(shop=np.arange(300) % 2, till=np.arange(300) % 3), ["shop", "till"]
    keyed = KeyedRidge(StreamingRidge())
    keyed.update(rows[list("abc")], Y, keys=rows[keys])

    found = predict(keyed, frame_of(rows.assign(row=range(300))), keys=keys).orderBy("row").collect()

    coef, intercept = batch_fit(X[::6], Y[::6])
    np.testing.assert_allclose([row.prediction for row in found[::6]], X[::6] @ coef + intercept)


def test_decay_in_event_time_adds_to_the_rows_that_the_model_has(frame_of):
    hours = np.random.default_rng(2).permutation(300) / 10
    rows = ROWS.assign(at=pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(hours, "h"))
    ridge = StreamingRidge(memory=Decay(timedelta(days=1)))
    ridge.update(rows[list("abc")][:100], rows.minutes[:100], time=rows["at"][:100])

    fit(ridge, frame_of(rows[100:]), "minutes", time="at")

    assert_fit(ridge.solve(), batch_fit(X, Y, weights=0.5 ** ((hours.max() - hours) / 24)))


def test_terms_read_structs_and_may_share_the_time_column(frame_of):
    design, y, events = make_events(200)
    frame = frame_of(pa.Table.from_pylist(events))

    ridge = fit(StreamingRidge(terms=TERMS, memory=Decay(timedelta(days=1))), frame, "y", time="at")

    coef, intercept = batch_fit(design, y, weights=decayed_by_the_day(200))
    assert_fit(ridge.solve(), (coef, intercept))
    found = predict(ridge, frame).orderBy("at").collect()
    np.testing.assert_allclose([row.prediction for row in found], design @ coef + intercept)


def test_a_null_is_refused_or_counted_and_not_predicted(frame_of):
    frame = frame_of(ROWS.assign(b=ROWS.b.mask(ROWS.index == 200), row=range(300)))
    strict = StreamingRidge()

    with pytest.raises(InputError, match=r"^in one of the partitions, row \d+: column 'b'"):
        fit(strict, frame.drop("row"), "minutes")
    tolerant = fit(StreamingRidge(on_invalid="skip"), frame.drop("row"), "minutes")
    found = [row.prediction for row in predict(tolerant, frame).orderBy("row").collect()]

    coef, intercept = batch_fit(np.delete(X, 200, 0), np.delete(Y, 200))
    assert (strict.n_rows, tolerant.n_refused, found.pop(200)) == (0, 1, None)
    np.testing.assert_allclose(found, np.delete(X, 200, 0) @ coef + intercept)


@pytest.mark.parametrize("kind", ["float64", "int32"])
def test_any_names_and_types_of_numbers(frame_of, kind):
    rows = (ROWS * 10).round().astype(kind).set_axis(["item.price", "a `b`", "c d", "y.z"], axis=1)

    ridge = fit(StreamingRidge(), frame_of(rows), "y.z")

    coef, intercept = batch_fit(rows.iloc[:, :3], rows["y.z"])
    assert ridge.columns == tuple(rows.columns[:3])
    assert_fit(ridge.solve(), (coef, intercept))
    assert predict(ridge, frame_of(rows[:1])).first().prediction == pytest.approx(rows.iloc[0, :3] @ coef + intercept)


def test_the_driver_is_sent_no_more_than_it_takes(frame_of, monkeypatch):
    rows = ROWS.assign(shop=np.arange(300) % 20)
    whole, collected = KeyedRidge(StreamingRidge()), []
    whole.update(rows[list("abc")], rows.minutes, keys=rows.shop)
    limit = 5 * len(whole.to_bytes()) // 2

    def collect(rdd, collect=RDD.collect):
        results = collect(rdd)
        collected.append(len(pickle.dumps(results)))
        return results

    monkeypatch.setattr(RDD, "collect", collect)
    monkeypatch.setattr(extra, "FAN_IN", 32)
    monkeypatch.setattr(extra, "MOST_BYTES_MERGED_AT_ONCE", limit)
    keyed = fit(KeyedRidge(StreamingRidge()), frame_of(rows).repartition(5), "minutes", keys="shop")

    assert limit / 3 < max(collected) <= limit
    assert_fit(keyed[3].solve(), batch_fit(X[3::20], Y[3::20]))


def test_columns_that_python_cannot_read_are_carried_along(frame_of):
    others = ["INTERVAL '1-2' YEAR TO MONTH as term", "array(INTERVAL '3' MONTH) as terms", "1 as twice", "2 as twice"]
    frame = frame_of(ROWS.assign(b=ROWS.b.mask(ROWS.index > 0))).selectExpr("*", *others).dropna(subset="b")
    ridge = StreamingRidge()
    ridge.update(ROWS[list("abc")], Y)

    predicted = predict(ridge, frame)

    coef, intercept = batch_fit(X, Y)
    assert predicted.dtypes == [*frame.dtypes, ("prediction", "double")]
    [row] = predicted.where("prediction != 0").selectExpr("cast(term as int)", "prediction").collect()
    assert tuple(row) == (14, pytest.approx(X[0] @ coef + intercept))
    with pytest.raises(InputError, match="column 'term' is interval year to month"):
        fit(StreamingRidge(), frame, "minutes")
    with pytest.raises(InputError, match="2 columns called 'twice'"):
        fit(StreamingRidge(), frame.drop("term", "terms"), "minutes")


def test_spark_connect_is_refused_in_plain_words(frame_of, monkeypatch, tmp_path):
    frame = frame_of(ROWS)
    monkeypatch.delattr(type(frame.sparkSession), "sparkContext")  # as a Connect session has none
    with pytest.raises(InputError, match=r"Spark Connect.*classic session"):
        fit(StreamingRidge(), frame, "minutes")
    with pytest.raises(InputError, match=r"Spark Connect.*classic session"):
        Sink(StreamingRidge(), "minutes", path=tmp_path / "model.ridge")(frame, 0)


def test_robust_partitions_weigh_by_their_own_fit_or_by_the_models(frame_of):
    rows = ROWS.assign(minutes=ROWS.minutes.mask(ROWS.index.isin([0, 170, 298]), 65535))

    ridge = fit(StreamingRidge(robust=True), frame_of(rows[:297]), "minutes")
    fit(ridge, frame_of(rows[297:]), "minutes")

    assert ridge.n_rows == 300
    np.testing.assert_allclose(ridge.solve().coef, batch_fit(X, Y)[0], atol=0.05)


def test_a_column_of_arrays_is_fitted_and_predicted(frame_of):
    frame = frame_of({"vector": X.tolist(), "minutes": Y})
    ridge = fit(StreamingRidge(), frame, "minutes")
    coef, intercept = batch_fit(X, Y)
    assert_fit(ridge.solve(), (coef, intercept))
    assert predict(ridge, frame).first().prediction == pytest.approx(X[0] @ coef + intercept)


def test_no_rows_change_nothing(frame_of):
    assert fit(StreamingRidge(), frame_of(ROWS).limit(0), "minutes").n_rows == 0


def test_bad_arguments_are_refused_before_any_job(spark, frame_of):
    frame, fitted = frame_of(ROWS), StreamingRidge()
    fitted.update(ROWS[["a", "b"]].assign(z=1), Y)
    for call, message in [
        (lambda: fit(StreamingRidge(), ROWS, "minutes"), "expected a Spark frame"),
        (lambda: fit(StreamingRidge(), frame, "hours"), "y is 'hours'"),
        (lambda: fit(StreamingRidge(), frame, "minutes", weights=frame.a), "weights is Column"),
        (lambda: fit(StreamingRidge(memory=Window(100, 10)), frame, "minutes"), "counts rows"),
        (lambda: fit(KeyedRidge(StreamingRidge()), frame, "minutes"), "expected keys="),
        (lambda: fit(StreamingRidge(), spark.readStream.format("rate").load(), "value"), "Sink"),
        (lambda: predict(fitted, frame, column="A"), "already has a column 'A'"),
        (lambda: predict(fitted, frame), "lacks 'z'"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_a_stream_counts_each_batch_once_or_stops(spark, frame_of, tmp_path):
    arrivals, path, schema = tmp_path / "arrivals", tmp_path / "model.ridge", frame_of(ROWS).schema
    arrivals.mkdir()

    def run(sink, checkpoint="progress"):
        stream = spark.readStream.schema(schema).parquet(str(arrivals)).dropDuplicates()  # which makes it stateful
        writer = stream.writeStream.foreachBatch(sink).option("checkpointLocation", str(tmp_path / checkpoint))
        writer.trigger(availableNow=True).start().awaitTermination()

    def sink(alpha=1.0):
        return Sink(StreamingRidge(alpha), "minutes", path=path)

    def crash_after_saving(batch, batch_id):
        sink()(batch, batch_id)
        raise OSError("the driver dies")

    ROWS[:200].to_parquet(arrivals / "first.parquet")
    with pytest.raises(StreamingQueryException, match="driver dies"):
        run(crash_after_saving)
    assert load(path).n_rows == 200
    ROWS[200:].to_parquet(arrivals / "second.parquet", index=False)
    run(sink(alpha=5))
    assert load(path).n_rows == 300
    assert_fit(load(path).solve(), batch_fit(X, Y, alpha=5))

    with pytest.raises(StreamingQueryException, match="learned by another query"):
        run(sink(), checkpoint="afresh")
    path.unlink()
    ROWS[:1].to_parquet(arrivals / "third.parquet")
    with pytest.raises(StreamingQueryException, match="lacks the micro-batches 0 to 1"):
        run(sink())


def test_the_manuals_examples(spark, repository, tmp_path):
    regions = np.arange(300) % 2
    (tmp_path / "orders").mkdir()
    orders = pd.DataFrame({"distance": X[:, 0], "region": np.array(["north", "south"])[regions], "minutes": Y})
    orders.to_parquet(tmp_path / "orders" / "all.parquet")
    code, names = "".join(blocks_tested_in(repository / "docs" / "spark.md", __file__)), {}
    for name in ("orders", "minutes.ridge", "progress"):  # Java has its own working directory
        code = code.replace(f'"{name}"', repr(str(tmp_path / name)))

    exec(code, names)

    expected = batch_fit(np.column_stack([X[:, 0], np.eye(2)[regions]]), Y)
    assert_fit(names["ridge"].solve(), expected)
    assert_fit(load(tmp_path / "minutes.ridge").solve(), expected)
