"""Independent answers to compare with, sharing no code with the library."""

from fractions import Fraction
from itertools import pairwise

import numpy as np


def make_rows(n, p, k=None, seed=0, offset=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * rng.uniform(0.5, 2, p) + offset
    shape = () if k is None else (k,)
    return X, (X - offset) @ rng.normal(size=(p, *shape)) + 3 + rng.normal(size=(n, *shape))


def batch_fit(X, y, alpha=1.0, weights=None, fit_intercept=True, factors=None, standardize=False):
    """(coef, intercept) by least squares on the centred, stacked system [X; sqrt(alpha D)]."""
    X, y = np.asarray(X, float), np.asarray(y, float)
    if y.ndim == 2:
        alphas = np.broadcast_to(alpha, y.shape[1])
        fits = [
            batch_fit(X, t, a, weights, fit_intercept, factors, standardize) for t, a in zip(y.T, alphas, strict=True)
        ]
        return np.array([fit[0] for fit in fits]), np.array([fit[1] for fit in fits])
    w = np.ones(len(X)) if weights is None else np.asarray(weights, float)
    x_mean, y_mean = np.average(X, axis=0, weights=w), np.average(y, weights=w)
    penalty = alpha * (np.ones(X.shape[1]) if factors is None else np.asarray(factors, float))
    if standardize:
        penalty = penalty * np.average((X - x_mean) ** 2, axis=0, weights=w)
    if not fit_intercept:
        x_mean, y_mean = 0 * x_mean, 0.0
    stacked = np.vstack([(X - x_mean) * np.sqrt(w)[:, None], np.diag(np.sqrt(penalty))])
    coef = np.linalg.lstsq(stacked, np.concatenate([(y - y_mean) * np.sqrt(w), 0 * penalty]), rcond=1e-13)[0]
    return coef, y_mean - x_mean @ coef


def assert_fit(model, expected, tolerance=1e-10):
    coef, intercept = expected
    np.testing.assert_allclose(model.coef, coef, rtol=tolerance, atol=tolerance * np.abs(coef).max())
    np.testing.assert_allclose(model.intercept, intercept, rtol=tolerance, atol=tolerance)


def _as_integers(values):
    """Python integers and one denominator that give these floats exactly."""
    ratios = [float(value).as_integer_ratio() for value in values]
    denominator = max(ratio[1] for ratio in ratios)
    return np.array([a * (denominator // b) for a, b in ratios], object), denominator


def exact_products(columns, weights=None):
    """The weighted cross-products of float columns, as fractions."""
    scaled = [_as_integers(column) for column in columns]
    w, unit = (1, 1) if weights is None else _as_integers(weights)
    return [[Fraction(int((a * w) @ b), da * db * unit) for b, db in scaled] for a, da in scaled]


def exact_fit(X, y, alpha=0.0, weights=None, fit_intercept=True):
    """(coef, intercept) in exact rational arithmetic, rounded once at the end."""
    rows = exact_products([np.full(len(X), float(fit_intercept)), *X.T, y], weights)[:-1]
    rows[0][0] += not fit_intercept
    for j in range(1, len(rows)):
        rows[j][j] += Fraction(alpha)
    for j in range(len(rows)):
        rows[j] = [value / rows[j][j] for value in rows[j]]
        for i in range(len(rows)):
            if i != j:
                rows[i] = [a - rows[i][j] * b for a, b in zip(rows[i], rows[j], strict=True)]
    return np.array([float(row[-1]) for row in rows[1:]]), float(rows[0][-1])


def householder_fit(X, y):
    """Coefficients by Householder QR of all the rows, with a column of ones."""
    q, r = np.linalg.qr(np.column_stack([np.ones(len(X)), X]))
    return np.linalg.solve(r, q.T @ y)[1:]


def correct_digits(coef, exact, X):
    """In the column-scaled norm, at most 16."""
    scales = X.std(axis=0)
    return -np.log10(max(np.linalg.norm((coef - exact) * scales) / np.linalg.norm(exact * scales), 1e-16))


def conditioned_rows(n, p, condition, seed, scale_range=0, offset=0.0, residual=1e-3):
    """Rows with this condition number, columns scaled by up to 10**scale_range either way, and offset in SDs."""
    rng = np.random.default_rng(seed)
    left, right = np.linalg.qr(rng.normal(size=(n, p)))[0], np.linalg.qr(rng.normal(size=(p, p)))[0]
    core = (left * np.geomspace(1, 1 / condition, p)) @ right
    core /= core.std(axis=0)
    y = core @ rng.normal(size=p) + residual * rng.normal(size=n) + offset
    return (core + offset * rng.uniform(0.5, 1, p)) * 10 ** rng.uniform(-scale_range, scale_range, p), y


def feed(ridge, X, y, size, **per_row):
    """Update in batches of one size, or cut at the given rows."""
    cuts = [*range(0, len(y), size), len(y)] if isinstance(size, int) else [0, *size, len(y)]
    for start, stop in pairwise(cuts):
        ridge.update(
            X[start:stop], y[start:stop], **{name: v[start:stop] for name, v in per_row.items() if v is not None}
        )
    return ridge
