"""Correct digits at alpha 0 under default settings, on NIST's certified problems and on generated ones."""

import json
import warnings
from functools import cache, partial

import numpy as np
import scipy.linalg

from oracles import conditioned_rows, correct_digits, exact_fit, feed
from streamridge import StreamingRidge

from .. import REPOSITORY
from .bulk import INTEL, intel_ridge
from .data import Rows
from .kinds import Figure, Goal

NIST = REPOSITORY.parent / "shared" / "data" / "nist"
NIST_SETS = ("Norris", "Pontius", "NoInt1", "NoInt2", "Longley", *(f"Wampler{i}" for i in range(1, 6)), "Filip")
QR = "Householder QR"
PROMISED_DIGITS = 8


def our_fit(rows, fit_intercept, batch_size):
    model = feed(StreamingRidge(0.0, fit_intercept=fit_intercept), rows.X, rows.y, batch_size).solve()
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
    return np.log10(1 / np.abs(found / beta - 1).max().clip(1e-15, 1))  # NIST certifies 15 digits


@cache
def generated(condition):
    """Scaled and shifted columns of that condition number, and their exact slopes."""
    X, y = conditioned_rows(5000, 8, condition, seed=6, scale_range=3, offset=5.0)
    return Rows(X, y), exact_fit(X, y)[0]


def generated_digits(condition, fit):
    rows, exact = generated(condition)
    return max(0.0, correct_digits(fit(rows, True)[1:], exact, rows.X))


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


def float32_digits(n, p, fit):
    X, y = (values.astype(np.float32) for values in conditioned_rows(n, p, 10, seed=6, residual=0.1))
    exact = Rows(X.astype(float), y.astype(float))
    return correct_digits(fit(X, y), exact.coef, exact.X)


def single_figure(n, p):
    ours = partial(float32_digits, n, p, lambda X, y: feed(StreamingRidge(precision="single"), X, y, n).solve().coef)
    beside = {INTEL.name: partial(float32_digits, n, p, lambda X, y: intel_ridge().partial_fit(X, y).coef_)}
    name = f'float32 {n:,} x {p}, precision="single"'
    return Figure(name, "digits", ours, lambda peers: Goal(at_least=peers.get(INTEL.name)), beside)


ACCURACY = [
    *(nist_figure(name, *feeding) for feeding in [("", 1000), (", row by row", 1)] for name in NIST_SETS),
    *(
        digits_figure(f"condition number 1e{power}", partial(generated_digits, 10.0**power), 1500, promise)
        for power in range(0, 13, 2)
    ),
    single_figure(50_000, 50),
    single_figure(4000, 256),
]
