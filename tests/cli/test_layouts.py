"""Which rows are the table, and which cell is under which name. The model is y on x."""

import pytest

MONTHLY = "when,x,y\n1,1,2\n2,2,4\n3,4,8\n"
NESTED = "b,1,2\nc,2,4\nSubtotal,3,6\nd,4,8\nSubtotal,4,8\n"
ANNUAL = "when,x,y\n7,1,10\n8,2,20\n9,4,40\n"


@pytest.mark.parametrize(
    ("text", "options", "slope", "rows"),
    [
        ('"x" "y"\n"1" 1 2\n"2" 2 4\n"3" 4 8\n', "", 2, 3),
        ("x,y\nMazda,1,2\nFiat,2,4\nVolvo,4,8\n", "", 2, 3),
        ("x\ty\tz\n1\t1\t10\t5\n2\t2\t20\t\n3\t4\t40\t\n4\t8\t80\t\n", "--features x", 10, 4),
        ("x,y\n1,2,\n2,4,\n4,8,\n", "", 2, 3),
        ("x,y\n1,2,\n2,4,checked\n4,8,\n", "--no-row-names", 2, 3),
        ("x,y\n0.5,1,2\n0.5,2,4\n1.5,4,8\n", "--row-names", 2, 3),
        ("Values are monthly means\nx y\n1 2\n2 4\n4 8\n", "", 2, 3),
        ("# means, by month; see notes\n# x y\n1 2\n2 4\n4 8\n", "", 2, 3),
        ("x\ty z\n1 2\t7\n2\t4 7\n4  8 \t7\n", "", 2, 3),
        ("city\tx\ty\nNew York\t1\t2\nSan José\t2\t4\nLe Mans\t4\t8\n", "", 2, 3),
        ('x  y\tcar\n1  2\t"amc rebel sst"\n2  4\t"ford torino"\n4  8\t"subaru"\n', "", 2, 3),
        ("item,x,y\nTotal fat,1,2\nSugar,2,4\nTotal carbs,5,10\nTotal of all,8,16\n", "", 2, 3),
        ("firm,x,y\nBP,1,2\nTotal,2,4\nShell,4,8\n", "", 2, 3),
        ("firm,x,y\nBP,1,2\nEni,2,4\nTotal,3,6\nShell,4,8\nTotal,4,8\nGrand total,7,14\n", "", 2, 3),
        ("item,x,y\nBiopsy,1,2\nSubtotal gastrectomy,2,4\nWhipple,4,8\n", "", 2, 3),
        ("item,x,y\nSubtotal gastrectomy,1,2\nBiopsy,2,4\nGrand Total Ltd,4,8\nTotal,7,14\n", "", 2, 3),
        (f"g,x,y\na,9,18\nSubtotal,9,18\n{NESTED}Subtotal south,7,14\nGrand total,16,32\n", "", 2, 4),
        ("firm,x,y\nBP,1,2\nEni,2,4\nTotal,,6\n", "", 2, 2),
        ("firm,x,y\nBP,1,2\nEni,2,4\nTotal,77,\n", "", 2, 2),
        ("x y\n1 2\n2 4\n4 8\n5 10  Provisional\n6 12 not checked yet\n", "", 2, 5),
        ("x y\n1 2\n" + "2 4 Provisional\n" * 5, "", 2, 6),
        ("x,y,note\n1,2,\n2,4,\n4,8,\n5,10,late, but fine\n", "", 2, 4),
        ("place x y note\nA 1 2 ok\nArea 51 1 2 ok\nB 2 4 ok\nNew York 7 Provisional ok\nC 4 8 ok\n", "", 2, 3),
        ("x y\n1 2\nUS$ - EUR -\n2 4\n4 8\n", "", 2, 4),
        ("firm,x,y\nBP,1,2\nEni,2,4\nTotal,9,18\n", "--totals keep", 2, 3),
        ("firm,x,y\nTotal,9,0\nBP,1,2\nEni,2,4\n", "--totals drop", 2, 2),
        (f"{MONTHLY}\nAnnual\n{ANNUAL}", "--lines 1-4 --features x", 2, 3),
        (f"{MONTHLY}\nAnnual\n{ANNUAL}", "--lines 7- --features x", 10, 3),
        (f"{MONTHLY}\nAnnual\n{ANNUAL}", "--join-tables --features x", 6, 6),
        (f"{MONTHLY}\n{ANNUAL}", "--features x", 6, 6),
        (f"{MONTHLY}\nSource,the office,2024 edition\n", "--features x", 2, 3),
        ("x,y\n1,2\nERR,ERR\nlow,high\n2,4\n4,8\n", "", 2, 3),
    ],
)
def test_a_layout_with_one_reading_gives_its_fit(cli, text, options, slope, rows):
    result = cli.json(f"fit - --target y --alpha 0 {options}", stdin=text.encode())
    assert (result["targets"]["y"]["coef"]["x"], result["n_rows"]) == (pytest.approx(slope), rows)


