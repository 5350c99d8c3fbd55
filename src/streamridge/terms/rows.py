"""One row's features, in one compiled call: for a single row, NumPy and Python would each take many times as long.

A `Program` has a step for each factor of each term. A step finds the factor's entries, as its `expand` would, and
multiplies them into the term's. The term's last step writes the product out.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamridge.kernels.codegen.compiler import PythonObject, direct_kernel, helper
from streamridge.kernels.codegen.simd import at
from streamridge.kernels.columns import LARGEST_VALUE, Floats, Integers
from streamridge.kernels.objects import Reader, read_values, reader_of
from streamridge.terms.base import Factor
from streamridge.terms.categories import Indicators
from streamridge.terms.cyclic import Cyclic, waves_at
from streamridge.terms.filled import MISSING, VALUE, Filled
from streamridge.terms.layout import Layout
from streamridge.terms.spline import Spline, splines_at

_NUMBER, _FILLED, _INDICATOR, _SPLINE, _CYCLIC = range(5)

_KIND, _INPUT, _WIDTH, _NONZEROS, _PARAMETERS, _TERM_START = range(6)
"""The fields of a step. `_TERM_START` is -1 unless it is the last of its term."""
_INPUTS, _FACTOR, _PRODUCT, _POSITIONS = range(4)
"""The rows of the scratch space."""


class Program(NamedTuple):
    steps: Integers
    parameters: Floats
    scratch: Floats
    """Threads can share it, since the kernel keeps the GIL."""
    reader: Reader
    input_count: int


def program_for(layout: Layout, factors: Sequence[Factor]) -> Program:
    """For rows that come as a list with a valid value for each of these factors."""
    inputs = {factor: number for number, factor in enumerate(factors)}
    steps: list[list[int]] = []
    parameters: list[float] = []
    for place in layout.places:
        for factor, factor_width in zip(place.term.factors, place.shape, strict=True):
            kind, own = _kind_and_parameters(factor)
            steps.append([kind, inputs[factor], factor_width, factor.nonzeros, len(parameters), -1])
            parameters += own
        steps[-1][_TERM_START] = place.start
    scratch = np.empty((4, max(len(factors), *(place.nonzeros for place in layout.places))))
    return Program(np.array(steps, np.int64), np.array(parameters, np.float64), scratch, reader_of(()), len(factors))


def _kind_and_parameters(factor: Factor) -> tuple[int, list[float]]:
    if isinstance(factor, Spline):
        return _SPLINE, [*factor.knots, *np.ravel(factor.cubics).tolist()]
    if isinstance(factor, Cyclic):
        return _CYCLIC, [factor.length]
    return _INDICATOR if isinstance(factor, Indicators) else _FILLED if isinstance(factor, Filled) else _NUMBER, []


@helper
def _entries(step: Integers, parameters: Floats, value: float, values: Floats) -> int:
    """Fill in a factor's values, and return the feature of the first."""
    kind = step[_KIND]
    if kind == _SPLINE:
        return splines_at(value, step[_WIDTH], parameters, values)
    if kind == _CYCLIC:
        waves_at(value / parameters[0], step[_NONZEROS], values)
        return 0
    if kind == _INDICATOR:
        values[0] = 1.0
        return int(value)
    if kind == _FILLED and value != value:
        values[0] = 1.0
        return MISSING
    values[0] = value
    return VALUE


@direct_kernel
def expand_row(program: Program, given: PythonObject, columns: Integers, row: Floats) -> bool:
    """Fill the row with each feature in its column, and zeros. Returns whether no feature is too large."""
    inputs = program.scratch[_INPUTS]
    if not read_values(program.reader, at(given), program.input_count, False, False, at(inputs), 8):
        return False
    factor, product, positions = program.scratch[_FACTOR], program.scratch[_PRODUCT], program.scratch[_POSITIONS]
    for column in range(len(row)):
        row[column] = 0.0
    count, product[0], positions[0] = 1, 1.0, 0.0
    for number in range(len(program.steps)):
        step = program.steps[number]
        first = _entries(step, program.parameters[step[_PARAMETERS] :], inputs[step[_INPUT]], factor)
        for i in range(count - 1, -1, -1):  # backwards, so that the product can grow in place
            value, position = product[i], positions[i] * step[_WIDTH] + first
            for j in range(step[_NONZEROS]):
                product[i * step[_NONZEROS] + j], positions[i * step[_NONZEROS] + j] = value * factor[j], position + j
        count *= step[_NONZEROS]
        if step[_TERM_START] >= 0:
            for i in range(count):
                if not abs(product[i]) < LARGEST_VALUE:
                    return False
                row[columns[step[_TERM_START] + int(positions[i])]] = product[i]
            count, product[0], positions[0] = 1, 1.0, 0.0
    return True
