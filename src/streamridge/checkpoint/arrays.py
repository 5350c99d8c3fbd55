"""Arrays read with their shapes checked, and records stored without the padding of the machine that wrote them."""

import numpy as np

from streamridge.kernels.columns import Floats
from streamridge.kernels.pairs import HIGH, LOW
from streamridge.kernels.record import FACTS, NEWEST, NOISE, ROWS, SQUARED_WEIGHT, WEIGHT, new_records
from streamridge.moments import columns_of

Arrays = dict[str, np.ndarray]

_FACT_PLANES, _FACTS = [HIGH, LOW, HIGH, HIGH, HIGH], [WEIGHT, WEIGHT, SQUARED_WEIGHT, ROWS, NEWEST]


def take(arrays: Arrays, name: str, shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    """Kernels trust shapes, so none is taken on trust here."""
    array = arrays[name]
    if array.shape != shape or array.dtype != dtype:
        raise ValueError(f"{name} is {array.dtype} {array.shape}, where {np.dtype(dtype)} {shape} was expected")
    return array


def take_indices(arrays: Arrays, name: str, length: int, lowest: int, stop: float) -> np.ndarray:
    array = take(arrays, name, (length,), np.int64)
    if length and not lowest <= array.min() <= array.max() < stop:
        raise ValueError(f"{name} is out of range")
    return array


def write_records(prefix: str, stack: Floats) -> Arrays:
    m = columns_of(stack)
    return {
        f"{prefix}/products": stack[:, :, :m, :m][:, :, np.tri(m, dtype=bool)],
        f"{prefix}/means": stack[:, :, m, :m],
        f"{prefix}/noise": stack[:, HIGH, NOISE, :m],
        f"{prefix}/facts": stack[:, _FACT_PLANES, FACTS, _FACTS],
    }


def read_records(prefix: str, arrays: Arrays, count: int, m: int) -> Floats:
    products = take(arrays, f"{prefix}/products", (count, 2, m * (m + 1) // 2))
    stack = new_records(count, m)
    stack[:, :, :m, :m][:, :, np.tri(m, dtype=bool)] = products
    stack[:, :, m, :m] = take(arrays, f"{prefix}/means", (count, 2, m))
    stack[:, HIGH, NOISE, :m] = take(arrays, f"{prefix}/noise", (count, m))
    stack[:, _FACT_PLANES, FACTS, _FACTS] = take(arrays, f"{prefix}/facts", (count, len(_FACTS)))
    return stack
