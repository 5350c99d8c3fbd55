"""Predictions, one at a time and in bulk. Every side has the model of the same first rows."""

from functools import partial

from streamridge import StreamingRidge

from .calls import stream_rows
from .data import ALPHA, agree, bulk_rows
from .kinds import Job, Race, Rival, Side, Work

TRAINING = slice(1000)


def trained(rows):
    ridge = StreamingRidge(ALPHA)
    ridge.update(rows.X[TRAINING], rows.y[TRAINING])
    return ridge


def weights_and_bias(rows):
    training = rows[TRAINING]
    w = training.coef.T.copy()
    return w, training.y.mean(axis=0) - training.X.mean(axis=0) @ w


def predicting(rows, run, adds_bias=True):
    def check():
        w, b = weights_and_bias(rows)
        agree(run(), rows.X @ w + b * adds_bias)

    return Job(run, check)


def predict_one(rows):
    ridge, xs = trained(rows), list(rows.X)
    return predicting(rows, lambda: [ridge.predict_one(x) for x in xs])


def numpy_predict_one(rows):
    (w, b), xs = weights_and_bias(rows), list(rows.X)
    return predicting(rows, lambda: [x @ w + b for x in xs])


def predict(rows):
    return predicting(rows, partial(trained(rows).predict, rows.X))


def sklearn_predict(rows):
    from sklearn.linear_model import Ridge

    return predicting(rows, partial(Ridge(ALPHA).fit(rows.X[TRAINING], rows.y[TRAINING]).predict, rows.X))


def numpy_predict(rows):
    w, _ = weights_and_bias(rows)
    return predicting(rows, lambda: rows.X @ w, adds_bias=False)


def prediction_work(rows):
    return Work(rows.X.nbytes, 2 * rows.X.shape[1] * rows.y.size)


SKLEARN = Side("scikit-learn Ridge", sklearn_predict)
BARE = Side("X @ W", numpy_predict)

PREDICTING = [
    Race(
        "predict_one p=20",
        partial(stream_rows, 1, 20),
        predict_one,
        (Rival(Side("x @ w + b", numpy_predict_one), 1),),
        calls=len,
    ),
    *(
        Race(f"{name} p={p}", partial(bulk_rows, p, k), predict, (sklearn, Rival(BARE, 1)), work=prediction_work)
        for name, k, sklearn in [("predict", 1, Rival(SKLEARN, 3)), ("predict 50 targets", 50, Rival(SKLEARN))]
        for p in (20, 100)
    ),
]
