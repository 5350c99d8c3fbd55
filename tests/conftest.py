"""Fixtures shared by the whole suite."""

import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("streams.agreement", "streams.game")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where everything that the tests need was installed, a skip means that a check has silently stopped running."""
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("STREAMRIDGE_FAIL_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def repository():
    """The root of this checkout."""
    return Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def shared_data(repository):
    """Other people's data sets, which live beside the checkout and are never committed."""
    folder = repository.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the reference data is absent: no folder {folder}")
    return folder
