"""--key: each key gets the fit of its own rows, in every subcommand."""

import io
import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import Ridge

from streamridge import KeyedRidge, StreamingRidge

NUMERIC = ["price", "load"]
FIT = "--target y --features price,load"

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture
def stores(sales):
    table = sales.assign(store=sales["count"] // 1000)
    table[:250].to_csv("early.csv", index=False)
    table[250:].to_parquet("late.parquet")
    table.to_csv("all.csv", index=False)
    return table


def own_predictions(table, key):
    fits = (
        pd.Series(Ridge().fit(own[NUMERIC], own.y).predict(own[NUMERIC]), own.index) for _, own in table.groupby(key)
    )
    return pd.concat(fits).sort_index()


def printed(outcome):
    return pd.read_csv(io.StringIO(outcome.out))


@pytest.mark.parametrize("key", ["region", "store", "region,store"])
@pytest.mark.parametrize(
    "commands",
    [
        ["fit early.csv {new} --out state", "fit early.csv late.parquet --resume --out state"],
        ["fit early.csv {new} --out state", "fit late.parquet {new} --out other", "merge state other --out state"],
    ],
    ids=["resumed", "merged"],
)
def test_each_key_has_the_fit_of_its_rows(cli, stores, assert_batch_fit, key, commands):
    for command in commands:
        cli(command.format(new=f"{FIT} --key {key}"))
    groups = stores.groupby(key.split(","))
    entries = cli.json("show state")["keys"]
    assert len(entries) == groups.ngroups
    for entry in entries:
        own = groups.get_group(tuple(entry["key"]) if "," in key else (entry["key"],))
        assert_batch_fit(entry, own[NUMERIC], own.y)
    expected = own_predictions(stores, key.split(","))
    np.testing.assert_allclose(printed(cli("predict state all.csv")).predicted_y, expected, rtol=1e-9)
    assert cli.json("score state all.csv")["targets"]["y"]["mae"] == pytest.approx((expected - stores.y).abs().mean())


def test_the_key_is_no_feature_and_many_keys_are_listed_by_show(cli, stores):
    lines = cli("fit all.csv --target y --key count --exclude store --out state").out.splitlines()
    assert lines[0].split() == ["key", "target", "intercept", "price", "load"]
    assert lines[-1].startswith(f"and {stores['count'].nunique() - 20} more keys")
    assert len(cli("show state").out.splitlines()) == 1 + stores["count"].nunique()


def test_rows_without_a_key_or_its_model_are_left_out(cli, stores):
    Path("a.csv").write_text("region,price,load,y\nnorth,1,2,3\n,1,2,3\nwest,1,2,3\n")
    cli(f"fit all.csv {FIT} --key region --out state")
    outcome = cli("predict state a.csv")
    assert printed(outcome).predicted_y.isna().tolist() == [False, True, True]
    assert "the key has no model (1 row; at a.csv line 4, 'west')" in outcome.err
    assert cli.json("fit a.csv --resume --out state")["left_out"]["rows"] == 1


def test_a_key_that_cannot_be_solved_blocks_no_other(cli):
    text = b"g,x,w,y\na,1,1,2\na,2,1,4\nb,1,0,1\n"
    entries = cli.json("fit - --target y --key g --weights w --alpha 0 --out state", stdin=text)["keys"]
    slopes = {entry["key"]: entry["targets"]["y"]["coef"]["x"] for entry in entries}
    assert (slopes["a"], slopes.get("b")) == (pytest.approx(2), None)
    assert "No fit for 1 key, such as 'b': no data" in cli("show state").out
    assert printed(cli("predict state -", stdin=text)).predicted_y.isna().tolist() == [False, False, True]


def test_intervals_are_each_key_s_own(cli, stores):
    cli("fit all.csv --target y --features load --key region --alpha 0 --out state")
    own = stores[stores.region == "south"]
    reference = sm.OLS(own.y, sm.add_constant(own.load)).fit().get_prediction().conf_int(obs=True, alpha=0.1)
    bounds = printed(cli("predict state all.csv --interval 0.9"))[["lower_y", "upper_y"]]
    np.testing.assert_allclose(bounds.loc[own.index], reference, rtol=1e-8)


def test_tuning_saves_its_choice(cli, stores, assert_batch_fit):
    result = cli.json(f"fit all.csv {FIT} --key store --tune --alphas 0.5,1e9 --out state")
    assert result["tuning"]["best_alpha"] == 0.5
    for entry in cli.json("show state")["keys"]:
        own = stores[stores.store == entry["key"]]
        assert_batch_fit(entry, own[NUMERIC], own.y, alpha=0.5)


@pytest.mark.parametrize("as_key", [int, str])
def test_what_python_saved_keeps_its_kind_of_key(cli, stores, as_key):
    keyed = KeyedRidge(StreamingRidge())
    keyed.update(stores[NUMERIC][:250], stores.y[:250], keys=list(map(as_key, stores.store[:250])))
    keyed.save("state")
    assert "give --key" in cli.error("fit late.parquet --resume --out state")
    cli("fit late.parquet --key store --resume --out state")
    assert "cannot change the key" in cli.error("fit all.csv --key region --as-new --resume --out state")
    KeyedRidge.load("state").solve().save("model")
    predictions = printed(cli("predict model all.csv --key store"))
    np.testing.assert_allclose(predictions.predicted_y, own_predictions(stores, "store"), rtol=1e-9)
    assert "has no model" in cli("predict model - --key store", stdin=b"store,price,load\n9,1,2\n").err
    assert "--interval needs" in cli.error("predict model all.csv --key store --interval 0.9")


def test_the_export_joins_rows_to_their_key_s_coefficients(cli, stores):
    stores.assign(store=stores.store.astype(str).replace("2", "2b")).to_csv("a.csv", index=False)
    cli(f"fit a.csv {FIT} --key store --out state")
    assert set(json.loads(cli("export state").out)["keys"]) == {0, 1, "2b"}
    assert "--table FILE" in cli.error("export state --sql duckdb")
    query = cli("export state --sql duckdb --table fits.parquet").out
    tables = "events AS (FROM read_csv('a.csv', nullstr='')), coefficients AS (FROM 'fits.parquet')"
    predictions = duckdb.sql(f"WITH {tables} SELECT prediction FROM ({query}) ORDER BY y").fetchall()
    np.testing.assert_allclose(np.ravel(predictions), own_predictions(stores, "store")[stores.y.argsort()], rtol=1e-9)


def test_keyed_and_plain_states_do_not_merge(cli, stores):
    cli(f"fit early.csv {FIT} --key store --out keyed")
    cli(f"fit late.parquet {FIT} --out plain")
    assert "cannot merge plain" in cli.error("merge keyed plain --out both")


@pytest.mark.parametrize("starter", ["python", "command"])
def test_a_day_is_one_key_however_it_is_spelled(cli, stores, starter):
    table = stores.assign(day=pd.Timestamp("2025-05-13") + pd.to_timedelta(stores.store, "D"))
    if starter == "python":
        keyed = KeyedRidge(StreamingRidge())
        keyed.update(table[NUMERIC][:200], table.y[:200], keys=table.day[:200].dt.date)
        keyed.save("state")
    else:
        table[:200].to_csv("first.csv", index=False)
        cli(f"fit first.csv {FIT} --key day --out state")
    table[200:400].to_parquet("typed.parquet")
    table[400:].to_csv("zoned.csv", index=False, date_format="%Y-%m-%dT02:00+02:00")
    entries = cli.json("fit typed.parquet zoned.csv --key day --resume --out state")["keys"]
    assert sorted(entry["key"] for entry in entries) == ["2025-05-13", "2025-05-14", "2025-05-15"]
    table.to_csv("days.csv", index=False)
    expected = own_predictions(table, "day")
    np.testing.assert_allclose(printed(cli("predict state days.csv")).predicted_y, expected, rtol=1e-9)
    model = KeyedRidge.load("state").solve()
    np.testing.assert_allclose(model.predict(table[NUMERIC], keys=table.day), expected, rtol=1e-9)
