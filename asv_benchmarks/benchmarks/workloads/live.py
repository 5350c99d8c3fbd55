"""The live loop: predicting and then learning, with keys, times and offsets. Models live on from run to run."""

import timeit
import tracemalloc
from datetime import timedelta
from functools import partial
from itertools import count

import numpy as np
from scipy.linalg.blas import dsymv, dsyr

from streamridge import Decay, KeyedRidge, StreamingRidge

from ..sizes import narrowed, scaled
from .calls import POLL, RIVER, singles, stream_rows, update, update_one_dict
from .data import ALPHA, Rows, agree, solve_ridge, some_rows
from .inputs import POLARS_ONLINE, frame
from .kinds import Figure, Goal, Job, Race, Rival, Side

START = 1_700_000_000.0
HALF_LIFE = 3600  # seconds, and a row comes every second
WEIGHT = 0.5
KEY_HALF_LIFE = 100  # rows
ROWS_PER_KEY = 30
KEYED_POLL = 500


def decayed(rows, half_life, weight=1.0):
    return Rows(rows.X, rows.y, weight * 0.5 ** (np.arange(len(rows))[::-1] / half_life))


def predicted(rows, x, alpha=ALPHA):
    """What the fit of some weighted rows gives for x."""
    centre, level = (np.average(values, axis=0, weights=rows.weights) for values in (rows.X, rows.y))
    return level + (x - centre) @ rows.coef_from(*rows.products, alpha)


def timed_stream():
    return StreamingRidge(ALPHA, memory=Decay(timedelta(seconds=HALF_LIFE)))


def event_loop(rows):
    ridge, offsets = timed_stream(), count(1)
    (x, y), *events = singles(rows.records, rows)
    ridge.update_one(x, y, time=START)

    def run():
        for (x, y), offset in zip(events, offsets, strict=False):
            prediction = ridge.predict_one(x)
            ridge.update_one(x, y, time=START + offset, source="events", offset=offset)
        return prediction

    return Job(run, lambda: agree(run(), predicted(decayed(rows[:-1], HALF_LIFE), rows.X[-1])))


def river_event_loop(rows):
    """It has no clock and no offsets to keep, and no intercept."""
    from river.linear_model import BayesianLinearRegression

    model, events = BayesianLinearRegression(alpha=ALPHA), singles(rows.records, rows)
    model.learn_one(*events.pop(0))

    def run():
        for x, y in events:
            prediction = model.predict_one(x)
            model.learn_one(x, y)
        return prediction

    return Job(run, lambda: agree(run(), rows.X[-1] @ solve_ridge(*rows[:-1].products)))


class Events:
    """A history long enough to settle a fit, and then events as dicts."""

    def __init__(self, p):
        known = scaled(4000, at_least=4 * narrowed(p))
        self.rows = some_rows(known + scaled(2048, at_least=40), p)
        self.history, new = self.rows[:known], self.rows[known:]
        self.events = singles(new.records, new)

    def __len__(self):
        return len(self.events)


def fading_loop(stream, solver="auto", return_sd=False):
    ridge, history = StreamingRidge(ALPHA, memory=Decay(HALF_LIFE), solver=solver), stream.history
    ridge.update(history.columns, history.y)

    def run():
        for x, y in stream.events:
            prediction = ridge.predict_one(x, return_sd=return_sd)
            ridge.update_one(x, y)
        return prediction[0] if return_sd else prediction

    return Job(run, lambda: agree(run(), predicted(decayed(stream.rows[:-1], HALF_LIFE), stream.rows.X[-1])))


def seconds_of_loop(p):
    return min(timeit.repeat(fading_loop(Events(p)).run, number=1, repeat=2))


def steepest_rise():
    """From one width to the next, a tenth more. A cost of p squared rises by 1.21."""
    widths = np.unique(np.geomspace(5, narrowed(1000), 56).round().astype(int))
    seconds = np.array([seconds_of_loop(p) for p in widths.tolist()])
    return (seconds[1:] / seconds[:-1]).max()


