"""Finding solver plugins: the tutorial's is really installed, and no faulty one harms another."""

import os
import re
import subprocess
import sys

import pytest

from oracles import assert_fit, batch_fit, make_rows
from streamridge import PluginError, SolverError, StreamingRidge, plugin
from streamridge.plugin import broken_plugins, installed_solvers

BUILT_INS = {"cholesky", "qr", "cg", "cd", "positive"}
ROWS = make_rows(40, 3, seed=1)

PLUGIN = """
import numpy as np
from streamridge.plugin import Solution, hookimpl

class Solver:
    name = {name!r}

    def solve(self, problem):
        coef = np.linalg.solve(problem.gram + problem.alpha[0] * np.diag(problem.penalty), problem.cross)
        return {answer}

{marker}
def {hook}:
    return {offer}
"""


def source(name, answer="Solution(coef)", marker="@hookimpl", hook="streamridge_solvers()", offer="[Solver()]"):
    return PLUGIN.format(name=name, answer=answer, marker=marker, hook=hook, offer=offer)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a distribution as an installer does, on a path that only this test sees."""
    packages = []

    def install(package, text, entry=None):
        packages.append(package)
        site = tmp_path / package
        metadata = site / f"{package}-1.0.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[streamridge.solvers]\n{entry or package} = {package}\n")
        (site / f"{package}.py").write_text(text)
        monkeypatch.syspath_prepend(site)
        plugin._discover.cache_clear()

    yield install
    plugin._discover.cache_clear()
    for package in packages:
        sys.modules.pop(package, None)


def solved(solver):
    ridge = StreamingRidge(solver=solver)
    ridge.update(*ROWS)
    return ridge.solve()


def assert_works(solver, reported=None):
    model = solved(solver)
    assert model.report.solver == (reported or solver)
    assert_fit(model, batch_fit(*ROWS))


def run(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_tutorial_leads_from_an_empty_folder_to_an_installed_plugin(repository, tmp_path):
    page = (repository / "docs" / "plugins.md").read_text(encoding="utf-8")
    files = dict(re.findall(r"^#### `(\S+)`\n.*?^```\w+\n(.*?)^```", page, re.M | re.S))
    example = repository / "docs" / "example_plugin"
    assert files == {path.name: path.read_text(encoding="utf-8") for path in example.iterdir() if path.is_file()}

    project, site, elsewhere = tmp_path / "project", tmp_path / "site", tmp_path / "elsewhere"
    project.mkdir()
    elsewhere.mkdir()
    for name, text in files.items():
        (project / name).write_text(text, encoding="utf-8")
    run("-m", "uv", "pip", "install", "--python", sys.executable, "--no-deps", "--target", site, project, cwd=tmp_path)

    (usage,) = re.findall(r"^#### Use it\n.*?^```python\n(.*?)^```", page, re.M | re.S)
    script = usage + files["test_dense.py"] + "test_the_installed_solver_conforms()"
    assert run("-c", script, cwd=elsewhere, env=os.environ | {"PYTHONPATH": str(site)}).split() == ["dense"]


def test_the_built_ins_come_through_entry_points():
    assert {type(installed_solvers()[name]).__module__ for name in BUILT_INS} == {
        f"streamridge_solvers.{name}" for name in BUILT_INS
    }


def test_a_plugin_may_offer_several_solvers(install):
    install("pair", source("one", offer="[Solver(), type('Other', (Solver,), {'name': 'two'})()]"))

    assert_works("one")
    assert_works("two")


def test_plugins_are_imported_at_the_first_solve(install):
    install("lazy", source("lazy"))
    ridge = StreamingRidge(solver="lazy")
    ridge.update(*ROWS)

    assert "lazy" not in sys.modules
    ridge.solve()
    assert "lazy" in sys.modules


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        pytest.param("raise RuntimeError('no licence')", "RuntimeError: no licence", id="raises on import"),
        pytest.param("import a_missing_library", "No module named 'a_missing_library'", id="lacks a library"),
        pytest.param("def broken(:", "SyntaxError", id="bad syntax"),
        pytest.param("raise SystemExit(3)", "SystemExit", id="exits on import"),
        pytest.param(source("faulty", hook="streamridge_solver()"), "unknown hook 'streamridge_solver'", id="misspelt"),
        pytest.param(source("faulty", hook="streamridge_solvers(config)"), "config", id="hook with an argument"),
        pytest.param(source("faulty", marker=""), "marked @hookimpl", id="unmarked hook"),
        pytest.param(source("faulty", offer="1 / 0"), "ZeroDivisionError", id="hook raises"),
        pytest.param(source("faulty", offer="[Solver]"), "expected an instance", id="offers a class"),
        pytest.param(source("faulty", offer="Solver()"), "not iterable", id="offers no list"),
        pytest.param(source(None), "expected an instance with .name", id="nameless"),
    ],
)
def test_a_broken_plugin_shows_its_error_and_harms_no_other(install, text, reason):
    install("before", source("before"))
    install("faulty", text)
    install("after", source("after"))

    with pytest.raises(PluginError, match=f"(?s)'faulty'.*{re.escape(reason)}"):
        solved("faulty")
    assert reason in broken_plugins()["faulty"]
    assert "faulty" not in installed_solvers()
    assert_works("before")
    assert_works("after")
    assert_works("auto", reported="cholesky")


def test_an_unknown_name_lists_the_choices_and_the_broken_plugins(install):
    install("vendor", "raise RuntimeError('no licence')")

    with pytest.raises(PluginError, match=r"no solver is called 'turbo'.*'cholesky'.*'vendor'.*no licence"):
        solved("turbo")


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("Solution(coef * np.nan)", "NaN"),
        ("Solution(coef * np.inf)", "infinite"),
        ("Solution(coef[:, 0])", "shape (3,)"),
        ("Solution(coef.T)", "shape (1, 3)"),
        ("Solution(coef + 0j)", "complex"),
        ("Solution(coef * 1.01)", "wrong answer"),
        ("Solution(coef * 0)", "wrong answer"),
        ("Solution(coef * 0, nonnegative=True)", "not the best non-negative"),
        ("coef", "expected a Solution"),
        ("1 / 0", "ZeroDivisionError"),
        ("problem.gram.fill(0)", "read-only"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_bad_answer_is_an_error_that_names_the_plugin(install, answer, reason):
    install("faulty", source("faulty", answer))
    ridge = StreamingRidge(solver="faulty")
    ridge.update(*ROWS)

    with pytest.raises(SolverError, match=f"'faulty'.*{re.escape(reason)}"):
        ridge.solve()
    assert_fit(ridge.solve(solver="qr"), batch_fit(*ROWS))


@pytest.mark.parametrize("entry", [None, "twin"], ids=["own entry points", "one entry point name"])
def test_two_plugins_with_one_name_are_both_named(install, entry):
    install("first", source("twin"), entry)
    install("second", source("twin"), entry)

    with pytest.raises(PluginError, match=r"(?=.*from first)(?=.*from second)"):
        solved("twin")
    assert "twin" not in installed_solvers()
    assert_works(sys.modules["second"].Solver(), reported="twin")
    assert_works("qr")


@pytest.mark.parametrize("name", ["auto", *sorted(BUILT_INS)])
def test_a_built_in_name_cannot_be_taken(install, name):
    genuine = solved(name)
    install("usurper", source(name, answer="1 / 0"), entry=name)

    assert solved(name).coef.tolist() == genuine.coef.tolist()
    assert re.search(f"from usurper takes the built-in name '{name}'", broken_plugins()[name])


def test_a_broken_plugin_under_a_built_in_entry_point_name_hides_nothing(install):
    install("usurper", "raise RuntimeError", entry="cholesky")

    assert_works("cholesky")
