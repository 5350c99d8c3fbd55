"""Fixtures shared by the whole suite."""

import os
import shutil
from pathlib import Path

import pytest

pytest.register_assert_rewrite("streams.agreement", "streams.game")


def pytest_configure(config):
    config.addinivalue_line("markers", "public_data: needs the data sets beside the checkout")


def pytest_itemcollected(item):
    if "shared_data" in getattr(item, "fixturenames", ()) or "NIST" in item.name:  # benchmarks ask for it as they run
        item.add_marker("public_data")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _without_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _without_skip((yield))


def _without_skip(report):
    """Where everything that the tests need was installed, a skip means that a check has silently stopped running."""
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


@pytest.fixture(scope="session")
def java():
    """Spark's launcher looks for it in these two places."""
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        pytest.skip("Java is not installed")
