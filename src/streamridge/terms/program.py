"""The one compiled expansion of terms, for one event or a million rows.

It works in a *grid*, which has a column for each row of data. The first lines hold the factors' inputs. Each step of a
`Program` then writes a group of lines: the number of the first nonzero feature, and below it the nonzeros.

    line 0    temp                    input
    line 1    region                  input: the number of the level
    line 2-6  first, a, b, c, d       Spline("temp")
    line 7-8  first, 1                Category("region")
    line 9-13 first, a, b, c, d       their product, for a Cross

Those groups are the sparse and the coded form as they stand, and are spread out for the dense one. An input that is not
valid gives NaN.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from streamridge.kernels import abi
from streamridge.kernels.codegen.compiler import PythonObject, direct_kernel, helper
from streamridge.kernels.codegen.emit import emitted, vector
from streamridge.kernels.codegen.simd import (
    Number,
    at,
    if_below,
    larger,
    load_first,
    load_integer,
    load_scalar,
    magnitude,
    multiply_add,
    regain_gil,
    release_gil,
    store,
    store_first,
)
from streamridge.kernels.codegen.target import LANES
from streamridge.kernels.columns import LARGEST_VALUE, Floats, Integers, layout
from streamridge.terms.base import DEGREE, Piecewise, Term, TermFactor
from streamridge.terms.base import Number as PlainNumber
from streamridge.terms.categories import UNSEEN
from streamridge.terms.cyclic import Cyclic
from streamridge.terms.layout import Place

_ZEROS, _INDICATOR, _PIECEWISE, _WAVES, _PRODUCT = range(5)
_STEP = np.dtype(
    [
        (name, np.int64)
        for name in ("kind", "source", "group", "nonzeros", "parameters", "pieces", "null_feature", "by", "by_nonzeros")
    ]
    + [("by_width", np.float64)]
)
"""`source` is a factor's input line. A product is of the groups at `source` and at `by`."""
_ENTRY = np.dtype([(name, np.int64) for name in ("group", "line", "feature")])
"""One of a row's nonzeros: its line, its group, and its feature where the group's first is 0."""

_BELOW, _FIRST, _ORIGIN, _LENGTH, _POLYNOMIALS = range(5)
"""The parameters of a piece."""
_TAYLOR_TERMS = 11
_LONG_GRID = 1 << 12  # cells that take long enough for other threads to be let in


class _Tables(NamedTuple):
    steps: np.ndarray
    parameters: Floats
    entries: np.ndarray


