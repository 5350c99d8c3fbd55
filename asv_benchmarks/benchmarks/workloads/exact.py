"""Least squares in exact rational arithmetic, and digits counted against it."""

from fractions import Fraction

import numpy as np

MOST_DIGITS = 15.0


def as_integers(matrix):
    """Python integers equal to the matrix times one power of two, which leaves least squares as it was."""
    fractions, exponents = np.frexp(matrix)
    return np.ldexp(fractions, 53).astype(np.int64).astype(object) << (exponents - exponents.min()).astype(object)


def exact_coef(X, y, counts=1):
    """The slopes of the fit with an intercept, where row i is seen counts[i] times."""
    Z = as_integers(np.column_stack([np.ones(len(X)), X, y]))
    system = (Z[:, :-1].T * np.asarray(counts).astype(object)) @ Z * Fraction(1)
    for i in range(len(system)):
        pivot = system[i] / system[i, i]
        system -= np.outer(system[:, i], pivot)
        system[i] = pivot
    return system[1:, -1].astype(float)


def digits_of(error):
    return float(np.clip(-np.log10(np.nan_to_num(error, nan=1.0) + 1e-300), 0, MOST_DIGITS))


def scaled_digits(coef, exact, X):
    """Correct digits in the norm that gives each column the same spread."""
    spread = X.std(axis=0)
    return digits_of(np.linalg.norm((coef - exact) * spread) / np.linalg.norm(exact * spread))
