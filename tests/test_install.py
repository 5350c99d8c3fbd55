"""Installed as a user installs it, with only its declared dependencies, the package works outside the checkout."""

import re
import subprocess
import sys

import pytest

from streamridge import demo

FIT = """
import importlib.resources, sys
import numpy as np
import streamridge

assert streamridge.__file__.startswith(sys.prefix), streamridge.__file__
assert importlib.resources.files(streamridge).joinpath("py.typed").is_file()
X = np.random.default_rng(0).normal(size=(500, 3))
ridge = streamridge.StreamingRidge(alpha=0)
for batch in np.split(X, 5):
    ridge.update(batch, batch @ [1, -2, 3] + 4)
for solver in sys.argv[1:]:
    print(ridge.solve(solver=solver).predict(np.array([[1.0, 10.0, 100.0]])).item())
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def uv(*arguments, cwd):
    run(sys.executable, "-m", "uv", *arguments, cwd=cwd)


def wheel(repository, folder):
    """Built by way of the source distribution, so that is tested too."""
    uv("build", repository, "--python", sys.executable, "--out-dir", folder, cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


def git_url(repository, folder):
    if not (repository / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_fits_a_stream(source, repository, tmp_path):
    python = tmp_path / "venv" / "bin" / "python"
    uv("venv", "venv", "--python", sys.executable, cwd=tmp_path)
    uv("pip", "install", "--python", python, source(repository, tmp_path), cwd=tmp_path)

    predictions = run(python, "-I", "-c", FIT, "cholesky", "qr", "cg", cwd=tmp_path).split()

    assert list(map(float, predictions)) == pytest.approx([1 - 20 + 300 + 4] * 3, rel=1e-9)


def test_the_demo_recovers_the_coefficients(capsys):
    demo.main(batches=2)

    printed, progress = capsys.readouterr()
    errors = dict(re.findall(r"^  (\w+) +(\S+)$", printed, re.M))
    assert list(errors) == ["cholesky", "qr", "cg"]
    assert all(float(error) < 0.005 for error in errors.values())
    assert "200,000 rows" in printed
    assert "rows per second" in printed
    assert "100%" in progress
