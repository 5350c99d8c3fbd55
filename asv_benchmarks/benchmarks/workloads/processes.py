"""Whole processes: the first prediction of a new one, and the command line."""

import json
import os
import subprocess
import sys
import sysconfig
import time
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import streamridge

from ..sizes import profile_name, scaled
from .data import Rows, agree, some_rows
from .inputs import frame
from .kinds import Figure, Goal, Job, Race, Rival, Side

FIRST_PREDICTION = """
import sys, numpy as np
X, y = np.load(sys.argv[1]).values()
{fit}
print(ridge.predict(X[:1]).item())
"""
OUR_FIT = "from streamridge import StreamingRidge; ridge = StreamingRidge(); ridge.update(X, y)"
SKLEARN_FIT = "from sklearn.linear_model import Ridge; ridge = Ridge().fit(X, y)"
PANDAS_FIT = """
import sys, pandas
from sklearn.linear_model import Ridge
X = pandas.read_csv(sys.argv[1])
y = X.pop("y")
print(Ridge().fit(X, y).coef_.tolist())
"""
ARROW_READ = 'import sys, pyarrow.json; print(pyarrow.json.read_json(sys.argv[1])["y"][-1])'
# A child's peak starts from its parent's, so the command is started by a small process in between.
PEAK_MB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024))
"""


class Stored:
    """Rows in a file, which lasts as long as this object."""

    def __init__(self, rows, name):
        self.rows = rows
        self.folder = TemporaryDirectory()
        self.path = Path(self.folder.name, name)


def output_of(command, **environment):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    return done.stdout


def python(script, *arguments):
    return [sys.executable, "-c", script, *arguments]


def first_rows():
    stored = Stored(some_rows(1000, 20), "rows.npz")
    np.savez(stored.path, stored.rows.X, stored.rows.y)
    return stored


def first_prediction(stored, fit=OUR_FIT):
    def run():
        return float(output_of(python(FIRST_PREDICTION.format(fit=fit), stored.path)))

    rows = stored.rows
    return Job(run, lambda: agree(run(), rows.y.mean() + (rows.X[0] - rows.X.mean(axis=0)) @ rows.coef))


def sklearn_first_prediction(stored):
    import_module("sklearn")
    return first_prediction(stored, SKLEARN_FIT)


def cold_seconds(command):
    """With nothing compiled, except in the profile that only shows that it runs."""
    with TemporaryDirectory() as empty:
        environment = {} if profile_name() == "tiny" else {"NUMBA_CACHE_DIR": empty}
        start = time.perf_counter()
        output_of(command, **environment)
        return time.perf_counter() - start


def cold_start_seconds():
    stored = first_rows()
    return cold_seconds(python(FIRST_PREDICTION.format(fit=OUR_FIT), stored.path))


def cold_warmup_seconds():
    return cold_seconds(python("import streamridge; streamridge.warmup()"))


def cold_demo_seconds():
    return cold_seconds(python(f"from streamridge import demo; demo.main(batches={scaled(200)})"))


def rounded_rows(name):
    rows = some_rows(scaled(1_000_000, at_least=400), 20)
    return Stored(Rows(rows.X.round(6), rows.y.round(6)), name)


def csv_rows(copies=1):
    import pyarrow.csv

    stored = rounded_rows("rows.csv")
    pyarrow.csv.write_csv(frame("pyarrow", stored.rows.columns | {"y": stored.rows.y}), stored.path)
    body = stored.path.read_bytes().partition(b"\n")[2]
    with stored.path.open("ab") as file:
        file.writelines([body] * (copies - 1))
    return stored


def json_rows():
    stored = rounded_rows("rows.jsonl")
    frame("polars", stored.rows.columns | {"y": stored.rows.y}).write_ndjson(stored.path)
    return stored


def our_command(stored):
    program = Path(sysconfig.get_path("scripts"), "streamridge")
    return [program, "fit", stored.path, "--target", "y", "--out", stored.path.with_suffix(".state"), "--overwrite"]


def pandas_command(stored):
    import_module("pandas")
    import_module("sklearn")
    return python(PANDAS_FIT, stored.path)


def fit_file(stored):
    state = stored.path.with_suffix(".state")

    def run():
        output_of(our_command(stored))

    def check():
        run()
        agree(streamridge.load(state).solve().coef, stored.rows.coef)

    return Job(run, check)


def pandas_fit_csv(stored):
    command = pandas_command(stored)
    return Job(lambda: output_of(command), lambda: agree(json.loads(output_of(command)), stored.rows.coef))


def arrow_read_json(stored):
    command = python(ARROW_READ, stored.path)
    return Job(lambda: output_of(command), lambda: agree(float(output_of(command)), stored.rows.y[-1]))


@cache
def peak_mb(command_for, copies):
    stored = csv_rows(copies)
    if command_for is our_command and copies == 1:
        fit_file(stored).run()  # a first run compiles, and the compiler's memory is not the command's
    return float(output_of(python(PEAK_MB, *command_for(stored))))


PANDAS = "pandas and scikit-learn"

PROCESSES = [
    Race(
        "start, warm cache", first_rows, first_prediction, (Rival(Side("scikit-learn", sklearn_first_prediction), 1),)
    ),
    Race("command line, CSV 1,000,000 x 20", csv_rows, fit_file, (Rival(Side(PANDAS, pandas_fit_csv), 1.5),)),
    Race(
        "command line, JSON Lines 1,000,000 x 20",
        json_rows,
        fit_file,
        (Rival(Side("Arrow, only reading", arrow_read_json), within=2),),
    ),
]

PROCESS_FIGURES = [
    Figure("start, cold cache", "seconds", cold_start_seconds, lambda _: Goal(at_most=5)),
    Figure("warmup, cold cache", "seconds", cold_warmup_seconds, lambda _: Goal()),
    Figure("demo, cold cache", "seconds", cold_demo_seconds, lambda _: Goal()),
    Figure(
        "command line, peak memory",
        "MB",
        lambda: peak_mb(our_command, 1),
        lambda beside: Goal(at_most=beside[PANDAS] / 4) if beside else Goal(),
        {PANDAS: lambda: peak_mb(pandas_command, 1)},
    ),
    Figure(
        "command line, peak memory at ten times the rows",
        "MB",
        lambda: peak_mb(our_command, 10),
        lambda beside: Goal(at_most=1.1 * beside["1,000,000 rows"]),
        {"1,000,000 rows": lambda: peak_mb(our_command, 1)},
    ),
]
