"""Fits from raw events: many levels, and terms against pipelines that build the same design."""

import hashlib
import math
from bisect import bisect_right
from datetime import timedelta
from functools import cached_property, partial

import numpy as np
import scipy.sparse

from streamridge import StreamingRidge
from streamridge.terms import Category, Cross, Cyclic, Filled, Hashed, Spline

from ..sizes import narrowed, scaled
from .bulk import fit
from .data import ALPHA, agree
from .inputs import SparseRows
from .kinds import Job, Race, Rival, Side

NUMBERS = ["x0", "x1", "x2", "x3", "x4"]
KNOTS = [0.0, 10.0, 20.0, 30.0]
HARMONICS = 3
DAY = 86_400


class Panel:
    """Five numbers, with an effect for each firm and each year."""

    def __init__(self, firms):
        import pandas as pd

        n, rng = scaled(200_000, at_least=2000), np.random.default_rng(5)
        X, firm, year = rng.standard_normal((n, 5)), rng.integers(narrowed(firms), size=n), rng.integers(20, size=n)
        y = X @ np.arange(1, 6) + np.sin(firm) + year / 10 + rng.standard_normal(n)
        self.frame = pd.DataFrame(X, columns=NUMBERS).assign(firm=firm, year=2000 + year)
        indicators = [scipy.sparse.csr_array((np.ones(n), (np.arange(n), codes))) for codes in (firm, year)]
        self.rows = SparseRows(scipy.sparse.hstack([scipy.sparse.csr_array(X), *indicators], "csr"), y)


def fit_panel(panel):
    return fit(panel.rows, panel.frame, categorical=["firm", "year"])


def feols(panel):
    """It absorbs the effects without a penalty, so only its slopes are compared, and loosely."""
    import pyfixest

    frame = panel.frame.assign(y=panel.rows.y)

    def run():
        formula = f"y ~ {' + '.join(NUMBERS)} | firm + year"
        return pyfixest.feols(formula, frame, vcov="iid", lean=True, copy_data=False, store_data=False).coef()

    return Job(run, lambda: agree(run(), panel.rows.coef[:5], 1e-2))


class Events:
    """With no buckets there is no `sku`, and the design is narrow enough to be dense."""

    def __init__(self, n, buckets):
        import pandas as pd

        n, rng = scaled(n, at_least=1000), np.random.default_rng(6)
        self.buckets = narrowed(buckets)
        self.frame = frame = pd.DataFrame(
            {
                "price": rng.uniform(1, 9, n),
                "wind": np.where(rng.random(n) < 0.2, np.nan, rng.normal(5, 2, n)),
                "region": np.char.add("region ", rng.integers(10, size=n).astype(str)),
                "sku": np.char.add("sku-", rng.integers(5000, size=n).astype(str)),
                "temp": rng.uniform(-5, 35, n),
                "at": pd.to_datetime(1_700_000_000 + rng.integers(365 * DAY, size=n), unit="s"),
                "hour": rng.integers(24, size=n),
                "workingday": rng.integers(2, size=n),
            }
        )
        self.y = (frame["price"] + np.sin(frame["temp"] / 9) + frame["hour"] / 9 + rng.standard_normal(n)).to_numpy()
        self.terms = [
            "price",
            Filled("wind"),
            Category("region"),
            *([Hashed("sku", self.buckets)] if buckets else []),
            Spline("temp", KNOTS),
            Cyclic("at", timedelta(days=1), HARMONICS),
            Cross(Category("hour"), "workingday"),
        ]

    @cached_property
    def records(self):
        return [event | {"at": event["at"].to_pydatetime()} for event in self.frame.to_dict("records")]

    @cached_property
    def design(self):
        return SparseRows(
            scipy.sparse.csr_array(transformer(self.buckets, sparse=True).fit_transform(self.frame)), self.y
        )


def bucket_of(text, buckets):
    return int(hashlib.md5(text.encode()).hexdigest()[:8], 16) % buckets


def transformer(buckets, sparse):
    """The design of the terms, by scikit-learn's own steps where it has them and by whole columns where not."""
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, SplineTransformer

    def indicators(codes, values, width):
        matrix = scipy.sparse.csr_array((values, codes, np.arange(len(codes) + 1)), (len(codes), width))
        return matrix if sparse else matrix.toarray()

    def hashed(skus):
        codes, distinct = skus.factorize()
        return indicators(np.array([bucket_of(sku, buckets) for sku in distinct])[codes], np.ones(len(codes)), buckets)

    def waves(times):
        angles = times.to_numpy("M8[s]").astype(np.int64) % DAY * (2 * np.pi / DAY)
        return np.column_stack([wave(h * angles) for h in range(1, HARMONICS + 1) for wave in (np.sin, np.cos)])

    def crossed(frame):
        return indicators(frame["hour"].to_numpy(), frame["workingday"].to_numpy(float), 24)

    return make_column_transformer(
        ("passthrough", ["price"]),
        (SimpleImputer(strategy="constant", fill_value=0, add_indicator=True), ["wind"]),
        (OneHotEncoder(sparse_output=sparse), ["region"]),
        *([(FunctionTransformer(hashed), "sku")] if buckets else []),
        (SplineTransformer(knots=np.array(KNOTS)[:, None]), ["temp"]),
        (FunctionTransformer(waves), "at"),
        (FunctionTransformer(crossed), ["hour", "workingday"]),
        sparse_threshold=float(sparse),
    )


