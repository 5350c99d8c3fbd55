"""Says what is being compared on what, and refuses a match in which BLAS has narrower vectors than we have."""

import platform
from importlib import metadata

import llvmlite.binding
import numba
import threadpoolctl
from numba.core.codegen import get_host_cpu_features

from benchmarks.sizes import profile_name

from .ceilings import CORES

LIBRARIES = {"streamridge", "numba", "numpy", "scipy", "scikit-learn", "scikit-learn-intelex", "river", "polars-online"}
AVX512_KERNELS = {"SkylakeX", "Cooperlake", "SapphireRapids"}


def openblas_kernels():
    return {pool["architecture"] for pool in threadpoolctl.threadpool_info() if pool["internal_api"] == "openblas"}


def require_fair_blas():
    features = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
    if "+avx512f" in features and (narrow := openblas_kernels() - AVX512_KERNELS):
        raise SystemExit(
            f"OpenBLAS runs its {', '.join(narrow)} kernel while Numba has AVX-512, which would flatter us. "
            "Unset OPENBLAS_CORETYPE, as `make compare` does, or use `make compare-avx2`."
        )


def describe_machine():
    versions = {each.name.replace("_", "-"): each.version for each in metadata.distributions()}
    return {
        "Processor": f"{llvmlite.binding.get_host_cpu_name()}, {CORES} cores",
        "Numba's target": numba.config.CPU_NAME or "the same",
        "OpenBLAS kernel": ", ".join(sorted(openblas_kernels())) or "another BLAS",
        "Python": platform.python_version(),
        "Libraries": ", ".join(f"{name} {versions[name]}" for name in sorted(LIBRARIES & versions.keys())),
        "Profile": profile_name(),
    }
