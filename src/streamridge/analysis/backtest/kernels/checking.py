"""A quick look at whether any value needs a closer one."""

from streamridge.kernels.codegen.compiler import LANES, kernel
from streamridge.kernels.codegen.simd import claim, load_first, smaller
from streamridge.kernels.columns import Integers, invalid_lanes

_TASK_VALUES = 1 << 15


@kernel
def check_values(start: int, length: int, counter: Integers) -> bool:
    """Claim stretches of the values at an address until none is left, and return whether those are all valid."""
    invalid = 0
    while True:
        task = claim(counter)
        if task > length // _TASK_VALUES:
            return invalid == 0
        for index in range(task * _TASK_VALUES, smaller((task + 1) * _TASK_VALUES, length), LANES):
            invalid |= invalid_lanes(load_first(length - index, start + 8 * index))
