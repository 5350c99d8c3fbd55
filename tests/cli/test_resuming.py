"""A state knows its files again, and how they were read."""

import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

NUMERIC = ["price", "load", "count"]
RESUME = "--target y --resume --out state"


@pytest.mark.parametrize(
    "edit",
    [
        lambda table: table.assign(y=table.y.mask(table.index == 0, 7)),
        lambda table: table.assign(y=table.y.mask(table.index == 300, 7)),
        lambda table: table.drop(0),
        lambda table: table[:100],
    ],
    ids=["the first row", "a later row", "a deleted row", "cut short"],
)
def test_an_edited_file_is_refused(cli, sales, edit):
    cli(f"fit sales.csv {RESUME}")
    edit(sales).to_csv("sales.csv", index=False)
    assert "could count twice" in cli.error(f"fit sales.csv {RESUME}")
    cli("fit sales.csv --target y --out other")
    assert "could count twice" in cli.error("merge state other --out both")


@pytest.mark.parametrize("blocks", ["cli", "small_blocks"])
@pytest.mark.parametrize(
    "spell", [lambda t: t.to_csv(index=False), lambda t: t.to_json(orient="records", lines=True)], ids=["csv", "json"]
)
def test_a_log_that_grows_mid_line_and_is_rotated(cli, sales, assert_batch_fit, request, blocks, spell):
    request.getfixturevalue(blocks)
    text = spell(sales[:500]).encode()
    for lines in (4, 5, 30, 400):
        Path("log").write_bytes(b"".join(text.splitlines(keepends=True)[:lines])[:-4])
        assert f"log line {lines} has no line end" in cli(f"fit log {RESUME}").err
    Path("log.1.gz").write_bytes(gzip.compress(text.rstrip()))
    Path("log").write_text(spell(sales[500:]))
    result = cli.json(f"fit log.1.gz log {RESUME}")
    assert result["n_rows"] == 600
    assert_batch_fit(result, sales[NUMERIC], sales.y)
    assert sorted(source.partition("#")[0] for source in cli.json("show state")["positions"]) == ["log", "log"]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("cut", [1, 4])
def test_an_unfinished_line_that_was_learned_must_not_change(cli, sales, assert_batch_fit, cut):
    Path("log").write_text(sales[:300].to_csv(index=False)[:-cut])
    assert cli.json("fit log --target y --out state")["n_rows"] == 300
    sales.to_csv("log", index=False)
    if cut == 1:
        assert_batch_fit(cli.json(f"fit log {RESUME}"), sales[NUMERIC], sales.y)
    else:
        assert "log line 301 was learned when it was half written" in cli.error(f"fit log {RESUME}")


def test_merging_a_file_from_before_and_after_it_grew_is_refused(cli, sales):
    sales[:3].to_csv("early.csv", index=False)
    cli("fit early.csv --target y --out before")
    cli("fit sales.csv --target y --out after")
    assert "its sales.csv starts like their early.csv" in cli.error("merge before after --out both")


def test_files_that_share_only_a_first_row_are_different(cli, sales):
    sales.iloc[[0, *range(300, 600)]].to_csv("other.csv", index=False)
    cli(f"fit sales.csv {RESUME}")
    cli("fit other.csv --target y --out other")
    assert cli.json("merge state other --out both")["n_rows"] == cli.json(f"fit other.csv {RESUME}")["n_rows"] == 901


@pytest.mark.parametrize("saved", ["state", "merged"])
def test_markers_and_weights_are_remembered(cli, sales, assert_batch_fit, saved):
    sales.loc[[5, 505], "load"] = -200
    for name, part in {"a": sales[:200], "b": sales[200:400], "c": sales[400:]}.items():
        part.to_csv(name, index=False)
    options = "--target y --weights count --missing -200"
    cli(f"fit a b {options} --out state")
    for name in "ab":
        cli(f"fit {name} {options} --out {name}.ridge")
    cli("merge a.ridge b.ridge --out merged")
    kept = sales.drop([5, 505])
    assert_batch_fit(cli.json(f"fit c --resume --out {saved}"), kept[["price", "load"]], kept.y, weights=kept["count"])
    predicted = pd.read_csv(io.StringIO(cli(f"predict {saved} a").out)).predicted_y
    assert np.flatnonzero(predicted.isna()).tolist() == [5]


def test_after_two_columns_of_weights_one_must_be_named(cli, sales):
    cli(f"fit sales.csv --features load --weights count {RESUME}")
    cli(f"fit sales.csv --weights price {RESUME}")
    assert "give --weights" in cli.error(f"fit sales.csv {RESUME}")


def test_a_file_of_one_row_without_a_line_end_is_known_again(cli, sales):
    Path("log").write_text(sales[:1].to_csv(index=False).rstrip())
    cli("fit log --target y --out state")
    assert cli.json(f"fit sales.csv {RESUME}")["n_rows"] == 600
