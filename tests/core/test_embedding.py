"""Threads, forks, quotas and hostile file systems."""

import itertools
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import streamridge
from oracles import assert_fit, batch_fit, feed, make_rows
from streamridge import StreamingRidge
from streamridge.kernels.threads import available_cores

PACKAGE = Path(streamridge.__file__).parent


def python(code, **variables):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_six_threads_with_a_model_each():
    problems = [make_rows(60_000, 12, seed=seed) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        models = pool.map(lambda rows: feed(StreamingRidge(threads=2), *rows, 25_000).solve(), problems)
    for model, rows in zip(models, problems, strict=True):
        assert_fit(model, batch_fit(*rows))


def test_six_threads_on_one_model_while_another_predicts():
    X, y = make_rows(60_000, 8)
    ridge, done = feed(StreamingRidge(), X[:600], y[:600], 600), threading.Event()

    def predict():
        errors = [0.0]
        while not done.is_set():
            errors += [np.abs(ridge.predict(X[:50]) - y[:50]).max(), abs(ridge.predict_one(X[0]) - y[0])]
        return max(errors)

    with ThreadPoolExecutor(7) as pool:
        reader = pool.submit(predict)
        writers = [pool.submit(feed, ridge, X[600 + i :: 6], y[600 + i :: 6], [7, 300, 5000][i % 3]) for i in range(6)]
        try:
            for writer in writers:
                writer.result()
        finally:
            done.set()
    assert reader.result() < 5
    assert ridge.n_rows == len(y)
    assert_fit(ridge.solve(), batch_fit(X, y))


def fit_and_fork(ridge, X, y, generations):
    ridge.update(X, y)
    assert_fit(ridge.solve(), batch_fit(X, y, 0))
    if generations:
        child = multiprocessing.get_context("fork").Process(target=fit_and_fork, args=(ridge, X, y, generations - 1))
        child.start()
        child.join(60)
        child.kill()
        assert child.exitcode == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_child_and_a_grandchild_fit_even_if_forked_mid_update():
    X, y = make_rows(40_000, 12)
    ridge, done = feed(StreamingRidge(0, threads=2), X, y, len(y)), threading.Event()

    def keep_updating():
        for count in itertools.count(1):
            ridge.update(X, y)
            if done.wait(0.001):
                return count

    with ThreadPoolExecutor(1) as pool:
        updating = pool.submit(keep_updating)
        try:
            fit_and_fork(ridge, X, y, generations=2)
        finally:
            done.set()
    assert ridge.n_rows == (2 + updating.result()) * len(y) > 2 * len(y)
    assert_fit(ridge.solve(), batch_fit(X, y, 0))


def test_a_model_can_be_fitted_at_interpreter_exit():
    code = """
import atexit, numpy as np, streamridge
ridge, X = streamridge.StreamingRidge(threads=2), np.random.default_rng(0).random((100_000, 10))
atexit.register(lambda: print(ridge.update(X, X[:, 0]).learned))
"""
    assert python(code) == "100000"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/pod/app", {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 48),
        (
            "4:cpu,cpuacct:/docker/x\n3:memory:/",
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            1,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 48),
    ],
)
def test_a_containers_quota_limits_the_threads(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(48), raising=False)
    for variable in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        monkeypatch.delenv(variable, raising=False)
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert available_cores(tmp_path) == expected


@pytest.fixture
def package_copy():
    """A copy of the package with no compile cache, in a folder that any user may read."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        shutil.copytree(PACKAGE, Path(folder, "streamridge"), ignore=shutil.ignore_patterns("__pycache__"))
        yield Path(folder)


SURVEY = """
import numpy as np
from streamridge.kernels.columns import address_of
from streamridge.kernels.summing.weights import survey
values = np.array([3.0, 1.0, 2.0])
print(survey(address_of(values), 3)[0], len(survey.stats.cache_hits))
"""


def test_the_compile_cache_survives_damage_and_notices_edits(package_copy):
    def run():
        return python(SURVEY, PYTHONPATH=str(package_copy), NUMBA_CACHE_DIR=str(package_copy / "cache"))

    assert [run(), run()] == ["1.0 0", "1.0 1"]
    for cached in package_copy.rglob("*.nbc"):
        data = bytearray(cached.read_bytes())
        data[len(data) // 2] ^= 1
        cached.write_bytes(data if "survey" in cached.name else data[:10])
    assert run() == "1.0 0"
    helper = package_copy / "streamridge/kernels/codegen/simd.py"
    helper.write_text(helper.read_text().replace("return if_below(a, b, a, b)", "return if_below(a, b, b, a)"))
    assert run() == "3.0 0"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_fitting_where_nothing_is_writable(package_copy):
    folders = [package_copy, *filter(Path.is_dir, package_copy.rglob("*"))]
    for folder in folders:
        folder.chmod(0o555)
    code = """
import ctypes, os
if os.geteuid() == 0:  # root without its capabilities obeys permissions, and can still read a Python in its own home
    assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
import streamridge
ridge = streamridge.StreamingRidge(0)
ridge.update([[0], [1]], [1, 3])
print(ridge.solve().coef)
"""
    home = str(package_copy)
    assert python(code, PYTHONPATH=home, HOME=home, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR="") == "[2.]"
    assert not list(package_copy.rglob("*.nbc"))