@pytest.mark.parametrize(
    ("text", "complaints"),
    [
        ("x,y\n1,2,\n2,4,checked\n4,8,\n", ["line 3", "--row-names", "--no-row-names"]),
        ("x,y\n0.5,1,2\n0.5,2,4\n1.5,4,8\n", ["line 2", "--row-names"]),
        ("x,y,z\n" + "1,1,10,\n" * 300 + "2,2,20,5\n", ["line 302", "--row-names"]),
        (f"{MONTHLY}\nAnnual\n{ANNUAL}", ["line 7", "--lines 1-4", "--lines 7-", "--join-tables"]),
        (f"{MONTHLY},Annual: 1927 to 2024,\n{ANNUAL}", ["line 6", "--lines 1-4"]),
        (f"{MONTHLY}\nyear,mean,most\n7,1,10\n", ["line 6", "--lines 1-4"]),
        (f"{MONTHLY}when,y,x\n7,10,1\n", ["line 5", "--lines 1-4"]),
        ("Monthly means\nx y\n1 2\n2 4\n", ["line 1 was taken for its header", "--header"]),
        ("Country,1990,2000\nA,50,55\nB,60,70\n", ["line 1", "--header 1", "--header 0"]),
        (",x,y\nCountry,1990,2000\nA,50,55\nB,60,70\n", ["line 2", "--header 2", "--header 1"]),
        ("0,1,2\n0.5,1.5,7\n2.5,1.25,3\n", ["line 1", "--header 1"]),
        ("firm,x,y\nBP,1,2\nEni,2,4\nTotal,9,18\n", ["line 4", "not the sum", "--totals"]),
        ("firm,x,y\nBP,1,2\nEni,2,4\nGrand total,9,18\n", ["line 4", "not the sum", "--totals"]),
        ("g,x,y\na,1,2\nSubtotal a,1,2\nb,2,4\nSubtotal b,9,9\n", ["line 3", "goes on", "--totals"]),
        ("g,x,y\na,1,2\nb,2,4\nSubtotal,1.5,3\nc,4,8\n", ["line 4", "not the sum", "--totals"]),
        ("firm,x,y\nTotal,3,6\nBP,1,2\nEni,2,4\n", ["line 2", "--totals"]),
        ("firm,x,y\nBP,1,2\nEni,2,4\nTotal,3,6\nShell,4,8\n", ["line 4", "goes on", "--totals"]),
    ],
)
def test_a_layout_with_two_readings_names_the_line_and_the_option(cli, text, complaints):
    message = cli.error("fit - --target y", stdin=text.encode())
    assert all(complaint in message for complaint in complaints), message


