"""Correct digits at alpha 0 under default settings, on NIST's certified problems and on generated ones."""

import json
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import scipy.linalg

from streamridge import StreamingRidge

from .bulk import INTEL, intel_ridge
from .data import Rows
from .exact import digits_of, exact_coef, scaled_digits
from .kinds import Figure, Goal

NIST = Path(__file__).resolve().parents[4] / "shared" / "data" / "nist"
NIST_SETS = ("Norris", "Pontius", "NoInt1", "NoInt2", "Longley", *(f"Wampler{i}" for i in range(1, 6)), "Filip")
QR = "Householder QR"
PROMISED_DIGITS = 8


def our_fit(rows, fit_intercept, batch_size):
    ridge = StreamingRidge(0.0, fit_intercept=fit_intercept)
    for X, y in rows.batches(batch_size):
        ridge.update(X, y)
    model = ridge.solve()
    return np.r_[model.intercept, model.coef]


def intel_fit(rows, fit_intercept):
    ridge = intel_ridge(0.0, fit_intercept=fit_intercept).partial_fit(rows.X, rows.y)
    return np.r_[ridge.intercept_, ridge.coef_]


def sklearn_fit(rows, fit_intercept):
    from sklearn.linear_model import Ridge

    with warnings.catch_warnings(action="ignore", category=scipy.linalg.LinAlgWarning):
        ridge = Ridge(0.0, fit_intercept=fit_intercept).fit(rows.X, rows.y)
    return np.r_[ridge.intercept_, ridge.coef_]


def qr_fit(rows, fit_intercept):
    q, r = np.linalg.qr(np.column_stack([np.ones(len(rows)), rows.X]) if fit_intercept else rows.X)
    found = scipy.linalg.solve_triangular(r, q.T @ rows.y)
    return found if fit_intercept else np.r_[0.0, found]


def nist_digits(name, fit):
    """The digits of the worst coefficient. Raises FileNotFoundError where the reference data is absent."""
    certified = json.loads((NIST / "certified.json").read_text())[name]
    table = np.loadtxt(NIST / f"{name}.csv", delimiter=",", skiprows=1)
    X = table[:, 1:] ** np.arange(1, certified["degree"] + 1) if certified["degree"] else table[:, 1:]
    beta = np.array(certified["beta"], dtype=float)
    found = fit(Rows(X, table[:, 0]), certified["intercept"])[-len(beta) :]
    return digits_of(np.abs(found / beta - 1).max())


@cache
def generated(condition, n=5000, p=8):
    """Columns of that condition number, then scaled and shifted; returns the rows and their exact slopes."""
    rng = np.random.default_rng(6)
    left, right = np.linalg.qr(rng.standard_normal((n, p))).Q, np.linalg.qr(rng.standard_normal((p, p))).Q
    unit = np.sqrt(n) * left * np.geomspace(1, 1 / condition, p) @ right
    y = unit @ rng.standard_normal(p) + 3 + rng.standard_normal(n) / condition
    X = (unit + rng.uniform(-5, 5, p)) * np.geomspace(1e-3, 1e3, p)
    return Rows(X, y), exact_coef(X, y)


def generated_digits(condition, fit):
    rows, exact = generated(condition)
    return scaled_digits(fit(rows, True)[1:], exact, rows.X)


def digits_figure(name, digits, batch_size, goal):
    peers = {INTEL.name: intel_fit, "scikit-learn Ridge": sklearn_fit, QR: qr_fit}
    beside = {peer: partial(digits, fit) for peer, fit in peers.items()}
    return Figure(name, "digits", partial(digits, partial(our_fit, batch_size=batch_size)), goal, beside)


def nist_figure(name, feeding, batch_size):
    """Rounding Filip's powers to float64 leaves about 7.6 digits."""
    goal = Goal(at_least=7.5 if name == "Filip" else 13)
    return digits_figure(f"NIST {name}{feeding}", partial(nist_digits, name), batch_size, lambda _: goal)


def promise(beside):
    return Goal(at_least=PROMISED_DIGITS if beside[QR] >= PROMISED_DIGITS else beside[QR] - 1)


ACCURACY = [
    *(nist_figure(name, *feeding) for feeding in [("", 1000), (", row by row", 1)] for name in NIST_SETS),
    *(
        digits_figure(f"condition number 1e{power}", partial(generated_digits, 10.0**power), 1500, promise)
        for power in range(0, 13, 2)
    ),
]
