"""Raw events, terms for them, and the same design built with scikit-learn and pandas."""

import hashlib
from datetime import timedelta

import numpy as np
import pandas as pd
from sklearn.preprocessing import SplineTransformer

from streamridge.terms import Category, Cross, Cyclic, Filled, Hashed, Spline

KNOTS = [0, 4, 20, 30]


def make_terms(buckets=8, time_zone=None):
    return [
        "load",
        "item.price",
        Filled("wind"),
        Category("region"),
        Hashed("sku", buckets),
        Spline("temp", KNOTS),
        Cyclic("at", timedelta(days=1), harmonics=3, time_zone=time_zone),
        Cross(Category("hour"), "workingday"),
    ]


def make_events(n=400, seed=0):
    """(records, y). Some have no wind, or no region; temperatures pass the knots, and times two changes of clocks."""
    rng, events = np.random.default_rng(seed), []
    for i in range(n):
        event = {
            "load": rng.normal(),
            "item": {"price": rng.uniform(1, 9), "name": "tea"},
            "wind": rng.normal(5) if i % 3 else None,
            "region": ["north", "south", None, "east"][rng.integers(1 + min(3, i // 20))],
            "sku": f"sku-{rng.integers(50)}",
            "temp": rng.uniform(-5, 35),
            "at": pd.Timestamp("2025-03-29" if i % 2 else "2025-10-25").to_pydatetime()
            + timedelta(seconds=int(rng.integers(3 * 86_400))),
            "hour": int(rng.integers(3)) * 6,
            "workingday": bool(rng.integers(2)),
        }
        events.append(event)
    return events, rng.normal(size=n) + [event["temp"] / 10 for event in events]


def splines(values, knots=KNOTS):
    return SplineTransformer(knots=np.array(knots, float)[:, None]).fit_transform(np.array(values, float)[:, None])


def waves(turns, harmonics):
    angles = 2 * np.pi * np.asarray(turns)
    return np.column_stack([wave(h * angles) for h in range(1, harmonics + 1) for wave in (np.sin, np.cos)])


def products(*designs):
    crossed = np.ones((len(designs[0]), 1))
    for design in designs:
        crossed = np.einsum("ij,ik->ijk", crossed, np.reshape(design, (len(crossed), -1))).reshape(len(crossed), -1)
    return crossed


def design_of(events, buckets=8, time_zone=None):
    frame = pd.json_normalize(events)
    clock = frame["at"].dt.tz_localize("UTC").dt.tz_convert(time_zone or "UTC").dt
    hashes = [int(hashlib.md5(sku.encode()).hexdigest()[:8], 16) for sku in frame["sku"]]
    return np.column_stack(
        [
            frame["load"],
            frame["item.price"],
            frame["wind"].fillna(0),
            frame["wind"].isna(),
            pd.get_dummies(frame["region"], dummy_na=True),
            np.eye(buckets)[np.array(hashes) % buckets],
            splines(frame["temp"]),
            waves((clock.hour * 3600 + clock.minute * 60 + clock.second) / 86_400, 3),
            products(pd.get_dummies(frame["hour"]).to_numpy(float), frame["workingday"].to_numpy(float)),
        ]
    ).astype(float)
