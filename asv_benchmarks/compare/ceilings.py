"""What this machine can do at best on all its cores: read memory, and multiply and add.

Which vector width and how many streams of reads do best differs between processors, so several are tried.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from benchmarks.sizes import profile_name, scaled
from benchmarks.workloads.data import BULK_VALUES, normal_values

CORES = numba.config.NUMBA_DEFAULT_NUM_THREADS
CHAINS = 12  # enough to hide the latency on two FMA pipes, and few enough for 16 registers
TRIALS = 15


class Ceilings(NamedTuple):
    bytes_per_second: float
    flops_per_second: float

    def seconds_for(self, work):
        return max(work.bytes_read / self.bytes_per_second, work.flops / self.flops_per_second)


@intrinsic(prefer_literal=True)
def multiply_add_chains(_, lanes, steps):
    def emit(context, builder, signature, arguments):
        width = lanes.literal_value
        vector = ir.VectorType(ir.DoubleType(), width)
        kind = ir.FunctionType(vector, [vector] * 3)
        multiply_add = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{width}f64")
        factor, term = vector([0.999999] * width), vector([0.1] * width)
        # Every lane starts differently and is used at the end, or the compiler would merge or drop it.
        starts = np.arange(1.0, CHAINS * width + 1).reshape(CHAINS, width).tolist()
        chains = [cgutils.alloca_once_value(builder, vector(start)) for start in starts]
        with cgutils.for_range(builder, arguments[1]):
            for chain in chains:
                builder.store(builder.call(multiply_add, [builder.load(chain), factor, term]), chain)
        total = reduce(builder.fadd, map(builder.load, chains))
        return reduce(builder.fadd, (builder.extract_element(total, cgutils.int32_t(i)) for i in range(width)))

    return types.float64(lanes, types.int64), emit


@njit(nogil=True, cache=True)
def multiply_add(lanes, steps):
    if lanes == 8:
        return multiply_add_chains(8, steps)
    return multiply_add_chains(4, steps) if lanes == 4 else multiply_add_chains(2, steps)


@njit(nogil=True, cache=True)
def read_straight(words):
    return words.sum()


@njit(nogil=True, cache=True)
def read_in_four_places(words):
    quarter, total = len(words) // 4, 0
    a, b, c, d = words, words[quarter:], words[2 * quarter :], words[3 * quarter :]
    for i in range(quarter):
        total += a[i] + b[i] + c[i] + d[i]
    return total


def least_seconds(pool, kernel, arguments):
    """The best trial, with one call for each core."""
    times = []
    for _ in range(TRIALS):
        start = time.perf_counter()
        others = [pool.submit(kernel, *each) for each in arguments[1:]]
        kernel(*arguments[0])
        for other in others:
            other.result()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_ceilings():
    """Reads go over the buffer of the full bulk fits, even in a quick run: a tenth of it would stay in cache."""
    values, steps = BULK_VALUES, 4_000_000
    if profile_name() == "tiny":
        values, steps = scaled(values), scaled(steps)
    words = normal_values(values).view(np.int64)
    shares = [(share,) for share in np.array_split(words, CORES)]
    with ThreadPoolExecutor(CORES) as pool:
        reading = min(least_seconds(pool, read, shares) for read in (read_straight, read_in_four_places))
        flops = max(
            2 * lanes * CHAINS * steps * CORES / least_seconds(pool, multiply_add, [(lanes, steps)] * CORES)
            for lanes in (2, 4, 8)
        )
    return Ceilings(words.nbytes / reading, flops)
