"""--terms and `export`, against a design that is built by hand."""

import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.preprocessing import SplineTransformer

TERMS = """
terms = [
    { kind = "filled", name = "load" },
    { kind = "spline", name = "count", knots = [0, 1000, 3000] },
    { kind = "cyclic", name = "at", period = { days = 1 } },
    { kind = "cross", terms = [{ kind = "category", name = "region" }, "price"] },
]
"""

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture
def events(sales):
    Path("terms.toml").write_text(TERMS)
    table = sales.assign(
        load=sales.load.mask(sales.index % 9 == 0),
        region=sales.region.mask(sales.index % 11 == 0),
        at=pd.date_range("2024-03-13", periods=600, freq="5h"),
    )
    table.to_csv("events.csv", index=False, date_format="%d/%m/%Y %H:%M")
    return table


@pytest.fixture
def expected(events):
    angle = 2 * np.pi * events["at"].dt.hour / 24
    spline = SplineTransformer(knots=[[0], [1000], [3000]]).fit_transform(events[["count"]])
    slopes = pd.get_dummies(events.region, dummy_na=True).mul(events.price, axis=0)
    design = np.column_stack([events.load.fillna(0), events.load.isna(), spline, np.sin(angle), np.cos(angle), slopes])
    return Ridge(solver="svd").fit(design, events.y).predict(design)


def test_terms_are_saved_and_take_raw_rows(cli, events, expected):
    events[:200].to_parquet("early.parquet")
    events[200:].to_json("late.jsonl", orient="records", lines=True, date_format="iso")
    cli("fit early.parquet --target y --terms terms.toml --out state")
    assert cli.json("fit late.jsonl --resume --out state")["left_out"] == {"rows": 0, "row_reasons": [], "columns": {}}
    outcome = cli("predict state events.csv")
    np.testing.assert_allclose(pd.read_csv(io.StringIO(outcome.out)).predicted_y, expected, rtol=1e-7)
    assert outcome.err == ""


def test_a_word_is_not_filled_in_as_a_gap_is(cli):
    Path("terms.toml").write_text('terms = [{ kind = "filled", name = "x" }]')
    result = cli.json("fit - --target y --terms terms.toml", stdin=b"x,y\n1,2\nNA,3\noops,4\n2,4\n")
    assert (result["n_rows"], result["left_out"]["rows"]) == (3, 1)


@pytest.mark.parametrize(
    ("text", "options", "complaint"),
    [
        ('features = ["x"]', "", "expected only a list"),
        ('terms = [{ kind = "wavelet", name = "x" }]', "", "is not a term"),
        ('terms = ["prize"]', "", "did you mean 'price'?"),
        ('terms = ["region"]', "", 'kind "category"'),
        ('terms = ["price"]', "--features load", "declares all the features"),
        ('terms = ["price"]', "--resume", "cannot change"),
    ],
)
def test_terms_that_cannot_be_used(cli, sales, text, options, complaint):
    cli("fit sales.csv --target y --out state")
    Path("terms.toml").write_text(text)
    assert complaint in cli.error(f"fit sales.csv --target y --terms terms.toml --out state {options or '--overwrite'}")


def test_the_exported_sql_predicts(cli, events, expected):
    cli("fit events.csv --target y --terms terms.toml --out state")
    with closing(sqlite3.connect(":memory:")) as database:
        events.to_sql("events", database)
        rows = database.execute(f"SELECT {cli('export state --sql sqlite').out} FROM events").fetchall()
    np.testing.assert_allclose(np.ravel(rows), expected, rtol=1e-6)


def test_the_exported_json_has_the_fit_at_the_alpha_given(cli, sales):
    cli("fit sales.csv --target y,load --features price --out state")
    cli("export state --alpha 1e9 --out model.json")
    reference = Ridge(alpha=1e9).fit(sales[["price"]], sales[["y", "load"]])
    np.testing.assert_allclose(json.loads(Path("model.json").read_text())["coef"], reference.coef_, rtol=1e-9)
    assert "'load'" in cli.error("export state --sql duckdb")
    assert "price" in cli("export state --sql duckdb --target load").out
