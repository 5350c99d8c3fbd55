"""The live loop on a real consumer's irregular input, beside the same loop on regular input."""

from functools import partial
from itertools import count

import numpy as np

from streamridge import KeyedRidge, StreamingRidge

from .calls import singles, stream_rows, update_one_dict
from .data import ALPHA, Rows, agree
from .inputs import frame
from .kinds import Job, Race, Rival, Side
from .live import predicted

POLL = 40
LEVELS = 8
USERS = 1000


def late_offsets(rows):
    """Each two neighbouring events come in the wrong order."""
    ridge, numbers, events = StreamingRidge(ALPHA), count(), singles(rows.records, rows)

    def run():
        for (x, y), number in zip(events, numbers, strict=False):
            ridge.update_one(x, y, source="events", offset=number ^ 1)
        return ridge

    return Job(run, lambda: agree(run().solve().coef, rows.coef))


def replays(rows):
    ridge, events = StreamingRidge(ALPHA), singles(rows.records, rows)
    ridge.update(rows.records, rows.y, source="events", offsets=range(len(rows)))

    def run():
        for offset, (x, y) in enumerate(events):
            ridge.update_one(x, y, source="events", offset=offset)
        return ridge

    return Job(run, lambda: agree(run().solve().coef, rows.coef))


def new_keys(rows):
    events = singles(rows.records, rows)

    def run():
        keyed = KeyedRidge(StreamingRidge(ALPHA))
        for key, (x, y) in enumerate(events):
            keyed.update_one(x, y, key=key)
        return keyed

    return Job(run, lambda: agree(run().solve().intercept, rows.y))


def two_targets(rows, gaps):
    """With `gaps`, every other event lacks the second."""
    ridge, events = StreamingRidge(ALPHA, on_invalid="skip"), singles(rows.records, rows)
    (x, y), *events = [(x, {"a": y} if gaps and row % 2 else {"a": y, "b": y}) for row, (x, y) in enumerate(events)]
    ridge.update_one(x, y)

    def run():
        for x, y in events:
            prediction = ridge.predict_one(x)
            ridge.update_one(x, y)
        return prediction[0]

    return Job(run, lambda: agree(run(), predicted(rows[:-1], rows.X[-1])))


def polls(rows, library=None, levels=False, bad_row=False, text_folds=False, alpha=ALPHA):
    """Predict and then learn each poll, as records or as a library's frame. A bad row comes amid the others."""
    options = {"on_invalid": "skip"} if bad_row else {"folds": 5} if text_folds else {}
    ridge = StreamingRidge(alpha, categorical=["shop"] * levels, **options)
    shops, batches = np.arange(len(rows)) % LEVELS, []
    is_good = np.arange(len(rows)) % POLL != POLL // 2 if bad_row else np.ones(len(rows), bool)
    for start in range(0, len(rows), POLL):
        part = slice(start, start + POLL)
        columns = rows[part].columns | ({"shop": [f"shop {shop}" for shop in shops[part]]} if levels else {})
        columns["x3"] = np.where(is_good[part], columns["x3"], np.nan)
        values = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
        X = frame(library, columns) if library else [dict(zip(columns, row, strict=True)) for row in values]
        folds = [f"user {row % USERS}" for row in range(start, start + POLL)] if text_folds else None
        batches.append((X, rows.y[part], folds))
    X, y, folds = batches.pop(0)
    ridge.update(X, y, fold=folds)

    def run():
        for X, y, folds in batches:
            predictions = ridge.predict(X)
            ridge.update(X, y, fold=folds)
        return predictions[-1]

    def check():
        indicators = np.eye(LEVELS)[shops, (alpha == 0) :]  # without a penalty, one level stands for the intercept
        design = Rows(np.hstack([rows.X, indicators]) if levels else rows.X, rows.y)
        agree(run(), predicted(design[:-POLL][is_good[:-POLL]], design.X[-1], alpha))

    return Job(run, check)


def poll_race(name, within, **irregularity):
    return Race(
        f"a poll of {POLL} rows, {name}",
        partial(stream_rows, POLL, 20),
        partial(polls, **irregularity),
        (Rival(Side("plain records", polls), within=within),),
        calls=lambda rows: len(rows) // POLL - 1,
    )


EVENTS = partial(stream_rows, 1, 20)
PLAIN_EVENT = Side("a plain event", update_one_dict)

IRREGULAR = [
    *(
        Race(f"update_one, {name}", EVENTS, job, (Rival(PLAIN_EVENT, within=within),), calls=len)
        for name, job, within in [
            ("offsets out of order", late_offsets, 2),
            ("a replay", replays, 2),
            ("a new key", new_keys, 5),
        ]
    ),
    Race(
        "predict_one and update_one, a target often missing",
        EVENTS,
        partial(two_targets, gaps=True),
        (Rival(Side("none missing", partial(two_targets, gaps=False)), within=8),),
        calls=lambda rows: len(rows) - 1,
    ),
    poll_race("one of them bad", 2.5, bad_row=True),
    poll_race("as an Arrow table", 2.5, library="pyarrow"),
    poll_race("with a category", 2.5, levels=True),
    poll_race("with text folds", 2.5, text_folds=True),
    poll_race("with a category at alpha 0", 2.5, levels=True, alpha=0.0),
    *(poll_race(f"as a {library} frame", None, library=library) for library in ("pandas", "polars")),
    *(poll_race(f"{library} with a category", None, library=library, levels=True) for library in ("pandas", "polars")),
]
