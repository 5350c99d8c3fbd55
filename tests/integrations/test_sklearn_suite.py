"""scikit-learn's own tests of ridge regression, run from the installed package with our estimators in place of its own.

They need its conftest, so they get a process of their own. Run this file to see them; pytest's options apply.
"""

import os
import re
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from unittest import mock

import pytest

SUITE = "sklearn.linear_model.tests.test_ridge"

DESELECTED = {
    # Solvers' names.
    r"test_ridge_regression\[.*-(svd|sparse_cg|lsqr|sag|saga)\]": "wants solver_ to repeat the name that was asked for",
    r"test_n_iter": "wants an iterative solver to stop after max_iter steps",
    r"test_ridge_fit_intercept_sparse_error\[.*": "wants some solvers to refuse sparse rows, which all fit here",
    r"test_ridge_positive_error_test\[.*": "wants some solvers to refuse positive=True, which all honour here",
    # Warnings.
    r"test_regularization_limits_ridge_gcv\[csr_.*-svd-.*": "wants a warning that gcv_mode='svd' needs dense rows",
    r"test_ridge_fit_intercept_sparse_sag\[.*": "wants a warning that sag converges slowly",
    r"test_lbfgs_solver_error": "wants a warning that lbfgs did not converge",
    # Wording.
    r"test_ridge_individual_penalties": "wants its own words for the wrong number of alphas",
    r"test_raises_value_error_if_sample_weights_greater_than_1d": "wants its own words for 2-D weights",
    r"test_ridgecv_alphas_validation\[.*": "wants its own words for a bad alpha",
    r"test_array_api_error_and_warnings_for_solver_parameter\[.*": "wants some solvers to refuse tensors",
    # The array API is tested with NumPy, array-api-strict and PyTorch on the CPU, where that is installed.
    r"test_.*array_api.*\[.*(cupy|dpnp|cuda|xpu|mps).*": "needs another device",
}


class OurEstimators:
    """The pytest plugin that does the swapping."""

    def pytest_collection(self):
        from sklearn import linear_model

        import streamridge.sklearn as ours

        with mock.patch.multiple(linear_model, **{name: getattr(ours, name) for name in ours.__all__}):
            suite = import_module(SUITE)
        assert all(getattr(suite, name) is getattr(ours, name) for name in ours.__all__)

    def pytest_collection_modifyitems(self, config, items):
        deselected = set()
        for pattern in DESELECTED:
            matches = {item for item in items if re.fullmatch(pattern, item.name)}
            assert matches, f"scikit-learn no longer has {pattern}"
            deselected |= matches
        if find_spec("torch") is None:
            deselected |= {item for item in items if "torch" in item.name}
        config.hook.pytest_deselected(items=list(deselected))
        items[:] = [item for item in items if item not in deselected]

    @pytest.fixture(autouse=True)
    def run_what_its_solvers_cannot(self, monkeypatch):
        """The suite skips the sparse or singular rows that some of its solvers cannot fit. Ours must fit them."""
        monkeypatch.setattr(pytest, "skip", lambda reason="": None)


def test_scikit_learns_own_suite(tmp_path):
    done = subprocess.run([sys.executable, __file__, "-q", "--tb=short"], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr

    counts = {outcome: int(count) for count, outcome in re.findall(r"(\d+) ([a-z]+)", done.stdout.splitlines()[-1])}
    assert counts["passed"] > 1000
    assert "skipped" not in counts


if __name__ == "__main__":
    os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it as it is imported
    path = find_spec(SUITE).origin
    options = ["--config-file", os.devnull, "--rootdir", os.path.dirname(path), "-p", "no:cacheprovider"]
    sys.exit(pytest.main([path, *options, *sys.argv[1:]], plugins=[OurEstimators()]))