def fit_events(events):
    return fit(events.design, events.frame, terms=events.terms)


def sklearn_pipeline(events, sparse):
    """On sparse rows it iterates to a loose tolerance, so it is judged by its predictions."""
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline

    def run():
        return make_pipeline(transformer(events.buckets, sparse), Ridge(ALPHA)).fit(events.frame, events.y)[-1].coef_

    def check():
        found, expected = (events.design.X @ coef for coef in (run(), events.design.coef))
        agree(found - found.mean(), expected - expected.mean(), 1e-2 if sparse else 1e-8)

    return Job(run, check)


def learn_events(events):
    """The solve at the end is timed too, so no row is left waiting."""
    pairs = list(zip(events.records, events.y.tolist(), strict=True))

    def run():
        ridge = StreamingRidge(ALPHA, terms=events.terms)
        for event, y in pairs:
            ridge.update_one(event, y)
        return ridge.solve().coef

    return Job(run, lambda: agree(run(), events.design.coef))


def predict_events(events):
    ridge = StreamingRidge(ALPHA, terms=events.terms)
    ridge.update(events.frame, events.y)
    model = ridge.solve()

    def run():
        return list(map(model.predict_one, events.records))

    return Job(run, lambda: agree(run(), events.design.X @ events.design.coef + model.intercept))


def river_pipeline(events):
    """river has no splines, so they and its other missing steps are one plain function, ahead of its quickest model."""
    from river import compose, linear_model, optim, preprocessing

    cubics = Spline("temp", KNOTS).cubics

    def derived(event):
        first = bisect_right(KNOTS, event["temp"], 1, len(KNOTS) - 1) - 1
        u = min(max((event["temp"] - KNOTS[first]) / (KNOTS[first + 1] - KNOTS[first]), 0.0), 1.0)
        features = {"price": event["price"], ("hour", event["hour"]): event["workingday"]}
        features |= {("temp", first + j): ((d * u + c) * u + b) * u + a for j, (a, b, c, d) in enumerate(cubics[first])}
        features |= {"wind": event["wind"]} if event["wind"] == event["wind"] else {"no wind": 1.0}
        angle = (event["at"].hour * 3600 + event["at"].minute * 60 + event["at"].second) * math.tau / DAY
        for h in range(1, HARMONICS + 1):
            features["sin", h], features["cos", h] = math.sin(h * angle), math.cos(h * angle)
        return features

    steps = compose.FuncTransformer(derived) + (compose.Select("region") | preprocessing.OneHotEncoder(drop_zeros=True))
    if events.buckets:
        steps += compose.Select("sku") | preprocessing.FeatureHasher(events.buckets, seed=0)
    return steps | linear_model.LinearRegression(optim.SGD(0.003))


def river_learned(events):
    pipeline = river_pipeline(events)
    for event, y in zip(events.records, events.y.tolist(), strict=True):
        pipeline.learn_one(event, y)
    return pipeline


def assert_useful(pipeline, events):
    """Gradient steps give no exact fit, so it only has to beat the mean."""
    assert np.std(list(map(pipeline.predict_one, events.records)) - events.y) < np.std(events.y)


def river_learn(events):
    return Job(partial(river_learned, events), lambda: assert_useful(river_learned(events), events))


def river_predict(events):
    pipeline = river_learned(events)
    return Job(lambda: list(map(pipeline.predict_one, events.records)), lambda: assert_useful(pipeline, events))


def fit_race(features, buckets):
    rivals = (
        Rival(Side(f"scikit-learn pipeline, {form}", partial(sklearn_pipeline, sparse=form == "sparse")), 10)
        for form in ("dense", "sparse")
    )
    return Race(f"terms, 200,000 x {features}", partial(Events, 200_000, buckets), fit_events, tuple(rivals))


def event_race(method, ours, theirs):
    rivals = (Rival(Side("river pipeline", theirs), 2),)
    return Race(f"terms, {method} p=305", partial(Events, 20_000, 256), ours, rivals, lambda events: len(events.y))


TERMS = [
    Race(
        "1,000 firms and 20 years, 200,000 x 5",
        partial(Panel, 1000),
        fit_panel,
        (
            Rival(Side("pyfixest feols", feols), 3),
            Rival(Side("the same as a sparse matrix", lambda panel: fit(panel.rows)), within=1.5),
        ),
    ),
    fit_race(49, buckets=0),
    fit_race(305, buckets=256),
    event_race("update_one", learn_events, river_learn),
    event_race("predict_one", predict_events, river_predict),
]
