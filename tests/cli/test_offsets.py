"""With --offset, each row counts once, however the exports overlap."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

NUMERIC = ["price", "load", "count"]
RESUME = "fit export --target y --resume --out state"

pytestmark = pytest.mark.usefixtures("small_blocks")

OFFSETS = {
    "IDs": 10 + 3 * np.arange(600),
    "IDs too long for a double": 2**60 + 50 * np.arange(600),
    "days that many rows share": pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(600) // 7, "D"),
}
EXPORTS = {
    "growing": [range(500), range(520), range(600)],
    "rolling": [range(300), range(150, 450), range(150, 450), range(300, 600)],
    "purged from the middle": [range(580), [*range(100), *range(300, 600)]],
    "a gap that is filled later": [range(100, 201), range(400, 500), range(600)],
}


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("exports", EXPORTS.values(), ids=EXPORTS)
@pytest.mark.parametrize("offsets", OFFSETS.values(), ids=OFFSETS)
def test_each_row_counts_once(cli, sales, assert_batch_fit, offsets, exports, order):
    for run, rows in enumerate(exports):
        sales.assign(id=offsets).iloc[rows][::order].to_csv("export", index=False)
        result = cli.json(RESUME if run else f"{RESUME} --offset id")
    assert result["n_rows"] == 600
    assert_batch_fit(result, sales[NUMERIC], sales.y)


def test_equal_rows_at_one_offset_all_count_and_so_does_a_pipe(cli):
    for copies in (2, 5, 5):
        text = b"id,x,y\n1,0,0\n" + b"2,1,1\n" * copies
        result = cli.json("fit - --target y --offset id --resume --out state", stdin=text)
    assert result["n_rows"] == 6


def test_a_state_that_began_without_offsets_is_told_where_it_stands(cli, sales, assert_batch_fit):
    table = sales.assign(id=OFFSETS["IDs"])
    table[:400][::-1].to_csv("export", index=False)
    cli(f"{RESUME} --exclude id")
    table[::-1].to_csv("export", index=False)
    assert "give --after" in cli.error(f"{RESUME} --offset id")
    assert "expected a number" in cli.error(f"{RESUME} --offset id --after soon")
    cli(f"{RESUME} --offset id --after {table.id[399]}")
    assert_batch_fit(cli.json(RESUME), sales[NUMERIC], sales.y)


def test_what_offsets_cannot_decide_is_refused(cli, sales):
    table = sales.assign(id=OFFSETS["IDs"])
    table.to_csv("export", index=False)
    cli(f"{RESUME} --offset id")
    table.assign(y=table.y.mask(table.index == 599, 0)).to_csv("export", index=False)
    assert "export line 601 has the 'id' of a learned row" in cli.error(RESUME)
    table[100:200].assign(id=table.id + 1).to_csv("export", index=False)
    assert "lies between two that were learned" in cli.error(RESUME)


def test_a_row_that_was_left_out_covers_nothing(cli):
    for rows in ("1,1,1\n2,2,2\n999,oops,3\n", "2,2,2\n3,3,3\n,4,4\n"):
        Path("export").write_text(f"id,x,y\n{rows}")
        result = cli.json(f"{RESUME} --offset id")
    assert (result["n_rows"], result["replayed"], result["left_out"]["rows"]) == (3, 1, 1)


def test_merged_states_keep_their_offsets_and_must_not_overlap(cli, sales):
    table = sales.assign(id=OFFSETS["IDs"])
    for name, part in {"a": table[:200], "b": table[200:400], "c": table[150:250], "export": table}.items():
        part.to_csv(name, index=False)
        cli(f"fit {name} --target y --offset id --out {name}.ridge")
    assert "spans of 'id' overlap" in cli.error("merge a.ridge c.ridge --out state")
    cli("merge a.ridge b.ridge --out state")
    assert cli.json(RESUME)["n_rows"] == 600
    cli("fit b --target y --exclude id --out plain.ridge")
    cli("merge a.ridge plain.ridge --out state --overwrite")
    assert "give --after" in cli.error(RESUME)


def test_offsets_are_all_numbers_or_all_times(cli):
    fit = "fit - --target y --resume --offset day --out state"
    serial, iso = b"day,x,y\n45778,1,2\n45779,2,4\n", b"day,x,y\n2025-05-02,2,4\n2025-05-03,3,7\n"
    assert "holds text, such as 'INV-1'; give --offset" in cli.error(fit, stdin=b"day,x,y\nINV-1,1,2\n")
    assert "could count twice" in cli.error(f"{fit} --after 20250502", stdin=iso)
    cli(fit, stdin=serial)
    assert "has times, but the offsets before it are numbers" in cli.error(fit, stdin=iso)
