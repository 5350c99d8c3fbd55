"""After `warmup()`, nothing is left to compile."""

import os
import subprocess
import sys

import pytest


def python(code, **variables):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


WARM_UP_AND_USE = """
import gc, importlib, pathlib, sys, threading, numpy as np, streamridge
from numba.core.dispatcher import Dispatcher
from streamridge import Backtest, Decay, KeyedRidge, StreamingRidge, Window
def kernels():
    ours = (f for f in gc.get_objects() if isinstance(f, Dispatcher) and f.__module__.startswith("streamridge"))
    return [f for f in ours if not f.targetoptions.get("no_cpython_wrapper")]
def compiled():
    return {(f.__name__, signature) for f in kernels() for signature in f.signatures}
print(len(compiled()), threading.active_count(), "streamridge_solvers" in sys.modules)

root = pathlib.Path(streamridge.__file__).parents[1]
for file in root.glob("streamridge/**/*.py"):
    if "codegen.compiler import" in file.read_text(encoding="utf-8"):
        importlib.import_module(".".join(file.relative_to(root).with_suffix("").parts))
ours = [f for f in kernels() if f.__module__.startswith("streamridge.")]
streamridge.warmup()
print(len(ours) > 40, [f.__name__ for f in ours if not f.signatures])

warm, rng = compiled(), np.random.default_rng(0)
read_only = np.frombuffer(rng.random(60).tobytes())[:, None]
for X in (rng.random((9000, 30)), rng.random((200, 40), np.float32), rng.integers(0, 9, (30, 4)).T, read_only):
    for options in (
        {"precision": "single"},
        {"memory": Window(10, 5), "solver": "cg"},
        {"memory": Decay(50), "robust": True, "solver": "qr"},
        {"folds": 3, "standardize": True, "track_error": True},
    ):
        ridge, y, keys = StreamingRidge(**options), X[:, 0], np.arange(len(X)) % 2
        ridge.update(X, y, weights=np.ones(len(X)))
        keyed = KeyedRidge(ridge.blank())
        keyed.update(X, y, keys=keys)
        for _ in range(6):
            ridge.update_one(X[0], 1), ridge.predict_one(X[0])
            keyed.update_one(X[0], 1, key=0), keyed.predict_one(X[0], key=0)
        ridge.predict(X), ridge.predict_one(X[0], return_sd=True), repr(ridge.solve(solver="cg").report)
        ridge.solve(l1=0.1, solver="cd"), keyed.solve(statistics=True).predict(X, keys=1), keyed.drop(0)
        StreamingRidge.from_bytes(ridge.to_bytes()).merge(ridge.blank()).solve(solver="qr").r2
    Backtest(KeyedRidge(StreamingRidge()), delay=1).run(X[:200], y[:200], keys=keys[:200], coef=True, statistics=True)
print(sorted(name for name, _ in compiled() - warm))
"""


@pytest.fixture(scope="module")
def findings():
    return python(WARM_UP_AND_USE)


def test_import_does_no_work(findings):
    assert findings[0] == "0 1 False"


def test_warmup_reaches_every_kernel(findings):
    assert findings[1] == "True []"


def test_other_kinds_of_rows_and_models_need_nothing_more(findings):
    assert findings[2] == "[]"


# In place of the whole warm-up, one small kernel is compiled, and then the cache is watched for any other.
WATCH = """
import os, pathlib, subprocess, sys, time, numpy as np
from streamridge import warming
from streamridge.kernels.columns import address_of
started = []
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and started.append(event))
def stored():
    return len(list(pathlib.Path(os.environ["NUMBA_CACHE_DIR"]).rglob("*.nbc")))
def use():
    address_of(np.zeros(1))
    deadline = time.monotonic() + 100
    while started and stored() < 2 and time.monotonic() < deadline:
        time.sleep(0.05)
warming._USES, warming.available_cores = [use], lambda: {cores}
sys.executable = {program}
warming.warmup()
try:
    os.waitpid(-1, os.WNOHANG)
except ChildProcessError:
    print(len(started), stored() > 1)
"""


@pytest.mark.skipif(os.name != "posix", reason="asks for its children as POSIX does")
def test_a_second_process_helps_only_while_there_is_compiling_to_do(tmp_path):
    code = WATCH.format(cores=2, program="sys.executable")
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path)) == ["1 True"]
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path)) == ["0 True"]


@pytest.mark.skipif(os.name != "posix", reason="asks for its children as POSIX does")
@pytest.mark.parametrize(("cores", "program"), [(1, "sys.executable"), (2, "'/opt/frozen-app'"), (2, "None")])
def test_no_process_is_started_on_one_core_or_from_another_program(tmp_path, cores, program):
    assert python(WATCH.format(cores=cores, program=program), NUMBA_CACHE_DIR=str(tmp_path)) == ["0 False"]


def test_the_demo_times_no_compiling():
    code = """
import gc, sys, time, types
from numba.core.dispatcher import Dispatcher
from streamridge import demo
kernels, counts = [f for f in gc.get_objects() if isinstance(f, Dispatcher)], set()
def clock():
    counts.add(sum(len(f.signatures) for f in kernels))
    return time.perf_counter()
demo.time, sys.stderr = types.SimpleNamespace(perf_counter=clock), sys.stdout
demo.main(batches=50)
print(len(counts))
"""
    assert python(code)[-1] == "1"
