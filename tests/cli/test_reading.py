"""The same table, however it was saved, gives the same fit; and what cannot be read is never guessed or hidden."""

import csv
import json
import re
from pathlib import Path

import pandas as pd
import pytest

from streamridge.cli.reading.cells import readings

NUMERIC = ["price", "load", "count"]

pytestmark = pytest.mark.usefixtures("small_blocks")


def as_csv(table, **options):
    return table.to_csv(index=False, **options)


def as_json_lines(table):
    return table.to_json(orient="records", lines=True)


def styled(table, style, **options):
    return as_csv(table.assign(**{name: table[name].map(style) for name in NUMERIC}), **options)


def aligned(table):
    return table.to_string(index=False)


def reasons(result):
    return {entry["reason"]: (entry["rows"], entry["first"]) for entry in result["left_out"]["row_reasons"]}


SPELLINGS = {
    "plain": as_csv,
    "tabs": lambda t: as_csv(t, sep="\t"),
    "pipes": lambda t: as_csv(t, sep="|"),
    "aligned with spaces": aligned,
    "decimal commas": lambda t: as_csv(t, sep=";", decimal=","),
    "quoted decimal commas": lambda t: as_csv(t, decimal=","),
    "thousands commas": lambda t: styled(t, "{:,}".format),
    "thousands points": lambda t: styled(t, lambda v: f"{v:,}".translate({44: 46, 46: 44}), sep=";", decimal=","),
    "currency and brackets": lambda t: styled(t, lambda v: f"${v}" if v >= 0 else f"(${-v})"),
    "all quoted": lambda t: as_csv(t, quoting=csv.QUOTE_ALL),
    "spaces before quotes": lambda t: as_csv(t, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "spaces after commas": lambda t: as_csv(t).replace(",", ", "),
    "byte-order mark and CRLF": lambda t: "\ufeff" + as_csv(t[t.columns[::-1]], lineterminator="\r\n"),
    "CR": lambda t: as_csv(t, lineterminator="\r"),
    "no last line end": lambda t: as_csv(t).rstrip(),
    "blank lines": lambda t: as_csv(t).replace("\n", "\n\n  \n"),
    "title": lambda t: "Sales, 2024\n\n" + as_csv(t, sep=";", decimal=","),
    "padded title": lambda t: "Sales report,,,,\n,,,,\n" + as_csv(t),
    "comments": lambda t: "# one, two, three, four, five, six\n# rows: 600\n" + as_csv(t),
    "two header rows": lambda t: "Where,Values,,,\n" + as_csv(t),
    "units row": lambda t: as_csv(t).replace("\n", "\n,EUR,kW,items,EUR\n", 1),
    "totals row": lambda t: as_csv(t) + ",".join(["Total", *map(str, t.iloc[:, 1:].sum().round())]) + "\n",
    "prose above spaces": lambda t: "Values are monthly means, as they were measured\n" + aligned(t),
    "spaces and tabs": lambda t: as_csv(t, sep=" ").replace("2 ", "2\t").replace("1 ", "1 \t "),
    "a tab after the first cell": lambda t: re.sub(r"(?m)^(\w+) ", "\\1\t", as_csv(t, sep=" ")),
    "numpy.savetxt's header": lambda t: "# " + as_csv(t, sep=" "),
    "R's row names": lambda t: t.to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC),
    "dollars of a country": lambda t: styled(t, "US${}".format),
    "an inch mark, then two lines in quotes": lambda t: as_csv(t.assign(region='5"', note="a\n,1,2,3,b")).replace(
        '"5"""', '5"'
    ),
    "text after a closing quote": lambda t: as_csv(t).replace("north", '"north " ish'),
    "joined by cat": lambda t: "".join("\ufeffSales\n" + as_csv(part) for part in (t[:100], t[100:400], t[400:])),
    "a JSON array": lambda t: t.to_json(orient="records", indent=2),
    "trailing separators": lambda t: as_csv(t).replace("\n", ",,\n") + ",,,,,,\n",
    "pandas index": lambda t: t.to_csv(),
    "line breaks in quotes": lambda t: as_csv(t.assign(region='a "b",\n1,2,3,4,5\n\nc')),
    "backslash escapes": lambda t: as_csv(t.assign(region='a "b, c'), doublequote=False, escapechar="\\"),
    "a quote inside a bare cell": lambda t: as_csv(t).replace("north", '5" nail'),
    "a very long cell": lambda t: as_csv(t).replace("north", "a long; " * 20_000, 1),
    "an optional last cell": lambda t: as_csv(t).replace("\n", ",comment\n", 1),
    "JSON Lines": as_json_lines,
    "JSON Lines under a banner": lambda t: "// exported today\n" + as_json_lines(t),
    "JSON Lines of strings": lambda t: as_json_lines(t.astype(str)),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_of_a_table_gives_its_fit(cli, sales, assert_batch_fit, spell):
    Path("table").write_bytes(spell(sales).encode())
    result = cli.json("fit table --target y")
    assert result["n_rows"] == len(sales)
    assert_batch_fit(result, sales[NUMERIC], sales.y)


def test_parquet_types(cli, sales, assert_batch_fit):
    typed = sales.assign(
        load=sales.load.astype("float32"),
        count=sales["count"].astype("Int16").mask(sales.index == 300),
        north=sales.region == "north",
        region=sales.region.astype("category"),
        day=pd.Timestamp("2024-01-01"),
        tags=[[1, 2]] * len(sales),
    ).sample(frac=1, random_state=0)
    typed.to_parquet("typed.parquet")
    result = cli.json("fit typed.parquet --target y")
    assert_batch_fit(result, typed.dropna()[[*NUMERIC, "north"]], typed.dropna().y)
    assert set(result["left_out"]["columns"]) == {"region", "day", "tags", "__index_level_0__"}


@pytest.mark.parametrize("options", [{"lineterminator": ",\n"}, {"sep": ";", "decimal": ","}])
def test_a_file_without_a_header_keeps_its_first_row(cli, sales, assert_batch_fit, options):
    table = sales[[*NUMERIC, "y"]].set_axis(["column1", "column2", "column3", "column4"], axis=1)
    Path("bare.csv").write_text(as_csv(table, header=False, **options).replace('"', ""))
    result = cli.json("fit bare.csv --target column4")
    assert_batch_fit(result, table.iloc[:, :3], table.column4)
    assert result["left_out"] == {"rows": 0, "row_reasons": [], "columns": {}}


def test_a_header_of_numbers_can_be_pointed_out(cli):
    Path("years.csv").write_text("2023,2024\n1,2\n2,4\n3,6\n")
    assert "--header" in cli.error("fit years.csv --target 2024")
    assert cli.json("fit years.csv --target 2024 --header 1 --alpha 0")["targets"]["2024"]["coef"] == {
        "2023": pytest.approx(2)
    }


def test_other_encodings_are_named_not_guessed(cli, sales):
    Path("old.csv").write_text(as_csv(sales.rename(columns={"y": "coût"})), encoding="cp1252")
    assert "--encoding" in cli.error("fit old.csv --target coût")
    assert cli.json("fit old.csv --target coût --encoding cp1252")["n_rows"] == len(sales)


@pytest.mark.parametrize(
    ("cell", "values"),
    [
        ("1,234", {".": 1234, ",": 1.234}),
        ("0.234", {".": 0.234}),
        ("1.234.567", {",": 1234567}),
        ("12,34,567.5", {".": 1234567.5}),
        ("1\N{NO-BREAK SPACE}234,5 €", {",": 1234.5}),
        ("\N{MINUS SIGN}2.5E3", {".": -2500}),
        ("2.5-", {".": -2.5}),
        ("12.5 %", {".": 0.125}),
        (" $ -   ", {".": 0, ",": 0}),
        *[(zero, {".": 0, ",": 0}) for zero in ["EUR -", " US$ - ", "- CHF", "kr. -", "- zł", "₩ \N{EN DASH}"]],
        ("EUR 1.234,50", {",": 1234.5}),
        *[(text, {}) for text in ["A-", "AB -", "RS123", "FR-12", "EUR", "n/a -"]],
        ("-R$ 2,50", {",": -2.5}),
        ("TRUE", {".": 1, ",": 1}),
        *[(text, {}) for text in ["1.2.3", "10.03.2004", "2024-01-31", "12 kg", "1 2", "(-5)", "$", "1,23,4", "e5"]],
    ],
)
def test_how_numbers_can_be_written(cell, values):
    assert readings(cell) == values


@pytest.mark.parametrize(
    ("text", "as_point", "as_comma"),
    [("x;y\n1.000;1\n2.000;2\n", 1, 0.001), ('x,y\n"1,000",1\n"2,000",2\n', 0.001, 1)],
)
def test_an_ambiguous_number_stops_the_run_until_the_user_decides(cli, text, as_point, as_comma):
    Path("a.csv").write_text(text)
    message = cli.error("fit a.csv --target y")
    assert all(part in message for part in ["a.csv line 2", "000' in 'x'", "--decimal"])
    for mark, slope in [("point", as_point), ("comma", as_comma)]:
        result = cli.json(f"fit a.csv --target y --alpha 0 --decimal {mark}")
        assert result["targets"]["y"]["coef"]["x"] == pytest.approx(slope)


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("style", ["US$ {}", " EUR {} ", "{} kr"])
def test_accounting_zeros_are_zeros(cli, sales, assert_batch_fit, separator, style):
    table = sales[["price", "y"]].mask(sales.load > 0, 0)
    Path("a").write_text(
        as_csv(table.map(lambda value: style.format(f"{value:,.4f}" if value else "-")), sep=separator)
    )
    assert_batch_fit(cli.json("fit a --target y"), table[["price"]], table.y)


@pytest.mark.parametrize("options", ["--exclude z,note", "--features x", "--exclude Z"])
def test_columns_of_one_name_matter_only_if_they_are_read(cli, options):
    Path("a.csv").write_text("note,z,x,z,note,y\na,5,1,7,b,2\nc,3,2,9,d,4\ne,8,4,1,f,8\n")
    assert "--exclude or --features" in cli.error("fit a.csv --target y")
    assert cli.slope(f"fit a.csv {options} --out state") == pytest.approx(2)
    assert cli.json(f"fit a.csv {options} --resume --out state")["replayed"] == 3


WRAPPINGS = {
    "on one line": lambda rows: json.dumps({"count": len(rows), "result": {"rows": rows}}),
    "indented": lambda rows: json.dumps({"fields": [{"name": "y"}], "result": {"rows": rows}}, indent=2),
    "a row to a line": lambda rows: '{"result": {"rows": [\n' + ",\n".join(map(json.dumps, rows)) + "\n]}}\n",
    "pages": lambda rows: "".join(json.dumps({"result": {"rows": part}}) + "\n" for part in (rows[:2], rows[2:])),
}


@pytest.mark.parametrize("count", [4, 600])
@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_json_rows_within_an_object_are_read_as_advised(cli, sales, assert_batch_fit, wrap, count):
    table = sales[:count]
    Path("a.json").write_text(wrap(table.to_dict("records")))
    assert "'result.rows', choose one array with --sheet" in cli.error("fit a.json --target y")
    assert_batch_fit(cli.json("fit a.json --target y --sheet result.rows"), table[NUMERIC], table.y)


def test_json_lines_may_hold_arrays_of_objects(cli):
    text = b'{"x": 1, "y": 2, "items": [{"y": 9}]}\n{"x": 2, "y": 4, "items": []}\n'
    assert cli.slope("fit -", stdin=text) == pytest.approx(2)


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
def test_json_in_another_shape_says_which_is_expected(cli, sales, orient):
    sales[:5].to_json("a.json", orient=orient)
    assert 'orient "records"' in cli.error("fit a.json --target y")


def test_an_ambiguous_number_late_in_whole_numbers_also_stops_it(cli):
    Path("a.csv").write_text("x;y\n" + "1;2\n" * 1000 + "1.234;2\n")
    assert "line 1002: '1.234'" in cli.error("fit a.csv --target y")


def test_thousands_that_the_rest_of_the_file_implies_are_mentioned(cli):
    Path("a.csv").write_text("x;y\n1.000;0,5\n2.000;1,5\n")
    result = cli.json("fit a.csv --target y --alpha 0")
    assert result["targets"]["y"]["coef"]["x"] == pytest.approx(0.001)
    assert "read '1.000' in 'x' as 1000" in result["notes"][0]


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_whole_numbers_that_turn_to_fractions_are_not_rounded(cli, sales, assert_batch_fit, options):
    late = sales[500:].assign(count=sales["count"][500:] + 0.25)
    Path("a.csv").write_text(as_csv(sales[:500], **options) + as_csv(late, header=False, **options))
    whole = pd.concat([sales[:500], late])
    assert_batch_fit(cli.json("fit a.csv --target y"), whole[NUMERIC], whole.y)


def test_unusable_rows_are_reported_by_line_and_reason(cli, sales, assert_batch_fit):
    bad = ['"two\nlines",1,2,3,oops', "", "north,1,,3,4", "north,1,2,5,3,4", "north,1,2", ",,,,", "north,inf,2,3,4"]
    Path("a.csv").write_text(as_csv(sales) + "\n".join([*bad, "north,1,-200.0,3,4", "north,1,2,1e300,4"]))
    result = cli.json("fit a.csv --target y --missing -200")
    assert_batch_fit(result, sales[NUMERIC], sales.y)
    assert result["left_out"]["rows"] == 8
    assert reasons(result) == {
        "'y' is not a number": (1, "a.csv line 602, 'oops'"),
        "'load' is missing": (2, "a.csv line 605"),
        "the row has more cells than there are columns": (1, "a.csv line 606"),
        "the row has too few cells": (1, "a.csv line 607"),
        "the row is empty": (1, "a.csv line 608"),
        "'price' is infinite or beyond 1e+120": (1, "a.csv line 609"),
        "'count' is infinite or beyond 1e+120": (1, "a.csv line 611"),
    }
    assert "a.csv line 602, 'oops': 'y' is not a number" in cli.error("fit a.csv --target y --strict")


@pytest.mark.parametrize("early", ["", "pending"])
def test_a_column_that_turns_to_numbers_late_is_reported(cli, sales, assert_batch_fit, early):
    sales.assign(load=sales.load.astype(object).mask(sales.index < 400, early)).to_csv("a.csv", index=False)
    assert "has 200 numbers; name it in --features" in cli.json("fit a.csv --target y")["left_out"]["columns"]["load"]
    result = cli.json("fit a.csv --target y --features price,load --missing pending")
    assert_batch_fit(result, sales[400:][["price", "load"]], sales.y[400:])


def test_json_lines_with_late_keys_and_bad_lines(cli, sales, assert_batch_fit):
    records = [record | {"Load": 1, "late": 2} for record in sales[500:].to_dict("records")]
    bad = ['{"price": 1', "[1]", '{"price": {"a": 1}, "load": true, "count": 1, "y": "\\ud800"}', '{"y": NaN}']
    Path("a.jsonl").write_text(as_json_lines(sales[:500]) + "\n".join([*map(json.dumps, records), *bad]))
    result = cli.json("fit a.jsonl --target y")
    assert_batch_fit(result, sales[NUMERIC], sales.y)
    assert reasons(result)["the line is not a JSON object"] == (2, "a.jsonl line 601")
    assert set(result["left_out"]["columns"]) == {"region", "Load", "late"}
    assert cli.json("fit a.jsonl --target y --features price,late")["n_rows"] == 100


def test_hexadecimal_is_not_a_number(cli):
    result = cli.json("fit - --target y", stdin=b"x,y\n1,2\n0x10,4\n3,6\n")
    assert reasons(result) == {"'x' is not a number": (1, "standard input line 3, '0x10'")}


def test_json_keeps_the_spelling_of_levels_whichever_reader_takes_a_run(cli):
    line = '{"size": 1.50, "day": "2025-05-01", "item": {"price": %d, "at": "2025-05-01"}, "y": %d}\n'
    Path("a").write_text("".join(line % (row, 2 * row) + "oops\n" * (row == 150) for row in range(200)))
    result = cli.json("fit a --target y --features item.price --categorical size,day,item.at")
    assert (result["n_rows"], result["features"]) == (
        200,
        ["item.price", "size=1.50", "day=2025-05-01", "item.at=2025-05-01"],
    )
    assert result["targets"]["y"]["coef"]["item.price"] == pytest.approx(2, rel=1e-4)


def test_levels_that_look_alike_are_one_and_total_can_be_a_level(cli):
    Path("a.csv").write_text("g,y\nJosé,1\n Jose\u0301 ,2\nNone,3\nTotal,4\n,5\n?,6\n", encoding="utf-8")
    result = cli.json("fit a.csv --target y --categorical g --missing ?")
    assert result["features"] == ["g=José", "g=None", "g=Total"]
    assert reasons(result) == {"'g' is missing": (2, "a.csv line 6")}


def test_characters_that_cannot_be_seen_make_no_new_level(cli):
    text = "g,y\nNew York,1\nNew\N{NO-BREAK SPACE}York,2\nNew York\0,3\n"
    assert cli.json("fit - --target y --categorical g", stdin=text.encode())["features"] == ["g=New York"]


def test_levels_that_differ_in_case_are_mentioned(cli):
    result = cli.json("fit - --target y --categorical g", stdin=b"g,y\nnorth,1\nNorth.,2\nA+,3\nA-,4\n")
    assert result["notes"] == ["'g=North.' and 'g=north' look alike, but were fitted apart"]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "a is empty"),
        (b"x,y\n", "a has no rows"),
        (b"x,x,y\n1,2,3\n", "2 columns named 'x'"),
        (b'x,y\n1,2\n"3,4\n5,6\n', "line 3: a quoted cell is not closed"),
        (b'[{"x": 1, "y": 2},]', "not valid JSON"),
        (b'// exported\n[{"x": 1, "y": 2}]', "not valid JSON"),
        (b"[]", "an empty array"),
        (b'{\n"x": 1\n}', "no line is a whole object"),
        (b"PAR1 and no more", "incomplete Parquet"),
        (b"PK\x03\x04\xff\xfe", "incomplete zip"),
        (b"\xd0\xcf\x11\xe0 and no more", "as a workbook"),
        (b"\x89PNG\xff\xfe", "expected CSV, JSON, Parquet"),
        (b"1.5 1:0.2 7:3\n-1 2:4 3:1e-3\n", "libsvm"),
        (b"x,y\n1,\n2,\n", "'y' is missing (2 rows; first at a line 2)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(cli, content, complaint):
    Path("a").write_bytes(content)
    assert complaint in cli.error("fit a --target y --out state")
    assert not Path("state").exists()


def test_a_whole_number_is_one_level_however_it_is_written(cli, sales, assert_batch_fit):
    table = sales[["load", "y"]].assign(size=sales["count"] // 1000)
    table[:200].to_csv("a.csv", index=False)
    table[200:400].astype(float).to_csv("b.csv", index=False)
    table[400:].astype(float).to_parquet("c.parquet")
    result = cli.json("fit a.csv b.csv c.parquet --target y --categorical size")
    assert_batch_fit(result, pd.get_dummies(table.drop(columns="y"), columns=["size"], prefix_sep="="), table.y)


def test_parquet_durations_are_seconds_and_timestamps_are_times(cli, sales, assert_batch_fit):
    table = sales[["y"]].assign(wait=pd.to_timedelta(sales["count"].mask(sales.index == 3), "s"), at=pd.Timestamp(0))
    table[:300].astype({"wait": "m8[ms]"}).to_parquet("a.parquet")
    table[300:].astype({"wait": "m8[us]"}).to_parquet("b.parquet")
    result = cli.json("fit a.parquet b.parquet --target y")
    assert_batch_fit(result, sales["count"].drop(3).to_frame("wait"), sales.y.drop(3))
    assert "read as seconds" in result["notes"][0]
    assert result["left_out"]["columns"]["at"].startswith("holds times")


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("count", [3, 900])
@pytest.mark.parametrize(("early", "late"), [("$12", "¥1200"), ("5%", "7"), ("0.5", "5%"), ("3 kr", "EUR 4")])
def test_a_column_in_two_units_stops_the_run(cli, early, late, count):
    message = cli.error("fit - --target y", stdin=("x,y\n" + f"{early},1\n" * count + f"{late},2\n").encode())
    assert f"line {count + 2}: 'x' has" in message
    assert "but line 2 has" in message


@pytest.mark.parametrize("cells", [("$1", "2", "$0", "NA"), ("100%", "200 %", "0", "-9")])
def test_zeros_gaps_and_sums_of_money_need_no_unit(cli, cells):
    text = "x,y\n{},2\n{},4\n{},0\n{},7\n".format(*cells)
    assert cli.slope("fit - --missing -9", stdin=text.encode()) == pytest.approx(2)
