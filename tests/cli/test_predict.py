"""`predict`: one output row per input row, equal to scikit-learn's."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import Ridge

from streamridge import StreamingRidge, load


@pytest.fixture
def expected(cli, sales):
    """The predictions of the model that is now in `state`."""
    cli("fit sales.csv --target y --categorical region --out state")
    features = pd.get_dummies(sales.drop(columns="y"))
    return Ridge().fit(features, sales.y).predict(features)


def printed(outcome):
    return pd.read_csv(io.StringIO(outcome.out))


@pytest.mark.usefixtures("small_blocks")
def test_files_of_any_column_order_and_without_the_target(cli, sales, expected):
    sales[["count", "load", "region", "price"]].to_parquet("new.parquet")
    outcome = cli("predict state new.parquet -", stdin=Path("sales.csv").read_bytes())
    np.testing.assert_allclose(printed(outcome).predicted_y, np.tile(expected, 2), rtol=1e-9)


def test_unusable_rows_keep_their_place_and_get_no_number(cli, sales, expected):
    sales.loc[2, "load"], sales.loc[5, "price"], sales.loc[9, "region"] = np.nan, 1e300, ""
    sales.to_csv("new.csv", index=False)
    expected[[2, 5, 9]] = np.nan
    outcome = cli("predict state new.csv")
    np.testing.assert_allclose(printed(outcome).predicted_y, expected, rtol=1e-9)
    assert "No prediction for 3 rows" in outcome.err
    records = list(map(json.loads, cli("predict state new.csv --json --keep region").out.splitlines()))
    assert records[1:3] == [
        {"region": sales.region[1], "predicted_y": pytest.approx(expected[1])},
        {"region": sales.region[2], "predicted_y": None},
    ]


def test_a_blank_line_in_a_single_column_keeps_its_place(cli):
    cli("fit - --target y --alpha 0 --out state", stdin=b"x,y\n1,2\n2,4\n3,6\n")
    np.testing.assert_allclose(printed(cli("predict state -", stdin=b"x\n1\n\n3\n")).predicted_y, [2, np.nan, 6])


def test_a_new_level_is_mentioned(cli, sales, expected):
    outcome = cli("predict state -", stdin=b"region,price,load,count\nwest,1,2,3\n")
    assert "never saw, such as 'west'" in outcome.err
    assert printed(outcome).predicted_y.notna().all()


def test_kept_cells_stay_text_in_a_spreadsheet(cli, sales, expected):
    ids = ["007", "-5", '=SUM(A1,"x")', "@home", "+x"]
    sales[:5].assign(**{"=id": ids}).to_csv("new.csv", index=False)
    cli("predict state new.csv --keep =id --out predictions.csv")
    written = [row[0] for row in csv.reader(Path("predictions.csv").read_text().splitlines())]
    assert written == ["'=id", "007", "-5", '\'=SUM(A1,"x")', "'@home", "'+x"]


@pytest.mark.usefixtures("small_blocks")
def test_a_kept_feature_keeps_its_spelling(cli, sales, expected):
    sales.to_csv("new.csv", index=False, float_format="%.5f")
    kept = [line.split(",")[0] for line in cli("predict state new.csv --keep load").out.splitlines()]
    assert kept == ["load", *map("{:.5f}".format, sales.load)]


def test_a_failure_leaves_the_earlier_output(cli, sales, expected):
    Path("predictions.csv").write_text("earlier")
    Path("bad.csv").write_text("region,price,load,count\nnorth,1,,3\n")
    files = set(Path().iterdir())
    assert "bad.csv line 2" in cli.error("predict state sales.csv bad.csv --strict --out predictions.csv")
    assert "also uses it" in cli.error("predict state sales.csv --out state")
    assert Path("predictions.csv").read_text() == "earlier"
    assert set(Path().iterdir()) == files


def test_a_model_from_python_with_whole_number_levels_and_two_targets(cli, sales):
    table = sales.assign(size=sales["count"] // 1000)
    table.to_csv("new.csv", index=False)
    ridge = StreamingRidge(categorical=["size"])
    ridge.update(table[["size", "price"]], table[["y", "load"]])
    ridge.solve().save("model")
    features = pd.get_dummies(table[["size", "price"]], columns=["size"])
    predictions = printed(cli("predict model new.csv"))
    assert list(predictions) == ["predicted_y", "predicted_load"]
    np.testing.assert_allclose(predictions, Ridge().fit(features, table[["y", "load"]]).predict(features), rtol=1e-7)


def test_intervals_equal_those_of_statsmodels(cli, sales):
    cli("fit sales.csv --target y --features load --alpha 0 --out state")
    reference = sm.OLS(sales.y, sm.add_constant(sales.load)).fit().get_prediction().conf_int(obs=True, alpha=0.1)
    bounds = printed(cli("predict state sales.csv --interval 0.9"))[["lower_y", "upper_y"]]
    np.testing.assert_allclose(bounds, reference, rtol=1e-8)
    assert "level" in cli.error("predict state sales.csv --interval 95")


@pytest.mark.parametrize("key", ["", "--key shop"])
def test_intervals_take_each_row_s_weight_from_the_column_of_the_fit(cli, sales, key):
    sales = sales.assign(w=np.resize([0.1, 1, 30], len(sales)), shop="one")
    sales.to_csv("weighted.csv", index=False)
    cli(f"fit weighted.csv --target y --features load --weights w --alpha 0 --out state {key}")
    load("state").solve(**({"statistics": True} if key else {})).save("model")
    reference = sm.WLS(sales.y, sm.add_constant(sales.load), sales.w).fit().get_prediction().conf_int(obs=True)
    for saved in "state", "model":
        bounds = printed(cli(f"predict {saved} weighted.csv --interval 0.95 {key}"))[["lower_y", "upper_y"]]
        np.testing.assert_allclose(bounds, reference, rtol=1e-8)

    sales.drop(columns="w").to_csv("plain.csv", index=False)
    assert "no column 'w', the weights of the fit" in cli.error("predict state plain.csv --interval 0.95")
    assert printed(cli("predict state plain.csv")).predicted_y.notna().all()
    sales[:4].assign(w=[0.1, 0, -1, None]).to_csv("odd.csv", index=False)
    outcome = cli("predict state odd.csv --interval 0.95")
    assert printed(outcome).lower_y.notna().tolist() == [True, False, False, False]
    assert "a weight above 0" in outcome.err


def test_alpha_can_be_overridden(cli, sales):
    cli("fit sales.csv --target y --features load --out state")
    reference = Ridge(alpha=300).fit(sales[["load"]], sales.y).predict(sales[["load"]])
    np.testing.assert_allclose(printed(cli("predict state sales.csv --alpha 300")).predicted_y, reference, rtol=1e-9)
