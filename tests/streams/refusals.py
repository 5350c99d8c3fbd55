"""Calls that a model must refuse. Most bring a new key, level and source, which it must not keep."""

import numpy as np

from streamridge import Decay
from streamridge.terms import Category

MOST_FEATURES = 10_000


def refused_calls(model, setup, batch, event):
    """Calls without arguments, by name. `batch` and `event` are good arguments for `update` and `update_one`."""
    X, y, n = batch["X"], batch["y"], len(batch["y"])
    keys = {"keys": batch["keys"]} if setup.keyed else {}

    def update(**changes):
        return lambda: model.update(**batch | changes)

    def update_one(**changes):
        return lambda: model.update_one(**event | changes)

    def merge(other_setup, **changes):
        other = other_setup.model()
        other.update(**batch | changes)
        model.merge(other)

    calls = {
        "an offset without a source": update_one(source=None),
        "a source without an offset": update_one(offset=None),
        "a negative offset": update_one(offset=-1),
        "a source that is no name": update_one(source=3.5),
        "offsets without a source": update(source=None),
        "offsets of text": update(offsets=["first"] * n),
        "too many offsets": update(offsets=range(n + 1)),
        "too many weights": update(weights=np.ones(n + 1)),
        "too many targets' rows": update(y=np.concatenate([y, y])),
        "rows that are no table": update(X=object()),
        "a merge with itself": lambda: model.merge(model),
        "a merge with another memory": lambda: model.merge(setup._replace(memory=Decay(3)).model()),
        "a merge with other folds": lambda: model.merge(setup._replace(folds=7).model()),
        "a merge with another class": lambda: model.merge(setup._replace(keyed=not setup.keyed).model()),
        "a negative alpha": lambda: model.configure(on_invalid="raise", alpha=-1),
        "a new memory": lambda: model.configure(alpha=9, memory=Decay(3)),
        "a term that needs the old rows": lambda: model.add_columns(["e", Category("f")]),
        "a negative position": lambda: model.advance("new", -1),
        "an unknown source": lambda: model.reset_source("unknown"),
        "a clock past the last year": lambda: model.advance_clock(1e13),
        "a clock that is no time": lambda: model.reset_clock("soon"),
        "an unknown solver": lambda: model.solve(solver="unknown"),
        "a negative alpha to tune": lambda: model.tune([-1.0]),
    }
    if model.columns:
        calls |= {
            "too many columns": update(X=np.ones((n, 9))),
            "a frame that lacks a column": update(X={"a": np.ones(n)}),
            "too many targets": update(y=np.ones((n, 9))),
            "an event with too many columns": update_one(x=np.ones(9)),
            "an event with too many targets": update_one(y=np.ones(9)),
            "too many columns to predict": lambda: model.predict(np.ones((n, 9)), **keys),
            "an alpha for too many targets": lambda: model.configure(alpha=np.ones(9)),
            "a factor for an unknown column": lambda: model.configure(alpha=9, penalty_factor={"unknown": 2}),
            "more columns than the limit": lambda: model.add_columns(f"e{j}" for j in range(MOST_FEATURES)),
            "a merge with other targets": lambda: merge(setup, y=np.ones((n, 9))),
        }
    if setup.keyed:
        calls["too many keys"] = update(keys=["new"] * (n + 1))
        calls["a merge with one that borrows otherwise"] = lambda: merge(setup._replace(borrow=int(not setup.borrow)))
    if setup.timed:
        calls["no times"], calls["an event with no time"] = update(time=None), update_one(time=None)
        calls["too many times"] = update(time=[event["time"]] * (n + 1))
    if setup.folds:
        calls["too many folds"] = update(fold=range(n + 1))
    if setup.has_shops:
        calls["more levels than the limit"] = lambda: _give_too_many_levels(model, X[0], y[0], event)
    return calls


def _give_too_many_levels(model, x, y, event):
    X = {name: np.full(MOST_FEATURES, value) for name, value in x.items()} | {"shop": np.arange(MOST_FEATURES)}
    keywords = {plural: event[name] for name, plural in (("key", "keys"), ("time", "time")) if name in event}
    model.update(X, np.array([y] * MOST_FEATURES), source="new", offsets=range(MOST_FEATURES), **keywords)
