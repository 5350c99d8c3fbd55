"""Times are read in any spelling that has one reading, and otherwise the run stops and says what to give."""

import numpy as np
import pandas as pd
import pytest

from streamridge import StreamingRidge

NUMERIC = ["price", "load", "count"]
HOURS = pd.date_range("2024-03-11", periods=600, freq="h")
BY_AGE = "--target y --time when --half-life 2d"


def written(time_format):
    return lambda times: times.strftime(time_format)


def in_paris(times):
    return times.tz_localize("UTC").tz_convert("Europe/Paris")


def counted_in(unit):
    return lambda times: times.as_unit(unit).astype("int64")


def as_excel(times):
    return (times - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)


SPELLINGS = {
    "ISO": (lambda times: times, ""),
    "with offsets": (in_paris, ""),
    "day first": (written("%d/%m/%Y %H:%M"), ""),
    "month first": (written("%m/%d/%Y %I:%M:%S %p"), ""),
    "dots": (written("%d.%m.%Y %H:%M:%S.%f"), ""),
    "year first": (written("%Y/%m/%d %H:%M"), ""),
    "month name": (written("%d %b %Y %H:%M"), ""),
    "JavaScript": (lambda times: in_paris(times).strftime("%a %b %d %Y %H:%M:%S GMT%z"), ""),
    "a given format": (written("%d/%m/%y_%H"), "--time-format %d/%m/%y_%H"),
    "seconds": (counted_in("s"), ""),
    "milliseconds": (counted_in("ms"), "--time-unit ms"),
    "nanoseconds": (counted_in("ns"), "--time-unit ns"),
    "Excel": (as_excel, "--time-unit excel"),
}
SAVERS = {
    "csv": lambda table: table.to_csv("a", index=False),
    "parquet": lambda table: table.to_parquet("a"),
    "json": lambda table: table.to_json("a", orient="records", lines=True, date_format="iso"),
}


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
@pytest.mark.parametrize(("spell", "options"), SPELLINGS.values(), ids=SPELLINGS)
def test_forgetting_by_age(cli, sales, assert_batch_fit, spell, options, save):
    save(sales.assign(when=spell(HOURS)))
    result = cli.json(f"fit a {BY_AGE} {options}")
    assert_batch_fit(result, sales[NUMERIC], sales.y, weights=0.5 ** (np.arange(600)[::-1] / 48))


@pytest.mark.parametrize(
    ("cells", "complaints"),
    [
        (["01/01/2024", "01/02/2024"], ["line 3: '01/02/2024'", "day or the month first", "--time-format"]),
        (["13/01/2024", "01/14/2024"], ["line 3: '01/14/2024'", "swaps the day and the month"]),
        (["13/05/25", "14/05/25"], ["'13/05/25'", "year in full", "--time-format"]),
        (["12:30", "12:31"], ["'12:30'", "--time-format"]),
        (["13 May 2025 10:00 CST"] * 2, ["CST'", "--time-format"]),
        (["45778", "45779"], ["line 2: cannot tell what 45778", "--time-unit excel"]),
        (["20250501", "20250502"], ["20250501", "%Y%m%d"]),
        (["1746057600000", "1746057600001"], ["1746057600000", "--time-unit s, ms"]),
    ],
)
def test_times_with_two_readings_stop_the_run(cli, cells, complaints):
    message = cli.error(f"fit - {BY_AGE}", stdin="when,x,y\n{},1,2\n{},2,4\n".format(*cells).encode())
    assert all(complaint in message for complaint in complaints)


def test_a_row_without_a_time_is_left_out(cli):
    result = cli.json(f"fit - {BY_AGE}", stdin=b"when,x,y\n2024-01-01,1,2\nNA,2,4\nsoon,3,6\n2 Jan 2024,4,8\n")
    assert result["n_rows"] == 2
    assert [reason["first"] for reason in result["left_out"]["row_reasons"]] == [
        "standard input line 3",
        "standard input line 4, 'soon'",
    ]


def test_a_row_far_in_the_future_is_left_out(cli, sales):
    sales.assign(when=HOURS.where(sales.index != 300, "2199-01-01")).to_csv("a.csv", index=False)
    result = cli.json(f"fit a.csv {BY_AGE}")
    assert (result["learned"], result["left_out"]["rows"]) == (599, 1)
    assert result["left_out"]["row_reasons"][0]["first"].startswith("a.csv line 302")


