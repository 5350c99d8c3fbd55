"""Arrays read with their shapes and values checked, and records stored without their padding."""

import numpy as np

from streamridge.kernels.admitting.ledger import LARGEST_WEIGHT
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.record import Shape
from streamridge.store.records import Records, data_columns

Arrays = dict[str, np.ndarray]

_BY_COLUMN = ("means", "squares", "noise", "exponents")
_FACTS = ("rows", "newest", "decay_sum", "decay_squares")
_MOST_ROWS = 2.0**62
_LARGEST_SUM = 1e300


def require(condition: object, fault: str) -> None:
    """`Storable` reports this as damage."""
    if not np.all(condition):  # type: ignore[call-overload]
        raise ValueError(fault)


def take(arrays: Arrays, name: str, shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    """Kernels trust shapes, so none is taken on trust here."""
    array = arrays[name]
    if array.shape != shape or array.dtype != dtype:
        raise ValueError(f"{name} is {array.dtype} {array.shape}, where {np.dtype(dtype)} {shape} was expected")
    return array


def take_finite(arrays: Arrays, name: str, shape: tuple[int, ...]) -> np.ndarray:
    array = take(arrays, name, shape)
    require(-_LARGEST_SUM < array.min(initial=0) <= array.max(initial=0) < _LARGEST_SUM, f"{name} is not finite")
    return array


def take_indices(arrays: Arrays, name: str, length: int, lowest: int, stop: float) -> np.ndarray:
    array = take(arrays, name, (length,), np.int64)
    require(length == 0 or lowest <= array.min() <= array.max() < stop, f"{name} is out of range")
    return array


def write_records(prefix: str, records: Records) -> Arrays:
    shape, products = records.shape, records.field("products")
    arrays = {name: records.field(name)[..., data_columns(shape)] for name in _BY_COLUMN}
    arrays["xx"] = products[:, :, : shape.p, : shape.p][:, :, np.tri(shape.p, k=-1, dtype=bool)]
    arrays["xy"] = products[:, :, shape.p + 1 : shape.columns, : shape.p]
    arrays["facts"] = np.column_stack([records.field(name) for name in ("weight", *_FACTS)])
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def read_records(prefix: str, arrays: Arrays, count: int, shape: Shape) -> Records:
    p, k = shape.p, shape.k
    xx = take_finite(arrays, f"{prefix}/xx", (count, 2, p * (p - 1) // 2))
    xy, facts = (
        take_finite(arrays, f"{prefix}/xy", (count, 2, k, p)),
        take_finite(arrays, f"{prefix}/facts", (count, 6)),
    )
    records = Records.empty(shape, count)
    products = records.field("products")
    products[:, :, :p, :p][:, :, np.tri(p, k=-1, dtype=bool)], products[:, :, p + 1 : shape.columns, :p] = xx, xy
    for name in _BY_COLUMN:
        field = records.field(name)
        field[..., data_columns(shape)] = take_finite(arrays, f"{prefix}/{name}", (*field.shape[:-1], p + k))
    records.field("weight")[:] = facts[:, :2]
    for name, values in zip(_FACTS, facts[:, 2:].T, strict=True):
        records.field(name)[:] = values
    _check_possible(prefix, records)
    return records


def _check_possible(prefix: str, records: Records) -> None:
    rows, weight, noise = records.field("rows"), records.field("weight"), records.field("noise")
    require((rows >= 1) & (rows < _MOST_ROWS) & (rows == np.floor(rows)), f"{prefix} has an impossible count of rows")
    is_weight = (weight[:, HIGH] >= 0) & (weight[:, HIGH] <= 2 * rows * LARGEST_WEIGHT)
    require(is_weight & (weight.sum(axis=1) >= 0), f"{prefix} has an impossible weight")
    require([records.field(name) >= 0 for name in ("decay_sum", "decay_squares")], f"{prefix} has an impossible decay")
    rounding = 1e6 * noise + 1e-290
    require((noise >= 0) & (records.field("squares")[:, HIGH] >= -rounding), f"{prefix} has a negative sum of squares")