class Program:
    """How to expand some terms. It holds no scratch space, so threads may share it."""

    def __init__(self, places: Sequence[Place]) -> None:
        self.inputs = list(dict.fromkeys(factor for place in places for factor in place.term.factors))
        """The factor whose input each of the first lines takes."""
        self.lines = len(self.inputs)
        self._steps: list[tuple[float, ...]] = []
        self._parameters: list[float] = []
        self._groups_of_factors: dict[TermFactor, int] = {}
        self.line_of = {factor: line for line, factor in enumerate(self.inputs)}
        self.groups: dict[Term, int] = {}
        """Of each term but a plain number, whose input is its feature."""
        entries, zeros = [], self._add_step(_ZEROS, 0, 0)
        for place in places:
            if isinstance(place.term, PlainNumber):
                entries.append((zeros, self.line_of[place.term], place.start))
            elif place.width:  # a category that has no levels yet has no feature
                group = self.groups[place.term] = self._add_products(place)
                entries += [(group, line, place.start + step) for line, step in enumerate(place.offsets(), group + 1)]
        self.entries = np.array(entries, _ENTRY)
        self._tables = _Tables(np.array(self._steps, _STEP), np.array(self._parameters, np.float64), self.entries)

    def _add_step(self, kind: int, source: int, nonzeros: int, **fields: int) -> int:
        group, self.lines = self.lines, self.lines + 1 + nonzeros
        fields |= {"kind": kind, "source": source, "group": group, "nonzeros": nonzeros}
        self._steps.append(tuple(fields.get(name, 0) for name in _STEP.names or ()))
        return group

    def _group_of(self, factor: TermFactor) -> int:
        if factor not in self._groups_of_factors:
            self._groups_of_factors[factor] = self._add_factor(factor)
        return self._groups_of_factors[factor]

    def _add_factor(self, factor: TermFactor) -> int:
        line, start = self.line_of[factor], len(self._parameters)
        if isinstance(factor, Piecewise):
            for *place, polynomials in factor.pieces:
                self._parameters += [*place, *(coefficient for each in polynomials for coefficient in each)]
            null_feature = -1 if factor.null_feature is None else factor.null_feature
            return self._add_step(
                _PIECEWISE,
                line,
                factor.nonzeros,
                parameters=start,
                pieces=len(factor.pieces),
                null_feature=null_feature,
            )
        if isinstance(factor, Cyclic):
            self._parameters.append(factor.length)
            return self._add_step(_WAVES, line, factor.nonzeros, parameters=start)
        return self._add_step(_INDICATOR, line, 1)

    def _add_products(self, place: Place) -> int:
        leader, *others = place.term.factors
        group, nonzeros = self._group_of(leader), leader.nonzeros
        for factor, width in zip(others, place.shape[1:], strict=True):
            nonzeros *= factor.nonzeros
            group = self._add_step(
                _PRODUCT, group, nonzeros, by=self._group_of(factor), by_nonzeros=factor.nonzeros, by_width=width
            )
        return group

    def run(self, grid: Floats, dense: Floats | None = None, columns: Integers | None = None) -> bool:
        """Complete a grid of (lines, rows) whose inputs are filled in. For one row, a vector will do.

        `dense` is (rows, any), and gets feature j in its column `columns[j]`, or else j, and zeros in the others.
        Returns whether any label is UNSEEN.
        """
        return _expand(self._tables, grid, dense, columns, None)


class _Grid(NamedTuple):
    start: int
    line_bytes: int
    rows: int


@emitted(types.int64)
def _cell(grid: Any, line: Any, row: Any) -> Any:
    return grid.start + line * grid.line_bytes + row * 8


@emitted(types.void)
def _clear(address: Any, count: Any) -> None:
    cgutils.memset(address.builder, address.pointer(ir.IntType(8)), (count * 8).ir, 0)


@helper
def _write_indicator(step: Any, grid: _Grid) -> bool:
    """Returns whether any label is UNSEEN."""
    has_unseen = False
    for r in range(grid.rows):
        number = load_scalar(_cell(grid, step.source, r))
        store(larger(0.0, number), _cell(grid, step.group, r))
        store(1.0 if number >= 0 else 0.0 if number == UNSEEN else np.nan, _cell(grid, step.group + 1, r))
        has_unseen |= number == UNSEEN
    return has_unseen


@emitted(types.float64)
def _polynomial(coefficients: Any, u: Any) -> Any:
    *others, value = (load_scalar(coefficients + 8 * power) for power in range(DEGREE + 1))
    for coefficient in reversed(others):
        value = multiply_add(u, value, coefficient)
    return value


@helper
def _write_piecewise(step: Any, parameters: int, grid: _Grid) -> None:
    nonzeros, null_feature = step.nonzeros, step.null_feature
    piece_bytes = 8 * (_POLYNOMIALS + nonzeros * (DEGREE + 1))
    for r in range(grid.rows):
        x, piece, remaining = load_scalar(_cell(grid, step.source, r)), parameters, step.pieces
        while remaining > 1:
            half = remaining >> 1
            piece += half * piece_bytes * (x >= load_scalar(piece + (half - 1) * piece_bytes + 8 * _BELOW))
            remaining -= half
        u = (x - load_scalar(piece + 8 * _ORIGIN)) / load_scalar(piece + 8 * _LENGTH)
        u = if_below(magnitude(x), LARGEST_VALUE, u, np.nan)
        is_null = (x != x) & (null_feature >= 0)
        store(float(null_feature) if is_null else load_scalar(piece + 8 * _FIRST), _cell(grid, step.group, r))
        for j in range(nonzeros):
            value = _polynomial(piece + 8 * (_POLYNOMIALS + j * (DEGREE + 1)), u)
            store(1.0 if is_null else value, _cell(grid, step.group + 1 + j, r))


