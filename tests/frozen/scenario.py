"""The stream behind the frozen checkpoints. Run this file to freeze a new format version; it replaces no file."""

from datetime import timedelta
from pathlib import Path

import numpy as np

from streamridge import KeyedRidge, StreamingRidge, Window
from streamridge.formats.checkpoint.container import VERSION

ALPHA = [0.5, 2.0]
WINDOW = Window(timedelta(minutes=20), timedelta(minutes=5))
ROW = np.arange(30)
TEMP, SHOP = ROW * 7 % 11 / 4, np.array(["oslo", "lyon", "rome"])[ROW % 3]
Y = np.column_stack([2 * TEMP + ROW % 4, np.where(ROW % 5 == 1, np.nan, ROW % 3 - TEMP)])
WEIGHTS, TIME, KEYS = 1.0 + ROW % 2, 1_700_000_100.0 + 60 * ROW, np.array(["a", 7], object)[ROW // 2 % 2]
LAST_TIME = TIME[-1] + 1e6


def taught(model):
    """Format 1 was then given one more row, at LAST_TIME."""

    def learn(rows, time):
        keys = {"keys": KEYS[rows]} if isinstance(model, KeyedRidge) else {}
        X, y = {"temp": TEMP[rows], "shop": SHOP[rows]}, {"sales": Y[rows, 0], "returns": Y[rows, 1]}
        model.update(X, y, weights=WEIGHTS[rows], time=time, source="orders/3", offsets=next(offsets), **keys)

    offsets = iter([range(24), range(30, 36), [40]])
    learn(ROW[:24], TIME[:24])
    if model.clock:
        model.advance_clock(TIME[23])
    learn(ROW[24:], TIME[24:])
    learn([0], np.nan)
    return model


def models():
    template = StreamingRidge(ALPHA, memory=WINDOW, folds=2, categorical=["shop"], on_invalid="skip")
    return {
        "stream": taught(template.blank()),
        "keyed": taught(KeyedRidge(template)),
        "model": taught(template.blank()).solve(),
        "table": taught(KeyedRidge(template)).solve(),
        "shared": taught(KeyedRidge(template)).solve_shared(),
        "statistics": taught(KeyedRidge(template)).solve(statistics=True),
        "clustered": taught(StreamingRidge(0, folds=10, categorical=["shop"], on_invalid="skip")).solve(
            errors="cluster"
        ),
        "robust": taught(KeyedRidge(template.blank().configure(robust=True), borrow=5)),
    }


def path_of(kind, version=VERSION):
    return Path(__file__).with_name(f"{kind}-v{version}.ridge")


if __name__ == "__main__":
    for kind, model in models().items():
        if not path_of(kind).exists():
            model.save(path_of(kind))
