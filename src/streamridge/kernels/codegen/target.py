"""The vector width of the CPU that Numba compiles for."""

import llvmlite.binding as llvm
import numba
from numba.core.codegen import get_host_cpu_features, initialize_llvm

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