def _taylor(square: Number, first_power: int) -> Number:
    """With 0, the cosine of an angle up to a quarter turn, from its square. With 1, its sine over the angle."""
    *others, result = ((-1) ** n / math.factorial(2 * n + first_power) for n in range(_TAYLOR_TERMS))
    for coefficient in reversed(others):
        result = multiply_add(square, result, coefficient)
    return result


@emitted(types.UniTuple(vector, 2))
def _sine_and_cosine(turns: Number) -> tuple[Number, Number]:
    """By way of half the angle, whose series are short."""
    half = (turns - turns.call("rint")) * math.pi
    sine, cosine = half * _taylor(half * half, 1), _taylor(half * half, 0)
    return sine * cosine * 2.0, (cosine - sine) * (cosine + sine)


@helper
def _write_waves(step: Any, period: float, grid: _Grid) -> None:
    _clear(_cell(grid, step.group, 0), grid.rows)
    for r in range(0, grid.rows, LANES):
        x = load_first(grid.rows - r, _cell(grid, step.source, r))
        turns = if_below(magnitude(x), LARGEST_VALUE, x / period, np.nan)
        sine, cosine = first_sine, first_cosine = _sine_and_cosine(turns)
        for line in range(step.group + 1, step.group + step.nonzeros, 2):  # each harmonic is the last, turned once more
            store_first(grid.rows - r, sine, _cell(grid, line, r))
            store_first(grid.rows - r, cosine, _cell(grid, line + 1, r))
            sine, cosine = sine * first_cosine + cosine * first_sine, cosine * first_cosine - sine * first_sine


@helper
def _write_product(step: Any, grid: _Grid) -> None:
    left, right, width = step.source, step.by, step.by_width
    for r in range(grid.rows):
        first = load_scalar(_cell(grid, left, r)) * width + load_scalar(_cell(grid, right, r))
        store(first, _cell(grid, step.group, r))
    for j in range(step.nonzeros):
        ours, theirs, line = left + 1 + j // step.by_nonzeros, right + 1 + j % step.by_nonzeros, step.group + 1 + j
        for r in range(grid.rows):
            store(load_scalar(_cell(grid, ours, r)) * load_scalar(_cell(grid, theirs, r)), _cell(grid, line, r))


@helper
def _spread(entries: np.ndarray, grid: _Grid, dense: int, columns: int) -> None:
    """`columns` is the address of each feature's column, or 0."""
    out = layout(dense)
    start, row_step, column_step = out.start, out.down, out.across
    if column_step == 8:
        for r in range(grid.rows):
            _clear(start + r * row_step, out.columns)
    else:
        for column in range(out.columns):
            _clear(start + column * column_step, grid.rows)
    for number in range(len(entries)):
        group, line, feature_of_zero = entries[number].group, entries[number].line, entries[number].feature
        for r in range(grid.rows):
            feature = feature_of_zero + int(load_scalar(_cell(grid, group, r)))
            column = load_integer(columns + 8 * feature) if columns else feature
            store(load_scalar(_cell(grid, line, r)), start + r * row_step + column * column_step)


@direct_kernel
def _expand(
    tables: _Tables, cells: PythonObject, dense: PythonObject, columns: PythonObject, none: PythonObject
) -> bool:
    array = layout(at(cells))
    grid = _Grid(array.start, array.down, array.columns)
    released = release_gil(array.rows * array.columns > _LONG_GRID)
    has_unseen = False
    for number in range(len(tables.steps)):
        step = tables.steps[number]
        if step.kind == _ZEROS:
            _clear(_cell(grid, step.group, 0), grid.rows)
        elif step.kind == _INDICATOR:
            has_unseen |= _write_indicator(step, grid)
        elif step.kind == _PIECEWISE:
            _write_piecewise(step, at(tables.parameters, step.parameters), grid)
        elif step.kind == _WAVES:
            _write_waves(step, tables.parameters[step.parameters], grid)
        else:
            _write_product(step, grid)
    if at(dense) != at(none):
        _spread(tables.entries, grid, at(dense), 0 if at(columns) == at(none) else abi.array_data(at(columns)))
    regain_gil(released)
    return has_unseen
