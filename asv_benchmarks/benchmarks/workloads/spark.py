"""Fitting a Spark frame from Parquet, beside MLlib on the same local cores."""

import os
import sys
from functools import cache

import numpy as np

from streamridge import StreamingRidge

from ..sizes import scaled
from .data import ALPHA, agree, some_rows
from .kinds import Job, Race, Rival, Side
from .processes import Stored

LOOPBACK = "127.0.0.1"


@cache
def session():
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP=LOOPBACK, PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.driver.host": LOOPBACK,
        "spark.driver.bindAddress": LOOPBACK,
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.log.level": "ERROR",
    }
    return SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()


def parquet_rows(n, p):
    """A file for each core."""
    import pyarrow
    import pyarrow.parquet

    stored = Stored(some_rows(scaled(n, at_least=400), p), "rows")
    table = pyarrow.table(stored.rows.columns | {"y": stored.rows.y})
    stored.path.mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(table)), session().sparkContext.defaultParallelism)):
        pyarrow.parquet.write_table(table.take(rows), stored.path / f"{number}.parquet")
    return stored


def our_fit(stored):
    from streamridge.spark import fit

    frame = session().read.parquet(str(stored.path))

    def run():
        return fit(StreamingRidge(ALPHA), frame, "y").solve().coef

    return Job(run, lambda: agree(run(), stored.rows.coef))


def mllib_fit(stored):
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.regression import LinearRegression

    rows, frame = stored.rows, session().read.parquet(str(stored.path))
    penalty = ALPHA * rows.y.std() / len(rows)  # MLlib averages the squared errors, and divides this by the SD of y
    regression = LinearRegression(solver="normal", labelCol="y", regParam=penalty, standardization=False)
    assembled = VectorAssembler(inputCols=rows.names, outputCol="features").transform(frame)

    def run():
        return regression.fit(assembled).coefficients.toArray()

    return Job(run, lambda: agree(run(), rows.coef))


MLLIB = (Rival(Side("MLlib", mllib_fit), faster=3),)

SPARK = [
    Race("Spark, Parquet 2,000,000 x 20", lambda: parquet_rows(2_000_000, 20), our_fit, MLLIB),
    Race("Spark, Parquet 200,000 x 200", lambda: parquet_rows(200_000, 200), our_fit, MLLIB),
]
