"""One of each kind of model, to pickle. Run this file to freeze those of a new format version; it replaces no file."""

import pickle
from pathlib import Path

import numpy as np

import streamridge.sklearn
from frozen.scenario import ROW, SHOP, TEMP, VERSION, models
from streamridge import Decay, KeyedRidge, StreamingRidge
from streamridge.river import RidgeRegressor
from streamridge.terms import Category, Cross, Cyclic, Filled, Hashed, Spline

NUMBERS, CLASSES = np.column_stack([TEMP, ROW % 4]), ROW % 3
NAMED = {"temp": TEMP, "shop": SHOP, "hour": ROW, "gap": np.where(ROW % 4, ROW, np.nan), "user": SHOP}
EVENTS = [{"temp": temp, 7: float(row % 4)} for row, temp in enumerate(TEMP.tolist())]
TERMS = [
    Spline("temp", [0, 1, 3]),
    Cross("temp", Category("shop")),
    Cyclic("hour", 7),
    Filled("gap"),
    Hashed("user", 4),
]
ESTIMATORS = ("Ridge", "RidgeCV", "RidgeClassifier", "RidgeClassifierCV")


def with_terms():
    keyed = KeyedRidge(StreamingRidge(terms=TERMS))
    keyed.update(NAMED, NUMBERS, keys="a")
    return keyed


def river_model():
    model = RidgeRegressor(memory=Decay(20))
    for event, target in zip(EVENTS, CLASSES.tolist(), strict=True):
        model.learn_one(event, target)
    return model


def everything():
    """Each has predicted, and so holds whatever that caches."""
    made = models() | {"river": river_model(), "terms": with_terms()}
    made |= {"coefficients": made["table"]["a"], "coefficients-of-terms": made["terms"].solve()["a"]}
    for name in ESTIMATORS:
        made[name] = getattr(streamridge.sklearn, name)().fit(NUMBERS, CLASSES)
    made["RidgeCV-by-batches"] = streamridge.sklearn.RidgeCV().partial_fit(NUMBERS, CLASSES)
    for name, model in made.items():
        predictions(name, model)
    return made


def predictions(name, model):
    if name == "river":
        return [model.predict_one(event) for event in EVENTS]
    if name.startswith("Ridge"):
        return model.decision_function(NUMBERS) if "Classifier" in name else model.predict(NUMBERS)
    return model.predict(NAMED, keys="a") if hasattr(model, "keys") else model.predict(NAMED)


def path_of(name, version=VERSION):
    return Path(__file__).with_name(f"pickles-v{version}") / f"{name}.pickle"


if __name__ == "__main__":
    for name, model in everything().items():
        if not path_of(name).exists():
            path_of(name).parent.mkdir(exist_ok=True)
            path_of(name).write_bytes(pickle.dumps(model, protocol=5))
