"""A state knows its files again, and how they were read."""

import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamridge import StreamingRidge

NUMERIC = ["price", "load", "count"]
RESUME = "--target y --resume --out state"


def save_csv(table, path):
    table.to_csv(path, index=False)


def save_parquet(table, path):
    table.to_parquet(path, index=False, row_group_size=len(table) // 2)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("save", [save_csv, save_parquet])
@pytest.mark.parametrize(
    "rows",
    [range(580), range(40, 600), [*range(20, 300), *range(320, 600)], range(20, 100), [*range(20, 579), 0]],
    ids=["added on top", "some out and some in", "purged from the middle", "cut short", "the last row edited"],
)
def test_a_known_name_with_other_content_is_refused(cli, sales, save, rows):
    save(sales[20:580], "export")
    cli(f"fit export {RESUME}")
    save(sales.iloc[rows], "export")
    for name in ("export", "./export", Path("export").resolve()):
        assert all(way_on in cli.error(f"fit {RESUME}", name) for way_on in ("--as-new", "--offset COLUMN"))
    cli("fit export --target y --out other")
    assert "could count twice" in cli.error("merge state other --out both")
    assert cli.json("merge state other --as-new --out both")["n_rows"] == 560 + len(rows)


def test_a_file_written_afresh_is_new_on_request_and_counts_once(cli, sales):
    for part in (sales[:250], sales[250:]):
        save_csv(part, "daily.csv")
        for _ in range(2):
            cli(f"fit daily.csv {RESUME} --as-new")
    save_csv(sales[:250], "archived.csv")
    assert cli.json(f"fit archived.csv {RESUME}")["n_rows"] == 600
    assert cli.json(f"fit - {RESUME}", stdin=Path("daily.csv").read_bytes())["n_rows"] == 950


@pytest.mark.parametrize("blocks", ["cli", "small_blocks"])
@pytest.mark.parametrize(
    "save",
    [
        save_csv,
        save_parquet,
        lambda table, path: table.to_json(path, orient="records"),
        lambda table, path: table.to_excel(path, index=False, engine="openpyxl"),
    ],
    ids=["csv", "parquet", "json array", "xlsx"],
)
def test_a_file_that_has_grown_is_known_under_any_name(cli, sales, assert_batch_fit, request, blocks, save):
    request.getfixturevalue(blocks)
    for name, count in {"a.xlsx": 7, "b.xlsx": 333, "c.xlsx": 600}.items():
        save(sales[:count], name)
        assert cli.json(f"fit {name} {RESUME}")["n_rows"] == count
    result = cli.json(f"fit a.xlsx c.xlsx b.xlsx {RESUME}")
    assert (result["learned"], result["replayed"]) == (0, 940)
    assert_batch_fit(result, sales[NUMERIC], sales.y)
    save(sales.drop(400), "c.xlsx")
    assert "could count twice" in cli.error(f"fit c.xlsx {RESUME}")


def test_files_that_start_alike_or_share_a_name_across_folders_are_all_learned(cli):
    random = np.random.default_rng(1)
    for name in ("monday/day.csv", "tuesday/day.csv", "day=3/day.csv", "day=4/day.csv"):
        Path(name).parent.mkdir()
        one_hot = np.eye(3, dtype=int)[random.integers(3, size=50) if "=" not in name else [0] * 50]
        save_csv(pd.DataFrame(np.vstack([np.zeros((200, 3), int), one_hot]), columns=["a", "b", "y"]), name)
        result = cli.json(f"fit {name} {RESUME}")
    assert result["n_rows"] == 1000


def test_the_state_of_a_log_does_not_grow_with_the_runs(cli, sales):
    for count in range(100, 600, 100):
        save_csv(sales[:count], "log")
        cli(f"fit log {RESUME}")
    assert len(StreamingRidge.load("state").metadata) == 2  # the file, and the fit that was asked for
    assert cli.json("show state")["positions"] == {"log": 502}


@pytest.mark.parametrize("blocks", ["cli", "small_blocks"])
@pytest.mark.parametrize(
    "spell", [lambda t: t.to_csv(index=False), lambda t: t.to_json(orient="records", lines=True)], ids=["csv", "json"]
)
def test_a_log_that_grows_mid_line_and_is_rotated(cli, sales, assert_batch_fit, request, blocks, spell):
    request.getfixturevalue(blocks)
    text = spell(sales[:500]).encode()
    for lines in (4, 5, 30, 400):
        Path("log").write_bytes(b"".join(text.splitlines(keepends=True)[:lines])[:-4])
        assert f"log line {lines} has no line end" in cli(f"fit log {RESUME} --last-line wait").err
    Path("log.1.gz").write_bytes(gzip.compress(text.rstrip()))
    Path("log").write_text(spell(sales[500:]))
    result = cli.json(f"fit log log.1.gz {RESUME}")
    assert result["n_rows"] == 600
    assert_batch_fit(result, sales[NUMERIC], sales.y)
    Path("log.1.gz").write_bytes(gzip.compress(spell(sales[500:]).encode()))
    Path("log").write_text(spell(sales[:9][::-1]))
    assert cli.json(f"fit log.1.gz log {RESUME}")["n_rows"] == 609


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("cut", [1, 4])
def test_an_unfinished_line_that_was_learned_must_not_change(cli, sales, assert_batch_fit, cut):
    Path("log").write_text(sales[:300].to_csv(index=False)[:-cut])
    assert cli.json("fit log --target y --out state")["n_rows"] == 300
    assert cli.json(f"fit log {RESUME}")["n_rows"] == 300
    sales.to_csv("log", index=False)
    if cut == 1:
        assert_batch_fit(cli.json(f"fit log {RESUME}"), sales[NUMERIC], sales.y)
    else:
        assert "no longer starts with what was learned" in cli.error(f"fit log {RESUME}")


def test_merging_a_file_from_before_and_after_it_grew_is_refused(cli, sales):
    sales[:300].to_csv("early.csv", index=False)
    cli("fit early.csv --target y --out before")
    cli("fit sales.csv --target y --out after")
    assert "the name or the start of sales.csv" in cli.error("merge before after --out both")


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


def test_finished_files_without_a_last_line_end_lose_no_row(cli, sales, assert_batch_fit):
    for name, part in {"monday": sales[:300], "tuesday": sales[300:]}.items():
        Path(name).write_text(part.to_csv(index=False).rstrip())
    refusal = cli.error(f"fit monday {RESUME}")
    assert all(words in refusal for words in ("monday line 301", "--last-line use", "--last-line wait"))
    cli(f"fit monday {RESUME} --last-line use")
    assert_batch_fit(cli.json(f"fit monday tuesday {RESUME}"), sales[NUMERIC], sales.y)


@pytest.mark.parametrize("blocks", ["cli", "small_blocks"])
def test_an_export_that_has_grown_below_a_new_title_counts_once(cli, sales, assert_batch_fit, request, blocks):
    request.getfixturevalue(blocks)
    for day, count in enumerate([50, 300, 600], 1):
        Path(f"export{day}").write_text(f"Exported on May {day}\n\n{sales[:count].to_csv(index=False)}")
        result = cli.json(f"fit export{day} {RESUME}")
    assert_batch_fit(result, sales[NUMERIC], sales.y)


@pytest.mark.parametrize("blocks", ["cli", "small_blocks"])
@pytest.mark.parametrize("footer", ["\n", "\nSource: the tills\n", "Grand total,{price},{load},{count},{y}\n"])
@pytest.mark.parametrize("count", [50, 300])
def test_an_export_that_has_grown_above_its_footer_is_refused(cli, sales, request, blocks, footer, count):
    request.getfixturevalue(blocks)
    Path("monday").write_text(sales[:count].to_csv(index=False) + footer.format(**sales[:count].sum()))
    Path("tuesday").write_text(sales.to_csv(index=False) + footer.format(**sales.sum()))
    for _ in range(2):
        assert cli.json(f"fit monday {RESUME}")["n_rows"] == count
    assert "could count twice" in cli.error(f"fit tuesday {RESUME}")
    Path("monday").write_text(Path("monday").read_text() + sales[count:].to_csv(index=False, header=False))
    assert cli.json(f"fit monday {RESUME} --totals drop")["n_rows"] == 600


def test_a_state_is_not_put_where_it_would_be_read_as_data(cli, sales):
    Path("days").mkdir()
    save_csv(sales, "days/monday")
    assert "choose another folder" in cli.error("fit days --target y --resume --out days/state")
    for learned in (600, 0):
        assert cli.json("fit days --target y --resume --out days/_state")["learned"] == learned


def test_a_json_array_below_a_banner_loses_no_new_item(cli, sales):
    for count, learned in [(10, 10), (13, 3)]:
        Path("a.json").write_text("// exported\n// today\n" + sales[:count].to_json(orient="records"))
        assert cli.json("fit a.json --target y --lines 3- --resume --out state")["learned"] == learned
