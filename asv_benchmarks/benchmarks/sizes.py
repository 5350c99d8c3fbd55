"""How large the workloads are: STREAMRIDGE_BENCH_PROFILE is `full` (the default), `quick` or `tiny`."""

import os
from typing import NamedTuple


class Profile(NamedTuple):
    share_of_rows: float
    widest: int


PROFILES = {
    "full": Profile(1, 4000),
    "quick": Profile(0.1, 4000),
    "tiny": Profile(0.0001, 24),  # only shows that a benchmark still runs
}


def profile_name():
    name = os.environ.get("STREAMRIDGE_BENCH_PROFILE", "full")
    if name not in PROFILES:
        raise SystemExit(f"STREAMRIDGE_BENCH_PROFILE is {name!r}; expected one of {', '.join(PROFILES)}")
    return name


def scaled(count, at_least=1):
    """A number of rows or calls, cut to the profile's share."""
    return max(round(count * PROFILES[profile_name()].share_of_rows), at_least)


def narrowed(p):
    """A number of features, cut to the profile's widest."""
    return min(p, PROFILES[profile_name()].widest)
