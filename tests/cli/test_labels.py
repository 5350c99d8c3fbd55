"""A level or a key is one value, however each file spells it."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamridge import KeyedRidge, StreamingRidge, load
from streamridge.terms import Category, Cross

FIT = "--target y --features load"
DAYS = pd.Series(pd.to_datetime(["2025-05-13", "2025-05-14", "2025-06-02"]))
HOURS = DAYS + pd.Timedelta(hours=15)
FLAGS = pd.Series([True, False])
IDS = pd.Series([100_000, 12_345_678_901])

# The values, and other ways to write them.
SPELLINGS = {
    "true": (FLAGS, ["true", "false"]),
    "TRUE": (FLAGS, ["TRUE", " FALSE"]),
    "midnights": (DAYS, DAYS.dt.strftime("%Y-%m-%dT00:00:00.000Z")),
    "day first": (DAYS, DAYS.dt.strftime("%d.%m.%Y")),
    "month first": (DAYS, ["5/13/2025", "5/14/2025", "6/2/2025"]),
    "month name": (DAYS, DAYS.dt.strftime("%B %d, %Y")),
    "offsets": (HOURS, HOURS.dt.strftime("%Y-%m-%dT17:00+02:00")),
    "zone": (HOURS, HOURS.dt.strftime("%Y-%m-%d %H:%M:%S UTC")),
    "afternoon": (HOURS, HOURS.dt.strftime("%m/%d/%Y 3:00 PM")),
    "exponents": (IDS, ["1e+05", "12345678901.0"]),
}


def predicted(outcome):
    return pd.read_csv(io.StringIO(outcome.out)).predicted_y


@pytest.fixture(params=SPELLINGS.values(), ids=SPELLINGS)
def table(request, sales):
    """Its rows are shared among three files, and are all in written.csv."""
    values, written = request.param
    codes = sales["count"] % len(values)
    table = sales[["load", "y"]].assign(g=values[codes].array)
    as_written = table.assign(g=np.array(written)[codes])
    as_written.to_csv("written.csv", index=False)
    as_written[:200].to_csv("a.csv", index=False)
    table[200:400].astype({"g": float} if values is IDS else {}).to_parquet("b.parquet")
    table[400:].to_json("c.jsonl", orient="records", lines=True, date_format="iso")
    return table


def test_levels_agree_across_files_merges_and_python(cli, table):
    cli(f"fit a.csv {FIT} --categorical g --out a")
    cli(f"fit b.parquet c.jsonl {FIT} --categorical g --out b")
    cli("merge a b --out state")
    X = pd.get_dummies(table[["load", "g"]], columns=["g"], dtype=float)
    X -= X.mean()
    expected = table.y.mean() + X @ np.linalg.solve(X.T @ X + np.eye(X.shape[1]), X.T @ table.y)
    np.testing.assert_allclose(predicted(cli("predict state written.csv")), expected, rtol=1e-9)
    np.testing.assert_allclose(load("state").predict(table), expected, rtol=1e-9)


def test_keys_agree_across_files_and_python(cli, table):
    cli(f"fit a.csv {FIT} --key g --alpha 0 --out state")
    cli("fit b.parquet c.jsonl --resume --out state")
    lines = {key: np.polyfit(own.load, own.y, 1) for key, own in table.groupby("g")}
    expected = [np.polyval(lines[key], x) for key, x in zip(table.g, table.load, strict=True)]
    np.testing.assert_allclose(predicted(cli("predict state written.csv")), expected, rtol=1e-9)
    np.testing.assert_allclose(load("state").predict(table, keys=table.g), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("own", "other"), [("TRUE", "true"), ("2025-05-13T10:00", "2025-05-13 10:00:00"), ("01/02/2025", "01/02/2025")]
)
def test_a_model_that_was_given_text_keeps_its_spelling(cli, own, other):
    Path("a.csv").write_text(f"g,x,y\n{own},2,4\n{other},4,8\n")
    plain, keyed = StreamingRidge(categorical=["g"]), KeyedRidge(StreamingRidge())
    plain.update({"x": [1.0, 5.0], "g": [own, "b"]}, {"y": [2.0, 3.0]})
    keyed.update({"x": [1.0]}, {"y": [2.0]}, keys=[own])
    plain.save("plain")
    keyed.save("keyed")
    assert "never saw" not in cli("predict plain a.csv").err
    assert cli.json("fit a.csv --resume --out plain")["features"] == ["x", f"g={own}", "g=b"]
    assert [entry["key"] for entry in cli.json("fit a.csv --key g --resume --out keyed")["keys"]] == [own]


@pytest.mark.parametrize("own", ["TRUE", "13/05/2025 10:00"])
@pytest.mark.parametrize("cross", [Cross(Category("g"), "x"), Cross("x", Category("g"))], ids=["first", "last"])
def test_a_category_within_a_cross_keeps_its_spelling_too(cli, own, cross):
    ridge = StreamingRidge(terms=[cross])
    ridge.update({"x": [1.0, 5.0], "g": [own, "b"]}, {"y": [2.0, 3.0]})
    ridge.save("state")
    result = cli.json("fit - --resume --out state", stdin=f"g,x,y\n{own},2,4\n".encode())
    assert (result["learned"], result["features"]) == (1, list(ridge.features))


def test_a_date_with_two_readings_needs_its_format(cli):
    text, fit = b"g,y\n2025-02-01,1\n01/02/2025,2\n", "fit - --target y --categorical g"
    assert "line 3: '01/02/2025' in 'g' could have the day or the month first" in cli.error(fit, stdin=text)
    assert cli.json(f"{fit} --time-format %d/%m/%Y", stdin=text)["features"] == ["g=2025-02-01"]


def test_codes_that_resemble_dates_or_numbers_stay_as_they_are(cli):
    codes = ["12-34-5678", "1.2.10", "May 2025", "2025-05", "2025-13-45", "2025-05-13 1", "10:30", "1e5", "truest"]
    text = "g,y\n" + "".join(f"{code},{row % 3}\n" for row, code in enumerate(codes))
    features = cli.json("fit - --target y --categorical g --separator ,", stdin=text.encode())["features"]
    assert features == [f"g={code}" for code in sorted(codes)]


def test_a_typed_time_of_day_is_the_level_that_csv_has(cli):
    table = pd.DataFrame({"g": HOURS.dt.time, "y": [1, 2, 4]})
    table.to_csv("a.csv", index=False)
    table.to_parquet("b.parquet")
    assert cli.json("fit a.csv b.parquet --target y --categorical g")["features"] == ["g=15:00:00"]


def save_with_text_levels(path, levels):
    ridge = StreamingRidge(categorical=["g"])
    ridge.update({"g": levels}, pd.Series(range(len(levels)), name="y"))
    ridge.save(path)


def test_a_model_with_dates_as_written_takes_new_ones_as_written(cli):
    save_with_text_levels("state", ["13/05/2025", "01/05/2025"])
    Path("a.csv").write_text("g,y\n13/05/2025,1\n02/05/2025,2\n")
    assert "such as '02/05/2025'" in cli("predict state a.csv").err
    assert cli.json("fit a.csv --resume --out state")["features"] == ["g=01/05/2025", "g=02/05/2025", "g=13/05/2025"]


def test_a_cell_that_was_no_date_does_not_stop_later_dates_being_read(cli):
    cli("fit - --target y --categorical g --out state", stdin=b"g,y\n13/05/2025,1\n31/02/2025,2\n")
    result = cli.json("fit - --resume --out state", stdin=b"g,y\n13 May 2025,1\n")
    assert result["features"] == ["g=2025-05-13", "g=31/02/2025"]


@pytest.mark.parametrize("level", ["true", "2025-05-13 10:00:00.000000", "13/05/2025"])
def test_states_that_spell_a_level_in_two_ways_are_not_merged(cli, level):
    save_with_text_levels("text", [level, "other"])
    Path("a.csv").write_text(f"g,y\n{level},1\nother,2\n")
    cli("fit a.csv --target y --categorical g --out read")
    for states in ("text read", "read text"):
        assert repr(level) in cli.error(f"merge {states} --out both")
    assert cli.json("fit a.csv --resume --out text")["features"] == [f"g={name}" for name in sorted([level, "other"])]


def test_dates_that_swap_the_day_and_the_month_are_two_levels_in_a_merge(cli):
    save_with_text_levels("a", ["01/02/2025"])
    save_with_text_levels("b", ["02/01/2025"])
    cli("merge a b --out both")
    assert cli.json("show both")["features"] == ["g=01/02/2025", "g=02/01/2025"]


def test_versions_that_are_equal_as_numbers_stay_apart_and_are_mentioned(cli):
    result = cli.json("fit - --target y --categorical g", stdin=b"g,y\n1.1,1\n1.10,2\n1.2,4\n")
    assert result["features"] == ["g=1.1", "g=1.10", "g=1.2"]
    assert result["notes"] == ["'g=1.1' and 'g=1.10' look alike, but were fitted apart"]
