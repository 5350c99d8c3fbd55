"""Each database starts when a test first needs it, and stops after the last test."""

from contextlib import ExitStack
from functools import cache

import pytest

from export.databases import OPENERS, Database


@pytest.fixture(scope="session")
def opened():
    with ExitStack() as stack:
        yield cache(lambda dialect: Database(dialect, stack.enter_context(OPENERS[dialect]())))


@pytest.fixture
def database(request, opened):
    if request.param == "spark":
        request.getfixturevalue("java")
    return opened(request.param)
