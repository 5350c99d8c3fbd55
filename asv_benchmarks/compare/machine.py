"""Says what is being compared on what, and refuses a match in which BLAS has narrower vectors than we have."""

import os
import platform
import time
from importlib import metadata

import llvmlite.binding
import numba
import psutil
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


def others_clock():
    """Wall seconds, and the CPU seconds of everything but this process and its children."""
    everyone = psutil.cpu_times()
    return time.perf_counter(), everyone.user + everyone.system - sum(os.times()[:4])


def describe_machine(others_clock_at_start):
    wall, others = (now - then for now, then in zip(others_clock(), others_clock_at_start, strict=True))
    share = max(others / wall / os.cpu_count(), 0)
    versions = {each.name.replace("_", "-"): each.version for each in metadata.distributions()}
    return {
        "Processor": f"{llvmlite.binding.get_host_cpu_name()}, {CORES} cores",
        "Numba's target": numba.config.CPU_NAME or "the same",
        "OpenBLAS kernel": ", ".join(sorted(openblas_kernels())) or "another BLAS",
        "Python": platform.python_version(),
        "Libraries": ", ".join(f"{name} {versions[name]}" for name in sorted(LIBRARIES & versions.keys())),
        "Profile": profile_name(),
        "Other processes": f"{share:.0%} of the cores" + (", too much to trust the times" if share > 0.05 else ""),
    }
