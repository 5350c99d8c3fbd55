"""The features of one row or a few, in one compiled call: NumPy and Python would each take many times as long.

A `Program` has a step for each factor of each term. A step finds the factor's entries, as its `expand` would, and
multiplies them into the term's. The term's last step writes the product out.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamridge.kernels import abi
from streamridge.kernels.codegen.compiler import PythonObject, direct_kernel, helper
from streamridge.kernels.codegen.simd import at, splat
from streamridge.kernels.columns import LARGEST_VALUE, Floats, Integers
from streamridge.kernels.reading.objects import (
    ARRAY,
    INT,
    NONE,
    Reader,
    kind_of,
    read_values,
    reader_of,
)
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
_NAME, _BY_TEXT, _BY_INTEGER = range(3)
"""The addresses by which an input is read from an event: its name, and the dicts of its levels if it has any."""


class LevelNumbers(NamedTuple):
    by_text: Mapping[Any, int]
    by_integer: dict[int, int]


class Program(NamedTuple):
    steps: Integers
    parameters: Floats
    scratch: Floats
    """Threads can share it, since the kernels keep the GIL."""
    reader: Reader
    sources: Integers
    text_type: int
    true: int
    false: int


def program_for(layout: Layout, factors: Sequence[Factor], levels: Mapping[Factor, LevelNumbers]) -> Program:
    """For an input from each of these factors. It holds their addresses, so keep them and the levels for as long."""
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
    sources = [(id(factor.name), *(map(id, levels[factor]) if factor in levels else (0, 0))) for factor in factors]
    arrays = np.array(steps, np.int64), np.array(parameters, np.float64), scratch
    return Program(*arrays, reader_of(()), np.array(sources, np.int64), id(str), id(True), id(False))


def _kind_and_parameters(factor: Factor) -> tuple[int, list[float]]:
    if isinstance(factor, Spline):
        return _SPLINE, factor.parameters.tolist()
    if isinstance(factor, Cyclic):
        return _CYCLIC, [factor.length]
    return _INDICATOR if isinstance(factor, Indicators) else _FILLED if isinstance(factor, Filled) else _NUMBER, []


@helper
def _entries(step: Integers, parameters: Floats, value: float, values: Floats) -> int:
    """Fill in a factor's values, and return the feature of the first."""
    kind = step[_KIND]
    if kind == _SPLINE:
        return splines_at(value, step[_WIDTH] - 2, parameters, (at(values), 8))  # two more features than knots
    if kind == _CYCLIC:
        waves_at(splat(value / parameters[0]), 1, step[_NONZEROS] // 2, (at(values), 8))
        return 0
    if kind == _INDICATOR:
        values[0] = 1.0
        return int(value)
    if kind == _FILLED and value != value:
        values[0] = 1.0
        return MISSING
    values[0] = value
    return VALUE


@helper
def _expand(program: Program, inputs: Floats, columns: Integers, row: Floats) -> bool:
    """Fill the row with each feature in its column, and zeros. Returns whether all inputs and features are valid."""
    factor, product, positions = program.scratch[_FACTOR], program.scratch[_PRODUCT], program.scratch[_POSITIONS]
    for column in range(len(row)):
        row[column] = 0.0
    count, product[0], positions[0] = 1, 1.0, 0.0
    for number in range(len(program.steps)):
        step = program.steps[number]
        given = inputs[step[_INPUT]]
        if not (abs(given) < LARGEST_VALUE or (given != given and step[_KIND] == _FILLED)):
            return False
        first = _entries(step, program.parameters[step[_PARAMETERS] :], given, factor)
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


@helper
def _read_field(program: Program, event: int, source: Integers, out: Floats) -> bool:
    """Read a plain number or None, or else the number of a known level, if that is what the event has."""
    value = abi.dict_item(event, source[_NAME])
    if value == 0:
        return False
    kind = kind_of(program.reader, value)
    if source[_BY_TEXT] != 0:
        if kind != INT and abi.type_of(value) != program.text_type:
            return False
        value = abi.dict_item(source[_BY_INTEGER if kind == INT else _BY_TEXT], value)
    elif kind == NONE or value == program.true or value == program.false:
        out[0] = np.nan if kind == NONE else 1.0 if value == program.true else 0.0
        return True
    elif kind >= ARRAY:
        return False
    return value != 0 and read_values(program.reader, value, 1, False, True, at(out), 8)


@direct_kernel
def expand_event(
    program: Program, event: PythonObject, given: PythonObject, count: int, columns: Integers, row: Floats
) -> bool:
    """The first `count` inputs are `given`, in a list, and the others are read from the dict. False if any is amiss."""
    inputs = program.scratch[_INPUTS]
    valid = read_values(program.reader, at(given), count, False, False, at(inputs), 8)
    for number in range(count, len(program.sources)):
        valid = valid and _read_field(program, at(event), program.sources[number], inputs[number:])
    return valid and _expand(program, inputs, columns, row)


@direct_kernel
def expand_columns(program: Program, given: PythonObject, inputs: Floats, columns: Integers, rows: Floats) -> bool:
    """Likewise from a tuple with a list or a vector for each input. `inputs` has room for them, row by row."""
    valid, row_step = True, 8 * len(program.sources)
    for number in range(len(program.sources)):
        column = abi.tuple_item(at(given), number)
        valid = valid and read_values(program.reader, column, len(rows), False, False, at(inputs, 0, number), row_step)
    for r in range(len(rows)):
        valid = valid and _expand(program, inputs[r], columns, rows[r])
    return valid