def test_a_row_that_is_labelled_like_a_total_teaches_the_targets_that_it_has(cli):
    text = b"item,x,y,z\nBiopsy,1,2,1\nSubtotal gastrectomy,2,7,\nWhipple,3,6,5\n"
    result = cli.json("fit - --target y,z --alpha 0", stdin=text)
    assert result["targets"]["y"]["intercept"] == pytest.approx(1)
    assert "line 3 is labelled like a total but is no sum, so it was used" in result["notes"][0]


def test_words_past_the_last_column_are_remarks_unless_they_may_belong_to_one_in_use(cli):
    text = b"x y city\n1 2 Rome\n2 4 New York\n4 8 Oslo\n5 10 Bern\n"
    result = cli.json("fit - --target y", stdin=text)
    assert result["n_rows"] == 4
    assert result["notes"] == ["words past the last column were taken for remarks, first at standard input line 3"]
    result = cli.json("fit - --target y --categorical city", stdin=text)
    assert (result["left_out"]["rows"], "city=New" in result["features"]) == (1, False)


def test_comments_above_bare_numbers_are_no_header(cli):
    result = cli.json(
        "fit - --target column2 --alpha 0", stdin=b"# Means by month\n# from the north site\n1 2\n2 4\n4 8\n"
    )
    assert (result["targets"]["column2"]["coef"], result["n_rows"]) == ({"column1": pytest.approx(2)}, 3)


def test_a_header_of_years_is_not_learned_when_it_comes_again(cli):
    text = b"Country,1990,2000\nA,50,55\nB,60,70\n"
    assert cli.json("fit - --target 2000 --header 1", stdin=text * 2)["n_rows"] == 4


@pytest.mark.usefixtures("small_blocks")
def test_a_second_table_is_found_far_down_and_each_can_be_chosen(cli, sales, assert_batch_fit):
    first, second = sales[:400].drop(columns="region"), sales[400:].drop(columns="region")
    text = f"{first.to_csv(index=False)}\nAnnual\n{second.to_csv(index=False)}".encode()
    assert "give --lines 1-401 for the table above it, --lines 404- for" in cli.error("fit - --target y", stdin=text)
    for lines, table in [("1-401", first), ("404-", second)]:
        assert_batch_fit(cli.json(f"fit - --target y --lines {lines}", stdin=text), table.drop(columns="y"), table.y)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("label", ["", "Summe"])
def test_a_last_row_that_adds_up_stops_the_run_whatever_its_label(cli, sales, assert_batch_fit, label):
    table = sales[["region", "price", "y"]].copy()
    table.loc[600] = [label, round(sales.price.sum()), round(sales.y.sum())]
    table.to_csv("a.csv", index=False)
    assert "line 602 is the sum of the rows above it; give --lines 1-601" in cli.error("fit a.csv --target y")
    assert_batch_fit(cli.json("fit a.csv --target y --lines 1-601"), sales[["price"]], sales.y)
    assert cli.json("fit a.csv --target y --totals keep")["n_rows"] == 601


def test_a_last_row_of_indicators_is_no_total(cli):
    assert cli.slope("fit -", stdin=b"x,y\n1,1\n" + b"0,0\n" * 9 + b"1,1\n") == pytest.approx(1)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("label", "summary", "digits"),
    [("Average", "mean", 0), ("MEAN:", "mean", 2), ("Mittelwert", "mean", 8), ("", "mean", 8), ("Summe", "sum", 2)],
)
def test_a_footer_stops_the_run_though_the_rows_have_gaps(cli, sales, assert_batch_fit, label, summary, digits):
    rows = sales[["region", "price", "y"]].assign(price=sales.price.mask(sales.y > 70))
    table = rows.copy()
    table.loc[600] = [label, *rows[["price", "y"]].agg(summary).round(digits)]
    text = f"{table.to_csv(index=False)}Source: the office\n".encode()
    message = cli.error("fit - --target y", stdin=text)
    assert f"line 602 is the {summary} of the rows above it; give --lines 1-601" in message
    whole = rows.dropna()
    assert_batch_fit(cli.json("fit - --target y --lines 1-601", stdin=text), whole[["price"]], whole.y)
    assert cli.json("fit - --target y --totals keep", stdin=text)["n_rows"] == len(whole) + 1


