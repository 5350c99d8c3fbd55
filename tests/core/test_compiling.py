"""Compiling in awkward company: forks, signal handlers, closures, foreign functions, and no compiler at all."""

import gc
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from numba import TypingError

from streamridge.kernels.codegen.compiler import brief_kernel


def run(folder, code, **variables):
    (folder / "script.py").write_text(code)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")} | variables
    done = subprocess.run(
        [sys.executable, folder / "script.py"], env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_another_thread_compiles_can_compile(tmp_path):
    code = """
import os, signal, threading, time, numpy as np
from numba.core.compiler_lock import global_compiler_lock
from streamridge.plugin import compiled
compiling = threading.Event()
def compile_slowly():
    with global_compiler_lock:
        compiling.set()
        time.sleep(0.5)
threading.Thread(target=compile_slowly).start()
compiling.wait()
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(compiled(lambda x: x + 1)(6))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert run(tmp_path, code) == ["7"]


def test_a_closure_made_twice_and_a_foreign_call_behave_in_every_process(tmp_path):
    code = """
import ctypes, ctypes.util
from streamridge.plugin import compiled
def times(factor):
    @compiled
    def multiply(x):
        return factor * x
    return multiply
cosine = ctypes.CDLL(ctypes.util.find_library("m")).cos
cosine.argtypes, cosine.restype = [ctypes.c_double], ctypes.c_double
@compiled
def foreign(x):
    return cosine(x)
print(times(2)(1), times(3)(1), foreign(0.0))
"""
    assert run(tmp_path, code) == run(tmp_path, code) == ["2", "3", "1.0"]


def test_without_the_compiler_it_imports_and_says_why_it_cannot_run(tmp_path):
    code = """
import streamridge
try:
    streamridge.StreamingRidge().update([[1.0], [2.0]], [1.0, 2.0])
except streamridge.StreamridgeError as error:
    print(error)
"""
    assert run(tmp_path, code, NUMBA_DISABLE_JIT="1")[0] == "NUMBA_DISABLE_JIT"


def test_a_signal_handler_saves_while_the_kernel_that_it_needs_is_compiled(tmp_path):
    code = """
import os, signal, time, numpy as np
from numba.core import event
from streamridge import StreamingRidge
class Interrupt(event.Listener):
    def on_start(self, started):
        if started.data["dispatcher"].py_func.__name__ == "add_staged":
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.1)
    def on_end(self, ended):
        pass
def handler(*_):
    print(StreamingRidge.from_bytes(ridge.to_bytes()).n_rows, flush=True)
    os._exit(0)
signal.signal(signal.SIGTERM, handler)
event.register("numba:compile", Interrupt())
ridge = StreamingRidge()
ridge.update(np.eye(3), np.ones(3))
ridge.solve()
"""
    assert run(tmp_path, code) == ["3"]


def _loops_and_indices(values, start, stop, step):
    digits, previous = 0, 7
    for outer in range(start, stop, step):
        for inner in range(outer):
            if inner == 3:
                break
            digits, previous = (previous * 31 + inner) % 1_000_003, digits
        values[outer % 2 - 2, -1] += digits
    for index in range(start, stop):
        digits += values[0, index % 3]
    return digits, previous


def test_a_kernel_loops_and_indexes_as_python_does():
    compiled = brief_kernel(_loops_and_indices)
    for bounds in itertools.product([-3, 0, 2, 9], [-4, 0, 2, 8], [-3, -1, 1, 2]):
        ours, pythons = np.arange(6).reshape(2, 3), np.arange(6).reshape(2, 3)
        assert compiled(ours, *bounds) == _loops_and_indices(pythons, *bounds)
        assert (ours == pythons).all()


@pytest.mark.parametrize("collects", [True, False])
def test_compiling_leaves_the_garbage_collector_as_it_was_even_if_it_fails(collects):
    gc.enable() if collects else gc.disable()
    try:
        with pytest.raises(TypingError):
            brief_kernel(lambda x: x.no_such_field)(1)
        assert gc.isenabled() == collects
    finally:
        gc.enable()


def test_the_first_update_of_a_process_may_have_read_only_weights_and_times():
    """As those of pandas, Polars and Arrow are. That first call fixes the types of some kernels."""
    code = """
import datetime, numpy as np
from streamridge import Decay, StreamingRidge
x, weights, times = np.arange(20_000.0), np.ones(20_000), np.zeros(20_000)
weights.flags.writeable = times.flags.writeable = False
ridge = StreamingRidge(alpha=0, memory=Decay(datetime.timedelta(days=1)))
ridge.update(x[:, None], 2 * x, weights=weights, time=times)
print(round(ridge.solve().coef[0], 9))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["2.0"], done.stderr
