"""All Numba policy: how functions are compiled, and for which vector width."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
from numba.core.codegen import get_host_cpu_features, initialize_llvm

from streamridge.kernels.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# fastmath would hide NaN and cancel compensated sums. Kernels allocate nothing, so they need no
# reference counting (`_nrt`), which makes them quicker both to compile and to call.
_OPTIONS = {"fastmath": False, "error_model": "numpy", "boundscheck": False, "_nrt": False, "no_cfunc_wrapper": True}


def _without_literals(dispatcher: Any) -> Any:
    """Numba would otherwise compile the function again for each constant that a kernel passes it."""
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda kinds, keywords: resolve(tuple(map(numba.types.unliteral, kinds)), keywords)
    return dispatcher


def _cached(function: Function, **options: bool) -> Function:
    dispatcher = numba.njit(**_OPTIONS | options)(function)
    dispatcher._cache = KernelCache(function, allocates=options.get("_nrt", False))
    return cast(Function, _without_literals(dispatcher))


def kernel(function: Function) -> Function:
    """Compile on first call, and release the GIL while running."""
    return _cached(function, nogil=True)


def brief_kernel(function: Function) -> Function:
    """Compile on first call, and keep the GIL: winning it back would take longer than the work."""
    return _cached(function, nogil=False)


def compiled(function: Function) -> Function:
    """`numba.njit` for a solver plugin: it releases the GIL, and its cache survives read-only installs and damage."""
    return _cached(function, nogil=True, _nrt=True)


def helper(function: Function) -> Function:
    """Compile for use by kernels alone."""
    return cast(Function, _without_literals(numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)))


_WIDE_SUM = """define <8 x double> @twice(<8 x double> %x) {
    %sum = fadd <8 x double> %x, %x
    ret <8 x double> %sum
}"""


def _lanes() -> int:
    chosen = numba.config.CPU_FEATURES
    if chosen is None:
        features = get_host_cpu_features().split(",")
        has_avx512, has_avx = "+avx512f" in features, "+avx" in features
    else:  # a CPU's name implies features too, and only LLVM knows which
        initialize_llvm()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            numba.config.CPU_NAME or llvm.get_host_cpu_name(), chosen
        )
        assembly = machine.emit_assembly(llvm.parse_assembly(_WIDE_SUM))
        has_avx512, has_avx = "zmm" in assembly, "ymm" in assembly
    if has_avx512:
        return 8
    # Arm's 32 registers of 128 bits, taken in pairs, hold the same tile as AVX2's 16.
    return 4 if has_avx or llvm.get_process_triple().startswith(("aarch64", "arm64")) else 2


LANES = _lanes()
"""float64 values in one vector of Numba's target CPU."""

VECTOR_BYTES = 8 * LANES
LINE_BYTES = 64