def test_a_row_of_means_is_found_below_a_total(cli):
    text = b"firm,x,y\nBP,1,2\nEni,2,5\nTotal,3,7\nAverage,1.5,3.5\n"
    assert "line 5 is the mean" in cli.error("fit - --target y --totals drop", stdin=text)


def test_a_row_of_means_is_found_above_other_figures(cli):
    text = b"firm,x,y\nBP,1,2\nEni,2,5\nOMV,6,5\nAverage,3,4\nMax,6,5\nMin,1,2\n"
    assert "line 5 is the mean of the rows above it; give --lines 1-4" in cli.error("fit - --target y", stdin=text)


ORDINARY_ENDS = {
    "a rating": "g,x,y\nPoor,1,1\nAverage,3,2\nGood,5,5\nGood,4,5\nPoor,2,2\nAverage,3,3\n",
    "a name": "g,x,y\nHeat,10,20\nJaws,20,50\nMean Girls,40,70\n",
    "a design's centre": "a,b,y\n" + "10,1,3.1\n10,3,4.2\n20,1,5.4\n20,3,7.9\n" * 2 + "15,2,5.6\n",
    "columns that barely vary": "x,y\n" + "1013.1,288.01\n1013.3,288.04\n" * 3 + "1013.2,288.02\n",
    "mostly zeros": "x,y\n" + "0,0\n" * 50 + "900,800\n-900,-800\n0,0\n",
}


@pytest.mark.parametrize("text", ORDINARY_ENDS.values(), ids=ORDINARY_ENDS)
def test_a_last_row_that_only_resembles_the_means_is_learned(cli, text):
    assert cli.json("fit - --target y", stdin=text.encode())["n_rows"] == text.count("\n") - 1


@pytest.mark.parametrize("separator", ",\t ")
@pytest.mark.parametrize(
    ("rows", "last_line"),
    [
        ('",2,4,u\n",4,8,u\n', 4),
        ('u,2,4,"\nu,4,NA,"\n', 4),
        ('"12in,2,4,u\nu,3,6,u\n\nu,5\nu,6,12,u\n3in",4,8,u\n', 8),
        ('"12in,2,4,u\nu,4,8,3in"\n', 4),
    ],
)
def test_rows_between_stray_quotes_stop_the_run(cli, separator, rows, last_line):
    text = f"item,x,y,note\nbolt,1,2,u\n{rows}nut,7,14,u\n".replace(",", separator)
    message = cli.error("fit - --target y", stdin=text.encode())
    assert f"line 3: a quote joins it and the lines up to {last_line} " in message


@pytest.mark.parametrize("cell", ["Flat 2\n3, High St, Oxford", "see\n1,2\n3,4", "one, two\n\nthree, four, five"])
def test_a_cell_of_several_lines_may_hold_separators_and_numbers(cli, cell):
    text = f'x,y,note\n1,2,u\n2,4,"{cell}"\n4,8,u\n'
    assert cli.json("fit - --target y", stdin=text.encode())["n_rows"] == 3


@pytest.mark.parametrize("end", ["\n", ",\n"])
@pytest.mark.parametrize("slipped", ["1,200,2400,", "1,200,,"])
def test_a_row_with_more_cells_than_the_others_is_left_out_even_if_the_last_is_empty(cli, slipped, end):
    text = end.join(["x,y,note", "1,2,", "2,4,", slipped, "4,8,", "5,10,", "7,14,", ""])
    result = cli.json("fit - --target y --alpha 0", stdin=text.encode())
    assert (result["targets"]["y"]["coef"]["x"], result["n_rows"]) == (pytest.approx(2), 5)
    assert "more cells" in result["left_out"]["row_reasons"][0]["reason"]
