"""Arrow arrays of cells as NumPy arrays, without a Python call per cell.

Arrays cross by DLPack and no Python value is made an Arrow scalar, because `to_numpy` and `pa.scalar` both
import pandas where it is installed, which costs more memory than the rest of the reading.
"""

import json
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamridge.cli.reading.cells import COMMA, POINT
from streamridge.cli.reading.table import Floats, Mask, Texts


def _plain_number(marks: str) -> str:
    fraction = rf"([{marks}][0-9]*)?" if marks else ""
    return rf"^ *-?[0-9]+{fraction}([eE][-+]?[0-9]+)? *$"


_PLAIN = {POINT: _plain_number(POINT), COMMA: _plain_number(COMMA), None: _plain_number("")}
_PLAIN_EITHER_WAY = _plain_number(POINT + COMMA)


def plain_numbers(cells: pa.Array, mark: str | None) -> Floats:
    """The cells that are bare numbers, and NaN for the rest. While the mark is unknown, only whole numbers count."""
    if _is_number(cells.type):
        return _floats(cells)
    cells = _strings(cells)
    with suppress(pa.ArrowInvalid):  # the usual column needs no sifting
        _floats(cells[:1])  # a cast that fails in every cell is slow
        if mark is None:
            cells.cast(pa.int64())  # only a check that they are whole, since this cast also takes 0x10 for 16
        if mark != COMMA:
            return _floats(cells)
    plain = pc.match_substring_regex(cells, _PLAIN[mark])
    digits = pc.ascii_trim_whitespace(cells.filter(plain))
    values = np.full(len(cells), np.nan)
    values[_floats(plain) > 0] = _floats(pc.replace_substring(digits, COMMA, POINT) if mark == COMMA else digits)
    return values


def epoch_seconds(cells: pa.Array) -> Floats | None:
    """Of timestamps, dates or ISO 8601 text; None if some cell is anything else."""
    if not (pa.types.is_string(cells.type) or pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)):
        return None
    for zone in (None, "UTC"):  # Arrow wants to be told whether the text names an offset
        with suppress(pa.ArrowException):
            cells[:1].cast(pa.timestamp("us", zone), safe=False)  # a cast that fails in every cell is slow
            return _floats(cells.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())) / 1e6
    return None


def count_numbers(cells: pa.Array) -> int:
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return int(np.isfinite(_floats(cells)).sum())
    return int(matching(cells, _PLAIN_EITHER_WAY).sum())


def text_cells(cells: pa.Array, where: Mask | None = None) -> Texts:
    """The cells, or those chosen, as text, with "" for null."""
    if where is not None:
        cells = _filtered(cells, where)
    return np.array([cell or "" for cell in _strings(cells).to_pylist()], dtype=object)


def distinct_cells(cells: pa.Array) -> tuple[pa.Array, NDArray[np.intp]]:
    """Each text once, and which of them each cell has."""
    encoded = pc.dictionary_encode(_strings(cells), null_encoding="encode")
    return encoded.dictionary, np.asarray(np.from_dlpack(encoded.indices), dtype=np.intp)


def matching(cells: pa.Array, pattern: str) -> Mask:
    return _floats(pc.match_substring_regex(_strings(cells), pattern)) > 0


def text_matching(cells: pa.Array, pattern: str) -> Mask:
    """Like `matching`, but cells that were parsed as numbers never match."""
    return matching(cells, pattern) if pa.types.is_string(cells.type) else np.zeros(len(cells), dtype=bool)


def fields_within(columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """The fields of the columns that hold structures, at any depth, under names such as `item.price`."""
    fields = {
        f"{name}.{field.name}": inner
        for name, cells in columns.items()
        if pa.types.is_struct(cells.type)
        for field, inner in zip(cells.type, cells.flatten(), strict=True)
    }
    return fields | fields_within(fields) if fields else {}


def vector_length(lists: pa.Array) -> int:
    """0 unless they are equally long lists of numbers. Whole numbers are often IDs, so theirs must be declared so."""
    if pa.types.is_fixed_size_list(lists.type):
        return int(lists.type.list_size) if _is_number(lists.type.value_type) else 0
    if not pa.types.is_floating(lists.type.value_type):
        return 0
    lengths = set(pc.list_value_length(lists).to_pylist()) - {None, 0}
    return int(lengths.pop()) if len(lengths) == 1 else 0


def parts_of_vectors(lists: pa.Array, length: int) -> list[pa.Array]:
    """A column for each place. A list of another length has null in all of them."""
    fits = _floats(pc.list_value_length(lists)) == length
    parts = np.full((length, len(lists)), np.nan)
    parts[:, fits] = _floats(_filtered(lists, fits).flatten()).reshape(-1, length).T
    return as_arrays(parts)


def as_arrays(columns: Floats) -> list[pa.Array]:
    """With null for what is not finite."""
    return [
        pa.Array.from_buffers(pa.float64(), len(values), [_bits(np.isfinite(values)), pa.py_buffer(values)])
        for values in np.ascontiguousarray(columns)
    ]


def content_of(cells: pa.Array) -> list[memoryview]:
    """Buffers whose bytes, joined with those of the cells that follow, do not depend on where the array was cut."""
    if pa.types.is_timestamp(cells.type):
        cells = cells.cast(pa.timestamp("us", cells.type.tz), safe=False).cast(pa.int64())
    if _is_number(cells.type):
        return [_floats(cells).data]
    strings = _strings(cells)
    _, offsets, characters = strings.buffers()
    ends = np.frombuffer(offsets, np.int32)[strings.offset :][: len(strings) + 1]
    return [np.diff(ends).data, memoryview(characters or b"")[ends[0] : ends[-1]]]


def _filtered(cells: pa.Array, where: Mask) -> pa.Array:
    return cells.filter(pa.Array.from_buffers(pa.bool_(), len(where), [None, _bits(where)]))


def _bits(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def _floats(cells: pa.Array) -> Floats:
    """Null becomes NaN."""
    numbers = cells if pa.types.is_float64(cells.type) else cells.cast(pa.float64(), safe=False)
    if not numbers.null_count:
        return np.asarray(np.from_dlpack(numbers), dtype=np.float64)
    values = np.full(len(numbers), np.nan)
    values[_floats(numbers.is_valid()) > 0] = _floats(numbers.drop_null())
    return values


def _strings(cells: pa.Array) -> pa.Array:
    if pa.types.is_string(cells.type):
        return cells
    try:
        return cells.cast(pa.string())
    except pa.ArrowException:  # lists, structures and bytes, which Parquet can hold
        return pa.array([None if cell is None else json.dumps(cell, default=str) for cell in cells.to_pylist()])


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind))
