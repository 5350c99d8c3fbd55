"""Summing the squared errors of a grid of candidates."""

import numpy as np

from streamridge.kernels.codegen.compiler import kernel
from streamridge.kernels.codegen.simd import load_scalar, smaller
from streamridge.kernels.columns import Floats


@kernel
def add_squared_errors(
    predictions: Floats,
    scored: np.ndarray,
    targets: int,
    weights: int,
    first_row: int,
    shift: int,
    squares: Floats,
    totals: Floats,
) -> None:
    """Score each label that every candidate predicted, in the period of `1 << shift` rows that its row lies in.

    `predictions` is (rows, candidates, targets), `squares` is (periods, candidates), and `totals` has their weights.
    `scored` is (rows, targets). It comes with the labels that may count, and is left with those that did.
    """
    n, candidates, k = predictions.shape
    start = 0
    while start < n:
        period = (first_row + start) >> shift
        stop = smaller(((period + 1) << shift) - first_row, n)
        for target in range(k):
            first_squares = weight_sum = 0.0  # a sum in memory would have each row wait for the one before
            for row in range(start, stop):
                label = load_scalar(targets + 8 * (row * k + target))
                error = any_gap = load_scalar(predictions, row, 0, target) - label
                for candidate in range(1, candidates):
                    any_gap += load_scalar(predictions, row, candidate, target) * 0.0
                weight = load_scalar(weights + 8 * row) if weights != 0 else 1.0
                scored[row, target] = counts = scored[row, target] & (any_gap == any_gap) & (weight > 0)
                if counts:
                    first_squares, weight_sum = first_squares + weight * error * error, weight_sum + weight
                    for candidate in range(1, candidates):
                        error = load_scalar(predictions, row, candidate, target) - label
                        squares[period, candidate] += weight * error * error
            squares[period, 0] += first_squares
            totals[period] += weight_sum
        start = stop
