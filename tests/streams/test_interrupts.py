"""At any line of a change, a KeyboardInterrupt leaves it wholly made or unmade, and a signal handler sees it so."""

import linecache
import signal
import sys
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array

import streamridge
from oracles import assert_fit, batch_fit, feed, make_rows
from streamridge import BusyError, KeyedRidge, NoDataError, StreamingRidge, Window
from streams.ledger import MEMORIES, START, Setup, Source

PACKAGE = str(Path(streamridge.__file__).parent)
ROW = {"a": 1.0, "b": 2.0, "c": 3.0}


def run_traced(action, model, on_line):
    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        # Python never delivers a signal between the body of a `with` and its __exit__, but a tracer could.
        if event == "line" and (frame.f_code, frame.f_lineno) not in entered:
            if is_with(frame):
                entered.add((frame.f_code, frame.f_lineno))
            on_line((frame.f_code, frame.f_lineno))
        return trace

    entered, previous = set(), sys.gettrace()
    sys.settrace(trace)
    try:
        action(model)
    finally:
        sys.settrace(previous)


def is_with(frame):
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip().startswith("with ")


def interrupt_at(line, visit):
    visits = count(1)

    def on_line(reached):
        if reached == line and next(visits) == visit:
            raise KeyboardInterrupt

    return on_line


def view_of(model):
    """What a handler might read."""
    with suppress(NoDataError):
        if isinstance(model, KeyedRidge):
            return model.to_bytes(), model.n_rows, model.solve().coef.tobytes(), len(model), "new" in model
        row = list(ROW.values()) if model.columns == ("x0", "x1", "x2") else ROW | {"d": 0}
        return model.to_bytes(), model.n_rows, repr(model.predict_one(row))
    return model.to_bytes(), model.n_rows


def assert_all_or_nothing(new_model, action, least_undone=1 / 3, view=view_of):
    """Stop at each line that the action runs, on its first and its last visit: to look, and then to interrupt."""
    finished, lines = new_model(), []
    action(new_model())  # so that nothing is compiled while lines are counted
    run_traced(action, finished, lines.append)
    before, after, visits = view(new_model()), view(finished), Counter(lines)
    assert after != before

    watched, visited, undone = new_model(), Counter(), 0

    def look(line):
        visited[line] += 1
        if visited[line] in (1, visits[line]) and watched._state.lock._is_owned():
            assert view(watched) in (before, after), line

    run_traced(action, watched, look)
    assert view(watched) == after

    model = new_model()
    for line, last in visits.items():
        for visit in {1, last}:
            with suppress(KeyboardInterrupt):
                run_traced(action, model, interrupt_at(line, visit))
            now = model.to_bytes()
            assert now in (before[0], after[0]), line
            undone += now == before[0]
            if now == after[0]:
                model = new_model()
    assert undone > len(visits) * least_undone
    action(model)
    assert view(model) == after


def started(setup, seed=0, **options):
    """A model with rows both summarised and staged."""
    source, model = Source(setup, seed), setup.model(**options)
    model.update(**source.arguments(source.rows(8), named=True), source=f"log {seed}", offsets=range(8))
    model = model.blank().merge(model)
    model.update(**source.arguments([row for row in source.rows(4) if row.is_valid], named=True))
    return model


@pytest.mark.parametrize(("key", "offset"), [("a", 4), ("new", 4), ("new", 9), ("new", 0)])
@pytest.mark.parametrize("y", [2.0, np.nan], ids=["learned", "refused"])
def test_an_event_that_is_scored_and_lent(y, key, offset):
    def new_model():
        keyed = KeyedRidge(StreamingRidge(track_error=True, on_invalid="skip"), borrow=3)
        for number, target in enumerate((1.0, 5.0, 3.0)):
            keyed.update_one(ROW, target, key="a", source="log", offset=number + 1)
        return keyed

    assert_all_or_nothing(new_model, lambda keyed: keyed.update_one(ROW, y, key=key, source="log", offset=offset))


@pytest.mark.parametrize("known_gaps", [0, 1, 2], ids=["no bank", "one of two banks", "both banks"])
def test_a_batch_with_gaps_that_fills_the_stage(known_gaps):
    X, Y = make_rows(40, 3, 2)
    Y[[1, 11], 0] = Y[[2, 12], 1] = np.nan

    def new_model():
        ridge = StreamingRidge(on_invalid="skip")
        ridge.update(X[: 1 + known_gaps], Y[: 1 + known_gaps])
        return ridge.blank().merge(ridge)

    assert_all_or_nothing(new_model, lambda ridge: ridge.update(X[10:], Y[10:]), least_undone=1 / 20)