def test_max_skew_says_how_far_in_the_future_a_row_may_lie(cli, sales):
    now = pd.Timestamp.now("UTC").floor("s")
    sales[:9].assign(when=[now] * 8 + [now + pd.Timedelta(days=9)]).to_csv("a.csv", index=False)
    command = "fit a.csv --target y --time when --half-life 30d"
    assert [cli.json(f"{command} {skew}")["learned"] for skew in ("", "--max-skew 10d")] == [8, 9]


def test_rows_that_are_too_old_to_matter_are_reported(cli, sales):
    sales.assign(when=HOURS)[300:].to_csv("new.csv", index=False)
    sales.assign(when=HOURS)[:40].to_csv("old.csv", index=False)
    command = "fit new.csv old.csv --target y --time when --window 10d --step 1d"
    assert cli.json(command)["expired"] >= 40
    cli("fit new.csv --target y --time when --window 10d --step 1d --out state")
    assert "Learned 40 rows (40 already too old to matter)" in cli("fit old.csv --resume --out state").err


def test_a_wrong_year_that_stops_the_clock_is_an_error(cli, sales):
    sales.assign(when=(HOURS - pd.Timedelta(weeks=520)).where(sales.index != 5, "2024-01-01")).to_csv(
        "a.csv", index=False
    )
    message = cli.error("fit a.csv --target y --time when --window 2d --step 1d --out state")
    assert "2024-01-01" in message
    assert "nothing was saved" in message


def test_the_unit_of_times_is_the_state_s_own(cli, sales, assert_batch_fit):
    table = sales.assign(when=counted_in("ms")(HOURS))
    table[:200].to_csv("a.csv", index=False)
    table[400:].to_csv("c.csv", index=False)
    cli(f"fit a.csv {BY_AGE} --time-unit ms --out state")
    ridge = StreamingRidge.load("state")
    ridge.update(table[NUMERIC][200:400], table.y[200:400], time=table.when[200:400])
    ridge.save("state")
    result = cli.json("fit c.csv --resume --out state")
    assert_batch_fit(result, sales[NUMERIC], sales.y, weights=0.5 ** (np.arange(600)[::-1] / 48))


def test_hours_written_as_ten_digits_are_not_taken_for_seconds(cli):
    text, fit = b"t,x,y\n2025051310,1,1\n2025051410,2,5\n2025051510,4,6\n", "fit - --time t --half-life 1d"
    assert "%Y%m%d%H" in cli.error(f"{fit} --target y", stdin=text)
    slope = np.polyfit([1, 2, 4], [1, 5, 6], 1, w=np.sqrt([0.25, 0.5, 1]))[0]
    assert cli.slope(f"{fit} --time-format %Y%m%d%H", stdin=text) == pytest.approx(slope)


def test_a_remembered_format_does_not_stop_typed_or_iso_times(cli, sales, assert_batch_fit):
    table = sales.assign(when=HOURS)
    table[:200].to_csv("a.csv", index=False, date_format="%d/%m/%y %H")
    table[200:400].to_parquet("b.parquet")
    table[400:].to_csv("c.csv", index=False)
    cli(f"fit a.csv {BY_AGE} --out state --time-format", "%d/%m/%y %H")
    result = cli.json("fit b.parquet c.csv --resume --out state")
    assert_batch_fit(result, sales[NUMERIC], sales.y, weights=0.5 ** (np.arange(600)[::-1] / 48))


def test_a_file_that_lacked_an_option_is_learned_once_it_is_given(cli, sales, assert_batch_fit):
    table = sales.assign(when=HOURS)
    table[:200].to_csv("a.csv", index=False)
    table[200:].to_csv("b.csv", index=False, date_format="%d/%m/%y_%H")
    cli(f"fit a.csv {BY_AGE} --out state")
    assert "--time-format" in cli("fit b.csv --resume --out state").err
    result = cli.json("fit b.csv --resume --out state --time-format %d/%m/%y_%H")
    assert_batch_fit(result, sales[NUMERIC], sales.y, weights=0.5 ** (np.arange(600)[::-1] / 48))
