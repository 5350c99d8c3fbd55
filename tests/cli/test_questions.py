"""Clustered errors, shared slopes, borrowing, sub-models and l1, against statsmodels, scikit-learn and NumPy."""

import hashlib
import io

import duckdb
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import ElasticNet, Lasso, Ridge

from streamridge import load

FEATURES = ["a", "b"]
FIT = "--target y --exclude name,user --alpha 0"

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture
def visits(cli):
    random = np.random.default_rng(0)
    user = random.integers(30, size=400)
    table = pd.DataFrame({"user": user, "name": [f"u{each}" for each in user]})
    table["a"], table["b"] = random.normal(size=30)[user] + random.normal(size=400), random.normal(size=400)
    table["y"] = table.a + 0.05 * table.b + random.normal(size=30)[user] + random.normal(size=400)
    table.to_csv("all.csv", index=False)
    table[:150].to_csv("early.csv", index=False)
    table[150:].to_parquet("late.parquet")
    return table


def assert_clustered(result, table, groups, features=FEATURES):
    ols = sm.OLS(table.y, sm.add_constant(table[features]))
    expected = ols.fit(cov_type="cluster", cov_kwds={"groups": np.asarray(groups)}, use_t=True)
    assert result["errors"] == "cluster"
    for name, figures in {"coef": expected.params, "std_errors": expected.bse, "p_values": expected.pvalues}.items():
        assert result["targets"]["y"][name] == pytest.approx(figures[features].to_dict(), rel=1e-8)


def predicted(outcome):
    return pd.read_csv(io.StringIO(outcome.out), skip_blank_lines=False).predicted_y.to_numpy()


def test_errors_clustered_by_a_column_which_is_then_no_feature(cli, visits):
    assert_clustered(cli.json("fit all.csv --target y --alpha 0 --cluster user --out s"), visits, visits.user)
    assert "values of 'user'" in cli("show s").out
    assert_clustered(cli.json("show s --features A"), visits, visits.user, ["a"])
    classical = sm.OLS(visits.y, sm.add_constant(visits[FEATURES])).fit().bse[FEATURES].to_dict()
    assert cli.json("show s --errors classical")["targets"]["y"]["std_errors"] == pytest.approx(classical)


def test_without_a_column_rows_are_dealt_to_the_folds(cli, visits):
    assert_clustered(cli.json(f"fit all.csv {FIT} --errors cluster --folds 40"), visits, visits.index % 40)


def test_a_cluster_keeps_its_fold_when_states_are_resumed_or_merged(cli, visits):
    folds = [int(hashlib.md5(name.encode()).hexdigest()[:8], 16) % 101 for name in visits.name]
    cli(f"fit early.csv {FIT} --cluster name --out early")
    cli(f"fit late.parquet {FIT} --cluster name --out late")
    cli("merge early late --out both")
    assert_clustered(cli.json("show both"), visits, folds)
    assert "cannot change the cluster" in cli.error("fit late.parquet --resume --cluster user --out early")
    assert_clustered(cli.json("fit late.parquet --resume --out early"), visits, folds)

    cli(f"fit early.csv {FIT} --errors cluster --out dealt")
    assert "no --cluster, and it has --cluster name" in cli.error("merge dealt late --out other")
    assert "cannot change the cluster" in cli.error("fit late.parquet --resume --cluster name --out dealt")


def test_the_output_says_that_values_share_folds(cli, visits):
    assert cli.json(f"fit all.csv {FIT} --cluster user --out s")["clusters"] == {"column": "user", "folds": 101}
    assert "over 101 folds (see --folds). Values that share a fold count as one cluster." in cli("show s").out


def test_a_row_without_its_cluster_is_left_out(cli, visits):
    visits.assign(user=visits.user.mask(visits.index == 0)).to_csv("all.csv", index=False)
    assert_clustered(cli.json(f"fit all.csv {FIT} --cluster user"), visits[1:], visits.user[1:])


