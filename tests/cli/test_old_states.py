"""States that release 0.1.0 saved still know their files, and how to read them."""

import gzip
import shutil
from pathlib import Path

import pandas as pd
import pytest

from cli.old_states import as_csv, as_json_lines, record
from streamridge import StreamingRidge


@pytest.fixture(autouse=True)
def old_states(cli, repository):
    shutil.copy(repository / "tests/frozen/cli-files-v1.ridge", "state")
    shutil.copy(repository / "tests/frozen/cli-half-written-v1.ridge", "half")


@pytest.mark.parametrize("name", ["log.csv", "renamed.csv"])
def test_files_that_have_grown_give_only_their_new_rows(cli, assert_batch_fit, name):
    Path(name).write_text(as_csv(range(55)) + "56,-200,1,1\n")
    Path("events.jsonl.gz").write_bytes(gzip.compress(as_json_lines(range(100, 125)).encode()))
    for learned in (20, 0):
        result = cli.json(f"fit {name} events.jsonl.gz --resume --out state")
        assert (result["learned"], result["n_rows"]) == (learned, 80)
    table = pd.DataFrame(map(record, [*range(55), *range(100, 125)]))
    assert_batch_fit(result, table[["x"]], table.y, weights=table.w * 0.5 ** ((124 - table["at"]) / 60))
    assert StreamingRidge.load("state").positions == {}


@pytest.mark.parametrize("rows", [range(35), range(1, 50)], ids=["cut short", "rolled"])
def test_a_known_name_with_other_content_is_refused(cli, rows):
    Path("log.csv").write_text(as_csv(rows))
    assert "--as-new" in cli.error("fit log.csv --resume --out state")


def test_files_that_a_run_does_not_meet_stay_known(cli):
    Path("other.csv").write_text(as_csv(range(200, 210)))
    cli("fit other.csv --resume --out state")
    assert cli.json("show state")["positions"] == {"log.csv": 42, "events.jsonl": 21, "other.csv": 12}
    Path("log.csv").write_text(as_csv(range(41)))
    cli("fit log.csv --target y --time at --time-unit s --half-life 1min --features x --out again")
    assert "could count twice" in cli.error("merge again state --out both")
    assert cli.json("fit log.csv --resume --out state")["learned"] == 1


def test_a_line_that_was_learned_half_written_must_not_have_changed(cli):
    Path("log.csv").write_text(as_csv(range(25)))
    assert "log.csv line 20 was learned when it was half written" in cli.error("fit log.csv --resume --out half")
    Path("log.csv").write_text(as_csv(range(19))[:-2] + "\n19,1,1,1\n")
    assert cli.json("fit log.csv --resume --out half")["n_rows"] == 20


def test_a_state_that_went_through_both_releases_knows_the_files_of_each(cli, repository):
    """It is `state`, after release 0.2.0 resumed it with other.csv."""
    shutil.copy(repository / "tests/frozen/cli-files-v2.ridge", "both")
    Path("log.csv").write_text(as_csv(range(43)))
    Path("other.csv").write_text(as_csv(range(200, 212)))
    for learned in (5, 0):
        result = cli.json("fit log.csv other.csv --resume --out both")
        assert (result["learned"], result["n_rows"]) == (learned, 75)
    assert cli.json("show both")["positions"] == {"log.csv": 45, "events.jsonl": 21, "other.csv": 14}


def test_a_parquet_file_with_vectors_is_known_though_they_were_text_then(cli, repository):
    """Release 0.2.0 fitted y on x in the first three of these rows."""
    shutil.copy(repository / "tests/frozen/cli-vectors-v2.ridge", "old")
    pd.DataFrame({"x": [1, 2, 4, 8], "e": [[0.5, 1.5]] * 4, "y": [2, 4, 8, 16]}).to_parquet("renamed")
    for learned in (1, 0):
        assert cli.json("fit renamed --resume --out old")["learned"] == learned
