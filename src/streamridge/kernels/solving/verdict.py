"""The one test of an answer, and its tolerances. It serves a stack of problems and a single one alike.

Errors and sizes are norms in scaled units, where each column has a sum of squares near 1.
"""

from streamridge.kernels.codegen.compiler import brief_kernel
from streamridge.kernels.codegen.simd import Number, View, larger
from streamridge.kernels.columns import Floats
from streamridge.kernels.solving.flags import Flag, both, either, is_below, on_numbers, opposite, where

OUTCOMES, FINDINGS = 3, 9
RESIDUAL, LEVEL, INTERCEPT, FIRST_ERROR, ERROR, BLUR, SIZE, SPREAD, EXPOSURE = range(FINDINGS)
"""What is found of each target. A fit keeps the first three, its OUTCOMES.

RESIDUAL       the backward error of the coefficients as they came
LEVEL          the prediction at the means (their high parts), and INTERCEPT the prediction at zero
FIRST_ERROR    their distance from the record's solution, and ERROR that distance after refinement
BLUR           how far the record's noise may have moved that solution
SIZE           their norm, and SPREAD the target's, which is known only down to its noise
EXPOSURE       the norm with which they multiply the record's noise
"""

ACCEPTED, WRONG, IMPRECISE = 0.0, 1.0, 2.0
"""An answer is WRONG by the fault of its solver, and IMPRECISE where the summary has too few digits for any."""

LARGEST_RESIDUAL = 1e-6
"""A solver that works in float32 passes."""
LAST_RESIDUAL = 1e-12
"""Refinement goes on above this, however small its steps are, as a faulty plugin may have made them so."""
PROMISED_ERROR = 1e-8
"""The accuracy promise, as a part of the SIZE."""
GOOD_ENOUGH = 1e-11
"""Where refining is dear, an answer is left as it is if its error is shown to be a smaller part of it than this."""
CHOLESKY_CONDITION = 1e11
"""Up to this condition number a float64 factorisation gains about four digits a step, and so can measure an error."""
SAFETY = 3.0
"""Covers the luck of the probes that measure the BLUR."""

_LARGEST_ERROR = 0.1
_NEGLIGIBLE = 1e-9  # coefficients this small beside the target's spread are zero, to that many digits
_SMALL, _ROUNDING = 1e-6, 1e-14  # of the spread too, so that a solver can be right about such coefficients
_LEAST_LIMIT = 1e-300


@on_numbers
def within(value: Number, limit: Number) -> Flag:
    """Zero is within a limit of zero, and NaN within none."""
    return is_below(value, limit + _LEAST_LIMIT)


@on_numbers
def relative_error(found: View) -> Number:
    """How far the refined coefficients may be from those of the rows themselves."""
    error, size = found[ERROR] + found[BLUR], found[SIZE]
    has_digit = within(SAFETY * error, _LARGEST_ERROR * size)
    is_negligible = within(size + error, _NEGLIGIBLE * found[SPREAD])
    counts_as_zero = both(is_negligible, opposite(has_digit))
    return error / larger(where(counts_as_zero, found[SPREAD], size), _LEAST_LIMIT)


@on_numbers
def judge(found: View) -> Number:
    """ACCEPTED, WRONG or IMPRECISE."""
    size, spread = found[SIZE], found[SPREAD]
    allowed = _LARGEST_ERROR * larger(size, _SMALL * spread)
    solves = either(is_below(found[RESIDUAL], LARGEST_RESIDUAL), within(found[FIRST_ERROR], _ROUNDING * spread))
    is_close = both(within(found[FIRST_ERROR], allowed), within(found[ERROR], allowed))
    can_tell = within(found[BLUR], _LARGEST_ERROR * larger(size, spread))
    has_digit = is_below(SAFETY * relative_error(found), _LARGEST_ERROR)
    if_right = where(has_digit, ACCEPTED, IMPRECISE)
    return where(can_tell, where(both(solves, is_close), if_right, WRONG), IMPRECISE)


@brief_kernel
def judge_all(found: Floats, verdicts: Floats, relative_errors: Floats) -> None:
    for target in range(len(found)):
        verdicts[target], relative_errors[target] = judge(found[target]), relative_error(found[target])