def test_too_few_clusters_lose_no_rows(cli, visits):
    assert "too few clusters" in cli.error(f"fit all.csv {FIT} --cluster user --folds 3 --out s")
    assert cli.json("show s --errors classical")["n_rows"] == 400
    assert len(predicted(cli("predict s all.csv"))) == 400


def test_shared_slopes_in_every_subcommand(cli, visits):
    result = cli.json(f"fit all.csv {FIT} --key user --shared --errors cluster --out s")
    dummies = sm.OLS(visits.y, visits[FEATURES].join(pd.get_dummies(visits.user, dtype=float))).fit()
    intercepts = {entry["key"]: entry["targets"]["y"]["intercept"] for entry in result["keys"]}
    assert intercepts == pytest.approx(dummies.params.drop(FEATURES).to_dict())
    within = visits[[*FEATURES, "y"]] - visits.groupby("user")[[*FEATURES, "y"]].transform("mean")
    assert_clustered(result, within, visits.user)
    assert "clustered by key (30 clusters)" in cli("show s").out
    assert predicted(cli("predict s all.csv")) == pytest.approx(dummies.fittedvalues)
    assert cli.json("score s all.csv")["targets"]["y"]["r2"] == pytest.approx(dummies.rsquared)
    assert "share no slopes" in cli.error("predict s all.csv --interval 0.9")
    assert "coef" in cli.json("show s --no-shared")["keys"][0]["targets"]["y"]

    sql = cli("export s --sql duckdb --table fits.parquet").out
    tables = "events as (from 'all.csv'), coefficients as (from 'fits.parquet')"
    query = f"with {tables} select sum(prediction * y) from ({sql})"
    assert duckdb.sql(query).fetchall()[0][0] == pytest.approx(dummies.fittedvalues @ visits.y)

    load("s").solve_shared(errors="cluster").save("model")
    assert cli.json("show model")["targets"] == result["targets"]
    visits.assign(user=99)[:1].to_csv("new.csv", index=False)
    assert "the key has no model" in cli("predict s new.csv").err