@pytest.mark.parametrize("change", ["a new level", "a new column"])
@pytest.mark.parametrize("options", [{"folds": 2}, {"memory": Window(100, 50)}, {"keyed": True}], ids=str)
def test_a_change_that_empties_the_stage_and_then_replaces_the_bank(options, change):
    key = {"key": "only"} if "keyed" in options else {}

    def new_model():
        model = StreamingRidge(categorical=["c"], **({} if key else options))
        model = KeyedRidge(model) if key else model
        for row in range(20):
            model.update_one(ROW | {"a": row}, row % 3, **key)
        return model

    actions = {
        "a new level": lambda model: model.update_one(ROW | {"c": 4}, 1.0, **key),
        "a new column": lambda model: model.add_columns(["d"]),
    }
    assert_all_or_nothing(new_model, actions[change])


@pytest.mark.parametrize("action", ["update", "configure"])
def test_a_change_while_sums_wait(action):
    X, y = make_rows(2100, 100)

    def new_model():
        return feed(StreamingRidge(), X[:1400], y[:1400], 700)

    def with_more(ridge):
        return ridge.update(X[1400:], y[1400:]) if action == "update" else ridge.configure(alpha=3)

    assert_all_or_nothing(new_model, with_more, view=lambda ridge: (ridge.to_bytes(), ridge.n_rows))


def test_the_first_update():
    assert_all_or_nothing(
        Setup(None).model, lambda ridge: ridge.update([ROW] * 3, np.ones(3), source="log", offsets=[0, 1, 2])
    )


@pytest.mark.parametrize(
    "action",
    [
        lambda ridge: ridge.update_one(ROW, 1.0, source="log 0", offset=9),
        lambda ridge: ridge.update(np.eye(3), np.ones(3)),
        lambda ridge: ridge.update(np.ones((500, 3)), np.ones(500)),
        lambda ridge: ridge.update(np.ones((30_000, 3)), np.ones(30_000), source="log 0", offsets=range(8, 30_008)),
        lambda ridge: ridge.update(csr_array(np.eye(3)), np.ones(3)),
        lambda ridge: ridge.add_columns(["d"]),
        lambda ridge: ridge.add_targets(["z"]),
        lambda ridge: ridge.configure(alpha=3),
        lambda ridge: ridge.reset_source("log 0"),
    ],
    ids=["one row", "small", "middling", "large", "sparse", "add_columns", "add_targets", "configure", "reset_source"],
)
def test_a_plain_stream(action):
    assert_all_or_nothing(partial(started, Setup(None)), action)


def test_an_update_with_new_levels_new_keys_gaps_refusals_and_errors():
    setup = Setup(MEMORIES["time-window"], keyed=True, categorical=True, folds=2, k=2)
    source = Source(setup, 5)
    rows = [row._replace(weight=1.0, time=START + 20) for row in source.rows(4)]
    rows[0] = rows[0]._replace(x=rows[0].x | {"shop": "new"}, key="new")
    rows[1], rows[2] = rows[1]._replace(weight=-1.0), rows[2]._replace(y=[np.nan, 1.0])
    arguments = source.arguments(rows, named=True) | {
        "X": [row.x for row in rows],
        "source": "log",
        "offsets": range(4),
    }
    assert_all_or_nothing(partial(started, setup, track_error=True), lambda keyed: keyed.update(**arguments))


@pytest.mark.parametrize("change", ["merge", "drop", "advance_clock", "reset_clock"])
def test_other_changes_to_keys(change):
    setup = Setup(MEMORIES["time-decay"], keyed=True)
    argument = {"merge": started(setup, seed=1), "drop": ["p", 7], "advance_clock": START + 999, "reset_clock": START}
    assert_all_or_nothing(partial(started, setup), lambda keyed: getattr(keyed, change)(argument[change]))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
@pytest.mark.parametrize("rows", [1, 40, 60_000])
def test_a_real_handler_may_save_and_solve_but_not_change(rows):
    (X, y), ridge, seen, refusals = make_rows(rows, 12), StreamingRidge(threads=2), [], []
    ridge.update(X, y, source="log", offsets=np.arange(rows))

    def handle(*_):
        saved = StreamingRidge.from_bytes(ridge.to_bytes())
        seen.append((saved.positions["log"], saved.n_rows, ridge.solve().n_rows, ridge.predict(X[:1])[0]))
        try:
            ridge.configure()
        except BusyError as error:
            refusals.append(error)
        signal.setitimer(signal.ITIMER_REAL, 0.0007 * (len(refusals) < 20))

    previous = signal.signal(signal.SIGALRM, handle)
    try:
        handle()
        for batches in count(2):
            ridge.update(X, y, source="log", offsets=np.arange((batches - 1) * rows, batches * rows))
            if len(refusals) >= 20:
                break
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    for position, saved_rows, fitted_rows, prediction in seen:
        coef, intercept = batch_fit(X, y, 1 / (position // rows))
        assert position == saved_rows == fitted_rows and prediction == pytest.approx(X[0] @ coef + intercept)
    assert_fit(ridge.solve(), batch_fit(X, y, 1 / batches))
