"""A backtest that is pickled or copied goes on as the original would."""

import copy
import pickle
import subprocess
import sys
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from backtest.replays import assert_close, live_loop, rows_of, times_of
from streamridge import Backtest, Decay, KeyedRidge, StreamingRidge, Window
from streamridge_solvers.cg import ConjugateGradient

MINUTE = timedelta(minutes=1)
MEMORIES = [None, Decay(15), Decay(MINUTE), Window(30, 1), Window(120, 40), Window(5 * MINUTE, MINUTE)]
TEMPLATES = {
    "stream": StreamingRidge(),
    "folds": StreamingRidge(folds=3),
    "keyed": KeyedRidge(StreamingRidge()),
    "borrowing": KeyedRidge(StreamingRidge(), borrow=5),
}


def pickled(test):
    return pickle.loads(pickle.dumps(test))


def between(rows, start, stop=None):
    return {name: values[start:stop] for name, values in rows.items()}


def assert_resumes(make, rows, cuts, clone=pickled):
    unbroken, resumed, runs = make(), make(), []
    expected = unbroken.run(**rows, coef=True)
    for start, stop in zip([0, *cuts], [*cuts, None], strict=True):
        resumed = clone(resumed)
        runs.append(resumed.run(**between(rows, start, stop), coef=True))
    for field in ("predictions", "intercept", "scored"):
        assert_close(np.concatenate([getattr(steps, field) for steps in runs]), getattr(expected, field))
    assert_close(runs[-1].coef, expected.coef[cuts[-1] :])
    resumed = clone(resumed)
    assert np.isfinite(unbroken.errors).all()
    assert_close(resumed.errors, unbroken.errors)
    keys = {"keys": rows["keys"]} if "keys" in rows else {}
    for memory in unbroken.memories:
        models = [test.model(memory) for test in (resumed, unbroken)]
        assert (models[0].options, models[0].n_rows) == (models[1].options, models[1].n_rows)
        assert_close(*(model.predict(rows["X"], **keys) for model in models))


@pytest.mark.parametrize("clone", [pickled, copy.deepcopy])
@pytest.mark.parametrize("delay", [0, 4, MINUTE], ids=str)
@pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES)
def test_a_resumed_run_equals_an_unbroken_one(template, delay, clone):
    rows = rows_of(600, keys=4 * isinstance(template, KeyedRidge)) | {"time": times_of(600)}
    rows["y"][::7], rows["weights"] = np.nan, 1.0 + np.arange(600) % 3
    if "keys" in rows:
        rows["keys"] = np.array(["rome", 7, "bern", "lyon"], object)[rows["keys"]]
    assert_resumes(lambda: Backtest(template, delay, 3, MEMORIES, [0.1, 10]), rows, [1, 3, 200, 450], clone)


def test_with_late_levels_and_targets_that_have_gaps():
    rows = rows_of(300)
    frame = pd.DataFrame({"price": rows["X"][:, 0], "shop": np.array(list("dcba"))[np.arange(300) // 80]})
    Y = np.column_stack([rows["y"], np.where(np.arange(300) % 5, rows["X"][:, 1], np.nan)])
    template = StreamingRidge(categorical=["shop"])
    assert_resumes(lambda: Backtest(template, 3, memories=[None, Window(40, 4)]), {"X": frame, "y": Y}, [50, 170])


def test_with_a_solver_of_its_own():
    template = StreamingRidge(solver=ConjugateGradient(), memory=Decay(20))
    assert_resumes(lambda: Backtest(template), rows_of(60), [25])


@pytest.mark.parametrize("clone", [pickled, copy.deepcopy, copy.copy])
def test_a_copy_and_its_original_go_their_own_ways(clone):
    rows, template = rows_of(200), StreamingRidge(memory=Window(30, 1))
    test = Backtest(template, delay=2)
    test.run(**between(rows, 0, 100))
    clone(test).run(rows["X"], -rows["y"])
    assert_close(test.run(**between(rows, 100)).predictions, live_loop(template, **rows, delay=2)[100:])


def test_another_process_can_finish_it():
    rows, template = rows_of(200, keys=3), KeyedRidge(StreamingRidge(memory=Decay(20)))
    test = Backtest(template, delay=2)
    test.run(**between(rows, 0, 100))
    worker = "import pickle, sys; test, rows = pickle.load(sys.stdin.buffer); "
    worker += "pickle.dump(test.run(**rows), sys.stdout.buffer)"
    job = pickle.dumps((test, between(rows, 100)))
    steps = pickle.loads(subprocess.check_output([sys.executable, "-c", worker], input=job))
    assert_close(steps.predictions, live_loop(template, **rows, delay=2)[100:])
