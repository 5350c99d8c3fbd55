"""Forgetting, against plain accumulation of the same batches, and one model per key."""

from datetime import timedelta
from functools import partial

import numpy as np

from streamridge import Decay, KeyedRidge, StreamingRidge, Window

from ..sizes import scaled
from .data import ALPHA, Rows, agree, bulk_rows
from .inputs import POLARS_ONLINE, polars_online_bank, polars_online_coef
from .kinds import Job, Race, Rival, Side

# The stream lasts 40 minutes and is remembered for 20. A batch is shorter than that, so no row can be skipped.
MINUTES, REMEMBERED, BATCHES = 40, 20, 7
START = 1_800_000_000


def timed_rows(p):
    rows = bulk_rows(p)
    return rows[: len(rows) // MINUTES * MINUTES]


def stream(rows, remembered, memory=None, by_time=False):
    """`remembered` is the rows as they should count at the end."""
    seconds = START + (np.arange(len(rows)) + 0.5) * (60 * MINUTES / len(rows))
    times = np.array_split(seconds, BATCHES) if by_time else [None] * BATCHES
    batches = list(zip(np.array_split(rows.X, BATCHES), np.array_split(rows.y, BATCHES), times, strict=True))

    def run():
        ridge = StreamingRidge(ALPHA, memory=memory)
        for X, y, time in batches:
            ridge.update(X, y, time=time)
        return ridge.solve().coef

    return Job(run, lambda: agree(run(), remembered.coef))


def minute(rows, by_time):
    return timedelta(minutes=1) if by_time else len(rows) // MINUTES


def decay(rows, by_time):
    ages = np.arange(len(rows))[::-1] * (MINUTES / len(rows))
    decayed = Rows(rows.X, rows.y, 0.5 ** (ages / REMEMBERED))
    return stream(rows, decayed, Decay(REMEMBERED * minute(rows, by_time)), by_time)


def window(rows, by_time):
    step = minute(rows, by_time)
    return stream(rows, rows[-len(rows) * REMEMBERED // MINUTES :], Window(REMEMBERED * step, step), by_time)


def interleaved_keys(rows):
    return np.random.default_rng(5).integers(scaled(1000, at_least=3), size=len(rows))


def keyed(rows):
    """Only learning is timed, on both sides."""
    keys = interleaved_keys(rows)

    def run():
        models = KeyedRidge(StreamingRidge(ALPHA))
        models.update(rows.X, rows.y, keys=keys)
        return models

    return Job(run, lambda: agree(run()[1].solve().coef, rows[keys == 1].coef))


def polars_online_keyed(rows):
    keys = interleaved_keys(rows)
    run = polars_online_bank(rows, block_rows=256, keys=keys)

    def check():
        own = rows[keys == 1]
        (gram,) = (gram for gram in run().gram("ridge") if gram["group"] == "1")
        agree(polars_online_coef(gram, len(own)), own.coef)

    return Job(run, check)


PLAIN = Side("no forgetting", lambda rows: stream(rows, rows))

STREAMS = [
    *(
        Race(
            f"{ours.__name__} by {clock} p={p}",
            partial(timed_rows, p),
            partial(ours, by_time=clock == "time"),
            (Rival(PLAIN, within=limit),),
        )
        for ours, limit in [(decay, 1.3), (window, 1.5)]
        for clock in ("rows", "time")
        for p in (20, 100)
    ),
    Race("1,000 keys p=20", partial(bulk_rows, 20), keyed, (Rival(Side(POLARS_ONLINE.name, polars_online_keyed), 5),)),
]
