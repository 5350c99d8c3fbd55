"""`score` against scikit-learn's metrics."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import Ridge


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("weights", [None, "count"])
def test_errors_on_new_rows(cli, sales, weights):
    sales["y"] += 1e7
    train, test = sales[:300], sales[300:].copy()
    test.loc[310, "y"], test.loc[320, "price"] = np.nan, np.nan
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    cli("fit train.csv --target y,load --features price --out state", *["--weights", weights] * bool(weights))
    result = cli.json("score state test.csv")
    assert result["left_out"]["rows"] == 1
    for target in ("y", "load"):
        rows = test.dropna(subset=["price", target])
        predicted = Ridge().fit(train[["price"]], train[target], train.get(weights)).predict(rows[["price"]])
        pair, weighting = (rows[target], predicted), {"sample_weight": rows.get(weights)}
        assert result["targets"][target] == pytest.approx(
            {
                "rows": len(rows),
                "rmse": metrics.root_mean_squared_error(*pair, **weighting),
                "mae": metrics.mean_absolute_error(*pair, **weighting),
                "bias": np.average(predicted - rows[target], weights=rows.get(weights)),
                "r2": metrics.r2_score(*pair, **weighting),
            }
        )


def test_the_table_and_files_that_cannot_be_scored(cli):
    cli("fit - --target y --alpha 0 --out state", stdin=b"x,y\n1,2\n2,4\n3,6\n")
    table = cli("score state -", stdin=b"x,y\n1,4\n2,6\n").out
    assert [line.split() for line in table.splitlines()] == [
        ["target", "rows", "RMSE", "MAE", "bias", "R^2"],
        ["y", "2", "2", "2", "-2", "-3"],
    ]
    assert "has no column 'y'" in cli.error("score state -", stdin=b"x\n1\n")
    assert "no rows to score: 'y' is missing" in cli.error("score state -", stdin=b"x,y\n1,\n")
