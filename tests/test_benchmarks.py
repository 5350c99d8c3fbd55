"""Every benchmark runs once at a tiny size, so that none rots, and the comparison judges fairly."""

import itertools
import json
import math
import platform
import sys
from copy import copy
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
from asv_runner.discovery import disc_benchmarks

import benchmarks
from benchmarks.workloads import RACES
from benchmarks.workloads.bulk import BULK, NUMPY, fit
from benchmarks.workloads.data import Rows
from benchmarks.workloads.kinds import Goal, Rival, Side, Work
from compare import __main__ as command
from compare.ceilings import Ceilings
from compare.measuring import run_race
from compare.results import FigureResult, RaceResult, RivalResult
from compare.tables import race_table

ASV_CASES = [
    pytest.param(benchmark, index, id=" ".join([benchmark.name, *map(str, params)]))
    for benchmark in disc_benchmarks(str(Path(benchmarks.__file__).parent))
    for index, params in enumerate(itertools.product(*benchmark._params))
]
HAS_NO_BUILD = {"polars-online": sys.version_info < (3, 12), "Intel": platform.machine() != "x86_64"}
UNINSTALLABLE = tuple(peer for peer, lacking in HAS_NO_BUILD.items() if lacking)
CEILINGS = Ceilings(bytes_per_second=10, flops_per_second=100)


@pytest.fixture(autouse=True)
def tiny(monkeypatch):
    monkeypatch.setenv("STREAMRIDGE_BENCH_PROFILE", "tiny")


@pytest.fixture(autouse=True)
def outside_needs(request):
    if "NIST" in request.node.name:
        request.getfixturevalue("shared_data")
    if "Spark" in request.node.name:
        request.getfixturevalue("java")


@pytest.mark.parametrize(("benchmark", "index"), ASV_CASES)
def test_asv_benchmark_runs(benchmark, index):
    benchmark = copy(benchmark)  # it remembers having been set up
    benchmark.set_param_idx(index)
    benchmark.set_cache(benchmark.do_setup_cache())
    benchmark.do_setup()
    benchmark.number, benchmark.repeat, benchmark.warmup_time = 1, 1, 0
    try:
        result = benchmark.do_run()
    finally:
        benchmark.do_teardown()
    (value,) = result["samples"] if isinstance(result, dict) else [result]
    assert math.isfinite(value)


@pytest.mark.parametrize("race", list(itertools.chain(*RACES.values())), ids=lambda race: race.name)
def test_every_side_of_a_race_gets_the_right_answer(race):
    data = race.data()
    race.ours(data).check()
    for rival in race.rivals:
        if not rival.side.name.startswith(UNINSTALLABLE):
            rival.side.prepare(data).check()


def test_a_wrong_peer_stops_the_comparison():
    def off_by_a_little(rows):
        wrong = Rows(rows.X, rows.y * (1 + 1e-6))
        vars(wrong)["coef"] = rows.coef
        return fit(wrong)

    with pytest.raises(SystemExit, match=r"bulk p=1: sloppy: the answer is off by 1\.0e-06"):
        run_race(BULK[0], [Rival(Side("sloppy", off_by_a_little))], rounds=1)


def test_an_absent_peer_is_shown_as_absent():
    missing = Rival(Side("missing", lambda rows: import_module("no_such_peer")), faster=2)

    result = run_race(BULK[0], [missing, Rival(NUMPY)], rounds=1)

    *_, missing_line, numpy_line = race_table([result], CEILINGS).splitlines()
    assert "absent" in missing_line
    assert "absent" not in numpy_line
    assert result.verdict(result.rivals[0], CEILINGS) == "unchecked"


@pytest.mark.parametrize(
    ("seconds", "rival", "verdict"),
    [
        (2.0, RivalResult("peer", 8, faster=4), "met"),
        (2.1, RivalResult("peer", 8, faster=4), "missed"),
        (2.5, RivalResult("peer", 2, within=1.3), "met"),
        (2.7, RivalResult("peer", 2, within=1.3), "missed"),
        (1.1, RivalResult("peer", 2, faster=4), "met at the limit"),
        (1.2, RivalResult("peer", 2, faster=4), "missed"),
        (1.1, RivalResult("peer", 4.2, faster=4), "missed"),
    ],
)
def test_verdicts_where_the_machine_needs_a_second(seconds, rival, verdict):
    race = RaceResult("race", seconds, [rival], Work(bytes_read=10, flops=50))
    assert race.verdict(rival, CEILINGS) == verdict


def test_verdicts_on_figures():
    figure = FigureResult("figure", "digits", 8.0, {}, None)
    goals = [Goal(at_least=8), Goal(at_least=8.1), Goal(at_most=8), Goal(at_most=7.9), Goal()]
    assert [replace(figure, goal=goal).verdict() for goal in goals] == ["met", "missed", "met", "missed", ""]
    assert replace(figure, value=None).verdict() == "unchecked"


def test_compare_reports_the_chosen_rows(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(command, "require_fair_blas", lambda: None)
    results, chart = tmp_path / "results.json", tmp_path / "chart.svg"

    command.main(["^bulk p=(7|20)$", "1e12", "--rounds", "1", "--json", str(results), "--chart", str(chart)])

    printed, written = capsys.readouterr().out, json.loads(results.read_text())
    assert all(text in printed for text in ["| bulk p=7 ", "GB/s", "Householder QR", "unchecked", "only indicative"])
    assert [race["name"] for race in written["races"]["Bulk fits"]] == ["bulk p=7", "bulk p=20"]
    assert math.isfinite(written["figures"]["Accuracy"][0]["value"])
    assert "NumPy" in chart.read_text()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["bulk", "blk"], "no row matches 'blk'"),
        (["bulk ("], "not a regular expression"),
        (["bulk", "--against", "*"], "not a regular expression"),
        (["bulk", "--against", "numpi"], "no rival in these rows matches 'numpi'"),
    ],
)
def test_a_bad_pattern_is_one_line(capsys, arguments, complaint):
    with pytest.raises(SystemExit):
        command.main(arguments)
    [line] = capsys.readouterr().err.splitlines()
    assert complaint in line


def test_an_unknown_profile_is_refused(monkeypatch):
    monkeypatch.setenv("STREAMRIDGE_BENCH_PROFILE", "fast")
    with pytest.raises(SystemExit, match="expected one of full, quick, tiny"):
        command.profile_name()
