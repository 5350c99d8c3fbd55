"""The record: the moments of some weighted rows, in one stretch of float64 values. Only this file knows its layout.

Kernels and `Moments` reach its fields by name. A pair has a high and a low plane (see `codegen.pairs`).

    weight        pair: the sum of the rows' weights, decay included
    rows          how many rows were not weighted zero
    newest        the time or row number at which decay leaves a weight as it is
    decay_sum     what decay leaves of those rows, summed; and `decay_squares` the same, squared before summing
    plain_from    the count of rows past which plain sums may be tried again
  by column:
    means         pair: the weighted mean
    squares       pair: the weighted sum of squared deviations
    noise         rounding has moved the product of columns i and j by about sqrt(noise[i] * noise[j]) at most
    allowance     a margin for noise that the record is known to have (see `precision`)
    exponents     the typical `biased_exponent` of the values that are not zero, or 0 if none was seen
    offset        pair: scratch space, for the distance between two means
  by column and feature:
    products      pair: centred cross-products, below the diagonal. There are none of two targets.

A bundle is `LANES` records side by side, so that each entry is a vector with one record's value in each lane. A helper
that takes a record's entries as `Number`s, and steps along a row by `record.step`, serves records and bundles alike.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_getattr_generic, lower_setattr_generic, models, register_model

from streamridge.kernels.codegen.emit import I64, Array, Value, ViewType, emitted, size_of, unwrap, vector
from streamridge.kernels.codegen.simd import at
from streamridge.kernels.codegen.target import LANES

Record = Any
"""A record or a bundle, as kernels see it. Beside its fields it has `p`, `k`, `columns`, `width`, `size` and `step`."""

SINGLE_ROUNDOFF = 2.0**-20
PLAIN_ROUNDOFF = 2.0**-49
EXTENDED_ROUNDOFF = 2.0**-98


def padded(columns: int) -> int:
    """Room for whole vectors of any width."""
    return -(-columns // 8) * 8


def row_length(columns: int) -> int:
    """Padded, and never a multiple of a large power of two, which would put all rows in the same cache sets."""
    width = padded(columns)
    return width + 8 if width % 128 == 0 else width


class Shape(NamedTuple):
    """The dimensions of a record."""

    p: int
    k: int
    span: int
    """The padded length of a field by column."""
    width: int
    """The padded length of a row of `products`."""

    @property
    def columns(self) -> int:
        return self.p + 1 + self.k


@cache
def shape_of(p: int, k: int) -> Shape:
    span = padded(p + 1 + k)
    return Shape(p, k, span, row_length(min(span, padded(p + 1) + 8)))  # the extra 8 are for `gram.square_column`


class Field(NamedTuple):
    start: Any
    lengths: tuple[Any, ...]


def _dimensions(shape: Shape) -> Iterator[tuple[str, tuple[Any, ...]]]:
    yield "weight", (2,)
    for name in ("rows", "newest", "decay_sum", "decay_squares", "plain_from", "_to_a_whole_vector"):
        yield name, ()
    for name in ("means", "squares"):
        yield name, (2, shape.span)
    for name in ("noise", "allowance", "exponents"):
        yield name, (shape.span,)
    yield "offset", (2, shape.span)
    yield "products", (2, shape.columns + 1, shape.width)  # tiles have an even height, so one may run over
    yield "_end", ()


def fields_of(shape: Shape, last: str = "_end") -> dict[str, Field]:
    """Where each field lies, in entries. The shape may hold a kernel's values, and then each field costs code."""
    fields, start = {}, 0
    for name, lengths in _dimensions(shape):
        fields[name] = Field(start, lengths)
        if name == last:
            break
        start = start + math.prod(lengths)
    return fields


@cache
def record_size(shape: Shape) -> int:
    return int(fields_of(shape)["_end"].start)


class RecordType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"record({element})")


_PARTS = ir.ArrayType(I64, 1 + len(Shape._fields))
_AXES = {name: len(lengths) for name, lengths in _dimensions(shape_of(1, 1))}
_COUNTS = ("address", "p", "k", "columns", "span", "width", "size", "step")


@register_model(RecordType)
class _RecordModel(models.PrimitiveModel):  # type: ignore[misc]
    """Its address, then its shape."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _PARTS)


@infer_getattr
class _RecordFields(AttributeTemplate):  # type: ignore[misc]
    key = RecordType

    def generic_resolve(self, record: RecordType, name: str) -> Any:
        if name in _AXES:
            return ViewType(record.element, _AXES[name]) if _AXES[name] else record.element
        return types.int64 if name in _COUNTS else None


def _parts(builder: Any, record: Any) -> tuple[Value, Shape]:
    address, *dimensions = (Value(builder, part) for part in cgutils.unpack_tuple(builder, record))
    return address, Shape(*dimensions)  # type: ignore[arg-type]


def _view(builder: Any, kind: RecordType, record: Any, name: str) -> Array:
    (address, shape), entry = _parts(builder, record), size_of(kind.element)
    start, lengths = fields_of(shape, last=name)[name]
    steps: list[Any] = [math.prod(lengths[axis:]) * entry for axis in range(1, len(lengths))]
    return Array(kind.element, address + start * entry, steps)


@lower_getattr_generic(RecordType)  # type: ignore[untyped-decorator]
def _read_field(context: Any, builder: Any, kind: RecordType, record: Any, name: str) -> Any:
    if name in _AXES:
        view = _view(builder, kind, record, name)
        return unwrap(context, builder, ViewType(kind.element, _AXES[name]), view) if _AXES[name] else view[0].ir
    address, shape = _parts(builder, record)
    if name == "step":
        return I64(1 if kind.element == vector else LANES)
    if name == "size":
        return fields_of(shape)["_end"].start.ir
    return address.ir if name == "address" else getattr(shape, name).ir


@lower_setattr_generic(RecordType)  # type: ignore[untyped-decorator]
def _write_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    _view(builder, signature.args[0], values[0], name)[0] = Value(builder, values[1])


def _placed(address: Value, shape: Any) -> Value:
    return address.new(cgutils.pack_array(address.builder, [part.ir for part in (address, *shape)]))


@emitted(RecordType(types.float64))
def record_at(shape: Any, *place: Any) -> Record:
    """The record at an address, or at an index of an array of records."""
    return _placed(at(*place), shape)


@emitted(RecordType(vector))
def bundle_at(shape: Any, address: Any) -> Record:
    return _placed(address, shape)
