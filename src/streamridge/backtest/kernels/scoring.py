"""Summing the squared errors of a grid of candidates."""

from streamridge.kernels.codegen.compiler import kernel
from streamridge.kernels.codegen.simd import at, load_scalar, store
from streamridge.kernels.columns import Floats


@kernel
def add_errors(
    predictions: Floats, targets: int, weights: int, first_row: int, shift: int, squares: Floats, totals: Floats
) -> None:
    """Score each label that every candidate predicted, in the period of `1 << shift` rows that its row lies in.

    `predictions` is (rows, candidates, targets), `squares` is (periods, candidates), and `totals` has their weights.
    """
    n, candidates, k = predictions.shape
    for row in range(n):
        period, weight = (first_row + row) >> shift, load_scalar(weights + 8 * row) if weights != 0 else 1.0
        for target in range(k):
            label, first = load_scalar(targets + 8 * (row * k + target)), at(predictions, row, 0, target)
            is_scored = label == label
            for candidate in range(candidates):
                prediction = load_scalar(first + 8 * k * candidate)
                is_scored &= prediction == prediction
            if is_scored and weight > 0:
                store(load_scalar(totals, period) + weight, totals, period)
                for candidate in range(candidates):
                    error = load_scalar(first + 8 * k * candidate) - label
                    store(load_scalar(squares, period, candidate) + weight * error * error, squares, period, candidate)