def test_shared_slopes_clustered_by_groups_of_keys(cli, visits):
    table = visits.assign(town=visits.user // 3)
    table.to_csv("all.csv", index=False)
    result = cli.json("fit all.csv --target y --features a,b --alpha 0 --key user --shared --cluster town --folds 10")
    within = table[[*FEATURES, "y"]] - table.groupby("user")[[*FEATURES, "y"]].transform("mean")
    assert_clustered(result, within, table.town)


def test_each_key_s_statistics(cli, visits):
    result = cli.json(f"fit all.csv {FIT} --key user --statistics --out s")
    assert len(result["keys"]) == 30
    for entry in result["keys"]:
        own, fit = visits[visits.user == entry["key"]], entry["targets"]["y"]
        expected = sm.OLS(own.y, sm.add_constant(own[FEATURES])).fit()
        assert [fit["intercept_std_error"], *fit["std_errors"].values()] == pytest.approx(list(expected.bse))
        assert (fit["r2"], fit["residual_sd"] ** 2) == pytest.approx((expected.rsquared, expected.scale))
    assert cli("show s --statistics").out.split()[-5:] == ["std", "error", *(f"{error:.6g}" for error in expected.bse)]
    assert set(cli.json("show s")["keys"][0]["targets"]["y"]) == {"intercept", "coef"}

    assert "own fit has classical errors only" in cli.error("show s --statistics --errors cluster")

    load("s").solve(statistics=True).save("table")
    assert cli.json("show table")["keys"] == result["keys"]
    assert cli("predict table all.csv --key user --interval 0.9").out == cli("predict s all.csv --interval 0.9").out


def test_a_key_s_missing_errors_are_explained(cli, visits):
    visits.assign(parity=visits.index % 2).to_csv("levels.csv", index=False)
    outcome = cli("fit levels.csv --target y --exclude name --key user --categorical parity --alpha 0 --statistics")
    assert "only the differences between a category's levels" in outcome.out


def test_keys_borrow_and_an_unknown_key_gets_only_that(cli, visits):
    cli("fit early.csv --target y --exclude name --key user --borrow 20 --out s")
    assert "--borrow 20" in cli.error("fit late.parquet --resume --borrow 5 --out s")
    cli("fit late.parquet --resume --out s")
    new = visits[:3].assign(user=[3, 4, 99])
    new.to_csv("new.csv", index=False)
    fits = (Ridge().fit(visits[FEATURES], visits.y, (visits.user == user) + 20 / 400) for user in new.user)
    expected = [fit.predict(new[FEATURES])[row] for row, fit in enumerate(fits)]
    assert predicted(cli("predict s new.csv")) == pytest.approx(expected)
    bounds = pd.read_csv(io.StringIO(cli("predict s new.csv --interval 0.9").out))[["lower_y", "upper_y"]]
    assert pytest.approx(np.array(load("s").predict_interval(new, 0.9, keys=new.user))) == bounds.to_numpy().T
    sql = cli("export s --sql duckdb --table fits.parquet").out
    tables = "events as (from 'new.csv'), coefficients as (from 'fits.parquet')"
    exported = duckdb.sql(f'with {tables} select prediction from ({sql}) order by "user"').fetchall()
    assert np.ravel(exported) == pytest.approx(expected)


def test_l1_is_saved_and_can_be_changed(cli, visits):
    result = cli.json("fit all.csv --target y --features a,b --alpha 20 --l1 120 --out s")
    net = ElasticNet(alpha=80 / 400, l1_ratio=0.75, tol=1e-12).fit(visits[FEATURES], visits.y)
    assert list(result["targets"]["y"]["coef"].values()) == pytest.approx(net.coef_)
    assert predicted(cli("predict s all.csv")) == pytest.approx(net.predict(visits[FEATURES]))
    visits[["b"]].to_csv("b.csv", index=False)
    only_b = Ridge(20).fit(visits[["b"]], visits.y).predict(visits[["b"]])
    assert predicted(cli("predict s b.csv --l1 0 --features b")) == pytest.approx(only_b)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--shared", "--key"),
        ("--borrow 5", "give --key"),
        ("--key user --errors cluster", "add --shared"),
        ("--key user --borrow 5 --tune", "--folds 5"),
        ("--key user --cluster name", "give --folds K, or drop --cluster"),
        ("--key user --l1 1", "without --key"),
        ("--errors cluster --l1 1", "no standard errors"),
        ("--l1 1 --tune", "give --alpha"),
        ("--tune --l1s auto", "--folds 5"),
        ("--l1s auto --folds 5", "for --tune or --plot"),
        ("--key user --folds 5 --tune --l1s 1,2", "without --key"),
    ],
)
def test_questions_without_an_answer_are_refused_before_reading(cli, options, message):
    assert message in cli.error(f"fit - --target y {options}")


def test_a_state_without_folds_has_no_clusters(cli, visits):
    cli(f"fit all.csv {FIT} --out s")
    assert "--cluster NAME" in cli.error("show s --errors cluster")


def test_l1_is_tuned_on_the_folds_and_saved(cli, visits):
    l1s, X = [1, 40, 4000], visits[FEATURES]
    result = cli.json("fit all.csv --target y --cluster user --folds 5 --tune --alphas 0 --l1s 1,40,4000 --out s")

    def lasso(l1, rows):
        return Lasso(l1 / (2 * rows.sum()), tol=1e-12).fit(X[rows], visits.y[rows])

    def error(l1):
        held_out = [visits.user % 5 == fold for fold in range(5)]
        return sum(((lasso(l1, ~rows).predict(X[rows]) - visits.y[rows]) ** 2).sum() for rows in held_out) / 400

    errors = list(map(error, l1s))
    best = l1s[np.argmin(errors)]
    assert result["tuning"]["errors"] == [pytest.approx(errors)]
    assert result["tuning"]["best_l1"] == cli.json("show s")["targets"]["y"]["l1"] == best
    assert predicted(cli("predict s all.csv")) == pytest.approx(lasso(best, visits.user >= 0).predict(X))
    assert len(cli.json("show s --tune --l1s auto")["tuning"]["l1s"]) == 100
