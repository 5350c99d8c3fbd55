"""`fit`, `merge` and `show` against batch fits, and the safety of state files."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_score

from streamridge import StreamingRidge

NUMERIC = ["price", "load", "count"]


def test_the_saved_state_opens_in_python(cli, sales):
    outcome = cli("fit sales.csv --target y --alpha 3 --solver qr --out state")
    model = StreamingRidge.load("state").solve()
    reference = Ridge(alpha=3).fit(sales[NUMERIC], sales.y)
    np.testing.assert_allclose(model.coef, reference.coef_, rtol=1e-9)
    np.testing.assert_allclose(model.predict(sales), reference.predict(sales[NUMERIC]), rtol=1e-9)
    assert model.report.solver == "qr"
    assert outcome.out == f"{model.summary()}\n".replace("alpha=0", "--alpha 0") == cli("show state").out
    assert "'region' holds text" in outcome.err
    assert "Learned 600 rows" in outcome.err


@pytest.mark.parametrize(
    ("options", "features"),
    [
        ("--features load,price", ["load", "price"]),
        ("--features load --features price", ["load", "price"]),
        ("--exclude count,region", ["price", "load"]),
    ],
)
def test_choosing_features(cli, sales, assert_batch_fit, options, features):
    result = cli.json(f"fit sales.csv --target y {options}")
    assert result["features"] == features
    assert result["left_out"]["columns"] == {}
    assert_batch_fit(result, sales[features], sales.y)


def test_a_name_with_a_comma(cli, sales):
    sales.rename(columns={"y": "cost, net"}).to_csv("a.csv", index=False)
    assert list(cli.json("fit a.csv --target", "cost, net")["targets"]) == ["cost, net"]


def test_weights(cli, sales, assert_batch_fit):
    sales.loc[7, "count"] = -1
    sales.to_csv("a.csv", index=False)
    result, kept = cli.json("fit a.csv --target y --weights count"), sales.drop(7)
    assert_batch_fit(result, kept[["price", "load"]], kept.y, weights=kept["count"])
    assert result["left_out"]["row_reasons"][0]["first"].startswith("a.csv line 9: the weight is -1")


def test_a_row_that_lacks_one_target_teaches_the_other(cli, sales, assert_batch_fit):
    sales.assign(y=sales.y.mask(sales.index < 50)).to_csv("a.csv", index=False)
    result = cli.json("fit a.csv --target y,load --alpha 1,20 --out state")
    assert_batch_fit(result, sales[50:][["price", "count"]], sales.y[50:])
    assert_batch_fit(result, sales[["price", "count"]], sales.load, alpha=20)
    assert cli.json("show state")["targets"] == result["targets"]


def test_no_intercept_and_standardize(cli, sales):
    plain = cli.json("fit sales.csv --target y --no-intercept")["targets"]["y"]
    reference = Ridge(fit_intercept=False).fit(sales[NUMERIC], sales.y)
    np.testing.assert_allclose(list(plain["coef"].values()), reference.coef_, rtol=1e-9)
    scaled, sd = cli.json("fit sales.csv --target y --standardize")["targets"]["y"], sales[NUMERIC].std(ddof=0)
    reference = Ridge().fit(sales[NUMERIC] / sd, sales.y)
    np.testing.assert_allclose(list(scaled["coef"].values()), reference.coef_ / sd, rtol=1e-9)


@pytest.mark.usefixtures("small_blocks")
def test_forgetting_by_rows(cli, sales, assert_batch_fit):
    weights = 0.5 ** (np.arange(600)[::-1] / 100)
    assert_batch_fit(cli.json("fit sales.csv --target y --half-life 100"), sales[NUMERIC], sales.y, weights=weights)
    assert_batch_fit(cli.json("fit sales.csv --target y --window 200 --step 50"), sales[NUMERIC][400:], sales.y[400:])


def test_tuning_equals_cross_validation_and_is_saved(cli, sales, assert_batch_fit):
    alphas, split = [0.01, 3, 500], PredefinedSplit(np.arange(600) % 4)
    errors = [
        -cross_val_score(Ridge(alpha), sales[NUMERIC], sales.y, cv=split, scoring="neg_mean_squared_error").mean()
        for alpha in alphas
    ]
    result = cli.json("fit sales.csv --target y --folds 4 --tune --alphas 0.01,3,500 --out state --plot curve.png")
    np.testing.assert_allclose(result["tuning"]["errors"], errors, rtol=1e-8)
    assert_batch_fit(result, sales[NUMERIC], sales.y, alpha=alphas[np.argmin(errors)])
    assert StreamingRidge.load("state").solve().alpha == alphas[np.argmin(errors)]
    assert Path("curve.png").read_bytes().startswith(b"\x89PNG")


def test_show_solves_again_without_changing_the_state(cli, sales, assert_batch_fit):
    cli("fit sales.csv --target y --out state")
    saved = Path("state").read_bytes()
    assert_batch_fit(cli.json("show state --alpha 40 --solver cg"), sales[NUMERIC], sales.y, alpha=40)
    assert "generalised cross-validation" in cli("show state --tune").out
    assert Path("state").read_bytes() == saved


def test_show_opens_what_python_saved(cli, sales, assert_batch_fit):
    ridge = StreamingRidge()
    ridge.update(sales[NUMERIC], sales.y)
    ridge.solve().save("model")
    assert_batch_fit(cli.json("show model"), sales[NUMERIC], sales.y)
    assert "fitted model" in cli.error("show model --alpha 2")
    assert "fitted model" in cli.error("fit sales.csv --resume --out model")


@pytest.mark.parametrize(
    "commands",
    [
        ["fit early.csv late.parquet {new} --out state"],
        ["fit early.csv {new} --out state", "fit late.parquet --resume --out state"],
        ["fit early.csv {new} --resume --out state", "fit early.csv late.parquet {new} --resume --out state"],
        ["fit early.csv {new} --out state", "fit late.parquet {new} --out other", "merge state other --out state"],
    ],
    ids=["together", "resumed", "the same command again", "merged"],
)
def test_two_files_give_the_fit_of_all_their_rows(cli, sales, assert_batch_fit, commands):
    sales[:250].to_csv("early.csv", index=False)
    sales[250:][sales.columns[::-1]].to_parquet("late.parquet")
    for command in commands:
        cli(command.format(new="--target y --categorical region --alpha 5"))
    result = cli.json("show state")
    assert result["n_rows"] == 600
    assert_batch_fit(result, pd.get_dummies(sales.drop(columns="y"), prefix_sep="="), sales.y, alpha=5)


def test_names_match_across_files_whatever_their_case(cli, sales, assert_batch_fit):
    sales[:250].assign(extra="").to_csv("early.csv", index=False)
    sales[250:].rename(columns=str.upper).assign(extra=1).to_csv("late.csv", index=False)
    result = cli.json("fit early.csv late.csv --target Y")
    assert_batch_fit(result, sales[NUMERIC], sales.y)
    assert "holds numbers in late.csv" in result["left_out"]["columns"]["extra"]


def test_a_file_that_grew_and_moved_gives_only_its_new_rows(cli, sales, assert_batch_fit):
    sales.loc[[3, 400], "load"] = np.nan
    sales[:250].to_csv("log.csv", index=False)
    cli("fit log.csv --target y --out state")
    Path("archive").mkdir()
    sales.to_csv("archive/log.csv", index=False)
    result = cli.json("fit archive/log.csv --resume --out state")
    assert (result["learned"], result["replayed"]) == (349, 250)
    assert result["left_out"]["row_reasons"] == [
        {"reason": "'load' is missing", "rows": 1, "first": "archive/log.csv line 402"}
    ]
    assert_batch_fit(result, sales.dropna()[NUMERIC], sales.dropna().y)


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("fit sales.csv", "give --target NAME; sales.csv has 'region', 'price'"),
        ("fit sales.csv --target prize", "did you mean 'price'?"),
        ("fit sales.csv --target region", "holds text"),
        ("fit sales.csv --target y --features region", "--categorical"),
        ("fit sales.csv --target y --features y,load", "both a target and a feature"),
        ("fit sales.csv --target y --exclude price,load,count", "no column of numbers"),
        ("fit sales.csv absent.csv --target y", "absent.csv: No such file"),
        ("fit sales.csv narrow.csv --target y", "narrow.csv has no column 'load'"),
        ("fit sales.csv --target y --alpha -1", "expected numbers of 0 or more"),
        ("fit sales.csv --target y --alpha 1,2", "alpha"),
        ("fit sales.csv --target y --alpha 1 --tune", "not allowed with"),
        ("fit sales.csv --target y --alphas 1,2", "--tune"),
        ("fit sales.csv --target y --solver nonesuch", "nonesuch"),
        ("fit sales.csv --target y --half-life 7days", "7d"),
        ("fit sales.csv --target y --half-life 7d", "--time"),
        ("fit sales.csv --target y --time count", "--half-life"),
        ("fit sales.csv --target y --window 100", "--step"),
        ("fit sales.csv --target y --plot curve.txt", ".png"),
        ("fit sales.csv --target y --encoding klingon", "not a text encoding"),
        ("fit sales.csv --target y --encoding utf-16", "is not utf-16 text"),
        ("fit sales.csv --target y --separator §", "ASCII"),
        ("fit sales.csv --target y --time-format %d/%M/%Y_%H:%M", "expected a format"),
        ("fit sales.csv --resume --target load", "cannot change the targets"),
        ("fit sales.csv --resume --features load", "cannot change the features"),
        ("fit sales.csv --resume --categorical region", "cannot change the categorical"),
        ("fit sales.csv --resume --half-life 10", "cannot change"),
        ("fit sales.csv --resume --key region", "--key does not apply"),
        ("fit sales.csv --target y --terms sales.csv", "cannot read terms from sales.csv"),
        ("fit sales.csv --target y --lines 9-3", "such as 1-120"),
        ("fit fresh.csv narrow.csv --resume", "narrow.csv has no column 'load'"),
        ("merge state state", "cannot merge state"),
        ("merge state sales.csv", "cannot open sales.csv as a state"),
    ],
)
def test_an_error_is_one_line_and_leaves_the_state_as_it_was(cli, sales, command, complaint):
    cli("fit sales.csv --target y --out state")
    shutil.copy("sales.csv", "fresh.csv")
    sales.drop(columns="load").to_csv("narrow.csv", index=False)
    Path(".state.lock").touch()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert complaint in cli.error(f"{command} --out state {'' if '--resume' in command else '--overwrite'}")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("out", "complaint"),
    [("sales.csv", "also uses it"), ("other.csv", "not a sound state"), (".", "ordinary file"), ("a/b", "no writable")],
)
def test_a_state_replaces_nothing_but_a_state(cli, sales, out, complaint):
    data = Path(shutil.copy("sales.csv", "other.csv")).read_bytes()
    assert complaint in cli.error(f"fit sales.csv --target y --out {out}")
    assert Path("sales.csv").read_bytes() == Path("other.csv").read_bytes() == data


def test_robust_weighs_down_absurd_rows_counts_them_and_is_remembered(cli, sales):
    sales.assign(y=sales.y.mask(sales.index % 100 == 50, 65535)).to_csv("dirty.csv", index=False)
    lines = Path("dirty.csv").read_text().splitlines(keepends=True)
    Path("early.csv").write_text("".join(lines[:401]))
    assert abs(cli.json("fit dirty.csv --target y")["targets"]["y"]["coef"]["load"] + 2) > 10
    first = cli.json("fit early.csv --target y --categorical region --robust --out state")
    second = cli.json("fit dirty.csv --resume --out state")
    assert second["targets"]["y"]["coef"]["load"] == pytest.approx(-2, abs=0.15)
    assert (first["downweighted"], second["downweighted"]) == (pytest.approx(5, abs=1), pytest.approx(3, abs=1))
    assert second["notes"][-1] == f"--robust took over half the weight of {second['downweighted']} rows"


WRITERS = {
    "fit sales.csv --target y": "--resume",
    "merge a b": "name it among the states",
    "backtest sales.csv --target y": "--overwrite",
}


@pytest.fixture
def states(cli, sales):
    for name, rows in {"a": sales[:250], "b": sales[250:], "state": sales[::3]}.items():
        rows.to_csv(f"{name}.csv", index=False)
        cli(f"fit {name}.csv --target y --resume --out {name}")
    return Path("state").read_bytes()


@pytest.mark.parametrize(("command", "other_way"), WRITERS.items())
def test_a_state_is_replaced_only_on_request(cli, states, command, other_way):
    message = cli.error(f"{command} --out state")
    assert other_way in message
    assert "--overwrite" in message
    assert Path("state").read_bytes() == states
    cli(f"{command} --out state --overwrite")
    assert cli.json("show state")["n_rows"] == 600


@pytest.mark.parametrize(
    "command",
    [
        "predict a sales.csv --out",
        "export a --out",
        "export a --sql duckdb --table",
        "show a --plot",
        "fit sales.csv --target y --plot",
        "backtest sales.csv --target y --predictions",
    ],
)
def test_no_other_output_replaces_a_state(cli, states, command):
    assert "it is a state" in cli.error(f"{command} state")
    assert Path("state").read_bytes() == states


def test_rows_outlive_a_solver_that_fails(cli, sales):
    sales.assign(twin=sales.load).to_csv("a.csv", index=False)
    command = "fit a.csv --target y --alpha 0 --solver cholesky --out state"
    assert "the rows are saved" in cli.error(command)
    assert cli.json("show state --solver qr")["rank"] == 3
    assert "the rows are saved" not in cli.error(f"{command} --overwrite")


@pytest.mark.parametrize("options", ["--window 5", "--step 5", "--resume", "--alphas 1,2"])
def test_an_option_without_its_partner_is_wrong_usage(cli, sales, options):
    assert cli.run(f"fit sales.csv --target y {options}").status == 2
