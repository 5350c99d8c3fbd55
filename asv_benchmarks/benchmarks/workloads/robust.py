"""Robust weighing, on rows of which one in a hundred has a label stuck at 65535."""

from functools import partial
from typing import NamedTuple

import numpy as np

from streamridge import Decay, KeyedRidge, StreamingRidge

from ..sizes import scaled
from .data import ALPHA, Rows, agree, some_rows
from .inputs import frame
from .kinds import Figure, Goal, Job, Race, Rival, Side

STUCK, HALF_LIFE, HUBER = 65535.0, 1000, "polars-online huber"


class DirtyRows(NamedTuple):
    clean: Rows
    y: np.ndarray
    keys: np.ndarray


def dirty_rows(n, p, keys):
    rows, rng = some_rows(scaled(n, at_least=5000), p), np.random.default_rng(3)
    y = np.where(rng.random(len(rows)) < 0.01, STUCK, rows.y)
    return DirtyRows(rows, y, rng.integers(scaled(keys, at_least=9), size=len(rows)))


def event_loop(rows, robust, keyed):
    """The plain loop is given the clean labels."""
    ridge = StreamingRidge(ALPHA, memory=Decay(HALF_LIFE), robust=robust, on_invalid="skip")
    events = list(zip(rows.clean.records, (rows.y if robust else rows.clean.y).tolist(), strict=True))
    model, key = (KeyedRidge(ridge), {"key": "a"}) if keyed else (ridge, {})
    model.update_one(*events[0], **key)

    def run():
        for x, y in events:
            model.predict_one(x, **key)
            model.update_one(x, y, **key)
        return model.solve().coef.ravel()

    return Job(run, lambda: agree(run(), rows.clean.coef, tolerance=0.1))


def errors_of(coefs, rows):
    """Each key's distance from the fit of its clean rows. Huber's weights fail for a key with an early stuck label."""
    return [np.linalg.norm(coef - rows.clean[rows.keys == key].coef) for key, coef in coefs.items()]


def our_keys(rows):
    def learn():
        keyed = KeyedRidge(StreamingRidge(ALPHA, robust=True))
        keyed.update(rows.clean.X, rows.y, keys=rows.keys)
        table = keyed.solve()
        return dict(zip(table.keys, table.coef, strict=True))

    return learn


def hubers_keys(rows):
    import polars
    import polars_online

    table = frame("polars", rows.clean.columns | {"y": rows.y, "key": rows.keys})
    spec = polars_online.spec.huber("fit", targets=["y"], features=rows.clean.names, group="key", half_life=np.inf)

    def learn():
        bank = polars_online.ModelBank([spec])
        bank.fit(table)
        slopes = bank.coef("fit").filter(polars.col("term") != "intercept").group_by("group").agg("coef")
        return {int(key): np.array(coef) for key, coef in slopes.iter_rows()}

    return learn


def in_bulk(rows, learner):
    learn = learner(rows)

    def check():
        assert np.median(errors_of(learn(), rows)) < 0.5, "most keys are far from the fit of their clean rows"

    return Job(learn, check)


def error_in_bulk(learner):
    rows = dirty_rows(200_000, 5, 100)
    return 1000 * np.median(errors_of(learner(rows)(), rows))


ROBUST = [
    *(
        Race(
            f"robust predict_one and update_one{', keyed' * keyed}",
            partial(dirty_rows, 5000, 20, 1),
            partial(event_loop, robust=True, keyed=keyed),
            (Rival(Side("the plain loop", partial(event_loop, robust=False, keyed=keyed)), within=1.5),),
            calls=lambda rows: len(rows.y),
        )
        for keyed in (False, True)
    ),
    *(
        Race(
            f"robust, 1,000,000 rows of 500 keys p={p}",
            partial(dirty_rows, 1_000_000, p, 500),
            partial(in_bulk, learner=our_keys),
            (Rival(Side(HUBER, partial(in_bulk, learner=hubers_keys)), 2),),
        )
        for p in (5, 20)
    ),
]

ROBUST_FIGURES = [
    Figure(
        "robust, median distance from the clean fit",
        "thousandths",
        partial(error_in_bulk, our_keys),
        lambda beside: Goal(at_most=beside.get(HUBER)),
        {HUBER: partial(error_in_bulk, hubers_keys)},
    )
]
