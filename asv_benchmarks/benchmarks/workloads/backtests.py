"""Backtests: a fresh fit for every row, against the peers' recursive and rolling updates."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from streamridge import Backtest, Decay, KeyedRidge, StreamingRidge, Window

from ..sizes import scaled
from .data import ALPHA, Rows, agree, some_rows
from .inputs import POLARS_ONLINE, frame
from .kinds import Job, Race, Rival, Side

KEYS, HALF_LIFE, WINDOW = 500, 60, 252
HALF_LIVES, ALPHAS = (20, 60, 250), (0.01, 0.1, 1.0, 10.0)


@dataclass(frozen=True)
class Panel:
    """At each step in time, a row for each key."""

    rows: Rows
    n_keys: int

    @cached_property
    def keys(self):
        return np.arange(len(self.rows)) % self.n_keys

    @cached_property
    def table(self):
        return frame("polars", self.rows.columns | {"y": self.rows.y, "key": self.keys})

    @property
    def before_last(self):
        """The last row's key's earlier rows."""
        return self.rows[self.n_keys - 1 : -1 : self.n_keys]

    def last_prediction(self, half_life, alpha):
        past = self.before_last
        past = Rows(past.X, past.y, 0.5 ** (np.arange(len(past))[::-1] / half_life))
        centre, level = (np.average(values, axis=0, weights=past.weights) for values in (past.X, past.y))
        return level + (self.rows.X[-1] - centre) @ past.coef_from(*past.products, alpha)

    def last_std_errors(self, half_life):
        """Without a penalty."""
        past = self.before_last
        decay = 0.5 ** (np.arange(len(past))[::-1] / half_life)
        design, y = np.column_stack([np.ones(len(past)), past.X]) * decay[:, None] ** 0.5, past.y * decay**0.5
        spare_rows = decay.sum() ** 2 / (decay @ decay) - design.shape[1]
        variance = np.linalg.lstsq(design, y)[1] / spare_rows
        return np.sqrt(variance * np.diag(np.linalg.inv(design.T @ design)))[1:]

    def last_betas(self):
        return (past := self.before_last[-WINDOW:]).coef_from(*past.products, 0.0)


def panel(n, p, n_keys):
    n_keys = scaled(n_keys)
    return Panel(some_rows(max(scaled(n) // n_keys, 1000) * n_keys, p), n_keys)


def backtest(data, template, coef=False, statistics=False, **settings):
    keys = {"keys": data.keys} if data.n_keys > 1 else {}
    template = KeyedRidge(template) if keys else template
    return lambda: Backtest(template, **settings).run(
        data.rows.X, data.rows.y, coef=coef, statistics=statistics, **keys
    )


def decay(data, solver="auto"):
    run = backtest(data, StreamingRidge(ALPHA, memory=Decay(HALF_LIFE), solver=solver))
    return Job(run, lambda: agree(run().predictions[-1], data.last_prediction(HALF_LIFE, ALPHA)))


def robust(data):
    template = StreamingRidge(ALPHA, memory=Decay(HALF_LIFE), robust=True)
    run = backtest(data, template)

    def check():
        live, past = template.blank(), data.before_last
        for x, label in zip(past.X, past.y, strict=True):
            live.update_one(x, label)
        agree(run().predictions[-1], live.predict_one(data.rows.X[-1]))

    return Job(run, check)


def rolling(data):
    run = backtest(data, StreamingRidge(0, memory=Window(WINDOW, 1)), coef=True, min_rows=WINDOW)
    return Job(run, lambda: agree(run().coef[-1], data.last_betas()))


def with_statistics(data):
    run = backtest(data, StreamingRidge(0, memory=Decay(HALF_LIFE)), coef=True, statistics=True, min_rows=20)
    return Job(run, lambda: agree(run().std_errors[-1], data.last_std_errors(HALF_LIFE)))


def grid(data):
    run = backtest(data, StreamingRidge(), memories=[Decay(rows) for rows in HALF_LIVES], alphas=ALPHAS)
    expected = [[data.last_prediction(half_life, alpha) for alpha in ALPHAS] for half_life in HALF_LIVES]
    return Job(run, lambda: agree(run().predictions[-1], expected))


def polars_ols(data, method, **settings):
    import polars
    import polars_ols  # noqa: F401 - it adds the `least_squares` namespace

    fit = getattr(polars.col("y").least_squares, method)(*data.rows.names, add_intercept=True, **settings)
    table, expression = data.table, fit.over("key") if data.n_keys > 1 else fit
    return lambda: table.select(expression).to_series()


def polars_ols_decay(data):
    """Its prior fades, and each row is in the fit that predicts it, so it only comes near."""
    run = polars_ols(data, "rls", half_life=HALF_LIFE)

    def check():
        recent = slice(-len(data.rows) // 4, None)
        assert np.mean((run().to_numpy() - data.rows.y)[recent] ** 2) < 2

    return Job(run, check)


def polars_ols_rolling(data):
    """Each row is in its own window."""
    run = polars_ols(data, "rolling_ols", window_size=WINDOW, min_periods=WINDOW, mode="coefficients")
    return Job(run, lambda: agree([*run()[-1 - data.n_keys].values()][:-1], data.last_betas()))


def polars_online_grid(data):
    """It too solves at every row. Its penalty is on the scale of means, so it only comes near."""
    import polars_online

    spec = polars_online.spec.ewridge(
        "grid",
        targets=["y"],
        features=data.rows.names,
        group="key" if data.n_keys > 1 else None,
        half_life=[float(rows) for rows in HALF_LIVES],
        ridge=[alpha / 100 for alpha in ALPHAS],
        solve_every=0,
    )
    table = data.table

    def run():
        return polars_online.ModelBank([spec]).fit_predict(table)

    def check():
        predictions = [value for name, value in run()["grid"][-1].items() if name.startswith("pred")]
        assert len(predictions) == len(HALF_LIVES) * len(ALPHAS)
        assert np.abs(np.subtract(predictions, data.last_prediction(HALF_LIFE, ALPHA))).max() < 2

    return Job(run, check)


def polars_online_statistics(data):
    """Each row is in the fit whose errors it is given, so it only comes near."""
    import polars_online

    spec = polars_online.spec.ewridge(
        "fit",
        targets=["y"],
        features=data.rows.names,
        group="key" if data.n_keys > 1 else None,
        half_life=float(HALF_LIFE),
        solve_every=0,
        coef_every=1,
        emit_se_coef=True,
        emit_sigma=True,
    )
    table = data.table

    def run():
        return polars_online.ModelBank([spec]).fit_predict(table)

    def check():
        np.testing.assert_allclose(run()["fit"][-1]["se_coef"][1:], data.last_std_errors(HALF_LIFE), rtol=0.2)

    return Job(run, check)


RECURSIVE = Side("polars-ols rls", polars_ols_decay)

BACKTESTS = [
    *(
        Race(f"backtest {what} p={p}", partial(panel, n, p, n_keys), decay, (Rival(RECURSIVE, faster),))
        for what, n_keys, p, n, faster in [
            ("500 keys", KEYS, 5, 2_000_000, 15),
            ("500 keys", KEYS, 20, 1_000_000, 8),
            ("500 keys", KEYS, 50, 500_000, 3),
            ("one stream", 1, 5, 2_000_000, 10),
            ("one stream", 1, 20, 1_000_000, 5),
        ]
    ),
    Race(
        "rolling betas 500 keys p=5",
        partial(panel, 2_000_000, 5, KEYS),
        rolling,
        (Rival(Side("polars-ols rolling_ols", polars_ols_rolling), 10),),
    ),
    Race(
        "backtest with statistics 500 keys p=5",
        partial(panel, 500_000, 5, KEYS),
        with_statistics,
        (Rival(Side(POLARS_ONLINE.name, polars_online_statistics), 3),),
    ),
    Race(
        "robust backtest 500 keys p=5",
        partial(panel, 500_000, 5, KEYS),
        robust,
        (Rival(Side("our plain backtest", decay), within=1.5),),
    ),
    *(
        Race(
            f"backtest with {solver} 500 keys p=20",
            partial(panel, 500_000, 20, KEYS),
            partial(decay, solver=solver),
            (Rival(Side("our cholesky", decay), within=4),),
        )
        for solver in ("qr", "cg")
    ),
    Race(
        "backtest a 3 x 4 grid p=5",
        partial(panel, 500_000, 5, KEYS),
        grid,
        (Rival(Side(POLARS_ONLINE.name, polars_online_grid), 15),),
    ),
]