def kept_factors_mb():
    """What a loop over many keys holds beyond their summaries. A factor for each would take 200 MB."""
    keys = scaled(2000, at_least=10)
    rows, keyed = some_rows(10 * keys, 100), KeyedRidge(StreamingRidge(ALPHA))
    keyed.update(rows.X, rows.y, keys=np.arange(len(rows)) % keys)
    for key in range(2):  # this compiles what it needs
        keyed.predict_one(rows.X[0], key=key)
    tracemalloc.start()
    for row, (x, y) in enumerate(singles(rows.X, rows)):
        keyed.predict_one(x, key=row // 10)
        keyed.update_one(x, y, key=row // 10)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return held / 1e6


def river_loop(stream, with_sd=False):
    """It is spared the history, forgetting and the intercept."""
    from river.linear_model import BayesianLinearRegression

    model, new = BayesianLinearRegression(alpha=ALPHA), stream.rows[len(stream.history) :]
    model.learn_one(*stream.events[0])
    predict, events = model.predict_dist_one if with_sd else model.predict_one, stream.events[1:]

    def run():
        for x, y in events:
            prediction = predict(x)
            model.learn_one(x, y)
        return prediction.mu if with_sd else prediction

    return Job(run, lambda: agree(run(), new.X[-1] @ solve_ridge(*new[:-1].products), 1e-6))


def river_loop_on_one_thread(stream):
    """It calls NumPy's BLAS and SciPy's in turn. On wide rows, each one's idle threads hold the other's cores."""
    from threadpoolctl import ThreadpoolController

    job, on_one_thread = river_loop(stream), ThreadpoolController().wrap(limits=1, user_api="blas")
    return Job(on_one_thread(job.run), on_one_thread(job.check))


def recursive_least_squares(stream):
    """By hand on BLAS, from arrays. It holds an inverse, checks nothing, and has no forgetting and no intercept."""
    new = stream.rows[len(stream.history) :]
    inverse, coef = np.asfortranarray(np.eye(new.X.shape[1]) / ALPHA), np.zeros(new.X.shape[1])
    events = list(zip(new.X, new.y.tolist(), strict=True))

    def run():
        for x, y in events:
            prediction, gain = x @ coef, dsymv(1.0, inverse, x)
            damping = 1 + x @ gain
            np.add(coef, gain * ((y - prediction) / damping), out=coef)
            dsyr(-1 / damping, gain, a=inverse, overwrite_a=True)
        return prediction

    return Job(run, lambda: agree(run(), new.X[-1] @ solve_ridge(*new[:-1].products), 1e-6))


def learning_with_keywords(ridge, run, rows):
    def check():
        run()
        agree(ridge.solve().coef, decayed(rows, HALF_LIFE, WEIGHT).coef)

    return Job(run, check)


def update_one_with_keywords(rows):
    ridge, offsets, events = timed_stream(), count(), singles(rows.records, rows)

    def run():
        for (x, y), offset in zip(events, offsets, strict=False):
            ridge.update_one(x, y, weight=WEIGHT, time=START + offset, source="events", offset=offset)

    return learning_with_keywords(ridge, run, rows)


def update_with_keywords(rows):
    ridge, firsts, batches = timed_stream(), count(0, POLL), rows.batches(POLL)
    weights, times = np.full(POLL, WEIGHT), START + np.arange(len(rows), dtype=float)

    def run():
        for (X, y), time, first in zip(batches, times.reshape(-1, POLL), firsts, strict=False):
            ridge.update(X, y, weights=weights, time=time, source="events", offsets=range(first, first + POLL))
        times[:] += len(rows)

    return learning_with_keywords(ridge, run, rows)


def frames_of(rows, library):
    return [frame(library, rows[start : start + POLL].columns) for start in range(0, len(rows), POLL)]


def update_frames(rows, library):
    ridge, batches = StreamingRidge(ALPHA), list(zip(frames_of(rows, library), rows.y.reshape(-1, POLL), strict=True))

    def run():
        for X, y in batches:
            ridge.update(X, y)

    def check():
        run()
        agree(ridge.solve().coef, rows.coef)

    return Job(run, check)


def select_and_convert(rows, library):
    frames, names = frames_of(rows, library), rows.names

    def run():
        return [each[names].to_numpy() for each in frames]

    return Job(run, lambda: agree(np.vstack(run()), rows.X))


class Panel:
    """A history in which the keys take turns, and then polls of keys at random. No key comes twice in a poll."""

    def __init__(self, n_keys=20_000):
        self.n_keys, rng = scaled(n_keys, at_least=40), np.random.default_rng(6)
        size, known = min(KEYED_POLL, self.n_keys // 2), self.n_keys * ROWS_PER_KEY
        drawn = [rng.choice(self.n_keys, size, replace=False) for _ in range(40)]
        self.keys = np.concatenate([np.arange(known) % self.n_keys, *drawn])
        self.rows = some_rows(len(self.keys), 20)
        self.history, self.polls = slice(known), [slice(at, at + size) for at in range(known, len(self.keys), size)]

    def learned(self, memory, solver="auto"):
        keyed, rows = KeyedRidge(StreamingRidge(ALPHA, memory=memory, solver=solver)), self.rows[self.history]
        keyed.update(rows.X, rows.y, keys=self.keys[self.history])
        return keyed

    def before_last(self):
        """The rows from which the very last one is predicted."""
        return decayed(self.rows[np.flatnonzero(self.keys == self.keys[-1])[:-1]], KEY_HALF_LIFE)


def keyed_polls(panel, solver="auto"):
    keyed = panel.learned(Decay(KEY_HALF_LIFE), solver)
    polls = [(panel.rows.X[poll], panel.rows.y[poll], panel.keys[poll]) for poll in panel.polls]

    def run():
        for X, y, keys in polls:
            predictions = keyed.predict(X, keys=keys)
            keyed.update(X, y, keys=keys)
        return predictions[-1]

    return Job(run, lambda: agree(run(), predicted(panel.before_last(), panel.rows.X[-1])))


def polars_online_polls(panel):
    """Its penalty is on the scale of means."""
    import polars_online

    rows, penalty = panel.rows, ALPHA / ROWS_PER_KEY
    spec = polars_online.spec.ewridge(
        "ridge", targets=["y"], features=rows.names, group="key", half_life=KEY_HALF_LIFE, ridge=penalty, solve_every=0
    )
    bank, table = polars_online.ModelBank([spec]), frame("polars", rows.columns | {"y": rows.y, "key": panel.keys})
    bank.fit(table[panel.history])
    polls = [table[poll] for poll in panel.polls]

    def run():
        for poll in polls:
            output = bank.fit_predict(poll)
        return output["ridge"][-1]["pred_y"]

    own = panel.before_last()
    return Job(run, lambda: agree(run(), predicted(own, rows.X[-1], penalty * own.weights.sum())))


def rows_of_key(panel, key):
    return panel.rows[panel.history][key :: panel.n_keys]


def solve_keys(panel):
    """An alpha of the call's own makes it solve every key afresh."""
    keyed = panel.learned(None)

    def run():
        return keyed.solve(alpha=ALPHA)

    return Job(run, lambda: agree(run()[1].coef, rows_of_key(panel, 1).coef))


def numpy_solve_keys(panel):
    rows = panel.rows[panel.history]
    X, y = (values.reshape(ROWS_PER_KEY, panel.n_keys, -1).swapaxes(0, 1) for values in (rows.X, rows.y))
    transposed = (X - X.mean(axis=1, keepdims=True)).swapaxes(1, 2)
    grams, crosses = transposed @ transposed.swapaxes(1, 2) + ALPHA * np.eye(X.shape[2]), transposed @ y

    def run():
        return np.linalg.solve(grams, crosses)

    return Job(run, lambda: agree(run()[1, :, 0], rows_of_key(panel, 1).coef))


def keyed_events(rows, borrow=0, track_error=False, flag=0.0, late_target=False):
    """One key's loop. The `flag` is a constant feature, of any type."""
    keyed = KeyedRidge(StreamingRidge(ALPHA, track_error=track_error), borrow)
    (x, y), *events = [(x | {"flag": flag}, [y]) for x, y in singles(rows.records, rows)]
    keyed.update_one(x, y, key="shop")
    if late_target:
        keyed.add_targets(["late"])
        events = [(x, 2 * y) for x, y in events]
    keyed.update_one(*events.pop(0), key="shop")

    def run():
        for x, y in events:
            prediction = keyed.predict_one(x, key="shop")
            keyed.update_one(x, y, key="shop")
        return prediction[0]

    weights = np.full(len(rows) - 1, 1 + borrow / (len(rows) - 1))
    return Job(run, lambda: agree(run(), predicted(Rows(rows.X[:-1], rows.y[:-1], weights), rows.X[-1])))


def count_polls(rows):
    return len(rows) // POLL


EVENTS, POLLS = partial(stream_rows, 1, 20), partial(stream_rows, POLL, 20)
WITHOUT = "the same without them"

LIVE = [
    Race(
        "predict_one and update_one, dict with time and offset",
        EVENTS,
        event_loop,
        (Rival(Side(RIVER.name, river_event_loop), 1.5),),
        calls=lambda rows: len(rows) - 1,
    ),
    *(
        Race(
            f"predict_one and update_one under Decay, p={p}",
            partial(Events, p),
            fading_loop,
            (
                Rival(Side(RIVER.name, river_loop), target),
                Rival(Side("river on one BLAS thread", river_loop_on_one_thread)),
                Rival(Side("RLS on BLAS", recursive_least_squares)),
            ),
            calls=len,
        )
        for p, target in [(5, None), (20, 2), (50, 3), (100, 3), (130, 4), (300, 4), (800, 8), (1000, 8)]
    ),
    *(
        Race(
            f"predict_one with an SD and update_one, p={p}",
            partial(Events, p),
            partial(fading_loop, return_sd=True),
            (Rival(Side(RIVER.name, partial(river_loop, with_sd=True)), 2),),
            calls=len,
        )
        for p in (50, 300)
    ),
    *(
        Race(
            f"{name} by {solver}, p=20",
            data,
            partial(loop, solver=solver),
            (Rival(Side("by cholesky", loop), within=4),),
            calls=calls,
        )
        for name, data, loop, calls in [
            ("predict_one and update_one", partial(Events, 20), fading_loop, len),
            ("predict and update among keys", partial(Panel, 2000), keyed_polls, lambda panel: len(panel.polls)),
        ]
        for solver in ("qr", "cg")
    ),
    *(
        Race(
            f"keyed predict_one and update_one, {name}",
            EVENTS,
            partial(keyed_events, **options),
            (Rival(Side("the plain loop", keyed_events), within=within),),
            calls=lambda rows: len(rows) - 2,
        )
        for name, options, within in [
            ("with a bool", {"flag": False}, 1.5),
            ("borrowing", {"borrow": 30}, 3),
            ("tracking the error", {"track_error": True}, 3),
            ("after add_targets", {"late_target": True}, 8),
        ]
    ),
    Race(
        "update_one with weight, time and offset",
        EVENTS,
        update_one_with_keywords,
        (Rival(Side(WITHOUT, update_one_dict), within=2),),
        calls=len,
    ),
    Race(
        f"update {POLL} rows with weights, times and offsets",
        POLLS,
        update_with_keywords,
        (Rival(Side(WITHOUT, partial(update, size=POLL)), within=2),),
        calls=count_polls,
    ),
    *(
        Race(
            f"update {POLL} rows, {library}",
            POLLS,
            partial(update_frames, library=library),
            (Rival(Side("selecting and to_numpy", partial(select_and_convert, library=library)), 1),),
            calls=count_polls,
        )
        for library in ("pandas", "polars")
    ),
    Race(
        f"predict and update {KEYED_POLL} rows among 20,000 keys",
        Panel,
        keyed_polls,
        (Rival(Side(POLARS_ONLINE.name, polars_online_polls), 3),),
        calls=lambda panel: len(panel.polls),
    ),
    Race("solve 20,000 keys", Panel, solve_keys, (Rival(Side("np.linalg.solve", numpy_solve_keys), 2),)),
]

LIVE_FIGURES = [
    Figure("steepest rise in an event's cost, p=5 to 1,000", "times", steepest_rise, lambda _: Goal(at_most=1.5)),
    Figure("kept factors of 2,000 keys, p=100", "MB", kept_factors_mb, lambda _: Goal(at_most=80)),
]
