"""A quick look at whether any value needs a closer one."""

from streamridge.kernels.codegen.compiler import LANES, kernel
from streamridge.kernels.codegen.simd import claim, load_first, smaller, splat, total
from streamridge.kernels.columns import Integers, count_invalid

_TASK_VALUES = 1 << 15


@kernel
def count_invalid_values(start: int, length: int, counter: Integers) -> float:
    """Claim stretches of the values at an address until none is left, and count those that are not valid."""
    counts = splat(0.0)
    while True:
        task = claim(counter)
        if task > length // _TASK_VALUES:
            return float(total(counts))
        for index in range(task * _TASK_VALUES, smaller((task + 1) * _TASK_VALUES, length), LANES):
            counts = count_invalid(counts, load_first(length - index, start + 8 * index))
