"""The same kernel tests, compiled for each narrower vector that this CPU can run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core.codegen import get_host_cpu_features

# A CPU whose own widest vector is AVX2's runs that width in all the other tests.
TARGETS = [("haswell", {"+avx512f"}, 4), ("x86-64", {"+sse2"}, 2), ("generic", {"+neon"}, 4)]
HOST_FEATURES = set(get_host_cpu_features().split(","))


@pytest.mark.parametrize(("cpu", "lanes"), [(cpu, lanes) for cpu, needs, lanes in TARGETS if needs <= HOST_FEATURES])
def test_kernels_on_a_narrower_target(cpu, lanes):
    variables = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": "", "EXPECTED_LANES": str(lanes)}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name("test_kernels.py"),
    ]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
