"""Two oracles for a backtest: a loop over a live model, and a fresh batch fit in NumPy for every row."""

from contextlib import suppress
from datetime import timedelta
from itertools import pairwise

import numpy as np

from streamridge import Decay, KeyedRidge, NoDataError, Window


def rows_of(n, p=3, keys=None, seed=0):
    """Keyword arguments for `run`, with drifting coefficients."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    rows = {"X": X, "y": X @ rng.normal(size=p) + X[:, 0] * np.linspace(0, 2, n) + rng.normal(size=n)}
    if keys:
        rows["keys"] = (keys * rng.random(n) ** 2).astype(int)  # of very different lengths
    return rows


def times_of(n, seed=1):
    """Whole seconds, with ties and a few long gaps."""
    return 1.7e9 + np.random.default_rng(seed).choice([0, 1, 2, 7, 90], n, p=[0.3, 0.4, 0.2, 0.09, 0.01]).cumsum()


def in_chunks(test, rows, cuts, **options):
    bounds = [0, *cuts, len(rows["y"])]
    chunks = ({name: values[a:b] for name, values in rows.items()} for a, b in pairwise(bounds))
    return [test.run(**chunk, **options) for chunk in chunks]


def releases(n, keys, time, delay):
    """For each row, the rows whose labels become known just before it, null or not."""
    keys = np.zeros(n) if keys is None else keys
    late_rows, late_seconds = (0, delay.total_seconds()) if isinstance(delay, timedelta) else (delay, 0)
    waiting = {}  # how many more rows of its key each must wait for
    for row in range(n):
        known = [
            old
            for old, left in waiting.items()
            if left <= 0 and (time is None or (time[old] < time[row] and time[old] + late_seconds <= time[row]))
        ]
        yield known
        waiting = {old: left - (keys[old] == keys[row]) for old, left in waiting.items() if old not in known}
        waiting[row] = late_rows


def live_loop(template, X, y, keys=None, time=None, weights=None, delay=0):
    model, predictions = template.blank(), np.full(np.shape(y), np.nan)
    is_timed = template.options.memory is not None and template.options.memory.timed

    def key(row):
        return {"key": keys[row]} if isinstance(model, KeyedRidge) else {}

    for row, known in enumerate(releases(len(y), keys, time, delay)):
        for old in known:
            weight = None if weights is None else weights[old]
            if not np.isnan(y[old]).all():
                model.update_one(X[old], y[old], weight=weight, time=time[old] if is_timed else None, **key(old))
            elif is_timed:  # unlike `advance_clock`, this ages just the one key, and what keys borrow
                model.update_one(X[old], np.zeros_like(y[old]), weight=0, time=time[old], **key(old))
        with suppress(NoDataError):
            predictions[row] = model.predict_one(X[row], **key(row))
    return predictions


def remembered(memory, positions):
    """The share of each row's weight that a memory leaves."""
    if isinstance(memory, Decay):
        half_life = memory.half_life.total_seconds() if memory.timed else memory.half_life
        return 0.5 ** ((positions.max() - positions) / half_life)
    if isinstance(memory, Window):
        size, step = (span.total_seconds() if memory.timed else span for span in (memory.size, memory.step))
        return 1.0 * (positions // step * step > positions.max() - size)
    return np.ones(len(positions))


def batch_fits(memory, alpha, X, y, keys=None, time=None, weights=None, delay=0, min_rows=1):
    """Predictions, coefficients and intercepts."""
    n, p = X.shape
    keys, weights = np.zeros(n) if keys is None else keys, np.ones(n) if weights is None else weights
    predictions, coefs, intercepts, learned = np.full(n, np.nan), np.full((n, p), np.nan), np.full(n, np.nan), []
    weights = np.where(np.isnan(y), 0, weights)
    for row, known in enumerate(releases(n, keys, time, delay)):
        learned += [old for old in known if not np.isnan(y[old]) or (memory and memory.timed)]
        own = np.array(learned, int)[keys[learned] == keys[row]]
        if len(own) == 0:
            continue
        w = weights[own] * remembered(memory, time[own] if memory and memory.timed else np.arange(len(own)))
        own, w = own[w > 0], w[w > 0]
        if len(own) >= min_rows:
            origin, level = X[own[-1]], y[own[-1]]  # taking these off is exact, where offsets are large
            Z, t = X[own] - origin, y[own] - level
            centre, mean, roots = w @ Z / w.sum(), w @ t / w.sum(), np.sqrt(w)
            design = np.vstack([(Z - centre) * roots[:, None], np.sqrt(alpha) * np.eye(p)])
            coefs[row] = coef = np.linalg.lstsq(design, np.append((t - mean) * roots, np.zeros(p)), rcond=1e-13)[0]
            predictions[row] = level + (mean + (X[row] - origin - centre) @ coef)
            intercepts[row] = level + mean - (origin + centre) @ coef
    return predictions, coefs, intercepts


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)
