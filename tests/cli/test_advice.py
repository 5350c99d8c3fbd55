"""What the command advises can be typed: it names options, and no argument of Python."""

import re
from pathlib import Path

import pandas as pd
import pytest

from streamridge import Remedy, StreamridgeError
from streamridge.cli.advice import explained

PYTHON = re.compile(r"\w=|timedelta|None|_clock|Ridge\b(?! fit)|\bupdate\b")


@pytest.fixture
def files(sales):
    days = pd.Series(pd.date_range("2024-01-01", periods=600))
    table = sales.assign(day=days, twice=2 * sales.load, shop=sales["count"] % 3, till=sales["count"] % 2, one=1)
    table[:300].to_csv("a.csv", index=False)
    table[300:].to_csv("b.csv", index=False)
    table.assign(day=days.mask(days.index == 9, "2199-01-01")).to_csv("future.csv", index=False)
    table.assign(day=(days - pd.Timedelta(weeks=999)).mask(days.index == 5, "2024-01-01")).to_csv("old.csv")


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("a.csv --cluster shop", "more --folds, or a --cluster that has more values; or give --errors classical"),
        ("a.csv --key shop --shared --errors cluster", "--errors classical"),
        ("a.csv --key shop --shared --cluster till --folds 5", "fit without --cluster"),
        ("a.csv --cluster one --tune", "cross-validation needs two"),
        ("a.csv --l1 5", "only the features that it keeps, with no l1"),
        ("a.csv", "an alpha of 0"),
        ("a.csv --alpha 0 --solver cholesky", "--solver qr"),
        ("a.csv --folds 1", "an integer from 2"),
        ("a.csv --half-life 0d", "more than zero"),
        ("a.csv --window 10d --step 3", "both in rows or both in time"),
        ("future.csv --time day --half-life 9d", "far in the future"),
        ("old.csv --time day --window 2d --step 1d", "mend it in the files"),
    ],
)
def test_errors_and_notes_of_fit(cli, files, options, advice):
    outcome = cli.run(f"fit {options} --target y --features load,twice")
    said = outcome.out + outcome.err
    assert advice in said
    assert "no rows to fit" not in said
    assert not PYTHON.search(said), said


@pytest.mark.parametrize(
    ("first", "second", "advice"),
    [
        ("--folds 5", "", "they have --folds 5, and it has no --folds"),
        ("--categorical region", "", "they have --categorical region, and it has no --categorical"),
        ("--time day --half-life 2d", "--window 9 --step 3", "--half-life 2d, and it has --window 9 --step 3"),
        ("--half-life 9", "--half-life 9", "fit them with --time"),
        ("--key shop", "", "it has no --key"),
        ("--key shop", "--key till", "they have --key shop, and it has --key till"),
        ("--key shop --borrow 3", "--key SHOP", "they have a --borrow, and it has no --borrow"),
    ],
)
def test_states_that_do_not_merge(cli, files, first, second, advice):
    cli(f"fit a.csv --target y --features load {first} --out a")
    cli(f"fit b.csv --target y --features load {second} --out b")
    message = cli.error("merge a b --out both")
    assert advice in message
    assert not PYTHON.search(message), message


@pytest.mark.parametrize("remedy", Remedy, ids=lambda remedy: remedy.name)
def test_each_remedy_of_the_library_can_be_followed_without_python(remedy):
    assert not PYTHON.search(explained(StreamridgeError("it failed", remedy=remedy)))


def test_what_resuming_cannot_change(cli, files):
    cli("fit a.csv --target y --time day --half-life 2d --out state")
    message = cli.error("fit b.csv --resume --half-life 3d --out state")
    assert "with --half-life 2d, which --resume cannot change to --half-life 3d" in message


def test_a_column_of_ids_as_a_category(cli):
    Path("a.csv").write_text("id,y\n" + "".join(f"u{row},1\n" for row in range(10_001)))
    assert "give it as --key" in cli.error("fit a.csv --target y --categorical id")


def test_a_level_that_looks_like_an_argument_keeps_its_name(cli):
    assert "my alpha=0 " in cli("fit - --target y --categorical", "my alpha", stdin=b"my alpha,y\n0,1\n1,2\n").out


def test_empty_bounds_are_explained(cli, files):
    cli("fit a.csv --target y --features load --l1 5 --out state")
    assert "no bounds" in cli("predict state b.csv --interval 0.9").err


def test_a_resumed_run_does_not_advise_adding_a_column(cli, files):
    assert "name it in --categorical" in cli("fit a.csv --target y --out state").err
    report = cli("fit b.csv --resume --out state").err
    assert "'region' is not among the state's columns" in report
    assert "--categorical" not in report
