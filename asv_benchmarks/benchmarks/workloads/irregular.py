"""The live loop on a real consumer's irregular input, beside the same loop on regular input."""

from datetime import UTC, datetime
from functools import partial
from itertools import count

import numpy as np

from streamridge import KeyedRidge, StreamingRidge

from .calls import POLL, singles, stream_rows, update_one_dict
from .data import ALPHA, Rows, agree
from .inputs import frame
from .kinds import Job, Race, Rival, Side
from .live import HALF_LIFE, START, decayed, predicted, timed_stream

LEVELS = 8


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


def polls(rows, library=None, with_levels=True):
    """Records or frames that have datetimes, and perhaps a category."""
    ridge = StreamingRidge(ALPHA, memory=timed_stream().options.memory, categorical=["shop"] * with_levels)
    shops, batches = np.arange(len(rows)) % LEVELS, []
    for start in range(0, len(rows), POLL):
        part, labels = rows[start : start + POLL], [f"shop {shop}" for shop in shops[start : start + POLL]]
        columns = part.columns | ({"shop": labels} if with_levels else {})
        records = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        times = [datetime.fromtimestamp(START + row, UTC) for row in range(start, start + POLL)]
        batches.append((frame(library, columns) if library else records, part.y, times))
    X, y, times = batches.pop(0)
    ridge.update(X, y, time=times)

    def run():
        for X, y, times in batches:
            predictions = ridge.predict(X)
            ridge.update(X, y, time=times)
        return predictions[-1]

    design = Rows(np.hstack([rows.X, np.eye(LEVELS)[shops]]) if with_levels else rows.X, rows.y)
    return Job(run, lambda: agree(run(), predicted(decayed(design[:-POLL], HALF_LIFE), design.X[-1])))


EVENTS, POLLS = partial(stream_rows, 1, 20), partial(stream_rows, POLL, 20)
PLAIN_EVENT = Side("a plain event", update_one_dict)

IRREGULAR = [
    *(
        Race(f"update_one, {name}", EVENTS, job, (Rival(PLAIN_EVENT, within=within),), calls=len)
        for name, job, within in [
            ("offsets out of order", late_offsets, 2),
            ("a replay", replays, 2),
            ("a new key", new_keys, 20),
        ]
    ),
    Race(
        "predict_one and update_one, a target often missing",
        EVENTS,
        partial(two_targets, gaps=True),
        (Rival(Side("none missing", partial(two_targets, gaps=False)), within=8),),
        calls=lambda rows: len(rows) - 1,
    ),
    *(
        Race(
            f"predict and update {POLL} rows with a category, {library or 'records'}",
            POLLS,
            partial(polls, library=library),
            (Rival(Side("without the category", partial(polls, library=library, with_levels=False)), within=8),),
            calls=lambda rows: len(rows) // POLL - 1,
        )
        for library in (None, "pandas", "polars")
    ),
]
